"""What every task does: tally each batch, then turn the tally into one harm."""

import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd

from workbench.data import Batch, BySample
from workbench.data.distance import is_discrete
from workbench.errors import DataError, TaskError
from workbench.evaluation.intervals import Estimate
from workbench.evaluation.look import Look
from workbench.evaluation.pair import Pair
from workbench.evaluation.scores import Exhibit
from workbench.evaluation.vocabulary import Vocabulary

MOST_CHANGES, MOST_EXHIBITS = 10_000, 8
#: How strong a clue is: a shape that fits, a name or typical values, or hard evidence.
GUESS, LIKELY, SURE = 1, 2, 3


class Clue(NamedTuple):
	strength: float
	#: It completes "inferred, as ...".
	evidence: str


@dataclass
class Outcome:
	harm: Estimate
	#: The samples that counted.
	samples: int
	#: It rises smoothly with the damage, so it can rank causes before any answer changes.
	signal: float
	score: float = math.nan
	#: Further figures of the task's first output, by the table's name for each.
	figures: dict[str, float] = field(default_factory=dict)
	notes: list[str] = field(default_factory=list)
	#: The judgement and the reason that stand in for `close`, where a small harm would mislead.
	objection: tuple[str, str] | None = None


class Tally:
	"""A few numbers for each sample, so that any batching gives one result."""

	def __init__(self, detailed: bool) -> None:
		"""A trial is not `detailed`: it needs the harm, the signal and the score alone."""
		self.detailed = detailed
		self.change_count = 0
		#: For whatever a task keeps that is no column.
		self.kept: list[Any] = []
		self.so_far: Counter[Any] = Counter()
		self._columns: dict[str, list[np.ndarray]] = {}
		self._changes: list[dict[str, Any]] = []
		self._exhibits: list[tuple[float, Exhibit]] = []

	def count(self, **columns: Any) -> None:
		for name, values in columns.items():
			self._columns.setdefault(name, []).append(np.atleast_1d(values))

	def __contains__(self, name: str) -> bool:
		return name in self._columns

	def __getitem__(self, name: str) -> np.ndarray:
		return np.concatenate(self._columns.get(name) or [np.empty(0)])

	def ratio(self, top: str, bottom: str) -> float:
		total = self[bottom].sum()
		return float(self[top].sum() / total) if total else math.nan

	def changed(self, count: int, rows: Iterable[dict[str, Any]]) -> None:
		"""Each row has `sample`, `before` and `after`. Those that are not kept are not read."""
		self.change_count += count
		room = min(count, MOST_CHANGES - len(self._changes)) * self.detailed
		self._changes += (row for _, row in zip(range(room), rows, strict=False))

	def exhibit(self, weights: np.ndarray, make: Callable[[int], Exhibit]) -> None:
		"""Keep the samples of the largest weight above zero. `make` draws one from its row."""
		for row in np.argsort(-weights, kind="stable")[: MOST_EXHIBITS * self.detailed]:
			least = self._exhibits[-1][0] if len(self._exhibits) == MOST_EXHIBITS else 0
			if weights[row] > least:
				self._exhibits.append((float(weights[row]), make(int(row))))
				self._exhibits = sorted(self._exhibits, key=lambda one: -one[0])[:MOST_EXHIBITS]

	@property
	def changes(self) -> pd.DataFrame:
		table = pd.DataFrame(self._changes or {"sample": [], "before": [], "after": []})
		for side in ("before", "after"):
			if None in (answers := [row[side] for row in self._changes]):
				table[side] = pd.Series(answers, dtype=object)  # or a class would become a float
		return table

	@property
	def exhibits(self) -> list[Exhibit]:
		return [exhibit for _, exhibit in self._exhibits]


