"""An engine's layers with their times, in terms of the source's nodes."""

import re
import statistics
import time
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from typing import NamedTuple

import onnx_ir as ir
import pandas as pd

from workbench import engines
from workbench.engines import Timer, Variant
from workbench.evaluation.evaluation import Evaluation
from workbench.models import Arrays
from workbench.precision import lower_typed
from workbench.progress import Progress

from .origins import Origins

#: What a layer does that holds none of the source's nodes.
QUANTIZES, CASTS, REORDERS = "quantizing", "casts", "changes of layout"
_CONVERSIONS = {QUANTIZES: "[Qq]uantize", CASTS: "Cast", REORDERS: "Reorder|Reformat|Transpose"}
_FEWEST_ROUNDS, _MOST_ROUNDS, _TIME_S, _CALLS = 3, 40, 4.0, 5
_TRACED_ROUNDS = 5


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
	#: True if the layers were timed within ordinary calls, and not each by itself.
	traced: bool = False


def time_layers(evaluation: Evaluation, variants: Sequence[Variant], feeds: Arrays, progress: Progress) -> list[Side]:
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
		profiles = [_summary(pd.concat(rounds)) for rounds in tables]
		traced = _traced(variants, timers, profiles, progress)
	return [
		Side(one.name, statistics.median(times), _layers(evaluation, one, table), bool(traced))
		for one, times, table in zip(variants, calls, traced or profiles, strict=True)
	]


def _summary(rounds: pd.DataFrame) -> pd.DataFrame:
	"""A row for each layer that ran. Those of another profile have no time."""
	columns = {"time_ms": "median", "type": "first", "nodes": "first"}
	return rounds.groupby("layer", sort=False).agg(columns).dropna()


def _traced(
	variants: Sequence[Variant],
	timers: Sequence[Timer],
	profiles: Sequence[pd.DataFrame],
	progress: Progress,
) -> list[pd.DataFrame] | None:
	"""The same tables with the times of traced kernels, if every engine's can be had."""
	backends = [engines.BACKENDS[variant.backend] for variant in variants]
	if not all(backend.traces_kernels for backend in backends):
		return None
	found: list[list[dict[str, float]]] = [[] for _ in timers]
	for done in range(_TRACED_ROUNDS):
		progress("tracing the kernels", done / _TRACED_ROUNDS)
		for backend, timer, table, calls in zip(backends, timers, profiles, found, strict=True):
			kinds = dict(zip(table.index, table["type"], strict=True))
			calls += backend.trace_layers(timer.device, kinds)
	if not all(found):
		return None
	pairs = zip(profiles, found, strict=True)
	return [table.assign(time_ms=pd.DataFrame(calls).median()) for table, calls in pairs]


def _layers(evaluation: Evaluation, variant: Variant, table: pd.DataFrame) -> list[TimedLayer]:
	model = evaluation.model
	typed = lower_typed(model, engines.plan_for(model, variant, evaluation.calibration))
	origins = Origins(model.graph(), typed)
	return [describe_layer(ms, kind, names, origins) for ms, kind, names in table.to_numpy()]


def describe_layer(ms: float, kind: str, names: Iterable[str], origins: Origins) -> TimedLayer:
	"""`names` are the lowered graph's nodes that the runtime lists for a layer of this kind."""
	nodes = [origins.lowered[name] for name in names if name in origins.lowered]
	own, conversion = origins.held_by(nodes), ""
	if not own:
		words = " ".join([kind, *(node.op_type for node in nodes)])
		conversion = next((name for name, op in _CONVERSIONS.items() if re.search(op, words)), "")
	# A quantizer prepares the next product's input, and anything else finishes the last one's.
	if conversion and any(node.op_type == "QuantizeLinear" for node in nodes):
		products = origins.nearest_products(nodes, ir.Node.successors)
	else:
		products = origins.products(own or origins.served_by(nodes))
		products = products or origins.nearest_products(nodes, ir.Node.predecessors)
	if not conversion:
		own = own or origins.served_by(nodes)
	return TimedLayer(ms, frozenset(own), conversion, tuple(products))
