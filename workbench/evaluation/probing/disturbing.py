"""Change a part of an input, and see where the outputs move."""

from collections.abc import Callable

import numpy as np

from workbench.data.distance import as_floats
from workbench.models import Arrays

RunFeeds = Callable[[Arrays], Arrays]
#: Movement below this share of the largest is rounding.
_NOTICEABLE = 1e-3


def along(axis: int, part: slice) -> tuple[slice, ...]:
	return (*[slice(None)] * axis, part)


def disturbed(array: np.ndarray, where: tuple[slice, ...]) -> np.ndarray | None:
	"""With other values there that the model can take; None if there are none to be had."""
	found = array.copy()
	if not found[where].size or array.dtype == bool or not np.isfinite(array).all():
		return None
	if array.dtype.kind in "iu":
		low, high = int(array.min()), int(array.max())
		low = low if high - low > 1 else 0
		if high - low < 2:  # a mask or a token type
			return None
		found[where] = (array[where].astype(np.int64) - low + 1) % (high - low + 1) + low
	else:
		values = as_floats(array)
		noise = np.random.default_rng(0).random(found[where].shape)
		found[where] = values[where] + noise * (values.std() or 1)
	return found


def movement(before: np.ndarray, after: np.ndarray) -> np.ndarray | None:
	"""How far each value moved; None if the shape did."""
	if before.shape != after.shape:
		return None
	with np.errstate(all="ignore"):
		return np.nan_to_num(np.abs(as_floats(after) - as_floats(before)), posinf=0)


def moved_outside(moved: np.ndarray, axis: int, part: slice) -> float:
	"""The largest movement outside this part of an axis; 0 if it is only rounding."""
	rest = moved.copy()
	rest[along(axis, part)] = 0
	largest = float(rest.max(initial=0))
	return largest if largest > _NOTICEABLE * moved.max(initial=0) else 0.0
