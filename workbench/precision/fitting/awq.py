"""AWQ (Lin et al., 2023): enlarge the weights of the large inputs, so that they round finer."""

from collections.abc import Sequence

import numpy as np

from workbench.precision.ranges import tidy_factors

from .matrix import Matrix, moments_after

_STRENGTHS = np.linspace(0, 0.9, 10)
#: So many rows of a weight tell the strengths apart.
_MOST_ROWS = 1024


def choose_factors(matrices: Sequence[Matrix], moments: np.ndarray) -> np.ndarray:
	"""What to multiply the input of these layers by, for the least error in their outputs."""
	sizes = np.sqrt(np.diag(moments))
	# A channel that was quiet on the samples need not be so on others, so none counts as small.
	sizes = np.maximum(sizes, np.median(sizes[sizes > 0]) if sizes.any() else 1)

	def cost(factors: np.ndarray) -> float:
		scaled, total = moments_after(factors, moments), 0.0
		for matrix in matrices:
			every = -(-len(matrix.weight) // _MOST_ROWS)
			part = Matrix(matrix.rounding, matrix.weight[::every]).divided(factors)
			errors = part.errors(part.scales()).reshape(part.weight.shape)
			total += every * float(np.vdot(errors @ scaled, errors))
		return total

	# No factor passes 1, so the input cannot come to overflow.
	return min((tidy_factors((sizes.min() / sizes) ** power) for power in _STRENGTHS), key=cost)
