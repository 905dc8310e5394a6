"""The ranges of shapes that an engine is built for."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from workbench.errors import DataError
from workbench.models import Arrays, Model
from workbench.models.shapes import Shape, ShapeLike, parse_integers, parse_shape

from . import conform
from .graph_layout import shape_inputs
from .layout import Layout

Range = tuple[Shape, Shape, Shape]


class Profile:
	"""The smallest, the usual and the largest shape of each dynamic input.

	    Profile({"x": ("1x3x224x224", "8x3x224x224", "32x3x224x224")})

	One shape alone stands for all three. A shape tensor takes values in place of shapes.
	"""

	def __init__(self, ranges: Mapping[str, Sequence[ShapeLike] | ShapeLike], name: str | None = None) -> None:
		if not isinstance(ranges, Mapping):
			raise DataError("A profile is written as Profile({input name: (min, opt, max)}).")
		self.ranges: dict[str, Range] = {key: _range(key, given) for key, given in ranges.items()}
		self.name = name

	def fits(self, shapes: Mapping[str, Sequence[int]]) -> bool:
		"""Is each of these shapes in range? Inputs that the profile leaves out always are."""
		return all(
			len(shapes[name]) == len(low)
			and all(a <= size <= b for a, size, b in zip(low, shapes[name], high, strict=True))
			for name, (low, _, high) in self.ranges.items()
			if name in shapes
		)

	def check(self, model: Model) -> None:
		"""Raise DataError unless an engine for `model` can be built with this profile."""
		by_value = shape_inputs(model)
		for name, shapes in self.ranges.items():
			spec = conform.find_input(model.inputs, name)
			for shape in shapes:
				if name in by_value:
					conform.check_values(spec, shape)
				elif not spec.fits(parse_shape(shape)):
					raise DataError(f"In the profile: {conform.shape_error(spec, shape)}")
		for name in dynamic_inputs(model):
			if name not in self.ranges:
				spec = conform.find_input(model.inputs, name)
				what = "a shape tensor" if name in by_value else f"dynamic: {spec.shape_text}"
				raise DataError(f"The profile leaves out input {name!r}, which is {what}.")
		for which in range(3):
			shapes_at = {n: r[which] for n, r in self.ranges.items() if n not in by_value}
			conform.axis_lengths(model.inputs, shapes_at)

	def to_dict(self) -> dict[str, Any]:
		ranges = {name: [list(shape) for shape in shapes] for name, shapes in self.ranges.items()}
		return {"ranges": ranges, "name": self.name}

	@classmethod
	def from_dict(cls, saved: Mapping[str, Any]) -> "Profile":
		return cls(saved["ranges"], saved["name"])

	def __eq__(self, other: object) -> bool:
		return isinstance(other, Profile) and (self.ranges, self.name) == (other.ranges, other.name)

	def __hash__(self) -> int:
		return hash((frozenset(self.ranges.items()), self.name))

	def __repr__(self) -> str:
		named = "" if self.name is None else f", name={self.name!r}"
		return f"wb.Profile({self.ranges!r}{named})"


def shapes_of(model: Model, feeds: Arrays) -> dict[str, Shape]:
	"""A feed in a profile's terms: shapes, and the values of shape tensors."""
	by_value = shape_inputs(model)
	return {
		name: tuple(array.reshape(-1).tolist() if name in by_value else array.shape) for name, array in feeds.items()
	}


def derive_profile(model: Model, feeds: Iterable[Arrays]) -> Profile | None:
	"""The narrowest profile that holds these feeds, tuned for the first; None if all is static."""
	names = dynamic_inputs(model)
	if not names:
		return None
	seen = [shapes_of(model, feed) for feed in feeds]
	if not seen:
		raise DataError("The model has dynamic inputs: give data or a profile for their shapes.")
	ranges = {}
	for name in names:
		if len({len(shapes[name]) for shapes in seen}) > 1:
			raise DataError(f"Input {name!r} changes its rank between feeds; a profile cannot.")
		table = np.array([shapes[name] for shapes in seen], np.int64)
		ranges[name] = (table.min(axis=0), table[0], table.max(axis=0))
	return Profile(ranges)


def batch_limits(layout: Layout, profiles: Sequence[Profile]) -> tuple[int, int] | None:
	"""The smallest and largest batch of the widest profile, if the batch is dynamic."""
	limits = [
		(profile.ranges[name][0][axis], profile.ranges[name][2][axis])
		for profile in profiles
		for name, axis in list(layout.batched.items())[:1]
		if name in profile.ranges
	]
	return max(limits, key=lambda limit: (limit[1], -limit[0]), default=None)


def dynamic_inputs(model: Model) -> list[str]:
	by_value = shape_inputs(model)
	return [
		spec.name
		for spec in model.inputs
		if spec.name in by_value or spec.shape is None or any(isinstance(size, str) for size in spec.shape)
	]


def _range(name: str, given: Any) -> Range:
	if isinstance(given, str) or not isinstance(given, Iterable):
		given = [given] * 3
	elif isinstance(given, Mapping):
		given = [given[key] for key in ("min", "opt", "max") if key in given]
	elif all(isinstance(size, int | np.integer) for size in given):
		given = [given] * 3
	if len(given) != 3:
		raise DataError(f"The profile gives input {name!r} {len(given)} shapes. Give three: min, opt and max.")
	low, usual, high = map(parse_integers, given)
	described = f"min {low}, opt {usual} and max {high}"
	if not len(low) == len(usual) == len(high):
		raise DataError(f"The profile of input {name!r} has {described}, which differ in rank.")
	for axis, sizes in enumerate(zip(low, usual, high, strict=True)):
		if list(sizes) != sorted(sizes):
			raise DataError(f"The profile of input {name!r} has {described}. Axis {axis} needs min <= opt <= max.")
	return low, usual, high
