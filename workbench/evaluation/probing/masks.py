"""Which inputs mark padding, and in which sense: padding is what no other position depends on."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from workbench.data import Batch, Layout, TensorLayout
from workbench.data import layout as roles
from workbench.data.distance import as_floats
from workbench.data.graph_layout import sense_by_name
from workbench.data.layout import mask_values, real_positions
from workbench.errors import EngineError
from workbench.models import Arrays

from .disturbing import (
	RunFeeds,
	along,
	disturbed,
	moved_outside,
	movement,
)

#: A marking hides a stretch if this share of the stretch's influence is left, at most.
_HIDDEN = 0.2
#: Tokens are cut to this length, which is quick to run and equals no usual width.
_SHORT = 11
_FILLING = -1e4


def mask_candidates(batch: Batch, tables: set[str]) -> list[str]:
	"""The inputs whose values could mark padding in another input. `tables` index a table."""
	return [
		name
		for name, one in batch.layout.of_input.items()
		if one.role == roles.MASK or (one.role == roles.DATA and name not in tables)
		if not one.given and name in batch.layout.batched and _senses(batch.inputs[name])
		if one.role == roles.MASK or next(_companions(batch, name), None)
	]


def probe_mask(batch: Batch, name: str, run: RunFeeds) -> tuple[Layout, list[str]]:
	"""The layout with what the runs show of this input, and notes where they leave doubt."""
	layout, batch = batch.layout, _shortened(batch, name)
	senses, influential = _senses(batch.inputs[name]), False
	for companion, axis in _companions(batch, name):
		for stretch in _stretches(batch.feeds[companion].shape[axis], senses):
			trials = _trials(batch, (name, companion), axis, stretch, run)
			if trials and (hiding := _hiding(*trials)):
				return _with_mask(layout, name, (companion, axis), hiding), _contrary(layout, name, hiding.sense)
			influential |= bool(trials) and all(trial.leak for trial in trials)
	one = layout.of_input[name]
	if one.role != roles.MASK:
		return layout, []
	if influential:
		evidence = "In probe runs, neither of its values hid a position from the others."
		data = replace(one, role=roles.DATA, sense="").because(evidence)
		note = f"Input '{name}' hides no position from the model, so no padding is left out."
		return _without(layout, name).updated([data]), [note]
	note = (
		f"Only its name says that '{name}' marks padding ({one.sense}), which is left out of every "
		f"figure. If that is wrong, pass layout={{{name!r}: 'mask'}}, 'padding' or 'data'."
	)
	return layout.updated([one.because("Only its name says that it is a mask.")]), [note]


@dataclass(frozen=True)
class _Trial:
	"""What a change to a stretch of positions does, with that stretch marked in some way."""

	#: The sense in which the marking calls the stretch padding; "" if it calls it real.
	sense: str
	length: int
	stretch: slice
	outputs: Arrays
	moves: Arrays
	layout: Layout

	def axes(self, output: str) -> list[int]:
		one, shape = self.layout.of_output[output], self.outputs[output].shape
		return [at for at, size in enumerate(shape) if size == self.length and at != one.batch_axis]

	@property
	def total(self) -> float:
		return sum(float(moved.max(initial=0)) for moved in self.moves.values())

	@property
	def leak(self) -> float:
		"""The movement outside the stretch."""
		return sum(
			min(
				(moved_outside(moved, at, self.stretch) for at in self.axes(name)),
				default=float(moved.max(initial=0)),
			)
			for name, moved in self.moves.items()
		)

	def padded_axes(self, output: str) -> list[int]:
		"""Those along which the stretch alone moved, or on which it is blank."""
		moved, values = self.moves[output], as_floats(self.outputs[output])
		return [
			axis
			for axis in self.axes(output)
			if _only_blank(values, axis, self.stretch) or (moved.any() and not moved_outside(moved, axis, self.stretch))
		]


def _only_blank(values: np.ndarray, axis: int, stretch: slice) -> bool:
	"""Whether the stretch holds one filling value, as no other position does."""
	inside = values[along(axis, stretch)]
	if not inside.size or (inside.size == 1 and inside.item() != 0 and inside.item() > _FILLING):
		return False
	blank = np.moveaxis(values == inside.flat[0], axis, 0).reshape(values.shape[axis], -1).all(1)
	return bool(blank[stretch].all() and blank.sum() == len(blank[stretch]))


def _senses(values: np.ndarray) -> tuple[str, ...]:
	"""Two markings to try: each by the sense in which it hides a stretch, or "" if it does not."""
	if values.dtype.kind in "iu" and values.size == len(values) and values.min() >= 1:
		return roles.LENGTHS, ""
	if values.ndim != 2 or values.shape[1] < 2:
		return ()
	if values.dtype.kind == "f" and real_positions(roles.ADDITIVE, values, values.shape[1]) is not None:
		return roles.ADDITIVE, ""
	binary = real_positions(roles.REAL, values, values.shape[1]) is not None
	return (roles.REAL, roles.PADDING) if binary else ()


def _companions(batch: Batch, name: str) -> Iterator[tuple[str, int]]:
	"""The axes of other inputs that it could go with."""
	values = batch.inputs[name]
	for other, batch_axis in batch.layout.batched.items():
		one, shape = batch.layout.of_input[other], batch.feeds[other].shape
		for axis, size in enumerate(shape if other != name and one.role == roles.DATA else ()):
			if roles.LENGTHS in _senses(values):
				fits = size >= max(values.max(), 2) and axis in (one.sequence_axes or (0, 1))
			else:
				fits = size == values.shape[1]
			if fits and axis != batch_axis:
				yield other, axis


def _stretches(length: int, senses: tuple[str, ...]) -> list[slice]:
	"""The middle first: in a causal model, no position depends on the last ones, padding or not."""
	width = max(length // 4, 1)
	last, middle = slice(length - width, length), slice(length // 2, length // 2 + width)
	return [last] if roles.LENGTHS in senses or middle == last else [middle, last]


def _trials(batch: Batch, names: tuple[str, str], axis: int, stretch: slice, run: RunFeeds) -> list[_Trial]:
	mask, companion = names
	changed = disturbed(batch.feeds[companion], along(axis, stretch))
	length, senses = batch.feeds[companion].shape[axis], _senses(batch.inputs[mask])
	if changed is None:
		return []
	trials = []
	for sense in senses:
		real = np.ones((batch.rows or 1, length), bool)
		real[:, stretch] = not sense
		marking, old = mask_values(sense or senses[0], real), batch.feeds[mask]
		marking = np.moveaxis(marking, 0, batch.layout.batched[mask]) if marking.ndim > 1 else marking
		feeds = batch.feeds | {mask: np.ascontiguousarray(marking.reshape(old.shape), old.dtype)}
		try:
			before, after = run(feeds), run(feeds | {companion: changed})
		except EngineError:  # the values mean something else, such as a class
			return []
		moves = {n: m for n in before if (m := movement(before[n], after[n])) is not None}
		trials.append(_Trial(sense, length, stretch, before, moves, batch.layout))
	return trials


def _hiding(first: _Trial, second: _Trial) -> _Trial | None:
	for one, other in ((first, second), (second, first)):
		blanked = not one.leak and not other.leak and one.total < _HIDDEN * other.total
		if one.sense and (one.leak < _HIDDEN * other.leak or blanked):
			return one
	return None


def _with_mask(layout: Layout, name: str, companion: tuple[str, int], hiding: _Trial) -> Layout:
	mask = layout.of_input[name]
	evidence = f"In probe runs, what it marked in '{companion[0]}' affected no other position."
	time = () if hiding.sense == roles.LENGTHS else (1 - layout.batched[name],)
	found = [mask.because(evidence, role=roles.MASK, sense=hiding.sense, sequence_axes=time)]
	found.append(_masked_by(layout.of_input[companion[0]], name, [companion[1]]))
	for output in hiding.moves:
		one = layout.of_output[output]
		if one.folded and len(hiding.outputs[output]) % hiding.length == 0:
			found.append(_masked_by(one, name, [0]))
		elif one.batch_axis is not None and not (one.given and one.masked):
			axes = hiding.padded_axes(output)
			found.append(_masked_by(one, name, [a for a in axes if not one.given or a in one.sequence_axes]))
	return layout.updated(found)


def _masked_by(one: TensorLayout, mask: str, axes: list[int]) -> TensorLayout:
	kept = [(axis, name) for axis, name in one.masked if name != mask]
	sequences = tuple(sorted({*one.sequence_axes, *axes}))
	return replace(one, masked=(*kept, *((axis, mask) for axis in axes)), sequence_axes=sequences)


def _without(layout: Layout, mask: str) -> Layout:
	return layout.updated(_masked_by(one, mask, []) for one in layout.tensors)


def _contrary(layout: Layout, name: str, sense: str) -> list[str]:
	if name in layout.masks and sense == sense_by_name(name):
		return []
	return [f"Probe runs show that '{name}' marks padding ({sense}), which is left out."]


def _shortened(batch: Batch, mask: str) -> Batch:
	"""Only tokens are cut: a model of sound may need a least length."""
	layout, values = batch.layout, batch.inputs[mask]
	others = [batch.feeds[name] for name in layout.batched if name != mask]
	if values.ndim != 2 or values.shape[1] <= _SHORT or any(a.dtype.kind == "f" for a in others):
		return batch
	feeds = dict(batch.feeds)
	for name, batch_axis in layout.batched.items():
		sizes = zip(layout.spec(name).shape or (), feeds[name].shape, strict=True)
		for axis, (declared, size) in enumerate(sizes):
			if axis != batch_axis and size == values.shape[1]:
				if not isinstance(declared, str):
					return batch
				feeds[name] = np.ascontiguousarray(feeds[name][along(axis, slice(_SHORT))])
	return replace(batch, feeds=feeds)
