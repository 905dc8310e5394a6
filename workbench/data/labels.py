"""Labels: class numbers, targets of any shape, or a picture's boxes."""

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from workbench.errors import DataError, did_you_mean
from workbench.files import Scratch, atomic_write, user_path
from workbench.models import Model

from .conform import to_array
from .files import TABLE_SUFFIXES, read_arrays

#: What a batch or a file may call its labels.
LABEL_KEYS = ("labels", "label", "targets", "target", "y")
#: transformers' names for the two ends of an answer in a text.
SPAN_KEYS = ("start_positions", "end_positions")
#: PyTorch's and transformers' mark for a position that has no label.
IGNORED = -100
_IN_MEMORY_BYTES = 2**22


class Labels:
	"""One for each sample of the user's data. Large ones lie on disk, and pickle by path."""

	def __init__(self, values: np.ndarray, given: bool = True) -> None:
		#: True if they came as `labels=`: a task that cannot use them then refuses them.
		self.given = given
		self.nbytes = values.nbytes
		self._values: np.ndarray | Scratch = values.copy()
		if values.nbytes > _IN_MEMORY_BYTES and values.dtype != object:
			self._values = Scratch()
			with atomic_write(self._values.path / "labels.npy") as path, path.open("wb") as file:
				np.save(file, values)

	@classmethod
	def of_some(cls, values: np.ndarray, indices: np.ndarray, count: int, given: bool) -> "Labels":
		"""From the labels of the samples at these `indices`, among `count`."""
		if np.array_equal(indices, np.arange(count)):
			return cls(values, given)
		places = np.zeros(count, np.int64)
		places[indices] = np.arange(len(indices))
		return cls(values[places], given)

	def take(self, indices: np.ndarray) -> np.ndarray:
		"""An array of objects where they are boxes, or differ in shape."""
		if isinstance(self._values, Scratch):
			return np.load(self._values.path / "labels.npy", mmap_mode="r")[indices]
		return joined([self._values[indices]])


def class_count(model: Model) -> int | None:
	"""The most classes that an output of shape (batch, classes) tells apart."""
	width = widest_scores(model)
	return width and max(2, width)  # one score tells two classes apart


def to_labels(model: Model, given: Any, count: int, classes: bool = True) -> np.ndarray:
	"""With `classes`, names and one-hot rows become class numbers where the model has classes."""
	labels = _as_array(_read(given) if isinstance(given, str | os.PathLike) else given)
	if count == 1 and (labels.ndim == 0 or len(labels) != 1) and (labels.ndim != 1 or not classes):
		labels = labels[None]
	if labels.ndim == 0 or len(labels) != count:
		raise DataError(
			f"There are {count:,} samples and {len(labels) if labels.ndim else 1:,} labels. "
			"Give one label a sample. If the samples lie along another axis, say so with layout=."
		)
	if labels.dtype == object and not all(isinstance(one, Mapping | np.ndarray) for one in labels):
		labels = np.array(labels.tolist())  # as pandas holds text
	return _class_numbers(model, labels) if classes and labels.dtype != object else labels


def joined(parts: Sequence[np.ndarray]) -> np.ndarray:
	"""The labels of several batches: one array if their shapes allow it, else one of objects."""
	if all(part.dtype != object for part in parts) and len({p.shape[1:] for p in parts}) == 1:
		return np.concatenate(parts)
	samples = [sample for part in parts for sample in part]
	shapes = {None if isinstance(one, Mapping) else np.shape(one) for one in samples}
	if len(shapes) == 1 and None not in shapes:
		return np.stack(samples)
	return np.fromiter(samples, object, len(samples))


def _as_array(given: Any) -> np.ndarray:
	if isinstance(given, Mapping) and given.keys() == set(SPAN_KEYS):
		return np.stack([to_array(given[key], "`labels`") for key in SPAN_KEYS], -1)
	if isinstance(given, Mapping):
		given = [given]
	if not isinstance(given, list | tuple) or not given:
		return to_array(given, "`labels`")
	if all(isinstance(one, Mapping) for one in given):
		boxes = [{key: np.array(to_array(v, "`labels`")) for key, v in one.items()} for one in given]
		return np.fromiter(boxes, object, len(boxes))
	if all(isinstance(one, list | tuple) or getattr(one, "ndim", 0) for one in given):
		return joined([to_array(one, "`labels`")[None] for one in given])
	return to_array(given, "`labels`")


