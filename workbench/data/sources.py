"""Tells texts, pictures, recordings and tables from arrays, and opens them."""

import os
from collections.abc import Mapping, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np
from PIL.Image import Image

from workbench.errors import DataError
from workbench.files import user_path
from workbench.models import Model

from . import forms
from .annotations import coco_in
from .columns import Columns, Table, feature_count
from .files import ARRAY_SUFFIXES, TABLE_SUFFIXES
from .folders import Folder, kinds, visible_files
from .images import ImageFolder
from .labels import LABEL_KEYS
from .raw import AUDIO, NUMBERS, PICTURES, Raw, kind_of
from .sheets import listed


def as_table(data: Any, labels: Any, model: Model | None = None) -> Table | None:
	"""None for arrays, and for a table that holds just the model's inputs as they are."""
	if isinstance(data, Table):
		return data
	if isinstance(data, str | Path):
		return Table(data) if user_path(data).suffix.lower() in TABLE_SUFFIXES else None
	if isinstance(data, Mapping) and any(hasattr(one, "with_format") for one in data.values()):
		raise DataError(f"The data set has the splits {listed(data)}. Pass one, as `data[name]`.")
	if isinstance(data, dict) and all(isinstance(one, list) for one in data.values()):
		firsts = [cell for name, one in data.items() if name not in LABEL_KEYS for cell in one[:1]]
		if any(isinstance(cell, str | Image) for cell in firsts):
			return Table(data)
	inputs = {spec.name for spec in model.inputs} if model else set()
	if hasattr(data, "with_format") and hasattr(data, "__len__"):
		kinds = [kind for name, kind in data.features.items() if name not in LABEL_KEYS]
		is_raw = any(hasattr(kind, "decode") or "string" in repr(kind) for kind in kinds)
		is_table = data.format["type"] != "custom" and (is_raw or not inputs <= {*data.features})
	elif hasattr(data, "iloc") and data.ndim == 2:
		names = inputs if inputs and inputs <= {*data} else {*data} - {*LABEL_KEYS}
		is_table = _any_raw(data[[*names]].iloc[:50].to_numpy().flat)
		if model is None:
			is_table |= bool({"label", "target", "class"} & {str(name).lower() for name in data})
		elif names != inputs:
			is_table |= len(inputs) > 1 or feature_count(model) not in (None, data.shape[1])
	else:
		return _as_rows(data, model)
	return Table(data) if is_table or column_name(labels) else None


def _as_rows(data: Any, model: Model | None) -> Table | None:
	if getattr(getattr(data, "dtype", None), "kind", "") in ("O", "U"):
		data = data.tolist()
	rows: Any = data if isinstance(data, Sequence) else [data]
	first = next(iter(rows), None)
	if isinstance(first, Image) and model and not model.pretrained:
		shape = np.asarray(first).shape
		if model.inputs[0].fits((1, *shape)) or model.inputs[0].fits(shape):
			return None  # it takes the pixels as they are
	elif isinstance(first, Mapping) and rows is data:
		first = [cell for name, cell in first.items() if name not in LABEL_KEYS]
	elif isinstance(first, list | tuple):
		first = first[:1]
	if not _any_raw(first if isinstance(first, list | tuple) else [first]):
		return None
	is_by_column = isinstance(data, tuple) and isinstance(data[0], list)  # (texts, labels)
	return Table(list(zip_longest(*data)) if is_by_column else rows)


def _any_raw(cells: Any) -> bool:
	names = (str(cell).lower() for cell in cells if kind_of(cell) != NUMBERS)
	return not all(name.endswith(ARRAY_SUFFIXES) for name in names)


def column_name(labels: Any) -> str | None:
	is_name = isinstance(labels, str) and not os.path.exists(user_path(labels))  # noqa: PTH110
	return labels if is_name else None


def to_raw(model: Model, data: Any, labels: Any, classes: bool, takes: Any) -> Any:
	"""`Raw`, or else data for `forms`. `takes()` says what the model's processor reads."""
	if table := as_table(data, labels, model):
		if coco := coco_in(table.source):
			return coco.raw()
		return Columns(table, column_name(labels)).raw(model, takes(), classes)
	found = forms.open_path(data)
	if isinstance(found, ImageFolder):
		return _folder(model, found, PICTURES, found is data)
	is_folder = isinstance(found, str | os.PathLike)
	return _folder(model, ImageFolder(found), AUDIO, False) if is_folder else found


def _folder(model: Model, settings: ImageFolder, kind: str, is_given: bool) -> Raw:
	root, limit = user_path(settings.path), settings.limit
	if not root.exists():
		raise DataError(f"There is no folder '{root}'.")
	found = [root] if root.is_file() else visible_files(root)
	files = settings._in_order([file for file in found if kind_of(file) == kind])
	others = list(set(found) - set(files))
	if not files:
		held = f", only {kinds(others)} files" if others else ""
		raise DataError(f"'{root}' holds no JPEG, PNG or other pictures, nor recordings{held}.")
	if limit is not None and limit < 1:
		raise DataError(f"{settings!r} needs a `limit` of at least 1.")
	folder, count = Folder(root, files, others, kind), min(limit or len(files), len(files))
	files = [files[at * len(files) // count] for at in range(count)]
	labels, names = folder.classes(model, files)
	raw = Raw(kind, range(count), files.__getitem__, lambda at: files[at].name, lambda: labels)
	raw.class_names, raw.notes, raw.settings = names, folder.notes, settings if is_given else None
	return raw
