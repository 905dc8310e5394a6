"""A study's verdict and tables as HTML, and what a study shows in a cell."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from html import escape
from typing import Any

import numpy as np
import pandas as pd

from workbench.errors import StudyError
from workbench.evaluation.scores import CLOSE, JUDGEMENTS, TaskInfo
from workbench.results import kept, tables
from workbench.results.record import REFERENCE, Record, Row
from workbench.results.standards import score_text, standard_of
from workbench.results.verdict import verdict

from . import markup
from .heatmaps import input_picture
from .judged import badge, harm_figure, interval_text
from .layers import layer_names
from .markup import Cell, prose, text_cell
from .picture import picture_html
from .picture_marks import png_source
from .style import counted, first_values, label_text, number, styles
from .tradeoff import tradeoff

_percent = "{:.1%}".format
#: For each column: its heading, what it means, and how its figures are written.
Columns = dict[str, tuple[str, str, Callable[[Any], str]]]
_SUMMARY: Columns = {
	"rel_error": ("error", "‖output − reference‖ / ‖reference‖. 0.01 is an error of 1%.", number),
	"max_abs_error": ("largest error", "The largest difference in any one value.", number),
	"nonfinite": ("NaN or ∞", "Values that are NaN or infinite only in this variant.", number),
	"agreement": ("same values", "Whole-number outputs that equal the reference's.", _percent),
	"top1_agreement": ("same answer", "How often the top class is the reference's.", _percent),
	"psnr_db": ("PSNR (dB)", "Image quality against the reference. Higher is better.", number),
	"accuracy": ("accuracy", "How often the top class is the label.", _percent),
	"latency_ms": ("latency (ms)", "The median time of one call at the first shape.", number),
	"speedup": ("speed\u2011up", "How many times faster than the reference.", "{:.2f}×".format),
	"size_mb": ("size (MB)", "The size of the engine or model.", number),
}
_REPLACED = ["max_abs_error", "agreement", "top1_agreement", "psnr_db", "accuracy"]
_DETAIL: Columns = {
	"cosine": ("cosine", "The cosine of the angle to the reference.", "{:.6f}".format),
	"top5_agreement": ("same top 5", "The share of the top five classes in common.", _percent),
	"kl_divergence": ("KL (nats)", "How far the class probabilities have moved.", number),
	"build_s": ("build (s)", "The time that building took.", number),
}
_LATENCY: Columns = {
	"median_ms": ("median (ms)", "Device time on a GPU, wall time on a CPU.", number),
	"p99_ms": ("p99 (ms)", "One call in a hundred is slower than this.", number),
	"end_to_end_ms": ("with transfers (ms)", "From NumPy in to NumPy out.", number),
	"throughput": ("samples/s", "From the median.", number),
	"speedup": _SUMMARY["speedup"],
}


def summary_bundle(record: Record) -> dict[str, str]:
	"""The verdict, the table and the trade-off, in forms that need no kernel and no script."""
	picture = ""
	with suppress(StudyError):
		picture = picture_html(tradeoff(record))
	content = heading(record) + verdict_html(verdict(record)) + summary_table(record) + picture
	shown = tables.without_empty_columns(tables.summary_table(record))
	return {
		"text/html": f"<style>{styles('theme')}</style>" + markup.block(content + notes_html(record)),
		"text/plain": "\n".join([*verdict(record), "", shown.to_string(), *record.notes]),
	}


def worst_first(record: Record) -> list[Row]:
	"""The variants that ran, by their judgement and then by their harm or error."""
	standard = standard_of(record)
	return sorted(
		record.measured,
		key=lambda row: (JUDGEMENTS.index(standard.judgement(row)), standard.loss(row)),
		reverse=True,
	)


def heading(record: Record) -> str:
	data = record.data
	kind = "synthetic" if data.synthetic else "real" if data.labels is None else "labelled"
	return titled(record.model.name, f"measured on {counted(len(data.indices), f'{kind} sample')}")


def titled(name: str, details: str) -> str:
	return (
		f'<div class="pwb-heading"><b>{escape(name)}</b> &nbsp;<span class="pwb-quiet">{escape(details)}</span></div>'
	)


def verdict_html(sentences: list[str], onward: str = "") -> str:
	first, *rest = map(prose, sentences)
	return f'<div class="pwb-verdict"><b>{first}</b> {" ".join(rest)} {onward}</div>'


def summary_table(record: Record, *, detailed: bool = False, only: Sequence[str] = ()) -> str:
	"""With a task, what it found comes first, and the figures that it replaces are details."""
	figures, task = tables.summary_table(record), record.task
	own = {name for row in record.rows.values() for name in row.scores.overall}
	own -= {*_SUMMARY, *_DETAIL}
	columns = _SUMMARY | (_DETAIL if detailed else {})
	columns |= {name: (name, "Your own metric.", number) for name in figures if name in own}
	if task:
		left_out = ["accuracy"] * task.score_is.startswith("accuracy") if detailed else _REPLACED
		columns = {name: column for name, column in columns.items() if name not in left_out}
		score = (task.score_is, "The task's score on the labels.", partial(score_text, task))
		columns = {"score": score} | columns
	columns = {name: column for name, column in columns.items() if figures[name].notna().any()}
	if not figures["nonfinite"].gt(0).any():
		columns.pop("nonfinite", None)
	rows = []
	for name in [name for name in record.rows if name in only or not only]:
		row = record.rows[name]
		label = Cell(markup.variant_label(record, name), style="pwb-name")
		where = f" on {row.device}" if row.device and row.backend != "sim" else ""
		ran = text_cell((row.effective + where) * row.ok, "pwb-quiet pwb-small")
		cells = _figure_cells(figures.loc[name], columns)
		if task:
			rows.append([label, *_judged_cells(task, row), *cells, ran])
			continue
		if cells and row.ok and name != REFERENCE and standard_of(record).judgement(row) != CLOSE:
			cells[0].style = "pwb-bad"
		rows.append([label, ran if row.ok else text_cell(row.status, "pwb-bad"), *cells])
	first = {"variant": "Back end and precision."}
	what_ran = {"what ran": "The precision that it really had."}
	if task:
		return markup.table(first | _judged_headings(task) | _headings(columns) | what_ran, rows)
	return markup.table(first | what_ran | _headings(columns), rows)


def _judged_headings(task: TaskInfo) -> dict[str, str]:
	meaning = "what the task returns" if task.is_function else task.harm_is
	return {
		"judgement": "The harm and its interval against the budget.",
		"harm": f"Harm is {meaning}. Its budget is {harm_figure(task, task.budget)}.",
		"95% interval": "Where the harm would lie on more data of the same kind.",
	}


def _judged_cells(task: TaskInfo, row: Row) -> list[Cell]:
	answers = row.scores.answers
	if not row.ok or answers is None or row.name == REFERENCE:
		word = Cell("" if row.ok else escape(row.status), style="pwb-bad", rank=math.nan)
		return [word, Cell("", math.nan), Cell("", math.nan)]
	harm = "not measured" if math.isnan(answers.harm) else harm_figure(task, answers.harm)
	return [
		Cell(badge(answers.judgement), rank=JUDGEMENTS.index(answers.judgement)),
		Cell(f"<b>{harm}</b>", answers.harm),
		Cell(interval_text(task, answers), answers.harm_high, "pwb-quiet"),
	]


def notes_html(record: Record) -> str:
	"""Each note once, with the variants that it is about."""
	about: dict[str, list[str]] = {}
	for name, row in record.rows.items():
		timing = [*row.timing_notes, row.timing.note if row.timing else ""]
		reason = row.scores.answers.reason if row.scores.answers else ""
		for note in filter(None, [*row.scores.findings, reason, *row.notes, *timing]):
			about.setdefault(note, []).append(name)
	notes = [f"<b>{escape(', '.join(names))}</b>: {prose(note)}" for note, names in about.items()]
	return markup.bullet_list([*map(prose, record.notes), *notes])


def latency_table(record: Record) -> str:
	timings = tables.latency_table(record)
	timings = timings.iloc[np.argsort(timings["shape"].factorize()[0], kind="stable")]
	columns = dict(_LATENCY)
	if timings["end_to_end_ms"].equals(timings["median_ms"]):
		del columns["end_to_end_ms"]
	rows = [
		[
			Cell(markup.variant_label(record, timing["variant"]), style="pwb-name"),
			Cell(escape(timing["shape"]), timing["batch"]),
			*_figure_cells(timing, columns),
			text_cell(_timing_remark(timing), "pwb-quiet pwb-small"),
		]
		for _, timing in timings.iterrows()
	]
	headings = {"variant": "", "input shape": ""} | _headings(columns) | {"": ""}
	return markup.table(headings, rows)


def _timing_remark(timing: pd.Series) -> str:
	equal = timing["same_speed_as"]
	return f"{timing['note']} Within noise of {equal}." if equal else timing["note"]


def worst_samples_table(record: Record, variant: str) -> str:
	"""A row's key is the sample's position, with the variant and the output that it is worst in."""
	worst, data = tables.worst_samples(record, variant, 8), record.data
	words = {"label": "label", "reference_top1": "reference says", "top1": "variant says"}
	words = {column: title for column, title in words.items() if column in worst}
	if len(record.rows[variant].outputs) > 1:
		words = {"output": "in output"} | words
	rows, keys = [], []
	for sample in worst.to_dict("records"):
		position = sample["position"]
		errors = kept.sample_errors(record, variant, position)
		sample["output"] = output = max(errors, key=errors.__getitem__, default="")
		sample["label"] = label_text(data.labels, position, data.class_names)
		picture = input_picture(record, position, 56)
		cells = [
			Cell(str(sample["sample"]), sample["sample"]),
			Cell(input_values(record, position, 8) if picture is None else thumbnail(picture)),
			Cell(number(sample["rel_error"]), sample["rel_error"]),
			*(text_cell("" if pd.isna(sample[name]) else sample[name]) for name in words),
		]
		if sample.get("top1") != sample.get("reference_top1"):
			cells[-1].style = "pwb-bad"
		rows.append(cells)
		is_kept = errors and kept.sample_values(record, variant, output, position)
		keys.append({"pick": str(position), "variant": variant, "output": output} if is_kept else None)
	headings = dict.fromkeys(["sample", "input", "error", *words.values()], "")
	headings["error"] = "The sample's relative error, in the output where it is largest."
	lost = [str(sample) for sample, key in zip(worst["sample"], keys, strict=True) if not key]
	note = f"The outputs are large, so there is no heatmap of these samples: {', '.join(lost)}."
	return markup.table(headings, rows, keys) + markup.bullet_list([note] * bool(lost))


def input_values(record: Record, position: int, count: int) -> str:
	"""The start of a sample's first input, if the study keeps it."""
	first = next(iter(kept.sample_inputs(record, position).values()), None)
	return "" if first is None else f"<code>{first_values(first, count)}</code>"


