"""A file's error on a study's samples, beside its row's on the same ones."""

import itertools
import time
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from workbench.engines.readers import Reader
from workbench.errors import BuildError, EngineError, UnavailableError
from workbench.evaluation.evaluation import Evaluation, runner
from workbench.evaluation.pair import Pair
from workbench.evaluation.scores import Scores
from workbench.evaluation.tensor_errors import sample_errors

#: No batch is begun after this long.
_TIME_LIMIT_S = 5.0
#: Errors within this factor are the same.
_SAME = 1.1
#: Runtimes round in other places, which may move an error by this factor and be no fault.
_ALIKE = 1.5
#: What the order of its sums can do to fp32.
_FP32_NOISE = 1e-4
#: A runtime that escapes an error of this size hides what the row found.
_NOTABLE = 0.05


class Trial(NamedTuple):
    reader: Reader
    #: Root mean squares of the samples' relative errors.
    error: float = np.nan
    row_error: float = np.nan
    samples: int = 0
    #: Of several outputs, the one that departs most from the row.
    output: str = ""
    #: Why the file did not load or run.
    failure: str = ""

    @property
    def agrees(self) -> bool:
        larger, smaller = max(self.error, self.row_error), min(self.error, self.row_error)
        return not self.failure and larger <= max(_SAME * smaller, _FP32_NOISE)

    @property
    def hides(self) -> bool:
        return self.row_error > max(_NOTABLE, _ALIKE * self.error)

    @property
    def is_harmless(self) -> bool:
        return not self.failure and is_no_worse(self.error, self.row_error) and not self.hides

    def __str__(self) -> str:
        if self.failure:
            return f"In {self.reader}, the file does not run. {self.failure.rstrip('.')}."
        what = f"output '{self.output}'" if self.output else "the file"
        return (
            f"In {self.reader}, {what} gives a typical sample an error of {self.error:.2g}, "
            f"against {self.row_error:.2g} in its row, on {self.samples:,} samples."
        )


def try_in(reader: Reader, evaluation: Evaluation, row: Scores) -> Trial:
    expected = _errors_of(row)
    try:
        with reader.open() as engine:
            pairs, deadline = evaluation.pairs(runner(engine)), time.monotonic() + _TIME_LIMIT_S
            found = [_errors_in(next(pairs), expected)]
            in_time = itertools.takewhile(lambda _: time.monotonic() < deadline, pairs)
            found += [_errors_in(pair, expected) for pair in in_time]
    except (BuildError, EngineError, UnavailableError) as error:
        return Trial(reader, failure=str(error))
    trials = [
        Trial(reader, _typical(ours), _typical(theirs[: len(ours)]), len(ours), output)
        for (output, theirs), ours in zip(expected.items(), np.concatenate(found, 1), strict=True)
    ]
    return min(trials, key=lambda one: (one.is_harmless, one.agrees, one.hides, -one.error))


def is_as_good(scores: Scores, other: Scores) -> bool:
    ours, theirs = _errors_of(scores), _errors_of(other)
    return all(
        is_no_worse(_typical(ours[name]), _typical(theirs[name])) for name in ours.keys() & theirs
    )


def is_no_worse(error: float, other: float) -> bool:
    return error <= max(_ALIKE * other, _FP32_NOISE)


def _errors_of(scores: Scores) -> Mapping[str, np.ndarray]:
    """By output; under "" where only each sample's worst is known."""
    return scores.output_errors or {"": scores.sample_errors}


def _errors_in(pair: Pair, outputs: Mapping[str, object]) -> list[np.ndarray]:
    return [pair.errors(name) if name else sample_errors(pair) for name in outputs]


def _typical(errors: np.ndarray) -> float:
    return float(np.sqrt(np.mean(np.square(errors))))
