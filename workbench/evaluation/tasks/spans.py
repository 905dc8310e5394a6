"""An answer that is a stretch of the text: one output scores its start, and another its end."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from workbench.data import Batch, BySample
from workbench.data.distance import is_discrete
from workbench.data.labels import check_classes
from workbench.evaluation import intervals
from workbench.evaluation.look import Look
from workbench.evaluation.pair import Pair
from workbench.evaluation.scores import Exhibit

from . import class_scores
from .judge import (
	SURE,
	Clue,
	Judge,
	Outcome,
	Tally,
	are_whole,
	stacked_labels,
)

_MOST_TOKENS_SHOWN = 16


@dataclass(kw_only=True)
class Spans(Judge):
	name = "classification"
	harm_is = "the share of answers whose start or end changes"
	score_is = "exact match"

	tokens: str

	@classmethod
	def reading(cls, look: Look, output: str) -> Self | None:
		end, values = output.replace("start", "end"), look.first[output]
		if end == output or end not in look.outputs or is_discrete(values):
			return None
		shapes = {values.shape, look.first[end].shape}
		alike = (name for name in look.token_inputs if {look.batch.inputs[name].shape} == shapes)
		tokens = next(alike, None)
		return cls(outputs=(output, end), vocabulary=look.vocabulary, tokens=tokens) if tokens else None

	def clue(self, look: Look) -> Clue | None:
		return Clue(SURE + 0.2, f"it and '{self.outputs[1]}' score each token of '{self.tokens}'")

	def targets(self, batch: Batch, expected: BySample) -> np.ndarray:
		labels = stacked_labels(batch)
		if labels.shape[1:] != (2,) or not are_whole(labels):
			raise self.misfit(batch, "two positions: the start and the end")
		check_classes(labels, expected[self.output].shape[1])
		return labels

	def add(self, pair: Pair, tally: Tally) -> None:
		ends = [self._compare(pair, name, tally) for name in self.outputs]
		before, after = (np.stack([end[side] for end in ends], 1) for side in ("before", "after"))
		changed, samples = (before != after).any(1), pair.samples(self.output)
		tally.count(changed=changed)
		if self.labelled:
			labels = self.targets(pair.batch, pair.expected)
			tally.count(right=(after == labels).all(1), known=(labels >= 0).all(1))

		def texts(row: int) -> list[str]:
			return [self._text(pair.batch, row, *side[row]) for side in (before, after)]

		def change(row: int) -> dict[str, Any]:
			return dict(zip(("sample", "before", "after"), [samples[row], *texts(row)], strict=True))

		def exhibit(row: int) -> Exhibit:
			old, new = texts(row)
			return Exhibit("classes", samples[row], [[old, None]], [[new, None]])

		tally.changed(int(changed.sum()), map(change, np.flatnonzero(changed).tolist()))
		tally.exhibit(changed * (1 + sum(end["divergence"] for end in ends)), exhibit)

	def outcome(self, tally: Tally) -> Outcome:
		changed = tally["changed"]
		harm = intervals.share(changed, np.ones(len(changed)))
		found = Outcome(harm, len(changed), class_scores.centred_error(tally))
		if not math.isnan(accuracy := tally.ratio("right", "known")):
			found.score = found.figures["accuracy"] = accuracy
		return found

	def _compare(self, pair: Pair, output: str, tally: Tally) -> dict[str, np.ndarray]:
		"""Padding cannot be chosen."""
		real = True if (marks := pair.real(output)) is None else marks
		got, expected = (np.where(real, side[output], -np.inf) for side in (pair.got, pair.expected))
		rows = np.ones(len(got), bool)
		found = class_scores.compare_scores(got, expected, rows, probabilities=False, detailed=False)
		class_scores.count_scores(tally, found, rows)
		return found

	def _text(self, batch: Batch, row: int, start: int, end: int) -> str:
		tokens = batch.inputs[self.tokens][row, max(start, 0) : end + 1]
		text = self.vocabulary.text(tokens[:_MOST_TOKENS_SHOWN])
		return f"{text}{'…' * (len(tokens) > _MOST_TOKENS_SHOWN)} ({start} to {end})".strip()
