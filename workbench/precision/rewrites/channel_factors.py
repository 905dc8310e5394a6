"""Apply the fp16 scales of an INT8 weight's channels after the product, not inside it."""

import numpy as np
import onnx_ir as ir

from workbench.precision.editor import Editor
from workbench.precision.formats import FORMATS
from workbench.precision.rewrites.rewrite import Rewrite, stored, weight_readers, with_bias

#: The shared scale is at most this far under the largest, so that no result underflows.
_WIDEST_RATIO = 64


class ChannelFactors(Rewrite):
    """The weight gets one scale, a power of two, and each channel is multiplied by the remainder.

    Given fp16 scales by channel, TensorRT-RTX stores the integer sums as fp16, and overflows.
    Given fp32 ones, it writes twice the bytes.
    """

    operators = ("DequantizeLinear",)

    def rewrite(self, node: ir.Node, editor: Editor) -> bool:
        readers, tensor = weight_readers(node), stored(node.inputs[1])
        if not readers or tensor is None or tensor.dtype != ir.DataType.FLOAT16:
            return False
        if len(tensor.shape) != 1:
            return False
        scales = tensor.numpy().astype(np.float32)
        shared = _shared_scale(scales)
        editor.replace_constant(node, 1, np.asarray(shared, np.float16))
        editor.replace_constant(node, 2, np.zeros((), np.int8))
        del node.attributes["axis"]
        factors = editor.constant((scales / shared).astype(np.float16), f"{node.name}/factors")
        for product in readers:
            editor.write_after(product)
            scaled = editor.node("Mul", [product.outputs[0], factors], f"{product.name}/by_channel")
            editor.succeed(product.outputs[0], with_bias(product, scaled, editor), "unscaled")
        return True


def _shared_scale(scales: np.ndarray) -> float:
    """Under nearly all of them, so that no product overflows unless its result would."""
    least = max(scales.min(), scales.max() / _WIDEST_RATIO, FORMATS["fp16"].smallest_normal)
    return float(2 ** np.floor(np.log2(least)))
