"""A record as text: for a terminal, and as JSON for other programs."""

import json
import math
import textwrap
from typing import Any

import pandas as pd

from .record import Record
from .tables import latency_table, summary_table, without_empty_columns
from .verdict import verdict

JSON_VERSION = 1
_WIDTH = 100
_OF_THE_TASK = ("name", "budget", "outputs", "harm_is", "score_is", "evidence", "others")
# The other columns would not fit a terminal, and `table()` has them.
_LEFT_OUT = ["backend", "rest", "data", "note", "top5_agreement", "kl_divergence", "cosine"]
_SAID_BY_THE_TASK = ["top1_agreement", "accuracy", "max_abs_error", "psnr_db"]


def summary_text(record: Record) -> str:
	table = summary_table(record).drop(columns=_LEFT_OUT + _SAID_BY_THE_TASK * bool(record.task))
	if not table["nonfinite"].any():
		table = table.drop(columns="nonfinite")
	notes = [f"{row.name}: {row.note}" for row in record.rows.values() if row.note] + record.notes
	parts = [
		textwrap.fill(" ".join(verdict(record)), _WIDTH),
		table_text(table) if record.rows else "",
		bullets(notes),
	]
	return "\n\n".join(filter(None, parts))


def latency_text(record: Record) -> str:
	table = latency_table(record).set_index("variant")
	columns = ["shape", "runs", "median_ms", "mean_ms", "std_ms", "p99_ms"]
	columns += ["throughput_mean", "throughput_std"]
	return table_text(table[columns]) if len(table) else ""


def json_document(record: Record) -> dict[str, Any]:
	return {
		"model": record.model.name,
		"verdict": " ".join(verdict(record)),
		"task": record.task and {key: getattr(record.task, key) for key in _OF_THE_TASK},
		"table": summary_table(record).reset_index(),
		"latency": latency_table(record),
		"outputs": [
			{"variant": row.name, "output": output} | figures
			for row in record.rows.values()
			for output, figures in row.scores.by_output.items()
		],
		"notes": record.notes,
		"machine": record.machine,
	}


def json_text(document: dict[str, Any]) -> str:
	"""Strict JSON: a figure that does not apply is null, and an infinite one is "inf"."""

	def plain(value: Any) -> Any:
		if isinstance(value, pd.DataFrame):
			value = value.to_dict("records")
		if isinstance(value, dict):
			return {key: plain(item) for key, item in value.items()}
		if isinstance(value, list):
			return list(map(plain, value))
		if isinstance(value, float) and not math.isfinite(value):
			return None if math.isnan(value) else str(value)
		return value

	return json.dumps(plain({"version": JSON_VERSION} | document), indent=2, allow_nan=False)


def bullets(lines: list[str]) -> str:
	return "\n".join(textwrap.fill(f"- {line}", _WIDTH, subsequent_indent="  ") for line in lines)


def table_text(table: pd.DataFrame) -> str:
	shown = without_empty_columns(table)
	return shown.to_string(na_rep="", float_format="{:.4g}".format, index_names=False)
