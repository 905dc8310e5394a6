"""The number formats: what each can hold, and how a value rounds into it."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import ml_dtypes
import numpy as np
import onnx_ir as ir
from numpy.typing import ArrayLike

from workbench.errors import VariantError, did_you_mean

_FLOAT32_MANTISSA_BITS, _TF32_MANTISSA_BITS = 23, 10
_LONGEST_GRID = 2**20


@dataclass(frozen=True)
class Format:
	"""A number format. The limits of a quantized one are in units of its scale."""

	name: str
	dtype: ir.DataType
	bits: int
	mantissa_bits: int | None  # None for integers
	min: float
	max: float
	smallest_normal: float
	smallest: float
	quantized: bool

	def round(self, array: ArrayLike, scale: ArrayLike | None = None) -> np.ndarray:
		"""Return the nearest values of this format, as float32. Ties go to the even value.

		A quantized format saturates at its ends, and the others overflow to infinity.

		>>> FORMATS["fp16"].round([2049.0, 70000.0]).tolist()
		[2048.0, inf]
		>>> FORMATS["int8"].round([0.7, 100.0], scale=0.5).tolist()
		[0.5, 63.5]
		"""
		values = np.asarray(array, np.float32)
		with np.errstate(over="ignore", invalid="ignore"):
			if scale is not None:
				step = np.asarray(scale, np.float32)
				return self.round(values / step) * step
			if self.quantized and self.mantissa_bits:
				return self._nearest.take(_upper_halves(values))
			if self.quantized:
				return np.asarray(np.rint(np.clip(values, self.min, self.max)))
			if self.name == "tf32":
				return _drop_bits(values, _FLOAT32_MANTISSA_BITS - _TF32_MANTISSA_BITS)
			return np.asarray(values).astype(self.dtype.numpy()).astype(np.float32)

	def codes(self, steps: np.ndarray) -> np.ndarray:
		"""`round` for a quantized format, in its own type."""
		if self.mantissa_bits is None:
			with np.errstate(invalid="ignore"):
				return np.rint(np.clip(steps, self.min, self.max)).astype(self.dtype.numpy())
		return self._codes.take(_upper_halves(steps)).view(self.dtype.numpy())

	def decode(self, codes: np.ndarray) -> np.ndarray:
		"""The float32 values of `codes`."""
		return self._values.take(codes.view(np.uint8))

	# Tables are quicker than ml_dtypes' conversions, and threads can read them side by side.

	@cached_property
	def _values(self) -> np.ndarray:
		return np.arange(256, dtype=np.uint8).view(self.dtype.numpy()).astype(np.float32)

	@cached_property
	def _codes(self) -> np.ndarray:
		with np.errstate(invalid="ignore"):
			inside = np.clip(_every_upper_half(), self.min, self.max)
			return inside.astype(self.dtype.numpy()).view(np.uint8)

	@cached_property
	def _nearest(self) -> np.ndarray:
		return np.where(np.isnan(_every_upper_half()), np.nan, self.decode(self._codes))

	def grid(self, low: float, high: float, scale: float | None = None) -> np.ndarray:
		"""Return the values from `low` to `high` that this format holds, in rising order.

		>>> FORMATS["fp8"].grid(16, 24).tolist()
		[16.0, 18.0, 20.0, 22.0, 24.0]
		"""
		step = 1.0 if scale is None else float(scale)
		start, end = max(low / step, self.min), min(high / step, self.max)
		if start > end:
			return np.empty(0)
		first, last = self._position(start) - 1, self._position(end) + 1
		if last - first > _LONGEST_GRID:
			raise VariantError(
				f"{self.name} holds {last - first:,} values from {low:g} to {high:g}, and at most "
				f"{_LONGEST_GRID:,} can be listed. Ask for a narrower range."
			)
		values = self._value_at(np.arange(first, last + 1))
		values = values[(values >= self.min) & (values <= self.max)] * step
		return values[(values >= low) & (values <= high)]

	def _position(self, value: float) -> int:
		"""How many of this format's steps lie between zero and `value`, with its sign."""
		size = abs(value)
		if self.mantissa_bits is None or size < self.smallest_normal:
			return int(value / self.smallest)
		octave = int(np.log2(size / self.smallest_normal))
		steps = (octave << self.mantissa_bits) + int(size / (self.smallest * 2.0**octave))
		return steps if value > 0 else -steps

	def _value_at(self, positions: np.ndarray) -> np.ndarray:
		if self.mantissa_bits is None:
			return positions.astype(np.float64)
		steps = np.abs(positions)
		octave = np.maximum((steps >> self.mantissa_bits) - 1, 0)
		within = steps - (octave << self.mantissa_bits)
		return np.sign(positions) * within * self.smallest * 2.0**octave


