"""A language model's head: the layer that turns the last state into a score for each token."""

from collections.abc import Mapping

import onnx_ir as ir

from .constants import Constant
from .layers import Layer
from .operators import MOVES, PRODUCTS

#: A table of fewer rows holds the kinds of token, and may match a few classes by chance.
_FEWEST_TOKENS = 16
_KEEPING_TOKENS = MOVES | {"Cast"}


def find_heads(graph: ir.Graph, layers: Mapping[str, Layer], constants: Mapping[ir.Value, Constant]) -> frozenset[str]:
	"""The last layers that have an output for each row of a table that an input looks up."""
	tokens = set(graph.inputs)
	vocabularies: set[int] = set()
	for node in graph:
		if node.op_type == "Gather" and (table := node.inputs[0]) and table in constants:
			vocabularies.update(constants[table].shape[:-1] if node.inputs[1] in tokens else ())
		elif node.op_type in _KEEPING_TOKENS and not tokens.isdisjoint(node.inputs):
			tokens.update(node.outputs)
	feeding_products: set[ir.Node] = set()
	for node in reversed(graph):
		if node.op_type in PRODUCTS or node in feeding_products:
			feeding_products.update(node.predecessors())
	last = (str(node.name) for node in graph if node not in feeding_products)
	sizes = {name: layers[name].outputs for name in last if name in layers and len(layers) > 1}
	return frozenset(n for n, size in sizes.items() if _FEWEST_TOKENS <= size in vocabularies)
