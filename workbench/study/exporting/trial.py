"""A file's error on a study's samples, beside its row's on the same ones."""

import itertools
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from workbench.engines import Engine
from workbench.engines.readers import Reader
from workbench.errors import BuildError, EngineError, UnavailableError
from workbench.evaluation.evaluation import Evaluation, runner
from workbench.evaluation.tensor_errors import sample_errors
from workbench.progress import Progress

#: No batch is begun after this long.
_TIME_LIMIT_S = 5.0
#: Errors within this factor are the same.
_SAME = 1.1
#: Runtimes round in other places, which may raise an error by this factor and be no fault.
_ALIKE = 1.5
#: What the order of its sums can do to fp32.
_FP32_NOISE = 1e-4
#: Computing fp16 in fp32 lowers an error by less than this factor, unless it hides an overflow.
_HIDDEN = 10


class Trial(NamedTuple):
    reader: Reader
    #: Root mean squares of the samples' relative errors.
    error: float = np.nan
    row_error: float = np.nan
    samples: int = 0
    #: Why the file did not load or run.
    failure: str = ""

    @property
    def agrees(self) -> bool:
        larger, smaller = max(self.error, self.row_error), min(self.error, self.row_error)
        return self.is_harmless and larger <= max(_SAME * smaller, _FP32_NOISE)

    @property
    def is_harmless(self) -> bool:
        """Not worse than the row, nor so much better that it hides what the row found."""
        hides = not is_no_worse(self.row_error / _HIDDEN, self.error)
        return not self.failure and is_no_worse(self.error, self.row_error) and not hides

    def __str__(self) -> str:
        if self.failure:
            return f"In {self.reader}, the file does not run. {self.failure.rstrip('.')}."
        return (
            f"In {self.reader}, the file has an error of {self.error:.2g}, against "
            f"{self.row_error:.2g} in its row, on {self.samples:,} samples."
        )


def try_in(
    reader: Reader, evaluation: Evaluation, row_errors: np.ndarray, progress: Progress
) -> Trial:
    progress(f"checking the file in {reader.library}", None)
    try:
        errors = _first_errors(reader.open, evaluation)
    except (BuildError, EngineError, UnavailableError) as error:
        return Trial(reader, failure=str(error))
    return Trial(reader, typical(errors), typical(row_errors[: len(errors)]), len(errors))


def _first_errors(open_engine: Callable[[], Engine], evaluation: Evaluation) -> np.ndarray:
    """Each sample's error, for as many batches as run in the time limit."""
    with open_engine() as engine:
        pairs, deadline = evaluation.pairs(runner(engine)), time.monotonic() + _TIME_LIMIT_S
        errors = [sample_errors(next(pairs))]
        in_time = itertools.takewhile(lambda _: time.monotonic() < deadline, pairs)
        return np.concatenate([*errors, *map(sample_errors, in_time)])


def is_no_worse(error: float, other: float) -> bool:
    return error <= max(_ALIKE * other, _FP32_NOISE)


def typical(errors: np.ndarray) -> float:
    return float(np.sqrt(np.mean(np.square(errors))))
