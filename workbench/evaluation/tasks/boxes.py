"""The boxes of one picture, and how they overlap."""

from dataclasses import dataclass

import numpy as np

#: Beyond any picture, and small enough that an area stays finite.
_FARTHEST = 1e9


@dataclass(frozen=True)
class Boxes:
	"""The highest score comes first."""

	#: (boxes, 4): left, top, right and bottom.
	corners: np.ndarray
	scores: np.ndarray
	classes: np.ndarray
	#: The query, anchor or row that gave each. One may give a box of several classes.
	slots: np.ndarray

	@classmethod
	def ranked(cls, corners: np.ndarray, scores: np.ndarray, classes: np.ndarray, slots: np.ndarray) -> "Boxes":
		"""A box with a NaN in it shrinks to a point, and so overlaps no sound one."""
		corners = np.clip(corners.astype(np.float64), -_FARTHEST, _FARTHEST)
		corners[np.isnan(corners).any(axis=1)] = 0
		found = cls(corners, np.minimum(scores.astype(np.float64), 1), classes, slots)
		return found[np.argsort(-found.scores, kind="stable")]

	def __len__(self) -> int:
		return len(self.scores)

	def __getitem__(self, at: np.ndarray | slice) -> "Boxes":
		return Boxes(self.corners[at], self.scores[at], self.classes[at], self.slots[at])

	def above(self, score: float) -> "Boxes":
		return self[self.scores > score]

	def best_of_each_slot(self) -> "Boxes":
		return self[np.sort(np.unique(self.slots, return_index=True)[1])]

	def suppressed(self, overlap: float, most: int) -> "Boxes":
		"""Non-maximum suppression within each class."""
		kept: list[int] = []
		alive = np.ones(len(self), bool)
		while len(kept) < most and alive.any():
			kept.append(best := int(alive.argmax()))
			rivals = np.flatnonzero(alive & (self.classes == self.classes[best]))
			alive[rivals] = overlaps(self.corners[[best]], self.corners[rivals])[0] <= overlap
		return self[np.array(kept, int)]


def overlaps(first: np.ndarray, second: np.ndarray) -> np.ndarray:
	"""The IoU of each pair of corners. Equal boxes have 1, even if they have no area."""
	ours, theirs = first.T[:, :, None], second.T[:, None]
	sides = np.minimum(ours[2:], theirs[2:]) - np.maximum(ours[:2], theirs[:2])
	shared = np.maximum(sides, 0).prod(axis=0)
	areas = [np.maximum(one[2:] - one[:2], 0).prod(axis=0) for one in (ours, theirs)]
	union = areas[0] + areas[1] - shared
	return np.where((ours == theirs).all(axis=0), 1.0, shared / np.where(union > 0, union, 1))


def from_centres(boxes: np.ndarray) -> np.ndarray:
	"""Corners, from the centre's x and y, the width and the height."""
	centres, halves = boxes[..., :2], boxes[..., 2:] / 2
	return np.concatenate([centres - halves, centres + halves], axis=-1)
