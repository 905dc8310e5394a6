"""An example input taken from the data, for a source that was given none."""

import os
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from workbench.errors import DataError
from workbench.files import user_path

from . import forms
from .annotations import coco_in
from .columns import Columns
from .conform import to_array
from .encoding import no_processor
from .files import read_arrays
from .images import ImageFolder
from .labels import LABEL_KEYS
from .raw import AUDIO, NUMBERS, PICTURES, TEXT
from .samples import Samples
from .sources import as_table, column_name

#: More rows than the first are a data set, of which the second are enough to export with.
_BATCH_ROWS, _EXAMPLE_ROWS = 32, 8
_PICTURE = (1, 3, 224, 224)


def example_from(data: Any, labels: Any = None) -> Any:
	"""The first batch of `data`, without its labels, in a form that `load_model` takes."""
	if table := as_table(data, labels):
		return _PICTURE if coco_in(table.source) else _of_table(Columns(table, column_name(labels)))
	data = forms.open_path(data)
	if isinstance(data, str | os.PathLike):
		raise no_processor(AUDIO)
	if isinstance(data, Samples):
		return tuple(next(data.batches()).feeds.values())
	if isinstance(data, ImageFolder):
		return (1, 3, *data.height_and_width((224, 224)))
	if isinstance(data, Iterator):
		raise DataError(
			"The data can be read only once, so the example for the export cannot come from it. "
			"Pass `example=`, or `data=list(data)`."
		)
	one_batch = isinstance(data, Mapping | tuple) or forms.is_array(data)
	if one_batch or (isinstance(data, list) and forms.is_labelled(data)):
		return _first_rows(_inputs(data))
	try:
		first = _inputs(next(iter(data)))
	except (StopIteration, TypeError) as error:
		raise DataError(f"The data, a {type(data).__name__}, holds no samples.") from error
	is_dataset = hasattr(data, "__getitem__") and not isinstance(data, list)
	return _each(first, lambda array: array[None]) if is_dataset else _first_rows(first)


def _of_table(columns: Columns) -> Any:
	if columns.of_kind(PICTURES):
		return _PICTURE
	if columns.of_kind(AUDIO) or not (names := columns.of_kind(NUMBERS)):
		raise no_processor(AUDIO if columns.of_kind(AUDIO) else TEXT)
	return np.float32(np.stack([*map(columns.sheet.numbers, names)], axis=1)[:_EXAMPLE_ROWS])


def _inputs(batch: Any) -> Any:
	if isinstance(batch, str | os.PathLike):
		held = read_arrays(user_path(batch))
		if isinstance(held, dict):
			held = {name: array for name, array in held.items() if name not in LABEL_KEYS}
			nameless = len(held) == 1 or all(name.startswith("arr_") for name in held)
			return _inputs(tuple(held.values()) if nameless else held)
		return held
	if isinstance(batch, Mapping):
		# A `y` beside other inputs is as likely an argument as a label, unless it looks like one.
		return {
			name: _array(value)
			for name, value in batch.items()
			if name not in LABEL_KEYS or (name != "labels" and not _looks_like_labels(value))
		}
	if isinstance(batch, list | tuple) and (not forms.is_array(batch) or forms.is_labelled(batch)):
		parts = batch[:-1] if len(batch) > 1 and _looks_like_labels(batch[-1]) else batch
		return _inputs(parts[0]) if len(parts) == 1 else tuple(map(_array, parts))
	return _array(batch)


def _array(value: Any) -> Any:
	return to_array(value, "The data") if forms.is_array(value) and not np.isscalar(value) else value


def _looks_like_labels(value: Any) -> bool:
	labels = to_array(value, "`labels`")
	return labels.ndim <= 1 and labels.dtype.kind in "iuU"


def _first_rows(inputs: Any) -> Any:
	lengths: list[int] = []
	_each(inputs, lambda array: lengths.extend(array.shape[:1] if array.ndim > 1 else ()))
	if not lengths or lengths[0] <= _BATCH_ROWS:
		return inputs
	return _each(inputs, lambda a: a[:_EXAMPLE_ROWS] if a.shape[:1] == (lengths[0],) else a)


def _each(inputs: Any, change: Any) -> Any:
	if isinstance(inputs, dict):
		return {name: _each(value, change) for name, value in inputs.items()}
	if isinstance(inputs, tuple):
		return tuple(_each(value, change) for value in inputs)
	return change(inputs) if isinstance(inputs, np.ndarray) else inputs
