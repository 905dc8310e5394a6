"""Types after ONNX Runtime's own operators, where ONNX's inference stops."""

from functools import cache
from typing import Any

import onnx
import onnx_ir as ir


def type_by_schema(graph: ir.Graph) -> bool:
	"""Type each result whose operator ties it to a typed operand. Return whether any was."""
	untyped = [node for node in graph.all_nodes() if any(v.type is None for v in node.outputs)]
	if all(onnx.defs.has(node.op_type, node.domain) for node in untyped):
		return False
	changed = False
	for node in untyped:
		schema = _schemas().get((node.domain, node.op_type))
		if schema is None:
			continue
		known = {
			formal.typeStr: value.dtype
			for formal, value in zip(schema.inputs, node.inputs, strict=False)
			if value is not None and isinstance(value.type, ir.TensorType)
		}
		for formal, value in zip(schema.outputs, node.outputs, strict=False):
			if value.name and value.type is None and (dtype := known.get(formal.typeStr)):
				value.type, changed = ir.TensorType(dtype), True
	return changed


@cache
def _schemas() -> dict[tuple[str, str], Any]:
	from onnxruntime.capi.onnxruntime_pybind11_state import get_all_operator_schema

	oldest_first = sorted(get_all_operator_schema(), key=lambda schema: schema.since_version)
	return {(schema.domain, schema.name): schema for schema in oldest_first}
