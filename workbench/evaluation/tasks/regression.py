"""Quantities, each held against how much it varies in the data."""

import math
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from workbench.data import Batch, BySample
from workbench.data.distance import as_floats, is_discrete
from workbench.evaluation import intervals
from workbench.evaluation.look import Look
from workbench.evaluation.pair import Pair

from .clues import shaped_like_an_input
from .judge import (
	GUESS,
	LIKELY,
	SURE,
	Clue,
	Judge,
	Outcome,
	Tally,
	are_whole,
	same_but_for_ones,
	stacked_labels,
)

_MOST_COLUMNS = 1024
#: The deviation of fewer values than this may be small by chance.
_FEW_VALUES = 8
#: A column that varies by less than this share of its size is constant but for rounding.
_CONSTANT = 1e-6
_PIECE_VALUES = 2**18


@dataclass
class Moments:
	"""Of each column's finite values."""

	count: Any = 0
	mean: Any = 0.0
	squares: Any = 0.0
	lowest: float = math.inf
	highest: float = -math.inf

	def add(self, values: np.ndarray, real: np.ndarray) -> None:
		"""Both are (rows, columns)."""
		real = real & np.isfinite(values)
		count = real.sum(0)
		mean = values.sum(0, np.float64, where=real) / np.maximum(count, 1)
		share, step = count / np.maximum(self.count + count, 1), mean - self.mean
		squares = np.square(values - mean, where=real, out=np.zeros(values.shape)).sum(0)
		self.squares = self.squares + squares + step**2 * self.count * share
		self.mean, self.count = self.mean + step * share, self.count + count
		self.lowest = float(values.min(initial=self.lowest, where=real))
		self.highest = float(values.max(initial=self.highest, where=real))

	def deviation(self) -> np.ndarray:
		"""Zero where the values are constant."""
		found = np.sqrt(self.squares / np.maximum(self.count, 1))
		return np.where(found > _CONSTANT * np.abs(self.mean), found, 0)