@dataclass(kw_only=True)
class Judge(ABC):
	"""One task, fitted to a model's outputs. Once it has surveyed them, it never changes."""

	name: ClassVar[str]
	harm_is: ClassVar[str]
	score_is: ClassVar[str]
	is_share: ClassVar[bool] = True
	#: Whether answers change in steps, so that a small error may change none.
	stepwise: ClassVar[bool] = True
	#: Whether it reads outputs whose shapes differ from the reference's.
	any_shape: ClassVar[bool] = False
	#: Whether `survey` must see the reference's outputs, even with no labels to check.
	surveys: ClassVar[bool] = False

	#: Those that it reads.
	outputs: tuple[str, ...]
	vocabulary: Vocabulary = field(default_factory=Vocabulary)
	threshold: float | None = None
	budget: float = math.nan
	#: Whether the batches' labels are its own.
	labelled: bool = False

	@classmethod
	@abstractmethod
	def reading(cls, look: Look, output: str) -> Self | None:
		"""The judge that takes this output as the answer; None if its shape or type forbids."""

	@abstractmethod
	def clue(self, look: Look) -> Clue | None:
		"""The reason to think that this is the model's task, if there is one."""

	def survey(self, batch: Batch, expected: BySample) -> None:  # noqa: B027
		"""See each batch of the reference's outputs once, before any comparison."""

	@abstractmethod
	def targets(self, batch: Batch, expected: BySample) -> Any:
		"""The batch's labels as the score needs them. Raise `misfit` if they cannot be."""

	@abstractmethod
	def add(self, pair: Pair, tally: Tally) -> None: ...

	@abstractmethod
	def outcome(self, tally: Tally) -> Outcome:
		"""Called once, after the last batch."""

	def fits_labels(self, look: Look) -> bool:
		try:
			return look.labels is not None and self.targets(look.batch, look.first) is not None
		except DataError:
			return False

	def is_in_doubt(self, look: Look) -> bool:
		"""Whether its harm would say little, however strong its clue is."""
		return False

	@property
	def output(self) -> str:
		return self.outputs[0]

	@property
	def kind(self) -> str:
		"""How a heatmap draws its output, as in `Scores.kinds`; "" leaves it to the shape."""
		return ""

	@property
	def notes(self) -> list[str]:
		"""What a user should know of how it reads the outputs and the labels."""
		return []

	def amplified(self, pair: Pair, factor: float) -> Pair | None:
		"""The pair with its errors that many times larger; None where that means nothing."""
		floats = [name for name in self.outputs if not is_discrete(pair.expected[name])]
		if not floats or any(map(pair.differs_in_shape, self.outputs)):
			return None
		got = dict(pair.got)
		for name in floats:
			ours, exact = (side[name].astype(np.float32) for side in (pair.got, pair.expected))
			with np.errstate(all="ignore"):
				got[name] = self.enlarged(ours, exact, factor)
		return Pair(pair.batch, BySample(got, pair.got.whole), pair.expected)

	def enlarged(self, ours: np.ndarray, exact: np.ndarray, factor: float) -> np.ndarray:
		return np.where(ours == exact, exact, exact + factor * (ours - exact))

	def misfit(self, batch: Batch, wanted: str) -> TaskError:
		labels = np.asarray(batch.labels)
		held = f"{labels.dtype.name} of shape {labels.shape[1:]}" if labels.ndim > 1 else ""
		held = "of several shapes, or boxes" if labels.dtype == object else held
		return TaskError(
			f"A sample's label is {held or repr(labels[0].item())}, but {self.name} on output "
			f"'{self.output}' needs {wanted}."
		)


def stacked_labels(batch: Batch) -> np.ndarray:
	"""The labels if they are numbers of one shape, and otherwise an array that fits nothing."""
	labels = np.asarray(batch.labels)
	return labels if labels.dtype.kind in "biuf" else np.empty((0, 0))


def are_whole(labels: np.ndarray) -> bool:
	return labels.dtype.kind in "biu" or bool((labels == np.round(labels)).all())


def same_but_for_ones(first: tuple[int, ...], second: tuple[int, ...]) -> bool:
	return [size for size in first if size != 1] == [size for size in second if size != 1]


def per_sample(values: np.ndarray) -> np.ndarray:
	return values.sum(axis=tuple(range(1, values.ndim)))
