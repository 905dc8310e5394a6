"""Scale attention's queries alone, where the graph scales both queries and keys."""

import onnx_ir as ir

from workbench.precision.editor import Editor
from workbench.precision.rewrites.rewrite import Rewrite, operand, stored


class ScaledQueries(Rewrite):
    """A step between the keys' transpose and their product costs TensorRT-RTX two copies."""

    operators = ("MatMul",)

    def rewrite(self, node: ir.Node, editor: Editor) -> bool:
        queries, keys = (_shrinking(operand(node, index)) for index in range(2))
        if queries is None or keys is None:
            return False
        editor.write_before(node)
        both = editor.node("Mul", [operand(queries, 1), operand(keys, 1)], f"{queries.name}/scale")
        scaled = editor.node("Mul", [operand(queries, 0), both], f"{queries.name}/scaled")
        node.replace_input_with(0, scaled)
        node.replace_input_with(1, operand(keys, 0))
        assert node.graph is not None
        node.graph.remove([queries, keys], safe=True)
        scaled.producer().name = queries.name  # type: ignore[union-attr]
        return True


def _shrinking(value: ir.Value) -> ir.Node | None:
    """The Mul by one number that makes a value for a single reader, unless it could overflow."""
    node = value.producer()
    if node is None or node.op_type != "Mul" or len(value.uses()) > 1 or value.is_graph_output():
        return None
    factor, known = operand(node, 1), stored(node.inputs[1])
    if factor.shape is None or list(factor.shape) not in ([], [1]):
        return None
    return node if known is None or abs(known.numpy().item()) <= 1 else None
