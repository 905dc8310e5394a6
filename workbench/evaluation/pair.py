"""One batch, with a variant's outputs and the reference's."""

from dataclasses import dataclass, field

import numpy as np

from workbench.data import Batch, BySample
from workbench.data.distance import Distance


@dataclass(frozen=True)
class Pair:
	batch: Batch
	got: BySample
	expected: BySample
	_distances: dict[str, tuple[Distance, np.ndarray]] = field(default_factory=dict, init=False, repr=False)

	@property
	def identical(self) -> bool:
		"""True when the reference is scored against itself."""
		return self.got is self.expected

	def real(self, output: str) -> np.ndarray | None:
		"""What is not padding in this output, as a mask that broadcasts; None if all of it is."""
		return self.batch.real(output, self.expected[output])

	def real_along(self, output: str, axis: int) -> np.ndarray:
		"""`real` for each answer, where the values along `axis` make one."""
		shape, real = self.expected[output].shape, self.real(output)
		others = shape[:axis] + shape[axis:][1:]
		return np.broadcast_to(True if real is None else real.any(axis), others)

	def samples(self, output: str) -> np.ndarray:
		"""Each row's position in the user's data. A whole batch goes by its first sample."""
		return self.batch.indices[: len(self.expected[output])]

	def distance(self, output: str) -> tuple[Distance, np.ndarray]:
		"""With each sample's error. The shapes must agree."""
		if output not in self._distances:
			sides = self.got[output], self.expected[output]
			self._distances[output] = Distance.in_detail(*sides, self.real(output))
		return self._distances[output]

	def errors(self, output: str) -> np.ndarray:
		"""Each sample's. Where the output has no sample axis, all have the same."""
		found = np.inf if self.differs_in_shape(output) else self.distance(output)[1]
		return np.broadcast_to(found, self.batch.count)

	def differs_in_shape(self, output: str) -> bool:
		return self.got[output].shape != self.expected[output].shape
