"""Which of a variant's boxes stand for which of the reference's, in whatever order they come."""

import numpy as np

from .boxes import Boxes, overlaps

LEAST_OVERLAP = 0.5
#: Matching takes cubic time, and a detector has thousands of faint boxes.
_MOST_WEIGHED = 300
_CERTAIN = 1 - 1e-7

#: Positions among the reference's boxes, and their partners' among the variant's.
Partners = tuple[np.ndarray, np.ndarray]


def match(before: Boxes, after: Boxes, by_class: bool = True) -> Partners:
	"""As many pairs as there can be, and of such pairings the one that overlaps most."""
	overlap = class_overlaps(before, after) if by_class else overlaps(before.corners, after.corners)
	return _assign(np.where(overlap >= LEAST_OVERLAP, len(before) + overlap, 0))


def class_overlaps(before: Boxes, after: Boxes) -> np.ndarray:
	return overlaps(before.corners, after.corners) * (before.classes[:, None] == after.classes)


def soft_mismatch(before: Boxes, after: Boxes, floor: float) -> tuple[float, float]:
	"""The two sums of 1 − F1, if a box counts by its score and a match by its overlap.

	Scores count from `floor` up, so that nothing jumps when a box crosses it.
	"""
	floor = max([floor, *(s for one in (before, after) for s in one.scores[_MOST_WEIGHED:][:1])])
	before, after = before.above(floor), after.above(floor)
	ours, theirs = before.scores - floor, after.scores - floor
	shared = np.minimum.outer(ours, theirs) * class_overlaps(before, after)
	rows, columns = _assign(shared)
	total = ours.sum() + theirs.sum()
	ours[rows] -= shared[rows, columns]
	theirs[columns] -= shared[rows, columns]
	return float(ours.sum() + theirs.sum()), float(total)


def amplify(before: Boxes, after: Boxes, factor: float) -> Boxes:
	"""`after`, with each box that many times further from its partner in place and in log-odds."""
	ours, theirs = before[:_MOST_WEIGHED], after[:_MOST_WEIGHED]
	overlap = class_overlaps(ours, theirs)
	shared = np.minimum.outer(ours.scores, theirs.scores) * overlap
	rows, columns = _assign(np.where(overlap >= LEAST_OVERLAP, shared, 0))
	corners, scores = after.corners.copy(), after.scores.copy()
	corners[columns] += (factor - 1) * (corners[columns] - before.corners[rows])
	shift = (factor - 1) * (_log_odds(scores[columns]) - _log_odds(before.scores[rows]))
	moved = (1 + np.tanh((_log_odds(scores[columns]) + shift) / 2)) / 2
	scores[columns] = np.where(shift == 0, scores[columns], moved)
	return Boxes.ranked(corners, scores, after.classes, after.slots)


def _log_odds(scores: np.ndarray) -> np.ndarray:
	scores = np.minimum(scores, _CERTAIN)
	return np.log(scores / (1 - scores))


def _assign(worth: np.ndarray) -> Partners:
	from scipy.optimize import linear_sum_assignment

	rows, columns = linear_sum_assignment(worth, maximize=True)
	paired = worth[rows, columns] > 0
	return rows[paired], columns[paired]
