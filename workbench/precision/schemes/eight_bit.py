"""int8 and fp8: a scale for each channel of a weight, and a calibrated one for the input."""

import numpy as np
import onnx_ir as ir

from workbench.precision.editor import Editor
from workbench.precision.formats import HALVES, Format, floating, integer

from .scheme import Round, Scheme, Step, scale_for


class _Static(Scheme):
	inputs = "static"
	needs_ranges = takes_convolutions = True

	def step(self, low: float, high: float, within: Format, asymmetric: bool) -> Step:
		grid = self.grid
		if not asymmetric:
			return Step(float(scale_for(np.asarray(max(high, -low)), grid, within)))
		as_a_peak = (high - low) * grid.max / (grid.max - grid.min)
		scale = float(scale_for(np.asarray(as_a_peak), grid, within))
		return Step(scale, round(grid.min - low / scale))

	def round_input(self, array: np.ndarray, step: Step) -> np.ndarray:
		if not step.zero:
			return self.grid.round(array, step.scale)
		scale = np.float32(step.scale)
		return (self.grid.round(np.rint(array / scale) + step.zero) - step.zero) * scale

	def write_input(self, editor: Editor, value: ir.Value, step: Step, within: Format) -> ir.Value:
		label = f"{value.name}/{self.grid.name}_scale"
		scale = editor.constant(np.asarray(step.scale).astype(within.dtype.numpy()), label)
		return self._pair(editor, value, scale, scale, step.zero)

	def simulate_input(self, editor: Editor, value: ir.Value, step: Step, within: Format, rounded: Round) -> ir.Value:
		if within.name not in HALVES:
			return super().simulate_input(editor, value, step, within, rounded)
		# QuantizeLinear divides in the type of its scale.
		scale = editor.constant(np.asarray(step.scale, "f"), f"{value.name}/{self.grid.name}_scale")
		steps = rounded(editor.node("Div", [value, scale], f"{value.name}/steps"))
		one = editor.constant(np.ones((), "f"), f"{value.name}/one")
		return rounded(self._pair(editor, steps, one, scale, step.zero))

	def _pair(self, editor: Editor, value: ir.Value, down: ir.Value, up: ir.Value, zero: int) -> ir.Value:
		dtype, label = self.grid.dtype, f"{value.name}/{self.grid.name}"
		point = editor.constant(np.asarray(zero).astype(dtype.numpy()), f"{label}_zero")
		codes = editor.node("QuantizeLinear", [value, down, point], label, dtype)
		result = editor.node("DequantizeLinear", [codes, up, point], f"{label}_dq", up.dtype)
		codes.shape = result.shape = value.shape
		return result


class Int8(_Static):
	grid = integer("int8", ir.DataType.INT8)
	aliases = ("i8", "s8", "qint8", "w8a8")
	meaning = "8-bit integer"
	simulated_opset = 13


class Fp8(_Static):
	grid = floating("fp8", ir.DataType.FLOAT8E4M3FN, quantized=True)
	aliases = ("float8", "f8", "e4m3", "fp8e4m3", "float8e4m3", "float8e4m3fn")
	meaning = "8-bit float"
	capability = (8, 9)
	simulated_opset = 19
