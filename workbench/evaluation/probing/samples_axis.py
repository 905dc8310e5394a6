"""Where each output holds its samples, found by changing one sample."""

from dataclasses import replace

import numpy as np

from workbench.data import Batch, Layout, TensorLayout
from workbench.data.layout import DATA
from workbench.models import Arrays

from .disturbing import (
	RunFeeds,
	along,
	disturbed,
	moved_outside,
	movement,
)

_FIRST = slice(0, 1)


def probe_outputs(batch: Batch, run: RunFeeds) -> Layout:
	"""`batch` has at least two rows."""
	layout, rows = batch.layout, batch.rows or 1
	moves = _moves(batch, layout.batched, run)
	found, mixing = [], layout.mixing
	for name, moved in moves.items():
		one = layout.of_output[name]
		if one.given or (moved is not None and not moved.any()):
			continue
		axes = [] if moved is None else _axes_of(moved, rows, one.batch_axis)
		if axes:
			evidence = f"A change to one sample moves only its place on axis {axes[0]}."
			found.append(_with_batch_axis(one, axes[0], evidence))
		elif moved is not None and _is_folded(moved, rows):
			evidence = "A change to one sample moves only its share of axis 0."
			found.append(replace(_with_batch_axis(one, 0, evidence), folded=True))
		elif moved is not None and one.batch_axis is not None and rows in moved.shape[one.batch_axis :][:1]:
			mixing = mixing or f"a change to one sample moves the others in output '{name}'"
		else:
			evidence = "In a probe run, no axis followed the samples."
			found.append(TensorLayout(name, one.role, evidence=evidence))
	return replace(layout.updated(found), mixing=mixing)


def time_first_inputs(batch: Batch, run: RunFeeds) -> list[TensorLayout]:
	"""Where rows mix: the inputs whose second axis holds independent samples, if it does."""
	layout = batch.layout
	inputs = [layout.of_input[name] for name in layout.batched if layout.of_input[name].role == DATA]
	arrays = [batch.feeds[one.name] for one in inputs]
	sequences = all(a.ndim == 3 or (a.ndim == 2 and a.dtype.kind in "iu") for a in arrays)
	if not inputs or not sequences or any(one.given or one.batch_axis for one in inputs):
		return []
	count = arrays[0].shape[1]
	moves = _moves(batch, {one.name: 1 for one in inputs}, run).values()
	if count < 2 or not any(moved is not None and moved.any() for moved in moves):
		return []
	if not all(moved is not None and _axes_of(moved, count, 1) for moved in moves):
		return []
	evidence = "In a probe run, places on axis 0 affected each other, and those on axis 1 did not."
	return [TensorLayout(one.name, DATA, 1, (0,), evidence=evidence) for one in inputs]


def _moves(batch: Batch, axes: dict[str, int], run: RunFeeds) -> dict[str, np.ndarray | None]:
	"""How the outputs move when the first place on these axes changes."""
	changed: Arrays = {}
	for name, axis in axes.items():
		array = batch.feeds[name]
		counts_something = array.ndim == 1 and array.dtype.kind in "iu"
		is_free = batch.layout.of_input[name].role == DATA and not counts_something
		if is_free and (other := disturbed(array, along(axis, _FIRST))) is not None:
			changed[name] = other
	if not changed:
		return {}
	before, after = run(batch.feeds), run(batch.feeds | changed)
	return {name: movement(before[name], after[name]) for name in before}


def _axes_of(moved: np.ndarray, rows: int, expected: int | None) -> list[int]:
	axes = [axis for axis, size in enumerate(moved.shape) if size == rows]
	confined = [axis for axis in axes if not moved_outside(moved, axis, _FIRST)]
	return sorted(confined, key=lambda axis: axis != expected)


def _is_folded(moved: np.ndarray, rows: int) -> bool:
	if not moved.ndim or len(moved) <= rows or len(moved) % rows:
		return False
	return not moved_outside(moved, 0, slice(0, len(moved) // rows))


def _with_batch_axis(one: TensorLayout, axis: int, evidence: str) -> TensorLayout:
	if axis == one.batch_axis:
		return one.because(evidence)
	sequences = tuple(at for at in one.sequence_axes if at != axis)
	return TensorLayout(one.name, one.role, axis, sequences, evidence=evidence)
