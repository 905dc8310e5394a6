"""Add nodes and constants to a graph, under names that nothing else has."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir


class Editor:
	"""Writes each new node into the graph after the one written before it."""

	def __init__(self, model: ir.Model) -> None:
		self.model, self._graph = model, model.graph
		self._after: ir.Node | None = None
		self._before: ir.Node | None = None
		#: The nodes written since the place to write was last set.
		self._run: list[ir.Node] = []
		self._taken: set[str | None] = set()
		for scope in (model.graph, *model.graph.subgraphs()):
			self._taken.update(scope.initializers, (value.name for value in scope.inputs))
			for node in scope:
				self._taken.update((node.name, *(value.name for value in node.outputs)))

	def write_before(self, node: ir.Node) -> None:
		self._move(node.graph, node, None)

	def write_after(self, node: ir.Node) -> None:
		self._move(node.graph, None, node)

	def write_at_end(self, graph: ir.Graph) -> None:
		self._move(graph, None, None)

	def _move(self, graph: ir.Graph | None, before: ir.Node | None, after: ir.Node | None) -> None:
		assert graph is not None
		self._graph, self._before, self._after, self._run = graph, before, after, []

	def unique(self, wanted: str) -> str:
		name, count = wanted, 1
		while name in self._taken:
			count += 1
			name = f"{wanted}_{count}"
		self._taken.add(name)
		return name

	def node(
		self,
		op_type: str,
		inputs: Sequence[ir.Value],
		name: str,
		dtype: ir.DataType | None = None,
		**attributes: Any,
	) -> ir.Value:
		"""Add a node with one output, which has its first input's type unless `dtype` is given."""
		output = ir.Value(type=ir.TensorType(dtype) if dtype else inputs[0].type)
		self._add(ir.node(op_type, inputs, attributes, outputs=[output]), name)
		return output

	def outputs(
		self,
		op_type: str,
		inputs: Sequence[ir.Value],
		name: str,
		dtypes: Sequence[ir.DataType],
		attributes: Mapping[str, Any] | None = None,
		domain: str = "",
	) -> list[ir.Value]:
		"""Add a node with an output of each type."""
		values = [ir.Value(type=ir.TensorType(dtype)) for dtype in dtypes]
		self._add(ir.node(op_type, inputs, attributes, outputs=values, domain=domain), name)
		return values

	def _add(self, node: ir.Node, name: str) -> None:
		for output in node.outputs:
			output.name = self.unique(name)
		node.name = node.outputs[0].name
		self._run.append(node)
		if self._before is not None:
			self._graph.insert_before(self._before, node)
		elif self._after is not None:
			self._graph.insert_after(self._after, node)
			self._after = node
		else:
			self._graph.append(node)

	def cast(self, value: ir.Value, dtype: ir.DataType, name: str) -> ir.Value:
		result = self.node("Cast", [value], name, dtype, to=int(dtype))
		result.shape = value.shape
		return result

	def constant(self, tensor: ir.TensorProtocol | np.ndarray, name: str) -> ir.Value:
		"""Add a weight to the outermost graph, where every subgraph can read it."""
		if isinstance(tensor, np.ndarray):
			tensor = ir.Tensor(tensor)
		value = ir.Value(
			name=self.unique(name),
			type=ir.TensorType(tensor.dtype),
			shape=ir.Shape(tensor.shape.numpy()),
			const_value=tensor,
		)
		self.model.graph.register_initializer(value)
		return value

	def integers(self, values: Sequence[int], name: str) -> ir.Value:
		return self.constant(np.array(values, np.int64), name)

	def replace_constant(self, node: ir.Node, index: int, tensor: ir.TensorProtocol | np.ndarray) -> None:
		"""Give a node another weight, which takes the old one's name if nothing else reads that."""
		old = node.inputs[index]
		assert old is not None and old.name
		node.replace_input_with(index, None)
		if old.graph and old.is_initializer() and not old.uses() and not old.is_graph_output():
			del old.graph.initializers[old.name]
			self._taken.discard(old.name)
		node.replace_input_with(index, self.constant(tensor, old.name))

	def succeed(self, source: ir.Value, heir: ir.Value, suffix: str) -> None:
		"""Let `heir`, which was just written from `source`, take its name and its other readers."""
		for reader, index in list(source.uses()):
			if reader not in self._run:
				reader.replace_input_with(index, heir)
		for index, output in enumerate(self._graph.outputs):
			if output is source:
				self._graph.outputs[index] = heir
		self.hand_over_name(source, heir, suffix)

	def hand_over_name(self, source: ir.Value, heir: ir.Value, suffix: str) -> None:
		"""Let `heir` go by the name of `source`, as the final form of that value."""
		name = source.name
		source.name = self.unique(f"{name}/{suffix}")
		heir.name, heir.shape = name, source.shape
