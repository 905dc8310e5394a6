"""What a runtime can build, and how a plan must be written to run fast there."""

import onnx_ir as ir

from .layers import Layer
from .schemes import SCHEMES


class Target:
	"""Any runtime that follows ONNX. Each back end refines it for its own."""

	#: Its INT8 kernels read and write integers, and each needs a Q/DQ pair of its own.
	integer_kernels = False
	#: Its fp16 products keep their running sums in fp16.
	sums_in_fp16 = False
	#: Its int8 inputs may have a zero point, so that a one-sided range uses every code.
	asymmetric = False

	def why_not(self, layer: Layer, name: str, block: int | None) -> str | None:
		"""The rule that keeps a layer from the quantized format `name`, as a sentence."""
		return SCHEMES[name].why_not(layer, block)

	def lacks(self, op_type: str, name: str) -> bool:
		"""Whether it has no form of an operator in a float format that ONNX allows."""
		return False

	def within(self, layer: Layer, name: str, rest: str) -> str:
		"""The float type of a quantized layer's scales and operands."""
		return rest if SCHEMES[name].inputs == "float" else "fp32"

	def rewrites(self) -> list[ir.passes.InPlacePass]:
		"""Changes to a typed graph that keep its values, and the names of its source's nodes."""
		return []
