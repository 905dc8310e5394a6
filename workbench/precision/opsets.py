"""Raise a graph's opset in place.

ONNX's own converter works on a serialised copy, so it cannot take a large model, and it renames
values. Few operators ever changed their meaning, and each is handled here.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
import onnx
import onnx_ir as ir

from workbench.errors import ModelError

from .editor import Editor
from .operators import RENAMED

_OLDEST_OPSET = 7
_INT64 = ir.DataType.INT64


def raise_opset(model: ir.Model, target: int, editor: Editor) -> dict[str, str]:
	"""Rewrite `model` for the opset `target`, and return {new node: the node that it serves}."""
	source = model.opset_imports.get("", target)
	# Before IR 4, every weight had to be an input too.
	least = onnx.helper.find_min_ir_version_for([onnx.helper.make_opsetid("", target)], True)
	model.ir_version = max(model.ir_version, least, 4)
	if target <= source:
		return {}
	if source < _OLDEST_OPSET:
		raise ModelError(
			f"The model uses opset {source}, and precisions can be changed from opset "
			f"{_OLDEST_OPSET} on. Export it again, or raise it with onnx.version_converter."
		)
	serves = {}
	for node in list(model.graph.all_nodes()):
		node.version = None
		for version, operators, change in _CHANGES:
			if source < version <= target and not node.domain and node.op_type in operators:
				editor.write_before(node)
				for added in change(node, editor) or ():
					serves[added.producer().name] = node.name  # type: ignore[union-attr]
	model.opset_imports[""] = target
	return serves  # type: ignore[return-value]


def _set(node: ir.Node, **attributes: int | str) -> None:
	for attribute in ir.convenience.convert_attributes(attributes):
		node.attributes.add(attribute)


def _to_inputs(*names: str, node: ir.Node, editor: Editor, dtype: ir.DataType | None) -> None:
	"""Turn attributes into the next inputs, of type `dtype` or else that of the first input."""
	first = len(node.inputs)
	for index, name in enumerate(names, first):
		if name in node.attributes:
			stored = dtype or (node.inputs[0] and node.inputs[0].dtype) or ir.DataType.FLOAT
			with np.errstate(over="ignore"):
				array = np.asarray(node.attributes.pop(name).value).astype(stored.numpy())
			node.resize_inputs(index + 1)
			node.replace_input_with(index, editor.constant(array, f"{node.name}/{name}"))


def _moves(*names: str, dtype: ir.DataType | None = _INT64) -> "_Change":
	move = partial(_to_inputs, *names, dtype=dtype)
	return lambda node, editor: move(node=node, editor=editor)


def _rename(node: ir.Node, editor: Editor) -> None:
	node.op_type = RENAMED[node.op_type]


def _batch_norm(node: ir.Node, editor: Editor) -> None:
	if node.attributes.get_int("spatial", 1) != 1:
		_refuse(node, "spatial=0")
	node.attributes.pop("spatial", None)


def _top_k(node: ir.Node, editor: Editor) -> None:
	node.attributes.add(ir.AttrInt64s("k", [node.attributes["k"].as_int()]))
	_to_inputs("k", node=node, editor=editor, dtype=_INT64)


def _dropout_mask(node: ir.Node, editor: Editor) -> None:
	for mask in node.outputs[1:]:
		if mask.uses() or mask.is_graph_output():
			_refuse(node, "a float mask")
	node.resize_outputs(1)


def _resize(node: ir.Node, editor: Editor) -> None:
	scales = node.inputs[1]
	node.resize_inputs(3)
	node.replace_input_with(1, editor.constant(np.zeros(0, np.float32), f"{node.name}/roi"))
	node.replace_input_with(2, scales)
	known = None if scales is None else ir.convenience.get_const_tensor(scales)
	shrinks = known is not None and bool((known.numpy() < 1).any())
	nearest = "ceil" if shrinks else "floor"
	_set(node, coordinate_transformation_mode="asymmetric", nearest_mode=nearest)


def _resize_optional_inputs(node: ir.Node, editor: Editor) -> None:
	if node.attributes.get_string("coordinate_transformation_mode") == "tf_half_pixel_for_nn":
		# floor((x + 0.5) / scale) is the half-pixel position, rounded with ties upwards.
		if node.attributes.get_string("nearest_mode") != "floor":
			_refuse(node, "tf_half_pixel_for_nn")
		_set(node, coordinate_transformation_mode="half_pixel", nearest_mode="round_prefer_ceil")
	for index, value in enumerate(node.inputs[1:3], 1):
		if value is not None and value.shape is not None and list(value.shape) == [0]:
			node.replace_input_with(index, None)


def _softmax(node: ir.Node, editor: Editor) -> list[ir.Value]:
	"""Before opset 13, these worked over all the axes from `axis` on at once."""
	data, result = node.inputs[0], node.outputs[0]
	assert data is not None
	axis = node.attributes.get_int("axis", 1)
	_set(node, axis=-1)
	if axis == -1 or (data.shape is not None and axis == len(data.shape) - 1):
		return []
	shape = editor.node("Shape", [data], f"{node.name}/shape", _INT64)
	rows = editor.node("Flatten", [data], f"{node.name}/rows", axis=axis)
	node.replace_input_with(0, rows)
	editor.write_after(node)
	restored = editor.node("Reshape", [result, shape], f"{node.name}/restored")
	editor.succeed(result, restored, "rows")
	result.shape = None
	return [shape, rows, restored]


def _roi_align(node: ir.Node, editor: Editor) -> None:
	_set(node, coordinate_transformation_mode="output_half_pixel")


def _split(node: ir.Node, editor: Editor) -> None:
	if len(node.inputs) < 2 or node.inputs[1] is None:
		_set(node, num_outputs=len(node.outputs))


def _dft(node: ir.Node, editor: Editor) -> None:
	_set(node, axis=node.attributes.get_int("axis", 1))
	node.resize_inputs(2)
	_to_inputs("axis", node=node, editor=editor, dtype=_INT64)


def _grid_sample(node: ir.Node, editor: Editor) -> None:
	_set(node, mode=node.attributes.get_string("mode", "linear").removeprefix("bi"))


def _group_norm(node: ir.Node, editor: Editor) -> None:
	"""Its scale and bias went from one for each group to one for each channel."""
	shape = node.inputs[0] and node.inputs[0].shape
	for index, value in enumerate(node.inputs[1:], 1):
		known = None if value is None else ir.convenience.get_const_tensor(value)
		if known is None or not shape or not isinstance(channels := shape[1], int):
			return _refuse(node, "a scale or a channel count that is not constant")
		spread = np.repeat(known.numpy(), channels // known.size)
		node.replace_input_with(index, editor.constant(spread, f"{node.name}/per_channel"))


def _batched_scan(node: ir.Node, editor: Editor) -> None:
	_refuse(node, "a batch axis")


def _refuse(node: ir.Node, feature: str) -> None:
	raise ModelError(
		f"This precision needs a newer opset, in which {node.op_type} ({node.name!r}) cannot have "
		f"{feature}. Export the model again with opset 21 or later."
	)


_Change = Callable[[ir.Node, Editor], list[ir.Value] | None]
_REDUCTIONS = tuple(
	f"Reduce{kind}" for kind in ("L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "SumSquare")
)
#: The opset that changed some operators, and how to follow it. In order.
_CHANGES: list[tuple[int, tuple[str, ...], _Change]] = [
	(9, ("BatchNormalization",), _batch_norm),
	(9, ("Scan",), _batched_scan),
	(9, ("Upsample",), _moves("scales", dtype=ir.DataType.FLOAT)),
	(10, ("Dropout",), _dropout_mask),
	(10, ("Slice",), _moves("starts", "ends", "axes")),
	(10, ("TopK",), _top_k),
	(10, ("Upsample",), _rename),
	(11, ("Clip",), _moves("min", "max", dtype=None)),
	(11, ("Pad",), _moves("pads")),
	(11, ("Pad",), _moves("value", dtype=None)),
	(11, ("Resize",), _resize),
	(11, ("Scatter",), _rename),
	(12, ("Dropout",), _moves("ratio", dtype=ir.DataType.FLOAT)),
	(13, ("Hardmax", "LogSoftmax", "Softmax"), _softmax),
	(13, ("ReduceSum", "Squeeze", "Unsqueeze"), _moves("axes")),
	(13, ("Resize",), _resize_optional_inputs),
	(13, ("Split",), _moves("split")),
	(16, ("RoiAlign",), _roi_align),
	(18, _REDUCTIONS, _moves("axes")),
	(18, ("Split",), _split),
	(20, ("DFT",), _dft),
	(20, ("GridSample",), _grid_sample),
	(21, ("GroupNormalization",), _group_norm),
]
