"""Have fp16 products add up their terms in fp32."""

from collections.abc import Collection

import onnx_ir as ir

from workbench.precision.constants import lazy_tensor
from workbench.precision.editor import Editor
from workbench.precision.operators import PRODUCTS

from .rewrite import Rewrite, operand, stored, with_bias

_HALF, _FLOAT = ir.DataType.FLOAT16, ir.DataType.FLOAT


class WideSums(Rewrite):
	"""Casts on either side say so to any runtime. TensorRT folds them into a matrix product."""

	operators = tuple(PRODUCTS)

	def __init__(self, products: Collection[str]) -> None:
		"""`products` are the names of those whose terms are fp16 values."""
		super().__init__()
		self._products = frozenset(products)

	def rewrite(self, node: ir.Node, editor: Editor) -> bool:
		if not self._sums_in_fp16(node):
			return False
		# TensorRT-RTX runs a product on fp16 tensor cores only if its bias comes after the casts.
		if node.op_type == "Gemm":
			editor.write_after(node)
			if (biased := with_bias(node, node.outputs[0], editor)) is not node.outputs[0]:
				editor.succeed(node.outputs[0], biased, "unbiased")
		editor.write_before(node)
		for index, value in enumerate(node.inputs):
			if value is None or value.dtype != _HALF:
				continue
			# It gives wrong values for a convolution whose constants are cast.
			if node.op_type.startswith("Conv") and (tensor := stored(value)) is not None:
				editor.replace_constant(node, index, _widened(tensor))
			else:
				node.replace_input_with(index, editor.cast(value, _FLOAT, f"{node.name}/widened"))
		for result in (value for value in node.outputs if value.name and value.dtype == _HALF):
			self._narrow(node, result, editor)
		return True

	def _sums_in_fp16(self, node: ir.Node) -> bool:
		if node.name not in self._products or node.outputs[0].dtype != _HALF:
			return False
		source = operand(node, 0).producer()
		return source is None or source.op_type != "DequantizeLinear"

	def _narrow(self, node: ir.Node, result: ir.Value, editor: Editor) -> None:
		"""Only for readers that need it: TensorRT-RTX gets a cast down and back wrong."""
		result.type = ir.TensorType(_FLOAT)
		if all(self._widens(*use) for use in result.uses()) and not result.is_graph_output():
			return
		editor.write_after(node)
		narrowed = editor.cast(result, _HALF, f"{node.name}/narrowed")
		editor.succeed(result, narrowed, "sum")
		for reader, index in list(narrowed.uses()):
			if self._widens(reader, index):
				reader.replace_input_with(index, result)

	def _widens(self, reader: ir.Node, index: int) -> bool:
		is_product = self._sums_in_fp16(reader) and index < 2
		return is_product or (reader.op_type == "Cast" and reader.outputs[0].dtype == _FLOAT)


def _widened(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
	return lazy_tensor(lambda: tensor.numpy().astype("f"), _FLOAT, tuple(tensor.shape.numpy()))
