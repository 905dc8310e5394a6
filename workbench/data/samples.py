"""Samples on disk, read one batch at a time."""

import math
import operator
import pickle
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from workbench import cache
from workbench.errors import DataError
from workbench.models import Arrays
from workbench.models.shapes import ShapeLike

from .batch import Batch
from .conform import resolve_shapes
from .labels import Labels
from .layout import LENGTHS, Layout, mask_values
from .store import Store

#: With fewer samples than this, too few would be left to calibrate on or to measure.
MIN_TO_SPLIT = 128


@dataclass(frozen=True)
class Glimpse:
	"""A sample as the user gave it."""

	#: Its file's name, or its row.
	source: str
	#: Its text, or a recording's length.
	text: str = ""
	#: A small PNG.
	picture: bytes | None = None
	label: str = ""


@dataclass(frozen=True, eq=False, repr=False)
class Samples:
	"""A snapshot of data that fits a model. It pickles by path."""

	store: Store
	#: The position of each sample in the user's data.
	indices: np.ndarray
	layout: Layout
	all_labels: Labels | None = None
	class_names: tuple[str, ...] | None = None
	synthetic: bool = False
	notes: tuple[str, ...] = ()
	#: Of the first samples in the user's data, unless it came as arrays.
	glimpses: tuple[Glimpse, ...] = ()

	def __len__(self) -> int:
		return len(self.indices)

	def __repr__(self) -> str:
		kind = "synthetic " if self.synthetic else "labelled " if self.all_labels else ""
		lines = [f"{len(self):,} {kind}samples for {', '.join(map(repr, self.layout.inputs))}"]
		return "\n".join([*lines, *(f"  note {note}" for note in self.notes)])

	@property
	def labels(self) -> np.ndarray | None:
		return self.all_labels.take(self.indices) if self.all_labels else None

	@property
	def fingerprint(self) -> str:
		"""The same for the same samples and layout, however they were batched or stored."""
		return cache.fingerprint(self.store.fingerprint, self.indices.tobytes(), self.layout)

	@property
	def labels_fingerprint(self) -> str:
		if self.all_labels is None:
			return ""
		parts = np.array_split(self.indices, 1 + self.all_labels.nbytes // 2**22)
		digests = [cache.fingerprint(pickle.dumps(self.all_labels.take(part))) for part in parts]
		return cache.fingerprint(self.all_labels.given, digests)

	def digests(self) -> list[str]:
		"""One for each sample, by which it is known in other data."""
		return [
			cache.fingerprint(*(array.tobytes() for array in batch.inputs.take(rows).values()))
			for batch in self.batches()
			for rows in (slice(row, row + 1) for row in range(batch.count))
		]

	def take(self, positions: Iterable[int] | slice) -> "Samples":
		at = positions if isinstance(positions, slice) else np.fromiter(positions, np.int64)
		return replace(self, indices=self.indices[at])

	def as_given(self) -> Iterator[Arrays]:
		"""The feeds, cut where the user's batches were."""
		ends = np.searchsorted(self.indices, self.store.given_starts[1:])
		for part in np.split(self.indices, ends):
			yield from map(self.store.read, self.store.alike(part) if len(part) else ())

	def batches(self, size: int = 32) -> Iterator[Batch]:
		"""Every sample once, in order. A batch ends early where the shape changes."""
		size = self.layout.fixed_batch or size
		for indices in self.store.alike(self.indices):
			step = size if self.layout.batched else 1
			for start in range(0, len(indices), step):
				yield self._batch(indices[start : start + step])

	def feeds_at(self, batch: int | None = None, shapes: Mapping[str, ShapeLike] | ShapeLike | None = None) -> Arrays:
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
				feeds[name] = _resized(array, wanted[name])
		for name, sense in self.layout.masks.items():
			# Padding that was cut or repeated would no longer lie at one end.
			length = _sequence_length(self.layout, name, feeds)
			if length != _sequence_length(self.layout, name, first.feeds):
				feeds[name] = np.empty_like(feeds[name])
				feeds[name][...] = mask_values(sense, np.ones((1, length), bool)).flat[0]
		return feeds

	def _batch(self, indices: np.ndarray) -> Batch:
		rows = (self.layout.fixed_batch or len(indices)) if self.layout.batched else None
		feeds = self.store.read(np.resize(indices, rows or 1))
		labels = self.all_labels.take(indices) if self.all_labels else None
		return Batch(feeds, self.layout, indices, rows, labels)


def split_calibration(samples: Samples, seed: int = 0) -> tuple[Samples, Samples, str]:
	"""The samples to calibrate on, those to measure on, and a note that says which is which."""
	count = len(samples)
	if count < MIN_TO_SPLIT:
		return samples, samples, same_samples_note(count)
	order = np.random.default_rng(seed).permutation(count)
	calibration, measured = (samples.take(np.sort(part)) for part in np.split(order, [count // 4]))
	note = (
		f"{len(calibration):,} of the {count:,} samples calibrate, and every variant is measured "
		f"on the other {len(measured):,}."
	)
	return calibration, measured, note


def same_samples_note(count: int) -> str:
	return (
		f"The same {count} samples calibrate and are measured, which flatters the quantized "
		f"variants. Give `compare` a `calibration=`, or at least {MIN_TO_SPLIT} samples."
	)


def _whole_number(batch: int) -> int:
	if not hasattr(batch, "__index__") or operator.index(batch) < 1:
		raise DataError(f"A batch size is a whole number from 1 up, not {batch!r}.")
	return operator.index(batch)


def _sequence_length(layout: Layout, mask: str, feeds: Arrays) -> int:
	if layout.masks[mask] != LENGTHS:
		return feeds[mask].shape[1 - layout.batched[mask]]
	tensors = layout.of_input.values()
	lengths = (feeds[one.name].shape[at] for one in tensors for at, by in one.masked if by == mask)
	return next(lengths, 0)


def _resized(array: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
	if array.shape == shape:
		return array
	if array.size == 0 or math.prod(shape) == 0:
		return np.zeros(shape, array.dtype)
	if array.ndim != len(shape):
		return np.resize(array, shape)
	# Cut before repeating, so that no step is larger than the result.
	array = array[tuple(slice(size) for size in shape)]
	missing = [(0, size - held) for size, held in zip(shape, array.shape, strict=True)]
	return np.ascontiguousarray(np.pad(array, missing, mode="wrap"))
