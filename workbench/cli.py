"""The command line: `workbench lab`, `workbench compare` and `workbench doctor`."""

import os
import re
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import workbench as wb
from workbench import cache
from workbench.errors import DataError, FileError
from workbench.files import atomic_write, user_path

app = typer.Typer(
	help=wb.__doc__,
	no_args_is_help=True,
	add_completion=False,
	rich_markup_mode=None,
	pretty_exceptions_enable=False,
)

OVER_BUDGET, BAD_INPUT = 1, 2


@app.command(context_settings={"allow_extra_args": True, "ignore_unknown_options": True})
def lab(
	context: typer.Context,
	folder: Annotated[str, Option(help="Where your copies of the lessons go.")] = (
		"workbench-notebooks"
	),
) -> None:
	"""Open JupyterLab on the first lesson. Other options are passed on to JupyterLab."""
	with _errors_as_sentences():
		first = copy_lessons(user_path(folder))[0]
	os.execv(
		sys.executable, [sys.executable, "-m", "jupyterlab", *lab_options(first), *context.args]
	)


def copy_lessons(folder: Path) -> list[Path]:
	"""Copy the lessons that `folder` lacks, and return its notebooks in order."""
	package = Path(wb.__file__).parent
	# A wheel holds them inside the package, and a checkout beside it.
	lessons = next(
		one for one in (package / "notebooks", package.parent / "notebooks") if one.is_dir()
	)
	originals = sorted(path for path in lessons.iterdir() if path.is_file())
	for original in originals:
		if not (folder / original.name).exists():
			with atomic_write(folder / original.name) as partial:
				shutil.copyfile(original, partial)
	return [folder / original.name for original in originals if original.suffix == ".ipynb"]


