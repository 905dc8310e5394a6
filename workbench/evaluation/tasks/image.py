"""A picture for each sample: denoised, enlarged or generated."""

import math
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from workbench.data import Batch, BySample
from workbench.data.distance import as_floats
from workbench.evaluation.look import Look, channel_axis
from workbench.evaluation.pair import Pair
from workbench.evaluation.portraits import to_picture
from workbench.evaluation.scores import Exhibit
from workbench.evaluation.tasks.clues import named_as_features
from workbench.evaluation.tasks.judge import LIKELY, SURE, Clue, Outcome, Tally
from workbench.evaluation.tasks.regression import Moments, Regression
from workbench.evaluation.tensor_errors import decibels


@dataclass(kw_only=True)
class Image(Regression):
    name = "image"
    harm_is = "the RMS error over the reference's range"
    score_is = "PSNR in dB"

    target: Moments = field(default_factory=Moments)

    @classmethod
    def reading(cls, look: Look, output: str) -> Self | None:  # type: ignore[override]
        return cls(outputs=(output,)) if look.outputs[output].ndim in (3, 4, 5) else None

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
        return Clue(LIKELY, "it has the shape of a picture")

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


def _flat(values: np.ndarray) -> np.ndarray:
    """Of a volume or a film, the middle slice."""
    return as_floats(values[:, values.shape[1] // 2] if values.ndim == 4 else values)
