"""`lab` and `doctor`: the commands that take no model."""

import os
import shutil
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

import workbench as wb
from workbench import cache
from workbench.files import atomic_write, user_path

from .outcome import errors_as_sentences


def lab(
	context: typer.Context,
	folder: Annotated[str, Option(help="Where your copies of the lessons go.")] = ("workbench-notebooks"),
) -> None:
	"""Open JupyterLab on the first lesson. Other options are passed on to JupyterLab."""
	from jupyterlab.labapp import LabApp

	with errors_as_sentences():
		first = copy_lessons(user_path(folder))[0]
	# In this process, so that Ctrl-C and the exit code are JupyterLab's own on every system.
	LabApp.launch_instance([*lab_options(first), *context.args])


def copy_lessons(folder: Path) -> list[Path]:
	"""Copy the lessons that `folder` lacks, and return its notebooks in order."""
	package = Path(wb.__file__).parent
	# A wheel holds them inside the package, and a checkout beside it.
	lessons = next(one for one in (package / "notebooks", package.parent / "notebooks") if one.is_dir())
	originals = sorted(path for path in lessons.glob("[!.]*") if path.is_file())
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


def doctor(
	clear_cache: Annotated[bool, Option("--clear-cache", help="Empty the disk cache.")] = False,
) -> None:
	"""Say which back ends and precisions work on this machine, and how to get the rest."""
	from workbench.study.doctor import diagnosis

	if clear_cache:
		print(f"Freed {wb.clear_cache() / 1e6:,.0f} MB.\n")
	print(diagnosis())
	print(f"\nCache: {cache.folder()} ({cache.size_bytes() / 1e6:,.0f} MB)")
