"""The two ways to write a format into a graph: as real types, or as rounding in float32."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial

import numpy as np
import onnx_ir as ir

from .editor import Editor
from .formats import FORMATS, HALVES
from .plan import Plan
from .rounding import Rounding
from .running_sums import push_factor
from .schemes import SCHEMES
from .schemes.scheme import Step

FLOAT = ir.DataType.FLOAT
#: Multiplying by this, then subtracting twice, leaves 11 bits of a float32 (Veltkamp's split).
_TF32_SPLITTER = 2.0**13 + 1
_TF32_SPLITS_BELOW = 1e34
#: The opsets that brought the operators that a simulation rounds with.
_OPSET_TO_SIMULATE = {"tf32": 8, "bf16": 13}

#: Makes a weight's array, when it is first read, into a tensor of the given type.
MakeTensor = Callable[[ir.DataType, Callable[[], np.ndarray]], ir.TensorProtocol]
Read = Callable[[], np.ndarray]


class Writer(ABC):
	"""All that differs between the typed and the simulated graph."""

	#: Runtimes fold the Transpose of a tied table when they load it. A simulation's does not.
	stores_tables_once = False

	def __init__(self, editor: Editor) -> None:
		self.editor = editor

	@abstractmethod
	def opset(self, plan: Plan) -> int:
		"""The lowest opset that can express the plan in this way."""

	@abstractmethod
	def storage(self, name: str) -> ir.DataType:
		"""The type of a tensor whose values are in the float format `name`."""

	@abstractmethod
	def rounded(self, value: ir.Value, name: str) -> ir.Value:
		"""A result that was computed in `storage(name)`, as the format `name` holds it."""

	@abstractmethod
	def summed_in_fp16(self, value: ir.Value, terms: int) -> ir.Value:
		"""A product of that many terms, as it stands before its last rounding to fp16."""

	@abstractmethod
	def operand_format(self, name: str) -> str:
		"""The format that a node in the float format `name` is given its inputs in."""

	@abstractmethod
	def quantized(self, value: ir.Value, name: str, step: Step, within: str) -> ir.Value:
		"""An activation, after quantizing it to `name` and back to `within`."""

	@abstractmethod
	def weight(self, rounding: Rounding, read: Read, make: MakeTensor) -> ir.Value:
		"""A quantized weight, as its layer reads it."""

	def number(self, array: np.ndarray, name: str, label: str) -> ir.Value:
		return self.editor.constant(np.asarray(array).astype(self.storage(name).numpy()), label)


class TypedWriter(Writer):
	stores_tables_once = True

	def opset(self, plan: Plan) -> int:
		return plan.opset

	def storage(self, name: str) -> ir.DataType:
		return FORMATS[name].dtype

	def rounded(self, value: ir.Value, name: str) -> ir.Value:
		return value

	def summed_in_fp16(self, value: ir.Value, terms: int) -> ir.Value:
		return value

	def operand_format(self, name: str) -> str:
		return "fp32" if name == "tf32" else name  # TF32 is a back end's switch, not a type

	def quantized(self, value: ir.Value, name: str, step: Step, within: str) -> ir.Value:
		return SCHEMES[name].write_input(self.editor, value, step, FORMATS[within])

	def weight(self, rounding: Rounding, read: Read, make: MakeTensor) -> ir.Value:
		scheme, scales = rounding.scheme, rounding.scales(read())
		codes = make(scheme.grid.dtype, lambda: rounding.codes(read(), scales))
		return scheme.write_weight(self.editor, codes, scales, rounding.layer, rounding.within)


class SimulatedWriter(Writer):
	def opset(self, plan: Plan) -> int:
		# Often below the typed graph's, which helps: ONNX Runtime lacks some newer kernels.
		names = {held for node, name in plan.formats.items() for held in (name, plan.held(node))}
		needed = _OPSET_TO_SIMULATE | {name: one.simulated_opset for name, one in SCHEMES.items()}
		return max(plan.survey.opset, 0, *(needed.get(name, 0) for name in names))

	def storage(self, name: str) -> ir.DataType:
		return FLOAT

	def rounded(self, value: ir.Value, name: str) -> ir.Value:
		if name == "tf32":
			return self._tf32(value)
		if name not in HALVES:
			return value
		low = self.editor.cast(value, FORMATS[name].dtype, f"{value.name}/{name}")
		return self.editor.cast(low, FLOAT, f"{value.name}/{name}_held")

	def summed_in_fp16(self, value: ir.Value, terms: int) -> ir.Value:
		node, label = self.editor.node, f"{value.name}/sums"
		bound = self.number(np.asarray(FORMATS["fp16"].max), "fp32", f"{label}_bound")
		safe = node("Max", [node("Min", [value, bound], label), node("Neg", [bound], label)], label)
		error = node("Sub", [safe, self.rounded(safe, "fp16")], label)
		times = self.number(np.asarray(push_factor(terms)), "fp32", f"{label}_growth")
		return node("Add", [value, node("Mul", [error, times], label)], label)

	def operand_format(self, name: str) -> str:
		return name

	def quantized(self, value: ir.Value, name: str, step: Step, within: str) -> ir.Value:
		rounded = partial(self.rounded, name=within)
		return SCHEMES[name].simulate_input(self.editor, value, step, FORMATS[within], rounded)

	def weight(self, rounding: Rounding, read: Read, make: MakeTensor) -> ir.Value:
		values = make(FLOAT, lambda: rounding.values(read(), rounding.scales(read())))
		return self.editor.constant(values, f"{rounding.layer.weight}/{rounding.scheme.grid.name}")

	def _tf32(self, value: ir.Value) -> ir.Value:
		node, label = self.editor.node, f"{value.name}/tf32"
		splitter = self.number(np.asarray(_TF32_SPLITTER), "fp32", f"{label}_splitter")
		bound = self.number(np.asarray(_TF32_SPLITS_BELOW), "fp32", f"{label}_bound")
		# The split overflows on huge values, so it is made on a clipped copy.
		floor = node("Neg", [bound], label)
		safe = node("Max", [node("Min", [value, bound], label), floor], label)
		scaled = node("Mul", [safe, splitter], label)
		high = node("Sub", [scaled, node("Sub", [scaled, safe], label)], label)
		return node("Sub", [value, node("Sub", [safe, high], label)], label)
