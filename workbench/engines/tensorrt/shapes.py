"""The types and ranges of the values inside a graph, which a cut turns into inputs."""

from collections.abc import Mapping, Sequence

import numpy as np
import onnx
import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from workbench.data import Profile
from workbench.engines.session import graph_specs, open_graph
from workbench.errors import WorkbenchError

Shapes = dict[str, tuple[int, ...]]
_LARGEST_SHAPE_CONSTANT = 1024


def annotate(graph: ir.Model, profiles: Sequence[Profile]) -> tuple[ir.Model, list[list[Shapes]]]:
	"""Return a copy with types and shapes, and the known shapes at each min, opt and max."""
	graph = graph.clone()
	extents = [
		{name: three[corner] for name, three in profile.ranges.items()} for profile in profiles for corner in range(3)
	]
	seen = [_run_foreign_nodes(graph, one) for one in extents or [{}]]
	values = ir.convenience.create_value_mapping(graph.graph)
	for name in set.intersection(*map(set, seen)):
		axes = zip(*(one[name].shape for one in seen), strict=False)
		values[name].dtype = ir.DataType.from_numpy(seen[0][name].dtype)
		values[name].shape = ir.Shape([a[0] if len(set(a)) == 1 else None for a in axes])
	for name, inferred in _infer(_skeleton(graph)).items():
		if name in values and values[name].producer() is not None:
			value = values[name]
			value.type = value.type or inferred.type
			value.shape = inferred.shape if value.shape is None else value.shape
	shapes = [
		_shapes_at(graph, one, {name: array.shape for name, array in foreign.items()})
		for one, foreign in zip(extents, seen, strict=False)
	]
	return graph, [shapes[start : start + 3] for start in range(0, len(shapes), 3)]


def _run_foreign_nodes(graph: ir.Model, extents: Shapes) -> Mapping[str, np.ndarray]:
	"""ONNX can infer nothing about another vendor's operator, so see what it gives for zeros."""
	probe = graph.clone()
	foreign = [v for node in probe.graph if node.domain for v in node.outputs if v.uses()]
	if not foreign:
		return {}
	probe.graph.outputs[:] = foreign
	RemoveUnusedNodesPass()(probe)
	feeds = {}
	for spec in graph_specs(probe.graph.inputs):
		shape, extent = spec.shape, extents.get(spec.name)
		if shape is None or any(isinstance(size, str) for size in shape):
			feeds[spec.name] = np.zeros(extent or (), spec.dtype)
		elif extent is not None and extent != shape:  # a shape tensor's values
			feeds[spec.name] = np.array(extent, spec.dtype).reshape((-1,) * len(shape))
		else:
			feeds[spec.name] = np.zeros(shape, spec.dtype)  # type: ignore[arg-type]
	try:
		return open_graph(probe)(feeds)
	except WorkbenchError:  # a TensorRT plugin, perhaps, which then needs no cut
		return {}


def _shapes_at(graph: ir.Model, extents: Shapes, foreign: Shapes) -> Shapes:
	"""The shape of each value that has a known one when the inputs have these extents."""
	skeleton = _skeleton(graph)
	for value in skeleton.graph.inputs:
		if value.name in extents and value.shape is not None and value.shape.is_dynamic():
			value.shape = ir.Shape(extents[value.name])
	for node in skeleton.graph:
		for value in node.outputs:
			if value.name in foreign:
				value.shape = ir.Shape(foreign[value.name])
			elif value.shape is not None:
				value.shape = ir.Shape([n if isinstance(n, int) else None for n in value.shape])
	shapes = {name: value.shape for name, value in _infer(skeleton).items()}
	return {name: s.numpy() for name, s in shapes.items() if s is not None and s.is_static()}


def _skeleton(graph: ir.Model) -> ir.Model:
	"""A copy whose large weights are inputs, which is all that inference needs of them."""
	skeleton = graph.clone()
	for name, value in list(skeleton.graph.initializers.items()):
		tensor = value.const_value
		assert tensor is not None
		value.dtype, value.shape = tensor.dtype, ir.Shape(tensor.shape.numpy())
		if tensor.size > _LARGEST_SHAPE_CONSTANT:
			del skeleton.graph.initializers[name]
			value.const_value = None
			skeleton.graph.inputs.append(value)
	return ir.external_data.load_to_model(skeleton)


def _infer(skeleton: ir.Model) -> dict[str, ir.Value]:
	inferred = onnx.shape_inference.infer_shapes(ir.to_proto(skeleton), data_prop=True)
	return ir.convenience.create_value_mapping(ir.from_proto(inferred).graph)
