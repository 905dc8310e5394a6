"""The error of each tensor that another model shares with the source, and where they first part."""

import math
from functools import reduce
from operator import add
from typing import Any

import numpy as np
import pandas as pd

from workbench.analysis.findings import figure
from workbench.analysis.program import is_float
from workbench.analysis.statistics import Spread
from workbench.analysis.wiring import trace_edges
from workbench.data import Batch
from workbench.results.analyses import LAYER_COLUMNS, LayerAnalysis

from .differences import SEVERAL, Differences
from .lining_up import NOISE
from .two_graphs import TwoGraphs

#: With a smaller share of the source's float tensors lined up, a note says that the place is rough.
_FEW = 0.25
_SAME = (
	"The two models do not part on these samples: fed the source's tensors, every layer that they "
	f"share is within {figure(NOISE)} of it."
)


def compare_layers(graphs: TwoGraphs) -> LayerAnalysis:
	stretches = {name: graphs.stretch(name) for name in graphs.made}

	def measure(batch: Batch) -> list[list[Any]]:
		exact, its = graphs.source_values(batch), graphs.its_values(batch)
		return [
			[
				graphs.distance(name, batch, its, exact),
				graphs.distance(name, batch, graphs.fed_exactly(stretch, batch, exact), exact),
				Spread.of(its[name], 0, math.inf, graphs.masks),
			]
			for name, stretch in stretches.items()
		]

	sums = reduce(
		lambda total, more: [list(map(add, *pair)) for pair in zip(total, more, strict=True)],
		graphs.each_batch(measure, "comparing layers"),
	)
	differences, other = Differences(graphs), graphs.other
	rows: dict[str, dict[str, Any]] = {
		node.name: {"node": node.name, "op": node.op, "module": node.module, "precision": ""}
		| {
			"nonfinite": 0,
			"engine_layer": "",
			"source_node": "",
			"lined_up_by": "",
			"diverges": False,
		}
		for node in other.nodes
	}
	for at, layer in enumerate(other.layers):
		number, floats = differences.formats[at], (graphs.its[n] for n in graphs.steps[at].outputs)
		rows[layer.name]["precision"] = number * (number != "fp32" or any(map(is_float, floats)))
	parting = {}
	for name, (accumulated, own, spread) in zip(stretches, sums, strict=True):
		ours, row = graphs.shared[name], rows[other.layers[other.producer[name]].name]
		if not own.error <= NOISE or differences.has_unused_change(name):
			parting[name], row["diverges"] = own.error, True
		if not own.error < row.get("own_error", 0):  # of a node's results, the worst
			row |= {"error": accumulated.error, "own_error": own.error, "peak": spread.peak}
			row |= {"nonfinite": accumulated.nonfinite, "lined_up_by": ours.by}
			row["source_node"] = _source_node(graphs, ours.name)
	columns = [*LAYER_COLUMNS, "source_node", "lined_up_by", "diverges"]
	table = pd.DataFrame([dict.fromkeys(columns, math.nan) | row for row in rows.values()])
	final = max(
		(one[0].error for n, one in zip(stretches, sums, strict=True) if n in other.outputs),
		default=0,
	)
	found = _findings(graphs, differences, parting) if parting else graphs.with_no_cause(final)
	notes = [*([*graphs.swaps, *found] or [_SAME]), *_coverage(graphs), *graphs.caveats()]
	return LayerAnalysis(table, notes, trace_edges(graphs.model, graphs.plan))


def _source_node(graphs: TwoGraphs, name: str) -> str:
	at = graphs.source.producer.get(name)
	return name if at is None else graphs.source.layers[at].name


def _findings(graphs: TwoGraphs, differences: Differences, parting: dict[str, float]) -> list[str]:
	def place(name: str) -> str:
		at, ours = graphs.other.producer[name], _source_node(graphs, graphs.shared[name].name)
		known_as = f", the source's `{ours}`" * (ours != graphs.other.layers[at].name)
		_, cause, explanation = differences.of(name)
		return (
			f"{'before' if cause == SEVERAL else 'at'} {graphs.label(at)}{known_as}, with an error "
			f"of its own of {figure(parting[name])}. {explanation}"
		)

	first, worst = (
		next(iter(parting)),
		max(parting, key=lambda name: np.nan_to_num(parting[name], nan=math.inf)),
	)
	found = [f"The first divergence is {place(first)}"]
	if len(parting) == 1:
		return [*found, "No later layer differs by itself."]
	largest = "the first is the largest." if worst == first else f"the largest is {place(worst)}"
	return [*found, f"{len(parting):,} layers differ by themselves, and {largest}"]


def _coverage(graphs: TwoGraphs) -> list[str]:
	floats = sum(is_float(graphs.its[name]) for name in graphs.other.producer)
	shared = sum(is_float(graphs.its[name]) for name in graphs.made)
	ours = sum(is_float(graphs.exact[name]) for name in graphs.source.producer)
	note = (
		f"{shared:,} of its {floats:,} float tensors were lined up with the source's {ours:,}. "
		"A layer's own error covers all the nodes since the last tensors that were."
	)
	return [note + " That is few, so the places are rough." * (shared < _FEW * ours)]
