"""The values that an index or a shape tensor may take, read from the graph."""

import math

import numpy as np
import onnx_ir as ir

from workbench.models import uses
from workbench.models.shapes import Shape

_INDEXING = ("Gather", "GatherElements", "GatherND", "Scatter", "ScatterElements", "ScatterND")
_LOSSES = ("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss")
#: Exporters fold the whole look-up of token, position and segment into this operator.
_FUSED_TABLES = {0: 2, 1: 4}


def index_limit(value: ir.Value, shapes: dict[str, Shape]) -> int | None:
	"""The length of the shortest axis that the values of this input index; None if there is none.

	Where the values are shifted or scaled on their way there, only 0 is known to be safe.
	"""
	limit = _table_length(value, shapes)
	if limit is None and _table_length(value, shapes, uses.ARITHMETIC) is not None:
		return 1
	return limit


def _table_length(value: ir.Value, shapes: dict[str, Shape], through: frozenset[str] = uses.MOVES) -> int | None:
	lengths = []
	for node, operand in uses.uses(value, through):
		table = _shape(node.inputs[0], shapes)
		if node.op_type in _INDEXING and operand == 1:
			lengths.append(_indexed_length(node, table))
		elif node.op_type in _LOSSES and operand == 1:
			lengths.append(table[1] if len(table) > 1 else None)
		elif node.op_type == "OneHot" and operand == 0 and node.inputs[1] is not None:
			depth = ir.convenience.get_const_tensor(node.inputs[1])
			lengths.append(None if depth is None else int(depth.numpy().item()))
		elif node.op_type == "EmbedLayerNormalization" and operand in _FUSED_TABLES:
			lengths.append((_shape(node.inputs[_FUSED_TABLES[operand]], shapes) or [None])[0])
	return min((length or 1 for length in lengths), default=None)


def shape_values(value: ir.Value, shapes: dict[str, Shape]) -> list[float]:
	"""Values for an input that sets a shape, such that the operator reading it can run."""
	count = math.prod(shapes[str(value.name)])
	node, operand = uses.shape_uses(value)[0]
	data = [size or 1 for size in _shape(node.inputs[0], shapes)]
	result = _shape(node.outputs[0], shapes)
	whole = len(result) == count
	match node.op_type, operand:
		case ("Reshape" | "Expand" | "ConstantOfShape", _) | ("Resize", 3) if whole and all(result):
			chosen = [size or 1 for size in result]
		case "Reshape", _:
			kept = data[: count - 1]
			chosen = [*kept, math.prod(data[count - 1 :]), *[1] * (count - 1 - len(kept))]
		case "Expand" | "Resize", 1 | 3:
			chosen = [size if size > 1 else 2 for size in ([1] * count + data)[-count:]]
			if node.op_type == "Resize":
				chosen = ([1] * count + data)[-count:]
		case ("Resize" | "Upsample", _):
			chosen = [1, 1, *[2] * count][:count]
		case _ if count > 1 and value.dtype is not None and value.dtype.is_floating_point():
			chosen = [1] * count  # factors, such as a voice's pace
		case ("Slice", 1) | ("Range", 0):
			chosen = [0] * count
		case ("Slice", 2) | ("Range", 1) | ("ConstantOfShape" | "OneHot", _):
			chosen = [4] * count
		case "Split", _:
			total = data[uses.integer_attribute(node, "axis")] if data else count
			chosen = [len(part) for part in np.array_split(range(total), count)]
		case "Squeeze", _:
			chosen = ([axis for axis, size in enumerate(data) if size == 1] + [0] * count)[:count]
		case ("Slice" | "Pad", 3) | ("Unsqueeze", _):
			chosen = list(range(count))
		case op, _ if op.startswith("Reduce"):
			chosen = list(range(-count, 0))
		case _:
			chosen = [1] * count
	return list(chosen)


def _shape(value: ir.Value | None, shapes: dict[str, Shape]) -> list[int | None]:
	"""As far as it is known."""
	if value is None:
		return []
	if value.name in shapes:
		return list(shapes[value.name])
	return [size if isinstance(size, int) else None for size in value.shape or ()]


def _indexed_length(node: ir.Node, table: list[int | None]) -> int | None:
	if not table:
		return None
	if node.op_type.endswith("ND"):
		indices = _shape(node.inputs[1], {})
		first = uses.integer_attribute(node, "batch_dims")
		depth = (indices[-1] if indices else None) or len(table)
		return min(size or 1 for size in table[first : first + depth])
	return table[uses.integer_attribute(node, "axis")]


def known_table_length(value: ir.Value) -> int | None:
	"""The rows of the smallest stored table that every value of this input must index."""
	lengths = [
		_indexed_length(node, _shape(node.inputs[0], {}))
		for node, operand in uses.uses(value, {"Cast", "Flatten", "Identity", "Reshape"})
		if node.op_type == "Gather" and operand == 1
	]
	return min(filter(None, lengths), default=None)
