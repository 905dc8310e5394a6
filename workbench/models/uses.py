"""What a graph does with the values of an input, which decides what values are valid."""

from collections.abc import Collection, Iterator

import onnx_ir as ir

#: Operators whose result holds the values of their first operand, moved about.
MOVES = frozenset(
	[
		"Cast",
		"CastLike",
		"Concat",
		"Expand",
		"Flatten",
		"Gather",
		"GatherElements",
		"Identity",
		"Pad",
		"Reshape",
		"Slice",
		"Split",
		"Squeeze",
		"Tile",
		"Transpose",
		"Unsqueeze",
		"Where",
	]
)
#: With these, the operators that shapes and indices are computed by.
ARITHMETIC = MOVES | frozenset(
	[
		"Abs",
		"Add",
		"Ceil",
		"Clip",
		"Div",
		"Floor",
		"Max",
		"Min",
		"Mod",
		"Mul",
		"Neg",
		"ReduceMax",
		"ReduceMin",
		"ReduceProd",
		"ReduceSum",
		"Sub",
	]
)
#: The operands whose values set the shape of an operator's result.
SHAPE_OPERANDS = {
	"AffineGrid": (1,),
	"CenterCropPad": (1,),
	"Col2Im": (1, 2),
	"ConstantOfShape": (0,),
	"Expand": (1,),
	"MaxUnpool": (2,),
	"OneHot": (1,),
	"Pad": (1, 3),
	"Range": (0, 1, 2),
	"Reshape": (1,),
	"Resize": (2, 3),
	"Slice": (1, 2, 3, 4),
	"Split": (1,),
	"Squeeze": (1,),
	"Tile": (1,),
	"TopK": (1,),
	"Unsqueeze": (1,),
	"Upsample": (1,),
}
_DATA_OPERANDS = {"Where": (1, 2)} | dict.fromkeys(MOVES - {"Concat", "Where"}, (0,))

Use = tuple[ir.Node, int]


def uses(value: ir.Value, through: Collection[str] = ()) -> Iterator[Use]:
	"""Each (node, operand) that reads `value`, or what the operators `through` make of it."""
	waiting, seen = [value], {value}
	while waiting:
		for node, operand in waiting.pop(0).uses():
			yield node, operand
			if node.op_type in through and operand in _DATA_OPERANDS.get(node.op_type, [operand]):
				waiting += [result for result in node.outputs if result not in seen]
				seen.update(node.outputs)


def shape_uses(value: ir.Value) -> list[Use]:
	"""Where a short vector or a scalar sets a shape."""
	if value.shape is None or len(value.shape) > 1 or not value.shape.is_static():
		return []
	return [use for use in uses(value, ARITHMETIC) if _sets_shape(*use)]


def is_weight(value: ir.Value) -> bool:
	"""Is this input only ever a kernel, a matrix to multiply by, or a table?"""
	matrix = value.shape is not None and len(value.shape) <= 2
	found = [
		(node.op_type in ("Conv", "ConvTranspose", "Gemm") and operand > 0)
		or (node.op_type == "MatMul" and operand == 1 and matrix)
		or (node.op_type == "Gather" and operand == 0 and _looks_up_rows(node))
		for node, operand in uses(value, {"Transpose", "Cast"})
		if node.op_type not in ("Transpose", "Cast", "Shape")
	]
	return bool(found) and all(found)


def _looks_up_rows(node: ir.Node) -> bool:
	"""One fixed row is no look-up: it takes a stack of states apart."""
	rows = node.inputs[1] and ir.convenience.get_const_tensor(node.inputs[1])
	return integer_attribute(node, "axis") == 0 and (not rows or rows.size > 1)


def integer_attribute(node: ir.Node, name: str, default: int = 0) -> int:
	return int(node.attributes[name].value) if name in node.attributes else default


def _sets_shape(node: ir.Node, operand: int) -> bool:
	if node.op_type.startswith("Reduce"):
		return operand == 1
	return operand in SHAPE_OPERANDS.get(node.op_type, ())
