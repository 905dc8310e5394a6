"""Why one engine is slower than another: their layers' times, set side by side."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from workbench.evaluation.evaluation import Evaluation

from .profiling import CASTS, QUANTIZES, REORDERS, Side, TimedLayer
from .program import Program
from .workload import Workload

_COLUMNS = ["cause", "nodes", "extra_ms", "explanation"]
_CONVERTING = {
	QUANTIZES: "only quantize or dequantize values",
	CASTS: "only cast values to another type",
	REORDERS: "only rearrange values for the next kernel",
}
_HOW = {
	True: "traced kernel by kernel",
	False: "timed layer by layer, less the time that the profiler adds to each engine",
}
#: Starting a kernel takes some microseconds in any precision, which is much of one this short.
_SMALL_MS = 0.02
#: No clock here tells less than this from zero.
_NOTHING_MS = 1e-4
#: The causes account for the measured difference if they come within this share of it.
_ACCOUNTED = 0.2


class Cause(NamedTuple):
	cause: str
	nodes: list[str]
	extra_ms: float
	explanation: str


def explain_slowness(evaluation: Evaluation, ours: Side, theirs: Side, batch: int) -> pd.DataFrame:
	"""`ours` is the slow engine, and `theirs` the one that it is held against."""
	program = Program(evaluation.model.graph())
	work = Workload.measure(program, evaluation.samples).operations * batch
	operations = {layer.name: float(count) for layer, count in zip(program.layers, work, strict=True)}
	return compare_layers(ours, theirs, operations)


def compare_layers(ours: Side, theirs: Side, operations: dict[str, float]) -> pd.DataFrame:
	"""Every layer's time goes to one cause. `operations` is each node's arithmetic in a call."""
	measured = ours.ms - theirs.ms
	rough = abs(_unfitted_difference(ours, theirs) - measured) > _ACCOUNTED * abs(measured)
	ours, theirs = (_less(side, _overhead(side)) for side in (ours, theirs))
	causes = [
		*_conversions(ours, theirs),
		*_kernels(ours, theirs, operations),
		*_light_layers(ours, theirs),
	]
	table = pd.DataFrame([cause for cause in causes if abs(cause.extra_ms) > _NOTHING_MS], columns=_COLUMNS)
	table = table.sort_values("extra_ms", ascending=False, ignore_index=True)
	how = " or ".join(dict.fromkeys(_HOW[side.traced] for side in (ours, theirs)))
	notes = [
		f"A call takes {ours.ms:.3g} ms in {ours.name} and {theirs.ms:.3g} ms in {theirs.name}, a "
		f"difference of {measured:.3g} ms. The causes were {how}. They add up to "
		f"{table['extra_ms'].sum():.3g} ms."
	]
	if rough:
		notes.append(
			"As the profiler gave them, before any fitting, the layers' times miss that difference "
			f"by over {_ACCOUNTED:.0%}, so take the causes as a rough guide."
		)
	table.attrs = {
		"against": theirs.name,
		"difference_ms": measured,
		"rough": rough,
		"traced": ours.traced and theirs.traced,
		"notes": notes,
	}
	return table


def _overhead(side: Side) -> float:
	"""What timing a layer by itself adds to it, if the layers are to add up to a whole call."""
	if side.traced:
		return 0.0
	longest_first = np.sort([layer.ms for layer in side.layers])[::-1]
	excess = np.cumsum(longest_first) - side.ms
	# A layer that is shorter than the overhead counts as nothing, and so takes no share of it.
	return float(np.max(excess / np.arange(1, len(excess) + 1), initial=0))


def _less(side: Side, overhead: float) -> Side:
	return side._replace(layers=[one._replace(ms=max(one.ms - overhead, 0)) for one in side.layers])


def _unfitted_difference(ours: Side, theirs: Side) -> float:
	"""With only their overhead taken off both, the layers can disagree with the whole calls."""
	here, there = (_total(_less(side, _overhead(theirs)).layers) for side in (ours, theirs))
	return here - there


def _conversions(ours: Side, theirs: Side) -> Iterator[Cause]:
	for kind, what in _CONVERTING.items():
		here, there = ([one for one in s.layers if one.conversion == kind] for s in (ours, theirs))
		text = (
			f"Layers that {what} take {_total(here):.3g} ms in {ours.name}, which has "
			f"{len(here):,}. {theirs.name} has {len(there) or 'none'}"
		)
		text += f", taking {_total(there):.3g} ms." if there else "."
		yield Cause(kind, _products(here), _total(here) - _total(there), text)


def _kernels(ours: Side, theirs: Side, operations: dict[str, float]) -> Iterator[Cause]:
	here, there = (_by_product(side, operations) for side in (ours, theirs))
	groups: dict[str, list[str]] = {}
	for name in sorted(here.keys() | there.keys(), key=lambda one: (there[one] - here[one], one)):
		small = here[name] < _SMALL_MS
		slower = "too small to gain" if small else "slower kernels"
		groups.setdefault(slower if here[name] > there[name] else "faster kernels", []).append(name)
	for cause, names in groups.items():
		now, before = (sum(times[name] for name in names) for times in (here, there))
		first = names[-1 if cause == "faster kernels" else 0]
		text = (
			f"In {len(names):,} of the {len(here):,} convolutions and matrix products, {ours.name} "
			f"takes {now:.3g} ms and {theirs.name} takes {before:.3g} ms. "
			f"`{first}` differs most: {here[first]:.3g} ms against {there[first]:.3g} ms."
		)
		if cause == "too small to gain":
			text += f" Each is over in less than {_SMALL_MS} ms, which leaves little to save."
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
	here, there = ([one for one in side.layers if not one.multiplies and not one.conversion] for side in (ours, theirs))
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
	text = (
		f"The remaining layers, which hold no matrix product, take {abs(rest):.3g} ms "
		f"{'more' if rest > 0 else 'less'} than in {theirs.name}."
	)
	remaining = (layer for layer in here if not layer.nodes - apart)
	yield Cause("other layers", _products(remaining), rest, text)


def _total(layers: Iterable[TimedLayer]) -> float:
	return sum(layer.ms for layer in layers)


def _products(layers: Iterable[TimedLayer]) -> list[str]:
	return list(dict.fromkeys(name for layer in layers for name in layer.products))
