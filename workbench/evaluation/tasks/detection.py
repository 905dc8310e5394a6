"""Boxes with a class each, in any number and order."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from workbench.data import Batch, BySample
from workbench.errors import TaskError
from workbench.evaluation import intervals
from workbench.evaluation.look import Look
from workbench.evaluation.pair import Pair
from workbench.models import Arrays

from .box_changes import BoxChanges
from .box_clues import find_form, form_clue
from .box_forms import Form, Listed
from .box_frames import Frame, frames
from .box_labels import WANTED, Truth, mean_average_precision, read_truth
from .box_matching import amplify, soft_mismatch
from .boxes import Boxes
from .judge import Clue, Judge, Outcome, Tally

_THRESHOLD = 0.5
#: Boxes matter to the signal from this share of the threshold up.
_NEAR = 0.1


@dataclass(frozen=True)
class _Amplified(Pair):
	"""Boxes come in any order, so their errors can be enlarged only once they are matched."""

	factor: float


@dataclass(kw_only=True)
class Detection(Judge):
	name = "detection"
	harm_is = "1 - F1 of the boxes against the reference's"
	score_is = "mAP"
	any_shape = True
	surveys = True

	threshold: float = _THRESHOLD
	form: Form
	#: The input that the boxes lie in.
	picture: str | None = None
	#: False if the model drops the boxes under the threshold itself.
	shows_faint_boxes: bool = True

	@classmethod
	def reading(cls, look: Look, output: str) -> Self | None:
		if (form := find_form(look, output)) is None:
			return None
		return cls(
			outputs=(output, *(name for name in form.outputs if name != output)),
			vocabulary=look.vocabulary,
			threshold=look.task.threshold or _THRESHOLD,
			form=form,
			picture=look.picture_input,
			shows_faint_boxes=not isinstance(form, Listed),
		)

	def clue(self, look: Look) -> Clue | None:
		return form_clue(look, self.form)

	def survey(self, batch: Batch, expected: BySample) -> None:
		samples = self._samples(batch, expected)
		if not self.shows_faint_boxes:
			found = map(self._candidates, samples, frames(batch, self.picture))
			self.shows_faint_boxes = any((one.scores <= self.threshold).any() for one in found)

	def targets(self, batch: Batch, expected: BySample) -> list[Truth]:
		labels = np.asarray(batch.labels)
		if not all(isinstance(label, Mapping) for label in labels):
			raise self.misfit(batch, WANTED)
		if self.picture is None and any(self.form.relative != ("class_labels" in one) for one in labels):
			raise TaskError(
				"The labels and the model's boxes differ in unit (pixels, or 0 to 1), and no input "
				"is a picture whose size would convert them. Give the labels in the model's unit."
			)
		with np.errstate(all="ignore"):
			classes = self.form.class_count(self._samples(batch, expected)[0])
		each = zip(labels, frames(batch, self.picture), batch.indices, strict=True)
		return [read_truth(label, frame, sample, classes) for label, frame, sample in each]

	def add(self, pair: Pair, tally: Tally) -> None:
		batch, changes = pair.batch, []
		truths = self.targets(batch, pair.expected) if self.labelled else None
		sides = (self._samples(batch, side) for side in (pair.expected, pair.got))
		each = zip(*sides, frames(batch, self.picture), strict=True)
		for row, (expected, got, frame) in enumerate(each):
			before = self._candidates(expected, frame)
			after = before if pair.identical else self._candidates(got, frame)
			if isinstance(pair, _Amplified):
				after = amplify(before, after, pair.factor)
			mismatch, weight = soft_mismatch(before, after, _NEAR * self.threshold)
			before, after = self.form.select(before, expected), self.form.select(after, got)
			found = BoxChanges(int(batch.indices[row]), frame, before, after, self.threshold)
			tally.count(changed=found.unmatched, counted=found.boxes)
			tally.count(mismatch=mismatch, weight=weight)
			tally.changed(found.row_count, found.rows(self.vocabulary))
			changes.append(found)
			if truths is not None:
				every = self._candidates(got, frame, self.form.faintest)
				tally.kept.append((truths[row], self.form.select(every, got)))
		# A sure box that comes or goes says more than one that slips over the threshold.
		weights = np.array([one.lost.scores.sum() + one.gained.scores.sum() for one in changes])
		tally.exhibit(weights, lambda row: changes[row].exhibit(self.vocabulary))

	def outcome(self, tally: Tally) -> Outcome:
		harm = intervals.share(tally["changed"], tally["counted"])
		signal = tally.ratio("mismatch", "weight") if tally["weight"].any() else 0.0
		found = Outcome(harm, int(np.count_nonzero(tally["counted"])), signal)
		if not found.samples:
			found.notes.append(
				f"No box scores above {self.threshold:g} in any sample, so none was compared. Give "
				"pictures with objects in them, or a lower threshold: "
				f"task=wb.Task('detection', threshold={self.threshold / 2:g})."
			)
		if tally.kept:
			found.score = mean_average_precision(tally.kept)
		return found

	def amplified(self, pair: Pair, factor: float) -> Pair | None:
		if not self.shows_faint_boxes:  # nothing tells how near a box came to appearing
			return None
		return _Amplified(pair.batch, pair.got, pair.expected, factor)

	def _candidates(self, outputs: Arrays, frame: Frame, floor: float | None = None) -> Boxes:
		with np.errstate(all="ignore"):
			floor = _NEAR * self.threshold if floor is None else floor
			return self.form.candidates(outputs, frame, floor)

	def _samples(self, batch: Batch, outputs: BySample) -> list[Arrays]:
		whole = self.form.batchless or not outputs.whole.isdisjoint(self.outputs)
		if whole and (batch.rows or 1) > 1:
			raise TaskError(
				f"Output '{self.output}' lists the boxes of {batch.rows} samples with no axis that "
				"tells whose each is. Export the model with a batch of 1, or with the boxes of "
				"each sample padded to one length."
			)
		return [{name: outputs[name][row] for name in self.outputs} for row in range(batch.count)]