def _upper_halves(values: np.ndarray) -> np.ndarray:
	"""A float32's upper half rounds as the whole does, once any lower bit sets its last."""
	bits = np.asarray(values, np.float32).view(np.uint32)
	return (bits | (bits & 0xFFFF) + 0xFFFF) >> 16


def _every_upper_half() -> np.ndarray:
	return (np.arange(2**16, dtype=np.uint32) << 16).view(np.float32)


def _drop_bits(values: np.ndarray, count: int) -> np.ndarray:
	bits = np.atleast_1d(values).view(np.uint32)
	rounded = (bits + ((1 << count - 1) - 1) + (bits >> count & 1)) >> count << count
	return np.where(np.isfinite(values), rounded.view(np.float32).reshape(values.shape), values)


def floating(name: str, dtype: ir.DataType, quantized: bool = False) -> Format:
	info = ml_dtypes.finfo(dtype.numpy())
	largest, normal = float(info.max), float(info.smallest_normal)
	smallest = float(info.smallest_subnormal)
	return Format(name, dtype, info.bits, info.nmant, -largest, largest, normal, smallest, quantized)


def integer(name: str, dtype: ir.DataType) -> Format:
	half = 2.0 ** (dtype.bitwidth - 1)
	return Format(name, dtype, dtype.bitwidth, None, -half, half - 1, 1.0, 1.0, quantized=True)


_TF32_MAX = (2 - 2.0**-10) * 2.0**127

#: Every format by name: the float ones, and then the grid of each scheme.
FORMATS: dict[str, Format] = {}
_BY_SPELLING: dict[str, str] = {}


def register(number: Format, aliases: Iterable[str]) -> None:
	FORMATS[number.name] = number
	_BY_SPELLING.update({_spelling(alias): number.name for alias in (number.name, *aliases)})


def _spelling(text: str) -> str:
	return text.lower().removeprefix("torch.").translate(str.maketrans("", "", "-_ "))


register(floating("fp32", ir.DataType.FLOAT), ("float32", "float", "f32", "single", "full"))
register(
	Format("tf32", ir.DataType.FLOAT, 19, 10, -_TF32_MAX, _TF32_MAX, 2**-126, 2**-136, False),
	("tensorfloat32", "tfloat32"),
)
register(floating("fp16", ir.DataType.FLOAT16), ("float16", "half", "f16"))
register(floating("bf16", ir.DataType.BFLOAT16), ("bfloat16", "bfp16"))

HALVES = ("fp16", "bf16")
#: The tensor types that a plan may change. A model's float64 tensors are left alone.
FORMAT_OF_DTYPE = {FORMATS[name].dtype: name for name in ("fp32", *HALVES)}


def parse_precision(text: object) -> str:
	"""Return the name in `FORMATS` for a precision as typed, such as "FP16" or "torch.half"."""
	typed = str(getattr(text, "__name__", text)).strip()
	spelling = _spelling(typed)
	if spelling not in _BY_SPELLING:
		hint = did_you_mean(typed, FORMATS) or did_you_mean(typed, _BY_SPELLING)
		raise VariantError(f"Unknown precision {typed!r}.{hint} Choose from {', '.join(FORMATS)}.")
	return _BY_SPELLING[spelling]
