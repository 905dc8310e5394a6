"""The precision that a graph really has, which is not always the one that was asked for."""

import os
from collections.abc import Sequence
from typing import Any, NamedTuple

import onnx_ir as ir

from workbench.models import Model
from workbench.precision import Plan

#: With this at 0, no NVIDIA library uses TF32, whatever it is asked.
TF32_SWITCH = "NVIDIA_TF32_OVERRIDE"
#: How a summary ends where the runtime only stores in the narrow format.
WIDENED = "computed in fp32"
PRODUCTS = {"Conv", "ConvTranspose", "MatMul", "Gemm", "Einsum", "Attention", "LSTM", "GRU", "RNN"}
_FLOATS = {"FLOAT16": "fp16", "BFLOAT16": "bf16"}
_QUANTIZED = {
	"INT8": "int8",
	"UINT8": "int8",
	"INT4": "int4",
	"UINT4": "int4",
	"FLOAT8E4M3FN": "fp8",
	"FLOAT4E2M1": "nvfp4",
}
_INTEGER_OPERATORS = ("DequantizeLinear", "QLinear", "QGemm", "MatMulInteger", "ConvInteger")


class Arithmetic(NamedTuple):
	summary: str
	notes: tuple[str, ...]
	formats: tuple[str, ...]
	#: True if a convolution or matrix product is in fp32, where a GPU may use TF32 instead.
	fp32_products: bool

	@classmethod
	def from_json(cls, saved: Sequence[Any]) -> "Arithmetic":
		summary, notes, formats, fp32_products = saved
		return cls(summary, tuple(notes), tuple(formats), fp32_products)


def of_plan(model: Model, plan: Plan) -> Arithmetic:
	graph = model.graph()
	own = _formats_in(graph)
	products = (node for node in graph.graph.all_nodes() if is_fp32_product(node))
	return Arithmetic(
		plan.summary,
		tuple(plan.notes),
		tuple(sorted(own | set(plan.formats.values()))),
		any(plan.formats.get(str(node.name), "fp32") in ("fp32", "tf32") for node in products),
	)


def of_graph(graph: ir.Model) -> Arithmetic:
	formats = _formats_in(graph) or {"fp32"}
	fp32_products = any(map(is_fp32_product, graph.graph.all_nodes()))
	return Arithmetic(" and ".join(sorted(formats)), (), tuple(sorted(formats)), fp32_products)


def with_tf32_allowed(arithmetic: Arithmetic) -> tuple[str, tuple[str, ...]]:
	"""The summary and notes of a variant that asks a GPU for TF32, and may not get it."""
	if os.environ.get(TF32_SWITCH) == "0":
		reason = f"{TF32_SWITCH}=0 is set in this process, which switches TF32 off."
	elif not arithmetic.fp32_products:
		reason = "TF32 applies to fp32 convolutions and matrix products, and this model has none."
	else:
		return arithmetic.summary, arithmetic.notes
	return arithmetic.summary.replace("tf32", "fp32"), (*arithmetic.notes, reason)


def formats_of(node: ir.Node) -> set[str]:
	"""The formats below fp32 that a node uses as it stands."""
	found = {_FLOATS.get(getattr(value.dtype, "name", "")) for value in node.outputs}
	if node.op_type == "MatMulNBits":
		found.add(f"int{node.attributes.get_int('bits', 4)}")
	elif node.op_type.startswith(_INTEGER_OPERATORS):
		types = (value.dtype for value in node.inputs if value and value.dtype is not None)
		found |= {_QUANTIZED.get(dtype.name) for dtype in types}
	return {name for name in found if name}


def _formats_in(graph: ir.Model) -> set[str]:
	return {name for node in graph.graph.all_nodes() for name in formats_of(node)}


def is_fp32_product(node: ir.Node) -> bool:
	if node.op_type not in PRODUCTS or node.outputs[0].dtype not in (ir.DataType.FLOAT, None):
		return False
	producer = None if node.inputs[0] is None else node.inputs[0].producer()
	return producer is None or producer.op_type != "DequantizeLinear"
