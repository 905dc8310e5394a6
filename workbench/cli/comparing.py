"""`compare` and `combine`."""

import re
from typing import Annotated

from typer import Argument, Option

import workbench as wb
from workbench.files import atomic_write, user_path

from .console import tell
from .options import Check, Json, MaxError, Options, Report, Variants
from .outcome import Outcome, gate, refuse_to_overwrite, running, show


def compare(
	options: Options,
	variants: Annotated[
		list[str] | None,
		Argument(help="Such as trt:fp16 sim:int8 other.onnx. By default, the usual ones."),
	] = None,
	variant: Variants = None,
	check: Check = False,
	max_error: MaxError = None,
	engines: Annotated[str | None, Option(help="Save each trt and ort engine in this folder.")] = None,
) -> Outcome:
	"""Compare a model across precisions, and print the table."""
	model, typed = options.load(), (variants or []) + (variant or [])
	chosen = options.variants(model, typed)
	files = {
		one.name: user_path(engines) / f"{re.sub('[^a-zA-Z0-9]+', '-', one.name)}.engine"
		for one in chosen
		if engines and not one.model and one.backend in ("trt", "ort")
	}
	study = options.measure(model, chosen if typed or options.keep else None, None, files.values())
	show(study)
	for row in study.record.measured:
		if row.name in files:
			tell(f"Saved {study.export(row.name, files[row.name])}")
	failures = gate(study, map(str, study.variants), check, max_error)
	return Outcome(study, failures + ["No variant ran."] * (not study.record.measured))


def combine(
	studies: Annotated[list[str], Argument(help="Files that --save wrote.")],
	same_model: Annotated[bool, Option(help="Accept models whose hashes differ.")] = False,
	json_path: Json = None,
	report: Report = None,
) -> None:
	"""Put one model's studies from several machines in one table."""
	with running(json_path) as write_json:
		refuse_to_overwrite(studies, [json_path, report])
		both = wb.combine(studies, same_model=same_model)
		print(repr(both))
		if report:
			from workbench.plots.style import static_file

			head = f"<!doctype html><meta charset=utf-8><style>{static_file('report.css')}</style>"
			with atomic_write(report) as partial:
				partial.write_text(head + both._repr_html_(), "utf-8")
		tables = {"table": both.table().reset_index(), "latency": both.latency()}
		write_json(tables | {"notes": both.notes, "machines": both.machines})
