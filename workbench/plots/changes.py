"""What a variant changes: how many answers, the worst samples, and the table of changes."""

import math
from html import escape
from numbers import Integral, Real

import pandas as pd

from workbench.evaluation.scores import Answers, TaskInfo
from workbench.results import tables
from workbench.results.record import Record

from . import judged, markup
from .exhibits import gallery
from .markup import Cell, prose, text_cell
from .style import counted, number
from .view import View

_MOST_ROWS = 20
_OVER_BUDGET = (
	"No sample is over the budget by itself.",
	"1 sample is over the budget by itself.",
	"{:,} samples are over the budget by themselves.",
)
#: What none, one and several of a task's changes are.
_COUNTS = {
	"classification": ("No answer changes.", "1 answer changes.", "{:,} answers change."),
	"language": (
		"No position's likeliest token changes.",
		"The likeliest token changes at 1 position.",
		"The likeliest token changes at {:,} positions.",
	),
	"detection": (
		"No box is gained, lost or relabelled.",
		"1 box is gained, lost or relabelled.",
		"{:,} boxes are gained, lost or relabelled.",
	),
	"segmentation": (
		"No pixel changes its class.",
		"There is 1 change: in one sample, pixels pass from one class to another.",
		"There are {:,} changes. Each is the pixels of one sample that pass from one class to another.",
	),
	"embedding": (
		"No sample's nearest neighbours change.",
		"1 nearest neighbour is replaced.",
		"{:,} nearest neighbours are replaced.",
	),
	"image": _OVER_BUDGET,
	"regression": _OVER_BUDGET,
}
_COLUMNS = {"before": "reference", "after": "variant"}


def changes(record: Record, variant: str) -> View:
	table, _ = tables.changes_table(record, variant)
	row, task = record.rows[variant], record.task
	answers = row.scores.answers
	assert task is not None and answers is not None
	count = _count(task, answers)
	remarks = [_harm(record, task, answers), *row.scores.findings, answers.reason]
	content = (
		f'<div class="pwb-heading"><b>What {markup.variant_label(record, variant)} changes</b> '
		f"{judged.badge(answers.judgement)}</div>"
		f"<p><b>{count}</b> {prose(' '.join(filter(None, remarks)))}</p>"
		+ gallery(answers, task, variant)
		+ _listing(table, answers)
	)
	text = " ".join(filter(None, [f"{variant}: {count}", *remarks]))
	return View(f'<div class="pwb-changes">{content}</div>', text)


def _count(task: TaskInfo, answers: Answers) -> str:
	if task.is_function:
		return "The task is a function, which gives one figure and no answers to show."
	if not answers.change_count and not math.isfinite(answers.harm):
		return "Its answers could not be compared with the reference's."
	table = answers.changes
	if "pixels" in table and len(table) == answers.change_count:
		pixels, samples = int(table["pixels"].sum()), table["sample"].nunique()
		return f"The class changes at {counted(pixels, 'pixel')} of {counted(samples, 'sample')}."
	return _COUNTS[task.name][min(answers.change_count, 2)].format(answers.change_count)


def _harm(record: Record, task: TaskInfo, answers: Answers) -> str:
	if math.isnan(answers.harm):
		return ""
	samples = counted(len(record.data.indices), "synthetic " * record.data.synthetic + "sample")
	harm, budget = (judged.harm_figure(task, one) for one in (answers.harm, task.budget))
	meaning = "" if task.is_function else f" ({task.harm_is})"
	return f"On {samples} in all, the harm{meaning} is {harm}, against a budget of {budget}."


def _listing(table: pd.DataFrame, answers: Answers) -> str:
	"""Open where there is nothing else to look at."""
	if table.empty:
		return ""
	by_harm = "harm" in table
	if by_harm:
		table = table.sort_values("harm", ascending=False, kind="stable")
	shown = table.head(_MOST_ROWS)
	title = "The changes as a table"
	if len(shown) < answers.change_count:
		which = f"The {'largest' if by_harm else 'first'} {len(shown)}"
		among = by_harm and len(table) < answers.change_count
		title = (
			f"{which} of {f'the first {len(table):,} of ' * among}{answers.change_count:,} "
			"changes. study.changes() has more."
		)
	headings = {_COLUMNS.get(name, name.replace("_", " ")): "" for name in shown}
	if not by_harm:  # only a quantity can be NaN; elsewhere that stands for "none"
		shown = shown.astype(object).where(shown.notna(), None)
	rows = [
		[_cell(value, 6 if name in _COLUMNS else 3) for name, value in row.items()] for row in shown.to_dict("records")
	]
	return (
		f"<details{'' if answers.exhibits else ' open'}><summary>{escape(title)}</summary>"
		f"{markup.table(headings, rows)}</details>"
	)


def _cell(value: object, digits: int) -> Cell:
	if isinstance(value, Integral):
		return Cell(str(value), float(value))
	if isinstance(value, Real):
		return Cell(number(float(value), digits), float(value))
	return text_cell("" if value is None else value, "pwb-verbatim")
