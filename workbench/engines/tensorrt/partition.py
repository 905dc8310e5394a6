"""Splitting a graph into parts that TensorRT accepts, and parts that it does not."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import onnx_ir as ir

from workbench.data import Profile

from .builder import parse
from .shapes import Shapes, annotate


@dataclass(frozen=True)
class Part:
	graph: ir.Model
	in_tensorrt: bool
	profiles: tuple[Profile, ...]


def partition(graph: ir.Model, profiles: Sequence[Profile]) -> tuple[list[Part], set[str]]:
	"""Return the parts in running order, and the names of the nodes that left TensorRT.

	Besides those that TensorRT rejects, a node leaves if it would need a range that cannot be
	known in advance, such as the size of what NonZero found.
	"""
	graph, corners = annotate(graph, profiles)
	outside: set[str] = set()
	while True:
		parts, leaving = [], set()
		for in_tensorrt, piece in _split(graph, outside):
			if in_tensorrt:
				leaving |= _must_leave(piece, corners, profiles)
			ranged = _profiles(piece, corners, profiles) if in_tensorrt and not leaving else ()
			parts.append(Part(piece, in_tensorrt, ranged))
		if not leaving:
			return parts, outside
		outside |= leaving


def _must_leave(piece: ir.Model, corners: list[list[Shapes]], profiles: Sequence[Profile]) -> set[str]:
	def readers(names: set[str]) -> set[str]:
		found = (n for n in piece.graph if any(value.name in names for value in _reads(n)))
		return {str(node.name) for node in found}

	def has_range(value: ir.Value) -> bool:
		if value.dtype is None or value.shape is None:
			return False
		known = bool(corners) and all(value.name in one for three in corners for one in three)
		return value.shape.is_static() or known

	everything = {str(node.name) for node in piece.graph}
	unranged = {str(value.name) for value in piece.graph.inputs if not has_range(value)}
	if unranged:
		return readers(unranged) or everything
	parsed = parse(piece)
	if parsed.rejected:
		# A node inside a branch or a loop takes the whole of it along.
		holders = {
			str(node.name)
			for node in piece.graph
			if any(inner.name in parsed.rejected for inner in _with_inner_nodes(node))
		}
		return holders or everything
	inputs = map(parsed.network.get_input, range(parsed.network.num_inputs))
	given = {name for profile in profiles for name in profile.ranges}
	return readers({one.name for one in inputs if one.is_shape_tensor} - given)


def _profiles(piece: ir.Model, corners: list[list[Shapes]], profiles: Sequence[Profile]) -> tuple[Profile, ...]:
	ranged = []
	for profile, three in zip(profiles, corners, strict=True):
		ranges: dict[str, Any] = {}
		for value in piece.graph.inputs:
			name = str(value.name)
			if name in profile.ranges:
				ranges[name] = profile.ranges[name]
			elif value.shape is not None and not value.shape.is_static():
				ranges[name] = tuple(shapes[name] for shapes in three)
		if ranges:
			ranged.append(Profile(ranges))
	return tuple(ranged)


def _split(graph: ir.Model, outside: set[str]) -> list[tuple[bool, ir.Model]]:
	"""Give each node the earliest stage that it can have: even in TensorRT, and odd outside."""
	stages: dict[ir.Node, int] = {}  # a node that only prepares constants has none
	wanted = set(graph.graph.outputs)
	for node in graph.graph:
		reads = _reads(node)
		earlier = [stages[source] for value in reads if (source := value.producer()) in stages]
		constant = not earlier and not any(value.is_graph_input() for value in reads)
		is_outside = node.name in outside
		if is_outside or not constant or wanted & set(node.outputs) or "Random" in node.op_type:
			stage = max(earlier, default=0)
			stages[node] = stage + (stage % 2 != is_outside)
	for node, stage in stages.items():
		wanted |= {v for v in _reads(node) if stages.get(v.producer(), stage) != stage}  # type: ignore[arg-type]
	pieces = []
	for stage in sorted(set(stages.values())):
		members = [node for node in stages if stages[node] == stage]
		outputs = [value for node in members for value in node.outputs if value in wanted]
		if outputs:
			pieces.append((stage % 2 == 0, _extract(graph, members, outputs, set(stages))))
	return pieces


def _extract(graph: ir.Model, members: list[ir.Node], outputs: list[ir.Value], staged: set[ir.Node]) -> ir.Model:
	"""The members as a model of their own, with a copy of each constant that they read."""
	nodes, waiting = set(members), list(members)
	inputs: dict[ir.Value, None] = {}
	weights: dict[ir.Value, None] = {}
	while waiting:
		for value in _reads(waiting.pop()):
			source = value.producer()
			if source in nodes:
				continue
			if source is None or source in staged:
				(weights if value.is_initializer() else inputs)[value] = None
			else:
				nodes.add(source)
				waiting.append(source)
	view = ir.GraphView(
		list(inputs),
		outputs,
		nodes=[node for node in graph.graph if node in nodes],
		initializers=list(weights),
		opset_imports=graph.opset_imports,
		name="part",
	)
	return ir.Model(view.clone(), ir_version=graph.ir_version)


def _with_inner_nodes(node: ir.Node) -> Iterable[ir.Node]:
	yield node
	for attribute in node.attributes.values():
		if attribute.type == ir.AttributeType.GRAPH:
			yield from attribute.as_graph().all_nodes()


def _reads(node: ir.Node) -> list[ir.Value]:
	"""A node's inputs, and the outer values that its branches or loop body read."""
	every = (value for inner in _with_inner_nodes(node) for value in inner.inputs)
	return [value for value in every if value is not None and value.graph is node.graph]
