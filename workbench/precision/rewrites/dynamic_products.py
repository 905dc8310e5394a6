"""Multiply the codes of a dynamically quantized input as integers."""

import onnx_ir as ir

from workbench.precision.editor import Editor

from .rewrite import Rewrite, operand


class DynamicProducts(Rewrite):
	"""ONNX Runtime finds its integer kernel only in this form, and not between Q/DQ pairs."""

	operators = ("MatMul",)

	def rewrite(self, node: ir.Node, editor: Editor) -> bool:
		data, weight = (operand(node, index).producer() for index in (0, 1))
		if not data or not weight or {data.op_type, weight.op_type} != {"DequantizeLinear"}:
			return False
		source = operand(data, 0).producer()
		if source is None or source.op_type != "DynamicQuantizeLinear":
			return False
		node.op_type, sums = "MatMulInteger", node.outputs[0]
		node.resize_inputs(4)
		for index, (maker, slot) in enumerate([(data, 0), (weight, 0), (data, 2), (weight, 2)]):
			node.replace_input_with(index, operand(maker, slot))
		sums.type = ir.TensorType(ir.DataType.INT32)
		editor.write_after(node)
		scales = editor.node("Mul", [operand(data, 1), operand(weight, 1)], f"{node.name}/scales")
		widened = editor.cast(sums, ir.DataType.FLOAT, f"{node.name}/widened")
		editor.succeed(sums, editor.node("Mul", [widened, scales], f"{node.name}/scaled"), "sums")
		for maker in (data, weight):
			if maker.graph and not maker.outputs[0].uses():
				maker.graph.remove(maker, safe=True)
		return True
