"""Inputs and profiles for an engine whose user gave none."""

from collections.abc import Sequence

from workbench.data import (
	Profile,
	batch_inputs,
	derive_profile,
	shape_inputs,
	synthetic_samples,
	to_samples,
)
from workbench.models import Arrays, Model

_LARGEST_BATCH = 32


def example_feeds(model: Model, profiles: Sequence[Profile]) -> Arrays:
	"""Valid inputs at the shapes that the first profile is tuned for, or else at the usual ones."""
	if profiles:
		tuned = {name: shapes[1] for name, shapes in profiles[0].ranges.items()}
		by_value = shape_inputs(model)
		samples = synthetic_samples(model, 1, profiles=profiles)
		return samples.feeds_at(shapes={n: s for n, s in tuned.items() if n not in by_value} or None)
	if model.example is not None:
		return model.example
	samples = to_samples(model, model.samples) if model.samples else synthetic_samples(model, 1)
	return next(samples.batches(1)).feeds


def default_profiles(model: Model) -> tuple[Profile, ...]:
	"""One for the example alone, and one with a batch from 1 to at least 32.

	TensorRT-RTX picks kernels by a profile's range, so only the narrow one runs at full speed.
	"""
	profile = derive_profile(model, [example_feeds(model, ())])
	if profile is None:
		return ()
	ranges = dict(profile.ranges)
	for spec in model.inputs:
		if spec.name in batch_inputs(model) and spec.shape and isinstance(spec.shape[0], str):
			rows, *rest = usual = ranges[spec.name][1]
			ranges[spec.name] = (1, *rest), usual, (max(rows, _LARGEST_BATCH), *rest)
	if ranges == profile.ranges:
		return (profile,)
	return Profile(profile.ranges, "example"), Profile(ranges, "wide")
