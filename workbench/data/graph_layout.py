"""The layout that a model's graph and names suggest. Probe runs then confirm or correct it."""

from collections.abc import Sequence
from dataclasses import replace
from weakref import WeakKeyDictionary

import onnx_ir as ir

from workbench.errors import DataError
from workbench.models import Model, TensorSpec, uses

from . import layout as roles
from .batch_axes import find_batch_axes, state_axes
from .layout import Layout, TensorLayout

_known: WeakKeyDictionary[Model, Layout] = WeakKeyDictionary()


def layout_of(model: Model, given: Sequence[TensorLayout] = ()) -> Layout:
	"""What is `given` stands, and the other tensors follow it."""
	if given:
		return _find_layout(model, given)
	if model not in _known:
		_known[model] = _find_layout(model, ())
	return _known[model]


def shape_inputs(model: Model) -> set[str]:
	"""The integer inputs whose values set a shape, and which take values in a profile."""
	return set(layout_of(model).shape_tensors)


def batch_inputs(model: Model) -> tuple[str, ...]:
	"""The inputs that an engine may cut along their first axis."""
	batched = layout_of(model).batched
	return () if any(batched.values()) else tuple(batched)


def is_mask(name: str) -> bool:
	return "mask" in name.lower()


def sense_by_name(name: str) -> str:
	"""As in PyTorch's `key_padding_mask`, true means padding. In other masks it means a token."""
	return roles.PADDING if "pad" in name.lower() else roles.REAL


def _find_layout(model: Model, given: Sequence[TensorLayout]) -> Layout:
	graph = model.graph().graph
	inputs = _inputs(model, graph, {one.name: one for one in given if not one.is_output})
	layout = Layout(model.inputs, tuple(inputs))
	said = {one.name: one for one in given if one.is_output}
	for name, one in said.items():
		if one.batch_axis is not None and not layout.batched:
			raise DataError(f"layout= gives output {name!r} a batch axis, but no input has one.")
	outputs = [
		_masked(said.get(spec.name) or _output(spec, value, layout), spec, layout)
		for spec, value in zip(model.outputs, graph.outputs, strict=True)
	]
	inputs = [_masked(one, layout.spec(one.name), layout) for one in inputs]
	return Layout(model.inputs, (*inputs, *outputs))


def _inputs(model: Model, graph: ir.Graph, given: dict[str, TensorLayout]) -> list[TensorLayout]:
	values = dict(zip(model.inputs, graph.inputs, strict=True))
	shaping = {spec: used for spec, value in values.items() if (used := uses.shape_uses(value))}
	# A shape given as values was written for the whole feed, which therefore cannot be cut up.
	whole = any(node.op_type != "TopK" for used in shaping.values() for node, _ in used)
	# A state has its samples on an axis of its own, which says nothing of the other inputs.
	known = {
		name: (one.batch_axis, "")
		for name, one in given.items()
		if one.batch_axis is not None and one.role != roles.STATE
	}
	candidates = {
		spec.name: spec.shape
		for spec, value in values.items()
		if spec.shape and spec not in shaping and not uses.is_weight(value)
		if spec.name not in given
	}
	axes = {} if whole and not known else find_batch_axes(model, graph, candidates, known)
	states = state_axes(graph).keys() | {v.name for v in graph.inputs if _is_cache(v)}
	found = []
	for spec, value in values.items():
		axis, evidence = axes.get(spec.name, (None, ""))
		one = TensorLayout(spec.name, roles.DATA, axis, _sequences(spec, axis), evidence=evidence)
		one = given.get(spec.name, one)
		if one.given and one.role:
			pass
		elif spec in shaping and spec.dtype.kind == "i" and one.batch_axis is None:
			one = one.because("Its values set a shape.", role=roles.SHAPE)
		elif one.batch_axis is None and axes:
			weight = "a kernel, a matrix or a table" if uses.is_weight(value) else "no sample axis"
			one = one.because(f"It holds {weight}, so all samples share it.", role=roles.SHARED)
		elif one.batch_axis is None:
			one = one.because("No axis counts samples: a whole feed is one.", role=roles.DATA)
		elif spec.name in states:
			one = replace(one, role=roles.STATE)
		elif is_mask(spec.name) and len(spec.shape or ()) == 2:
			sense, time = sense_by_name(spec.name), (0 if one.batch_axis else 1,)
			one = replace(one, role=roles.MASK, sense=sense, sequence_axes=time, given=False)
		else:
			one = replace(one, role=roles.DATA)
		found.append(one)
	return found


