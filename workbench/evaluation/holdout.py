"""The samples that a search sees, and those that confirm its result."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import pairwise

import numpy as np

from workbench.data import Batch, BySample

from .evaluation import Evaluation, Run
from .pair import Pair

_FEWEST_SEARCHED = 4


class Holdout:
	"""Positions count among the evaluation's samples."""

	def __init__(self, evaluation: Evaluation, calibrates: bool) -> None:
		self.source = evaluation
		#: Where rows mix, or an output has none, only whole batches can be told apart.
		self._by_row, starts = not evaluation.layout.mixing, [0]
		for batch, expected in evaluation.expected():
			self._by_row &= not expected.whole
			starts.append(starts[-1] + batch.count)
		if self._by_row:
			starts = list(range(len(evaluation.samples) + 1))
		units = [range(a, b) for a, b in pairwise(starts)]
		order = np.random.default_rng(evaluation.seed).permutation(len(units))
		self._units = [units[at] for at in order]
		self.searched: list[int] = []
		#: The evaluation to search with: its calibration leaves the unseen samples out.
		self.evaluation = evaluation
		#: The samples that stay in the calibration, and so cannot confirm anything.
		self._calibrating: set[int] = set()
		if calibrates:
			self._set_calibration_apart()

	@property
	def unseen(self) -> list[int]:
		seen = self._calibrating.union(self.searched)
		return [at for at in range(len(self.source.samples)) if at not in seen]

	@property
	def recalibrates(self) -> bool:
		return self.evaluation is not self.source

	def choose(self, affordable: float) -> None:
		"""Give the search as many samples as it can afford, and at most half."""
		wanted = min(max(affordable, _FEWEST_SEARCHED), len(self.source.samples) / 2)
		units = sorted(self._units, key=self._calibrating.isdisjoint)
		for unit in units[: max(len(units) - 1, 1)]:
			if len(self.searched) < wanted:
				self.searched += unit
		self.searched.sort()

	def reveal(self, position: int) -> bool:
		"""Let the search see one more sample, if others remain to confirm its result."""
		unit = next(unit for unit in self._units if position in unit)
		if len(unit) >= len(self.unseen):
			return False
		self.searched = sorted({*self.searched, *unit})
		return True

	def expected(self, positions: Collection[int], size: int) -> Iterator[tuple[Batch, BySample]]:
		"""These samples in batches of at most `size`, with the reference's outputs."""
		for _, expected, parts in self._parts(positions, size):
			yield from ((batch, expected.take(rows)) for batch, rows in parts)

	def pairs(self, positions: Collection[int], run: Run) -> Iterator[Pair]:
		"""These samples, as they come out of the study's own batches."""
		for whole, expected, parts in self._parts(positions, self.source.batch_size):
			got = run(whole) if parts else expected
			yield from (Pair(batch, got.take(rows), expected.take(rows)) for batch, rows in parts)

	def _parts(
		self, positions: Collection[int], size: int
	) -> Iterator[tuple[Batch, BySample, list[tuple[Batch, np.ndarray]]]]:
		wanted, start = set(positions), 0
		for batch, expected in self.source.expected():
			rows = np.array([row for row in range(batch.count) if start + row in wanted], int)
			parts = [(batch, np.arange(batch.count))] if len(rows) else []
			if self._by_row and len(rows):
				batches = list(self.source.samples.take(start + rows).batches(size))
				ends = np.cumsum([one.count for one in batches])
				parts = list(zip(batches, np.split(rows, ends[:-1]), strict=True))
			yield batch, expected, parts
			start += batch.count

	def _set_calibration_apart(self) -> None:
		"""If over half of the samples also calibrate, calibrate without the other half."""
		samples, calibration = self.source.samples, self.source.calibration
		digests, theirs = samples.digests(), calibration.digests()
		calibrating = set(theirs)
		if 2 * sum(digest in calibrating for digest in digests) > len(digests):
			later = self._units[max(len(self._units) // 2, 1) :]
			remaining = calibrating - {digests[at] for unit in later for at in unit}
			if remaining and remaining != calibrating:
				kept = calibration.take(at for at, one in enumerate(theirs) if one in remaining)
				self.evaluation, calibrating = replace(self.source, calibration=kept), remaining
		self._calibrating = {at for at, digest in enumerate(digests) if digest in calibrating}
