"""How a command ends: its files, its JSON and its exit code."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from dataclasses import dataclass, field
from typing import Any

import typer

import workbench as wb
from workbench.errors import FileError
from workbench.files import PathLike, atomic_write, user_path

from .console import tell

FAILED, BAD_INPUT, WRITTEN_WITH_A_WARNING = 1, 2, 3
JsonWriter = Callable[[dict[str, Any]], None]


@dataclass
class Outcome:
	study: "wb.Study"
	failures: list[str] = field(default_factory=list)
	warnings: list[str] = field(default_factory=list)
	#: The command's own keys in the JSON.
	found: dict[str, Any] = field(default_factory=dict)


def gate(study: "wb.Study", names: Iterable[str], check: bool, max_error: float | None) -> list[str]:
	"""Why these rows do not pass. One that did not run passes no limit."""
	rows = list(map(study.record.row, names))
	words = {r.name: r.scores.answers.judgement if r.scores.answers else r.status for r in rows}
	found = []
	if check and (far := [f"{name} ({word})" for name, word in words.items() if word != "close"]):
		found.append(f"Not close: {', '.join(far)}.")
		found += ["The data is synthetic: pass --data."] * study.record.data.synthetic
	gated = rows if max_error is not None else []
	if over := [r for r in gated if not (r.ok and r.scores.worst_error <= (max_error or 0))]:
		why = (f"{r.name}: {f'{r.scores.worst_error:.2g}' if r.ok else r.status}" for r in over)
		found.append(f"Not within --max-error {max_error:g}: {', '.join(r.name for r in over)}.")
		found.append(f"The worst output's error or disagreement is, for {'; '.join(why)}.")
	return found


def show(study: "wb.Study", *more: str) -> None:
	from workbench.results.text import latency_text

	print("\n\n".join(filter(None, [repr(study), latency_text(study.record), *more])))


def finish(outcome: Outcome, write_json: JsonWriter, save: str | None, report: str | None) -> None:
	from workbench.results.text import json_document

	code = FAILED if outcome.failures else WRITTEN_WITH_A_WARNING * bool(outcome.warnings)
	ending = {"exit_code": code, "failures": outcome.failures, "warnings": outcome.warnings}
	if save:
		outcome.study.save(save)
	if report:
		outcome.study.report(report)
	write_json(json_document(outcome.study.record) | outcome.found | ending)
	for line in [*(f"Warning: {one}" for one in outcome.warnings), *outcome.failures]:
		tell(line)
	raise typer.Exit(code)


@contextmanager
def running(json_path: str | None) -> Iterator[JsonWriter]:
	"""With `--json -`, all else that is printed goes to stderr, whichever library prints it."""
	stdout = sys.stdout

	def write(document: dict[str, Any]) -> None:
		from workbench.results.text import json_text

		if json_path == "-":
			print(json_text(document), file=stdout)
		elif json_path:
			with atomic_write(json_path) as partial:
				partial.write_text(json_text(document) + "\n", encoding="utf-8")

	with errors_as_sentences(), redirect_stdout(sys.stderr if json_path == "-" else stdout):
		yield write


@contextmanager
def errors_as_sentences() -> Iterator[None]:
	try:
		yield
	except wb.WorkbenchError as error:
		tell(f"Error: {error}")
		raise typer.Exit(BAD_INPUT) from None


def refuse_to_overwrite(inputs: Iterable[Any], outputs: Iterable[Any]) -> None:
	taken = {_identity(path) for path in inputs if path}
	for path in filter(None, outputs):
		if (identity := _identity(path)) in taken:
			raise FileError(f"'{path}' is already in use, and would be overwritten. Choose another.")
		taken.add(identity)


def _identity(path: PathLike) -> object:
	"""Names cannot tell files apart: on Windows and macOS, A.onnx is a.onnx."""
	with suppress(OSError, ValueError):
		if (status := user_path(path).stat()).st_ino:  # some network drives number no files
			return status.st_dev, status.st_ino
	return os.path.normcase(os.path.realpath(user_path(path)))
