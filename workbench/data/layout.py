"""What one sample is: the axes, masks and state of each input and output."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from workbench.models import TensorSpec

#: The roles of an input. An output is "output" or "state out".
DATA, MASK, STATE, SHARED, SHAPE = "data", "mask", "state", "shared", "shape"
OUTPUT, STATE_OUT = "output", "state out"
#: The senses of a mask.
REAL, PADDING, ADDITIVE, LENGTHS = "1 is real", "1 is padding", "0 is real", "lengths"
_ADDITIVE_PADDING = -1e4


@dataclass(frozen=True)
class TensorLayout:
	"""Axes are numbered as the model has them."""

	name: str
	role: str
	#: The axis that counts samples. Without one, the tensor belongs to a whole batch.
	batch_axis: int | None = None
	sequence_axes: tuple[int, ...] = ()
	#: Each axis whose padding is left out, with the input that marks it.
	masked: tuple[tuple[int, str], ...] = ()
	sense: str = ""
	#: Whether the batch axis holds each sample's tokens too, as (samples × tokens, classes) does.
	folded: bool = False
	#: Whether `layout=` said so.
	given: bool = field(default=False, repr=False)
	evidence: str = field(default="", repr=False)

	def __post_init__(self) -> None:
		# A saved study holds lists.
		object.__setattr__(self, "sequence_axes", tuple(self.sequence_axes))
		object.__setattr__(self, "masked", tuple(map(tuple, self.masked)))

	@property
	def is_output(self) -> bool:
		return self.role in (OUTPUT, STATE_OUT)

	def moved(self, axis: int) -> int:
		"""Where an axis lies once the samples come first."""
		if self.batch_axis is None or self.folded:
			return axis + 1
		return 0 if axis == self.batch_axis else axis + (axis < self.batch_axis)

	def restore(self, array: np.ndarray) -> np.ndarray:
		"""An array whose samples come first, as the model has it."""
		if self.folded:
			return array.reshape(-1, *array.shape[2:])
		return np.moveaxis(array, 0, self.batch_axis) if self.batch_axis else array

	def because(self, evidence: str, **changes: object) -> "TensorLayout":
		"""The same with further evidence, and what follows from it."""
		return replace(self, evidence=f"{self.evidence} {evidence}".strip(), **changes)  # type: ignore[arg-type]


@dataclass(frozen=True)
class Layout:
	inputs: tuple[TensorSpec, ...]
	#: The inputs, then the outputs.
	tensors: tuple[TensorLayout, ...]
	#: Why a sample's outputs depend on the rest of its batch, if they do.
	mixing: str = ""

	@cached_property
	def of_input(self) -> dict[str, TensorLayout]:
		return {one.name: one for one in self.tensors if not one.is_output}

	@cached_property
	def of_output(self) -> dict[str, TensorLayout]:
		return {one.name: one for one in self.tensors if one.is_output}

	@cached_property
	def batched(self) -> dict[str, int]:
		"""Each input's batch axis. With none, a whole feed is one sample."""
		return {n: one.batch_axis for n, one in self.of_input.items() if one.batch_axis is not None}

	@property
	def shape_tensors(self) -> frozenset[str]:
		return frozenset(name for name, one in self.of_input.items() if one.role == SHAPE)

	@property
	def masks(self) -> dict[str, str]:
		"""The sense of each input that marks padding."""
		return {name: one.sense for name, one in self.of_input.items() if one.role == MASK}

	@property
	def fixed_batch(self) -> int | None:
		sizes = (s.shape[self.batched[s.name]] for s in self.inputs if s.name in self.batched)  # type: ignore[index]
		return next((size for size in sizes if isinstance(size, int)), None)

	def spec(self, name: str) -> TensorSpec:
		return next(spec for spec in self.inputs if spec.name == name)

	def updated(self, changed: Iterable[TensorLayout]) -> "Layout":
		new = {(one.name, one.is_output): one for one in changed}
		tensors = tuple(new.get((one.name, one.is_output), one) for one in self.tensors)
		return replace(self, tensors=tensors)

	def unbatched(self, evidence: str) -> "Layout":
		"""The layout in which a whole feed is one sample."""
		return self.updated(
			TensorLayout(one.name, DATA if one.role == MASK else one.role, evidence=evidence)
			for one in self.tensors
			if one.batch_axis is not None
		)


def real_positions(sense: str, values: np.ndarray, length: int) -> np.ndarray | None:
	"""(rows, length), true where a mask's `values` mark no padding; None if they mark nothing."""
	if sense == LENGTHS:
		return np.arange(length) < values.reshape(-1, 1)
	if values.shape[1:] != (length,):
		return None
	other = values <= _ADDITIVE_PADDING if sense == ADDITIVE else values == 1
	if not (other | (values == 0)).all():
		return None
	return other if sense == REAL else ~other


def mask_values(sense: str, real: np.ndarray) -> np.ndarray:
	"""The reverse of `real_positions`."""
	if sense == LENGTHS:
		return real.sum(axis=1)
	if sense == ADDITIVE:
		return np.where(real, 0, _ADDITIVE_PADDING)
	return real if sense == REAL else ~real
