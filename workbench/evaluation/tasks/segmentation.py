"""A class for each pixel or voxel."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from workbench.data import Batch, BySample
from workbench.data.distance import Distance, as_floats, is_discrete
from workbench.data.labels import check_classes
from workbench.evaluation import intervals
from workbench.evaluation.look import Look, channel_axis
from workbench.evaluation.pair import Pair
from workbench.evaluation.portraits import LARGE, resized
from workbench.evaluation.scores import Exhibit
from workbench.evaluation.tensor_errors import quick_distance
from workbench.evaluation.vocabulary import NO_ANSWER

from .class_scores import choices, enlarged_probabilities, sum_to_one
from .classification import cut_at
from .clues import holds_probabilities, named_as_features
from .judge import (
	GUESS,
	LIKELY,
	SURE,
	Clue,
	Judge,
	Outcome,
	Tally,
	are_whole,
	stacked_labels,
)

_MOST_CLASSES = 256
#: What data sets call a pixel that has no label.
_VOID = 255
#: A class counts in full from this many pixels, or this share of all. One stray pixel of a class
#: that is otherwise absent would else cost as much as losing a whole class.
_FULL_PIXELS, _FULL_SHARE = 1000, 1e-3


@dataclass(kw_only=True)
class Segmentation(Judge):
	name = "segmentation"
	harm_is = "1 - mean IoU with the reference's map"
	score_is = "mean IoU"

	classes: int
	#: The axis of the classes' scores; None if there is one value for each pixel.
	axis: int | None = None
	#: Where each channel is a mask of its own: the score from which a pixel is in it.
	cut: float | None = None
	probabilities: bool = False
	#: Whether masks are saved as 0 and 1, so that 255 is void and not the mask itself.
	masks_hold_ones: bool = False

	@classmethod
	def reading(cls, look: Look, output: str) -> Self | None:
		values = look.outputs[output]
		if values.ndim not in (3, 4, 5) or not values.size or math.prod(values.shape[2:]) == 1:
			return None
		found = cls(outputs=(output,), vocabulary=look.vocabulary, classes=_MOST_CLASSES)
		if is_discrete(values):
			return found if values.max() < _MOST_CLASSES else None
		found.axis = _class_axis(look, values) if values.ndim > 3 else None
		found.classes = 1 if found.axis is None else values.shape[found.axis]
		if found.classes == 1 or look.task.threshold or look.last_op(output) == "Sigmoid":
			found.threshold, found.classes = look.task.threshold or 0.5, found.classes + 1
			found.probabilities = holds_probabilities(look, output)
			found.cut = cut_at(found.threshold, found.probabilities)
			found.masks_hold_ones = look.many_labels.dtype != object and 1 in look.many_labels
		else:
			found.probabilities = sum_to_one(values, found.axis or 1)
		return found

	def clue(self, look: Look) -> Clue | None:
		values, output = look.outputs[self.output], self.output
		if named_as_features(output) or look.named(output, "atten|attn"):
			return None
		of_a_picture = look.picture_input and (values.ndim > 3 or min(values.shape[1:]) > 8)
		if values.ndim == 3 and not (of_a_picture and (is_discrete(values) or self._named(look))):
			return None
		if look.built_as("Segmentation") and look.named(output, "logit"):
			return Clue(SURE + 0.1, f"the model is a {look.model.architecture.split()[0]}")
		if self.fits_labels(look):
			return Clue(SURE + 0.1, "the labels are a class number for each pixel")
		if self.cut is None and self.axis and sum_to_one(values, self.axis):
			return Clue(SURE, "its channels sum to 1 at each pixel")
		if self._named(look) or (look.named(output, "logit") and values.ndim > 3):
			return Clue(LIKELY + 0.5, "its name says so")
		if is_discrete(values):
			return Clue(LIKELY, "it is a map of whole numbers") if values.dtype != "u1" else None
		if of_a_picture and not channel_axis(values.shape) and self.classes <= _MOST_CLASSES:
			return Clue(GUESS, f"it has {values.shape[self.axis or 1]} values for each pixel")
		return None

	def targets(self, batch: Batch, expected: BySample) -> np.ndarray:
		"""Shaped like `_maps`, but at their own resolution. A negative one is not counted."""
		labels, maps = stacked_labels(batch), self._maps(expected[self.output][:1])
		if labels.ndim == maps.ndim - 1:
			labels = labels[:, None]
		elif labels.ndim == maps.ndim and self.axis:
			labels = np.moveaxis(labels, self.axis, 1)
			one_hot = self.cut is None and labels.shape[1] == self.classes and are_whole(labels)
			labels = labels.argmax(1, keepdims=True) if one_hot and sum_to_one(labels, 1) else labels
		if labels.ndim != maps.ndim or labels.shape[1] != maps.shape[1] or not are_whole(labels):
			raise self.misfit(batch, f"a map of class numbers, such as one of shape {maps.shape[2:]}")
		labels = labels.astype(np.int64)
		if self.cut is not None:  # a mask is saved as 0 and 1, or as 0 and 255
			check_classes(labels[(labels >= 0) & (labels != _VOID)], 2)
			void = (labels < 0) | ((labels == _VOID) & self.masks_hold_ones)
			return np.where(void, -1, self._numbered(labels > 0))
		labels[(labels == _VOID) & (self.axis is None or self.classes <= _VOID)] = -1
		check_classes(labels[labels >= 0], self.classes)
		return labels

	def add(self, pair: Pair, tally: Tally) -> None:
		before = self._maps(pair.expected[self.output])
		after = before if pair.identical else self._maps(pair.got[self.output])
		shared, either = self._overlaps(before, after, np.ones(before.shape, bool))
		tally.count(shared=shared, either=either, pixels=np.full(len(before), before[0].size))
		tally.kept.append(quick_distance(pair, self.output))
		if self.labelled:
			labels = self.targets(pair.batch, pair.expected)
			right, seen = self._overlaps(labels, resized(after, labels.shape[2:]), labels >= 0)
			tally.count(right=right.sum(0)[None], seen=seen.sum(0)[None], known=(labels >= 0).sum())
		changed = (before != after).reshape(len(before), -1).sum(1)
		samples = pair.samples(self.output)
		for row in np.flatnonzero(changed):
			moves = self._moves(before[row], after[row]) if tally.detailed else [{}]
			tally.changed(len(moves), ({"sample": samples[row]} | move for move in moves))

		def exhibit(row: int) -> Exhibit:
			shown = [_small(side[row]) for side in (before, after)]
			names = [[int(number), self._name(number)] for number in np.unique(shown)]
			caption = f"{changed[row]:,} of {before[row].size:,} pixels change."
			return Exhibit("masks", samples[row], shown[0], shown[1], names, caption)

		tally.exhibit(changed, exhibit)

	def outcome(self, tally: Tally) -> Outcome:
		shared, either, pixels = tally["shared"], tally["either"], tally["pixels"].sum()
		full, occur = min(_FULL_PIXELS, _FULL_SHARE * pixels), either.any(0)
		shared, either = shared[:, occur], either[:, occur]
		value = float(_lost_overlap(shared.sum(0), either.sum(0), full))
		left_out = _lost_overlap(shared.sum(0) - shared, either.sum(0) - either, full)
		harm = intervals.bounded(value, intervals.jackknife_variance(left_out), len(shared), pixels)
		distance = sum(tally.kept, Distance())
		found = Outcome(harm, len(shared), value if distance.differing else distance.error)
		if tally["known"].sum():
			right, seen = tally["right"].sum(0)[:-1], tally["seen"].sum(0)[:-1]
			found.score = float(np.mean(right[seen > 0] / seen[seen > 0]))
			found.figures["accuracy"] = float(right.sum() / tally["known"].sum())
		return found

	def enlarged(self, ours: np.ndarray, exact: np.ndarray, factor: float) -> np.ndarray:
		if not self.probabilities:
			return super().enlarged(ours, exact, factor)
		return enlarged_probabilities(ours, exact, factor, self.axis if self.cut is None else None)

	def _named(self, look: Look) -> bool:
		return look.named(self.output, "seg|mask")

	def _maps(self, values: np.ndarray) -> np.ndarray:
		"""(samples, layers, ...) of class numbers: a layer for each mask, or else just one."""
		if is_discrete(values):
			return values.astype(np.int64).reshape(len(values), 1, *np.squeeze(values[0]).shape)
		scores = as_floats(values[:, None] if self.axis is None else np.moveaxis(values, self.axis, 1))
		if self.cut is None:
			return choices(scores, 1)[:, None]
		return np.where(np.isnan(scores), NO_ANSWER, self._numbered(scores > self.cut))

	def _numbered(self, masks: np.ndarray) -> np.ndarray:
		return masks * np.arange(1, masks.shape[1] + 1).reshape(-1, *[1] * (masks.ndim - 2))

	def _overlaps(self, first: np.ndarray, second: np.ndarray, counted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
		"""Each sample's intersection and union by class. The last column is for no class."""

		def count(maps: np.ndarray, where: np.ndarray) -> np.ndarray:
			maps = np.where((maps < 0) | (maps >= self.classes), self.classes, maps)
			rows = zip(maps, where, strict=True)
			return np.array([np.bincount(m[at], minlength=self.classes + 1) for m, at in rows], "i4")

		shared = count(first, counted & (first == second))
		return shared, count(first, counted) + count(second, counted) - shared

	def _moves(self, before: np.ndarray, after: np.ndarray) -> list[dict[str, Any]]:
		changed = before != after
		moves, counts = np.unique([before[changed], after[changed]], axis=1, return_counts=True)
		return [
			{"before": self._name(moves[0, at]), "after": self._name(moves[1, at])} | {"pixels": counts[at]}
			for at in np.argsort(-counts, kind="stable")
		]

	def _name(self, number: int) -> str | int:
		if self.cut is not None and len(self.vocabulary.class_names) == self.classes - 1:
			return self.vocabulary.name(number - 1) if number > 0 else "background"
		return self.vocabulary.name(number)


