"""The user's own measure of harm, over the whole data."""

import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from workbench.data import Batch, BySample
from workbench.errors import TaskError
from workbench.evaluation import intervals
from workbench.evaluation.look import Look
from workbench.evaluation.pair import Pair
from workbench.evaluation.tensor_errors import output_error
from workbench.evaluation.whole_data import LIMIT_BYTES, WholeData, size_bytes

from .judge import Clue, Judge, Outcome, Tally

ARGUMENTS = ("outputs", "reference", "labels", "inputs")
_DRAWS, _DRAWS_OF_LARGE_DATA, _LARGE_BYTES = 200, 40, 2**25
#: By this many events, Poisson's upper limit lies over the resampled one.
_STEPS_UNSEEN = 2


@dataclass(kw_only=True)
class Function(Judge):
	name = "function"
	harm_is = "what the function returns"
	score_is = ""
	is_share = False
	any_shape = True

	function: Callable[..., float]
	arguments: tuple[str, ...]

	@classmethod
	def reading(cls, look: Look, output: str) -> Self:
		function = look.task.function
		assert function is not None
		arguments = arguments_of(function, look.labels is not None)
		outputs = (output,) if look.task.output else tuple(look.outputs)
		return cls(outputs=outputs, function=function, arguments=arguments)

	def clue(self, look: Look) -> Clue | None:
		return None

	@property
	def notes(self) -> list[str]:
		unused = self.labelled and "labels" not in self.arguments
		return ["The task's function takes no `labels`, so the labels were not used."] * unused

	def targets(self, batch: Batch, expected: BySample) -> Any:
		return batch.labels

	def add(self, pair: Pair, tally: Tally) -> None:
		got, expected = (
			BySample({name: side[name] for name in self.outputs}, side.whole & set(self.outputs))
			for side in (pair.got, pair.expected)
		)
		tally.kept.append(Pair(pair.batch, got, expected))
		tally.so_far["bytes"] += size_bytes(tally.kept[-1])
		if tally.so_far["bytes"] > LIMIT_BYTES:
			raise TaskError(
				f"A function as the task sees all inputs and outputs at once, and they pass the "
				f"limit of {LIMIT_BYTES // 2**30} GiB. Use fewer samples, or a built-in task."
			)

	def outcome(self, tally: Tally) -> Outcome:
		data = WholeData(tally.kept, self.arguments)
		value, signal = self._call(data.arguments()), output_error(tally.kept)
		found = Outcome(intervals.Estimate(value, -math.inf, math.inf), data.count, signal)
		if not tally.detailed or not math.isfinite(value):
			found.harm = intervals.Estimate(value, value, value)
		elif data.count > 1 and data.can_be_drawn_from:
			draws = _DRAWS if tally.so_far["bytes"] < _LARGE_BYTES else _DRAWS_OF_LARGE_DATA
			found.harm = self._bootstrap(data, value, draws)
		elif data.count > 1:
			found.notes.append("An output has no row for each sample, so harm has no interval.")
		return found

	def _bootstrap(self, data: WholeData, value: float, draws: int) -> intervals.Estimate:
		values = []
		for rows in np.random.default_rng(0).integers(data.count, size=(draws, data.count)):
			try:
				values.append(self._call(data.arguments(np.sort(rows))))
			except TaskError:  # a draw may lack a class, which an area under a curve needs
				values.append(math.nan)
		if np.isnan(values).mean() > 0.5:
			return intervals.Estimate(value, -math.inf, math.inf)
		low, high = np.nanquantile(values, [0.025, 0.975], method="nearest")
		if low == high == value == 0:
			high = intervals.after_no_change(data.count)
		# Draws hold no change that the data lacks, so a count of rare ones would end too low.
		steps = np.diff(np.unique(np.round(np.compress(np.isfinite(values), values), 12)))
		high += _STEPS_UNSEEN * steps.min() if len(steps) else 0
		return intervals.Estimate(value, min(float(low), value), max(float(high), value))

	def _call(self, arguments: dict[str, Any]) -> float:
		try:
			return float(self.function(**arguments))
		except MemoryError:
			raise
		except Exception as error:
			raise TaskError(
				f"The task's function gave {type(error).__name__}: {error}. It gets NumPy arrays "
				"(dicts of them, if there are several), and must return one number."
			) from error


def arguments_of(function: Callable[..., float], labelled: bool) -> tuple[str, ...]:
	"""Those of `ARGUMENTS` that it is to be called with."""
	found: list[str] = []
	for name, one in inspect.signature(function).parameters.items():
		required = one.default is one.empty and one.kind is not one.VAR_POSITIONAL
		if one.kind is one.VAR_KEYWORD:
			found += [name for name in ARGUMENTS if name != "labels" or labelled]
		elif name == "labels" and not labelled:
			if required:
				raise TaskError("The task's function takes `labels`, but there are none.")
		elif name in ARGUMENTS and one.kind is not one.POSITIONAL_ONLY:
			found.append(name)
		elif required:
			raise TaskError(
				f"The task's function takes `{name}`, but can be given only {', '.join(ARGUMENTS)}, by name."
			)
	if "outputs" not in found:
		raise TaskError("The task's function must take `outputs`, or it would measure nothing.")
	return tuple(dict.fromkeys(found))
