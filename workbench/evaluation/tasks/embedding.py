"""A vector for each sample, whose use is to find the samples near it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from workbench.data import Batch, BySample
from workbench.data.distance import Distance, as_floats, is_discrete
from workbench.evaluation import intervals
from workbench.evaluation.look import Look
from workbench.evaluation.pair import Pair
from workbench.evaluation.scores import Exhibit

from .clues import named_as_features
from .judge import (
	GUESS,
	LIKELY,
	SURE,
	Clue,
	Judge,
	Outcome,
	Tally,
	are_whole,
)

#: Every pair of samples is compared, so only the first count.
MOST_SAMPLES = 8192
_FEWEST_SAMPLES, _MOST_NEIGHBOURS, _SHOWN_NEIGHBOURS = 3, 10, 10
#: Neighbours whose cosines differ by less than float32 can tell are equally near.
_TIE = 1e-6
_ROWS_AT_ONCE = 256
_USUAL_WIDTHS = (128, 256, 384, 512, 768, 1024, 1280, 1536, 2048, 3072, 4096)


@dataclass(kw_only=True)
class Embedding(Judge):
	name = "embedding"
	harm_is = "the share of nearest neighbours that change"
	score_is = "accuracy by nearest neighbour"

	#: The axes that are averaged away: tokens, or a feature map's pixels.
	pooled: tuple[int, ...] = ()

	@classmethod
	def reading(cls, look: Look, output: str) -> Self | None:
		values, tensor = look.outputs[output], look.layout.of_output[output]
		if is_discrete(values) or values.ndim < 2 or not values.size or values[0].size < 2:
			return None
		if output in look.first.whole and look.layout.batched:
			return None
		sequences = [tensor.moved(axis) for axis in tensor.sequence_axes]
		width = 1 if values.ndim > 3 or sequences == [2] else values.ndim - 1
		pooled = tuple(axis for axis in range(1, values.ndim) if axis != width)
		return cls(outputs=(output,), vocabulary=look.vocabulary, pooled=pooled)

	def clue(self, look: Look) -> Clue | None:
		values, output = as_floats(look.outputs[self.output]), self.output
		flat, width = values[0].size == values.shape[1], values.shape[1]
		norms = np.linalg.norm(values.reshape(len(values), -1), axis=1)
		if flat and width >= 8 and np.allclose(norms, 1, atol=1e-3) and values.max() < 0.99:
			return Clue(SURE, "each of its rows has length 1")
		if named_as_features(output) and (flat or values.ndim == 3 or look.named(output, "hidden")):
			sentence, last = flat and look.named(output, "embed"), look.named(output, "last_hidden")
			return Clue(
				LIKELY + 0.3 * sentence + 0.2 * (last and values.ndim == 3) + 0.1 * flat,
				"its name says so",
			)
		dense = look.last_op(output) in ("Gemm", "MatMul", "Add", "Conv", "Softmax", "Sigmoid")
		if flat and (width in _USUAL_WIDTHS or (width >= 32 and not dense)):
			return Clue(GUESS + 0.25, f"it is a vector of {width:,} values for each sample")
		return None

	@property
	def notes(self) -> list[str]:
		return [f"'{self.output}' is averaged over each sample's positions."] * bool(self.pooled)

	def targets(self, batch: Batch, expected: BySample) -> np.ndarray:
		labels = np.asarray(batch.labels)
		named = labels.dtype.kind in "US"
		if labels.size != batch.count or not (named or (labels.dtype != object and are_whole(labels))):
			raise self.misfit(batch, "one class, as a number or a name")
		return labels.ravel()

	def add(self, pair: Pair, tally: Tally) -> None:
		room = MOST_SAMPLES - tally.so_far["samples"]
		tally.so_far["samples"] += len(pair.expected[self.output])
		if room <= 0:
			return
		real = pair.real(self.output)
		before, after = (self._unit(one[self.output], real) for one in (pair.expected, pair.got))
		tally.count(sample=pair.samples(self.output)[:room], before=before[:room], after=after[:room])
		if self.labelled:
			tally.count(label=self.targets(pair.batch, pair.expected)[:room])

	def outcome(self, tally: Tally) -> Outcome:
		samples, before, after = tally["sample"], tally["before"], tally["after"]
		count, signal = len(samples), Distance.between(after, before).error
		if count < _FEWEST_SAMPLES:
			note = f"Neighbours need at least {_FEWEST_SAMPLES} samples."
			return Outcome(intervals.NOTHING, count, signal, notes=[note])
		width = int(np.clip((count - 1) // 4, 1, _MOST_NEIGHBOURS))
		old, new, is_new = _neighbours(before, after, width)
		changed = is_new.sum(1)
		found = Outcome(intervals.share(changed, np.full(count, width)), count, signal)
		if tally.so_far["samples"] > count:
			found.notes.append(f"Neighbours are found among the first {count:,} samples.")
		if self.labelled and (known := ~np.isin(tally["label"].astype(str), ("-100", ""))).any():
			found.score = float(np.mean((tally["label"][new[:, 0]] == tally["label"])[known]))
			found.figures["accuracy"] = found.score

		def changes() -> Iterator[dict[str, Any]]:
			for row in np.flatnonzero(changed):
				lost = [one for one in old[row] if one not in new[row]][::-1]
				for gone, come in zip(lost, new[row][is_new[row]], strict=False):
					yield {"sample": samples[row], "before": samples[gone], "after": samples[come]}

		def exhibit(row: int) -> Exhibit:
			sides = (samples[side[row, :_SHOWN_NEIGHBOURS]].tolist() for side in (old, new))
			caption = f"{changed[row]} of its {width} nearest neighbours change."
			return Exhibit("neighbours", samples[row], next(sides), next(sides), caption=caption)

		tally.changed(int(changed.sum()), changes())
		tally.exhibit(changed, exhibit)
		return found

	def _unit(self, values: np.ndarray, real: np.ndarray | None) -> np.ndarray:
		with np.errstate(all="ignore"):
			values = as_floats(values) if real is None else np.where(real, as_floats(values), 0)
			vectors = values.sum(self.pooled, dtype=np.float64)
			lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
			return np.nan_to_num(vectors / lengths, posinf=0, neginf=0).astype(np.float32)


def _neighbours(before: np.ndarray, after: np.ndarray, width: int) -> tuple[np.ndarray, ...]:
	"""Each sample's nearest on both sides, and which of those after were not as near before."""
	parts = []
	for start in range(0, len(before), _ROWS_AT_ONCE):
		rows = np.arange(start, min(start + _ROWS_AT_ONCE, len(before)))
		(old, cosines), (new, _) = (_nearest(side, rows, width) for side in (before, after))
		least = np.take_along_axis(cosines, old[:, -1:], 1)
		parts.append((old, new, np.take_along_axis(cosines, new, 1) < least - _TIE))
	return tuple(map(np.concatenate, zip(*parts, strict=True)))


def _nearest(vectors: np.ndarray, rows: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray]:
	cosines = vectors[rows].astype(np.float64) @ vectors.T.astype(np.float64)
	cosines[np.arange(len(rows)), rows] = -math.inf
	best = np.sort(np.argpartition(cosines, -width)[:, -width:])
	order = np.argsort(-np.take_along_axis(cosines, best, 1), kind="stable")
	return np.take_along_axis(best, order, 1), cosines
