"""A folder of files, whose subfolders may be their classes."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from workbench.errors import DataError
from workbench.files import user_path
from workbench.models import Model

from .labels import class_count, class_numbers
from .store import check_amount

_SPLIT = re.compile(r"(train(ing)?|val(id(ation)?)?|test(ing)?|dev|eval)[_\d-]*", re.IGNORECASE)
_CLUTTER = ("__macosx", "thumbs.db", "desktop.ini")


class Folder:
	def __init__(self, root: Path, files: list[Path], others: Sequence[Path], what: str) -> None:
		self._root, self._depth = root, 0
		self.notes = [f"Skipped {len(others)} that are not {what}: {kinds(others)}."] * bool(others)
		parts = sorted({self._subfolder(file) for file in files})
		if all(_SPLIT.fullmatch(name) for name in parts):
			self._depth = 1
			self.notes.append(
				f"The folders {', '.join(parts)} are parts of a data set, not classes, and all "
				"were read. To study one part, pass its folder."
			)
		self._names = sorted({self._subfolder(file) for file in files})

	def _subfolder(self, file: Path) -> str:
		folders = file.relative_to(self._root).parts[:-1]
		return "".join(folders[self._depth :][:1])

	def classes(self, model: Model, files: Sequence[Path]) -> tuple[np.ndarray | None, tuple[str, ...] | None]:
		"""The label of each of these files, and the names of the classes."""
		names, classes, class_names = self._names, class_count(model), model.class_names
		if "" in names and len(names) > 1:
			self.notes.append("Some files lie outside the subfolders, so none has a label.")
		if "" in names:
			return None, None
		known = class_numbers(model, names)
		if len(known) == len(names):
			numbers = [known[name] for name in names]
		elif all(name.isdecimal() and int(name) < (classes or np.inf) for name in names):
			numbers = [int(name) for name in names]
		elif len(names) == 1 or len(names) > (classes or np.inf):
			self.notes.append("The subfolders are not the model's classes, so there are no labels.")
			return None, None
		else:
			numbers, class_names = list(range(len(names))), tuple(names)
			if classes not in (None, len(names)):
				self.notes.append(
					f"The {len(names)} subfolders were taken, in order, as the first of the "
					f"model's {classes} classes. If they are not, accuracy means nothing: name "
					"each by its class number."
				)
		number = dict(zip(names, numbers, strict=True))
		return np.array([number[self._subfolder(file)] for file in files]), class_names


def kinds(files: Sequence[Path]) -> str:
	return ", ".join(sorted({file.suffix or file.name for file in files})[:5])


def locate(name: str, folders: Sequence[Path]) -> Path:
	"""A file that a table names, perhaps as Windows writes it."""
	paths = (folder / user_path(name.replace("\\", "/")) for folder in folders)
	if found := next(filter(os.path.isfile, paths), None):
		return found
	raise DataError(f"The data names {name!r:.200}, but '{folders[0].absolute()}' has no such file.")


def visible_files(folder: Path) -> list[Path]:
	"""The files under `folder`, in order, without those that systems and tools leave behind."""
	found, seen = [], set()
	for parent, folders, files in os.walk(folder, followlinks=True):
		real = Path(parent).resolve()
		if real in seen:  # a link back up
			folders.clear()
			continue
		seen.add(real)
		folders[:] = sorted(filter(_is_visible, folders), key=_natural)
		found += [Path(parent, name) for name in sorted(filter(_is_visible, files), key=_natural)]
		check_amount(len(found), 0)
	return found


def _natural(name: str) -> tuple[list[str | int], str]:
	"""A key by which 10.png follows 9.png."""
	parts = re.split(r"([0-9]+)", name)
	return [int(part) if at % 2 else part for at, part in enumerate(parts)], name


def _is_visible(name: str) -> bool:
	return not name.startswith(".") and name.lower() not in _CLUTTER
