"""One class for each sample or token, a yes or no, or a set of labels."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from workbench.data import Batch, BySample
from workbench.data.distance import Distance, as_floats, is_discrete
from workbench.data.labels import check_classes
from workbench.evaluation import intervals
from workbench.evaluation.look import Look
from workbench.evaluation.pair import Pair
from workbench.evaluation.scores import DRIFTS, Exhibit
from workbench.evaluation.tensor_errors import quick_distance
from workbench.evaluation.vocabulary import NO_ANSWER

from . import class_scores, padding
from .clues import class_clue, holds_probabilities, number_clue
from .judge import (
	Clue,
	Judge,
	Outcome,
	Tally,
	are_whole,
	per_sample,
	same_but_for_ones,
	stacked_labels,
)
from .token_window import token_exhibit, words_read

#: The best of several scores; each score against a threshold; or the class numbers themselves.
BEST, FLAGS, NUMBERS = "best", "flags", "numbers"
_SHOWN_CLASSES = 3
_FEWEST_TO_TELL = 16


@dataclass(kw_only=True)
class Classification(Judge):
	name = "classification"
	harm_is = "the share of answers that change"
	score_is = "accuracy"

	mode: str
	axis: int = -1
	classes: int = 0
	probabilities: bool = False
	#: The input whose tokens the answers belong to.
	tokens: str | None = None
	#: A number that fills the output, and so agrees for nothing where both sides have it.
	background: int | None = None
	unmarked_padding: Sequence[str] = ()
	#: True if the labels fit the scores, and yet the reference does no better than chance.
	misses_labels: bool = False

	@classmethod
	def reading(cls, look: Look, output: str) -> Self | None:
		values = look.outputs[output]
		found = cls(outputs=(output,), vocabulary=look.vocabulary, mode=NUMBERS)
		if is_discrete(values):
			return found
		if not values.size:
			return None
		values = found._with_classes(values)
		found.axis = _class_axis(look, output, values.shape)
		found.classes = values.shape[found.axis]
		found.mode = FLAGS if found.classes == 1 or _has_flags(look, output, values) else BEST
		if found.mode == FLAGS:
			found.threshold = look.task.threshold or 0.5
			found.probabilities = holds_probabilities(look, output)
		else:
			found.probabilities = class_scores.sum_to_one(values, found.axis)
		found.tokens = next(iter(look.token_inputs), None)
		found.misses_labels = found.mode == BEST and _misses_labels(values, look.many_labels)
		if found.tokens and look.batch.inputs[found.tokens].shape == values[: look.batch.count].shape[:-1]:
			found.unmarked_padding = padding.unmarked_note(look.start, found.tokens)
		return found

	def clue(self, look: Look) -> Clue | None:
		if self.mode == NUMBERS:
			return number_clue(self.fits_labels(look))
		# An embedding's width also fits class numbers, but they do not use all of it.
		spare = self.misses_labels and look.many_labels.max() < self.classes - 1
		labelled = self.fits_labels(look) and not spare
		return class_clue(look, self.output, self.axis, self.classes, labelled)

	def is_in_doubt(self, look: Look) -> bool:
		"""Scores that all lie on one side of the threshold are more likely used to rank."""
		if self.mode != FLAGS:
			return False
		answers = self._answers(look.outputs[self.output])
		return answers.size > 1 and answers.min() == answers.max()

	@property
	def notes(self) -> list[str]:
		found = list(self.unmarked_padding)
		if self.labelled and self.misses_labels:
			found.append(
				"The reference does no better than chance on these labels. They may be numbered "
				f"otherwise than the model's classes, or '{self.output}' may be an embedding."
			)
		if self.mode == FLAGS:
			yes = f"is a yes from a probability of {self.threshold:g}"
			found.append(
				f"The score in '{self.output}' {yes}."
				if self.classes == 1
				else f"Each score in '{self.output}' is a label of its own, and {yes}. An answer "
				"is the whole set of labels, in harm and in accuracy."
			)
		return found

	@property
	def kind(self) -> str:
		return "logits" if self.mode == BEST and self.axis == -1 else ""

	def targets(self, batch: Batch, expected: BySample) -> np.ndarray:
		"""Shaped like the answers. A negative one is not counted."""
		labels, scores = stacked_labels(batch), self._scores(expected[self.output], None)
		whole = self.output in expected.whole and batch.rows is not None
		shape = scores.shape[:-1] if self.mode == BEST else scores.shape
		one_hot = self.mode == BEST and same_but_for_ones(labels.shape, scores.shape)
		if one_hot and class_scores.sum_to_one(labels := labels.reshape(scores.shape), -1):
			labels = labels.argmax(-1)
		if whole or not same_but_for_ones(labels.shape, shape) or not are_whole(labels):
			what = "0 or 1" if self.mode == FLAGS else "class numbers"
			raise self.misfit(batch, f"{what} of shape {shape[1:]}")
		labels = labels.astype(np.int64).reshape(shape)
		if self.mode != NUMBERS:
			ignored = (labels < 0) & (labels.ndim > 1 and self.mode == BEST)
			check_classes(labels[~ignored], scores.shape[-1] if self.mode == BEST else 2)
		return labels

	def add(self, pair: Pair, tally: Tally) -> None:
		mask = pair.real(self.output)
		expected = self._scores(pair.expected[self.output], mask)
		got = expected if pair.identical else self._scores(pair.got[self.output], mask)
		marks = np.broadcast_to(mask is None or mask, pair.got[self.output].shape)
		real = np.asarray(self._scores(marks, None).any(-1))
		if self.mode == BEST:
			found = class_scores.compare_scores(
				got, expected, real, probabilities=self.probabilities, detailed=tally.detailed
			)
			class_scores.count_scores(tally, found, real)
			before, after = found["before"][..., None], found["after"][..., None]
		else:
			before, after = self._answers(expected), self._answers(got)
			tally.kept.append(quick_distance(pair, self.output))
		if self.mode != NUMBERS:  # where the reference has no answer, there is none to keep
			real = real & (before != NO_ANSWER).any(-1)
		if self.background is not None:
			real = real & ((before != self.background) | (after != self.background)).any(-1)
		labels = None
		if self.labelled:
			labels = self.targets(pair.batch, pair.expected).reshape(after.shape)
			if mask is None:
				real = real & padding.not_marked_by_labels(pair.batch, self.tokens, labels.max(-1))
		changed = (before != after).any(-1) & real
		tally.count(changed=per_sample(changed), counted=per_sample(real))
		if tally.detailed:
			self._count_classes(tally, before[real], after[real])
		if labels is not None:
			known = real & (labels >= 0).any(-1)
			right = ((after == labels) | (labels < 0)).all(-1) & known
			tally.count(right=per_sample(right), known=per_sample(known))
		samples = pair.samples(self.output)

		def change(at: tuple[int, ...]) -> dict[str, Any]:
			row = {"sample": samples[at[0]], "before": self._word(before[at])}
			row["after"] = self._word(after[at])
			if changed[0].size > 1:
				row["position"] = np.ravel_multi_index(at[1:], changed.shape[1:])
			return row if labels is None else row | {"label": self._word(labels[at])}

		def exhibit(row: int) -> Exhibit:
			if changed[row].size > 1:
				sides = [one[row].reshape(-1, one.shape[-1]) for one in (before, after)]
				where = changed[row].ravel(), real[row].ravel()
				return token_exhibit(
					samples[row],
					words_read(pair.batch, self.tokens, row, changed[row].size, self.vocabulary),
					sides,
					where,
					self._word,
				)
			shown = Exhibit("classes", samples[row], self._top(expected[row]), self._top(got[row]))
			if labels is not None and labels[row].max() >= 0:
				shown.caption = f"The label is {self._word(labels[row].ravel())}."
			return shown

		tally.changed(int(changed.sum()), map(change, zip(*np.nonzero(changed), strict=True)))
		weights = per_sample(changed).astype(float)
		if self.mode == BEST:  # of equally many changes, the most decided come first
			weights *= 2 - 1 / (1 + per_sample(found["divergence"]))
		tally.exhibit(weights, exhibit)

	def outcome(self, tally: Tally) -> Outcome:
		harm = intervals.share(tally["changed"], tally["counted"])
		found = Outcome(harm, int(np.count_nonzero(tally["counted"])), harm.value)
		if self.mode == BEST:
			found.figures = class_scores.score_figures(tally, self.classes, self.probabilities)
			found.signal = class_scores.centred_error(tally)
		elif self.mode == FLAGS:
			found.signal = sum(tally.kept, Distance()).error
		if not math.isnan(accuracy := tally.ratio("right", "known")):
			found.score = found.figures["accuracy"] = accuracy
		found.objection = self._lost_class(tally)
		return found

	def _count_classes(self, tally: Tally, before: np.ndarray, after: np.ndarray) -> None:
		"""Each answer's class, or each of its labels, and whether the variant loses it."""
		if before.shape[1] > 1:
			at = np.nonzero(before > 0)
			classes, lost = at[1], after[at] <= 0
		else:
			classes, lost = before[:, 0], before[:, 0] != after[:, 0]
		for name, chosen in (("given", classes), ("lost", classes[lost])):
			numbers, counts = np.unique(chosen, return_counts=True)
			tally.so_far.update({(name, int(n)): int(c) for n, c in zip(numbers, counts, strict=True)})

	def _lost_class(self, tally: Tally) -> tuple[str, str] | None:
		"""A rare class can vanish within the budget, and is often the one that matters."""
		for (name, number), lost in tally.so_far.most_common():
			given = tally.so_far["given", number]
			mostly = name == "lost" and 2 * lost > given
			if mostly and intervals.bounded(lost / given, 0, given, given).low > 0.5:
				return DRIFTS, (
					f"Its harm is within the budget, but it changes {lost:,} of the {given:,} "
					f"answers that the reference gives as {self.vocabulary.name(number)!r}."
				)
		return None

	def enlarged(self, ours: np.ndarray, exact: np.ndarray, factor: float) -> np.ndarray:
		if not self.probabilities:
			return super().enlarged(ours, exact, factor)
		axis = 1 if exact.shape[2:] == (1, 1) else self.axis
		return class_scores.enlarged_probabilities(ours, exact, factor, axis if self.mode == BEST else None)

	def _with_classes(self, values: np.ndarray) -> np.ndarray:
		if values.ndim == 4 and values.shape[2:] == (1, 1):
			return values[:, :, 0, 0]
		return values[..., None] if values.ndim == 1 else values

	def _scores(self, values: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
		"""With the classes last. Where the classes are positions, padding cannot be chosen."""
		if self.mode == NUMBERS:
			return values[..., None]
		if mask is not None and mask.shape[self.axis] > 1:
			values = np.where(mask, values, 0 if self.probabilities else -np.inf)
		return np.moveaxis(self._with_classes(values), self.axis, -1)

	def _answers(self, scores: np.ndarray) -> np.ndarray:
		if self.mode == NUMBERS:
			return scores
		cut = cut_at(self.threshold or 0.5, self.probabilities)
		return np.where(np.isnan(scores), NO_ANSWER, as_floats(scores) > cut)

	def _word(self, answer: np.ndarray) -> Any:
		if len(answer) > 1:
			return ", ".join(str(self.vocabulary.name(int(at))) for at in np.flatnonzero(answer > 0))
		is_one_flag = self.mode == FLAGS and len(self.vocabulary.class_names) != 2
		return answer[0].item() if is_one_flag else self.vocabulary.name(int(answer[0]))

	def _top(self, scores: np.ndarray) -> list[list[Any]]:
		scores = scores.ravel()
		if self.mode == NUMBERS or np.isnan(scores).any():
			return [["NaN" if self.mode != NUMBERS else self._word(scores), None]]
		chances = as_floats(scores)
		if not self.probabilities:
			pairs = np.stack([np.zeros_like(chances), chances], -1)
			softmax = class_scores.softmax
			chances = softmax(chances) if self.mode == BEST else softmax(pairs)[:, 1]
		if len(scores) == 1:
			answer = self._answers(scores)
			return [[self._word(answer), float(chances[0] if answer[0] else 1 - chances[0])]]
		count = max(_SHOWN_CLASSES, self._answers(scores).sum() + 1 if self.mode == FLAGS else 0)
		best = np.argsort(-chances, kind="stable")[:count]
		return [[self.vocabulary.name(at), float(chances[at])] for at in best]


def cut_at(threshold: float, probabilities: bool) -> float:
	return threshold if probabilities else math.log(threshold / (1 - threshold))


def _class_axis(look: Look, output: str, shape: tuple[int, ...]) -> int:
	"""The last, unless the labels, the class names or a softmax point to the second."""
	if len(shape) < 3 or shape[1] == shape[-1]:
		return -1
	labels, names = stacked_labels(look.batch), len(look.vocabulary.class_names)
	if labels.shape[1:] in (shape[1:-1], shape[2:]) and labels.size:
		return -1 if labels.shape[1:] == shape[1:-1] else 1
	tensor = look.layout.of_output[output]
	time_last = [tensor.moved(axis) for axis in tensor.sequence_axes] == [len(shape) - 1]
	sums = class_scores.sum_to_one(look.outputs[output], 1)
	return 1 if shape[1] > 1 and (time_last or sums or names == shape[1] or len(shape) > 3) else -1


def _misses_labels(scores: np.ndarray, labels: np.ndarray) -> bool:
	labels = labels[: len(scores)]
	if scores.ndim != 2 or labels.shape != scores.shape[:1] or labels.dtype.kind not in "iu":
		return False
	return len(labels) >= _FEWEST_TO_TELL and np.mean(scores.argmax(1) == labels) <= 1 / scores.shape[1]


def _has_flags(look: Look, output: str, values: np.ndarray) -> bool:
	labels = look.many_labels
	if labels.shape[1:] == values.shape[1:] and np.isin(labels, (0, 1)).all():
		return not class_scores.sum_to_one(labels, -1) or look.last_op(output) == "Sigmoid"
	if look.task.threshold is not None or look.built_as("multi_label"):
		return True
	return look.last_op(output) == "Sigmoid" and look.labels is None
