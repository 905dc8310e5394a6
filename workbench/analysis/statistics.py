"""How a tensor's values sit in a format's range, in as few passes as that allows."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from workbench.data.distance import as_floats, masked, sum_of_squares

from .program import Step

#: A constant this large stands for infinity, as in `(1 - mask) * -1e9`.
_MASK_SIZE = 1e8


def mask_sizes(steps: Iterable[Step]) -> tuple[float, ...]:
	"""The magnitudes that a model fills masked positions with."""
	scalars = (abs(w.item()) for step in steps for w in step.weights if w.size == 1)
	sizes = {size for size in scalars if _MASK_SIZE <= size < math.inf}
	return tuple(sizes | {float(np.finfo(np.float32).max)})


@dataclass
class Spread:
	"""How a tensor's exact values sit in a format's range."""

	count: int = 0
	#: These two leave out infinities and masks.
	peak: float = 0.0
	squares: float = 0.0
	above: int = 0
	#: The values that are not zero, and round to it.
	below: int = 0
	has_mask: bool = False
	nonfinite: int = 0

	@classmethod
	def of(cls, array: Any, smallest: float, limit: float, masks: Sequence[float] = ()) -> "Spread":
		sizes = np.atleast_1d(np.abs(as_floats(array)))
		found = cls(sizes.size, float(sizes.max(initial=0)))
		if not found.peak < min(masks, default=math.inf) / 2:
			with np.errstate(all="ignore"):
				filled, finite = masked(sizes, masks), np.isfinite(sizes)
			found.has_mask, found.nonfinite = bool(filled.any()), int(np.count_nonzero(~finite))
			sizes = sizes[finite & ~filled]
			found.peak = float(sizes.max(initial=0))
		found.squares = sum_of_squares(sizes)
		if found.peak > limit:
			found.above = int(np.count_nonzero(sizes > limit))
		if tiny := np.count_nonzero(sizes <= smallest / 2):
			found.below = int(tiny - np.count_nonzero(sizes == 0))
		return found

	def __add__(self, other: "Spread") -> "Spread":
		return Spread(
			self.count + other.count,
			max(self.peak, other.peak),
			self.squares + other.squares,
			self.above + other.above,
			self.below + other.below,
			self.has_mask or other.has_mask,
			self.nonfinite + other.nonfinite,
		)

	@property
	def typical(self) -> float:
		"""The root mean square."""
		return math.sqrt(self.squares / max(self.count, 1))
