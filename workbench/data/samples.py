"""Samples on disk, read one batch at a time."""

import math
import operator
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from workbench import cache
from workbench.data.batch import Batch
from workbench.data.conform import resolve_shapes
from workbench.data.layout import Layout, is_mask, marks_padding
from workbench.data.store import Store
from workbench.errors import DataError
from workbench.models import Arrays
from workbench.models.shapes import ShapeLike

#: With fewer samples than this, too few would be left to calibrate on or to measure.
MIN_TO_SPLIT = 128


@dataclass(frozen=True, eq=False, repr=False)
class Samples:
    """A snapshot of data that fits a model. It pickles by path."""

    store: Store
    #: The position of each sample in the user's data.
    indices: np.ndarray
    labels: np.ndarray | None = None
    class_names: tuple[str, ...] | None = None
    synthetic: bool = False
    notes: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.indices)

    def __repr__(self) -> str:
        kind = "synthetic " if self.synthetic else "labelled " if self.labels is not None else ""
        lines = [f"{len(self):,} {kind}samples for {', '.join(map(repr, self.layout.inputs))}"]
        return "\n".join([*lines, *(f"  note {note}" for note in self.notes)])

    @property
    def layout(self) -> Layout:
        return self.store.layout

    @property
    def fingerprint(self) -> str:
        """The same for the same samples and labels, however they were batched or stored."""
        labels = None if self.labels is None else self.labels.tobytes()
        return cache.fingerprint(self.store.fingerprint, self.indices.tobytes(), labels)

    def take(self, positions: Iterable[int] | slice) -> "Samples":
        at = positions if isinstance(positions, slice) else np.fromiter(positions, np.int64)
        labels = None if self.labels is None else self.labels[at]
        return replace(self, indices=self.indices[at], labels=labels)

    def batches(self, size: int = 32) -> Iterator[Batch]:
        """Every sample once, in order. A batch ends early where the shape changes."""
        size = self.layout.fixed_batch or size
        for indices in self.store.alike(self.indices):
            step = size if self.layout.batched else 1
            for start in range(0, len(indices), step):
                yield self._batch(indices[start : start + step])

    def feeds_at(
        self, batch: int | None = None, shapes: Mapping[str, ShapeLike] | ShapeLike | None = None
    ) -> Arrays:
        """Valid inputs of the given size, made by cutting or repeating the first samples.

        A shape given for one input also sets the axes of the same name in the others.
        """
        first = next(self.batches(_whole_number(batch) if batch is not None else 32))
        wanted = resolve_shapes(self.layout, first.feeds, batch, shapes)
        feeds = {}
        for name, array in first.feeds.items():
            if name in self.layout.shape_tensors:
                feeds[name] = np.array(wanted[name], array.dtype).reshape(array.shape)
            else:
                feeds[name] = _resized(name, array, wanted[name])
        return feeds

    def _batch(self, indices: np.ndarray) -> Batch:
        if not self.layout.batched:
            return Batch(self.store.read(indices), 1, None)
        rows = self.layout.fixed_batch or len(indices)
        feeds = self.store.read(np.resize(indices, rows))
        name = self.layout.mask
        if name is None or not np.isin(feeds[name], (0, 1)).all():
            return Batch(feeds, len(indices), rows)
        mask = feeds[name].astype(bool) ^ marks_padding(name)
        declared = next(spec.shape for spec in self.layout.inputs if spec.name == name) or (0, 0)
        return Batch(feeds, len(indices), rows, mask, isinstance(declared[1], str))


def split_calibration(samples: Samples, seed: int = 0) -> tuple[Samples, Samples, str]:
    """The samples to calibrate on, those to measure on, and a note that says which is which."""
    count = len(samples)
    if count < MIN_TO_SPLIT:
        note = (
            f"The same {count} samples calibrate and are measured, which flatters the quantized "
            f"variants. Pass `calibration=`, or at least {MIN_TO_SPLIT} samples."
        )
        return samples, samples, note
    order = np.random.default_rng(seed).permutation(count)
    calibration, measured = (samples.take(np.sort(part)) for part in np.split(order, [count // 4]))
    note = (
        f"{len(calibration):,} of the {count:,} samples calibrate, and every variant is measured "
        f"on the other {len(measured):,}."
    )
    return calibration, measured, note


def _whole_number(batch: int) -> int:
    if not hasattr(batch, "__index__") or operator.index(batch) < 1:
        raise DataError(f"A batch size is a whole number from 1 up, not {batch!r}.")
    return operator.index(batch)


def _resized(name: str, array: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    if array.shape == shape:
        return array
    if array.size == 0 or math.prod(shape) == 0:
        return np.zeros(shape, array.dtype)
    if is_mask(name) and array.ndim == 2 and array.shape[1:] != shape[1:]:
        # Padding that was cut or repeated would no longer lie at one end.
        real = 0 if marks_padding(name) or array.min() < 0 else 1
        return np.full(shape, real, array.dtype)
    if array.ndim != len(shape):
        return np.resize(array, shape)
    # Cut before repeating, so that no step is larger than the result.
    array = array[tuple(slice(size) for size in shape)]
    missing = [(0, size - held) for size, held in zip(shape, array.shape, strict=True)]
    return np.ascontiguousarray(np.pad(array, missing, mode="wrap"))
