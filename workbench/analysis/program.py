"""A graph as a list of steps, one for each node of the source, run one at a time.

A lowered graph is cut at the source's values, so its steps line up with the exact ones. A step
then holds a node together with its casts, its Q/DQ and its rounded weights, and any mix of
exact and lowered steps can run without rewriting a graph.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx_ir as ir

from workbench.models import Arrays, module_path

from .kernels import Kernels, subgraphs

_NOT_IN_NUMPY = ("BFLOAT16", "FLOAT8", "FLOAT4", "INT4", "UINT4", "INT2", "UINT2")

Change = Callable[[np.ndarray], np.ndarray]


def is_float(value: object) -> bool:
	"""Whether it is an array of the floats that a plan may round."""
	return isinstance(value, np.ndarray) and value.dtype in (np.float32, np.float16)


@dataclass(frozen=True, eq=False)
class Step:
	#: Each is the name of a value, or a weight.
	operands: tuple[Any, ...]
	outputs: tuple[str, ...]
	compute: Callable[[list[Any]], list[Any]]

	@property
	def inputs(self) -> list[str]:
		return [operand for operand in self.operands if isinstance(operand, str)]

	def arguments(self, values: Arrays) -> list[Any]:
		return [values[one] if isinstance(one, str) else one for one in self.operands]

	@property
	def weights(self) -> list[np.ndarray]:
		"""Its float constants."""
		return [one for one in self.operands if is_float(one)]

	def __call__(self, values: Arrays) -> Arrays:
		return dict(zip(self.outputs, self.compute(self.arguments(values)), strict=True))

	def altered(self, before: Mapping[int, Change], after: Change | None = None) -> "Step":
		"""This step, with some of its float arguments changed first, and then its results."""

		def compute(arguments: list[Any]) -> list[Any]:
			for index, change in before.items():
				if is_float(arguments[index]):
					arguments[index] = change(arguments[index])
			results = self.compute(arguments)
			return [after(one) if after and is_float(one) else one for one in results]

		return Step(self.operands, self.outputs, compute)


def all_values(steps: Iterable[Step], feeds: Arrays) -> Arrays:
	"""Run the steps, and release nothing."""
	values = dict(feeds)
	for step in steps:
		values.update(step(values))
	return values


@dataclass(frozen=True)
class Layer:
	"""The source node that a step stands for."""

	name: str
	op: str
	module: str
	#: The node, those in its subgraphs, and those that prepare its constants.
	members: tuple[str, ...]


class Program:
	"""The source graph in fp32. Nodes that read only constants are folded into their readers."""

	def __init__(self, model: ir.Model) -> None:
		self._kernels = Kernels()
		graph = model.graph
		self.outputs = [str(value.name) for value in graph.outputs]
		varying = _varying_values(graph)
		#: The shape that the graph declares for each value that passes between steps.
		self.shapes = {str(value.name): value.shape for value in varying if _fits_numpy(value)}
		cutter = _Cutter(model, self.shapes, self._kernels)
		#: Every top-level node, those that have no step included.
		self.nodes = [Layer(str(n.name), n.op_type, module_path(n), ()) for n in graph]
		self.layers: list[Layer] = []
		self.steps: list[Step] = []
		for node, layer in zip(graph, self.nodes, strict=True):
			if outputs := [value for value in node.outputs if value.name in self.shapes]:
				members = tuple(str(member.name) for member in _members(node, self.shapes))
				self.layers.append(replace(layer, members=members))
				self.steps.append(cutter.cut(outputs))
		#: The outputs that do not depend on any input.
		self.constants: Arrays = {
			str(value.name): cutter.fold(value) for value in graph.outputs if value not in varying
		}
		self.producer = {name: at for at, step in enumerate(self.steps) for name in step.outputs}
		self.readers: dict[str, list[int]] = {name: [] for name in self.shapes}
		for at, step in enumerate(self.steps):
			for name in step.inputs:
				self.readers[name].append(at)
		self._last_read = {
			name: max(self.readers[name], default=at) for name, at in self.producer.items() if name not in self.outputs
		}
		self._index_releases()

	def cut(self, lowered: ir.Model, positions: Iterable[int]) -> dict[int, Step]:
		"""Some steps of a simulated lowering of the same graph."""
		cutter = _Cutter(lowered, self.shapes, self._kernels)
		by_name = {value.name: value for node in lowered.graph for value in node.outputs}
		steps = {at: cutter.cut([by_name[n] for n in self.steps[at].outputs]) for at in positions}
		for at, step in steps.items():
			for name in self._last_read.keys() & step.inputs:
				self._last_read[name] = max(self._last_read[name], at)
		self._index_releases()
		return steps

	def _index_releases(self) -> None:
		self._releases: list[list[str]] = [[] for _ in self.steps]
		for name, at in self._last_read.items():
			self._releases[at].append(name)

	def walk(self, values: Arrays, start: int = 0) -> Iterator[int]:
		"""Yield each position, then drop from `values` what no later step reads."""
		for at in range(start, len(self.steps)):
			yield at
			self.release(values, at)

	def release(self, values: Arrays, at: int) -> None:
		for name in self._releases[at]:
			values.pop(name, None)

	def results(self, values: Arrays) -> Arrays:
		found = self.constants | values
		return {name: found[name] for name in self.outputs}

	def run(self, steps: Sequence[Step], feeds: Arrays) -> Arrays:
		values = dict(feeds)
		for at in self.walk(values):
			values.update(steps[at](values))
		return self.results(values)


class _Cutter:
	def __init__(self, model: ir.Model, boundaries: Collection[str], kernels: Kernels) -> None:
		self._model, self._boundaries, self._kernels = model, boundaries, kernels
		self._order = {node: position for position, node in enumerate(model.graph)}
		self._varying = _varying_values(model.graph)
		self._folded: dict[ir.Value, Any] = {}

	def cut(self, outputs: Sequence[ir.Value]) -> Step:
		"""The step that computes `outputs` from the nearest boundaries and constants."""
		nodes = {value.producer() for value in outputs} - {None}
		operands: dict[ir.Value, Any] = {}
		embedded: list[ir.Value] = []
		pending = [value for node in nodes for value in _reads(node)]  # type: ignore[arg-type]
		for value in pending:
			producer = value.producer()
			if value in operands or value in embedded or producer in nodes:
				continue
			if value.name in self._boundaries:
				operands[value] = value.name
			elif value not in self._varying and _fits_numpy(value):
				operands[value] = self.fold(value)
			elif producer is None:
				embedded.append(value)
			else:
				nodes.add(producer)
				pending += _reads(producer)
		ordered = sorted(nodes, key=self._order.__getitem__)  # type: ignore[arg-type]
		kernel = self._kernels.get(self._model, ordered, list(operands), outputs, embedded)  # type: ignore[arg-type]
		return Step(tuple(operands.values()), tuple(str(v.name) for v in outputs), kernel)

	def fold(self, value: ir.Value) -> Any:
		if value not in self._folded:
			if value.const_value is not None:
				self._folded[value] = value.const_value.numpy()
			else:
				self._folded[value] = self.cut([value])({})[str(value.name)]
		return self._folded[value]


def _reads(node: ir.Node) -> list[ir.Value]:
	"""Its inputs, and the outer values that its subgraphs read."""
	found = [value for value in node.inputs if value is not None]
	for graph in subgraphs(node):
		inner = [*graph.outputs, *(value for member in graph for value in _reads(member))]
		found += [value for value in inner if value.graph is not graph]
	return found


def _varying_values(graph: ir.Graph) -> dict[ir.Value, None]:
	"""The values that depend on an input, in graph order."""
	varying = dict.fromkeys(graph.inputs)
	for node in graph:
		if any(value in varying for value in _reads(node)):
			varying.update((value, None) for value in node.outputs if value.name)
	return varying


def _members(node: ir.Node, boundaries: Collection[str]) -> list[ir.Node]:
	found = [node]
	for member in found:
		sources = (value.producer() for value in _reads(member) if value.name not in boundaries)
		found += [source for source in sources if source is not None and source not in found]
	return found + [inner for graph in subgraphs(node) for inner in graph.all_nodes()]


def _fits_numpy(value: ir.Value) -> bool:
	dtype = value.dtype if value.const_value is None else value.const_value.dtype
	return dtype is None or not dtype.name.startswith(_NOT_IN_NUMPY)