@dataclass(kw_only=True)
class Regression(Judge):
	name = "regression"
	harm_is = "the worst column's RMS error over its deviation"
	score_is = "RMS error"
	is_share = False
	stepwise = False
	surveys = True

	#: The axis of the columns; None if all values count as one column.
	axis: int | None = None
	by_column: Moments = field(default_factory=Moments)
	pooled: Moments = field(default_factory=Moments)

	@classmethod
	def reading(cls, look: Look, output: str) -> Self:
		values, tensor = look.outputs[output], look.layout.of_output[output]
		sequences = {tensor.moved(axis) for axis in tensor.sequence_axes}
		others = [axis for axis in range(1, values.ndim) if axis not in sequences]
		axis = (others[0] if values.ndim > 3 else others[-1]) if others else None
		if axis and values.shape[axis] > _MOST_COLUMNS:
			axis = None
		return cls(outputs=(output,), axis=axis)

	def clue(self, look: Look) -> Clue | None:
		values = look.outputs[self.output]
		if is_discrete(values):
			return None
		if look.built_as("regression"):
			return Clue(SURE + 0.5, "the model's config says so")
		if look.built_as("SequenceClassification") and values[0].size == 1:
			return Clue(SURE + 0.5, "transformers takes a single label for a quantity")
		if self.fits_labels(look):
			whole = are_whole(stacked_labels(look.batch))
			return Clue(LIKELY if whole else SURE, "the labels are numbers of its shape")
		if values.ndim == 2 and values.shape[1] > 1 and np.isfinite(values).all():
			values = as_floats(values)
			sizes = np.abs(values).mean(0)
			if abs(values.mean()) > 20 * values.std() or sizes.max() > 30 * sizes.min() > 0:
				return Clue(GUESS + 0.5, "its columns are too large or too unlike for class scores")
			if shaped_like_an_input(look, self.output):
				return Clue(GUESS + 0.5, "it has the shape of an input")
		return Clue(GUESS - 0.5, "nothing marks it as anything else")

	def survey(self, batch: Batch, expected: BySample) -> None:
		values = expected[self.output]
		if self.axis and np.size(self.by_column.count) not in (1, values.shape[self.axis]):
			self.axis = None
		for piece, real in self._pieces([values], batch.real(self.output, values)):
			self.pooled.add(piece.reshape(-1, 1), real.reshape(-1, 1))
			if self.axis:
				self.by_column.add(*(one.reshape(-1, one.shape[-1]) for one in (piece, real)))

	def targets(self, batch: Batch, expected: BySample) -> np.ndarray:
		labels, shape = stacked_labels(batch), expected[self.output].shape
		if not same_but_for_ones(labels.shape, shape):
			raise self.misfit(batch, f"numbers of shape {shape[1:]}")
		return labels.reshape(shape)

	def add(self, pair: Pair, tally: Tally) -> None:
		sides = [pair.expected[self.output], pair.got[self.output]]
		if self.labelled:
			sides.append(self.targets(pair.batch, pair.expected))
		errors, scale = [np.empty(0)], self.scale()
		for before, after, *labels, real in self._pieces(sides, pair.real(self.output)):
			squares, counts = _squared_errors(after, before, real)
			tally.count(squares=squares / scale**2, counts=counts)
			errors.append(np.sqrt(squares / np.maximum(counts, 1) / scale**2).max(1))
			for target in labels:
				squares, counts = _squared_errors(after, target, real)
				tally.count(missed=squares.sum(), known=counts.sum())
		if tally.detailed:
			self._show(pair, tally, np.concatenate(errors))

	def outcome(self, tally: Tally) -> Outcome:
		counts = tally["counts"]
		harm = intervals.mean(tally["squares"], counts).mapped(math.sqrt)
		return Outcome(harm, len(counts), harm.value, math.sqrt(tally.ratio("missed", "known")))

	def scale(self) -> np.ndarray:
		"""What each column's error is measured in. A constant goes by its size."""
		overall = self.pooled.deviation()
		moments = self.by_column if self.axis else self.pooled
		own = moments.deviation()
		own = np.where((moments.count < _FEW_VALUES) & (own > 0), np.maximum(own, overall), own)
		for fallback in (np.abs(moments.mean), overall, 1.0):
			own = np.where(own > 0, own, fallback)
		return np.atleast_1d(own)

	def _show(self, pair: Pair, tally: Tally, errors: np.ndarray) -> None:
		"""A sample has changed if it is over the budget by itself."""
		real = pair.real(self.output)

		def change(row: int) -> dict[str, Any]:
			before, after = (as_floats(s[self.output][row, ...]) for s in (pair.expected, pair.got))
			scale = self.scale().reshape(-1, *[1] * (before.ndim - (self.axis or before.ndim)))
			with np.errstate(all="ignore"):
				off = np.nan_to_num(np.abs(after - before) / scale, nan=np.inf, posinf=np.inf)
			counted = np.isfinite(before) & (True if real is None else real[row])
			at = int(np.argmax(np.where(counted, off, -1)))
			found = {"sample": pair.samples(self.output)[row], "before": before.flat[at]}
			return found | {"after": after.flat[at], "position": at, "harm": errors[row]}

		rows = np.flatnonzero(errors > self.budget)
		tally.changed(len(rows), map(change, rows.tolist()))

	def _pieces(self, sides: list[np.ndarray], real: np.ndarray | None) -> Any:
		"""The sides and what is real in them, as (samples, values, columns), a few at a time."""
		shape = sides[0].shape
		if 0 in shape:
			return
		step = max(_PIECE_VALUES // math.prod(shape[1:]), 1)
		sides = [*sides, np.broadcast_to(True if real is None else real, shape)]
		for start in range(0, shape[0], step):
			parts = [side[start : start + step] for side in sides]
			parts = [np.moveaxis(p, self.axis, -1) if self.axis else p[..., None] for p in parts]
			*values, marks = (part.reshape(len(part), -1, part.shape[-1]) for part in parts)
			yield [*map(as_floats, values), marks]


def _squared_errors(got: np.ndarray, exact: np.ndarray, real: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
	"""Their sums and counts, by sample and column."""
	real = real & np.isfinite(exact)
	with np.errstate(all="ignore"):
		squares = np.square(got - exact, dtype=np.float64).sum(1, where=real)
	return np.nan_to_num(squares, nan=np.inf, posinf=np.inf), real.sum(1, dtype=np.int32)
