"""Apply the 16-bit scales of a weight's channels after the product, not inside it."""

import numpy as np
import onnx_ir as ir

from workbench.precision.editor import Editor
from workbench.precision.formats import FORMAT_OF_DTYPE, FORMATS, HALVES, Format

from .rewrite import Rewrite, operand, stored, weight_readers, with_bias

#: The shared scale is at most this far under the largest, so that no result underflows.
_WIDEST_RATIO = 1024


class ChannelFactors(Rewrite):
	"""The weight gets one scale, and each channel of the result is multiplied by the remainder.

	Given fp16 scales by channel, TensorRT-RTX stores the unscaled sums as fp16, and overflows.
	Given fp32 ones, it writes twice the bytes.
	"""

	operators = ("DequantizeLinear",)

	def __init__(self) -> None:
		super().__init__()
		self._taken: set[tuple[ir.Value, float]] = set()

	def rewrite(self, node: ir.Node, editor: Editor) -> bool:
		readers, tensor = weight_readers(node), stored(node.inputs[1])
		if not readers or tensor is None or len(tensor.shape) != 1:
			return False
		if FORMAT_OF_DTYPE[tensor.dtype] not in HALVES:
			return False
		number, scales = FORMATS[FORMAT_OF_DTYPE[tensor.dtype]], tensor.numpy().astype(np.float32)
		shared, dtype = self._shared_scale(scales, number, readers[0]), tensor.dtype.numpy()
		editor.replace_constant(node, 1, np.asarray(shared).astype(dtype))
		if len(node.inputs) > 2:
			editor.replace_constant(node, 2, np.zeros((), np.int8))
		del node.attributes["axis"]
		factors = editor.constant((scales / shared).astype(dtype), f"{node.name}/factors")
		for product in readers:
			editor.write_after(product)
			scaled = editor.node("Mul", [product.outputs[0], factors], f"{product.name}/by_channel")
			editor.succeed(product.outputs[0], with_bias(product, scaled, editor), "unscaled")
		return True

	def _shared_scale(self, scales: np.ndarray, number: Format, product: ir.Node) -> float:
		"""Under nearly all of them, so that no product overflows unless its result would."""
		least = max(scales.min(), scales.max() / _WIDEST_RATIO, number.smallest_normal)
		shared = float(2 ** np.floor(np.log2(least)))
		# TensorRT-RTX joins products of one input and one scale, and lays their weights by column.
		while (operand(product, 0), shared) in self._taken:
			shared = float(number.grid(shared, 2 * shared)[1])
		self._taken.add((operand(product, 0), shared))
		return shared
