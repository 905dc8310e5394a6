"""A variant's outputs against the reference's, added up one batch at a time."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from workbench.data.distance import is_discrete

from .hearing import Hearing
from .intervals import NOTHING
from .judgement import Case
from .jury import Jury
from .pair import Pair
from .scores import CLOSE, JUDGEMENTS, UNSURE, Answers, Scores
from .tasks.judge import Outcome
from .tensor_errors import OutputErrors, sample_errors
from .whole_data import Metric, Metrics

# Of several outputs, the table shows the worst value of these.
_WORST: dict[str, Callable[[list[float]], float]] = {
	"rel_error": max,
	"max_abs_error": max,
	"cosine": min,
	"nonfinite": sum,
	"agreement": min,
	"psnr_db": min,
}


class Comparison:
	"""Feed it every batch in order, then read `scores()`."""

	def __init__(
		self,
		jury: Jury,
		samples: int,
		*,
		lossy: bool,
		synthetic: bool = False,
		metrics: Mapping[str, Metric] | None = None,
	) -> None:
		self._jury, self._lossy, self._synthetic = jury, lossy, synthetic
		self._metrics = Metrics(metrics or {})
		# Enlarged errors decide nothing for fp32, or on synthetic data.
		count = samples if lossy and not synthetic else None
		self._main = Hearing(jury.main, True, count)
		self._others = [Hearing(judge, True, count) for judge in jury.others]
		self._doubts = [Hearing(judge, False) for judge in [jury.doubt] if judge]
		self._errors: dict[str, OutputErrors] = {}
		self._kinds: dict[str, str] = {}
		self._sample_errors: list[np.ndarray] = []
		self._running: dict[str, list[float]] = {}
		self._is_reference = True

	def add(self, pair: Pair) -> None:
		self._is_reference &= pair.identical
		for name, expected in pair.expected.items():
			if name not in self._errors:
				self._errors[name] = OutputErrors(name)
				self._kinds[name] = _kind(expected[0] if name in pair.expected.whole else expected)
			self._errors[name].add(pair)
			self._running.setdefault(name, []).append(self._errors[name].error)
		self._sample_errors.append(sample_errors(pair))
		for hearing in (self._main, *self._others, *self._doubts):
			hearing.add(pair)
		self._metrics.add(pair)

	def scores(self) -> Scores:
		heard = [(hearing, self._outcome(hearing)) for hearing in (self._main, *self._others)]
		kinds = self._kinds | {one.judge.output: one.judge.kind for one, _ in heard if one.judge.kind}
		by_output = {name: own.figures(kinds[name] == "image") for name, own in self._errors.items()}
		overall = {
			figure: worst(values)
			for figure, worst in _WORST.items()
			if (values := [found[figure] for found in by_output.values() if figure in found])
		}
		for hearing, outcome in heard:
			by_output[hearing.judge.output] |= outcome.figures | {"harm": outcome.harm.value}
		overall |= {name: v for name, v in heard[0][1].figures.items() if name != "centred_error"}
		overall |= self._metrics.figures()
		findings = [finding for errors in self._errors.values() for finding in errors.findings()]
		findings += self._metrics.notes()
		answers = self._answers(heard)
		if not self._is_reference:
			findings += heard[0][1].notes
		errors = np.concatenate(self._sample_errors)
		running = {name: np.array(steps) for name, steps in self._running.items()}
		return Scores(overall, by_output, kinds, errors, findings, answers, running_errors=running)

	def _outcome(self, hearing: Hearing) -> Outcome:
		found = hearing.outcome()
		return found if self._measured(hearing) else replace(found, harm=NOTHING)

	def _measured(self, hearing: Hearing) -> bool:
		return any(self._errors[name].measured for name in hearing.judge.outputs)

	def _answers(self, heard: list[tuple[Hearing, Outcome]]) -> Answers:
		outcome, tally = heard[0][1], self._main.tally
		found = Answers(*outcome.harm, outcome.score)
		if self._is_reference:
			found.harm_low = found.harm_high = found.harm
			return found
		found.changes, found.change_count = tally.changes, tally.change_count
		found.exhibits = tally.exhibits
		found.judgement, found.reason = self._judge(*heard[0])
		for hearing, other in heard[1:]:
			word, reason = self._judge(hearing, other)
			if JUDGEMENTS.index(word) > JUDGEMENTS.index(found.judgement):
				name = found.other_output = hearing.judge.output
				found.judgement = word
				found.reason = (
					f"The judgement is that of output '{name}', which the task does not read: by "
					f"{self._jury.info.others[name]} its harm is {other.harm.value:.2g}, against a "
					f"budget of {hearing.judge.budget:g}. {reason}"
				).strip()
		for hearing in self._doubts if found.judgement == CLOSE else ():
			if (harm := hearing.outcome().harm.value) > hearing.judge.budget:
				found.judgement = UNSURE
				found.reason = (
					f"It is close as {self._main.judge.name}, but that may not be the task. As "
					f"{hearing.judge.name}, its harm is {harm:.2g}, against a budget of "
					f"{hearing.judge.budget:g}. Say which with task=."
				)
		return found

	def _judge(self, hearing: Hearing, outcome: Outcome) -> tuple[str, str]:
		judge = hearing.judge
		distances = [self._errors[name].distance for name in judge.outputs]
		agrees = self._kinds[judge.output] == "discrete" and outcome.harm.value == 0
		if hearing is not self._main and self._measured(hearing) and (agrees or not outcome.samples):
			return CLOSE, ""  # integers that agree exactly, or an output that is always empty
		return Case(
			outcome,
			judge.budget,
			self._lossy,
			self._synthetic,
			any(distance.broken for distance in distances),
			hearing.amplified() if outcome.harm.value == 0 else None,
			hearing.factor,
			self._jury.noise.get(judge.output, 0.0),
		).judgement()


def _kind(array: np.ndarray) -> str:
	if is_discrete(array):
		return "discrete"
	return {3: "sequence", 4: "other" if array.shape[2:] == (1, 1) else "image"}.get(array.ndim, "other")
