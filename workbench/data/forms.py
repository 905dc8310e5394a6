"""The forms in which data arrives, as one stream of batches."""

import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from workbench.errors import DataError
from workbench.files import user_path
from workbench.models import Model

from .audio import AUDIO_SUFFIXES
from .conform import to_array
from .files import ARRAY_SUFFIXES, TABLE_SUFFIXES, read_arrays
from .folders import visible_files
from .images import IMAGE_SUFFIXES, ImageFolder
from .labels import LABEL_KEYS

#: The values of one batch by input name, and its labels or None.
Item = tuple[dict[str, Any], Any]
_MEDIA = (IMAGE_SUFFIXES, AUDIO_SUFFIXES)


def open_path(data: Any) -> Any:
	"""An `ImageFolder` or a list of NumPy files, for a path to those. Other data is kept."""
	if not isinstance(data, str | os.PathLike):
		return data
	path = user_path(data)
	if not os.fspath(data).strip() or not os.path.exists(path):  # noqa: PTH110  (never raises)
		raise DataError(
			f"There is no file or folder {str(data)!r:.200}. Data is an array, a table, a list of "
			"texts, a DataLoader, or the path of a file or of a folder of pictures or recordings."
		)
	files = visible_files(path) if path.is_dir() else [path]
	suffixes = [file.suffix.lower() for file in files]
	pictures, sounds = (sum(map(kind.__contains__, suffixes)) for kind in _MEDIA)
	if pictures and pictures >= sounds:  # an album has its cover
		return ImageFolder(path)
	if arrays := [file for file in files if file.suffix.lower() in ARRAY_SUFFIXES]:
		return arrays
	if sounds or (files == [path] and suffixes[0] in TABLE_SUFFIXES):
		return data
	return files if files == [path] else ImageFolder(path)


def items(model: Model, data: Any) -> Iterator[Item]:
	if _is_batch(model, data):
		yield _item(model, data)
	elif isinstance(data, Iterable):
		yield from (_item(model, batch) for batch in data)
	elif hasattr(data, "__getitem__") and hasattr(data, "__len__"):  # a PyTorch Dataset
		yield from (_item(model, data[index]) for index in range(len(data)))
	else:
		raise DataError(
			f"A {type(data).__name__} is not data. Pass an array or tensor, a dict of them by "
			"input name, a list of such batches, a DataLoader, or a path."
		)


def is_array(value: Any) -> bool:
	"""An array, a tensor, a number, or nested lists of numbers."""
	while isinstance(value, list | tuple) and value:
		value = value[0]
		if getattr(value, "ndim", 0):
			return False
	return isinstance(value, int | float) or hasattr(value, "__array__")


def _is_batch(model: Model, data: Any) -> bool:
	"""Is this one batch, rather than a collection of them?"""
	if not isinstance(data, list | tuple):
		return isinstance(data, Mapping) or is_array(data)
	if len(model.inputs) > 1:
		# A tuple of arguments begins with a tensor; a list of batches, with a tuple or a dict.
		return bool(data) and is_array(data[0]) and not isinstance(data[0], tuple)
	if is_array(data):
		return len({np.shape(row) for row in data}) == 1 or is_labelled(data)
	return is_labelled(data)


def is_labelled(pair: Any) -> bool:
	"""Is this (inputs, labels), rather than two batches?"""
	if len(pair) != 2 or not is_array(pair[1]):
		return False
	if isinstance(pair[0], Mapping):
		return True
	if not is_array(pair[0]):
		return False
	inputs, labels = to_array(pair[0], "The data"), to_array(pair[1], "`labels`")
	return labels.ndim <= 1 and inputs.ndim > labels.ndim and labels.shape in ((), inputs.shape[:1])


def _item(model: Model, batch: Any) -> Item:
	names = [spec.name for spec in model.inputs]
	if isinstance(batch, str | os.PathLike):
		batch = _from_file(batch, names)
	if hasattr(batch, "columns") and set(names) <= set(batch.columns):  # a DataFrame
		batch = {name: batch[name].tolist() for name in batch if name in (*names, *LABEL_KEYS)}
	if isinstance(batch, Mapping):
		key = next((key for key in LABEL_KEYS if key in batch and key not in names), None)
		inputs = {name: value for name, value in batch.items() if name != key}
		return model.signature.bind([inputs], {}), batch[key] if key else None
	if not isinstance(batch, list | tuple) or (len(names) == 1 and is_array(batch) and not is_labelled(batch)):
		if len(names) != 1:
			raise DataError(f"The model's inputs are {names}: pass a dict of arrays by name.")
		return {names[0]: batch}, None
	if len(batch) == 2 and isinstance(batch[0], Mapping) and set(batch[0]) >= set(names):
		return _item(model, batch[0])[0], batch[1]
	arguments = len(model.signature.parameters)
	if len(batch) in (len(names), len(names) + 1) and all(map(is_array, batch[: len(names)])):
		return dict(zip(names, batch, strict=False)), batch[-1] if len(batch) > len(names) else None
	if len(batch) == arguments + 1:
		return model.signature.bind(batch[:-1], {}), batch[-1]
	return model.signature.bind(batch, {}), None


def _from_file(path: str | os.PathLike[str], names: list[str]) -> Any:
	if isinstance(path, str) and user_path(path).suffix.lower() not in ARRAY_SUFFIXES:
		raise DataError(f"The data holds text ({path!r:.60}): pass texts as a list.")
	arrays = read_arrays(user_path(path))
	if not isinstance(arrays, dict):
		return arrays
	if arrays and all(key.startswith("arr_") for key in arrays):  # saved without names
		return tuple(arrays.values())
	inputs = [key for key in arrays if key not in LABEL_KEYS]
	if len(inputs) == len(names) == 1 and names[0] not in arrays:
		arrays[names[0]] = arrays.pop(inputs[0])
	return arrays
