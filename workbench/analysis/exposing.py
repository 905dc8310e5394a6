"""Typed graphs that show their inner tensors, so that a real engine can be probed."""

from collections.abc import Iterable, Mapping

import onnx_ir as ir

from workbench.precision.formats import FORMAT_OF_DTYPE

FLOAT = ir.DataType.FLOAT


def seen(name: str) -> str:
	"""The output that shows a value."""
	return f"{name}::seen"


def fed(name: str) -> str:
	"""The input that stands in for a value."""
	return f"{name}::fed"


def expose(model: ir.Model, names: Iterable[str]) -> list[str]:
	"""Add a float32 output for each of these values that is a float, and return their names."""
	values = _float_values(model.graph, names)
	for name, value in values.items():
		model.graph.append(cast := _cast(value, FLOAT, seen(name)))
		model.graph.outputs.append(cast.outputs[0])
	return list(values)


def disconnect(model: ir.Model, shapes: Mapping[str, tuple[int, ...]]) -> list[str]:
	"""Have every node read these float values from new inputs, and expose what it makes of them.

	`shapes` gives each value's shape, and each input's: the result takes no other.
	"""
	graph = model.graph
	for value in graph.inputs:
		value.shape = ir.Shape(shapes[str(value.name)])
	values = _float_values(graph, shapes)
	for name, value in values.items():
		readers = list(value.uses())
		if readers:
			given = ir.val(fed(name), FLOAT, shapes[name])
			graph.inputs.append(given)
			graph.insert_before(graph[0], cast := _cast(given, value.dtype or FLOAT, f"{name}::typed"))
			for reader, index in readers:
				reader.replace_input_with(index, cast.outputs[0])
	return expose(model, values)


def _float_values(graph: ir.Graph, names: Iterable[str]) -> dict[str, ir.Value]:
	wanted = set(names)
	return {
		str(value.name): value
		for node in graph
		for value in node.outputs
		if value.name in wanted and isinstance(value.type, ir.TensorType) and value.dtype in FORMAT_OF_DTYPE
	}


def _cast(value: ir.Value, dtype: ir.DataType, name: str) -> ir.Node:
	result = ir.val(name, dtype)
	result.shape = value.shape
	return ir.node("Cast", [value], {"to": int(dtype)}, outputs=[result], name=name)
