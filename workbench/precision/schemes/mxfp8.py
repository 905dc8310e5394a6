"""MXFP8: E4M3 values in blocks of 32, with a power of two for each block's scale."""

import math

import numpy as np
import onnx_ir as ir

from workbench.precision.editor import Editor
from workbench.precision.formats import Format, floating

from .blocks import (
	FLOAT,
	FP8,
	BlockScheme,
	Ops,
	call_tensorrt,
	shaped_like,
	to_fp8_and_back,
)
from .scheme import Scales, Step

#: A scale is stored as a byte: its exponent plus this.
_BIAS, _EXPONENT = 127, ir.DataType.UINT8
_LEAST_STEP = 2.0**-126


class Mxfp8(BlockScheme):
	grid = floating("mxfp8", FP8, quantized=True)
	aliases = ("mxfp8e4m3",)
	meaning = "8-bit float, in blocks"
	block = 32
	opset = 21

	def scales(self, peaks: np.ndarray, within: Format, top: float) -> Scales:
		return Scales(self.block_steps(peaks, 1))

	def block_steps(self, peaks: np.ndarray, overall: float) -> np.ndarray:
		"""They are rounded up, as on NVIDIA's cards, so that nothing is clipped."""
		fraction, exponent = np.frexp(np.maximum(peaks / np.float32(self.grid.max), _LEAST_STEP))
		return np.ldexp(np.float32(1), exponent - (fraction == 0.5))

	def write_steps(self, ops: Ops, peaks: ir.Value, overall: ir.Value | float) -> ir.Value:
		wanted = ops.Max(ops.Div(peaks, self.grid.max), _LEAST_STEP)
		nearest = ops.Pow(2.0, _exponent(ops, wanted))  # Log is too rough to round up by
		return ops.Where(ops.Less(nearest, wanted), ops.Mul(nearest, 2.0), nearest)

	def write_rounding(self, ops: Ops, steps: ir.Value) -> ir.Value:
		return to_fp8_and_back(ops, steps)

	def write_rows(self, editor: Editor, codes: ir.Value, scales: Scales, within: Format) -> ir.Value:
		exponents = (np.log2(scales.steps).round() + _BIAS).astype(_EXPONENT.numpy())
		stored = editor.constant(exponents, f"{codes.name}_scale")
		return self._dequantized(editor, codes, stored, within)

	def write_input(self, editor: Editor, value: ir.Value, step: Step, within: Format) -> ir.Value:
		codes, scales = call_tensorrt(
			editor,
			*("TRT_MXFP8DynamicQuantize", [value], [FP8, _EXPONENT], self._quantize),
			axis=-1,
			block_size=self.block,
			output_dtype=int(FP8),
		)
		codes.shape = value.shape
		return self._dequantized(editor, codes, scales, within)

	def _quantize(self, ops: Ops, value: ir.Value) -> list[ir.Value]:
		codes, steps = self.write_blocks(ops, value, 1.0)
		scales = self.one_for_each_block(ops, ops.Add(_exponent(ops, steps), _BIAS), value)
		return [ops.Cast(shaped_like(ops, codes, value), to=FP8), ops.Cast(scales, to=_EXPONENT)]

	def _dequantized(self, editor: Editor, codes: ir.Value, scales: ir.Value, within: Format) -> ir.Value:
		def body(ops: Ops, codes: ir.Value, scales: ir.Value) -> list[ir.Value]:
			steps = ops.Pow(2.0, ops.Sub(ops.Cast(scales, to=FLOAT), _BIAS))
			blocks = ops.Reshape(ops.Cast(codes, to=FLOAT), [-1, self.block])
			values = shaped_like(ops, ops.Mul(blocks, ops.Reshape(steps, [-1, 1])), codes)
			return [ops.Cast(values, to=ir.RefAttr("to", "output_dtype", ir.AttributeType.INT))]

		(result,) = call_tensorrt(
			editor,
			*("TRT_MXFP8DequantizeLinear", [codes, scales], [within.dtype], body),
			axis=-1,
			block_size=self.block,
			output_dtype=int(within.dtype),
		)
		result.shape = codes.shape
		return result


def _exponent(ops: Ops, value: ir.Value) -> ir.Value:
	return ops.Round(ops.Div(ops.Log(value), math.log(2)))
