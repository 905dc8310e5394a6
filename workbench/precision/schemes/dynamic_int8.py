"""int8 with no calibration: each call finds the range of the input that it is given."""

import numpy as np
import onnx_ir as ir

from workbench.precision.editor import Editor
from workbench.precision.formats import Format, integer

from .scheme import Scheme, Step

_FLOAT, _CODES = ir.DataType.FLOAT, ir.DataType.UINT8
_LAST_CODE = 255


class DynamicInt8(Scheme):
	grid = integer("int8-dynamic", ir.DataType.INT8)
	aliases = ("dynamic-int8",)
	meaning = "no calibration"
	inputs = "dynamic"
	rest = "fp32"  # DynamicQuantizeLinear reads nothing else
	simulated_opset = 13

	def round_input(self, array: np.ndarray, step: Step) -> np.ndarray:
		low, high = array.min(initial=0), array.max(initial=0)
		scale = (high - low) / np.float32(_LAST_CODE) or np.float32(1)
		zero = np.rint(-low / scale)
		return (np.clip(np.rint(array / scale) + zero, 0, _LAST_CODE) - zero) * scale

	def write_input(self, editor: Editor, value: ir.Value, step: Step, within: Format) -> ir.Value:
		label = f"{value.name}/{self.grid.name}"
		parts = editor.outputs("DynamicQuantizeLinear", [value], label, [_CODES, _FLOAT, _CODES])
		result = editor.node("DequantizeLinear", parts, f"{label}_dq", _FLOAT)
		parts[0].shape = result.shape = value.shape
		return result
