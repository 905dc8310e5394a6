"""NVFP4: E2M1 values in blocks of 16, with an fp8 scale for each under one fp32 scale."""

import numpy as np
import onnx_ir as ir

from workbench.precision.editor import Editor
from workbench.precision.formats import FORMATS, Format, floating

from .blocks import (
	FLOAT,
	FP8,
	BlockScheme,
	Ops,
	call_tensorrt,
	shaped_like,
	to_fp8_and_back,
)
from .eight_bit import Fp8
from .scheme import Scales, Step

_SCALE = Fp8.grid
#: A floating scale loses nothing by room to spare, and new inputs may pass the calibrated peak.
_HEADROOM = 4


class Nvfp4(BlockScheme):
	grid = floating("nvfp4", ir.DataType.FLOAT4E2M1, quantized=True)
	aliases = ("fp4", "e2m1")
	meaning = "4-bit float, in blocks"
	needs_ranges = True
	block = 16
	opset = 23

	def scales(self, peaks: np.ndarray, within: Format, top: float) -> Scales:
		overall = self._overall(top)
		return Scales(self.block_steps(peaks, overall), overall)

	def step(self, low: float, high: float, within: Format, asymmetric: bool) -> Step:
		return Step(self._overall(_HEADROOM * max(high, -low)))

	def _overall(self, top: float) -> float:
		"""The largest block then gets the largest fp8 scale."""
		wanted = (top or 1) / (self.grid.max * _SCALE.max)
		return float(np.float32(max(wanted, FORMATS["fp32"].smallest_normal / _SCALE.smallest)))

	def block_steps(self, peaks: np.ndarray, overall: float) -> np.ndarray:
		wanted = peaks / np.float32(self.grid.max) / np.float32(overall)
		return _SCALE.round(np.maximum(wanted, _SCALE.smallest)) * np.float32(overall)

	def write_steps(self, ops: Ops, peaks: ir.Value, overall: ir.Value | float) -> ir.Value:
		wanted = ops.Div(ops.Div(peaks, self.grid.max), overall)
		return ops.Mul(to_fp8_and_back(ops, ops.Max(wanted, _SCALE.smallest)), overall)

	def write_rounding(self, ops: Ops, steps: ir.Value) -> ir.Value:
		inside = ops.Clip(steps, self.grid.min, self.grid.max)
		size = ops.Abs(inside)
		gap = ops.Where(ops.Less(size, 2.0), 0.5, ops.Where(ops.Less(size, 4.0), 1.0, 2.0))
		return ops.Mul(ops.Round(ops.Div(inside, gap)), gap)

	def write_rows(self, editor: Editor, codes: ir.Value, scales: Scales, within: Format) -> ir.Value:
		stored = _SCALE.codes(scales.steps / np.float32(scales.overall))
		block_scales = editor.constant(stored, f"{codes.name}_scale")
		overall = editor.constant(np.asarray(scales.overall, "f"), f"{codes.name}_overall")
		return self._dequantized(editor, codes, block_scales, overall, within)

	def write_input(self, editor: Editor, value: ir.Value, step: Step, within: Format) -> ir.Value:
		overall = editor.constant(np.asarray(step.scale, "f"), f"{value.name}/nvfp4_overall")
		codes, scales = call_tensorrt(
			editor,
			*("TRT_FP4DynamicQuantize", [value, overall], [self.grid.dtype, FP8], self._quantize),
			axis=-1,
			block_size=self.block,
			scale_type=int(FP8),
		)
		codes.shape = value.shape
		return self._dequantized(editor, codes, scales, overall, within)

	def _quantize(self, ops: Ops, value: ir.Value, overall: ir.Value) -> list[ir.Value]:
		codes, steps = self.write_blocks(ops, value, overall)
		scales = self.one_for_each_block(ops, ops.Div(steps, overall), value)
		codes = shaped_like(ops, codes, value)
		return [ops.Cast(codes, to=self.grid.dtype), ops.Cast(scales, to=FP8)]

	def _dequantized(
		self, editor: Editor, codes: ir.Value, scales: ir.Value, overall: ir.Value, within: Format
	) -> ir.Value:
		label = f"{codes.name}_dq"
		steps = editor.node("DequantizeLinear", [scales, overall], f"{label}_steps", FLOAT)
		result = editor.node("DequantizeLinear", [codes, steps], label, FLOAT, axis=-1, block_size=self.block)
		result.shape = codes.shape
		return result if within.dtype == FLOAT else editor.cast(result, within.dtype, label)
