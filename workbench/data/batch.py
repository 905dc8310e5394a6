"""One feed, and which of its positions are real."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from workbench.models import Arrays

from .layout import LENGTHS, OUTPUT, Layout, TensorLayout, real_positions


class BySample(dict[str, np.ndarray]):
	"""Tensors with their samples on the first axis, and no filler rows.

	Those named in `whole` belong to the whole batch, and have a first axis of length 1.
	"""

	def __init__(self, arrays: Arrays | None = None, whole: Iterable[str] = ()) -> None:
		super().__init__(arrays or {})
		self.whole = frozenset(whole)

	def take(self, rows: np.ndarray | slice) -> "BySample":
		arrays = {name: a if name in self.whole else a[rows] for name, a in self.items()}
		return BySample(arrays, self.whole)


@dataclass(frozen=True, eq=False)
class Batch:
	feeds: Arrays
	layout: Layout
	#: The position of each real sample in the user's data.
	indices: np.ndarray
	#: The length of the batch axis as fed: above `count` where a fixed batch was filled by
	#: repeating, and None where the whole feed is one sample.
	rows: int | None
	labels: np.ndarray | None = field(default=None, repr=False)

	@property
	def count(self) -> int:
		return len(self.indices)

	@cached_property
	def inputs(self) -> BySample:
		return self._by_sample(self.feeds, self.layout.of_input)

	def filled(self, rows: int) -> "Batch":
		"""With its rows repeated up to this many."""
		if not self.rows or self.rows >= rows:
			return self
		order = np.arange(rows) % self.rows
		feeds = {name: self.feeds[name].take(order, at) for name, at in self.layout.batched.items()}
		return replace(self, feeds=self.feeds | feeds, rows=rows)

	def read(self, outputs: Arrays) -> BySample:
		"""Take the outputs as an engine returned them."""
		return self._by_sample(outputs, self.layout.of_output)

	def real(self, output: str, array: np.ndarray) -> np.ndarray | None:
		"""Mark what is not padding in an output that was `read`, by a mask that broadcasts."""
		tensor, real = self.layout.of_output.get(output), None
		if tensor is None or len(array) != self.count:
			return None
		for axis, name in tensor.masked:
			at = tensor.moved(axis)
			if at < array.ndim and (found := self.tokens(name, array.shape[at])) is not None:
				found = _spread(found, at, array.shape)
				real = found if real is None else real & found
		return real

	def tokens(self, mask: str, length: int) -> np.ndarray | None:
		"""(count, length), true at the tokens that this input marks as real."""
		return real_positions(self.layout.masks[mask], self.inputs[mask], length)

	@cached_property
	def masks(self) -> Arrays:
		"""`tokens` of each mask, at the length of the sequence that it goes with."""
		found = {}
		for tensor in self.layout.of_input.values():
			own = [(axis, tensor.name) for axis in tensor.sequence_axes if tensor.sense]
			for axis, name in own if tensor.sense not in ("", LENGTHS) else tensor.masked:
				if (real := self.tokens(name, self.feeds[tensor.name].shape[axis])) is not None:
					found[name] = real
		return found

	# The tensors inside a graph have no layout of their own, so their shapes must do.

	def trim(self, array: np.ndarray) -> np.ndarray:
		"""Drop the filler rows from an inner tensor."""
		return array[: self.count] if array.ndim and len(array) == self.rows else array

	def valid(self, array: np.ndarray, declared: Sequence[object] | None = None) -> np.ndarray | None:
		"""Mark an inner tensor's positions that are neither filler nor padding; None if all are.

		The result broadcasts to `array`, which may be trimmed. `declared` is the tensor's shape
		in the graph: it tells 12 heads or 12 classes from 12 tokens.
		"""
		shape = array.shape
		if not shape or not self.rows or 0 in shape or next(iter(self.layout.batched.values())):
			return None
		rows = self.count if shape[0] == self.count else self.rows
		if shape[0] % rows:
			return None
		real = np.repeat(np.arange(rows) < self.count, shape[0] // rows)
		valid = real.reshape(-1, *[1] * (len(shape) - 1))
		for name, mask in self.masks.items():
			tokens = np.resize(mask, (rows, mask.shape[1]))
			valid = valid & unpadded(tokens, shape, self._open_axes(name, declared, len(shape)))
		return None if valid.all() else valid

	def _open_axes(self, mask: str, declared: Sequence[object] | None, rank: int) -> list[int] | None:
		"""The axes that the graph lets follow this mask's length; None if it does not say."""
		own = self.layout.spec(mask).shape or ()
		if declared is None or len(declared) != rank or not isinstance(own[-1], str):
			return None
		others = {size for spec in self.layout.inputs for size in spec.shape or ()}
		others -= {own[-1]}
		# Two inputs may name one length differently, so only a decoder's is surely another's.
		others = {size for size in others if "decoder" in f"{size}{own[-1]}"}
		sizes = enumerate(declared)
		return [at for at, size in sizes if not isinstance(size, int) and str(size) not in others]

	def _by_sample(self, arrays: Arrays, layouts: dict[str, TensorLayout]) -> BySample:
		found, whole = {}, []
		for name, array in arrays.items():
			tensor = layouts.get(name) or TensorLayout(name, OUTPUT, 0)  # as a hook may add
			axis, rows = tensor.batch_axis, self.rows
			if rows and tensor.folded and array.ndim and array.size and len(array) % rows == 0:
				found[name] = array.reshape(rows, -1, *array.shape[1:])[: self.count]
			elif rows and axis is not None and array.shape[axis : axis + 1] == (rows,):
				found[name] = np.moveaxis(array, axis, 0)[: self.count]
			else:
				found[name] = array[None]
				whole.append(name)
		return BySample(found, whole)


def unpadded(mask: np.ndarray, shape: tuple[int, ...], open_axes: list[int] | None) -> np.ndarray:
	"""A (rows, tokens) mask, spread over the axes of `shape` that look like its tokens."""
	folded, tokens = shape[0] // len(mask), mask.shape[1]  # heads or tokens may be folded in
	axes = [axis for axis in range(1, len(shape)) if shape[axis] == tokens]
	if open_axes is not None:
		axes = [axis for axis in axes if axis in open_axes]
	elif folded > 1:  # (rows × heads, tokens, ...), or else (rows × tokens, width)
		axes = axes if len(shape) > 2 else []
	elif len(shape) == 4 and 2 in axes:  # (rows, heads, queries, keys or width)
		axes = [axis for axis in axes if axis > 1]
	else:
		axes = axes[:1]
	if not axes and folded == tokens:
		return mask.reshape(-1, *[1] * (len(shape) - 1))
	valid = np.ones((shape[0], *[1] * (len(shape) - 1)), bool)
	for axis in axes:
		valid = valid & _spread(np.repeat(mask, folded, axis=0), axis, shape)
	return valid


def _spread(mask: np.ndarray, axis: int, shape: tuple[int, ...]) -> np.ndarray:
	return mask.reshape([size if at in (0, axis) else 1 for at, size in enumerate(shape)])
