"""The boxes that a variant gains and loses in one picture, as rows and as an exhibit."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from workbench.evaluation.scores import Exhibit
from workbench.evaluation.vocabulary import Vocabulary

from .box_frames import Frame
from .box_matching import LEAST_OVERLAP, class_overlaps, match
from .boxes import Boxes

GAINED, LOST, RELABELLED = "gained", "lost", "relabelled"
_EDGES = ("left", "top", "right", "bottom")


class BoxChanges:
	def __init__(self, sample: int, frame: Frame, before: Boxes, after: Boxes, threshold: float) -> None:
		"""Boxes under the threshold only tell how near to it a gained or lost one came."""
		self._sample, self._frame = sample, frame
		self._faint = [one[one.scores <= threshold] for one in (before, after)]
		self._sides = before, after = before.above(threshold), after.above(threshold)
		pairs = zip(self._sides, match(before, after), strict=True)
		self._matched = [np.isin(np.arange(len(side)), at) for side, at in pairs]
		self.lost, self.gained = before[~self._matched[0]], after[~self._matched[1]]
		self._relabelled = dict(zip(*match(self.lost, self.gained, by_class=False), strict=True))
		#: On both sides together, as F1 counts them.
		self.boxes, self.unmatched = len(before) + len(after), len(self.lost) + len(self.gained)
		self.row_count = self.unmatched - len(self._relabelled)

	def rows(self, names: Vocabulary) -> Iterator[dict[str, Any]]:
		for at in range(len(self.lost)):
			lost, partner = self.lost[at : at + 1], self._relabelled.get(at)
			gained = None if partner is None else self.gained[partner : partner + 1]
			yield self._row(names, LOST if gained is None else RELABELLED, lost, lost, gained)
		for at in sorted(set(range(len(self.gained))) - set(self._relabelled.values())):
			gained = self.gained[at : at + 1]
			yield self._row(names, GAINED, gained, None, gained)

	def exhibit(self, names: Vocabulary) -> Exhibit:
		before, after = (
			[
				[*self._edges(corners), names.name(int(number)), float(score), bool(has_match)]
				for corners, number, score, has_match in zip(
					side.corners, side.classes, side.scores, matched, strict=True
				)
			]
			for side, matched in zip(self._sides, self._matched, strict=True)
		)
		both = len(self._relabelled)
		counts = {LOST: len(self.lost) - both, GAINED: len(self.gained) - both, RELABELLED: both}
		parts = ", ".join(f"{count} {change}" for change, count in counts.items() if count)
		return Exhibit("boxes", self._sample, before, after, caption=f"Boxes: {parts}.")

	def _row(
		self, names: Vocabulary, change: str, box: Boxes, before: Boxes | None, after: Boxes | None
	) -> dict[str, Any]:
		words = [None if one is None else names.name(int(one.classes[0])) for one in (before, after)]
		scores = [
			_faint_score(box, faint) if one is None else float(one.scores[0])
			for one, faint in zip((before, after), self._faint, strict=True)
		]
		row: dict[str, Any] = {"sample": self._sample, "before": words[0], "after": words[1]}
		row |= {"change": change, "score_before": scores[0], "score_after": scores[1]}
		return row | dict(zip(_EDGES, self._edges(box.corners[0]), strict=True))

	def _edges(self, corners: np.ndarray) -> list[float]:
		return np.clip(corners / self._frame.whole, 0, 1).tolist()


def _faint_score(box: Boxes, faint: Boxes) -> float:
	overlap = class_overlaps(box, faint)[0]
	found = overlap.max(initial=0) >= LEAST_OVERLAP
	return float(faint.scores[overlap.argmax()]) if found else math.nan
