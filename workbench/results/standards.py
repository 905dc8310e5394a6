"""How a row is judged and described: by the study's task, or by its error where it has none."""

import math
from dataclasses import dataclass

from workbench.engines.effective import WIDENED
from workbench.evaluation.scores import BREAKS, CLOSE, DRIFTS, UNSURE, Answers, TaskInfo

from .record import REFERENCE, Record, Row

_SCORED_AS_A_SHARE = ("classification", "segmentation", "detection", "embedding")
_READ_AS = {
	"classification": "class scores",
	"segmentation": "class scores",
	"embedding": "an embedding",
	"regression": "quantities",
}
_VERBS = {BREAKS: "breaks the model", DRIFTS: "drifts", UNSURE: "is unsure"}
#: With no task, a variant is close with at most this error and this share of answers changed.
_CLOSE_ERROR, _CLOSE_CHANGED, _BROKEN_ERROR = 0.05, 0.02, 0.5


def standard_of(record: Record) -> "ByTask | ByError":
	return ByTask(record, record.task) if record.task else ByError(record)


def quoted(row: Row) -> str:
	"""A name of the user's own needs quotes to be read as one."""
	return row.name if ":" in row.name and " " not in row.name else f"'{row.name}'"


def harm_text(task: TaskInfo, value: float) -> str:
	if not task.is_share or not math.isfinite(value) or value >= 100:
		return f"{value:.2g}"
	return f"{value:,.0%}" if value >= 0.1 else f"{100 * value:.2g}%"


def score_text(task: TaskInfo, value: float) -> str:
	return f"{value:.1%}" if task.name in _SCORED_AS_A_SHARE else f"{value:,.4g}"


@dataclass(frozen=True)
class ByTask:
	record: Record
	task: TaskInfo

	def judgement(self, row: Row) -> str:
		return _answers(row).judgement

	def loss(self, row: Row) -> tuple[float, ...]:
		"""Lower is better."""
		return tuple(math.inf if math.isnan(v) else v for v in (_answers(row).harm, row.scores.error))

	def quality(self, row: Row) -> str:
		task, answers = self.task, _answers(row)
		harm, low, high = (harm_text(task, v) for v in (answers.harm, answers.harm_low, answers.harm_high))
		text = f"{_caveats(row)}harm {harm}"
		if self.judgement(row) == UNSURE and low != high and math.isfinite(answers.harm_high):
			text += f" (from {low} to {high})"
		if not math.isnan(answers.score):
			scores = (answers.score, _answers(self.record.rows[REFERENCE]).score)
			text += f", {task.score_is} {' against '.join(score_text(task, v) for v in scores)}"
		return text

	def warning(self, row: Row) -> str:
		answers = _answers(row)
		lead = f"{quoted(row)} {_VERBS[answers.judgement]}"
		if row.scores.overall.get("nonfinite") and answers.judgement == BREAKS:
			return f"{lead}: it gives NaN or infinity."
		if math.isnan(answers.harm):
			return f"{lead}: no answer could be measured."
		if answers.other_output:
			return f"{lead} in output '{answers.other_output}' (its note says how)."
		reason = "" if self.record.data.synthetic else answers.reason
		return f"{lead}: {self.quality(row)}. {reason}".strip()

	@property
	def basis(self) -> str:
		task, budget = self.task, harm_text(self.task, self.task.budget)
		if task.is_function:
			return f"(Harm is what the task '{task.name}' returns, and its budget is {budget}.)"
		meaning = f"Harm is {task.harm_is}, and its budget is {budget}."
		if task.guessed:
			reading = _READ_AS.get(task.name, "its answer")
			return (
				f"(The task, {task.name}, is a guess: '{task.outputs[0]}' is read as {reading}, as "
				f"{task.evidence}. If that is wrong, name the task. {meaning})"
			)
		source = f", inferred from '{task.outputs[0]}', as {task.evidence}" if task.evidence else ""
		return f"(The task is {task.name}{source}. {meaning})"


@dataclass(frozen=True)
class ByError:
	record: Record
	basis = (
		f"(This study was saved with no task, so close means an error up to {_CLOSE_ERROR:g}, and "
		f"up to {_CLOSE_CHANGED:.0%} of answers changed.)"
	)

	def judgement(self, row: Row) -> str:
		if row.scores.error <= _CLOSE_ERROR and _changed(row) <= _CLOSE_CHANGED + 1e-9:
			return CLOSE
		return BREAKS if row.scores.error > _BROKEN_ERROR else DRIFTS

	def loss(self, row: Row) -> tuple[float, ...]:
		return (row.scores.error,)

	def quality(self, row: Row) -> str:
		overall = row.scores.overall
		if "rel_error" not in overall:
			return f"{overall['agreement']:.1%} of the values agree"
		text = f"{_caveats(row)}error {overall['rel_error']:.2g}"
		reference = self.record.rows[REFERENCE].scores.overall
		if "accuracy" in overall and "accuracy" in reference:
			text += f", accuracy {overall['accuracy']:.1%} against {reference['accuracy']:.1%}"
		return text

	def warning(self, row: Row) -> str:
		name, error = quoted(row), row.scores.error
		if row.scores.overall.get("nonfinite"):
			return f"{name} breaks the model: it gives NaN or infinity."
		if math.isinf(error) or "rel_error" not in row.scores.overall:
			return " ".join([f"{name} differs from the reference.", *row.scores.findings])
		changed = f", and {_changed(row):.1%} of its answers change" if _changed(row) else ""
		verb = _VERBS[self.judgement(row)]
		return f"{name} {verb}: {self.quality(row)}{changed}."


def _answers(row: Row) -> Answers:
	assert row.scores.answers is not None
	return row.scores.answers


def _changed(row: Row) -> float:
	overall = row.scores.overall
	return 1 - min(overall.get("top1_agreement", 1), overall.get("agreement", 1))


def _caveats(row: Row) -> str:
	ran = row.effective.removeprefix("simulated ")
	named = ran if row.as_it_is else (row.variant or {}).get("precision", ran)
	as_named = named in ran and not ran.endswith(WIDENED)
	caveat = f"really {ran}, " * (not as_named)
	return caveat + "simulated " * (row.backend == "sim")
