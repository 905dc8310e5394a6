"""Each node's error and range, added up one batch at a time."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from workbench.data import Batch, BySample
from workbench.data.distance import Distance
from workbench.engines import Variant
from workbench.errors import BuildError, EngineError
from workbench.evaluation.evaluation import Evaluation, runner
from workbench.models import Arrays, release_memory
from workbench.precision import FORMATS
from workbench.progress import Progress, ignore
from workbench.results.analyses import LAYER_COLUMNS, LayerAnalysis

from . import probes
from .other.layers import compare_layers
from .other.two_graphs import TwoGraphs
from .statistics import Spread
from .subject import Subject
from .wiring import trace_edges

_WORST_OF_MODULE = ("own_error", "peak", "overflow", "underflow", "input_peak", "clipped")
#: Its shape matches no tensor's, so its error is infinite.
_BROKEN = np.empty((0, 2**20, 0), np.float32)

#: Given a step's position and the exact values before it: its results as the variant computes
#: them, and its results from those exact values. Either may leave values out.
Reader = Callable[[int, Arrays], tuple[Arrays, Arrays]]


@dataclass
class _Sums:
	accumulated: Distance | None = None
	own: Distance | None = None
	output: Spread = field(default_factory=Spread)
	quantized: Spread | None = None

	def __add__(self, other: "_Sums") -> "_Sums":
		pairs = zip(vars(self).values(), vars(other).values(), strict=True)
		return _Sums(*(a if b is None else b if a is None else a + b for a, b in pairs))


def analyse_layers(evaluation: Evaluation, variant: Variant, progress: Progress = ignore) -> LayerAnalysis:
	if variant.model:
		return compare_layers(TwoGraphs(evaluation, variant, progress))
	return measure_layers(Subject(evaluation, variant, progress))


def measure_layers(subject: Subject, simulate: bool = False) -> LayerAnalysis:
	notes, edges = subject.caveats, trace_edges(subject.mixer.plan.model, subject.mixer.plan)
	if subject.simulated or simulate:
		return LayerAnalysis(_table(subject, _simulate(subject)), notes, edges)
	with subject.build(subject.variant) as engine:
		times, holders = subject.layer_times(engine)
		first = next(subject.evaluation.batches())
		plain = runner(engine)(first)
	try:
		sums, found = _probe(subject, first, plain)
	except (BuildError, EngineError) as error:
		sums = _simulate(subject)
		found = [f"The errors are simulated, since the back end cannot show its tensors. {error}"]
	table = _table(subject, sums, time_ms=times, engine_layer=holders)
	return LayerAnalysis(table, notes + found, edges)


def group_by_module(table: pd.DataFrame) -> pd.DataFrame:
	"""A row for each module, with the error after its last node and the worst of the others.

	`node` and `op` are those of its node with the largest own error. A node that belongs to no
	module keeps its row.
	"""
	keys = table["module"].where(table["module"] != "", "\0" + table["node"])
	groups = table.groupby(keys.rename("key"), sort=False)
	worst = table["own_error"].fillna(-1).groupby(keys, sort=False).idxmax()
	grouped = table.loc[worst].set_axis(worst.index)
	for column in _WORST_OF_MODULE:
		grouped[column] = groups[column].max()
	if "diverges" in table:
		grouped["diverges"] = groups["diverges"].any()
	grouped["error"] = groups["error"].last()
	grouped["nonfinite"] = groups["nonfinite"].sum()
	grouped["time_ms"] = groups["time_ms"].sum(min_count=1)
	grouped["precision"] = groups["precision"].agg(lambda all: ", ".join(sorted(set(all) - {""})))
	grouped.insert(3, "nodes", groups.size())
	return grouped.reset_index(drop=True)


def _simulate(subject: Subject) -> list[_Sums]:
	program, steps = subject.program, subject.mixer.whole
	alone = [subject.mixer.fed_exactly(at) for at in range(len(steps))]
	release_memory()  # what planning and lowering left behind

	def measure(batch: Batch) -> list[_Sums]:
		values = dict(batch.feeds)

		def read(at: int, exact: Arrays) -> tuple[Arrays, Arrays]:
			try:
				made = steps[at](values)
			except (EngineError, KeyError):  # a NaN or a size difference has broken the run
				made = dict.fromkeys(steps[at].outputs, _BROKEN)
			else:
				values.update(made)
			program.release(values, at)
			return made, alone[at](exact)

		return _walk(subject, batch, read)

	return _total(subject.each_batch(measure, subject.evaluation.samples, "comparing layers"))


def _probe(subject: Subject, first: Batch, plain: BySample) -> tuple[list[_Sums], list[str]]:
	"""`plain` is what the study's engine makes of the study's `first` batch."""
	outputs: list[BySample] = []

	def measure() -> Iterator[list[_Sums]]:
		done = 0
		for batch, tensors in probes.shown_tensors(subject):
			if done < first.count:
				outputs.append(batch.read({name: tensors[name] for name in plain}))
			done += batch.count
			yield _walk(subject, batch, lambda at, _: (tensors, {}))  # noqa: B023

	sums = _total(measure())
	own, notes = probes.own_errors(subject)
	for step, distance in zip(sums, own, strict=True):
		step.own = distance
	return sums, probes.note_on_change(subject, first, plain, outputs) + notes


def _total(batches: Iterable[list[_Sums]]) -> list[_Sums]:
	total: list[_Sums] = []
	for sums in batches:
		total = [a + b for a, b in zip(total, sums, strict=True)] if total else sums
	return total


def _walk(subject: Subject, batch: Batch, read: Reader) -> list[_Sums]:
	values, found = dict(batch.feeds), []
	for at in subject.program.walk(values):
		exact, sides = subject.exact[at](values), read(at, values)
		sums = _Sums()
		for name, array in exact.items():
			accumulated, own = (
				subject.distance(at, batch, name, side[name], array) if name in side else None for side in sides
			)
			sums += _Sums(accumulated, own, subject.spread(array, subject.mixer.stored[at]))
		read_as = subject.mixer.quantizer(at)
		if read_as and (given := subject.quantized_input(at, batch, values)) is not None:
			sums.quantized = read_as.spread(given)
		values.update(exact)
		found.append(sums)
	return found


def _table(subject: Subject, sums: list[_Sums], **by_step: Any) -> pd.DataFrame:
	program, mixer = subject.program, subject.mixer
	rows = {
		node.name: {"node": node.name, "op": node.op, "module": node.module}
		| {"precision": "", "nonfinite": 0, "engine_layer": ""}
		for node in program.nodes
	}
	for at, (layer, found) in enumerate(zip(program.layers, sums, strict=True)):
		row: dict[str, Any] = rows[layer.name]
		row |= {column: values[at] for column, values in by_step.items()}
		row |= {"precision": mixer.formats[at], "peak": found.output.peak}
		if found.accumulated:
			row |= {"error": found.accumulated.error, "nonfinite": found.accumulated.nonfinite}
		if found.own:
			row["own_error"] = found.own.error
		if mixer.formats[at]:
			count = max(found.output.count, 1)
			row["limit"] = FORMATS[mixer.stored[at]].max
			row |= {"overflow": found.output.above / count, "underflow": found.output.below / count}
		if found.quantized and (quantizer := mixer.quantizer(at)):
			count = max(found.quantized.count, 1)
			row |= {"input_peak": found.quantized.peak, "input_limit": quantizer.limit}
			row["clipped"] = found.quantized.above / count
			row["underflow"] = found.quantized.below / count
	return pd.DataFrame(
		[dict.fromkeys(LAYER_COLUMNS, math.nan) | row for row in rows.values()],
		columns=LAYER_COLUMNS,
	)
