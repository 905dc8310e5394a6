"""One node's output, looked at closely."""

import numpy as np

from workbench.data import Batch
from workbench.data.distance import as_floats, masked
from workbench.engines import Variant
from workbench.errors import StudyError, did_you_mean
from workbench.evaluation.evaluation import Evaluation
from workbench.models import Arrays
from workbench.precision import FORMATS
from workbench.progress import Progress, ignore
from workbench.results.analyses import LayerSample

from . import exposing
from .other.two_graphs import TwoGraphs
from .probes import build_exposed
from .program import Program, Step
from .subject import Subject

_KEPT_BYTES = 2**21
_MOST_SAMPLES = 16
#: A float32's first 11 bits after the sign, its exponent and three digits, number its bin.
_BIN_SHIFT = 20
_BINS = 255 << 3


def inspect_layer(evaluation: Evaluation, variant: Variant, node: str, progress: Progress = ignore) -> LayerSample:
	if variant.model:
		return _inspect_shared(TwoGraphs(evaluation, variant, progress), node)
	subject = Subject(evaluation, variant, progress)
	at = _position(subject.program, node)
	name = subject.exact[at].outputs[0]
	reference = _run_until(subject, subject.exact, at, next(evaluation.samples.batches(1)))[name]
	if not isinstance(reference, np.ndarray):
		raise StudyError(f"{node!r} makes a sequence. Inspect a node that reads from it.")
	count = int(np.clip(_KEPT_BYTES // max(reference.nbytes, 1), 1, _MOST_SAMPLES))
	batch = next(evaluation.samples.batches(count))
	reference = _run_until(subject, subject.exact, at, batch)[name]
	values = _as_the_variant_computes(subject, at, batch)
	reference, values = (subject.mixer.as_read(at, array) for array in (reference, values))

	counts = sum(subject.each_batch(lambda one: _count(subject, at, one), evaluation.samples, "counting values"))
	quantizer = subject.mixer.quantizer(at)
	number, scale = FORMATS[subject.mixer.stored[at]], None
	limit = number.max
	if quantizer and quantizer.scale is not None:
		number, scale, limit = FORMATS[quantizer.format], quantizer.scale, quantizer.limit
	return LayerSample(
		subject.program.layers[at].name,
		number.name,
		_with_sample_axis(batch, reference),
		_with_sample_axis(batch, values),
		*_filled_bins(np.asarray(counts)),
		smallest=number.smallest * (scale or 1),
		limit=limit,
		scale=scale,
	)


def _inspect_shared(graphs: TwoGraphs, node: str) -> LayerSample:
	"""A node of another model, beside the source's tensor that it stands for."""
	at = _position(graphs.other, node)
	name = next((one for one in graphs.steps[at].outputs if one in graphs.shared), None)
	if name is None:
		raise StudyError(
			f"The source has no tensor that matches the result of {node!r}. Inspect a node that "
			"has a `source_node` in study.layers()."
		)
	ours, values = graphs.shared[name].name, graphs.its[name]
	counts = graphs.each_batch(
		lambda one: _binned(one.trim(graphs.its_values(one)[name]), graphs.masks),
		"counting values",
	)
	stored = graphs.plan.held(graphs.other.layers[at].name) if graphs.plan else "fp32"
	number = FORMATS["fp16" if values.dtype == np.float16 else stored]
	return LayerSample(
		graphs.other.layers[at].name,
		number.name,
		_with_sample_axis(graphs.first, graphs.exact[ours]),
		_with_sample_axis(graphs.first, values),
		*_filled_bins(np.asarray(sum(counts))),
		smallest=number.smallest,
		limit=number.max,
	)


def _filled_bins(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
	"""The edges and the counts, from the first bin that is filled to the last."""
	filled = np.flatnonzero(counts)
	first, end = (filled[0], filled[-1] + 1) if filled.size else (0, 0)
	edges = (np.arange(first, end + 1, dtype=np.uint32) << _BIN_SHIFT).view(np.float32)
	return np.clip(edges.astype(float), 1e-45, FORMATS["fp32"].max), counts[first:end]


def _position(program: Program, node: str) -> int:
	"""The step of a node, or the last step of a module."""
	layers = program.layers
	known = {layer.module: at for at, layer in enumerate(layers) if layer.module}
	known |= {layer.name: at for at, layer in enumerate(layers)}
	if node in known:
		return known[node]
	if any(node == other.name for other in program.nodes):
		raise StudyError(
			f"{node!r} has no values of its own to show: it prepares a constant, or a type that "
			"NumPy lacks. Inspect the node that reads it."
		)
	raise StudyError(f"There is no node {node!r}.{did_you_mean(str(node), known)} study.layers() lists them.")


def _run_until(subject: Subject, steps: list[Step], last: int, batch: Batch) -> Arrays:
	"""The values that step `last` reads and makes."""
	values = dict(batch.feeds)
	for at in subject.program.walk(values):
		values.update(steps[at](values))
		if at == last:
			break
	return values


def _as_the_variant_computes(subject: Subject, at: int, batch: Batch) -> np.ndarray:
	name = subject.exact[at].outputs[0]
	if not subject.simulated:
		with build_exposed(subject, [name], [batch]) as engine:
			outputs = engine.run(batch.feeds)
		if (shown := outputs.get(exposing.seen(name), outputs.get(name))) is not None:
			return shown
		raise StudyError(
			f"A real engine shows only its float tensors, and {name!r} is not one. Inspect this node in a sim variant."
		)
	return _run_until(subject, subject.mixer.whole, at, batch)[name]


def _count(subject: Subject, at: int, batch: Batch) -> np.ndarray:
	"""A histogram of what the format must hold: a quantized layer's input, else the output."""
	values = _run_until(subject, subject.exact, at, batch)
	array = subject.quantized_input(at, batch, values)
	if array is None:
		array = batch.trim(values[subject.exact[at].outputs[0]])
	return _binned(array, subject.masks)


def _binned(array: np.ndarray, masks: tuple[float, ...]) -> np.ndarray:
	with np.errstate(all="ignore"):
		sizes = np.abs(as_floats(array).astype(np.float32)).ravel()
		sizes = sizes[(sizes > 0) & np.isfinite(sizes) & ~masked(sizes, masks)]
	return np.bincount(sizes.view(np.uint32) >> _BIN_SHIFT, minlength=_BINS)


def _with_sample_axis(batch: Batch, array: np.ndarray) -> np.ndarray:
	return np.array(batch.trim(array) if array.shape[:1] == (batch.rows,) else array[None])
