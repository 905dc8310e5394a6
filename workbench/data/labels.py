"""Labels, as class numbers."""

import os
from typing import Any

import numpy as np

from workbench.data.conform import to_array
from workbench.data.files import read_arrays
from workbench.errors import DataError, did_you_mean
from workbench.files import user_path
from workbench.models import Model

#: What a batch or a file may call its labels.
LABEL_KEYS = ("labels", "label", "targets", "target", "y")
#: PyTorch's and transformers' mark for a position that has no label.
_IGNORED = -100


def class_count(model: Model) -> int | None:
    """The most classes that an output of shape (batch, classes) tells apart."""
    scores = [s.shape for s in model.outputs if s.dtype.kind not in "biu"]
    if not scores or any(shape is None or len(shape) != 2 for shape in scores):
        return None
    widths = [shape[1] for shape in scores if shape]
    if any(isinstance(width, str) for width in widths):
        return None
    return max(2, *map(int, widths))  # one score tells two classes apart


def to_labels(model: Model, given: Any, count: int) -> np.ndarray:
    if isinstance(given, str | os.PathLike):
        given = _read(given)
    labels = to_array(given, "`labels`")
    classes = class_count(model)
    if labels.ndim == 0 and count == 1:
        labels = labels[None]
    if labels.ndim == 0 or len(labels) != count:
        raise DataError(
            f"There are {count:,} samples and {len(labels) if labels.ndim else 1:,} labels. "
            "Give one label a sample."
        )
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    if labels.dtype.kind in "USO":
        labels = _by_name(model, labels.astype(str))
    if labels.ndim == 2 and labels.shape[1] == classes and np.allclose(labels.sum(axis=1), 1):
        labels = labels.argmax(axis=1)
    with np.errstate(invalid="ignore"):
        numbers = labels.astype(np.int64)
    if (numbers != labels).any():
        raise DataError(f"Labels are class numbers, but one is {labels[numbers != labels][0]}.")
    wrong = (numbers < 0) & (numbers != _IGNORED)
    if classes is not None and labels.ndim == 1:
        wrong |= numbers >= classes
    if wrong.any():
        has = f"0 to {classes - 1}" if classes else "numbered from 0"
        hint = " If yours count from 1, subtract 1." if numbers.max() == classes else ""
        raise DataError(f"One label is {numbers[wrong][0]}, but the classes are {has}.{hint}")
    return numbers


def _read(path: str | os.PathLike[str]) -> np.ndarray:
    arrays = read_arrays(user_path(path))
    if not isinstance(arrays, dict):
        return arrays
    names = [name for name in arrays if name in LABEL_KEYS or len(arrays) == 1]
    if not names:
        raise DataError(f"'{path}' holds {list(arrays)}. Name the array of labels 'labels'.")
    return arrays[names[0]]


def _by_name(model: Model, names: np.ndarray) -> np.ndarray:
    numbers = {name: number for number, name in enumerate(model.class_names or ())}
    for name in map(str, np.unique(names)):
        if name not in numbers and name.isdecimal():
            numbers[name] = int(name)
        if name not in numbers:
            hint = did_you_mean(name, numbers) or " Give class numbers."
            raise DataError(f"The model has no class named {name!r}.{hint}")
    return np.vectorize(numbers.__getitem__, otypes=[np.int64])(names)
