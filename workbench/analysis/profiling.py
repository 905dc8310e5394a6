"""An engine's layers with their times, in terms of the source's nodes."""

import re
import statistics
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from typing import NamedTuple

import onnx_ir as ir
import pandas as pd

from workbench import engines
from workbench.engines import Variant
from workbench.engines.effective import PRODUCTS
from workbench.evaluation.evaluation import Evaluation
from workbench.models import Arrays
from workbench.precision import lower_typed
from workbench.progress import Progress

#: What a layer does that holds none of the source's nodes.
QUANTIZES, CASTS, REORDERS = "quantizing", "casts", "changes of layout"
_CONVERSIONS = {QUANTIZES: "[Qq]uantize", CASTS: "Cast", REORDERS: "Reorder|Reformat|Transpose"}
_FEWEST_ROUNDS, _MOST_ROUNDS, _TIME_S, _CALLS = 3, 40, 4.0, 5


class TimedLayer(NamedTuple):
    ms: float
    #: The source's nodes inside it.
    nodes: frozenset[str]
    #: One of the conversions, or "" if it does the model's own work.
    conversion: str = ""
    #: The convolutions and matrix products in it, or failing those the ones that it serves.
    products: tuple[str, ...] = ()

    @property
    def multiplies(self) -> bool:
        return not self.nodes.isdisjoint(self.products)


class Side(NamedTuple):
    name: str
    #: A whole call.
    ms: float
    layers: Sequence[TimedLayer]


def time_layers(
    evaluation: Evaluation, variants: Sequence[Variant], feeds: Arrays, progress: Progress
) -> list[Side]:
    """Whole calls and layers, all in turns, so that a busy moment hits every figure alike."""
    calls: list[list[float]] = [[] for _ in variants]
    tables: list[list[pd.DataFrame]] = [[] for _ in variants]
    with ExitStack() as stack:
        built = [stack.enter_context(evaluation.build(one, progress)) for one in variants]
        timers, deadline = [engine.timer(feeds) for engine in built], time.monotonic() + _TIME_S
        for done in range(_MOST_ROUNDS):
            if done >= _FEWEST_ROUNDS and time.monotonic() > deadline:
                break
            progress("timing the layers", None)
            for at, (engine, timer) in enumerate(zip(built, timers, strict=True)):
                calls[at] += timer.device(_CALLS)[1:]  # the first finds cold caches
                tables[at].append(engine.layers(feeds))
    return [
        Side(one.name, statistics.median(times), _layers(evaluation, one, pd.concat(profiles)))
        for one, times, profiles in zip(variants, calls, tables, strict=True)
    ]


def _layers(evaluation: Evaluation, variant: Variant, profiles: pd.DataFrame) -> list[TimedLayer]:
    model, columns = evaluation.model, {"time_ms": "median", "type": "first", "nodes": "first"}
    table = profiles.groupby("layer", sort=False).agg(columns).dropna()
    source = {node.name for node in model.graph().graph.all_nodes()}
    typed = lower_typed(model, engines.plan_for(model, variant, evaluation.calibration))
    by_name = {node.name: node for node in typed.graph.all_nodes()}
    return [
        _described(ms, kind, [by_name[name] for name in names if name in by_name], source)
        for ms, kind, names in table.itertuples(index=False)
    ]


def _described(ms: float, kind: str, nodes: list[ir.Node], source: set[str | None]) -> TimedLayer:
    own = [node for node in nodes if node.name in source]
    words = " ".join([kind, *(node.op_type for node in nodes)])
    fitting = (name for name, pattern in _CONVERSIONS.items() if re.search(pattern, words))
    conversion = "" if own else next(fitting, "")
    products = [node for node in own if node.op_type in PRODUCTS]
    if not products:
        # A quantizer prepares the next product's input, and anything else finishes the last one's.
        prepares = conversion and any(node.op_type == "QuantizeLinear" for node in nodes)
        products = _nearest_products(
            nodes, ir.Node.successors if prepares else ir.Node.predecessors
        )
    names = frozenset(str(node.name) for node in own)
    return TimedLayer(ms, names, conversion, tuple(str(node.name) for node in products))


def _nearest_products(
    nodes: list[ir.Node], neighbours: Callable[[ir.Node], Iterable[ir.Node]]
) -> list[ir.Node]:
    seen = set(nodes)
    while nodes:
        nodes = list(
            dict.fromkeys(one for node in nodes for one in neighbours(node) if one not in seen)
        )
        seen.update(nodes)
        if products := [node for node in nodes if node.op_type in PRODUCTS]:
            return products
    return []
