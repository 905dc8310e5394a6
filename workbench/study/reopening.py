"""Opening a saved study, with or without the model and data that it was made from."""

import dataclasses
import warnings
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from workbench.data import (
	ImageFolder,
	Layout,
	Profile,
	Samples,
	TensorLayout,
	forms,
	layout_of,
	synthetic_samples,
	to_samples,
)
from workbench.data.images import FolderByCharacters, by_characters
from workbench.data.labels import Labels
from workbench.data.layout import DATA
from workbench.data.layout_words import axis_words
from workbench.engines import Variant
from workbench.errors import DataError, StudyError
from workbench.evaluation.evaluation import Evaluation
from workbench.evaluation.task import Task, to_task
from workbench.files import PathLike
from workbench.models import Model
from workbench.precision import LOWERING
from workbench.results.record import REFERENCE, Record
from workbench.results.storage import load_record

from .loading import load_for, takes_classes, with_class_names
from .setup import Reference, Setup, checked_reference
from .study import Study

_EARLIER_LOWERING = (
	"An earlier release measured this study's rows. Graphs in fp16, bf16, int8 and fp8 have "
	"changed since, so new analyses, rows and exports may not agree with them. Run compare again "
	"to get rows that do."
)


def load_study(
	path: PathLike,
	model: Any = None,
	data: Any = None,
	*,
	example: Any = None,
	labels: Any = None,
	task: Any = None,
	calibration: Any = None,
	reference: str | Reference | None = None,
) -> Study:
	"""Open a saved study. Its tables and plots need nothing else.

	New analyses and rows need the same `model` and `data`. They also need what a file does not
	hold, if the study had it: `calibration`, a callable `reference`, a function as the `task`, and
	`labels` past 16 MiB. Rows added here are not timed, as the machine may be another.
	"""
	record = load_record(path)
	if model is None:
		if data is not None:
			raise StudyError("data= is of use only together with model=.")
		return Study(record)
	loaded = load_for(model, example, data, _given_layout(record), labels)
	if loaded.fingerprint != record.model.fingerprint:
		raise StudyError(
			f"The model '{loaded.name}' is not the one that this study was made from "
			f"('{record.model.name}'): its graph or its weights differ. A PyTorch model must be "
			"exported with the same example, and the same versions of PyTorch and its libraries."
		)
	# The config that told of the model may no longer lie beside it.
	loaded = dataclasses.replace(loaded, architecture=record.model.architecture)
	profiles = tuple(map(Profile.from_dict, record.profiles))
	judged_by = _saved_task(record, task)
	everything = _matching_data(record, with_class_names(loaded, judged_by), data, profiles, labels, judged_by)
	measured = _with_saved_labels(record, everything.take(record.data.indices))
	calibrating = everything if calibration is None else to_samples(loaded, calibration, layout=everything.layout)
	if calibrating.store.fingerprint != record.data.calibration_fingerprint:
		raise StudyError("Pass as calibration= the same samples that this study was calibrated on.")
	calibrating = calibrating.take(record.data.calibration_indices)
	shares = calibrating.fingerprint == measured.fingerprint
	evaluation = Evaluation(
		loaded,
		measured,
		measured if shares else calibrating,
		profiles,
		record.batch_size,
		record.seed,
		custom_reference=record.custom_reference,
		task=judged_by,
	)
	chosen = checked_reference(loaded, reference or _saved_reference(record))
	setup = Setup(
		loaded,
		measured,
		None if shares else calibrating,
		chosen,
		record.custom_reference,
		profiles,
		task=judged_by,
		reopened=True,
	)
	if record.lowering < LOWERING:
		warnings.warn(_EARLIER_LOWERING, stacklevel=2)
	return Study(record, setup, evaluation)


def _given_layout(record: Record) -> dict[str, str]:
	"""As `layout=` had it, since that shapes the export of a module."""
	tensors = zip(record.data.layout, record.model.inputs, strict=False)
	return {t.name: axis_words(t, len(port.shape or ())) for t, port in tensors if t.given}


def _saved_task(record: Record, given: Any) -> Task:
	info, task = record.task, to_task(given)
	if info is None:
		return task
	if info.is_function != bool(task.function):
		what = "a function. Pass it as task=" if info.is_function else f"{info.name}. Leave task= out"
		raise StudyError(f"This study's task was {what}.")
	if (
		given is not None
		and (task.name not in (None, info.name) or task.budget not in (None, info.budget))
		and not task.function
	):
		raise StudyError(
			f"This study was judged as {info.name} with a budget of {info.budget:g}, and new rows "
			"must be too. For another task, run wb.compare again."
		)
	names = tuple(record.data.class_names) or None
	task = task.replace(**info.options | {"class_names": names})
	if task.name:
		return task
	return task.replace(name=info.name, output=info.outputs[0], inferred=True)


def _matching_data(
	record: Record, model: Model, data: Any, profiles: tuple[Profile, ...], labels: Any, task: Task
) -> Samples:
	problem = ""
	for layout in _layouts(record, model):
		# Synthetic samples follow the profiles only if the user gave those.
		for ranges in (None, profiles) if record.data.synthetic else ():
			samples = synthetic_samples(model, seed=record.seed, profiles=ranges, layout=layout)
			if samples.store.fingerprint == record.data.fingerprint:
				return samples
		for source in () if record.data.synthetic else _orders(model.samples if data is None else data):
			try:
				samples = to_samples(model, source, labels, layout, takes_classes(model, task))
			except DataError as error:
				problem = problem or f" {error}"
				continue
			if samples.store.fingerprint == record.data.fingerprint:
				return samples
	raise StudyError(f"Pass as data= the same samples that this study was made from, all of them.{problem}")


def _layouts(record: Record, model: Model) -> Iterator[Layout]:
	if record.data.layout:
		yield Layout(model.inputs, tuple(record.data.layout), record.data.mixing)
		return
	# A study without a layout was cut along the first axis of each input, or not at all.
	yield layout_of(model)
	kept = record.data.inputs.items()
	with suppress(DataError):
		yield layout_of(model, [TensorLayout(n, DATA, 0 if t.batched else None) for n, t in kept])


def _orders(data: Any) -> Iterator[Any]:
	if data is None:
		return
	yield data
	opened = forms.open_path(data)
	if isinstance(opened, ImageFolder):
		yield opened  # as earlier releases read a plain folder, without the model's processor
		yield FolderByCharacters(**vars(opened))
	elif opened is not data:
		yield by_characters(opened)


def _with_saved_labels(record: Record, measured: Samples) -> Samples:
	saved = record.data
	if saved.labels is not None:
		labels = Labels.of_some(saved.labels, measured.indices, measured.store.count, saved.labels_given)
		return dataclasses.replace(measured, all_labels=labels)
	if not saved.labels_fingerprint:
		return dataclasses.replace(measured, all_labels=None)
	if measured.labels_fingerprint != saved.labels_fingerprint:
		raise StudyError("This study's labels were too large to save. Pass them again as labels=.")
	return measured


def _saved_reference(record: Record) -> Variant | None:
	if not record.custom_reference:
		return None
	settings = record.rows[REFERENCE].variant
	if settings is None:
		raise StudyError("This study's reference was a Python callable. Pass it as reference=.")
	return Variant.from_dict(settings)