def _lost_overlap(shared: np.ndarray, either: np.ndarray, full: float) -> np.ndarray:
	weights = np.minimum(either / full, 1)
	lost = weights * (either - shared) / np.maximum(either, 1)
	return lost.sum(-1) / np.maximum(weights.sum(-1), np.finfo(float).tiny)


def _class_axis(look: Look, values: np.ndarray) -> int:
	"""The second, unless the labels, a softmax or the input's form point to the last."""
	labels = stacked_labels(look.batch).shape[1:]
	if (labels == values.shape[1:-1]) != (labels == values.shape[2:]):
		return -1 if labels == values.shape[1:-1] else 1
	if sum_to_one(values, 1) != sum_to_one(values, -1):
		return 1 if sum_to_one(values, 1) else -1
	picture = look.picture_input and channel_axis(look.batch.inputs[look.picture_input].shape)
	return -1 if picture == 3 and values.shape[1] >= values.shape[-1] else 1


def _small(layers: np.ndarray) -> np.ndarray:
	"""One map to look at. Of a volume, the middle slice."""
	shown = np.atleast_2d(layers.max(0))
	while shown.ndim > 2:
		shown = shown[len(shown) // 2]
	scale = min(LARGE / max(shown.shape), 1)
	return resized(shown, tuple(max(round(size * scale), 1) for size in shown.shape)).astype("i2")
