"""Have fp16 products add up their terms in fp32."""

import onnx_ir as ir

from workbench.precision.constants import lazy_tensor
from workbench.precision.editor import Editor
from workbench.precision.operators import PRODUCTS
from workbench.precision.rewrites.rewrite import Rewrite, operand, stored, with_bias

_HALF, _FLOAT = ir.DataType.FLOAT16, ir.DataType.FLOAT


class WideSums(Rewrite):
    """Casts on either side say so to any runtime. TensorRT folds them into a matrix product."""

    operators = tuple(PRODUCTS)

    def rewrite(self, node: ir.Node, editor: Editor) -> bool:
        if node.outputs[0].dtype != _HALF or _multiplies_codes(node):
            return False
        # TensorRT-RTX folds the casts into a Gemm too, and then misreads an fp32 bias.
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
            result.type = ir.TensorType(_FLOAT)
            editor.write_after(node)
            editor.succeed(result, editor.cast(result, _HALF, f"{node.name}/narrowed"), "sum")
        return True


def _multiplies_codes(node: ir.Node) -> bool:
    source = operand(node, 0).producer()
    return source is not None and source.op_type == "DequantizeLinear"


def _widened(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
    return lazy_tensor(lambda: tensor.numpy().astype("f"), _FLOAT, tuple(tensor.shape.numpy()))
