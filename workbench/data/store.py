"""The files behind `Samples`: one for each input, holding its samples end to end."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import xxhash

from workbench import cache
from workbench.errors import DataError, FileError
from workbench.files import Scratch
from workbench.models import Arrays

from .layout import Layout

MAX_SAMPLES = 1_000_000
MAX_BYTES = 32 * 2**30


@dataclass(frozen=True)
class _Run:
	"""Consecutive samples that can share a batch."""

	#: By input: the shape of one sample, or of the whole array where it is shared.
	shapes: tuple[tuple[int, ...], ...]
	shared_digest: str


class Store:
	def __init__(self, layout: Layout) -> None:
		self.layout = layout
		self.count = 0
		self._scratch = Scratch()
		self._runs: list[_Run] = []
		self._starts: list[int] = []
		self._offsets: list[tuple[int, ...]] = []
		self._sizes = [0] * len(layout.inputs)
		self.fingerprint = ""
		#: The first sample of each batch that the user gave.
		self.given_starts: list[int] = []

	def append(self, feeds: Arrays) -> None:
		"""Add a feed that has the model's types and shapes."""
		batched = self.layout.batched
		feeds = feeds | {name: np.moveaxis(feeds[name], at, 0) for name, at in batched.items()}
		arrays = [feeds[spec.name] for spec in self.layout.inputs]
		is_batched = [spec.name in batched for spec in self.layout.inputs]
		count = next((len(feeds[name]) for name in batched), 1)
		check_amount(self.count + count, sum(self._sizes) + sum(a.nbytes for a in arrays))
		shared = xxhash.xxh3_128()
		for name in sorted(set(feeds) - set(batched)):
			shared.update(_bytes(feeds[name]))
		shapes = tuple(a.shape[1:] if b else a.shape for a, b in zip(arrays, is_batched, strict=True))
		run = _Run(shapes, shared.hexdigest())
		begins = not self._runs or run != self._runs[-1]
		if begins:
			self._runs.append(run)
			self._starts.append(self.count)
			self._offsets.append(tuple(self._sizes))
		for position, array in enumerate(arrays):
			if begins or is_batched[position]:
				self._write(position, array)
		self.count += count

	def close(self) -> None:
		"""Take the fingerprint, once the last feed is in."""
		digests = [cache.file_digest(self._file(at)) for at in range(len(self._sizes))]
		types = [(spec.name, spec.dtype.name) for spec in self.layout.inputs]
		self.fingerprint = cache.fingerprint(types, self._runs, self._starts, self.count, *digests)

	def alike(self, indices: np.ndarray) -> Iterator[np.ndarray]:
		"""Cut `indices` wherever two neighbours cannot share a batch."""
		kinds: dict[_Run, int] = {}
		kind_of_run = np.array([kinds.setdefault(run, len(kinds)) for run in self._runs])
		cuts = np.flatnonzero(np.diff(kind_of_run[self._run_of(indices)])) + 1
		yield from np.split(indices, cuts)

	def read(self, indices: np.ndarray) -> Arrays:
		"""The feed of samples that are alike. Reading, not mapping, keeps memory flat."""
		runs = self._run_of(indices)
		feeds = {}
		for position, spec in enumerate(self.layout.inputs):
			shape = self._runs[runs[0]].shapes[position]
			size = math.prod(shape) * spec.dtype.itemsize
			batched = spec.name in self.layout.batched
			rows = np.empty((len(indices) if batched else 1, size), np.uint8)
			with self._file(position).open("rb") as content:
				for row, index, run in zip(rows, indices, runs, strict=False):
					within = int(index) - self._starts[run] if batched else 0
					content.seek(self._offsets[run][position] + within * size)
					content.readinto(row)
			full_shape = (len(rows), *shape) if batched else shape
			array = rows.reshape(-1).view(spec.dtype).reshape(full_shape)
			axis = self.layout.batched.get(spec.name)
			feeds[spec.name] = np.ascontiguousarray(np.moveaxis(array, 0, axis)) if axis else array
		return feeds

	def _run_of(self, indices: np.ndarray) -> np.ndarray:
		return np.searchsorted(self._starts, indices, side="right") - 1

	def _file(self, position: int) -> Path:
		return self._scratch.path / f"input-{position}.bin"

	def _write(self, position: int, array: np.ndarray) -> None:
		try:
			with self._file(position).open("ab") as content:
				content.write(_bytes(array))
		except OSError as error:
			raise FileError(
				f"Cannot keep a copy of the data in '{self._scratch.path}': {error.strerror}. "
				"Free some space, or set TMPDIR to another folder."
			) from error
		self._sizes[position] += array.nbytes


def check_amount(samples: int, size_bytes: int) -> None:
	if samples > MAX_SAMPLES or size_bytes > MAX_BYTES:
		raise DataError(
			f"The data comes to {samples:,} samples and {size_bytes / 2**30:,.1f} GiB or more; the "
			f"limits are {MAX_SAMPLES:,} samples and {MAX_BYTES // 2**30} GiB. "
			"Pass a part of it: a few hundred samples measure an error well."
		)


def _bytes(array: np.ndarray) -> memoryview:
	return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
