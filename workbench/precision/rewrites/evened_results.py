"""Fold into a convolution the factors that even out its channels before they are quantized."""

import onnx_ir as ir

from workbench.precision.editor import Editor

from .rewrite import Rewrite, operand, stored


class EvenedResults(Rewrite):
	"""ONNX Runtime's integer kernel needs the QuantizeLinear straight after the convolution."""

	operators = ("Mul",)

	def rewrite(self, node: ir.Node, editor: Editor) -> bool:
		product, factors = operand(node, 0).producer(), stored(node.inputs[1])
		if product is None or factors is None or node.name != f"{product.name}/evened":
			return False
		weight = operand(product, 1).producer()
		assert weight is not None and node.graph is not None
		scaled = [(weight, 1), *((product, 2) for bias in product.inputs[2:] if bias)]
		tensors = [stored(owner.inputs[slot]) for owner, slot in scaled]
		if None in tensors:  # a bias that the graph computes
			return False
		for (owner, slot), tensor in zip(scaled, tensors, strict=True):
			assert tensor is not None
			editor.replace_constant(owner, slot, tensor.numpy() * factors.numpy().ravel())
		node.outputs[0].replace_all_uses_with(product.outputs[0])
		constant = operand(node, 1)
		node.graph.remove(node, safe=True)
		del editor.model.graph.initializers[str(constant.name)]
		return True
