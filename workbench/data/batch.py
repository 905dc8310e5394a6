"""One feed, and which of its positions are real."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from workbench.models import Arrays


@dataclass(frozen=True, eq=False)
class Batch:
    feeds: Arrays
    #: The number of real samples.
    count: int
    #: The length of the batch axis as fed: above `count` where a fixed batch was filled by
    #: repeating, and None where the whole feed is one sample.
    rows: int | None
    #: (rows, tokens), true at real tokens, if an input is a padding mask.
    mask: np.ndarray | None = None
    #: Whether the model takes any number of tokens, so that no fixed axis can be theirs.
    dynamic_tokens: bool = False

    def trim(self, array: np.ndarray) -> np.ndarray:
        """Drop the filler rows from an output."""
        return array[: self.count] if array.ndim and len(array) == self.rows else array

    def valid(
        self, array: np.ndarray, declared: Sequence[object] | None = None
    ) -> np.ndarray | None:
        """Mark the positions that are neither filler nor padding; None if all of them are.

        The result broadcasts to `array`, which may be trimmed. `declared` is the tensor's shape
        in the graph: it tells 12 heads or 12 classes from 12 tokens.
        """
        shape = array.shape
        if not shape or not self.rows or 0 in shape:
            return None
        rows = self.count if shape[0] == self.count else self.rows
        if shape[0] % rows:
            return None
        folded = shape[0] // rows  # heads or tokens may be folded into the first axis
        real = np.repeat(np.arange(rows) < self.count, folded)
        valid = real.reshape(-1, *[1] * (len(shape) - 1))
        if self.mask is not None:
            mask = self.mask[:rows]
            axes = self._token_axes(shape, declared, mask.shape[1], folded > 1)
            for axis in axes:
                sizes = [size if at in (0, axis) else 1 for at, size in enumerate(shape)]
                valid = valid & np.repeat(mask, folded, axis=0).reshape(sizes)
            if not axes and folded == mask.shape[1]:
                valid = valid & mask.reshape(valid.shape)
        return None if valid.all() else valid

    def _token_axes(
        self, shape: tuple[int, ...], declared: Sequence[object] | None, tokens: int, folded: bool
    ) -> list[int]:
        axes = [axis for axis in range(1, len(shape)) if shape[axis] == tokens]
        if self.dynamic_tokens and declared is not None and len(declared) == len(shape):
            return [axis for axis in axes if not isinstance(declared[axis], int)]
        if folded:  # (rows × heads, tokens, ...), or else (rows × tokens, width)
            return axes if len(shape) > 2 else []
        if len(shape) == 4 and 2 in axes:  # (rows, heads, queries, keys or width)
            return [axis for axis in axes if axis > 1]
        return axes[:1]
