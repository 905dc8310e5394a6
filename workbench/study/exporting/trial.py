"""A file's error on a study's samples, beside its row's on the same ones."""

import math
import time
from typing import NamedTuple

from workbench.engines.readers import Reader
from workbench.errors import BuildError, EngineError, UnavailableError
from workbench.evaluation.evaluation import Evaluation, runner
from workbench.evaluation.scores import Scores
from workbench.evaluation.tensor_errors import OutputErrors, error_in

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
	#: As the table's `rel_error`.
	error: float = math.nan
	row_error: float = math.nan
	#: How many samples ran in the time limit; 0 if all did.
	first: int = 0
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
		part = f", on the first {self.first:,} samples" * bool(self.first)
		return (
			f"In {self.reader}, {what} has an error of {self.error:.2g}, against {self.row_error:.2g} in its row{part}."
		)


def try_in(reader: Reader, evaluation: Evaluation, row: Scores) -> Trial:
	outputs, batches, samples = [OutputErrors(name) for name in _compared(row)], 0, 0
	try:
		with reader.open() as engine:
			# An older study holds only the errors over all its samples.
			deadline = time.monotonic() + (_TIME_LIMIT_S if row.running_errors else math.inf)
			for pair in evaluation.pairs(runner(engine)):
				batches, samples = batches + 1, samples + pair.batch.count
				for output in outputs:
					output.add(pair)
				if time.monotonic() > deadline:
					break
	except (BuildError, EngineError, UnavailableError) as error:
		return Trial(reader, failure=str(error))
	first = samples if samples < len(evaluation.samples) else 0
	several = len(row.by_output) > 1
	trials = [Trial(reader, one.error, _error(row, one.name, batches), first, one.name * several) for one in outputs]
	return min(trials, key=lambda one: (one.is_harmless, one.agrees, one.hides, -one.error))


def is_as_good(scores: Scores, other: Scores) -> bool:
	return all(is_no_worse(_error(scores, name), _error(other, name)) for name in _compared(other))


def is_no_worse(error: float, other: float) -> bool:
	return error <= max(_ALIKE * other, _FP32_NOISE)


def _compared(scores: Scores) -> list[str]:
	"""Integers count only if nothing is float, as one that flips is a large change by chance."""
	floats = [name for name in scores.by_output if scores.kinds[name] != "discrete"]
	return floats or list(scores.by_output)


def _error(scores: Scores, output: str, batches: int = 0) -> float:
	"""Over that many batches; with 0, over all."""
	if output in scores.running_errors:
		return float(scores.running_errors[output][batches - 1])
	return error_in(scores.by_output[output])
