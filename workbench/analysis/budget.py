"""What a search must reach, and how a plan's outputs are held against it."""

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from numbers import Real

from workbench.errors import StudyError, TaskError, did_you_mean
from workbench.evaluation.evaluation import Evaluation
from workbench.evaluation.hearing import Damage, Hearing, damage
from workbench.evaluation.pair import Pair
from workbench.evaluation.task import Task
from workbench.evaluation.tensor_errors import OutputErrors, output_error
from workbench.evaluation.whole_data import Metric, Metrics

_BUILT_IN = ("rel_error", "max_abs_error", "kl_divergence")
_CHOOSING = ("classification", "language", "segmentation", "embedding")
#: It is the upper end of harm's interval that must fit the budget, so a search aims this far under.
_ROOM_FOR_THE_INTERVAL = 0.75


@dataclass(frozen=True)
class Budget:
	"""`max_error` limits `rel_error`, or `metric` if one is given. Lower is better."""

	max_error: float | None = None
	max_accuracy_drop: float | None = None
	metric: Metric | str | None = None
	max_harm: float | None = None

	def __post_init__(self) -> None:
		if len(self._limits) != 1:
			raise StudyError("tune needs one budget: max_harm=0.01, say, or max_error=, or max_accuracy_drop=.")
		if self.metric is not None and self.max_error is None:
			raise StudyError("metric= says what max_error limits, so pass max_error with it.")
		if not (self.metric is None or isinstance(self.metric, str) or callable(self.metric)):
			raise StudyError(
				f"metric is {self.metric!r}, but must be a function of (output, reference) that "
				f"is lower for better outputs, or one of {', '.join(_BUILT_IN)}."
			)
		(limit,) = self._limits
		if not isinstance(limit, Real) or isinstance(limit, bool) or not math.isfinite(limit):
			raise StudyError(f"The budget is {limit!r}, but must be a finite number, such as 0.01.")
		if limit < 0 and not callable(self.metric):
			raise StudyError(f"The budget is {limit!r}, but cannot be negative.")
		if self.max_accuracy_drop is not None and limit >= 1:
			raise StudyError(f"max_accuracy_drop is {limit!r}, but is a share: write 0.01 for one point.")

	@property
	def limit(self) -> float:
		return float(self._limits[0])

	@property
	def _limits(self) -> list[float]:
		return [v for v in (self.max_harm, self.max_error, self.max_accuracy_drop) if v is not None]

	@property
	def measure(self) -> str:
		if self.max_error is None:
			return "accuracy_drop" if self.max_harm is None else "harm"
		return "metric" if callable(self.metric) else self.metric or "rel_error"

	def allows(self, value: float) -> bool:
		# An accuracy drop is a difference of two shares, and inherits their rounding.
		return value <= self.limit + 1e-12 * (self.measure == "accuracy_drop")

	def is_promising(self, score: float) -> bool:
		"""Whether a plan with this score on a search's own samples is worth confirming."""
		return self.allows(score / (_ROOM_FOR_THE_INTERVAL if self.measure == "harm" else 1))

	def prepared(self, evaluation: Evaluation) -> Evaluation:
		"""The evaluation whose task measures what this budget limits."""
		known = (*_BUILT_IN, *evaluation.metrics)
		if isinstance(self.metric, str) and self.metric not in known:
			raise StudyError(
				f"There is no metric {self.metric!r}.{did_you_mean(self.metric, known)} "
				f"Pass a function, or one of {', '.join(known)}."
			)
		if self.measure == "accuracy_drop" and evaluation.samples.all_labels is None:
			raise StudyError("max_accuracy_drop needs labels. Pass labels= to compare, or use max_error.")
		if self.measure == "harm":
			return evaluation.with_task(evaluation.task.replace(budget=self.limit))
		if self.measure in ("kl_divergence", "accuracy_drop") and evaluation.jury.info.name not in _CHOOSING:
			with suppress(TaskError):  # scoring then says that there is nothing to tune for
				return evaluation.with_task(Task("classification"))
		return evaluation

	def assess(self, evaluation: Evaluation, pairs: Sequence[Pair]) -> Damage:
		"""A search ranks suspects by its `signal`."""
		if self.measure in ("harm", "kl_divergence", "accuracy_drop"):
			return damage(evaluation.jury, pairs)
		error = output_error(pairs, integers=True)
		return Damage(error, math.nan, error, math.nan)

	def score_and_error(self, evaluation: Evaluation, pairs: Sequence[Pair]) -> tuple[float, float]:
		found = self.assess(evaluation, pairs)
		if self.measure == "harm":
			return (math.inf if math.isnan(found.load) else found.load), found.signal
		return found.signal if self.measure == "rel_error" else self.score(evaluation, pairs), found.signal

	def score(self, evaluation: Evaluation, pairs: Iterable[Pair]) -> float:
		"""The figure that a budget other than harm limits. One that is NaN counts as infinite."""
		function = self.metric if callable(self.metric) else evaluation.metrics.get(self.measure)
		if function:
			metrics = Metrics({self.measure: function})
			for pair in pairs:
				metrics.add(pair)
			value = metrics.figures()[self.measure]
		elif self.measure == "rel_error":
			value = output_error(pairs, integers=True)
		elif self.measure == "max_abs_error":
			value = _largest_error(pairs)
		else:
			value = self._by_the_task(evaluation, pairs)
		return math.inf if math.isnan(value) else value

	def _by_the_task(self, evaluation: Evaluation, pairs: Iterable[Pair]) -> float:
		variant, reference = (Hearing(evaluation.jury.main, detailed=False) for _ in range(2))
		for pair in pairs:
			variant.add(pair)
			reference.add(Pair(pair.batch, pair.expected, pair.expected))
		name = self.measure.removesuffix("_drop")
		exact, found = reference.outcome().figures, variant.outcome().figures.get(name, math.nan)
		if name not in exact:
			raise StudyError(f"This model's outputs have no {name} to tune for. Use max_harm.")
		return exact[name] - found if self.measure == "accuracy_drop" else found


def checked_time_limit(time_limit: float | None) -> float:
	"""In seconds, and infinite for None."""
	if time_limit is not None and not (isinstance(time_limit, Real) and time_limit > 0):
		raise StudyError(f"time_limit is {time_limit!r}, but must be a number of seconds, or None.")
	return time_limit or math.inf


def _largest_error(pairs: Iterable[Pair]) -> float:
	errors: dict[str, OutputErrors] = {}
	for pair in pairs:
		for name in pair.expected:
			errors.setdefault(name, OutputErrors(name)).add(pair)
	figures = (one.figures(is_picture=False) for one in errors.values())
	return max((own["max_abs_error"] for own in figures if "max_abs_error" in own), default=math.nan)
