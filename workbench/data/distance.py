"""How far a tensor is from its exact values: the sums behind every relative error."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

_MASK_TOLERANCE = 1e-3
#: A float32 sum of squares below this may have lost its terms to underflow.
_TRUSTED_FROM = 1e-25
#: The float64 temporaries take many times a tensor's size, so it is taken a few rows at a time.
_PIECE_VALUES = 2**18


@dataclass
class Distance:
	squared_error: float = 0.0
	squared_exact: float = 0.0
	#: The NaN and infinite values, whether or not the exact tensor has them too.
	nonfinite: int = 0
	# Only `in_detail` fills in the rest.
	values: int = 0
	differing: int = 0
	#: The NaN and infinite values that the exact tensor lacks, and those that it has.
	broken: int = 0
	exact_nonfinite: int = 0
	squared_got: float = 0.0
	product: float = 0.0
	abs_error: float = 0.0
	max_abs_error: float = 0.0
	lowest: float = math.inf
	highest: float = -math.inf

	@classmethod
	def between(cls, got: Any, exact: Any, valid: np.ndarray | None = None, masks: Sequence[float] = ()) -> "Distance":
		"""Leave out the positions that are not `valid`, and those that a mask fills."""
		got, exact = as_floats(got), as_floats(exact)
		if got.shape != exact.shape:
			return cls(math.inf, 1.0, int(np.count_nonzero(~np.isfinite(got))))
		with np.errstate(all="ignore"):
			difference = np.asarray(got - exact)
			kept = exact
			if valid is not None:
				# Multiplying lets a NaN in the padding through, so that it is counted below.
				weights = valid.astype(exact.dtype)
				difference, kept = np.multiply(difference, weights, out=difference), exact * weights
			found = cls(sum_of_squares(difference), sum_of_squares(kept))
			ordinary = found.squared_exact < (min(masks, default=math.inf) / 2) ** 2
			if ordinary and math.isfinite(found.squared_error):
				return found
			real = ~masked(np.abs(exact), masks) & (True if valid is None else valid)
		return cls.in_detail(*map(np.atleast_1d, (got, exact, real)))[0]

	@classmethod
	def in_detail(
		cls, got: np.ndarray, exact: np.ndarray, valid: np.ndarray | None = None
	) -> tuple["Distance", np.ndarray]:
		"""Every sum in float64, and each row's `error`, or for integers its share that differs."""
		real = np.broadcast_to(True if valid is None else valid, exact.shape)
		step = max(_PIECE_VALUES * len(exact) // max(exact.size, 1), 1)
		total, rows = cls(), [np.empty(0)]
		for start in range(0, len(exact), step):
			piece = (array[start : start + step] for array in (got, exact, real))
			with np.errstate(all="ignore"):
				found, errors = (_of_integers if is_discrete(exact) else _of_floats)(*piece)
			total += found
			rows.append(errors)
		return total, np.concatenate(rows)

	def __add__(self, other: "Distance") -> "Distance":
		pairs = zip(vars(self).values(), vars(other).values(), strict=True)
		total = Distance(*(ours + theirs for ours, theirs in pairs))
		total.max_abs_error = max(self.max_abs_error, other.max_abs_error)
		total.lowest = min(self.lowest, other.lowest)
		total.highest = max(self.highest, other.highest)
		return total

	@property
	def error(self) -> float:
		return float(error_ratio(self.squared_error, self.squared_exact))

	@property
	def cosine(self) -> float:
		norms = math.sqrt(self.squared_got) * math.sqrt(self.squared_exact)
		return min(self.product / norms, 1.0) if norms else float(self.squared_error == 0)


def _of_integers(got: np.ndarray, exact: np.ndarray, real: np.ndarray) -> tuple[Distance, np.ndarray]:
	axes = tuple(range(1, exact.ndim))
	differing, values = ((got != exact) & real).sum(axes), real.sum(axes)
	found = Distance(values=int(values.sum()), differing=int(differing.sum()))
	return found, differing / np.maximum(values, 1)


def _of_floats(got: np.ndarray, exact: np.ndarray, real: np.ndarray) -> tuple[Distance, np.ndarray]:
	axes = tuple(range(1, exact.ndim))
	got, exact = got.astype(np.float64), exact.astype(np.float64)
	finite_got, finite_exact = np.isfinite(got), np.isfinite(exact)
	usable, broken = real & finite_got & finite_exact, real & ~finite_got
	if broken.any():
		broken &= (got != exact) & ~(np.isnan(got) & np.isnan(exact))
	if not usable.all():
		got[~usable] = exact[~usable] = 0.0
	difference = np.abs(got - exact)
	squared_error = np.where(broken.any(axes), np.inf, np.square(difference).sum(axes))
	squared_exact = np.square(exact).sum(axes)
	found = Distance(
		float(squared_error.sum()),
		float(squared_exact.sum()),
		nonfinite=int(np.count_nonzero(~finite_got)),
		values=int(np.count_nonzero(usable)),
		broken=int(np.count_nonzero(broken)),
		exact_nonfinite=int(np.count_nonzero(real & ~finite_exact)),
		squared_got=float(np.vdot(got, got)),
		product=float(np.vdot(got, exact)),
		abs_error=float(difference.sum()),
		max_abs_error=float(difference.max(initial=0)),
		lowest=float(exact.min(initial=math.inf, where=usable)),
		highest=float(exact.max(initial=-math.inf, where=usable)),
	)
	return found, error_ratio(squared_error, squared_exact)


def is_discrete(array: np.ndarray) -> bool:
	return array.dtype.kind in "biuOUS"


def error_ratio(squared_error: Any, squared_reference: Any) -> Any:
	"""‖error‖ / ‖reference‖ from the two sums of squares; no error is 0 even against all zeros."""
	with np.errstate(divide="ignore", invalid="ignore"):
		return np.where(squared_error == 0, 0.0, np.sqrt(np.divide(squared_error, squared_reference)))


def masked(sizes: np.ndarray, masks: Sequence[float]) -> np.ndarray:
	"""Mark the magnitudes that are a mask's filling, to which a score may have been added."""
	found = np.zeros(sizes.shape, bool)
	for mask in masks:
		found |= np.abs(sizes - np.float32(mask)) <= np.float32(_MASK_TOLERANCE * mask)
	return found


def sum_of_squares(array: np.ndarray) -> float:
	flat = array.ravel()
	with np.errstate(all="ignore"):
		total = float(np.dot(flat, flat))
		if _TRUSTED_FROM < total < math.inf or not flat.any():
			return total
		return float(np.square(flat, dtype=np.float64).sum())


def as_floats(array: Any) -> np.ndarray:
	"""A tensor or a sequence of tensors, as numbers that can be subtracted."""
	if not isinstance(array, np.ndarray):
		return np.concatenate([np.empty(0, "f"), *(as_floats(a).ravel() for a in array or ())])
	if array.dtype.kind in "OUS":
		return np.empty(0, "f")
	return array if array.dtype == np.float64 else array.astype(np.float32, copy=False)
