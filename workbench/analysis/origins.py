"""Which of the source's nodes each node of a lowered graph stands for."""

from collections.abc import Callable, Iterable

import onnx_ir as ir

from workbench.engines.effective import PRODUCTS

Neighbours = Callable[[ir.Node], Iterable[ir.Node]]


class Origins:
	"""Lowering keeps a node's name, and calls what it adds for a node "<name>/<purpose>"."""

	def __init__(self, source: ir.Model, lowered: ir.Model) -> None:
		self.source = {str(node.name): node for node in source.graph.all_nodes()}
		self.lowered = {str(node.name): node for node in lowered.graph.all_nodes()}
		self._held = {name: [name] for name in self.lowered if name in self.source}
		self._find_the_fused()

	def held_by(self, nodes: Iterable[ir.Node]) -> list[str]:
		"""The source's nodes whose work these do."""
		return [name for node in nodes for name in self._held.get(str(node.name), ())]

	def served_by(self, nodes: Iterable[ir.Node]) -> list[str]:
		"""The source's nodes for which these were added."""
		owners = (str(node.name).rpartition("/")[0] for node in nodes)
		return [name for name in dict.fromkeys(owners) if name in self.source]

	def products(self, names: Iterable[str]) -> list[str]:
		return [name for name in names if self.source[name].op_type in PRODUCTS]

	def nearest_products(self, nodes: list[ir.Node], neighbours: Neighbours) -> list[str]:
		seen = set(nodes)
		while nodes:
			around = (one for node in nodes for one in neighbours(node) if one not in seen)
			nodes = list(dict.fromkeys(around))
			seen.update(nodes)
			if products := self.products(self.held_by(nodes)):
				return products
		return []

	def _find_the_fused(self) -> None:
		"""A node that has become another operator, such as Attention, holds the lost ones by it."""
		changed = [n for n in self._held if self.source[n].op_type != self.lowered[n].op_type]
		reached, seen = [(name, name) for name in changed], set(self._held)
		for holder, name in reached:  # it grows, so the nearest holder gets each node
			for node in (*self.source[name].predecessors(), *self.source[name].successors()):
				if (lost := str(node.name)) not in seen:
					seen.add(lost)
					self._held[holder].append(lost)
					reached.append((holder, lost))
