"""Where an export may go, and what its name asks for."""

from collections.abc import Callable
from pathlib import Path

from workbench.errors import FileError, StudyError
from workbench.files import PathLike, user_path
from workbench.models import Model
from workbench.models.storage import weight_names
from workbench.study.exporting.writing import write_engine, write_graph

_WRITERS = {".onnx": write_graph, ".engine": write_engine, ".plan": write_engine}


def checked_target(path: PathLike, model: Model) -> Path:
    file = user_path(path).absolute()
    if file.suffix.lower() not in _WRITERS:
        raise StudyError(f"End the name '{file.name}' in {', '.join(_WRITERS)}.")
    for written in filter(Path.exists, [file, *map(file.with_name, weight_names(file))]):
        for source in filter(Path.exists, model.files):
            if written.samefile(source):
                raise FileError(
                    f"Exporting to '{file}' would replace '{source.name}', from which the model "
                    "was loaded. Choose another name."
                )
    return file


def writer_for(file: Path) -> Callable[..., list[str]]:
    return _WRITERS[file.suffix.lower()]
