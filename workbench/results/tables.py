"""A record as DataFrames."""

import math
from typing import Any

import numpy as np
import pandas as pd

from workbench.data.layout_words import axis_words
from workbench.errors import StudyError
from workbench.timing.rounds import Timing, same_speed

from . import kept
from .analyses import Optimization
from .record import Record, Row

_ERROR_COLUMNS = [
	"rel_error",
	"max_abs_error",
	"cosine",
	"nonfinite",
	"agreement",
	"top1_agreement",
	"top5_agreement",
	"kl_divergence",
	"psnr_db",
	"accuracy",
]
_FIRST_COLUMNS = ["status", "backend", "device", "effective", "rest", "data"]
_TASK_COLUMNS = ["harm", "harm_low", "harm_high", "score", "judgement"]
_LAST_COLUMNS = ["latency_ms", "speedup", "build_s", "size_mb", "note"]
RESERVED_COLUMNS = frozenset(_FIRST_COLUMNS + _ERROR_COLUMNS + _LAST_COLUMNS)
_LATENCY_COLUMNS = [
	*("variant", "batch", "shape", "median_ms", "ci_low_ms", "ci_high_ms", "mean_ms", "std_ms"),
	*("p90_ms", "p99_ms", "end_to_end_ms", "throughput", "throughput_mean", "throughput_std"),
	*("speedup", "speedup_low", "speedup_high", "same_speed_as", "runs", "build_s", "note"),
]


def summary_table(record: Record) -> pd.DataFrame:
	"""A row for each variant. A column that does not apply holds NaN."""
	rows = list(record.rows.values())
	own_metrics = [name for row in rows for name in row.scores.overall]
	# A metric of the user's keeps its name, and the task's column makes way.
	of_task = {name: f"task_{name}" if name in own_metrics else name for name in _TASK_COLUMNS}
	figures = list(of_task.values()) * bool(record.task) + _ERROR_COLUMNS + own_metrics
	columns = [*_FIRST_COLUMNS, *dict.fromkeys(figures), *_LAST_COLUMNS]
	index = pd.Index([row.name for row in rows], name="variant")
	return pd.DataFrame([_summary(record, row, of_task) for row in rows], index, columns)


def _summary(record: Record, row: Row, of_task: dict[str, str]) -> dict[str, Any]:
	first, answers = row.timing, row.scores.answers
	judged = {name: getattr(answers, name) for name in _TASK_COLUMNS if answers}
	return {
		"status": row.status,
		"backend": row.backend,
		"device": row.device,
		"effective": row.effective,
		"rest": row.rest or math.nan,
		"data": "synthetic" if record.data.synthetic else "real",
		**{of_task[name]: math.nan if value == "" else value for name, value in judged.items()},
		**row.scores.overall,
		"latency_ms": first.median.middle if first else math.nan,
		"speedup": first.speedup[1] if first and first.speedup else math.nan,
		"build_s": row.build_s,
		"size_mb": row.size_mb,
		"note": row.note,
	}


def without_empty_columns(table: pd.DataFrame) -> pd.DataFrame:
	"""The table as it is displayed."""
	return table.loc[:, ~(table.isna() | table.eq("")).all()]


def layout_table(record: Record) -> pd.DataFrame:
	"""A row for each input and output."""
	if not record.data.layout:
		raise StudyError("This study was saved without a layout. Run wb.compare again to get one.")
	ports = [*record.model.inputs, *record.model.outputs]
	rows = [
		{
			"role": tensor.role,
			"shape": "" if port.shape is None else " × ".join(map(str, port.shape)),
			"axes": axis_words(tensor, len(port.shape or ())),
			"batch_axis": tensor.batch_axis,
			"sense": tensor.sense,
			"masked_by": ", ".join(dict.fromkeys(name for _, name in tensor.masked)),
			"evidence": tensor.evidence,
		}
		for tensor, port in zip(record.data.layout, ports, strict=True)
	]
	index = pd.Index([port.name for port in ports], name="name")
	return pd.DataFrame(rows, index).astype({"batch_axis": "Int64"})


