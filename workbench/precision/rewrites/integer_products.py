"""End a matrix product with integer weights as ONNX Runtime's kernels require."""

import onnx_ir as ir

from workbench.precision.editor import Editor

from .rewrite import Rewrite, operand, with_bias

#: It would merge these readers into the product first, and then find no kernel for both.
_MERGED = frozenset({"Clip", "Gemm", "MatMul", "Relu"})


class IntegerProducts(Rewrite):
	operators = ("Gemm", "MatMul")

	def rewrite(self, node: ir.Node, editor: Editor) -> bool:
		weight, result = operand(node, 1).producer(), node.outputs[0]
		if weight is None or weight.op_type != "DequantizeLinear":
			return False
		if operand(weight, 0).dtype not in (ir.DataType.INT8, ir.DataType.INT4):
			return False
		editor.write_after(node)
		end = with_bias(node, result, editor)  # the kernels take no float bias
		is_matrix = result.shape is None or len(result.shape) == 2
		merged = _MERGED | {"Add"} if is_matrix else _MERGED
		if end is result and any(reader.op_type in merged for reader in result.consumers()):
			end = editor.node("Sum", [result], f"{node.name}/end")
		if end is not result:
			editor.succeed(result, end, "product")
		return end is not result
