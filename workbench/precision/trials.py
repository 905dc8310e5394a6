"""Settle by experiment whether a tensor's rare outliers should be clipped.

No statistic of the tensor can tell: in one transformer, clipping the outliers after a GELU lowers
the error at the output, and clipping those after a LayerNorm ruins it.
"""

from collections.abc import Callable

import numpy as np
import onnx_ir as ir

from workbench.data import Batch
from workbench.data.distance import Distance
from workbench.models import Arrays, Model, release_memory
from workbench.progress import Progress

from .editor import Editor
from .opsets import raise_opset
from .placement import Site
from .schemes.eight_bit import Int8
from .survey import survey
from .watching import OpenGraph

#: A site is tried if clipping its outliers would make its steps this much finer.
_WORTH_TRYING = 1.5
_MOST_SITES = 12
#: Clipping is risky on samples not yet seen, so it must leave at most this share of the error.
_CLEAR_GAIN = 0.99
_OPSET = 13
_FLOAT = ir.DataType.FLOAT
_INT8 = Int8.grid


class Trial:
	"""One batch of samples, and the exact model's outputs for it."""

	def __init__(self, model: Model, batch: Batch, open_graph: OpenGraph, by_chances: bool) -> None:
		"""With `by_chances`, a language model's scores are compared after their softmax."""
		release_memory()
		self._batch, self._exact = batch, batch.read(open_graph(model.graph())(batch.feeds))
		known = survey(model)
		self._vocabularies = {(known.layers[head].outputs,) for head in known.heads if by_chances}
		release_memory()

	def error(self, run: Callable[[Arrays], Arrays], more_feeds: Arrays | None = None) -> float:
		"""That of the worst float output, without padding."""
		outputs = self._batch.read(run({**self._batch.feeds, **(more_feeds or {})}))
		return max(self._error(name, outputs[name]) for name in self._exact)

	def _error(self, name: str, values: np.ndarray) -> float:
		exact = self._exact[name]
		if exact.dtype.kind != "f" or values.shape != exact.shape:
			return 0.0
		# A shift of all of a token's scores changes nothing, and the unlikely ones matter little.
		if exact.shape[-1:] in self._vocabularies:
			values, exact = _root_of_softmax(values), _root_of_softmax(exact)
		return Distance.in_detail(values, exact, self._batch.real(name, exact))[0].error


def _root_of_softmax(scores: np.ndarray) -> np.ndarray:
	with np.errstate(invalid="ignore"):
		roots = np.exp((scores - scores.max(-1, keepdims=True)).astype(np.float32) / 2)
		return roots / np.linalg.norm(roots, axis=-1, keepdims=True)


def try_clipping(
	model: Model,
	limits: dict[Site, tuple[float, float]],
	batch: Batch,
	open_graph: OpenGraph,
	progress: Progress,
	by_chances: bool,
) -> dict[Site, float]:
	"""Given a wide and a narrow limit for each site, return those that do better than the wide."""
	gains = {site: wide / narrow for site, (wide, narrow) in limits.items() if narrow > 0}
	doubtful = sorted((s for s in gains if gains[s] > _WORTH_TRYING), key=lambda s: -gains[s])
	if not doubtful:
		return {}
	trial = Trial(model, batch, open_graph, by_chances)
	graph, inputs = _with_limits_as_inputs(model, list(gains))
	run = open_graph(graph)

	def error(chosen: dict[Site, float]) -> float:
		fed = {inputs[s]: np.array(chosen.get(s, limits[s][0]) / _INT8.max, "f") for s in gains}
		return trial.error(run, fed)

	best: dict[Site, float] = {}
	least, tried = error(best), doubtful[:_MOST_SITES]
	for done, site in enumerate(tried):
		progress("trying clipping", done / len(tried))
		wide, narrow = limits[site]
		for limit in (float(np.sqrt(wide * narrow)), narrow):
			if (found := error({**best, site: limit})) < least * _CLEAR_GAIN:
				best[site], least = limit, found
	return best


def _with_limits_as_inputs(model: Model, sites: list[Site]) -> tuple[ir.Model, dict[Site, str]]:
	"""The model with each layer's input rounded to INT8 at a scale that is fed with the data."""
	graph, layers = model.graph(), survey(model).layers
	editor = Editor(graph)
	inputs = {site: editor.unique(f"{site[0]}/step") for site in sites}
	raise_opset(graph, _OPSET, editor)
	zero = editor.constant(np.zeros((), np.int8), "zero")
	rounded: dict[Site, ir.Value] = {}
	for node in list(graph.graph):
		layer, data = layers.get(node.name or ""), node.inputs[0] if node.inputs else None
		if layer is None or layer.site not in inputs or data is None or data.dtype != _FLOAT:
			continue
		if layer.site not in rounded:
			step = ir.val(inputs[layer.site], _FLOAT, [])
			graph.graph.inputs.append(step)
			editor.write_before(node)
			codes = editor.node("QuantizeLinear", [data, step, zero], "codes", _INT8.dtype)
			rounded[layer.site] = editor.node("DequantizeLinear", [codes, step, zero], "x", _FLOAT)
		node.replace_input_with(0, rounded[layer.site])
	return graph, inputs
