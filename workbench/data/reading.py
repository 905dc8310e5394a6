"""From whatever the user holds to `Samples`."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from workbench.data import conform, forms
from workbench.data.images import ImageFolder, Pictures
from workbench.data.labels import to_labels
from workbench.data.layout import layout_of
from workbench.data.samples import Samples
from workbench.data.store import Store, check_amount
from workbench.data.valid_values import known_table_length
from workbench.errors import DataError
from workbench.models import Arrays, Model, TensorSpec, uses
from workbench.models.shapes import check_elements

#: A large array is checked and copied in pieces of about this size.
_PIECE_BYTES = 2**24


def to_samples(model: Model, data: Any, labels: Any = None) -> Samples:
    """Check `data` against the model, and keep a copy of it on disk.

    `data` is an array or tensor, a dict of them by input name, a list of such batches, a
    DataLoader or Dataset, an .npy or .npz path, or a folder of pictures.
    """
    if isinstance(data, Samples):
        if data.layout.inputs != model.inputs:
            data, labels = (
                [
                    {name: batch.trim(a) for name, a in batch.feeds.items()}
                    for batch in data.batches()
                ],
                data.labels if labels is None else labels,
            )
        else:
            return (
                data
                if labels is None
                else replace(data, labels=to_labels(model, labels, len(data)))
            )
    if labels is not None and type(getattr(data, "sampler", None)).__name__.endswith(
        "RandomSampler"
    ):
        raise DataError(
            "The DataLoader shuffles, so `labels` would not line up with it. Let it yield "
            "(inputs, labels), or pass `shuffle=False`."
        )
    data = forms.open_path(data)
    reader = _Reader(model)
    class_names, own_labels = model.class_names, []
    if isinstance(data, ImageFolder):
        pictures = Pictures(data, model)
        reader.notes.update(dict.fromkeys(pictures.notes))
        labels = pictures.labels if labels is None else labels
        data, class_names = iter(pictures), pictures.class_names or class_names
    for values, item_labels in forms.items(model, data):
        added = reader.add(
            {name: conform.to_array(v, f"Input {name!r}") for name, v in values.items()}
        )
        if item_labels is not None:
            own_labels.append((item_labels, added))
    store = reader.finish()
    if labels is not None:
        labels = to_labels(model, labels, store.count)
    elif own_labels:
        labels = _join_labels(model, own_labels, store.count, reader.notes)
    return Samples(store, np.arange(store.count), labels, class_names, notes=tuple(reader.notes))


def _join_labels(
    model: Model, parts: list[tuple[Any, int]], count: int, notes: dict[str, None]
) -> np.ndarray | None:
    """Targets that came with the data need not be classes, and then they are only left out."""
    try:
        labels = [to_labels(model, part, added) for part, added in parts if added]
        if len({part.shape[1:] for part in labels}) > 1:
            raise DataError("They differ in shape from batch to batch.")
        return to_labels(model, np.concatenate(labels), count)
    except DataError as error:
        notes[f"The targets in the data were not used as labels. {error}"] = None
        return None


class _Reader:
    def __init__(self, model: Model) -> None:
        self._model = model
        self._store = Store(layout_of(model))
        self._tables = {
            str(value.name): known_table_length(value)
            for spec, value in zip(model.inputs, model.graph().graph.inputs, strict=True)
            if spec.dtype.kind in "iu" and not uses.shape_uses(value)
        }
        #: Each note once, in order.
        self.notes: dict[str, None] = {}

    def add(self, arrays: Arrays) -> int:
        """Store one batch, and return the number of samples in it."""
        before = self._store.count
        size = sum(arrays[spec.name].size * spec.dtype.itemsize for spec in self._model.inputs)
        check_amount(before, size)
        if before == 0 and self._has_no_common_batch(arrays):
            self._store = Store(replace(self._store.layout, batched=()))
        for feed in self._pieces(arrays) if self._store.layout.batched else self._feeds(arrays):
            self._store.append({s.name: self._convert(s, feed[s.name]) for s in self._model.inputs})
        return self._store.count - before

    def finish(self) -> Store:
        if self._store.count == 0:
            raise DataError("The data is empty: it holds no samples.")
        self._store.close()
        return self._store

    def _has_no_common_batch(self, arrays: Arrays) -> bool:
        """First axes with different names may be as unrelated as their lengths then show."""
        specs = [spec for spec in self._model.inputs if spec.name in self._store.layout.batched]
        return (
            all(spec.fits(arrays[spec.name].shape) for spec in specs)
            and len({(spec.shape or ())[:1] for spec in specs}) > 1
            and len({len(arrays[spec.name]) for spec in specs}) > 1
        )

    def _pieces(self, arrays: Arrays) -> Iterator[Arrays]:
        batched = self._store.layout.batched
        if all(arrays[name].shape == (0,) for name in batched):
            return
        arrays = {s.name: self._with_shape(s, arrays[s.name]) for s in self._model.inputs}
        counts = {name: len(arrays[name]) for name in batched}
        if len(set(counts.values())) > 1:
            raise DataError(f"The inputs hold different numbers of samples: {counts}.")
        conform.axis_lengths(self._model.inputs, {name: a.shape for name, a in arrays.items()})
        count = counts[batched[0]]
        check_amount(self._store.count + count, 0)
        step = max(1, _PIECE_BYTES * count // max(1, sum(arrays[name].nbytes for name in batched)))
        for start in range(0, count, step):
            yield {n: a[start : start + step] if n in batched else a for n, a in arrays.items()}

    def _with_shape(self, spec: TensorSpec, array: np.ndarray) -> np.ndarray:
        if spec.name not in self._store.layout.batched:
            return _as_declared(spec, array)
        declared = spec.shape or ()
        free = replace(spec, shape=("batch", *declared[1:]))
        if free.fits((1, *array.shape)):
            self.notes[f"Input {spec.name!r} had no batch axis, so one was added."] = None
            array = array[None]
        elif array.ndim > 1 and isinstance(declared[0], int) and spec.fits(array.shape[1:]):
            array = array.reshape(len(array) * declared[0], *array.shape[2:])  # a stack of batches
        elif not free.fits(array.shape):
            raise conform.shape_error(spec, array.shape, free)
        check_elements(array.shape[1:], f"A sample of input {spec.name!r} at")
        return array

    def _feeds(self, arrays: Arrays) -> Iterator[Arrays]:
        """With no batch axis, the data is one feed, or a stack of them along a new first axis."""
        specs = self._model.inputs
        stacked = {
            spec.name: len(array)
            for spec in specs
            if not spec.fits((array := arrays[spec.name]).shape)
            and array.ndim
            and spec.fits(array.shape[1:])
        }
        if len(set(stacked.values())) > 1:
            raise DataError(f"The inputs hold different numbers of samples: {stacked}.")
        count = next(iter(stacked.values()), 1)
        check_amount(self._store.count + count, 0)
        for at in range(count):
            feed = {name: a[at, ...] if name in stacked else a for name, a in arrays.items()}
            feed = {spec.name: _as_declared(spec, feed[spec.name]) for spec in specs}
            conform.axis_lengths(specs, {name: array.shape for name, array in feed.items()})
            yield feed

    def _convert(self, spec: TensorSpec, array: np.ndarray) -> np.ndarray:
        start = self._store.count if spec.name in self._store.layout.batched else None
        converted = conform.convert(spec, array, start)
        if array.dtype.name != spec.dtype.name:
            note = f"Input {spec.name!r} was converted from {array.dtype.name} to {spec.dtype}."
            if array.dtype == np.uint8 and spec.dtype.kind == "f":
                note += " It was not rescaled: divide by 255 if the model expects 0–1."
            self.notes[note] = None
        rows = self._tables.get(spec.name)
        if rows and converted.size and int(converted.max()) >= rows:
            raise DataError(
                f"Input {spec.name!r} holds {converted.max()}, but indexes a table of {rows:,} "
                "rows. If these are tokens, use the model's own tokenizer."
            )
        return converted


def _as_declared(spec: TensorSpec, array: np.ndarray) -> np.ndarray:
    check_elements(array.shape, f"Input {spec.name!r} at")
    if spec.fits(array.shape):
        return array
    if spec.fits((1, *array.shape)):
        return array[None]
    if spec.shape == () and array.size == 1:
        return array.reshape(())
    raise conform.shape_error(spec, array.shape)
