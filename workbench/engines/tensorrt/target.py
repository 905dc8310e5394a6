"""What TensorRT can build, and the forms that it runs fastest. See docs/reference/lowering.md."""

from math import prod

import onnx_ir as ir

from workbench.precision import SCHEMES, Target
from workbench.precision.layers import Layer
from workbench.precision.rewrites.channel_factors import ChannelFactors
from workbench.precision.rewrites.idle_casts import IdleCasts
from workbench.precision.rewrites.pixel_blocks import PixelBlocks
from workbench.precision.rewrites.scaled_queries import ScaledQueries
from workbench.precision.rewrites.separate_gelu import SeparateGelu
from workbench.precision.rewrites.weights_by_row import WeightsByRow

_FP8_CHANNELS, _FP8_LARGEST_FILTER = 16, 32
_WITHOUT_BF16 = ("ConvTranspose", "HardSwish", "LpNormalization", "Mish")


class TensorRTTarget(Target):
	sums_in_fp16 = True

	def why_not(self, layer: Layer, name: str, block: int | None) -> str | None:
		if SCHEMES[name].inputs == "blocks" and (layer.data_rank or 2) not in (2, 3):
			return f"TensorRT's {name} needs an input with two or three axes."
		if name == "fp8" and layer.is_convolution and not _has_fp8_kernel(layer):
			return (
				f"TensorRT's fp8 convolutions need channels in multiples of {_FP8_CHANNELS}, a "
				f"filter of at most {_FP8_LARGEST_FILTER} values, and no groups."
			)
		return super().why_not(layer, name, block)

	def lacks(self, op_type: str, name: str) -> bool:
		return name == "bf16" and op_type in _WITHOUT_BF16

	def within(self, layer: Layer, name: str, rest: str) -> str:
		# 16-bit scales overflow without `ChannelFactors`, which knows only matrix products.
		return "fp32" if layer.is_convolution else SCHEMES[name].rest or rest

	def rewrites(self) -> list[ir.passes.InPlacePass]:
		from workbench.precision.rewrites.transposed_keys import TransposedKeys  # loads onnxscript

		return [
			IdleCasts(),
			TransposedKeys(),
			ScaledQueries(),
			PixelBlocks(),
			SeparateGelu(),
			ChannelFactors(),
			WeightsByRow(),
		]


class WithoutInt8Convolutions(TensorRTTarget):
	def __init__(self, reason: str) -> None:
		self._reason = reason

	def why_not(self, layer: Layer, name: str, block: int | None) -> str | None:
		if name == "int8" and layer.is_convolution:
			return self._reason
		return super().why_not(layer, name, block)


def _has_fp8_kernel(layer: Layer) -> bool:
	aligned = all(size % _FP8_CHANNELS == 0 for size in layer.shape[:2])
	return aligned and layer.groups == 1 and prod(layer.shape[2:]) <= _FP8_LARGEST_FILTER
