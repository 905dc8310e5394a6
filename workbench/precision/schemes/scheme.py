"""What a quantized format must say of itself: its grid, scales, blocks and ONNX form."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np
import onnx_ir as ir

from workbench.precision.editor import Editor
from workbench.precision.formats import FORMATS, Format
from workbench.precision.layers import Layer

#: Rounds a simulated value to the float format that the layer computes in.
Round = Callable[[ir.Value], ir.Value]


class Scales(NamedTuple):
	"""A weight's steps: one for each output channel, or in its own layout for each block."""

	steps: np.ndarray
	#: What the stored scales are multiplied by, in a format with two levels of them.
	overall: float = 1.0


class Step(NamedTuple):
	"""What calibration has fixed of an input's grid: a scale, and the code that stands for 0."""

	scale: float = 1.0
	zero: int = 0


class Scheme:
	"""As it stands, a format for weights alone, with a float scale for each channel or block."""

	grid: Format
	aliases: tuple[str, ...] = ()
	#: A few words for a person who picks it.
	meaning: str
	#: How a layer's input is scaled: not at all, by calibration, or in every call, as a whole
	#: or by blocks.
	inputs: Literal["float", "static", "dynamic", "blocks"] = "float"
	needs_ranges = False
	#: How many inputs of a weight share a scale, and the sizes that a user may ask for instead.
	block: int | None = None
	other_blocks: tuple[int, ...] = ()
	takes_convolutions = False
	#: The format of the other nodes, where that is not the back end's to choose.
	rest: str | None = None
	#: The first compute capability with hardware for it.
	capability: tuple[int, ...] = (0,)
	#: The opsets that its typed and its simulated graph need.
	opset, simulated_opset = 19, 0

	def why_not(self, layer: Layer, block: int | None) -> str | None:
		"""The rule that keeps a layer from this format on any runtime, as a sentence."""
		if self.takes_convolutions:
			return None
		if layer.data_axis == 0 and self.inputs != "float":
			return f"{self.grid.name} does not apply to a Gemm that transposes its input."
		if not layer.is_convolution and layer.inputs % (block or 1) == 0:
			return None
		size = f" whose inner size is a multiple of {block}" * bool(block)
		return f"{self.grid.name} applies to matrix products{size}."

	def scales(self, peaks: np.ndarray, within: Format, top: float) -> Scales:
		"""For channels or blocks that reach `peaks`, in a weight that reaches `top`."""
		return Scales(scale_for(peaks, self.grid, within))

	def write_weight(
		self,
		editor: Editor,
		codes: ir.TensorProtocol,
		scales: Scales,
		layer: Layer,
		within: Format,
	) -> ir.Value:
		"""The typed weight, in the float format `within`."""
		label, steps = f"{layer.weight}/{self.grid.name}", scales.steps
		inputs = [
			editor.constant(codes, label),
			editor.constant(steps.astype(within.dtype.numpy()), f"{label}_scale"),
		]
		if codes.dtype == ir.DataType.INT8:  # ONNX Runtime's kernels want the zero point spelt out
			inputs.append(editor.constant(np.zeros(steps.shape, np.int8), f"{label}_zero"))
		layout = {"axis": layer.output_axis}
		if steps.ndim > 1:
			block = layer.inputs // steps.shape[layer.input_axis]
			layout = {"axis": layer.input_axis, "block_size": block}
		result = editor.node("DequantizeLinear", inputs, f"{label}_dq", within.dtype, **layout)
		result.shape = inputs[0].shape
		return result

	def step(self, low: float, high: float, within: Format, asymmetric: bool) -> Step:
		"""For an input that calibration found to lie from `low` to `high`."""
		return Step()

	def round_input(self, array: np.ndarray, step: Step) -> np.ndarray:
		"""In NumPy, what `write_input` and `simulate_input` compute."""
		return array

	def write_input(self, editor: Editor, value: ir.Value, step: Step, within: Format) -> ir.Value:
		return value

	def simulate_input(self, editor: Editor, value: ir.Value, step: Step, within: Format, rounded: Round) -> ir.Value:
		"""`write_input` in float32, with operators that ONNX Runtime has on any CPU."""
		return rounded(self.write_input(editor, value, step, FORMATS["fp32"]))


def scale_for(peaks: np.ndarray, number: Format, holder: Format) -> np.ndarray:
	"""Scales that are positive and finite in `holder`, and clip nothing under `peaks`."""
	live = np.isfinite(peaks) & (peaks > 0)
	# Any scale serves a channel of zeros, and one like its neighbours' keeps the scales close.
	wanted = np.where(live, peaks, peaks[live].min() if live.any() else number.max) / number.max
	# A larger scale costs a floating format almost nothing, so fp8 avoids subnormal ones.
	subnormal = holder.name == "fp16" and number.mantissa_bits is None
	least = holder.smallest if subnormal else holder.smallest_normal
	wanted = np.clip(wanted, least, holder.max).astype(np.float32)
	nearest = np.asarray(wanted).astype(holder.dtype.numpy())
	above = np.nextafter(nearest, np.asarray(holder.max, nearest.dtype))
	return np.where(nearest.astype(np.float32) < wanted, above, nearest).astype(np.float32)
