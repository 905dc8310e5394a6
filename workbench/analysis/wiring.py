"""A graph's edges, with the casts and Q/DQ that its typed form has on each."""

import re
from collections.abc import Collection

import onnx_ir as ir
import pandas as pd

from workbench.models import Model
from workbench.precision import FORMATS, Plan, lower_typed

from .kernels import subgraphs

_COLUMNS = ["source", "target", "tensor", "carries", "shape", "mark", "source_mark"]
#: What a value depends on, the weakest first.
_CARRIES = ("constant", "shape", "data")
_FORMAT_NAMES = {number.dtype: number.name for number in reversed(FORMATS.values())}


def trace_edges(model: Model, plan: Plan | None = None) -> pd.DataFrame:
	"""`LayerAnalysis.edges`. Without a plan, the marks are the file's own."""
	graph = model.graph().graph
	typed = graph if plan is None else lower_typed(model, plan).graph
	own = {node.name for node in graph}
	lowered = {node.name: node for node in typed}
	carries = dict.fromkeys(graph.inputs, "data")
	rows = []

	def add(target: str, values: list[ir.Value | None], as_typed: list[ir.Value | None]) -> None:
		for slot, value in enumerate(values):
			if value is None:
				continue
			maker, kind = value.producer(), carries.get(value, "constant")
			source = str(maker.name) if maker else ""
			shape = "" if value.shape is None else " × ".join(map(str, value.shape))
			shape = re.sub(r"unk__\d+|None", "?", shape)
			arriving = as_typed[slot] if slot < len(as_typed) else None
			# A weight's own nodes are not drawn, so their marks go to the weight's reader.
			mark = _marks(arriving, () if kind == "constant" else own)
			converts = _conversion(lowered[source]) if source in lowered else ""
			rows.append((source, target, str(value.name), kind, shape, mark, converts))

	for node in graph:
		inner = (member for branch in subgraphs(node) for member in branch.all_nodes())
		outer = dict.fromkeys(v for member in inner for v in member.inputs if v and v.graph is graph)
		twin = lowered.get(node.name)
		# A product that has become another operator keeps only its two operands in their places.
		same = None if twin and twin.op_type == node.op_type else 2
		add(str(node.name), list(node.inputs), list(twin.inputs)[:same] if twin else [])
		add(str(node.name), list(outer), [])
		kinds = (carries.get(value, "constant") for value in (*node.inputs, *outer) if value)
		kind = max(kinds, key=_CARRIES.index, default="constant")
		measures = kind == "data" and node.op_type in ("Shape", "Size")
		carries.update(dict.fromkeys(node.outputs, "shape" if measures else kind))
	add("", list(graph.outputs), list(typed.outputs))
	return pd.DataFrame(rows, columns=_COLUMNS)


def _marks(value: ir.Value | None, stops: Collection[str | None]) -> str:
	"""The conversions that lead to a value, from the nearest node named in `stops`."""
	found: list[str] = []
	while value is not None and (node := value.producer()) and node.name not in stops:
		mark = _conversion(node)
		if mark.startswith("Q ") and found and found[0].startswith("DQ "):
			found[0] = f"Q/{found[0]}"
		elif mark:
			found.insert(0, mark)
		value = node.inputs[0] if node.inputs else None
	return " → ".join(found)


def _conversion(node: ir.Node) -> str:
	"""Such as "Cast fp16" or "DQ int8"; "" for any node that changes no number's format."""
	source = node.inputs[0] if node.inputs else None
	before, after = source.dtype if source else None, node.outputs[0].dtype
	if node.op_type.endswith("DequantizeLinear"):
		return f"DQ {_format_name(before)}"
	if node.op_type.endswith(("QuantizeLinear", "DynamicQuantize")):
		return f"Q {_format_name(after)}"
	if node.op_type == "Cast" and before and after and before != after:
		maker = source and source.producer()
		numbers = before.is_floating_point() or (maker and maker.op_type.endswith("Integer"))
		if numbers and after.is_floating_point():
			return f"Cast {_format_name(after)}"
	return ""


def _format_name(dtype: ir.DataType | None) -> str:
	return "" if dtype is None else _FORMAT_NAMES.get(dtype, dtype.name.lower())
