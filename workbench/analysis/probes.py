"""The inner tensors of a real engine. Only one engine is open at a time."""

import math
from collections.abc import Iterable, Iterator

import numpy as np
import onnx_ir as ir

from workbench import engines
from workbench.data import Batch, BySample, derive_profile
from workbench.data.distance import Distance
from workbench.engines import Engine
from workbench.evaluation.pair import Pair
from workbench.evaluation.tensor_errors import output_error
from workbench.models import Arrays
from workbench.precision import lower_typed

from . import exposing
from .program import all_values, is_float
from .subject import Subject

#: An engine returns all its tensors at once, and a batch is as many samples as fit in this.
_BATCH_BYTES = 96 * 2**20
#: Exposing has changed an output if it moves by this share of the variant's error.
_CHANGED_FROM = 0.1
_FLOAT32_NOISE = 1e-6


def build_exposed(subject: Subject, names: Iterable[str], batches: Iterable[Batch]) -> Engine:
	"""The variant's engine, with an `exposing.seen` output for each of these float values."""
	graph = lower_typed(subject.evaluation.model, subject.mixer.plan)
	exposing.expose(graph, names)
	subject.progress("building an engine that shows its tensors", None)
	return _build(subject, graph, batches)


def shown_tensors(subject: Subject) -> Iterator[tuple[Batch, Arrays]]:
	"""Each batch, with the engine's outputs and its float tensors under their own names."""
	with build_exposed(subject, subject.program.producer, _batches(subject)) as engine:
		for batch in _batches(subject, "comparing layers"):
			yield batch, _unwrapped(subject, engine.run(batch.feeds))


def own_errors(subject: Subject) -> tuple[list[Distance | None], list[str]]:
	"""Each step's error in an engine whose nodes all read exact values, and notes on that.

	Such an engine takes hundreds of inputs, so it is built for the shapes of the first batch.
	"""
	first = next(_batches(subject))
	values = all_values(subject.exact, first.feeds)
	shapes = {name: a.shape for name, a in values.items() if is_float(a) or name in first.feeds}
	graph = lower_typed(subject.evaluation.model, subject.mixer.plan)
	exposing.disconnect(graph, shapes)
	subject.progress("building an engine that feeds each layer exactly", None)
	found: list[Distance | None] = [None] * len(subject.exact)
	counted = 0
	with _build(subject, graph, [first]) as engine:
		for batch in _batches(subject, "feeding each layer exactly"):
			values = all_values(subject.exact, batch.feeds)
			if any(values[name].shape != shape for name, shape in shapes.items()):
				continue
			counted += batch.count
			given = batch.feeds | {exposing.fed(name): values[name] for name in shapes}
			feeds = {s.name: given[s.name].astype(s.dtype, copy=False) for s in engine.inputs}
			for name, got in _unwrapped(subject, engine.run(feeds)).items():
				if (at := subject.program.producer.get(name)) is not None:
					distance = subject.distance(at, batch, name, got, values[name])
					found[at] = (found[at] or Distance()) + distance
	note = (
		f"own_error comes from the {counted:,} of {len(subject.evaluation.samples):,} samples "
		"whose batches have the shapes of the first."
	)
	return found, [note] * (counted < len(subject.evaluation.samples))


def note_on_change(subject: Subject, batch: Batch, plain: BySample, shown: list[BySample]) -> list[str]:
	"""Hold the outputs that came with the tensors, in small batches, against the plain engine's."""
	program = subject.program
	if (exposed := _joined(shown, plain)) is None:
		return ["Showing every tensor stops layers from being fused, and may change the outputs."]
	exact = batch.read(program.run(subject.exact, batch.feeds))
	moved, before, after = (
		output_error([Pair(batch, got, expected)])
		for got, expected in ((exposed, plain), (plain, exact), (exposed, exact))
	)
	changed = moved > max(_CHANGED_FROM * before, _FLOAT32_NOISE)
	if not (math.isfinite(after) if math.isinf(before) else changed):
		return []
	return [
		"Showing every tensor stops layers from being fused, and changed this engine's output. "
		f"Its error on the first batch is {after:.2g} here and {before:.2g} in the study's engine, "
		f"and the two outputs are {moved:.2g} apart."
	]


def _build(subject: Subject, graph: ir.Model, batches: Iterable[Batch]) -> Engine:
	profile = derive_profile(subject.evaluation.model, (batch.feeds for batch in batches))
	variant = subject.variant.replace(profiles=None)
	return engines.build_from_graph(graph, variant, [profile] if profile else [])


def _batches(subject: Subject, stage: str | None = None) -> Iterator[Batch]:
	evaluation, done = subject.evaluation, 0
	fitting = int(_BATCH_BYTES / subject.workload.total_bytes)
	for batch in evaluation.samples.batches(max(1, min(fitting, evaluation.batch_size))):
		if stage:
			subject.progress(stage, done / len(evaluation.samples))
		yield batch
		done += batch.count


def _unwrapped(subject: Subject, outputs: Arrays) -> Arrays:
	names = {exposing.seen(name): name for name in subject.program.producer}
	return {names.get(name, name): array for name, array in outputs.items()}


def _joined(parts: list[BySample], like: BySample) -> BySample | None:
	"""The outputs of small batches as those of one large one; None where they have no rows."""
	alike = all(a.shape[1:] == like[name].shape[1:] for part in parts for name, a in part.items())
	if not alike or (like.whole and len(parts) > 1):
		return None
	rows = {name: np.concatenate([part[name] for part in parts])[: len(like[name])] for name in like}
	return BySample(rows, like.whole)
