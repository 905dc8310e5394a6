"""TensorRT's refusals, as the nodes to blame and the way out."""

import re
from collections.abc import Sequence

import onnx_ir as ir

from workbench.engines import effective
from workbench.engines.machine import Gpu
from workbench.engines.variant import Variant
from workbench.names import some_of

from . import cards, library

_QUANTIZERS = ("QuantizeLinear", "DequantizeLinear")
_INTEGER_OPERATORS = ("QLinear", "QGemm", "DynamicQuantize", "MatMulInteger", "ConvInteger")
_MOST_NAMED = 5
_LONGEST_REASON = 240
_NO_SUCH_OPERATOR = "it has no such operator."
_REQUANTIZE = (
	"TensorRT takes only symmetric QuantizeLinear and DequantizeLinear pairs, with float biases. "
	"Build the float model as trt:int8, or run this file as ort:fp32"
)


def explain_rejection(graph: ir.Model, variant: Variant, rejected: dict[str, str]) -> str:
	name = library.load().name
	nodes = [node for node in graph.graph.all_nodes() if node.name and node.name in rejected]
	if not nodes:
		return f"{name} cannot read the graph: {_shorten(next(iter(rejected.values())))}"
	first = nodes[0]
	reason = _quantizer_fault(first) or _shorten(rejected[str(first.name)])
	way_out = (
		f"To run such nodes in ONNX Runtime, use '{variant.backend}:{variant.precision}+fallback' "
		"or Variant(..., fallback=True)"
	)
	if _quantizer_fault(first):
		way_out = f"{_REQUANTIZE}. {way_out}"
	elif reason == _NO_SUCH_OPERATOR:
		needs = f" and {cards.STANDARD}" * library.load().compiles_at_run_time
		way_out = f"A plugin for it needs Variant(..., plugins=[FILE]){needs}. {way_out}"
	return f"{name} rejects {name_nodes(nodes)}. At {first.name!r}: {reason} {way_out}."


def explain_failure(graph: ir.Model, variant: Variant, log: str) -> str:
	name, gpu = library.load().name, cards.gpu_of(variant)
	convolutions = [node for node in graph.graph.all_nodes() if _is_int8_convolution(node)]
	if turing := re.search(r"operation (.*?) for Turing \(SM75\): (.*?) is not", log):
		return _not_on_turing(turing[2], turing[1], gpu)
	if types := re.search(r"HW-specific datatypes: (.*?)\. ", log):
		return f"The graph holds {types[1]} values, for which this GPU ({gpu}) has no hardware."
	if convolutions and (reason := cards.lacks_int8_convolutions(gpu)):
		return (
			f"{name} failed to build this graph, most likely for its int8 convolutions: "
			f"{name_nodes(convolutions)}. {reason} Build the float model as trt:fp8 or trt:int8, "
			f"or install {cards.STANDARD}."
		)
	return f"{name} failed to build the engine. {log}"


def foresee(graph: ir.Model, variant: Variant) -> str | None:
	"""Why the engine would not run, where the builder does not check that itself."""
	gpu = cards.gpu_of(variant)
	if cards.overlooks_fp32_products(gpu):
		products = filter(effective.is_fp32_product, graph.graph.all_nodes())
		if dense := [node for node in products if "Conv" not in node.op_type]:
			return _not_on_turing("FP32 GEMM", name_nodes(dense[:1]), gpu)
	return None


def _not_on_turing(what: str, layer: str, gpu: Gpu | None) -> str:
	return (
		f"{library.load().name} has no {what} on this GPU ({gpu}), and {layer} needs one. "
		f"Use fp16 for that layer, or install {cards.STANDARD}."
	)


def name_nodes(nodes: Sequence[ir.Node]) -> str:
	return some_of((f"{node.name!r} ({node.op_type})" for node in nodes), _MOST_NAMED)


def _quantizer_fault(node: ir.Node) -> str | None:
	if node.op_type.startswith(_INTEGER_OPERATORS):
		return "it is an integer operator that another quantizer wrote."
	if node.op_type not in _QUANTIZERS:
		return None
	zero = node.inputs[2] if len(node.inputs) > 2 else None
	point = None if zero is None else ir.convenience.get_const_tensor(zero)
	dtypes = {value.dtype for value in node.inputs if value is not None}
	if ir.DataType.INT32 in dtypes:
		return "it holds an int32 bias."
	if point is not None and point.numpy().astype("f").any():
		return "its zero point is not 0."
	return "it quantizes to uint8." if ir.DataType.UINT8 in dtypes else None


def _is_int8_convolution(node: ir.Node) -> bool:
	source = node.inputs[0] if node.op_type in ("Conv", "ConvTranspose") else None
	producer = None if source is None else source.producer()
	return (
		producer is not None
		and producer.op_type == "DequantizeLinear"
		and any(value is not None and value.dtype == ir.DataType.INT8 for value in producer.inputs)
	)


def _shorten(reason: str) -> str:
	if re.search(r"[Pp]lugin (was )?not found|creator &&|Op type \S+ is not supported", reason):
		return _NO_SUCH_OPERATOR
	return reason[:_LONGEST_REASON].rstrip(". ") + "."
