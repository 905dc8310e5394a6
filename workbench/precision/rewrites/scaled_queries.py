"""Scale attention's queries alone, where the graph scales both queries and keys."""

import onnx_ir as ir

from workbench.precision.editor import Editor

from .rewrite import Rewrite, operand, stored

_SMALLEST_SCALE = 2.0**-8
_SIZE_ARITHMETIC = ("Cast", "Div", "Gather", "Reciprocal", "Shape", "Slice", "Sqrt")


class ScaledQueries(Rewrite):
	"""A step between the keys' transpose and their product costs TensorRT-RTX two copies."""

	operators = ("MatMul",)

	def rewrite(self, node: ir.Node, editor: Editor) -> bool:
		queries, keys = (_scaling(node, index) for index in range(2))
		if queries is None or keys is None or not _can_join(operand(queries, 1), operand(keys, 1)):
			return False
		editor.write_before(node)
		both = editor.node("Mul", [operand(queries, 1), operand(keys, 1)], f"{queries.name}/scale")
		scaled = editor.node("Mul", [operand(queries, 0), both], f"{queries.name}/scaled")
		node.replace_input_with(0, scaled)
		node.replace_input_with(1, operand(keys, 0))
		assert node.graph is not None
		node.graph.remove([queries, keys], safe=True)
		scaled.producer().name = queries.name  # type: ignore[union-attr]
		return True


def _scaling(product: ir.Node, index: int) -> ir.Node | None:
	"""The Mul by one number that makes an operand, beside the product and for it alone."""
	value = operand(product, index)
	node = value.producer()
	if node is None or node.op_type != "Mul" or node.graph is not product.graph:
		return None
	shape = operand(node, 1).shape
	is_number = shape is not None and list(shape) in ([], [1])
	return node if is_number and len(value.uses()) == 1 and not value.is_graph_output() else None


def _can_join(first: ir.Value, second: ir.Value) -> bool:
	"""Whether their product is as safe in fp16 as they are: as attention's usual scale is."""
	known = [abs(one.numpy().item()) for one in map(stored, (first, second)) if one is not None]
	if len(known) == 2:
		return max(known) <= 1 and known[0] * known[1] >= _SMALLEST_SCALE
	return _is_root_of_a_size(first) and _is_root_of_a_size(second)


def _is_root_of_a_size(value: ir.Value) -> bool:
	"""Exporters work the scale out from the size of a head, where that is not fixed."""
	waiting, seen = [value], set()
	while waiting:
		if stored(one := waiting.pop()) is not None:
			continue
		if (node := one.producer()) is None or node.op_type not in _SIZE_ARITHMETIC:
			return False
		seen.add(node.op_type)
		waiting += [] if node.op_type == "Shape" else [v for v in node.inputs if v is not None]
	return {"Shape", "Sqrt"} <= seen