def _is_cache(value: ir.Value) -> bool:
	"""Whether the graph returns this input with more appended, as it does a key-value cache."""
	return (
		any(
			node.op_type == "Concat" and operand == 0 and node.outputs[0].is_graph_output()
			for node, operand in value.uses()
		)
		and len(value.shape or ()) > 3
	)


def _sequences(spec: TensorSpec, batch_axis: int | None) -> tuple[int, ...]:
	"""The other dynamic axes, and the one before a later batch axis. A picture has none."""
	shape = spec.shape or ()
	return tuple(
		axis for axis, size in enumerate(shape) if axis != batch_axis and isinstance(size, str) and len(shape) < 4
	)


def _output(spec: TensorSpec, value: ir.Value, layout: Layout) -> TensorLayout:
	maker = value.producer()
	recurrent = maker is not None and maker.op_type in ("LSTM", "GRU", "RNN")
	role = roles.STATE_OUT if recurrent and value.index() else roles.OUTPUT
	axis, evidence = _output_batch_axis(spec, layout)
	return TensorLayout(spec.name, role, axis, _sequences(spec, axis), evidence=evidence)


def _output_batch_axis(spec: TensorSpec, layout: Layout) -> tuple[int | None, str]:
	if not layout.batched:
		return None, "No axis counts samples: a whole feed is one."
	name, usual = next(iter(layout.batched.items()))
	lead, shape = (layout.spec(name).shape or ())[usual], spec.shape
	if shape is not None and lead in shape and (isinstance(lead, str) or usual):
		axis = usual if shape[usual : usual + 1] == (lead,) else shape.index(lead)
		return axis, f"The graph gives axis {axis} the length of the batch."
	if shape is None or (len(shape) > usual and (shape[usual] == lead or _open(shape[usual]))):
		return usual, f"Axis {usual} may be the batch, as it is in {name!r}."
	return None, "No axis has the length of the batch."


def _open(size: int | str) -> bool:
	return isinstance(size, str)


def _masked(tensor: TensorLayout, spec: TensorSpec, layout: Layout) -> TensorLayout:
	"""Pair its axes with the masks of the same length, the decoder's last."""
	if tensor.batch_axis is None or tensor.role == roles.MASK or spec.shape is None:
		return tensor
	masks = list(layout.masks)
	decodes = any(name.startswith("decoder_") for name in layout.of_input)
	if decodes and tensor.is_output and not tensor.given and "encoder" not in tensor.name:
		masks = [name for name in masks if name.startswith("decoder_")]
	masked: dict[int, str] = {}
	for name in masks:
		mask = layout.of_input[name]
		declared = layout.spec(name).shape or ()
		length = next((declared[axis] for axis in mask.sequence_axes), None)
		same = [a for a, size in enumerate(spec.shape) if size == length and a != tensor.batch_axis]
		if tensor.given or mask.sense == roles.LENGTHS:
			same = [axis for axis in tensor.sequence_axes if axis in same or not same]
		elif not _open(length or 0):  # a fixed width may equal the number of tokens by chance
			same = same[:1] if len(spec.shape) == 3 or not tensor.is_output else []
		masked = dict.fromkeys(same, name) | masked
	sequences = tuple(sorted({*tensor.sequence_axes, *masked}))
	return replace(tensor, masked=tuple(masked.items()), sequence_axes=sequences)
