"""Which axis of each input counts samples, as far as the graph can tell."""

import re
from collections.abc import Mapping

import onnx_ir as ir

from workbench.models import Model, TensorSpec, uses

#: By input: its batch axis, and the evidence.
Axes = dict[str, tuple[int, str]]
Size = int | str

_BATCH_NAME = re.compile(r"(?!.*[*+]).*batch.*|bs|b", re.IGNORECASE)
_RECURRENT = ("LSTM", "GRU", "RNN")
_KEEP_AXES = {"Cast", "Identity", "Slice", "Split"}
_SEQUENCE, _STATES = 0, (5, 6)


def find_batch_axes(model: Model, graph: ir.Graph, candidates: Mapping[str, tuple[Size, ...]], known: Axes) -> Axes:
	"""`candidates` are the shapes of the inputs that may hold samples."""
	if any(spec.shape is None for spec in model.inputs):
		return {}
	shapes = {spec.name: spec.shape or () for spec in model.inputs}
	states = {name: found for name, found in state_axes(graph).items() if name in candidates}
	others = {name: shape for name, shape in candidates.items() if name not in states}
	leading = known or _read_by_recurrence(graph, others) or _named_batch(others)
	if not leading:
		found = _first_axes(model, graph, others, [s for n, s in shapes.items() if n not in states])
		return found and _handed_on(model, others) | found | states
	name, (axis, _) = next(iter(leading.items()))
	lead, found = shapes[name][axis], {}
	for other, shape in others.items():
		size = shape[axis] if axis < len(shape) else 0
		if lead in shape:
			at = axis if shape[axis : axis + 1] == (lead,) else shape.index(lead)
			found[other] = at, f"Axis {at} is as long as the batch axis of {name!r}."
		elif isinstance(lead, str) and isinstance(size, str) and size not in shapes[name]:
			found[other] = axis, f"Axis {axis} is dynamic, like the batch axis of {name!r}."
	return found | states | leading


def state_axes(graph: ir.Graph) -> Axes:
	"""The inputs that a recurrent node starts from."""
	return {
		str(value.name): (axis, f"It is the first state of {_label(node)}, with samples on {axis}.")
		for value in graph.inputs
		for node, operand in uses.uses(value, _KEEP_AXES)
		if node.op_type in _RECURRENT and operand in _STATES
		for axis in [_sample_axis(node)]
	}


def _handed_on(model: Model, shapes: Mapping[str, tuple[Size, ...]]) -> Axes:
	"""States of a cell that is written out, shaped (layers, samples, width) in and out."""
	returned = [spec.shape for spec in model.outputs if len(spec.shape or ()) == 3]
	return {
		name: (1, "It is shaped like a recurrent state, and so is an output.")
		for name, shape in shapes.items()
		if [isinstance(size, str) for size in shape] == [False, True, False] and shape[0] != 1
		if any(one and (isinstance(one[0], str) or one[0] == shape[0]) for one in returned)
	}


def reshape_to_one(graph: ir.Graph, batch: Size) -> ir.Node | None:
	"""A node that takes this dynamic axis to be 1, as an export from one sample can leave."""
	for node in graph:
		data, shape, *_ = (*node.inputs, None, None)
		if node.op_type != "Reshape" or data is None or shape is None or not data.shape:
			continue
		constant = ir.convenience.get_const_tensor(shape)
		sizes = [] if constant is None else constant.numpy().tolist()
		floats = data.dtype is not None and data.dtype.is_floating_point()
		# With more axes than before, it gives a sequence its batch axis.
		if floats and str(data.shape[0]) == batch and sizes[:1] == [1] and len(sizes) <= len(data.shape):
			return node
	return None


def _read_by_recurrence(graph: ir.Graph, shapes: Mapping[str, tuple[Size, ...]]) -> Axes:
	"""The input whose first two axes reach the first recurrent node as time and samples."""
	node = next((node for node in graph if node.op_type in _RECURRENT), None)
	read = None if node is None else node.inputs[_SEQUENCE]
	if node is None or read is None or read.shape is None or _sample_axis(node) == 0:
		return {}
	sizes = tuple(size if isinstance(size, int) else str(size) for size in read.shape[:2])
	for name, shape in shapes.items():
		if shape[:2] == sizes and (sizes[0] != sizes[1] or read.name == name):
			return {name: (1, f"{_label(node)} reads axis 0 as time, and axis 1 as samples.")}
	return {}


def _named_batch(shapes: Mapping[str, tuple[Size, ...]]) -> Axes:
	if any(_BATCH_NAME.fullmatch(str(shape[0])) for shape in shapes.values()):
		return {}
	for name, shape in shapes.items():
		for axis, size in enumerate(shape):
			if _BATCH_NAME.fullmatch(str(size)):
				return {name: (axis, f"The graph calls axis {axis} {size!r}.")}
	return {}


def _first_axes(
	model: Model,
	graph: ir.Graph,
	shapes: Mapping[str, tuple[Size, ...]],
	every: list[tuple[Size, ...]],
) -> Axes:
	leads = [s[0] for s in shapes.values() if len(s) > 1 or _BATCH_NAME.fullmatch(str(s[0]))]
	if not leads:
		return {}
	lead = next((size for size in leads if isinstance(size, str)), leads[0])
	later = [size for shape in every for size in shape[1:]]
	carried = lead == 1 or any(_may_carry(spec, lead) for spec in model.outputs)
	if lead == 0 or not (carried or reshape_to_one(graph, lead) is not None):
		return {}
	if lead == 3 and len(every[0]) == 3 and "NonMaxSuppression" in model.operators:
		return {}  # one picture, as torchvision's detectors take it
	if isinstance(lead, int):
		evidence = f"The graph fixes axis 0 at {lead}."
		return {name: (0, evidence) for name, shape in shapes.items() if shape[0] == lead}
	if lead in later:
		return {}
	return {
		name: (0, f"The graph leaves axis 0 open, as {shape[0]!r}.")
		for name, shape in shapes.items()
		if isinstance(shape[0], str) and shape[0] not in later
	}


def _may_carry(output: TensorSpec, batch: Size) -> bool:
	if output.shape is None or (isinstance(batch, str) and batch in output.shape):
		return True
	return bool(output.shape) and (isinstance(output.shape[0], str) or output.shape[0] == batch)


def _sample_axis(node: ir.Node) -> int:
	return 1 - uses.integer_attribute(node, "layout")


def _label(node: ir.Node) -> str:
	return f"node {node.name!r} ({node.op_type})"
