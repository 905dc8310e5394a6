"""Store a quantized matrix with a row for each output, which is how 8-bit tensor cores read it."""

import onnx_ir as ir

from workbench.precision.editor import Editor

from .rewrite import Rewrite, turn, weight_readers


class WeightsByRow(Rewrite):
	"""TensorRT-RTX leaves a weight as it lies, and is two to three times slower by column."""

	operators = ("DequantizeLinear",)

	def rewrite(self, node: ir.Node, editor: Editor) -> bool:
		readers = weight_readers(node)
		if not readers or any(reader.attributes.get_int("transB", 0) for reader in readers):
			return False
		shape = node.outputs[0].shape
		turn(node, editor)
		editor.write_after(node)
		turned = editor.node("Transpose", node.outputs, f"{node.name}/turned", perm=[1, 0])
		editor.succeed(node.outputs[0], turned, "by_row")
		turned.shape = shape
		return True
