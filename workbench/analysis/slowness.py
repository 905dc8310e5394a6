"""Why one engine is slower than another: their layers' times, set side by side."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import pandas as pd

from workbench.analysis.findings import figure
from workbench.analysis.profiling import CASTS, QUANTIZES, REORDERS, Side, TimedLayer, time_layers
from workbench.analysis.program import Program
from workbench.analysis.workload import Workload
from workbench.engines import Variant
from workbench.evaluation.evaluation import Evaluation
from workbench.models import Arrays
from workbench.progress import Progress

_COLUMNS = ["cause", "nodes", "extra_ms", "explanation"]
_CONVERTING = {
    QUANTIZES: "only quantize or dequantize values",
    CASTS: "only cast values to another type",
    REORDERS: "only rearrange values for the next kernel",
}
#: A product with fewer operations than this takes microseconds, and setting it up as long.
_SMALL_OPERATIONS = 1e8
#: The causes account for the measured difference if they come within this share of it.
_ACCOUNTED = 0.2


class Cause(NamedTuple):
    cause: str
    nodes: list[str]
    extra_ms: float
    explanation: str


def explain_slowness(
    evaluation: Evaluation, variants: list[Variant], feeds: Arrays, batch: int, progress: Progress
) -> pd.DataFrame:
    """`variants` are the slow one, and the one that it is held against."""
    ours, theirs = time_layers(evaluation, variants, feeds, progress)
    program = Program(evaluation.model.graph())
    work = Workload.measure(program, evaluation.samples).operations * batch
    operations = {
        layer.name: float(count) for layer, count in zip(program.layers, work, strict=True)
    }
    return compare_layers(ours, theirs, operations)


def compare_layers(ours: Side, theirs: Side, operations: dict[str, float]) -> pd.DataFrame:
    """Every layer's time goes to one cause. `operations` is each node's arithmetic in a call."""
    # Timing a layer by itself costs time, which would count against the engine with more layers.
    overhead = max(_total(theirs.layers) - theirs.ms, 0) / max(len(theirs.layers), 1)
    ours, theirs = (
        side._replace(layers=[one._replace(ms=max(one.ms - overhead, 0)) for one in side.layers])
        for side in (ours, theirs)
    )
    causes = [
        *_conversions(ours, theirs),
        *_kernels(ours, theirs, operations),
        *_light_layers(ours, theirs),
    ]
    table = pd.DataFrame([cause for cause in causes if cause.extra_ms], columns=_COLUMNS)
    table = table.sort_values("extra_ms", ascending=False, ignore_index=True)
    found, measured = float(table["extra_ms"].sum()), ours.ms - theirs.ms
    notes = [
        f"A call takes {ours.ms:.3g} ms in {ours.name} and {theirs.ms:.3g} ms in {theirs.name}, a "
        f"difference of {measured:.3g} ms. The causes were timed layer by layer, and add up to "
        f"{found:.3g} ms."
    ]
    if rough := abs(found - measured) > _ACCOUNTED * abs(measured):
        notes.append("The two disagree, so take the causes as a rough guide.")
    table.attrs = {
        "against": theirs.name,
        "difference_ms": measured,
        "rough": rough,
        "notes": notes,
    }
    return table


def _conversions(ours: Side, theirs: Side) -> Iterator[Cause]:
    for kind, what in _CONVERTING.items():
        here, there = ([one for one in s.layers if one.conversion == kind] for s in (ours, theirs))
        theirs_take = f"{_total(there):.3g} ms on {len(there):,}" if there else "none"
        text = (
            f"{len(here):,} of the engine's layers {what}. They take {_total(here):.3g} ms, and "
            f"{theirs.name} spends {theirs_take}."
        )
        yield Cause(kind, _products(here), _total(here) - _total(there), text)


def _kernels(ours: Side, theirs: Side, operations: dict[str, float]) -> Iterator[Cause]:
    here, there = (_by_product(side, operations) for side in (ours, theirs))
    groups: dict[str, list[str]] = {}
    for name in sorted(here.keys() | there.keys(), key=lambda one: (there[one] - here[one], one)):
        small = operations.get(name, 0) < _SMALL_OPERATIONS
        slower = "too small to gain" if small else "slower kernels"
        groups.setdefault(slower if here[name] > there[name] else "faster kernels", []).append(name)
    for cause, names in groups.items():
        now, before = (sum(times[name] for name in names) for times in (here, there))
        first = names[-1 if cause == "faster kernels" else 0]
        text = (
            f"The kernels of {len(names):,} of the {len(here):,} convolutions and matrix products "
            f"take {now:.3g} ms, against {before:.3g} ms in {theirs.name}. "
            f"`{first}` differs most: {here[first]:.3g} ms against {there[first]:.3g} ms."
        )
        if cause == "too small to gain":
            most = max(operations.get(name, 0) for name in names)
            text += f" None does more than {figure(most)} operations, which leaves little to save."
        yield Cause(cause, names, now - before, text)


def _by_product(side: Side, operations: dict[str, float]) -> defaultdict[str, float]:
    """A layer with several products is shared among them by their arithmetic."""
    times: defaultdict[str, float] = defaultdict(float)
    for layer in filter(lambda one: one.multiplies, side.layers):
        work = {name: operations.get(name, 0) + 1 for name in layer.products}
        for name, own in work.items():
            times[name] += layer.ms * own / sum(work.values())
    return times


def _light_layers(ours: Side, theirs: Side) -> Iterator[Cause]:
    here, there = (
        [one for one in side.layers if not one.multiplies and not one.conversion]
        for side in (ours, theirs)
    )
    apart = {name for layer in there for name in layer.nodes}
    unfused = [layer for layer in here if layer.nodes - apart]
    inside = {name for layer in unfused for name in layer.nodes}
    # Such a layer may also hold work that has a layer of its own on both sides.
    extra = _total(unfused) - _total(layer for layer in there if layer.nodes & inside)
    if unfused:
        text = (
            f"{len(inside - apart):,} of the nodes, such as `{min(inside - apart)}`, run by "
            f"themselves, where {theirs.name} folds them into a neighbouring kernel."
        )
        yield Cause("lost fusions", _products(unfused), extra, text)
    rest = _total(here) - _total(there) - extra
    text = f"The remaining layers take {abs(rest):.3g} ms {'more' if rest > 0 else 'less'}."
    yield Cause("other layers", [], rest, text)


def _total(layers: Iterable[TimedLayer]) -> float:
    return sum(layer.ms for layer in layers)


def _products(layers: Iterable[TimedLayer]) -> list[str]:
    return list(dict.fromkeys(name for layer in layers for name in layer.products))
