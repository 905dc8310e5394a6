"""The kernel's part of an export: where it may go, and a worker that sees it through."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from workbench.errors import FileError, StudyError
from workbench.files import PathLike, user_path
from workbench.models import Model
from workbench.models.storage import weight_paths
from workbench.progress import Progress
from workbench.study.workers import WorkerDied, WorkerPool

from .export import Export
from .writing import write_engine, write_graph

_WRITERS = {".onnx": write_graph, ".engine": write_engine, ".plan": write_engine}


def checked_target(path: PathLike, models: Iterable[Model]) -> Path:
	file = user_path(path).absolute()
	if file.suffix.lower() not in _WRITERS:
		raise StudyError(f"End the name '{file.name}' in {', '.join(_WRITERS)}.")
	sources = [source for model in models for source in model.files]
	for written in filter(Path.exists, [file, *weight_paths(file)]):
		for source in filter(Path.exists, sources):
			if written.samefile(source):
				raise FileError(
					f"Exporting to '{file}' would replace '{source.name}', from which the model "
					"was loaded. Choose another name."
				)
	return file


def write(export: Export, pool: WorkerPool, progress: Progress) -> list[str]:
	"""A runtime that crashes on the file is a finding, so a new worker goes on without it."""
	reader = ""

	def trying(name: str) -> None:
		nonlocal reader
		reader = name
		progress("checking the file", None)

	try:
		# A TensorRT plan loads only in the environment that built it, so take the user's.
		writer = _WRITERS[export.path.suffix.lower()]
		return pool.call({}, writer, export, progress=progress, trying=trying)
	except WorkerDied as death:
		if not reader:
			raise
		crashed = {**export.crashed, reader: str(death)}
	return write(replace(export, crashed=crashed), pool, progress)
