"""The first samples of a tensor, kept within a size limit."""

import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import takewhile

import numpy as np

from workbench.data import Batch, BySample

KEPT_INPUT_BYTES = 16 * 2**20
_WORTH_MOVING_BYTES = 2**22


@dataclass
class KeptTensor:
	#: One array for each batch, with the samples first. Their shapes may differ.
	batches: list[np.ndarray] = field(default_factory=list)
	#: False where there is no sample axis: each batch's array then counts as one sample.
	batched: bool = True
	#: False if later samples were left out for lack of room.
	complete: bool = True
	#: For each batch of an output: what is not padding, as a mask that broadcasts, or else None.
	real: list[np.ndarray | None] = field(default_factory=list)
	#: The measured samples that each batch stands for. Empty in a study that was saved without.
	counts: list[int] = field(default_factory=list)

	def __len__(self) -> int:
		return sum(map(len, self.batches)) if self.batched else len(self.batches)

	def samples(self) -> list[np.ndarray]:
		"""Each sample's values, without a sample axis."""
		if not self.batched:
			return self.batches
		return [batch[row, ...] for batch in self.batches for row in range(len(batch))]

	def by_position(self) -> dict[int, np.ndarray]:
		"""By position among the measured samples. With no sample axis, a batch's share an array."""
		return dict(self._each(self.batches))

	def real_by_position(self) -> dict[int, np.ndarray]:
		return dict(self._each(self.real))

	def at(self, position: int) -> np.ndarray | None:
		return dict(self._each(self.batches, position)).get(position)

	def real_at(self, position: int) -> np.ndarray | None:
		return dict(self._each(self.real, position)).get(position)

	def _each(self, arrays: Sequence[np.ndarray | None], only: int | None = None) -> Iterator[tuple[int, np.ndarray]]:
		end = 0
		for at, (batch, array) in enumerate(zip(self.batches, arrays, strict=False)):
			start = end
			end += len(batch) if self.batched else self.counts[at] if self.counts else 1
			if array is None or not (only is None or start <= only < end):
				continue
			spread = np.broadcast_to(array, batch.shape)
			for position in range(start, end) if only is None else [only]:
				yield position, spread[position - start, ...] if self.batched else array

	def whole(self) -> np.ndarray:
		"""All samples as one array; an array of arrays if their shapes differ."""
		if len(self.batches) == 1:
			return self.batches[0].copy()
		samples = self.samples()
		if len({sample.shape for sample in samples}) == 1:
			return np.concatenate(self.batches) if self.batched else np.stack(samples)
		ragged = np.empty(len(samples), object)
		for index, sample in enumerate(samples):
			ragged[index] = sample.copy()
		return ragged


class Keeper:
	"""Collects batches until `limit_bytes` is reached. The first sample is always kept."""

	def __init__(self, limit_bytes: int) -> None:
		self.tensors: dict[str, KeptTensor] = {}
		self.full = False
		#: The samples so far.
		self.count = 0
		self._room = limit_bytes

	def add(self, batch: Batch, arrays: BySample) -> None:
		if self.full:
			return
		size = sum(array.nbytes for array in arrays.values())
		count = batch.count
		if size > self._room:
			count = max(batch.count * self._room // size, 0 if self.tensors else 1)
			self.full = True
		for name, array in arrays.items():
			batched, real = name not in arrays.whole, batch.real(name, array)
			tensor = self.tensors.setdefault(name, KeptTensor())
			tensor.batched &= batched
			tensor.complete = not self.full
			if count:
				tensor.batches.append(np.array(array[:count] if batched else array[0]))
				tensor.real.append(real[:count] if batched and real is not None else None)
				tensor.counts.append(count if batched else batch.count)
		self._room -= size
		self.count += count


def move_to_disk(tensors: Iterable[KeptTensor]) -> None:
	"""Swap large arrays for maps of a nameless file, so that memory does not grow with the data."""
	for tensor in tensors:
		# Those that are mapped already come first, and are read-only.
		moved = sum(1 for _ in takewhile(lambda batch: not batch.flags.writeable, tensor.batches))
		held = tensor.batches[moved:]
		sizes = [batch.nbytes for batch in held]
		if sum(sizes) < _WORTH_MOVING_BYTES:
			continue
		# On a full disk they simply stay in memory.
		with suppress(OSError), tempfile.TemporaryFile() as file:
			for batch in held:
				file.write(batch.tobytes())
			file.flush()
			parts = np.split(np.asarray(np.memmap(file, mode="r")), np.cumsum(sizes)[:-1])
			tensor.batches[moved:] = [
				part.view(batch.dtype).reshape(batch.shape) for part, batch in zip(parts, held, strict=True)
			]
