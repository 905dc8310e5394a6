"""How far the outputs are from the reference's as tensors, whatever they mean."""

import math
from collections.abc import Iterable, Mapping

import numpy as np

from workbench.data.distance import Distance, is_discrete

from .pair import Pair
from .reordering import same_but_for_order

#: A sample with a smaller error has no rows out of order.
_REORDERED_FROM = 0.05


class OutputErrors:
	"""Every figure of one output. Feed it the batches, then read `figures`."""

	def __init__(self, name: str) -> None:
		self.name, self.distance = name, Distance()
		self._discrete, self._held = False, 0
		#: Whether each sample that is far off only has another order; None while none is.
		self._reordered: bool | None = None
		self._shapes: tuple[tuple[int, ...], tuple[int, ...]] | None = None

	def add(self, pair: Pair) -> None:
		got, expected = pair.got[self.name], pair.expected[self.name]
		self._discrete, self._held = is_discrete(expected), self._held + expected.size
		if pair.differs_in_shape(self.name):
			whole = int(self.name in pair.expected.whole)
			self._shapes = self._shapes or (got.shape[whole:], expected.shape[whole:])
			self.distance += _unrelated(got, expected)
			return
		distance, errors = pair.distance(self.name)
		self.distance += distance
		for row in np.flatnonzero(errors > _REORDERED_FROM * (not self._discrete)):
			if self._reordered is not False:
				self._reordered = same_but_for_order(got[row], expected[row])

	@property
	def measured(self) -> bool:
		"""False if every value is padding, or is not finite in the reference."""
		return bool(not self._held or self.distance.values or self.distance.broken or self._shapes)

	@property
	def error(self) -> float:
		return error_in(self.figures(is_picture=False))

	def figures(self, is_picture: bool) -> dict[str, float]:
		found = self.distance
		if not self.measured:
			return {}
		if self._discrete:
			return {"agreement": 1 - found.differing / max(found.values, 1)}
		if self._shapes:
			return {"rel_error": math.inf, "max_abs_error": math.inf}
		figures = {"nonfinite": float(found.broken), "peak": max(found.highest, -found.lowest, 0.0)}
		if found.broken:
			return figures | {"rel_error": math.inf, "max_abs_error": math.inf}
		figures |= {
			"rel_error": found.error,
			"max_abs_error": found.max_abs_error,
			"sum_abs_error": found.abs_error,
			"cosine": found.cosine,
		}
		if is_picture and found.highest > found.lowest:
			squared_range = (found.highest - found.lowest) ** 2
			figures["psnr_db"] = decibels(squared_range * found.values, found.squared_error)
		return figures

	def findings(self) -> list[str]:
		name, distance, found = self.name, self.distance, []
		if self._shapes:
			got, expected = self._shapes
			found.append(f"Output '{name}' has shape {got}; the reference's has {expected}.")
		elif self._reordered:
			found.append(f"Output '{name}' holds the same values as the reference, in another order.")
		elif distance.differing:
			found.append(f"Output '{name}' differs in {distance.differing:,} of {distance.values:,} values.")
		elif not self.measured and not distance.exact_nonfinite:
			found.append(f"All of output '{name}' is padding, so none of it was measured.")
		if distance.broken:
			found.append(f"Output '{name}' has {distance.broken:,} NaN or infinite values.")
		if distance.exact_nonfinite:
			found.append(
				f"The reference itself has {distance.exact_nonfinite:,} NaN or infinite values in "
				f"'{name}', which the error leaves out."
			)
		return found


def error_in(figures: Mapping[str, float]) -> float:
	"""An output's `rel_error`, or the share of its integers that differ."""
	return figures.get("rel_error", 1 - figures.get("agreement", 1))


def quick_distance(pair: Pair, name: str) -> Distance:
	"""Only the sums that the relative error and the agreement need."""
	got, expected = pair.got[name], pair.expected[name]
	if pair.differs_in_shape(name):
		return _unrelated(got, expected)
	if is_discrete(expected):
		return pair.distance(name)[0]
	return Distance.between(got, expected, pair.real(name))


def output_error(pairs: Iterable[Pair], integers: bool = False) -> float:
	"""The worst relative error. Disagreement counts with `integers`, or if nothing is float."""
	floats: dict[str, Distance] = {}
	discrete: dict[str, Distance] = {}
	for pair in pairs:
		for name, expected in pair.expected.items():
			sums = discrete if is_discrete(expected) else floats
			sums[name] = sums.get(name, Distance()) + quick_distance(pair, name)
	errors = [distance.error for distance in floats.values()]
	if integers or not errors:
		errors += [distance.differing / max(distance.values, 1) for distance in discrete.values()]
	return max(errors)


def sample_errors(pair: Pair) -> np.ndarray:
	"""Each sample's error on its worst output."""
	return np.max([pair.errors(name) for name in pair.expected], 0)


def decibels(signal: float, noise: float) -> float:
	if not noise or math.isinf(noise):
		return -math.inf if noise else math.inf
	return 10 * math.log10(signal / noise) if signal else math.nan


def _unrelated(got: np.ndarray, expected: np.ndarray) -> Distance:
	size = max(got.size, expected.size, 1)
	if is_discrete(expected):
		return Distance(values=size, differing=size)
	return Distance(math.inf, 1.0, broken=int(np.count_nonzero(~np.isfinite(got))))
