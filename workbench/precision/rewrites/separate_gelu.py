"""Keep a GELU out of the kernel of the matrix product before it."""

import onnx_ir as ir

from workbench.precision.editor import Editor

from .rewrite import Rewrite, operand, stored

#: The fused kernel was seen to win only where the tokens fill whole tiles of this many rows.
_TILE = 128


class SeparateGelu(Rewrite):
	"""With a spare axis around the bias, TensorRT-RTX runs a faster product and then the GELU."""

	operators = ("Add",)
	since = 13

	def rewrite(self, node: ir.Node, editor: Editor) -> bool:
		result = node.outputs[0]
		products = [at for at, value in enumerate(node.inputs) if value and _is_ragged(value)]
		if len(products) != 1 or result.dtype != ir.DataType.FLOAT16 or not _feeds_gelu(result):
			return False
		bias = stored(node.inputs[1 - products[0]])
		if bias is None or len(bias.shape) != 1:
			return False
		axis = editor.integers([1], f"{node.name}/axis")
		editor.write_before(node)
		widened = editor.node("Unsqueeze", [operand(node, products[0]), axis], f"{node.name}/apart")
		node.replace_input_with(products[0], widened)
		editor.write_after(node)
		editor.succeed(result, editor.node("Squeeze", [result, axis], f"{node.name}/back"), "apart")
		result.shape = None
		return True


def _is_ragged(value: ir.Value) -> bool:
	"""A product with a float weight, whose fixed number of tokens ends within a tile."""
	node = value.producer()
	if node is None or node.op_type != "MatMul" or stored(node.inputs[1]) is None:
		return False
	tokens = value.shape[1] if value.shape is not None and len(value.shape) == 3 else None
	return isinstance(tokens, int) and tokens % _TILE != 0


def _feeds_gelu(value: ir.Value) -> bool:
	"""As one node, or spelt out around an Erf."""
	return any(
		(node.op_type == "Gelu" and node.attributes.get_string("approximate", "none") == "none")
		or any(later.op_type == "Erf" for later in node.successors())
		for node in value.consumers()
	)
