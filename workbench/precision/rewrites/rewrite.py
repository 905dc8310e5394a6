"""What the rewrites share."""

from abc import abstractmethod

import numpy as np
import onnx_ir as ir

from workbench.precision.constants import transposed
from workbench.precision.editor import Editor


class Rewrite(ir.passes.InPlacePass):
	"""Visits each node of some operators. What it adds is named `<node>/<purpose>`."""

	operators: tuple[str, ...]
	#: The first opset that has all that it writes.
	since = 1

	def call(self, model: ir.Model) -> ir.passes.PassResult:
		nodes = [n for n in model.graph.all_nodes() if n.op_type in self.operators and not n.domain]
		if not nodes or model.opset_imports.get("", 0) < self.since:
			return ir.passes.PassResult(model, modified=False)
		editor = Editor(model)
		return ir.passes.PassResult(model, any([self.rewrite(node, editor) for node in nodes]))  # noqa: C419

	@abstractmethod
	def rewrite(self, node: ir.Node, editor: Editor) -> bool:
		"""Return whether the node was of the kind that this changes."""


def operand(node: ir.Node, index: int) -> ir.Value:
	value = node.inputs[index]
	assert value is not None
	return value


def stored(value: ir.Value | None) -> ir.TensorProtocol | None:
	return None if value is None else ir.convenience.get_const_tensor(value)


def weight_readers(node: ir.Node) -> list[ir.Node]:
	"""The matrix products that read a DequantizeLinear's weight; none if it is no matrix."""
	codes, readers = stored(node.inputs[0]), list(node.outputs[0].consumers())
	in_products = all(reader.op_type in ("Gemm", "MatMul") for reader in readers)
	return readers if codes is not None and len(codes.shape) == 2 and in_products else []


def turn(node: ir.Node, editor: Editor) -> None:
	"""Have a DequantizeLinear give the transpose of its matrix."""
	for index in range(len(node.inputs)):
		tensor = stored(node.inputs[index])
		if tensor is not None and len(tensor.shape) == 2:  # the codes, and scales in blocks
			editor.replace_constant(node, index, transposed(tensor))
	if "axis" in node.attributes:
		node.attributes.add(ir.AttrInt64("axis", 1 - node.attributes["axis"].as_int()))
	node.outputs[0].shape = operand(node, 0).shape


def with_bias(product: ir.Node, result: ir.Value, editor: Editor) -> ir.Value:
	"""Take a product's bias, if it has one, out of it, and add it to `result`."""
	bias = product.inputs[2] if len(product.inputs) > 2 else None
	product.resize_inputs(2)
	if bias is None:
		return result
	if (beta := product.attributes.get_float("beta", 1.0)) != 1:
		assert bias.dtype is not None
		factor = editor.constant(np.asarray(beta, bias.dtype.numpy()), f"{product.name}/beta")
		bias = editor.node("Mul", [bias, factor], f"{product.name}/scaled_bias")
	return editor.node("Add", [result, bias], f"{product.name}/bias")
