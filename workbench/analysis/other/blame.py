"""The harm of each difference in another model, when it alone is put into the source."""

import math
from functools import partial

import numpy as np
import pandas as pd

from workbench.analysis.findings import figure, notes_on_the_left_out, table_of_causes
from workbench.analysis.program import Program
from workbench.analysis.workload import in_parallel
from workbench.data import Batch
from workbench.errors import EngineError
from workbench.evaluation.hearing import WRECKED, Damage, damage
from workbench.evaluation.pair import Pair
from workbench.models import Arrays

from .differences import Differences
from .lining_up import NOISE
from .two_graphs import TwoGraphs

#: The arithmetic of all trials, and the room for every tensor of the samples that they run on.
_EFFORT, _KEPT_BYTES = 2e12, 2**29
_FEWEST_SAMPLES, _MOST_SAMPLES, _MOST_CAUSES = 2, 64, 20


def blame_differences(graphs: TwoGraphs) -> pd.DataFrame:
	evaluation, source, differences = graphs.evaluation, graphs.source, Differences(graphs)
	stretches = {name: graphs.stretch(name) for name in graphs.made}
	fitting = min(
		2 * _EFFORT / (len(stretches) * graphs.workload.effort),
		_KEPT_BYTES / graphs.workload.total_bytes,
	)
	order = np.random.default_rng(evaluation.seed).permutation(len(evaluation.samples))
	samples = evaluation.samples.take(np.sort(order[: int(np.clip(fitting, _FEWEST_SAMPLES, _MOST_SAMPLES))]))
	exact = {batch: graphs.source_values(batch) for batch in graphs.batches(samples)}

	def assess(outputs: dict[Batch, Arrays]) -> Damage:
		sides = ((batch, got, source.results(exact[batch])) for batch, got in outputs.items())
		return damage(evaluation.jury, [Pair(b, b.read(got), b.read(own)) for b, got, own in sides])

	def alone(name: str) -> Damage | None:
		made = {b: graphs.fed_exactly(stretches[name], b, exact[b]) for b in exact}
		if all(graphs.distance(name, b, made[b], exact[b]).error <= NOISE for b in exact):
			return None
		ours = graphs.shared[name].name
		try:
			return assess({b: _with(source, exact[b], ours, made[b][name]) for b in exact})
		except EngineError:  # such as an index that was computed from a NaN
			return WRECKED

	causes: dict[str, Damage] = {}
	for done, (name, found) in enumerate(zip(stretches, in_parallel(alone, stretches), strict=True)):
		graphs.progress("trying layers one at a time", done / len(stretches))
		causes |= {name: found} if found else {}
	ranked = sorted(causes, key=partial(_rank, causes))
	rows: list[list[object]] = []
	for name in ranked[:_MOST_CAUSES]:
		at, cause, explanation = differences.of(name)
		layer, found = graphs.other.layers[at], causes[name]
		nodes = [graphs.other.layers[one].name for one in stretches[name].positions]
		figures = found.harm, found.effect, math.nan
		rows.append([layer.name, layer.module, layer.op, cause, *figures, explanation, nodes])
	whole = assess({b: graphs.match.results(graphs.other.results(graphs.its_values(b))) for b in exact})
	notes = [
		f"Each cause is a part of {graphs.variant.name} that was put alone into the source, on "
		f"{len(samples):,} of the {len(evaluation.samples):,} samples. Its harm is "
		f"{evaluation.jury.info.harm_is}, and its effect is the relative error at the outputs. "
		f"The whole model gives a harm of {figure(whole.harm)} and an effect of "
		f"{figure(whole.effect)}.",
		*notes_on_the_left_out([causes[name].effect for name in ranked[_MOST_CAUSES:]]),
		*graphs.swaps,
		*([] if causes else graphs.with_no_cause(whole.effect)),
		*graphs.caveats(),
	]
	return table_of_causes(rows, notes)


def _rank(causes: dict[str, Damage], name: str) -> tuple[float, ...]:
	found = causes[name]
	return -np.nan_to_num(found.harm), -found.signal, -found.effect


def _with(source: Program, exact: Arrays, name: str, array: np.ndarray) -> Arrays:
	"""The source's outputs if one tensor were another. Only what follows from it runs again."""
	changed = {name: array.astype(exact[name].dtype, copy=False)}
	for at in source.walk(changed, source.producer.get(name, -1) + 1):
		step = source.steps[at]
		if not changed.keys().isdisjoint(step.inputs):
			changed.update(step({one: changed.get(one, exact[one]) for one in step.inputs}))
	return source.results(exact | changed)
