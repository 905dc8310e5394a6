"""The number formats: what each can hold, and how a value rounds into it."""

from dataclasses import dataclass
from functools import cached_property

import ml_dtypes
import numpy as np
import onnx_ir as ir
from numpy.typing import ArrayLike

from workbench.errors import VariantError, did_you_mean

_FLOAT32_MANTISSA_BITS = 23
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
            if self.quantized:
                values = np.clip(values, self.min, self.max)
            if self.mantissa_bits is None:
                return np.asarray(np.rint(values))
            if self.name == "tf32":
                return _drop_bits(values, _FLOAT32_MANTISSA_BITS - self.mantissa_bits)
            return np.asarray(values).astype(self.dtype.numpy()).astype(np.float32)

    def codes(self, steps: np.ndarray) -> np.ndarray:
        """`round` for a quantized format, in its own type."""
        if self.mantissa_bits is None:
            with np.errstate(invalid="ignore"):
                return np.rint(np.clip(steps, self.min, self.max)).astype(self.dtype.numpy())
        # The upper half of a float32, and whether its lower half is zero, decide its code.
        bits = np.asarray(steps, np.float32).view(np.uint32)
        return self._code_table.take((bits | (bits & 0xFFFF) + 0xFFFF) >> 16).view(
            self.dtype.numpy()
        )

    @cached_property
    def _code_table(self) -> np.ndarray:
        """Threads can look codes up side by side, where ml_dtypes converts in one at a time."""
        halves = (np.arange(2**16, dtype=np.uint32) << 16).view(np.float32)
        return self.round(halves).astype(self.dtype.numpy()).view(np.uint8)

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


def _drop_bits(values: np.ndarray, count: int) -> np.ndarray:
    bits = np.atleast_1d(values).view(np.uint32)
    rounded = (bits + ((1 << count - 1) - 1) + (bits >> count & 1)) >> count << count
    return np.where(np.isfinite(values), rounded.view(np.float32).reshape(values.shape), values)


def _floating(name: str, dtype: ir.DataType, quantized: bool = False) -> Format:
    info = ml_dtypes.finfo(dtype.numpy())
    largest, normal = float(info.max), float(info.smallest_normal)
    smallest = float(info.smallest_subnormal)
    return Format(
        name, dtype, info.bits, info.nmant, -largest, largest, normal, smallest, quantized
    )


def _integer(name: str, dtype: ir.DataType, bits: int) -> Format:
    half = 2.0 ** (bits - 1)
    return Format(name, dtype, bits, None, -half, half - 1, 1.0, 1.0, quantized=True)


_TF32_MAX = (2 - 2.0**-10) * 2.0**127

FORMATS: dict[str, Format] = {
    number.name: number
    for number in (
        _floating("fp32", ir.DataType.FLOAT),
        Format("tf32", ir.DataType.FLOAT, 19, 10, -_TF32_MAX, _TF32_MAX, 2**-126, 2**-136, False),
        _floating("fp16", ir.DataType.FLOAT16),
        _floating("bf16", ir.DataType.BFLOAT16),
        _integer("int8", ir.DataType.INT8, 8),
        _floating("fp8", ir.DataType.FLOAT8E4M3FN, quantized=True),
        _integer("int4", ir.DataType.INT4, 4),
    )
}

HALVES = ("fp16", "bf16")
#: The formats whose activations need a scale, and so need samples.
CALIBRATED = ("int8", "fp8")
#: The tensor types that a plan may change. A model's float64 tensors are left alone.
FORMAT_OF_DTYPE = {FORMATS[name].dtype: name for name in ("fp32", *HALVES)}

_ALIASES = {
    "fp32": ("float32", "float", "f32", "single", "full"),
    "tf32": ("tensorfloat32", "tfloat32"),
    "fp16": ("float16", "half", "f16"),
    "bf16": ("bfloat16", "bfp16"),
    "int8": ("i8", "s8", "qint8", "w8a8"),
    "fp8": ("float8", "f8", "e4m3", "fp8e4m3", "float8e4m3", "float8e4m3fn"),
    "int4": ("i4", "w4", "w4a16"),
}
_BY_SPELLING = {alias: name for name, aliases in _ALIASES.items() for alias in (name, *aliases)}


def parse_precision(text: object) -> str:
    """Return the name in `FORMATS` for a precision as typed, such as "FP16" or "torch.half"."""
    typed = str(getattr(text, "__name__", text)).strip()
    spelling = typed.lower().removeprefix("torch.").translate(str.maketrans("", "", "-_ "))
    if spelling not in _BY_SPELLING:
        hint = did_you_mean(typed, FORMATS) or did_you_mean(typed, _BY_SPELLING)
        raise VariantError(f"Unknown precision {typed!r}.{hint} Choose from {', '.join(FORMATS)}.")
    return _BY_SPELLING[spelling]
