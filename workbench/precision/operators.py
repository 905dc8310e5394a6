"""What ONNX's operators allow: which of a node's tensors may change type, and to what."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import onnx
import onnx_ir as ir

from .formats import FORMAT_OF_DTYPE

#: Operators that only move or pick values, so they pass on whatever format reaches them.
MOVES = frozenset(
	"""CenterCropPad Compress Concat DepthToSpace Expand Flatten Gather GatherElements
    GatherND Identity Pad Reshape ReverseSequence Slice SpaceToDepth Split Squeeze Tile Transpose
    Trilu Unsqueeze Where""".split()  # noqa: SIM905
)
#: Operators whose results are among their inputs' values, so they need no rounding.
EXACT = MOVES | frozenset(
	"""Abs Clip ConstantOfShape GlobalMaxPool Max MaxPool Min Neg ReduceMax ReduceMin Relu Sign
    TopK""".split()  # noqa: SIM905
)
#: Operators that run on tensor cores.
PRODUCTS = frozenset({"Attention", "Conv", "ConvTranspose", "Einsum", "Gemm", "MatMul"})
#: Operators that another tool's quantization leaves in a file.
QUANTIZED = frozenset(
	"""ConvInteger DequantizeLinear DynamicQuantizeLinear DynamicQuantizeMatMul MatMulInteger
    MatMulIntegerToFloat MatMulNBits QGemm QLinearConv QLinearMatMul
    QuantizeLinear""".split()  # noqa: SIM905
)
#: Inputs that are settings or coordinates, and lose their meaning when rounded.
SETTINGS = {
	"Dropout": (1,),
	"NonMaxSuppression": (3, 4),
	"OneHot": (0, 1),
	"Range": (0, 1, 2),
	"Resize": (1, 2),
	"Upsample": (1,),
}
#: Operators that later opsets know by another name.
RENAMED = {"Scatter": "ScatterElements", "Upsample": "Resize"}

_UNTOUCHED = QUANTIZED | {"BitCast", "Constant", "If", "Loop", "Range", "Scan"}
#: Its definition adds a float32 constant, whatever its input's type.
_UNTOUCHED |= {"MeanVarianceNormalization"}
_TYPED_BY_ATTRIBUTE = ("Cast", "ConstantOfShape")
_TYPE_NAMES = {"fp32": "tensor(float)", "fp16": "tensor(float16)", "bf16": "tensor(bfloat16)"}
#: The opset that added bf16 to the last of the common operators.
_LAST_OPSET_FOR_TYPES = 22


@dataclass(frozen=True)
class Slots:
	"""The positions of the inputs and outputs that take a node's format."""

	inputs: tuple[int, ...]
	outputs: tuple[int, ...]
	native: str  # their format in the source model


def native_format(value: ir.Value | None) -> str | None:
	"""The format of a tensor that a plan may change, and None for any other value."""
	if value is None or not isinstance(value.type, ir.TensorType):
		return None
	return FORMAT_OF_DTYPE.get(value.type.dtype)


def fill_in_types(graph: ir.Graph, opset: int) -> None:
	"""Type what follows an operator that ONNX does not know, wherever a weight gives it away."""
	for node in graph.all_nodes():
		values = [value for value in (*node.inputs, *node.outputs) if value is not None]
		if node.domain or all(value.type for value in values):
			continue
		if (signature := _find(node.op_type, opset)) is None:
			continue
		slots = [(signature.input(index), value) for index, value in enumerate(node.inputs)]
		slots += [(signature.output(index), value) for index, value in enumerate(node.outputs)]
		known = {variable: value.type for variable, value in slots if value and value.type}
		for variable, value in slots:
			if variable and value is not None and value.type is None and variable in known:
				value.type = known[variable]


def float_slots(node: ir.Node, opset: int) -> Slots | None:
	"""Return where a node takes its format, or None if its types must stay as they are."""
	signature = None if node.domain or node.op_type in _UNTOUCHED else _find(node.op_type, opset)
	if signature is None or not _all_typed_tensors(node):
		return None
	fixed = SETTINGS.get(node.op_type, ())
	inputs = {
		index: variable
		for index, value in enumerate(node.inputs)
		if native_format(value) and index not in fixed and (variable := signature.input(index))
	}
	outputs = [index for index, value in enumerate(node.outputs) if native_format(value)]
	if node.op_type == "LayerNormalization":
		outputs = outputs[:1]  # its statistics take their type from stash_type
	bound = all(signature.output(index) in inputs.values() for index in outputs)
	if not (inputs or outputs) or not (bound or node.op_type in _TYPED_BY_ATTRIBUTE):
		return None
	native = native_format(node.outputs[outputs[0]] if outputs else node.inputs[min(inputs)])
	assert native is not None
	return Slots(
		tuple(index for index in inputs if native_format(node.inputs[index]) == native),
		tuple(index for index in outputs if native_format(node.outputs[index]) == native),
		native,
	)


@cache
def first_opset(op_type: str, slots: Slots, name: str, opset: int) -> int | None:
	"""The first opset from `opset` on in which a node can take the format `name`."""
	for version in range(opset, max(opset, _LAST_OPSET_FOR_TYPES) + 1):
		signature = _find(op_type if version == opset else RENAMED.get(op_type, op_type), version)
		if signature is not None:
			variables = [*map(signature.input, slots.inputs), *map(signature.output, slots.outputs)]
			if all(_TYPE_NAMES[name] in signature.allowed.get(v, ()) for v in variables):
				return version
	return None


def _all_typed_tensors(node: ir.Node) -> bool:
	present = [value for value in (*node.inputs, *node.outputs) if value is not None and value.name]
	return all(isinstance(value.type, ir.TensorType) for value in present)


class _Signature:
	"""An operator's type variables, for those that can stand for a 16-bit float."""

	def __init__(self, schema: onnx.defs.OpSchema) -> None:
		self.allowed: dict[str | None, Sequence[str]] = {
			constraint.type_param_str: constraint.allowed_type_strs
			for constraint in schema.type_constraints
			if _TYPE_NAMES["fp16"] in constraint.allowed_type_strs
		}
		self._inputs = [parameter.type_str for parameter in schema.inputs]
		self._outputs = [parameter.type_str for parameter in schema.outputs]

	def input(self, index: int) -> str | None:
		return self._variable(self._inputs, index)

	def output(self, index: int) -> str | None:
		return self._variable(self._outputs, index)

	def _variable(self, parameters: list[str], index: int) -> str | None:
		variable = parameters[min(index, len(parameters) - 1)]  # the last may be variadic
		return variable if variable in self.allowed else None


@cache
def _find(op_type: str, opset: int) -> _Signature | None:
	try:
		return _Signature(onnx.defs.get_schema(op_type, opset))
	except onnx.defs.SchemaError:
		return None
