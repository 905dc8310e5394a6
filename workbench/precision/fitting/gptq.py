"""GPTQ (Frantar et al., 2022): round a column at a time, and let the others make up its error."""

import numpy as np
import scipy.linalg

from workbench.precision.schemes.scheme import Scales

from .matrix import Matrix

#: This share of the mean is added to the diagonal, so that few samples still give an inverse.
_DAMPING = 0.01
#: So many columns are rounded before the later ones hear of it, in one product.
_STRETCH = 64


class Compensation:
	"""For one input: the order of its columns, and how each one's error is shared out."""

	def __init__(self, moments: np.ndarray) -> None:
		# The largest inputs go first, while there are most columns left to make up for them.
		self._order = np.argsort(-np.diag(moments), kind="stable")
		backwards = self._order[::-1]
		damped = moments[np.ix_(backwards, backwards)].astype(np.float64)
		damped[np.diag_indices_from(damped)] += _DAMPING * np.diag(damped).mean() or 1
		# This is the upper Cholesky factor of the inverse, with each row over its diagonal.
		lower = scipy.linalg.cholesky(damped, lower=True, overwrite_a=True)
		upper = scipy.linalg.lapack.dtrtri(lower, lower=True, overwrite_c=True)[0][::-1, ::-1]
		self._shares = (upper / np.diag(upper)[:, None]).astype(np.float32)

	def codes(self, matrix: Matrix, scales: Scales) -> np.ndarray:
		grid, shares, size = matrix.rounding.scheme.grid, self._shares, matrix.blocks.shape[2]
		columns, steps = matrix.weight.T[self._order], np.ascontiguousarray(scales.steps.T)
		codes = np.empty(columns.shape, grid.dtype.numpy())
		for start in range(0, len(columns), _STRETCH):
			end = min(start + _STRETCH, len(columns))
			errors = np.empty_like(columns[start:end])
			for done, at in enumerate(range(start, end)):
				wanted = columns[at] - shares[start:at, at] @ errors[:done]
				column = self._order[at]
				codes[column] = grid.codes(wanted / steps[column // size])
				errors[done] = wanted - grid.decode(codes[column]) * steps[column // size]
			columns[end:] -= shares[start:end, end:].T @ errors
		return codes.T
