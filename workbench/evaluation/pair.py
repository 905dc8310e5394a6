"""One batch, with a variant's outputs and the reference's."""

from dataclasses import dataclass

import numpy as np

from workbench.data import Batch, BySample


@dataclass(frozen=True)
class Pair:
    batch: Batch
    got: BySample
    expected: BySample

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

    def differs_in_shape(self, output: str) -> bool:
        return self.got[output].shape != self.expected[output].shape
