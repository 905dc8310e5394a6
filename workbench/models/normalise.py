"""One form for every graph, so that nothing downstream has to ask where it came from."""

from collections.abc import Iterable

import onnx
import onnx_ir as ir
from onnx_ir.passes import common

from workbench.errors import ModelError

from .foreign_types import type_by_schema
from .module_paths import label_modules

#: The first version of the format whose nodes carry metadata.
_IR_VERSION = 10


def tidy(model: ir.Model) -> None:
	"""Inline functions, sort, name everything once, and stop listing weights as inputs."""
	if "ai.onnx" in model.opset_imports:
		model.opset_imports[""] = model.opset_imports.pop("ai.onnx")
	opsets = [onnx.helper.make_opsetid(*opset) for opset in model.opset_imports.items()]
	# Files often claim a newer format than they use, which older runtimes then refuse.
	model.ir_version = max(_IR_VERSION, onnx.helper.find_min_ir_version_for(opsets, True))
	common.RemoveInitializersFromInputsPass()(model)
	if model.functions:
		common.InlinePass()(model)
		common.RemoveUnusedOpsetsPass()(model)
	_check_connected(model.graph)
	model.graph.sort()
	_name_nodes(model.graph)
	common.NameFixPass()(model)
	label_modules(model.graph)
	for value in model.graph.inputs:
		_name_dynamic_axes(value, "batch" if len(model.graph.inputs) == 1 else None)


def infer_shapes(model: ir.Model) -> ir.Model:
	"""Add the types and shapes that ONNX can work out. The weights must be external by now."""
	_forget_negative_sizes(model.graph)
	inferred = _infer(model)
	while type_by_schema(inferred.graph):
		inferred = _infer(inferred)
	for value in inferred.graph.outputs:
		_name_dynamic_axes(value, None)
	return inferred


def rename_ends(graph: ir.Graph, inputs: list[str], outputs: list[str]) -> None:
	"""Name the inputs and outputs. An inner value that has one of those names gives it up."""
	for position, value in enumerate(graph.outputs):
		if value.producer() is None or value in list(graph.outputs)[:position]:
			copy = ir.node("Identity", [value])
			copy.outputs[0].type, copy.outputs[0].shape = value.type, value.shape
			graph.append(copy)
			graph.outputs[position] = copy.outputs[0]
	wanted = dict(zip([*graph.inputs, *graph.outputs], [*inputs, *outputs], strict=True))
	inner = [*graph.initializers.values(), *(v for node in graph.all_nodes() for v in node.outputs)]
	taken = {str(value.name) for value in inner} | set(wanted.values())
	for value in inner:
		if value.name in wanted.values():
			value.name = unique_name(str(value.name), taken)
	for value, name in wanted.items():
		value.name = name


def unique_name(wanted: str, taken: set[str]) -> str:
	"""`wanted`, numbered if it is in `taken`, to which it is then added."""
	name, number = wanted, 1
	while name in taken:
		number += 1
		name = f"{wanted}_{number}"
	taken.add(name)
	return name


def _infer(model: ir.Model) -> ir.Model:
	return ir.from_proto(onnx.shape_inference.infer_shapes(ir.to_proto(model), data_prop=True))


def _check_connected(graph: ir.Graph) -> None:
	read: list[tuple[str, Iterable[ir.Value | None]]] = [("The list of outputs", graph.outputs)]
	read += [(f"Node {node.name or node.op_type!r}", node.inputs) for node in graph.all_nodes()]
	for reader, values in read:
		for value in values:
			if value is None or value.producer() or value.is_graph_input():
				continue
			if not value.is_initializer():
				raise ModelError(
					f"{reader} reads {value.name!r}, which no node, input or weight provides. "
					"The graph is incomplete: export it again."
				)


def _name_nodes(graph: ir.Graph) -> None:
	"""The first holder of a name keeps it."""
	nodes = list(graph.all_nodes())
	taken = {node.name for node in nodes if node.name}
	seen = set()
	for position, node in enumerate(nodes):
		if not node.name or node.name in seen:
			node.name = unique_name(node.name or f"{node.op_type}_{position}", taken)
		seen.add(node.name)


def _is_unnamed(size: int | ir.SymbolicDim) -> bool:
	return size < 0 if isinstance(size, int) else size.value in (None, "", "?", "None", "-1")


def _name_dynamic_axes(value: ir.Value, first: str | None) -> None:
	# Axes that share a name must be equally long, so each gets a name of its own.
	if value.shape is not None:
		names = [f"{value.name}_dim{axis}" for axis in range(len(value.shape))]
		if first and names:
			names[0] = first
		value.shape = ir.Shape([n if _is_unnamed(size) else size for n, size in zip(names, value.shape, strict=True)])


def _forget_negative_sizes(graph: ir.Graph) -> None:
	for node in graph.all_nodes():
		for value in node.outputs:
			if value.shape is not None and any(map(_is_unnamed, value.shape)):
				value.shape = ir.Shape([None if _is_unnamed(s) else s for s in value.shape])
