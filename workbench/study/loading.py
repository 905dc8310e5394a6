"""The calls that run in the user's own process: load a model, build one engine, ask what works."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from workbench import engines
from workbench.data import (
	Profile,
	Samples,
	example_from,
	forms,
	layout_of,
	synthetic_samples,
	to_samples,
)
from workbench.data.layout_words import named_axes, parse_layout
from workbench.data.sources import as_table
from workbench.engines import Engine, Variant
from workbench.errors import DataError, ModelError
from workbench.evaluation.probing.settling import settle_layout
from workbench.evaluation.task import Task, to_task
from workbench.evaluation.tasks.clues import named_as_features
from workbench.examples import load_example
from workbench.models import Model, is_transformer, load_model, needs_example
from workbench.precision import FORMATS
from workbench.progress import Progress, ignore

from .progress_bar import watch

Profiles = Profile | Mapping[str, Any] | Sequence[Profile | Mapping[str, Any]] | None


def load(
	source: Any,
	example: Any = None,
	*,
	dynamic: Any = None,
	name: str | None = None,
	allow_pickle: bool = False,
	trust_remote_code: bool = False,
	progress: Progress = ignore,
) -> Model:
	"""Take a snapshot of a model.

	`source` is a path (.onnx, .pt2, TorchScript), a ModelProto or bytes, a bundled example such as
	"example:fashion", "hf:owner/name" on the Hugging Face Hub, a transformers folder, or an
	nn.Module, ExportedProgram or plain function of tensors.
	`example` is an input to export a PyTorch source with, and `dynamic` names its dynamic axes.
	Code that comes with a transformers model runs only with `trust_remote_code`.
	"""
	if isinstance(source, Model):
		return source
	if isinstance(source, str) and source.strip().lower().startswith("example:"):
		return load_example(source.strip())
	return load_model(
		source,
		example,
		dynamic=dynamic,
		name=name,
		allow_pickle=allow_pickle,
		trust_remote_code=trust_remote_code,
		progress=progress,
	)


def load_for(source: Any, example: Any, data: Any, layout: Any = None, labels: Any = None) -> Model:
	"""`load`, where the start of the data will do as the example, and `layout=` names its axes."""
	if not needs_example(source):
		return load(source, example)
	dynamic = named_axes(layout)
	if example is None and example_is_in(data, source):
		try:
			return load(source, example_from(data, labels), dynamic=dynamic or None)
		except ModelError:
			if not hasattr(data, "iloc") or data.to_numpy().dtype == object:
				raise
			example = example_from(data.to_numpy())  # what looked like labels may be a feature
	return load(source, example, dynamic=dynamic or None)


def example_is_in(data: Any, source: Any) -> bool:
	"""A transformers module makes its own, unless the data is arrays already."""
	if not (_is_given(data) and needs_example(source)):
		return False
	if not is_transformer(source):
		return True
	if isinstance(data, str | os.PathLike):
		return isinstance(forms.open_path(data), list)
	return not (isinstance(data, Iterator) or as_table(data, None))


def with_class_names(model: Model, task: Task) -> Model:
	return replace(model, class_names=task.class_names) if task.class_names else model


def takes_classes(model: Model, task: Task) -> bool:
	"""Whether labels are the numbers of the classes that the model scores."""
	if task.name:
		return task.name == "classification" and not task.function
	return not all(named_as_features(spec.name) for spec in model.outputs)


def _is_given(data: Any) -> bool:
	return data is not None and not (isinstance(data, str) and data == "synthetic")


def build(
	model: Any,
	variant: str | Variant,
	*,
	example: Any = None,
	calibration: Any = None,
	profiles: Profiles = None,
	progress: bool | Progress = False,
) -> Engine:
	"""Build one engine in this process. `engine.info.effective` is the precision that it got.

	`progress=True` shows a bar. A `function(stage, fraction)` replaces it, and may raise to cancel.
	"""
	loaded = load_for(model, example, calibration)
	chosen = engines.parse_variant(variant, loaded)
	ranges = checked_profiles(loaded, chosen.profiles or profiles)
	calibration = loaded.samples if calibration is None else calibration
	samples = None if calibration is None else to_samples(loaded, calibration)
	if samples and chosen.recipe.calibrates:  # padding must not set the scales
		samples = to_samples(loaded, samples, layout=settle_layout(loaded, samples).layout)
	with watch(progress) as report:
		return engines.build_engine(loaded, chosen, calibration=samples, profiles=ranges, progress=report)


def checked_profiles(model: Model, profiles: Profiles) -> tuple[Profile, ...]:
	if profiles is None:
		return ()
	listed = profiles if isinstance(profiles, Sequence) else [profiles]
	found = tuple(one if isinstance(one, Profile) else Profile(one) for one in listed)
	for profile in found:
		profile.check(model)
	return found


def preview_data(
	model: Any,
	data: Any = None,
	labels: Any = None,
	*,
	profiles: Profiles = None,
	seed: int = 0,
	task: Any = None,
	layout: Mapping[str, str] | None = None,
) -> Samples:
	"""The samples that `compare` would use: `data`, or the model's own, or synthetic ones.

	`data="synthetic"` asks for those even where the model brings its own.
	"""
	chosen = to_task(task)
	loaded = with_class_names(load(model), chosen)
	laid_out = None if layout is None else layout_of(loaded, parse_layout(loaded, layout))
	if data is None and loaded.samples:
		data = dict(loaded.samples)
		if labels is None and loaded.labels is not None:
			data["labels"] = loaded.labels
	if _is_given(data):
		return to_samples(loaded, data, labels, laid_out, takes_classes(loaded, chosen))
	if labels is not None:
		raise DataError("labels= came without data=. Pass the samples that they belong to.")
	ranges = checked_profiles(loaded, profiles) or None
	return synthetic_samples(loaded, seed=seed, profiles=ranges, layout=laid_out)


def available(model: Any = None) -> pd.DataFrame:
	"""Every back end and precision, whether it runs here (for `model`, if given), or why not."""
	loaded = None if model is None else load(model)
	rows = []
	for backend in engines.BACKENDS:
		for precision in FORMATS:
			reason = engines.why_unavailable(Variant(backend, precision), loaded)
			rows.append((backend, precision, reason is None, reason or ""))
	return pd.DataFrame(rows, columns=["backend", "precision", "available", "reason"])


def default_variants(model: Any) -> list[Variant]:
	"""The variants that `compare` picks on this machine when it is given none."""
	return engines.default_variants(load(model))