def changes_table(record: Record, name: str) -> tuple[pd.DataFrame, list[str]]:
	"""Each changed answer, and notes on what is missing."""
	answers = record.measured_row(name).scores.answers
	if record.task is None or answers is None:
		raise StudyError(
			"This study was saved with no task, so it holds no answers. Run wb.compare again, or "
			"see study.worst_samples()."
		)
	notes = []
	if record.task.is_function:
		notes.append("A function gives one figure, and no answers. See study.worst_samples().")
	if answers.change_count > len(answers.changes):
		notes.append(f"These are the first {len(answers.changes):,} of {answers.change_count:,}.")
	if answers.other_output:
		notes.append(answers.reason)
	return answers.changes, notes


def latency_table(record: Record) -> pd.DataFrame:
	"""A row for each timed variant and shape. Throughput is in samples a second."""
	rows = [_latency(record, row, timing) for row in record.rows.values() for timing in row.timings]
	return pd.DataFrame(rows, columns=_LATENCY_COLUMNS)


def _latency(record: Record, row: Row, timing: Timing) -> dict[str, Any]:
	calls, median = timing.device_ms, timing.median
	rates = 1000 * timing.batch / calls
	low, middle, high = timing.speedup or [math.nan] * 3
	with_transfers = timing.end_to_end_ms if len(timing.end_to_end_ms) else calls
	return {
		"variant": row.name,
		"batch": timing.batch,
		"shape": timing.shape_text,
		"median_ms": median.middle,
		"ci_low_ms": median.low,
		"ci_high_ms": median.high,
		"mean_ms": calls.mean(),
		"std_ms": _deviation(calls),
		"p90_ms": np.percentile(calls, 90),
		"p99_ms": np.percentile(calls, 99),
		"end_to_end_ms": np.median(with_transfers),
		"throughput": 1000 * timing.batch / median.middle,
		"throughput_mean": rates.mean(),
		"throughput_std": _deviation(rates),
		"speedup": middle,
		"speedup_low": low,
		"speedup_high": high,
		"same_speed_as": ", ".join(equally_fast(record, row, timing)),
		"runs": len(calls),
		"build_s": row.build_s,
		"note": timing.note,
	}


def _deviation(values: np.ndarray) -> float:
	return float(values.std(ddof=1)) if len(values) > 1 else math.nan


def equally_fast(record: Record, row: Row, timing: Timing) -> list[str]:
	"""The other rows whose latency at this shape cannot be told from this one's."""
	return [
		other.name
		for other in record.rows.values()
		for theirs in other.timings
		if other is not row and theirs.shapes == timing.shapes and same_speed(timing, theirs)
	]


def worst_samples(record: Record, name: str, count: int = 10) -> pd.DataFrame:
	"""The samples with the largest error. `position` indexes `outputs()`, `sample` the data."""
	row = record.measured_row(name)
	errors = row.scores.sample_errors
	positions = np.argsort(-errors, kind="stable")[:count]
	table = pd.DataFrame(
		{
			"position": positions,
			"sample": record.data.indices[positions],
			"rel_error": errors[positions],
		}
	)
	if (labels := record.data.labels) is not None and labels.ndim == 1 and labels.dtype != object:
		named = labels.dtype.kind in "iu"
		table["label"] = [_class_name(record, one) if named else one for one in labels[positions]]
	if output := _class_scores(row):
		held = kept.output_values(record, [name], output)
		for column, scores in (("reference_top1", held.reference), ("top1", held.variants[name])):
			table[column] = [_class_name(record, _top_class(scores.get(at))) for at in positions]
	return table


def _class_scores(row: Row) -> str | None:
	"""The output that has one score a class for each sample."""
	for name, kind in row.scores.kinds.items():
		first = row.outputs[name].at(0) if kind == "logits" else None
		if first is not None and first.squeeze().ndim == 1:
			return name
	return None


def _top_class(scores: np.ndarray | None) -> int | None:
	return None if scores is None or np.isnan(scores).any() else int(scores.argmax())


def _class_name(record: Record, number: int | None) -> str | int | None:
	names = record.data.class_names
	return names[number] if number is not None and 0 <= number < len(names) else number


def candidates_table(found: Optimization) -> pd.DataFrame:
	rows = [(one.name, one.result, one.latency_ms, one.figure, one.effective, one.note) for one in found.engines]
	columns = ["variant", "result", "latency_ms", found.measure, "effective", "note"]
	return pd.DataFrame(rows, columns=columns).set_index("variant")
