"""For an output that is no answer: a step on the way to one, or state for the next call."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from workbench.data import Batch, BySample
from workbench.data.distance import Distance
from workbench.evaluation.intervals import Estimate
from workbench.evaluation.look import Look
from workbench.evaluation.pair import Pair
from workbench.evaluation.tensor_errors import quick_distance

from .judge import Clue, Judge, Outcome, Tally

#: It only catches wreckage: what the error does to the answers is measured on them.
BUDGET = 0.25


@dataclass(kw_only=True)
class RelativeError(Judge):
	name = "relative error"
	harm_is = "the relative error"
	score_is = ""
	is_share = False
	stepwise = False

	@classmethod
	def reading(cls, look: Look, output: str) -> Self:
		return cls(outputs=(output,), budget=BUDGET)

	def clue(self, look: Look) -> Clue | None:
		return None

	def targets(self, batch: Batch, expected: BySample) -> Any:
		raise self.misfit(batch, "none")

	def add(self, pair: Pair, tally: Tally) -> None:
		tally.kept.append(quick_distance(pair, self.output))
		tally.so_far["samples"] += pair.batch.count

	def outcome(self, tally: Tally) -> Outcome:
		error = sum(tally.kept, Distance()).error
		error = math.inf if np.isnan(error) else error
		return Outcome(Estimate(error, error, error), tally.so_far["samples"], error)
