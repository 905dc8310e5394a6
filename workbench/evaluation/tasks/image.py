"""A picture for each sample: denoised, enlarged or generated."""

import math
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from workbench.data import Batch, BySample
from workbench.data.distance import as_floats
from workbench.evaluation.look import Look, channel_axis
from workbench.evaluation.pair import Pair
from workbench.evaluation.portraits import resized, to_picture
from workbench.evaluation.scores import Exhibit
from workbench.evaluation.tensor_errors import decibels

from .clues import named_as_features
from .judge import GUESS, LIKELY, SURE, Clue, Outcome, Tally
from .regression import Moments, Regression

#: Outputs up to this are taken to run from 0 to 1.
_UNIT = 2
#: The least correlation between a picture and a restored one.
_ALIKE = 0.5


@dataclass(kw_only=True)
class Image(Regression):
	name = "image"
	harm_is = "the RMS error over the reference's range"
	score_is = "PSNR in dB"

	target: Moments = field(default_factory=Moments)
	targets_in_bytes: bool = False

	@classmethod
	def reading(cls, look: Look, output: str) -> Self | None:  # type: ignore[override]
		values, labels = look.outputs[output], look.many_labels
		if values.ndim not in (3, 4, 5):
			return None
		in_bytes = labels.dtype == np.uint8 and labels.max() > _UNIT >= values.max(initial=0)
		return cls(outputs=(output,), targets_in_bytes=bool(in_bytes))

	def clue(self, look: Look) -> Clue | None:
		values = look.outputs[self.output]
		source = look.picture_input and look.batch.inputs[look.picture_input].shape
		as_large = source and values.ndim == 3 and values.shape[1:] in (source[2:], source[1:3])
		if not (channel_axis(values.shape) or as_large) or named_as_features(self.output):
			return None
		if values.dtype.kind in "biu" and values.dtype != np.uint8:
			return None
		if self.fits_labels(look):
			return Clue(SURE + 0.05, "it has the shape of a picture, and so have the labels")
		# Class scores for each pixel have that shape too.
		surely = look.picture_input is None or self._resembles(look, look.picture_input)
		return Clue(LIKELY if surely else GUESS + 0.3, "it has the shape of a picture")

	def targets(self, batch: Batch, expected: BySample) -> np.ndarray:
		labels = super().targets(batch, expected)
		return labels / 255 if self.targets_in_bytes else labels

	@property
	def notes(self) -> list[str]:
		note = "The targets are bytes and the outputs end near 1, so the targets are divided by 255."
		return [note] * (self.labelled and self.targets_in_bytes)

	def survey(self, batch: Batch, expected: BySample) -> None:
		super().survey(batch, expected)
		if self.labelled:
			target = as_floats(self.targets(batch, expected)).reshape(-1, 1)
			self.target.add(target, np.ones(1, bool))

	def scale(self) -> np.ndarray:
		span = self.pooled.highest - self.pooled.lowest
		return np.array([span]) if span > 0 else super().scale()

	def outcome(self, tally: Tally) -> Outcome:
		found = super().outcome(tally)
		if not math.isnan(found.score):
			found.score = decibels((self.target.highest - self.target.lowest) ** 2, found.score**2)
		return found

	def _resembles(self, look: Look, picture: str) -> bool:
		"""Whether each channel follows the same channel of the input, in the first sample."""
		sides = look.batch.inputs[picture][:1], look.outputs[self.output][:1]
		source, result = (
			np.moveaxis(as_floats(one), channel_axis(one.shape) or 0, 0).reshape(-1, *_size(one)) for one in sides
		)
		if len(source) != len(result):
			return False
		pairs = zip(resized(source, result.shape[1:]), result, strict=True)
		with np.errstate(all="ignore"):
			return all(np.corrcoef(a.ravel(), b.ravel())[0, 1] > _ALIKE for a, b in pairs)

	def _show(self, pair: Pair, tally: Tally, errors: np.ndarray) -> None:
		super()._show(pair, tally, errors)

		def exhibit(row: int) -> Exhibit:
			before, after = (_flat(side[self.output][row]) for side in (pair.expected, pair.got))
			finite = before[np.isfinite(before)]
			span = (finite.min(initial=math.inf), finite.max(initial=-math.inf))
			shown = (to_picture(one, span=span) for one in (before, after))
			caption = f"Its PSNR to the reference is {decibels(1, errors[row] ** 2):.1f} dB."
			sample = pair.samples(self.output)[row]
			return Exhibit("pictures", sample, next(shown), next(shown), caption=caption)

		tally.exhibit(errors, exhibit)


def _size(pictures: np.ndarray) -> tuple[int, ...]:
	return pictures.shape[1:3] if channel_axis(pictures.shape) == 3 else pictures.shape[-2:]


def _flat(values: np.ndarray) -> np.ndarray:
	"""Of a volume or a film, the middle slice."""
	return as_floats(values[:, values.shape[1] // 2] if values.ndim == 4 else values)
