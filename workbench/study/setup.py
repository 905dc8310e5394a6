"""Everything that a study needs, checked before anything runs."""

import datetime
import itertools
import math
import os
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from workbench import engines, usercode
from workbench.data import (
	BySample,
	Profile,
	Samples,
	batch_limits,
	derive_profile,
	split_calibration,
)
from workbench.engines import Variant
from workbench.errors import DataError, StudyError, UnavailableError, VariantError
from workbench.evaluation.evaluation import Evaluation
from workbench.evaluation.probing.settling import Settled, why_singly
from workbench.evaluation.task import Task
from workbench.evaluation.whole_data import Metric
from workbench.files import user_path
from workbench.models import Arrays, Model, TensorSpec
from workbench.precision import LOWERING, needs_calibration, select_nodes
from workbench.results.record import REFERENCE, DataInfo, ModelInfo, Port, Record
from workbench.results.tables import RESERVED_COLUMNS
from workbench.results.tensors import KEPT_INPUT_BYTES, Keeper
from workbench.timing.rounds import Schedule

#: Text, a `Variant` or another model, or several of them.
Variants = str | Variant | Iterable[Any] | Any
Reference = Variant | Callable[..., Any]

_LARGEST_BATCH = 32
# Where rows depend on each other, cutting the data up changes the outputs.
_LARGEST_MIXING_BATCH = 256
_BATCH_BYTES = 32 * 2**20
_KEPT_LABEL_BYTES = 16 * 2**20
_MOST_RUNS = 1_000_000


