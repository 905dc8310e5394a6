"""A layer's weight as the recipes see it: a row for each output, and a column for each input."""

from dataclasses import dataclass, replace

import numpy as np

from workbench.precision.rounding import Rounding
from workbench.precision.schemes.scheme import Scales

#: The shares of a block's peak at which its range may end.
_CLIPPINGS = tuple(percent / 100 for percent in range(95, 50, -5))


@dataclass(frozen=True, eq=False)
class Matrix:
	rounding: Rounding
	weight: np.ndarray

	def divided(self, factors: np.ndarray | None) -> "Matrix":
		return self if factors is None else replace(self, weight=self.weight / factors)

	@property
	def blocks(self) -> np.ndarray:
		"""As (rows, blocks, inputs in a block). Without blocks, each row is one."""
		return self.weight.reshape(len(self.weight), -1, self.rounding.block or self.weight.shape[1])

	def scales(self, clipping: float = 1.0) -> Scales:
		"""With steps shaped (rows, blocks)."""
		peaks = np.abs(self.blocks).max(2)
		return self.rounding.scheme.scales(peaks * clipping, self.rounding.within, peaks.max())

	def errors(self, scales: Scales) -> np.ndarray:
		"""What plain rounding adds to each weight, shaped as `blocks`."""
		return self.rounding.scheme.grid.round(self.blocks, scales.steps[..., None]) - self.blocks

	def best_scales(self, moments: np.ndarray) -> Scales:
		"""Each block's range ends where it errs least on inputs with these second moments."""
		best = self.scales()
		if self.rounding.scheme.grid.bits > 4:  # clipping then costs more than finer steps gain
			return best
		count, size = self.blocks.shape[1:]
		within_blocks = moments.reshape(count, size, count, size)[range(count), :, range(count)]

		def costs(scales: Scales) -> np.ndarray:
			errors = self.errors(scales).swapaxes(0, 1)
			return np.einsum("bri,bri->rb", errors @ within_blocks, errors)

		least = costs(best)
		for clipping in _CLIPPINGS:
			cost = costs(scales := self.scales(clipping))
			np.copyto(best.steps, scales.steps, where=cost < least)
			least = np.minimum(least, cost)
		return best

	def in_own_layout(self, array: np.ndarray) -> np.ndarray:
		return np.ascontiguousarray(array.T if self.rounding.layer.output_axis else array)


def moments_after(factors: np.ndarray | None, moments: np.ndarray) -> np.ndarray:
	"""The second moments of inputs that are multiplied by `factors`."""
	return moments if factors is None else moments * factors * factors[:, None]
