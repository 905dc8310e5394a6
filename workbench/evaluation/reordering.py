"""Whether two outputs hold the same things in another order, as ties in TopK and NMS cause."""

import numpy as np

from workbench.data.distance import as_floats, is_discrete

#: Rows are matched in pairs, so only this many.
_MOST_ROWS = 1000
#: In the right order, this share of the error is left at most.
_LEFT = 0.05


def same_but_for_order(got: np.ndarray, expected: np.ndarray) -> bool:
	"""Of one sample. Indices swap along any axis, and what they pick swaps in whole rows."""
	if got.ndim == 0 or got.dtype == bool:
		return np.array_equal(got, expected)
	if is_discrete(expected) and any(
		np.array_equal(np.sort(got, axis), np.sort(expected, axis)) for axis in range(got.ndim)
	):
		return True
	return got.ndim == 2 and max(got.shape) <= _MOST_ROWS and _rows_match(got, expected)


def _rows_match(got: np.ndarray, expected: np.ndarray) -> bool:
	from scipy.optimize import linear_sum_assignment
	from scipy.spatial.distance import cdist

	squares = cdist(as_floats(got), as_floats(expected), "sqeuclidean")
	if got.shape[1] < 2 or not np.isfinite(squares).all():
		return False
	left = 0 if is_discrete(expected) else _LEFT**2 * squares.trace()
	return bool(squares[linear_sum_assignment(squares)].sum() <= left)
