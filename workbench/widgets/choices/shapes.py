"""The shapes to time and to build for, and the one check of them that the tab and Run share."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import workbench as wb
from workbench.data import Samples, parse_shape, shapes_of
from workbench.models import TensorSpec
from workbench.study.setup import feeds_to_time
from workbench.widgets import code
from workbench.widgets.code import Arguments

from . import typed

ENDS = ("min", "opt", "max")
Shapes = dict[str, tuple[int, ...]]


class AxisRange(NamedTuple):
	"""An input whose rank is unknown, or whose values are a shape, has one of whole shapes."""

	axis: str
	min: str
	opt: str
	max: str


TypedProfile = tuple[AxisRange, ...]


@dataclass(frozen=True)
class ShapesChoice:
	timed: bool = True
	batch_sizes: str = ""
	shapes: str = ""
	profiles: tuple[TypedProfile, ...] = ()

	def with_size(self, profile: int, axis: int, end: str, text: str) -> "ShapesChoice":
		profiles = [list(ranges) for ranges in self.profiles]
		profiles[profile][axis] = profiles[profile][axis]._replace(**{end: text})
		return replace(self, profiles=tuple(map(tuple, profiles)))

	def arguments(self, model: wb.Model, samples: Samples) -> Arguments:
		profiles = [_profile(model, samples, one, at) for at, one in enumerate(self.profiles, 1)]
		if profiles and samples.synthetic:  # the run draws them at the profile's size
			samples = wb.preview_data(model, "synthetic", profiles=profiles)
		elif profiles:
			_check_data(model, samples, profiles)
		options: dict[str, Any] = {"profiles": profiles}
		if self.timed:
			sizes = [typed.size(word, "A batch size", 1) for word in typed.words(self.batch_sizes)]
			shapes = [_shapes(text) for text in self.shapes.split(";") if text.strip()]
			for feeds in feeds_to_time(samples, sizes, shapes, profiles):
				_check_timed(shapes_of(model, feeds), samples, profiles)
			options |= {"batch_sizes": sizes, "shapes": shapes}
		else:
			options["latency"] = False
		return {name: code.literal(value) for name, value in options.items() if value != []}


def profile_for(model: wb.Model, samples: Samples) -> TypedProfile:
	"""One that holds all of the data. It is empty if no axis is dynamic."""
	seen, ranges = list(_data_shapes(model, samples)), {}
	for spec in model.inputs:
		shapes = [one[spec.name] for one in seen]
		along = list(zip(*shapes, strict=False))
		ends = [*map(min, along)], shapes[0], [*map(max, along)]
		if _is_typed_whole(spec, samples):
			ranges[f"input {spec.name}"] = [_text(shape) for shape in ends]
			continue
		for at, axis in enumerate(spec.shape or ()):
			if isinstance(axis, str):
				is_batch = at == samples.layout.batched.get(spec.name)
				ranges[axis] = ["1", "8", "32"] if is_batch else [str(one[at]) for one in ends]
	return tuple(AxisRange(axis, *sizes) for axis, sizes in ranges.items())


def _is_typed_whole(spec: TensorSpec, samples: Samples) -> bool:
	return spec.shape is None or spec.name in samples.layout.shape_tensors


def _profile(model: wb.Model, samples: Samples, given: TypedProfile, number: int) -> wb.Profile:
	ranges = {one.axis: one for one in given}

	def text(axis: str, end: str) -> str:
		if axis not in ranges:
			raise wb.WorkbenchError(f"It has no range for `{axis}`. Remove it, and add another.")
		return getattr(ranges[axis], end)

	def shape(spec: TensorSpec, end: str) -> Any:
		if _is_typed_whole(spec, samples):
			return text(f"input {spec.name}", end)
		batch = samples.layout.batched.get(spec.name)
		# Any other axis may be empty, as a cache of earlier tokens is at first.
		return tuple(
			typed.size(text(axis, end), f"The {end} of `{axis}`", int(at == batch)) if isinstance(axis, str) else axis
			for at, axis in enumerate(spec.shape or ())
		)

	dynamic = [
		spec
		for spec in model.inputs
		if _is_typed_whole(spec, samples) or any(isinstance(a, str) for a in spec.shape or ())
	]
	try:
		profile = wb.Profile({spec.name: [shape(spec, end) for end in ENDS] for spec in dynamic})
		profile.check(model)
	except wb.WorkbenchError as error:
		raise wb.WorkbenchError(f"Profile {number}: {error}") from error
	return profile


def _data_shapes(model: wb.Model, samples: Samples) -> Iterator[Shapes]:
	"""Those of one sample, wherever the shape changes."""
	for alike in samples.store.alike(samples.indices):
		yield shapes_of(model, next(replace(samples, indices=alike[:1]).batches(1)).feeds)


def _check_data(model: wb.Model, samples: Samples, profiles: Sequence[wb.Profile]) -> None:
	"""The run cuts the data into batches that a profile allows, so only other axes can miss."""

	def holds(profile: wb.Profile, shapes: Shapes) -> bool:
		resized = {name: list(shape) for name, shape in shapes.items()}
		for name, axis in samples.layout.batched.items():
			if name in profile.ranges:
				resized[name][axis : axis + 1] = profile.ranges[name][0][axis : axis + 1]
		return profile.fits(resized)

	for shapes in _data_shapes(model, samples):
		if not any(holds(profile, shapes) for profile in profiles):
			raise wb.WorkbenchError(
				f"The data has samples of shape {shapes_text(shapes)}, which lies outside every "
				"profile. Widen one, or add one for the data."
			)


def _check_timed(shapes: Shapes, samples: Samples, profiles: Sequence[wb.Profile]) -> None:
	if any(shapes[name][axis] == 0 for name, axis in samples.layout.batched.items()):
		raise wb.WorkbenchError(f"The shape {shapes_text(shapes)} has a batch of 0, so there is nothing to time.")
	if profiles and not any(profile.fits(shapes) for profile in profiles):
		raise wb.WorkbenchError(
			f"The shape to time, {shapes_text(shapes)}, lies outside every profile. "
			"Widen one, or leave that batch size or shape out."
		)


def _text(shape: Sequence[int]) -> str:
	return "x".join(map(str, shape))


def shapes_text(shapes: Shapes) -> str:
	"""As `_shapes` reads them."""
	named = len(shapes) > 1
	return " ".join(f"{name}=" * named + _text(shape) for name, shape in shapes.items() if shape)


def _shapes(text: str) -> Any:
	"""Read "1x3x8x8", or "ids=1x32 mask=1x32" for a model with several inputs."""
	before, *named = re.split(r"([^\s,=]+)\s*=", text)
	if not named or before.strip():
		return parse_shape(text.strip())
	pairs = zip(named[::2], named[1::2], strict=True)
	return {name: parse_shape(shape.strip(", ")) for name, shape in pairs}
