"""The sizes that a tensor's values take, gathered a batch at a time, and the range to quantize."""

from dataclasses import dataclass

import numpy as np

from .formats import FORMATS, Format

#: A bin is the top bits of a float32: its exponent and three bits of mantissa.
_SHIFT = 20
#: Sixteen octaves below each channel's peak. The last bin takes all that is smaller.
_BINS = 128
_BLOCK_ELEMENTS = 2**17
_DEFAULT_PERCENTILE = 99.99
#: The clipping points that the MSE calibrator tries, as shares of the peak.
_CANDIDATES = 2.0 ** -np.linspace(0, 8, 129)
#: Smoothing factors stay within this ratio of 1, so that fp16 holds them and their products.
_LARGEST_FACTOR = 2.0**10


@dataclass
class Histogram:
	"""For each channel: its extremes, its sum, and counts of magnitudes in logarithmic bins.

	Keeping channels apart lets one pass over the data serve any smoothing of them.
	"""

	lows: np.ndarray
	highs: np.ndarray
	sums: np.ndarray
	counts: np.ndarray  # (channels, bins), from the bin of the channel's peak downwards

	@classmethod
	def empty(cls, channels: int) -> "Histogram":
		counts = np.zeros((channels, _BINS), np.float32)
		lows, highs = np.zeros((2, channels), np.float32)
		return cls(lows, highs, np.zeros(channels), counts)

	@property
	def peaks(self) -> np.ndarray:
		return np.abs(np.maximum(self.highs, -self.lows))

	@property
	def rows(self) -> float:
		"""How many values each channel has had."""
		return float(self.counts[0].sum())

	@property
	def energies(self) -> np.ndarray:
		"""The sum of each channel's squares."""
		return np.einsum("cb,cb->c", self._centres() ** 2, self.counts)

	@property
	def means(self) -> np.ndarray:
		return self.sums / np.maximum(self.counts.sum(1, dtype=np.float64), 1)

	def add(self, values: np.ndarray) -> None:
		"""Count float32 values shaped (rows, channels, positions). Non-finite ones count as 0."""
		lows, highs = values.min((0, 2), initial=0), values.max((0, 2), initial=0)
		if not np.isfinite([lows, highs]).all():
			return self.add(np.nan_to_num(values, nan=0, posinf=0, neginf=0))
		self._widen(np.minimum(self.lows, lows), np.maximum(self.highs, highs))
		self.sums += values.sum((0, 2), dtype=np.float64)
		tops = _bin_of(self.peaks)[:, None]
		starts = np.arange(len(tops), dtype=np.int32)[:, None] * _BINS
		rows = max(1, max(_BLOCK_ELEMENTS, self.counts.size) * len(values) // max(values.size, 1))
		for start in range(0, len(values), rows):
			bins = tops - _bin_of(np.abs(values[start : start + rows]))
			np.minimum(bins, _BINS - 1, out=bins)
			bins += starts
			self.counts += np.bincount(bins.ravel(), minlength=self.counts.size).reshape(-1, _BINS)

	def _widen(self, lows: np.ndarray, highs: np.ndarray) -> None:
		before, self.lows, self.highs = self.peaks, lows, highs
		shifts = _bin_of(self.peaks) - _bin_of(before)
		moved = np.flatnonzero(shifts)
		bins = np.minimum(np.arange(_BINS) + shifts[moved, None], _BINS - 1)
		bins += np.arange(len(moved))[:, None] * _BINS
		counts = np.bincount(bins.ravel(), self.counts[moved].ravel(), bins.size)
		self.counts[moved] = counts.reshape(-1, _BINS)

	def limit(
		self,
		calibrator: str,
		number: Format,
		factors: np.ndarray,
		importance: np.ndarray,
		asymmetric: bool = False,
	) -> float:
		"""The magnitude that should map to the end of the format's range.

		Each channel is first multiplied by its factor. `importance` is what a unit of squared
		error in each channel, so multiplied, costs.
		"""
		peak = float((self.peaks * factors).max(initial=0))
		if calibrator == "max" or peak == 0:
			return peak
		sizes = self._centres() * factors[:, None] / peak
		if calibrator == "mse":
			nearer_end = min(map(abs, self.extremes(factors))) / peak if asymmetric else 1.0
			pooled = _pool(sizes, self.counts * importance[:, None])
			return peak * float(_CANDIDATES[np.argmin(_errors(_CANDIDATES, *pooled, number, nearer_end))])
		share = float(calibrator.partition(":")[2] or _DEFAULT_PERCENTILE) / 100
		sizes, counts = _pool(sizes, self.counts)
		below = np.cumsum(counts)
		return peak * float(sizes[np.searchsorted(below, share * below[-1])] or 1.0)

	def extremes(self, factors: np.ndarray) -> tuple[float, float]:
		return float((self.lows * factors).min(initial=0)), float((self.highs * factors).max(initial=0))

	def error_at(self, limit: float, number: Format, factors: np.ndarray, importance: np.ndarray) -> float:
		"""The squared error of these values in a range that ends at `limit`."""
		sizes = self._centres() * factors[:, None] / limit
		pooled = _pool(sizes, self.counts * importance[:, None])
		return limit**2 * float(_errors(np.ones(1), *pooled, number)[0])

	def _centres(self) -> np.ndarray:
		bins = np.maximum(_bin_of(self.peaks)[:, None] - np.arange(_BINS, dtype=np.int32), 0)
		centres = (bins << _SHIFT | 1 << _SHIFT - 1).view(np.float32).astype(np.float64)
		centres[:, 0], centres[:, -1] = self.peaks, 0
		return np.minimum(centres, self.peaks[:, None])


def tidy_factors(factors: np.ndarray) -> np.ndarray:
	"""The nearest that are exact in fp16 and in bf16."""
	return FORMATS["bf16"].round(np.clip(factors, 1 / _LARGEST_FACTOR, _LARGEST_FACTOR))


def _bin_of(magnitudes: np.ndarray) -> np.ndarray:
	return magnitudes.view(np.int32) >> _SHIFT


def _pool(sizes: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
	"""Merge the channels into one finer histogram, in rising order."""
	bins = (sizes.astype(np.float32).view(np.int32) >> _SHIFT - 3).ravel()
	totals = np.bincount(bins, counts.ravel())
	used = np.flatnonzero(totals)
	return np.bincount(bins, (sizes * counts).ravel())[used] / totals[used], totals[used]


def _errors(
	limits: np.ndarray,
	sizes: np.ndarray,
	weights: np.ndarray,
	number: Format,
	nearer_end: float = 1.0,
) -> np.ndarray:
	"""The expected squared error at each clipping point, from clipping and rounding.

	With a zero point, the codes on one side of 0 need reach only to `nearer_end`.
	"""
	limits = limits[:, None]
	steps = (limits + np.minimum(limits, nearer_end)) / 2 / number.max * number.smallest
	if number.mantissa_bits is not None:
		# Within an octave, the step of a float is on average this share of the value.
		steps = np.maximum(steps, sizes * 2.0**-number.mantissa_bits / np.sqrt(2))
	errors = np.minimum(sizes**2, steps**2 / 12) + np.maximum(sizes - limits, 0) ** 2
	return errors @ weights
