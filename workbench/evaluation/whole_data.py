"""The batches joined again, as a user's function takes them."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from workbench.data import BySample, TensorLayout
from workbench.data.labels import joined
from workbench.errors import StudyError

from .pair import Pair

#: A user's `metric(output, reference) -> float`. It gets two arrays if the model has one output,
#: and otherwise two dicts of arrays.
Metric = Callable[[Any, Any], float]

LIMIT_BYTES = 2**30


class WholeData:
	"""The samples of some pairs. Each part is one array, or a list if its shapes differ."""

	def __init__(self, pairs: Sequence[Pair], parts: Sequence[str]) -> None:
		layout = pairs[0].batch.layout
		sources = {
			"outputs": ([pair.got for pair in pairs], layout.of_output),
			"reference": ([pair.expected for pair in pairs], layout.of_output),
			"inputs": ([pair.batch.inputs for pair in pairs], layout.of_input),
		}
		self.count = sum(pair.batch.count for pair in pairs)
		self._parts = {part: _Joined(*sources[part], bool(layout.batched)) for part in parts if part in sources}
		self._labels = None
		if "labels" in parts:
			self._labels = joined([np.asarray(pair.batch.labels) for pair in pairs])

	@property
	def can_be_drawn_from(self) -> bool:
		"""Whether every output has a row for each sample."""
		return not any(one.whole for part, one in self._parts.items() if part != "inputs")

	def arguments(self, rows: np.ndarray | None = None) -> dict[str, Any]:
		"""Copies, which the function may change."""
		rows = np.arange(self.count) if rows is None else rows
		found = {part: one.take(rows) for part, one in self._parts.items()}
		return found if self._labels is None else found | {"labels": self._labels[rows]}


class _Joined:
	def __init__(self, batches: list[BySample], layouts: Mapping[str, TensorLayout], batched: bool) -> None:
		self._layouts, self._one_feed = layouts, len(batches) == 1
		self._batched = batched
		self.whole = frozenset().union(*(one.whole for one in batches)) if batched else frozenset()
		self._arrays = {name: joined([one[name] for one in batches]) for name in batches[0]}

	def take(self, rows: np.ndarray) -> Any:
		found = {name: self._take(name, array, rows) for name, array in self._arrays.items()}
		return next(iter(found.values())) if len(found) == 1 else found

	def _take(self, name: str, array: np.ndarray, rows: np.ndarray) -> Any:
		if self._one_feed and (name in self.whole or not self._batched):
			return np.array(array[0])
		taken = array if name in self.whole else array[rows]
		if array.dtype == object or name in self.whole:
			return [np.array(one) for one in taken]
		return self._layouts[name].restore(taken) if name in self._layouts else taken


class Metrics:
	"""The user's columns, each over as much of the data as can be one array."""

	def __init__(self, metrics: Mapping[str, Metric]) -> None:
		self._metrics = metrics
		self._waiting: list[Pair] = []
		self._waiting_bytes = 0
		self._values: list[list[float]] = []
		self._counts: list[int] = []

	def add(self, pair: Pair) -> None:
		if not self._metrics:
			return
		if self._waiting and not self._joins(pair):
			self._call()
		self._waiting.append(pair)
		self._waiting_bytes += size_bytes(pair)

	def figures(self) -> dict[str, float]:
		if self._waiting:
			self._call()
		means = np.average(self._values, 0, self._counts) if self._counts else ()
		return dict(zip(self._metrics, map(float, means), strict=False))

	def notes(self) -> list[str]:
		note = (
			f"{', '.join(self._metrics)}: a mean over {len(self._counts):,} batches, as the "
			"outputs are too large or too unlike in shape for one array."
		)
		return [note] * (len(self._counts) > 1)

	def _joins(self, pair: Pair) -> bool:
		first = self._waiting[0]
		alike = all(
			not new.whole and all(a.shape[1:] == old[name].shape[1:] for name, a in new.items())
			for new, old in ((pair.got, first.got), (pair.expected, first.expected))
		)
		return alike and self._waiting_bytes + size_bytes(pair) <= LIMIT_BYTES

	def _call(self) -> None:
		data = WholeData(self._waiting, ("outputs", "reference"))
		self._waiting, self._waiting_bytes = [], 0
		self._counts.append(data.count)
		self._values.append([])
		for name, metric in self._metrics.items():
			try:
				self._values[-1].append(float(metric(*data.arguments().values())))
			except MemoryError:
				raise
			except Exception as error:
				raise StudyError(
					f"The metric {name!r} gave {type(error).__name__}: {error}. It is called as "
					"metric(output, reference), and must return one number."
				) from error


def size_bytes(pair: Pair) -> int:
	return sum(a.nbytes for side in (pair.got, pair.expected, pair.batch.feeds) for a in side.values())