@dataclass(frozen=True)
class Setup:
	model: Model
	#: All of the user's data, before any is set apart for calibration.
	samples: Samples
	calibration: Samples | None
	reference: Reference
	custom_reference: bool = False
	#: As the user gave them; empty if they are to be derived.
	profiles: tuple[Profile, ...] = ()
	#: The inputs to time, the first batch size first. Empty if nothing is timed.
	timed_feeds: Sequence[Arrays] = ()
	schedule: Schedule = field(default_factory=Schedule)
	metrics: Mapping[str, Metric] = field(default_factory=dict)
	seed: int = 0
	task: Task = field(default_factory=Task)
	notes: Sequence[str] = ()
	#: True for a saved study, whose rows cannot be measured again on other samples.
	reopened: bool = False
	#: While the layout awaits its probe runs: the same setup with the layout that they give.
	settle: Callable[[Settled], "Setup"] | None = None

	def sets_apart(self, variants: Iterable[Variant]) -> bool:
		"""Whether these variants need calibration samples out of the user's data."""
		everyone = [*variants, self.reference]
		return self.calibration is None and any(
			isinstance(variant, Variant)
			and "calibrator" in engines.BACKENDS[variant.backend].options
			and needs_calibration(variant.runs(self.model), variant.recipe)
			and not engines.why_unavailable(variant, self.model)
			for variant in everyone
		)

	def begin(self, set_apart: bool) -> tuple[Evaluation, Record]:
		"""The source, and a record with no rows yet."""
		notes = [*self.notes, *self.model.notes, *self.samples.notes]
		calibration, measured = self.calibration or self.samples, self.samples
		if set_apart:
			calibration, measured, note = split_calibration(self.samples, self.seed)
			notes.append(note)
		several = len(measured) > 1 and not measured.layout.fixed_batch
		mixing = several and measured.layout.mixing
		singly = why_singly(self.model, measured.layout)
		most = _LARGEST_MIXING_BATCH if mixing else _LARGEST_BATCH
		batch_size = 1 if singly else self._batch_size(most)
		if several and singly:
			notes.append(f"The samples ran one at a time, as {singly}.")
		elif mixing:
			notes.append(
				f"A sample's outputs depend on the rest of its batch, as {mixing}. "
				f"The samples ran {min(batch_size, len(measured))} at a time."
			)
		profiles = self.profiles or self._derived_profiles(batch_size, measured)
		if profiles and not self.profiles:
			timed = " Each timed shape has one of its own." * (len(profiles) > 1)
			notes.append(f"No profile was given, so the data gave one: {profiles[-1]!r}.{timed}")
		evaluation = Evaluation(
			self.model,
			measured,
			calibration,
			profiles,
			batch_size,
			self.seed,
			self.metrics,
			self.custom_reference,
			self.task,
		)
		record = Record(
			_describe_model(self.model),
			_describe_data(evaluation),
			notes=list(dict.fromkeys(filter(None, notes))),
			machine=engines.describe_machine(),
			created=datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
			seed=self.seed,
			custom_reference=self.custom_reference,
			batch_size=batch_size,
			profiles=[profile.to_dict() for profile in profiles],
			lowering=LOWERING,
		)
		return evaluation, record

	def _batch_size(self, most: int) -> int:
		"""As many samples as keep a batch's inputs and outputs small, and fit the profiles."""
		one = next(self.samples.batches(1))
		sizes = {
			axis: size
			for spec in self.model.inputs
			for axis, size in zip(spec.shape or (), one.feeds[spec.name].shape, strict=False)
		}
		longest = max(size for axis, size in [("", 1), *sizes.items()] if isinstance(axis, str))
		output_values = sum(
			math.prod(
				axis if isinstance(axis, int) else sizes.get(axis, longest if position else 1)
				for position, axis in enumerate(spec.shape or ())
			)
			for spec in self.model.outputs
		)
		sample_bytes = sum(array.nbytes for array in one.feeds.values()) + 4 * output_values
		size = min(most, _BATCH_BYTES // max(sample_bytes, 1))
		if limits := batch_limits(self.samples.layout, self.profiles):
			size = min(size, limits[1])
		return max(size, 1)

	def _derived_profiles(self, batch_size: int, measured: Samples) -> tuple[Profile, ...]:
		"""A narrow one for each timed shape, then a wide one: a range can halve the speed."""
		batches = (batch.feeds for batch in self.samples.batches(batch_size))
		largest = (batch.feeds for batch in measured.batches(batch_size))
		single = [next(measured.batches(1)).feeds]
		seen = itertools.chain(largest, batches, single, self.timed_feeds)
		whole = derive_profile(self.model, seen)
		if whole is None:
			return ()
		narrow = [derive_profile(self.model, [feeds]) or whole for feeds in self.timed_feeds]
		return tuple(dict.fromkeys([*narrow, whole]))


def checked_variants(model: Model, variants: Variants) -> list[Variant]:
	"""Parse the variants, and raise for whatever is wrong with them on any machine."""
	listed: list[Any] = [variants]
	if isinstance(variants, str):
		is_one_file = os.path.isfile(user_path(variants))  # noqa: PTH113  (never raises)
		listed = [variants] if is_one_file else [text.strip() for text in variants.split(",")]
	elif isinstance(variants, Iterable) and not callable(variants):
		listed = list(variants)
	parsed = [engines.parse_variant(variant, model) for variant in listed]
	if not parsed:
		raise VariantError("The list of variants is empty. Leave it out to get the usual ones.")
	for name, count in Counter(variant.name for variant in parsed).items():
		if name == REFERENCE:
			raise VariantError(f"The name {name!r} belongs to the reference row. Choose another.")
		if count > 1:
			raise VariantError(
				f"Variant {name!r} is listed {count} times. To compare copies, name each: "
				"wb.Variant(..., name='second')."
			)
	for variant in parsed:
		for profile in variant.profiles or ():
			profile.check(model)
		if variant.keep and variant.backend != "torch":  # PyTorch matches its own modules
			select_nodes(variant.runs(model).graph(), variant.keep)
	return parsed


def checked_reference(model: Model, reference: str | Reference | None) -> Reference:
	if reference is None:
		return engines.reference_variant(model)
	if callable(reference):
		return reference
	(variant,) = checked_variants(model, [reference])
	if reason := engines.why_unavailable(variant, model):
		raise UnavailableError(f"The reference {variant.name!r} cannot run here. {reason}")
	return variant


def checked_metrics(metrics: Mapping[str, Metric] | None) -> dict[str, Metric]:
	if metrics is None:
		return {}
	if not isinstance(metrics, Mapping) or not all(map(callable, metrics.values())):
		raise StudyError("metrics= takes functions by name: {'mine': lambda output, reference: …}.")
	if taken := RESERVED_COLUMNS.intersection(metrics):
		raise StudyError(f"The table already has a column {min(taken)!r}. Rename that metric.")
	return {str(name): usercode.frozen(metric) for name, metric in metrics.items()}


def checked_schedule(warmup: int | None, runs: int | None, time_budget: float) -> Schedule:
	for name, count, least in (("warmup", warmup, 0), ("runs", runs, 1)):
		if count is not None and not (_is_whole(count) and least <= count <= _MOST_RUNS):
			raise StudyError(f"{name} is {count!r}, but must be a whole number from {least} to {_MOST_RUNS:,}.")
	if not isinstance(time_budget, int | float) or not 0 < time_budget < math.inf:
		raise StudyError(f"time_budget is {time_budget!r}, but must be seconds above zero.")
	return Schedule(warmup, runs, time_budget)


def checked_seed(seed: int) -> int:
	if not _is_whole(seed) or seed < 0:
		raise StudyError(f"seed is {seed!r}, but must be a whole number from 0 up.")
	return int(seed)


def feeds_to_time(
	samples: Samples,
	batch_sizes: int | Iterable[int] | None,
	shapes: Any,
	profiles: Sequence[Profile],
) -> list[Arrays]:
	"""Each shape at each batch size. By default, each profile's `opt`, or else one sample."""
	sizes = [] if batch_sizes is None else np.ravel(np.array(batch_sizes, object)).tolist()
	if not all(_is_whole(size) and size > 0 for size in sizes):
		raise DataError(f"batch_sizes is {batch_sizes!r}, but must be like [1, 8, 32].")
	wanted = [] if shapes is None else [shapes]
	if isinstance(shapes, list | tuple) and not any(map(_is_whole, shapes)):
		wanted = list(shapes)
	if not sizes and not wanted:
		wanted = [{name: r[1] for name, r in profile.ranges.items()} for profile in profiles]
	if not sizes and not wanted:
		return [next(samples.batches(1)).feeds]
	feeds = []
	for one in [one for at, one in enumerate(wanted) if one not in wanted[:at]] or [None]:
		shaped = samples.feeds_at(shapes=one)
		for size in dict.fromkeys(sizes):
			resized = {
				name: (*shaped[name].shape[:axis], size, *shaped[name].shape[axis + 1 :])
				for name, axis in samples.layout.batched.items()
				if one
			}
			feeds.append(samples.feeds_at(size, resized or None))
		if not sizes:
			feeds.append(shaped)
	return feeds


def _is_whole(value: object) -> bool:
	return isinstance(value, int | np.integer) and not isinstance(value, bool)


def _describe_model(model: Model) -> ModelInfo:
	def port(spec: TensorSpec) -> Port:
		return Port(spec.name, spec.dtype.name, None if spec.shape is None else list(spec.shape))

	return ModelInfo(
		model.name,
		model.fingerprint,
		[port(spec) for spec in model.inputs],
		[port(spec) for spec in model.outputs],
		model.description,
		model.parameters,
		dict(model.operators),
		model.architecture,
	)


def _describe_data(evaluation: Evaluation) -> DataInfo:
	inputs, masks = Keeper(KEPT_INPUT_BYTES), Keeper(KEPT_INPUT_BYTES)
	samples = evaluation.samples
	for batch in itertools.takewhile(lambda _: not inputs.full, evaluation.batches()):
		inputs.add(batch, batch.inputs)
		if batch.masks:
			masks.add(batch, BySample({"mask": [*batch.masks.values()][-1]}))
	labels, names = samples.all_labels, evaluation.task.class_names or samples.class_names
	return DataInfo(
		samples.store.fingerprint,
		samples.synthetic,
		np.asarray(samples.indices),
		samples.labels if labels and labels.nbytes <= _KEPT_LABEL_BYTES else None,
		list(names or evaluation.model.class_names or ()),
		inputs.tensors,
		masks.tensors.get("mask"),
		calibration_fingerprint=evaluation.calibration.store.fingerprint,
		calibration_indices=evaluation.calibration.indices,
		layout=list(samples.layout.tensors),
		mixing=samples.layout.mixing,
		labels_fingerprint=samples.labels_fingerprint,
		labels_given=bool(labels and labels.given),
	)
