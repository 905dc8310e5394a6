"""Remove casts to the type that a value already has."""

import onnx_ir as ir

from workbench.precision.editor import Editor

from .rewrite import Rewrite, operand


class IdleCasts(Rewrite):
	"""A model's own casts around its norms and softmaxes become such casts in 16 bits."""

	operators = ("Cast",)

	def rewrite(self, node: ir.Node, editor: Editor) -> bool:
		source, result = operand(node, 0), node.outputs[0]
		if source.dtype != node.attributes.get_int("to") or result.is_graph_output():
			return False
		result.replace_all_uses_with(source)
		assert node.graph is not None
		node.graph.remove(node, safe=True)
		return True
