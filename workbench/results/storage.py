"""The study file: a zip of one JSON document and NumPy arrays. Nothing in it is ever executed."""

import dataclasses
import json
import math
import zipfile
import zlib
from pathlib import Path
from typing import IO, Any

import ml_dtypes
import numpy as np
import pandas as pd

from workbench.errors import StudyError
from workbench.evaluation import scores
from workbench.files import PathLike, atomic_write, user_path

from . import analyses, record
from .older import with_padding
from .record import Record

FORMAT = "precision-workbench-study"
#: 2 has tasks and layouts, which a reader of 1 would take for damage.
VERSION = 2
LIMIT_BYTES = 4 * 2**30
_DOCUMENT = "study.json"
_TYPES = {
	name: kind
	for module in (analyses, record, scores)
	for name, kind in vars(module).items()
	if isinstance(kind, type) and dataclasses.is_dataclass(kind)
}
_DAMAGE = (
	*(zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError, MemoryError),
	*(KeyError, TypeError, ValueError, AttributeError),
)


def save_record(study: Record, path: PathLike) -> Path:
	with atomic_write(path) as partial, partial.open("wb") as file:
		_write(study, file, zipfile.ZIP_DEFLATED)
	return user_path(path)


def load_record(path: PathLike) -> Record:
	file = user_path(path)
	try:
		with file.open("rb") as content:
			found = _read(content, f"'{file}'")
	except OSError as error:
		raise StudyError(f"Cannot open the study '{file}': {error.strerror}.") from error
	if not isinstance(found, Record):
		raise StudyError(f"'{file}' holds no study.")
	return found


def write_part(part: Any, path: Path) -> None:
	"""Any part of a record, such as a row, in the study format, for this machine to read back."""
	with atomic_write(path) as partial, partial.open("wb") as file:
		_write(part, file, zipfile.ZIP_STORED)


def read_part(path: Path) -> Any:
	with path.open("rb") as file:
		return _read(file, "A stored result")


def _write(part: Any, file: IO[bytes], compression: int) -> None:
	arrays: list[np.ndarray] = []
	document = {"format": FORMAT, "version": VERSION, "content": _encode(part, arrays)}
	text = json.dumps(document, allow_nan=False)
	_check_size(len(text) + sum(array.nbytes + 128 for array in arrays), "This study")
	with zipfile.ZipFile(file, "w", compression, compresslevel=1) as archive:
		archive.writestr(_DOCUMENT, text)
		for index, array in enumerate(arrays):
			with archive.open(f"arrays/{index}.npy", "w", force_zip64=True) as member:
				np.save(member, array, allow_pickle=False)


def _read(file: IO[bytes], what: str) -> Any:
	try:
		with zipfile.ZipFile(file) as archive:
			_check_size(sum(member.file_size for member in archive.infolist()), what)
			document = json.loads(archive.read(_DOCUMENT))
			if document["format"] != FORMAT:
				raise ValueError("another format")
			if document["version"] > VERSION:
				raise StudyError(
					f"{what} has study format {document['version']}, and this release reads up to "
					f"{VERSION}. Upgrade precision-workbench to open it."
				)
			found = _decode(document["content"], archive, set())
			return with_padding(found) if isinstance(found, Record) else found
	except _DAMAGE as error:
		raise StudyError(
			f"{what} is not a study, or is damaged or cut off ({error}). A study is a file that study.save() wrote."
		) from error


def _check_size(size: int, what: str) -> None:
	if size > LIMIT_BYTES:
		raise StudyError(
			f"{what} holds {size / 2**30:.1f} GiB, and the limit for a study file is "
			f"{LIMIT_BYTES / 2**30:.0f} GiB. Use fewer variants."
		)


def _encode(value: Any, arrays: list[np.ndarray]) -> Any:
	"""Every JSON object is tagged by one key, so no user's text is ever read as a tag."""
	if isinstance(value, np.generic):
		value = value.item()
	if isinstance(value, float) and not math.isfinite(value):
		return {"float": repr(value)}
	if isinstance(value, list | tuple):
		return [_encode(item, arrays) for item in value]
	if isinstance(value, dict):
		return {"dict": {name: _encode(item, arrays) for name, item in value.items()}}
	if isinstance(value, np.ndarray):
		return _encode_array(value, arrays)
	if isinstance(value, pd.DataFrame):
		columns = {name: column.to_numpy() for name, column in value.items()}
		return {"table": _encode([columns, value.attrs], arrays)}
	if dataclasses.is_dataclass(value):
		fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
		return {type(value).__name__: _encode(fields, arrays)}
	return value


def _encode_array(array: np.ndarray, arrays: list[np.ndarray]) -> Any:
	if array.dtype == object:
		return {"objects": _encode([array.shape, array.ravel().tolist()], arrays)}
	if array.dtype.type.__module__ == "ml_dtypes":  # .npy has no name for these
		return {"ml_dtype": _encode([array.dtype.name, array.astype(np.float32)], arrays)}
	arrays.append(array)
	return {"array": len(arrays) - 1}


def _decode(value: Any, archive: zipfile.ZipFile, read: set[int]) -> Any:
	if isinstance(value, list):
		return [_decode(item, archive, read) for item in value]
	if not isinstance(value, dict):
		return value
	((tag, content),) = value.items()
	if tag == "dict":
		return {name: _decode(item, archive, read) for name, item in content.items()}
	if tag == "array":
		if content in read:  # or a small file could fill memory with copies
			raise ValueError("an array is used twice")
		read.add(content)
		with archive.open(f"arrays/{content:d}.npy") as member:
			return np.lib.format.read_array(member, allow_pickle=False)
	if tag in _TYPES:
		# A later release may add fields within a format version, and types for them.
		known = content["dict"].keys() & {field.name for field in dataclasses.fields(_TYPES[tag])}
		return _TYPES[tag](**{name: _decode(content["dict"][name], archive, read) for name in known})
	content = _decode(content, archive, read)
	if tag == "float":
		return float(content)
	if tag == "objects":
		return np.fromiter(content[1], object).reshape(content[0])
	if tag == "ml_dtype":
		return content[1].astype(np.dtype(vars(ml_dtypes)[content[0]]))
	if tag == "table":
		table = pd.DataFrame(content[0])
		table.attrs = content[1]
		return table
	raise KeyError(tag)
