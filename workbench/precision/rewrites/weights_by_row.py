"""Store a quantized matrix with a row for each output, which is how 8-bit tensor cores read it."""

import onnx_ir as ir

from workbench.precision.constants import lazy_tensor
from workbench.precision.editor import Editor
from workbench.precision.rewrites.rewrite import Rewrite, operand, stored, weight_readers


class WeightsByRow(Rewrite):
    """TensorRT-RTX leaves a weight as it lies, and is two to three times slower by column."""

    operators = ("DequantizeLinear",)

    def rewrite(self, node: ir.Node, editor: Editor) -> bool:
        readers = weight_readers(node)
        if not readers or any(reader.attributes.get_int("transB", 0) for reader in readers):
            return False
        for index in range(len(node.inputs)):
            tensor = stored(node.inputs[index])
            if tensor is not None and len(tensor.shape) == 2:  # the codes, and scales in blocks
                editor.replace_constant(node, index, _transposed(tensor))
        if "axis" in node.attributes:
            node.attributes.add(ir.AttrInt64("axis", 1 - node.attributes["axis"].as_int()))
        editor.write_after(node)
        turned = editor.node("Transpose", node.outputs, f"{node.name}/turned", perm=[1, 0])
        editor.succeed(node.outputs[0], turned, "by_row")
        node.outputs[0].shape = operand(node, 0).shape
        return True


def _transposed(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
    rows, columns = tensor.shape.numpy()
    return lazy_tensor(lambda: tensor.numpy().T.copy(), tensor.dtype, (columns, rows))