def _class_numbers(model: Model, labels: np.ndarray) -> np.ndarray:
	width = widest_scores(model) or 0
	if labels.ndim == 2 and labels.shape[1] == 1:
		labels = labels[:, 0]
	if labels.dtype.kind in "US":
		labels = labels.astype(str)
		if not (width or model.class_names or np.char.isdecimal(labels).all()):
			return labels
		labels = _by_name(model, labels)
	if labels.shape[1:] == (max(width, 2),) and width and np.allclose(labels.sum(axis=1), 1):
		labels = labels.argmax(axis=1)
	if labels.ndim > 1:
		return labels
	with np.errstate(invalid="ignore"):
		numbers = labels.astype(np.int64)
	if width < 2:
		return numbers if (numbers == labels).all() else labels
	if (numbers != labels).any():
		raise DataError(f"Labels are class numbers, but one is {labels[numbers != labels][0]}.")
	check_classes(numbers, width)
	return numbers


def check_classes(numbers: np.ndarray, classes: int) -> None:
	wrong = ((numbers < 0) & (numbers != IGNORED)) | (numbers >= classes)
	if wrong.any():
		hint = " If yours count from 1, subtract 1." if numbers.max() == classes else ""
		hint = " If yours are -1 and 1, pass `labels > 0`." if classes == 2 and -1 in numbers else hint
		raise DataError(f"One label is {numbers[wrong][0]}, but the classes are 0 to {classes - 1}.{hint}")


def widest_scores(model: Model) -> int | None:
	scores = [s.shape for s in model.outputs if s.dtype.kind not in "biu"]
	if not scores or any(shape is None or len(shape) != 2 for shape in scores):
		return None
	widths = [shape[1] for shape in scores if shape]
	return None if any(isinstance(width, str) for width in widths) else max(map(int, widths))


def _read(path: str | os.PathLike[str]) -> np.ndarray:
	if user_path(path).suffix.lower() in TABLE_SUFFIXES:
		raise DataError(
			f"'{path}' is a table. Pass it as data=, with a column of texts or of the files' "
			"paths, and name its column of labels."
		)
	arrays = read_arrays(user_path(path))
	if not isinstance(arrays, dict):
		return arrays
	names = [name for name in arrays if name in LABEL_KEYS or len(arrays) == 1]
	if not names:
		raise DataError(f"'{path}' holds {list(arrays)}. Name the array of labels 'labels'.")
	return arrays[names[0]]


def plain(name: str) -> str:
	"""Without case, or the marks between words. C++ and -1 keep theirs."""
	name = unicodedata.normalize("NFC", name)  # macOS may store a folder's é as e and an accent
	return re.sub(r"[\s_]+|(?<=\w)[-./'](?=\w)", "", name.lower()) or name


def class_numbers(model: Model, names: Iterable[str]) -> dict[str, int]:
	"""Of those names that are the model's: in any case, or one of "tabby, tabby cat"."""
	own = list(enumerate(model.class_names or ()))
	words = [(plain(word), at) for at, name in own for word in name.split(", ")]
	known: dict[str, int] = {}
	for keys in (words, [(plain(name), at) for at, name in own]):
		classes = Counter(key for key, _ in set(keys))
		known |= {key: at for key, at in keys if classes[key] == 1}
	known |= {name: at for at, name in own}
	found = {name: known.get(name, known.get(plain(name))) for name in names}
	return {name: at for name, at in found.items() if at is not None}


def _by_name(model: Model, names: np.ndarray) -> np.ndarray:
	distinct = np.unique(names).tolist()
	numbers = class_numbers(model, distinct) | {"": IGNORED}
	for name in distinct:
		if name not in numbers and name.isdecimal():
			numbers[name] = int(name)
		if name not in numbers:
			hint = did_you_mean(name, model.class_names or ()) or (
				" Give class numbers, or the names as wb.Task('classification', class_names=...)."
			)
			raise DataError(f"The model has no class named {name!r:.80}.{hint}")
	return np.vectorize(numbers.__getitem__, otypes=[np.int64])(names)
