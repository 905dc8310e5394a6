"""From whatever the user holds to `Samples`."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from workbench.errors import DataError
from workbench.models import Arrays, Model, TensorSpec, uses
from workbench.models.shapes import check_elements

from . import conform, forms
from .encoding import GLIMPSES, Encoder
from .graph_layout import layout_of
from .labels import Labels, joined, to_labels
from .layout import Layout
from .raw import Raw
from .samples import Samples
from .sources import column_name, to_raw
from .store import Store, check_amount
from .valid_values import known_table_length

#: A large array is checked and copied in pieces of about this size.
_PIECE_BYTES = 2**24
_UNUSED_LABELS = "The targets in the data were not used as labels. {}"


def to_samples(
	model: Model,
	data: Any,
	labels: Any = None,
	layout: Layout | None = None,
	classes: bool = True,
) -> Samples:
	"""Check `data` against the model, and keep a copy of it on disk.

	`data` is arrays in any form, or texts, pictures, recordings or a table. `classes` says whether
	the labels may be class numbers.
	"""
	encoder, raw = Encoder(model), None
	if isinstance(data, Samples):
		samples = _laid_out(model, data, layout)
	else:
		if labels is not None:
			_check_order(data)
		data = to_raw(model, data, labels, classes, encoder.takes)
		if isinstance(data, Raw):
			raw, data = data, encoder.feeds(data)
		samples = _read(model, data, layout or layout_of(model), classes, labels)
	given = labels is not None
	try:
		if raw and (not given or (raw.is_table and column_name(labels))):
			labels = raw.labels()
		if labels is not None:
			values = to_labels(model, encoder.labels(labels, raw), len(samples), classes)
			kept = Labels.of_some(values, samples.indices, samples.store.count, given)
			samples = replace(samples, all_labels=kept)
	except DataError as error:
		if given:
			raise
		encoder.notes.append(_UNUSED_LABELS.format(error))
	if raw is None:
		return samples
	names = raw.class_names or model.class_names
	glimpses = encoder.glimpses(raw, samples.take(slice(GLIMPSES)).labels, names)
	notes = (*raw.notes, *encoder.notes, *samples.notes)
	return replace(samples, class_names=names, notes=notes, glimpses=glimpses)


def _laid_out(model: Model, samples: Samples, layout: Layout | None) -> Samples:
	"""The same data, cut anew if its samples lie along other axes."""
	outputs = [spec.name for spec in model.outputs]
	fits = samples.layout.inputs == model.inputs
	if layout is None and fits and list(samples.layout.of_output) == outputs:
		return samples
	layout = layout or layout_of(model)
	if fits and layout.batched == samples.layout.batched:
		return replace(samples, layout=layout)
	found = _read(model, samples.as_given(), layout, True, None)
	notes = tuple(dict.fromkeys(samples.notes + found.notes))
	found = replace(found, class_names=samples.class_names, notes=notes, glimpses=samples.glimpses)
	if samples.all_labels is None:
		return found
	if len(found) != len(samples):
		raise DataError(
			f"There are {len(samples):,} labels, but along its batch axis the data holds "
			f"{len(found):,} samples. Pass layout= to say which axis counts samples."
		)
	labels = samples.all_labels
	return replace(found, all_labels=Labels(labels.take(samples.indices), labels.given))


def _check_order(data: Any) -> None:
	"""A loader must hand out its data set in order, for labels that come beside it."""
	batches = getattr(data, "batch_sampler", None)
	sampler = getattr(data, "sampler", None) if batches is None else batches
	sampler = getattr(sampler, "sampler", sampler)
	in_order = ("NoneType", "SequentialSampler", "_InfiniteConstantSampler")
	if type(sampler).__name__ in in_order:
		return
	if isinstance(sampler, list | tuple | range):
		order = np.concatenate([np.ravel(part) for part in sampler])
		if np.array_equal(order, np.arange(len(order))):
			return
	raise DataError(
		f"The DataLoader shuffles or picks its samples, by a {type(sampler).__name__} as its "
		"sampler, so `labels` would not line up with it. Let it yield (inputs, labels), or leave "
		"it in order."
	)


def _read(model: Model, data: Any, layout: Layout, classes: bool, labels: Any) -> Samples:
	"""The labels in the data are read unless there are other `labels`."""
	reader = _Reader(model, layout)
	own_labels = []
	for values, item_labels in forms.items(model, data):
		added = reader.add({name: conform.to_array(v, f"Input {name!r}") for name, v in values.items()})
		if item_labels is not None and labels is None and added:
			own_labels.append((item_labels, added))
	store = reader.finish()
	found = None
	if own_labels and labels is None:
		try:
			parts = [to_labels(model, part, added, classes) for part, added in own_labels]
			found = Labels(to_labels(model, joined(parts), store.count, False), given=False)
		except DataError as error:
			reader.notes[_UNUSED_LABELS.format(error)] = None
	indices = np.arange(store.count)
	return Samples(store, indices, store.layout, found, model.class_names, notes=tuple(reader.notes))


class _Reader:
	def __init__(self, model: Model, layout: Layout) -> None:
		self._model = model
		self._store = Store(layout)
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
			evidence = "The inputs differ in length along it, so a whole feed is one sample."
			self._store = Store(self._store.layout.unbatched(evidence))
		self._store.given_starts.append(before)
		for feed in self._pieces(arrays) if self._store.layout.batched else self._feeds(arrays):
			self._store.append({s.name: self._convert(s, feed[s.name]) for s in self._model.inputs})
		return self._store.count - before

	def finish(self) -> Store:
		if self._store.count == 0:
			raise DataError("The data is empty: it holds no samples.")
		self._store.close()
		return self._store

	def _has_no_common_batch(self, arrays: Arrays) -> bool:
		"""Axes with different names may be as unrelated as their lengths then show."""
		layout = self._store.layout
		axes = [(layout.spec(name), axis) for name, axis in layout.batched.items()]
		return (
			all(spec.fits(arrays[spec.name].shape) for spec, _ in axes)
			and len({(spec.shape or ())[axis] for spec, axis in axes}) > 1
			and len({arrays[spec.name].shape[axis] for spec, axis in axes}) > 1
		)

	def _pieces(self, arrays: Arrays) -> Iterator[Arrays]:
		batched = self._store.layout.batched
		if all(arrays[name].shape == (0,) for name in batched):
			return
		arrays = {s.name: self._with_shape(s, arrays[s.name]) for s in self._model.inputs}
		counts = {name: arrays[name].shape[axis] for name, axis in batched.items()}
		if len(set(counts.values())) > 1:
			raise DataError(f"The inputs hold different numbers of samples: {counts}.")
		conform.axis_lengths(self._model.inputs, {name: a.shape for name, a in arrays.items()})
		count = max(counts.values())
		check_amount(self._store.count + count, 0)
		step = max(1, _PIECE_BYTES * count // max(1, sum(arrays[name].nbytes for name in batched)))
		for start in range(0, count, step):
			yield arrays | {
				name: arrays[name][(*[slice(None)] * axis, slice(start, start + step))]
				for name, axis in batched.items()
			}

	def _with_shape(self, spec: TensorSpec, array: np.ndarray) -> np.ndarray:
		axis = self._store.layout.batched.get(spec.name)
		if axis is None:
			return _as_declared(spec, array)
		declared, shape = spec.shape or (), array.shape
		free = replace(spec, shape=(*declared[:axis], "batch", *declared[axis + 1 :]))
		if array.ndim >= axis and free.fits((*shape[:axis], 1, *shape[axis:])):
			self.notes[f"Input {spec.name!r} had no batch axis, so one was added."] = None
			array = np.expand_dims(array, axis)
		elif array.ndim > 1 and (axis or isinstance(declared[0], int)) and spec.fits(shape[1:]):
			array = np.moveaxis(array, 0, axis)  # a stack of batches
			array = array.reshape(*shape[1 : axis + 1], -1, *shape[axis + 2 :])
		elif not free.fits(shape):
			raise conform.shape_error(spec, shape, free)
		sample = array.shape[:axis] + array.shape[axis + 1 :]
		check_elements(sample, f"A sample of input {spec.name!r} at")
		return array

	def _feeds(self, arrays: Arrays) -> Iterator[Arrays]:
		"""With no batch axis, the data is one feed, or a stack of them along a new first axis."""
		specs = self._model.inputs
		stacked = {
			spec.name: len(array)
			for spec in specs
			if not spec.fits((array := arrays[spec.name]).shape) and array.ndim and spec.fits(array.shape[1:])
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
		start = self._store.count if self._store.layout.batched.get(spec.name) == 0 else None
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
