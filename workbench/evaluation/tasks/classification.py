"""One class for each sample or token, a yes or no, or a set of labels."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from workbench.data import Batch, BySample
from workbench.data.distance import Distance, as_floats, is_discrete
from workbench.data.labels import check_classes
from workbench.evaluation import intervals
from workbench.evaluation.look import Look
from workbench.evaluation.pair import Pair
from workbench.evaluation.scores import Exhibit
from workbench.evaluation.tasks import class_scores
from workbench.evaluation.tasks.clues import class_clue, holds_probabilities, number_clue
from workbench.evaluation.tasks.judge import (
    Clue,
    Judge,
    Outcome,
    Tally,
    are_whole,
    per_sample,
    same_but_for_ones,
    stacked_labels,
)
from workbench.evaluation.tasks.token_window import token_exhibit, words_read
from workbench.evaluation.tensor_errors import quick_distance
from workbench.evaluation.vocabulary import NO_ANSWER

#: The best of several scores; each score against a threshold; or the class numbers themselves.
BEST, FLAGS, NUMBERS = "best", "flags", "numbers"
_SHOWN_CLASSES = 3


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
        return found

    def clue(self, look: Look) -> Clue | None:
        if self.mode == NUMBERS:
            return number_clue(self.fits_labels(look))
        return class_clue(look, self.output, self.axis, self.classes, self.fits_labels(look))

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
            ignored = (labels < 0) & (labels.ndim > 1)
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
        changed = (before != after).any(-1) & real
        tally.count(changed=per_sample(changed), counted=per_sample(real))
        labels = None
        if self.labelled:
            labels = self.targets(pair.batch, pair.expected).reshape(after.shape)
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
        return found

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
            return ", ".join(
                str(self.vocabulary.name(int(at))) for at in np.flatnonzero(answer > 0)
            )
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


def _has_flags(look: Look, output: str, values: np.ndarray) -> bool:
    labels = stacked_labels(look.batch)
    if labels.shape[1:] == values.shape[1:] and np.isin(labels, (0, 1)).all():
        return not class_scores.sum_to_one(labels, -1) or look.last_op(output) == "Sigmoid"
    if look.task.threshold is not None or look.built_as("multi_label"):
        return True
    return look.last_op(output) == "Sigmoid" and look.labels is None
