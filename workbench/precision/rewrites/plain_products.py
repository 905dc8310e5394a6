"""Write products with quantized weights as the `MatMul` that ONNX Runtime has kernels for."""

import onnx_ir as ir

from workbench.precision.editor import Editor

from .rewrite import Rewrite, operand, turn, weight_readers, with_bias


class PlainProducts(Rewrite):
	"""Its kernels for 4-bit and 8-bit weights take no `Gemm`, and no weight that lies by row."""

	operators = ("DequantizeLinear",)

	def rewrite(self, node: ir.Node, editor: Editor) -> bool:
		readers = weight_readers(node)
		if not readers or not all(map(_is_plain_gemm, readers)):
			return False
		if readers[0].attributes.get_int("transB", 0):
			turn(node, editor)
		for product in readers:
			editor.write_after(product)
			result = product.outputs[0]
			if (biased := with_bias(product, result, editor)) is not result:
				# It would merge a plain Add into a Gemm again, before it looks for those kernels.
				adder = biased.producer()
				assert adder is not None
				adder.op_type = "Sum"
				editor.succeed(result, biased, "product")
			product.op_type = "MatMul"
			product.attributes.clear()
		return True


def _is_plain_gemm(node: ir.Node) -> bool:
	source, get = operand(node, 0).producer(), node.attributes
	codes = source and source.op_type == "DequantizeLinear" and operand(source, 0).producer()
	is_static = bool(codes and codes.op_type == "QuantizeLinear")
	unscaled = get.get_float("alpha", 1.0) == 1 and not get.get_int("transA", 0)
	return node.op_type == "Gemm" and unscaled and not is_static
