"""The task, the layout, harm and judgements, as they are written in figures and pages."""

import math
from html import escape

from workbench.evaluation.scores import BREAKS, CLOSE, DRIFTS, UNSURE, Answers, TaskInfo
from workbench.results import tables
from workbench.results.record import Record
from workbench.results.standards import harm_text

from . import markup
from .markup import prose, text_cell
from .style import number

#: A sign and a word as well as a colour, so that they differ in print and to any eye.
_JUDGEMENTS = {
	CLOSE: ("✓", "The harm is within the budget."),
	UNSURE: ("?", "These samples cannot tell whether the harm is within the budget."),
	DRIFTS: ("▲", "The harm is over the budget."),
	BREAKS: ("✕", "The harm is over ten times the budget, or there are new NaNs or infinities."),
}
_LAYOUT = {
	"role": "What the input or output is for.",
	"shape": "",
	"axes": "What each axis counts, in the words that layout= takes.",
	"sense": "How a mask marks padding.",
	"masked_by": "The input that marks its padding.",
	"evidence": "Why it is read this way.",
}


def badge(judgement: str) -> str:
	if not judgement:
		return ""
	sign, meaning = _JUDGEMENTS[judgement]
	return f'<span class="pwb-badge pwb-{judgement}" title="{meaning}">{sign} {judgement}</span>'


def harm_figure(task: TaskInfo, value: float) -> str:
	"""As in the verdict, but short where it is minute, huge or infinite."""
	if not task.is_share or not math.isfinite(value) or abs(value) >= 100:
		return number(value, 2)
	return f"{number(100 * value, 2)}%" if 0 < value < 1e-5 else harm_text(task, value)


def interval_text(task: TaskInfo, answers: Answers) -> str:
	ends = answers.harm_low, answers.harm_high
	if any(map(math.isnan, ends)) or math.isinf(answers.harm):
		return ""
	return " to ".join(harm_figure(task, end) for end in ends)


def task_html(task: TaskInfo) -> str:
	output = f"<code>{escape(', '.join(task.outputs))}</code>"
	if task.guessed:
		source = f'<span class="pwb-badge pwb-unsure">? a guess</span> as {prose(task.evidence)}'
	else:
		source = f"inferred, as {prose(task.evidence)}" if task.evidence else "as you named it"
	facts = {
		"Task": f"<b>{escape(task.name)}</b>, {source}.",
		"Read from": output,
		"Harm": "what the function returns" if task.is_function else escape(task.harm_is),
		"Budget": harm_figure(task, task.budget),
	}
	if task.threshold is not None:
		facts["Threshold"] = f"{task.threshold:g}"
	if not task.is_function:
		facts["Score"] = f"{escape(task.score_is)}, where there are labels"
	if task.others:
		facts["Other outputs"] = "<br>".join(
			f"<code>{escape(name)}</code> by {escape(way)}" for name, way in task.others.items()
		)
	return markup.facts(facts) + markup.bullet_list(map(prose, task.notes))


def layout_html(record: Record) -> str:
	"""Empty for a study that was saved without a layout."""
	if not record.data.layout:
		return ""
	layout = tables.without_empty_columns(tables.layout_table(record)[list(_LAYOUT)])
	rows = [[text_cell(name, "pwb-name"), *map(text_cell, row)] for name, *row in layout.itertuples()]
	headings = {"name": ""} | {name.replace("_", " "): _LAYOUT[name] for name in layout}
	return markup.table(headings, rows)
