"""The one layout decision: the graph's, as probe runs leave it."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace

import numpy as np
import onnx_ir as ir

from workbench import cache, engines
from workbench.data import Layout, Samples, TensorLayout, layout_of, to_samples
from workbench.data.batch_axes import reshape_to_one
from workbench.data.valid_values import known_table_length
from workbench.errors import BuildError, DataError, EngineError
from workbench.evaluation.look import channel_axis
from workbench.models import Model

from .disturbing import RunFeeds
from .masks import mask_candidates, probe_mask
from .samples_axis import probe_outputs, time_first_inputs

_CACHE = "layouts"
_ROWS = 2


@dataclass(frozen=True)
class Settled:
	layout: Layout
	#: What a user should check.
	notes: Sequence[str] = ()


def known_layout(model: Model, samples: Samples) -> Settled | None:
	"""The decision, if it takes no run: the graph leaves no doubt, or the cache has it."""
	layout = _with_the_graphs_mixing(model, samples.layout)
	if not (_doubts_outputs(model, samples) or _masks_to_try(model, samples)):
		return Settled(layout)
	if (content := cache.read(_CACHE, _key(model, samples))) is None:
		return None
	tensors, mixing, notes = json.loads(content)
	return Settled(Layout(model.inputs, tuple(TensorLayout(**one) for one in tensors), mixing), notes)


def settle_layout(model: Model, samples: Samples) -> Settled:
	if found := known_layout(model, samples):
		return found
	try:
		found = _probe(model, samples, _repeatable(model, samples))
	except (BuildError, EngineError):  # an operator of another runtime, a value refused, or chance
		masks = ", ".join(map(repr, samples.layout.masks))
		note = f"The model could not be probed, so only its name says that {masks} marks padding."
		found = Settled(_with_the_graphs_mixing(model, samples.layout), [note] * bool(masks))
	content = [[asdict(one) for one in found.layout.tensors], found.layout.mixing, found.notes]
	cache.write(_CACHE, _key(model, samples), json.dumps(content).encode())
	return found


def _repeatable(model: Model, samples: Samples) -> RunFeeds:
	"""The graph without its noise, which would move every output in every probe."""
	graph = model.graph()
	for node in graph.graph.all_nodes():
		if node.op_type.startswith("Random") and not node.domain:
			_always_the_mean(node)
		elif node.op_type == "Dropout":
			node.resize_inputs(1)
	run = engines.open_graph(graph)
	if model.varies:
		feeds = next(samples.batches(_ROWS)).feeds
		first, second = run(feeds), run(feeds)
		if not all(np.array_equal(first[name], second[name], equal_nan=True) for name in first):
			raise EngineError(f"The graph cannot be probed, as {model.varies}.")
	return run


def _always_the_mean(node: ir.Node) -> None:
	"""As a uniform draw from one value, since a normal one may not have a deviation of 0."""
	read = node.attributes.get_float
	mean = read("mean", 0) if "Normal" in node.op_type else (read("low", 0) + read("high", 1)) / 2
	node.op_type = node.op_type.replace("Normal", "Uniform")
	for name in ("mean", "scale"):
		node.attributes.pop(name, None)
	for name in ("low", "high"):
		node.attributes.add(ir.AttrFloat32(name, mean))


def _probe(model: Model, samples: Samples, run: RunFeeds) -> Settled:
	notes: list[str] = []
	layout = _with_the_graphs_mixing(model, samples.layout)
	if _doubts_outputs(model, samples):
		batch = next(replace(samples, layout=layout).batches(_ROWS)).filled(_ROWS)
		layout = probe_outputs(batch, run)
		if layout.mixing and (turned := _time_first(model, samples, time_first_inputs(batch, run))):
			samples = turned
			layout = probe_outputs(next(samples.batches(_ROWS)).filled(_ROWS), run)
			notes.append(
				"Probe runs show that the first axis is time, and the second counts samples. "
				"If that is wrong, say so with layout=."
			)
	for name in _masks_to_try(model, samples):
		layout, found = probe_mask(next(replace(samples, layout=layout).batches(1)), name, run)
		notes += found
	return Settled(layout, notes)


def _time_first(model: Model, samples: Samples, inputs: list[TensorLayout]) -> Samples | None:
	given = [one for one in samples.layout.tensors if one.given]
	try:
		return to_samples(model, samples, layout=layout_of(model, given + inputs)) if inputs else None
	except DataError:  # the labels count the first axis
		return None


def _doubts_outputs(model: Model, samples: Samples) -> bool:
	"""There is no doubt about pictures whose batch the graph names in every output."""
	layout = samples.layout
	if not layout.batched or layout.fixed_batch == 1 or why_singly(model, layout):
		return False
	first = next(samples.batches(1))
	pictures = any(channel_axis(first.feeds[name].shape) for name in layout.batched)
	return not pictures or bool(_without_named_batch(model, layout))


def why_singly(model: Model, layout: Layout) -> str:
	"""Why a batch must be one sample, though the graph's inputs take more; "" if it need not."""
	if _lists_boxes(model, layout):
		return "the graph lists the boxes of a whole batch together"
	if layout.fixed_batch or not layout.batched or "Reshape" not in model.operators:
		return ""
	name, axis = next(iter(layout.batched.items()))
	batch = (layout.spec(name).shape or ())[axis]
	node = reshape_to_one(model.graph().graph, batch)
	return "" if node is None else f"node {node.name!r} reshapes to a fixed batch of 1"


def _lists_boxes(model: Model, layout: Layout) -> bool:
	detects = "NonMaxSuppression" in model.operators
	return detects and bool(layout.batched and _without_named_batch(model, layout))


def _without_named_batch(model: Model, layout: Layout) -> list[TensorLayout]:
	name, axis = next(iter(layout.batched.items()))
	lead = (layout.spec(name).shape or ())[axis]
	return [layout.of_output[s.name] for s in model.outputs if (s.shape or ())[:1] != (lead,)]


def _masks_to_try(model: Model, samples: Samples) -> list[str]:
	if len(samples.layout.batched) < 2:
		return []
	inputs = zip(model.inputs, model.graph().graph.inputs, strict=True)
	tables = {s.name for s, value in inputs if s.dtype.kind in "iu" and known_table_length(value)}
	return mask_candidates(next(samples.batches(1)), tables)


def _with_the_graphs_mixing(model: Model, layout: Layout) -> Layout:
	if _lists_boxes(model, layout):
		evidence = "It lists the boxes of one picture."
		lists = (one for one in _without_named_batch(model, layout) if not one.given)
		return layout.updated(TensorLayout(one.name, one.role, evidence=evidence) for one in lists)
	if why_singly(model, layout):
		rows = (spec.name for spec in model.outputs if (spec.shape or ())[:1] == (1,))
		evidence = "Its first axis is the one sample that the graph takes."
		unsaid = (one for name in rows if not (one := layout.of_output[name]).given)
		return layout.updated(one.because(evidence, batch_axis=0) for one in unsaid)
	several = layout.fixed_batch != 1 and not any(layout.batched.values())
	return replace(layout, mixing=(several and engines.why_graph_mixes_rows(model)) or "")


def _key(model: Model, samples: Samples) -> str:
	given = [one.name for one in samples.layout.tensors if one.given]
	return cache.key(model.fingerprint, samples.fingerprint, given, bool(samples.all_labels))