def lab_options(notebook: Path) -> list[str]:
	"""Loopback only. Jupyter's token stays on, as it is by default."""
	notebook, here = notebook.resolve(), Path.cwd().resolve()
	root = here if notebook.is_relative_to(here) else notebook.parent
	as_root = ["--allow-root"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
	return [str(notebook), "--ServerApp.ip=127.0.0.1", f"--ServerApp.root_dir={root}", *as_root]


@app.command()
def compare(
	model: Annotated[str, Argument(help="An .onnx, .pt2 or TorchScript file, or example:NAME.")],
	variants: Annotated[
		list[str] | None, Argument(help="Such as trt:fp16 sim:int8. By default, the usual ones.")
	] = None,
	variant: Annotated[
		list[str] | None, Option("--variant", "-v", help="A variant; the same as listing it.")
	] = None,
	data: Annotated[str | None, Option(help="An .npy or .npz file, or an image folder.")] = None,
	labels: Annotated[str | None, Option(help="An .npy or .npz file of labels.")] = None,
	task: Annotated[
		str | None, Option(help="What the outputs mean, such as detection. By default, inferred.")
	] = None,
	budget: Annotated[
		float | None, Option(help="The most harm that counts as close. By default, the task's.")
	] = None,
	layout: Annotated[
		list[str] | None,
		Option(help='A tensor\'s axes, as in "src=time batch feature"; repeatable.'),
	] = None,
	calibration: Annotated[
		str | None, Option(help="Samples that set scales and fit weights.")
	] = None,
	shape: Annotated[
		list[str] | None,
		Option(help='An input shape, such as "(1 3 224 224)" or x=1x3x224x224; once per input.'),
	] = None,
	batch_size: Annotated[
		list[int] | None, Option(help="A batch size to time; repeatable.")
	] = None,
	keep: Annotated[
		list[str] | None, Option(help="A pattern of layers to hold at fp32; repeatable.")
	] = None,
	reference: Annotated[str | None, Option(help="The variant to compare with.")] = None,
	latency: Annotated[bool, Option(help="Whether to time the variants.")] = True,
	warmup: Annotated[int | None, Option(help="A fixed number of warm-up calls.")] = None,
	runs: Annotated[int | None, Option(help="A fixed number of timed calls.")] = None,
	seed: Annotated[int, Option(min=0, help="For synthetic data and calibration.")] = 0,
	check: Annotated[
		bool, Option("--check", help="Exit with 1 unless every variant is close.")
	] = False,
	max_error: Annotated[
		float | None, Option(min=0, help="Exit with 1 if a variant is past this, or did not run.")
	] = None,
	json_path: Annotated[
		str | None, Option("--json", help="Write the results to this file; - for stdout.")
	] = None,
	save: Annotated[str | None, Option(help="Save the study to this file.")] = None,
	report: Annotated[str | None, Option(help="Write an HTML report to this file.")] = None,
	engines: Annotated[
		str | None, Option(help="Save each trt and ort engine in this folder.")
	] = None,
) -> None:
	"""Compare a model across precisions, and print the table."""
	from workbench.engines import parse_variant
	from workbench.models import needs_example

	with _errors_as_sentences():
		_refuse_to_overwrite([model, data, labels, calibration], [json_path, save, report])
		shapes, axes = _shapes(shape or []), _layout(layout or [])
		judged_by = wb.Task(task, budget=budget)
		loaded = wb.load(model, shapes if needs_example(model) else None)
		typed = ",".join((variants or []) + (variant or [])).replace(",", " ").split()
		chosen = [parse_variant(text, loaded) for text in typed] or wb.default_variants(loaded)
		if keep:
			chosen = [one.replace(keep=keep, name=one.name) for one in chosen]
		study = wb.compare(
			loaded,
			chosen if typed or keep else None,
			data=data,
			labels=labels,
			task=judged_by,
			layout=axes,
			calibration=calibration,
			shapes=_by_input(loaded, shapes) if shapes else None,
			batch_sizes=batch_size,
			reference=reference,
			latency=latency,
			warmup=warmup,
			runs=runs,
			seed=seed,
		)
		_print(study, to_stderr=json_path == "-")
		if json_path:
			_write_json(study, json_path)
		if save:
			study.save(save)
		if report:
			study.report(report)
		if engines:
			_save_engines(study, user_path(engines))
	if failures := _failures(study, check, max_error):
		typer.echo("\n".join(failures), err=True)
	if failures or not study.record.measured:
		raise typer.Exit(OVER_BUDGET)


def _failures(study: "wb.Study", check: bool, max_error: float | None) -> list[str]:
	rows = [row for name, row in study.record.rows.items() if name != "reference"]
	words = {r.name: r.scores.answers.judgement if r.scores.answers else r.status for r in rows}
	found = []
	if check and (far := [f"{name} ({word})" for name, word in words.items() if word != "close"]):
		found.append(f"Not close: {', '.join(far)}.")
	gated = rows if max_error is not None else []
	if over := [r.name for r in gated if not (r.ok and r.scores.worst_error <= (max_error or 0))]:
		found.append(f"Not within --max-error {max_error:g}: {', '.join(over)}.")
	return found


@app.command()
def doctor(
	clear_cache: Annotated[bool, Option("--clear-cache", help="Empty the disk cache.")] = False,
) -> None:
	"""Say which back ends and precisions work on this machine, and how to get the rest."""
	from workbench.study.doctor import diagnosis

	if clear_cache:
		typer.echo(f"Freed {wb.clear_cache() / 1e6:,.0f} MB.\n")
	typer.echo(diagnosis())
	typer.echo(f"\nCache: {cache.folder()} ({cache.size_bytes() / 1e6:,.0f} MB)")


@contextmanager
def _errors_as_sentences() -> Iterator[None]:
	try:
		yield
	except wb.WorkbenchError as error:
		typer.echo(f"Error: {error}", err=True)
		raise typer.Exit(BAD_INPUT) from None


def _refuse_to_overwrite(inputs: list[str | None], outputs: list[str | None]) -> None:
	taken = {user_path(path).resolve() for path in inputs if path}
	for path in filter(None, outputs):
		if (resolved := user_path(path).resolve()) in taken:
			raise FileError(f"'{path}' is named twice, and would be overwritten. Choose another.")
		taken.add(resolved)


def _shapes(typed: list[str]) -> dict[str, str] | list[str] | None:
	named = dict(text.split("=", 1) for text in typed if "=" in text)
	if named and len(named) != len(typed):
		raise DataError("Name each input once, as in --shape x=1x3x224x224, or name none of them.")
	return {name.strip(): shape for name, shape in named.items()} or typed or None


def _layout(typed: list[str]) -> dict[str, str] | None:
	named = {name.strip(): words for name, _, words in (text.rpartition("=") for text in typed)}
	if "" in named:
		raise DataError('Write a layout as NAME=AXES, such as --layout "src=time batch feature".')
	return named or None


def _by_input(model: "wb.Model", shapes: dict[str, str] | list[str]) -> dict[str, str]:
	if isinstance(shapes, dict):
		return shapes
	if len(shapes) > len(model.inputs):
		raise DataError(
			f"{len(shapes)} shapes came for {len(model.inputs)} input(s). Give one for each "
			"input, and --batch-size to time other batch sizes."
		)
	return {spec.name: shape for spec, shape in zip(model.inputs, shapes, strict=False)}


def _print(study: "wb.Study", to_stderr: bool) -> None:
	from workbench.results.text import latency_text

	typer.echo("\n\n".join(filter(None, [repr(study), latency_text(study.record)])), err=to_stderr)


def _write_json(study: "wb.Study", path: str) -> None:
	from workbench.results.text import json_text

	if path == "-":
		typer.echo(json_text(study.record))
		return
	with atomic_write(path) as partial:
		partial.write_text(json_text(study.record) + "\n", encoding="utf-8")


def _save_engines(study: "wb.Study", folder: Path) -> None:
	for row in study.record.measured:
		if row.backend in ("trt", "ort"):
			file = study.export(
				row.name, folder / f"{re.sub(r'[^a-zA-Z0-9]+', '-', row.name)}.engine"
			)
			typer.echo(f"Saved {file}", err=True)