def thumbnail(pixels: np.ndarray) -> str:
	return f'<img class="pwb-thumbnail" alt="input" src="{png_source(pixels)}">'


def blame_table(record: Record, variant: str, count: int = 8) -> str:
	"""Each row's key is the node."""
	causes = record.blame[variant].head(count)
	if causes.empty:
		return "<p>No layer has a measurable effect on the outputs.</p>"
	columns: Columns = {"effect": ("effect", "The error that it causes at the outputs.", number)}
	if record.task and "harm" in causes:
		meaning = "The harm that it does by itself, on samples that include the worst."
		columns = {"harm": ("harm", meaning, partial(harm_figure, record.task))} | columns
	rows = [
		[
			text_cell(name, "pwb-name"),
			*_figure_cells(cause, columns),
			Cell(prose(cause["explanation"])),
		]
		for name, cause in zip(layer_names(causes), causes.to_dict("records"), strict=True)
	]
	headings = {"layer to blame": ""} | _headings(columns) | {"why": ""}
	# They say why a cause's harm can be larger than the whole variant's.
	notes = map(prose, causes.attrs.get("notes", ()) if count > 1 else ())
	return markup.table(headings, rows, causes["node"].tolist()) + markup.bullet_list(notes)


def _headings(columns: Columns) -> dict[str, str]:
	return {title: meaning for title, meaning, _ in columns.values()}


def _figure_cells(figures: Any, columns: Columns) -> list[Cell]:
	return [
		Cell("" if math.isnan(figures[name]) else write(figures[name]), figures[name])
		for name, (_, _, write) in columns.items()
	]
