"""`compare` and `start`."""

import dataclasses
import functools
import inspect
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

from workbench import engines, usercode
from workbench.data import Samples, derive_profile, synthetic_samples, to_samples
from workbench.errors import did_you_mean
from workbench.evaluation.probing.settling import Settled, known_layout
from workbench.evaluation.task import Task, to_task
from workbench.evaluation.whole_data import Metric
from workbench.models import needs_example
from workbench.progress import Progress
from workbench.timing.rounds import Schedule

from . import setup as checks
from .job import Job
from .loading import Profiles, checked_profiles, load_for, preview_data
from .prebuilding import ending_the_early_on_error, start_early
from .setup import Reference, Setup, Variants
from .study import Study
from .workers import WorkerPool

Result = TypeVar("Result")

_USUAL_VARIANTS = "No variants were named, so the usual ones for this machine ran."


@ending_the_early_on_error()
def _prepare(
	model: Any,
	variants: Variants | None,
	*,
	example: Any = None,
	data: Any = None,
	labels: Any = None,
	task: str | Task | Callable[..., float] | None = None,
	layout: Mapping[str, str] | None = None,
	calibration: Any = None,
	batch_sizes: int | Iterable[int] | None = None,
	shapes: Any = None,
	profiles: Profiles = None,
	reference: str | Reference | None = None,
	latency: bool = True,
	warmup: int | None = None,
	runs: int | None = None,
	time_budget: float = Schedule.time_budget,
	metrics: Mapping[str, Metric] | None = None,
	seed: int = 0,
) -> tuple[Study, list[engines.Variant]]:
	seed, task = checks.checked_seed(seed), to_task(task)
	schedule = checks.checked_schedule(warmup, runs, time_budget)
	if needs_example(model):
		_start_pytorch_worker(model)
		start_early(variants)
	loaded = load_for(model, example, data, layout, labels)
	if variants is None:
		chosen = engines.default_variants(loaded)
	else:
		chosen = checks.checked_variants(loaded, variants)
	ranges = checked_profiles(loaded, profiles)
	every_range = [*ranges, *(one for variant in chosen for one in variant.profiles or ())]
	samples = preview_data(loaded, data, labels, profiles=every_range, seed=seed, task=task, layout=layout)
	calibration = None if calibration is None else to_samples(loaded, calibration, layout=samples.layout)
	base = Setup(
		loaded,
		samples,
		calibration,
		checks.checked_reference(loaded, reference),
		custom_reference=reference is not None,
		profiles=ranges,
		schedule=schedule,
		metrics=checks.checked_metrics(metrics),
		seed=seed,
		task=task.replace(function=usercode.frozen(task.function)),
	)

	def laid_out(settled: Settled) -> Setup:
		def synthetic(profiles: Any) -> Samples:
			return synthetic_samples(loaded, seed=seed, profiles=profiles, layout=settled.layout)

		if samples.synthetic:
			found = synthetic(every_range)
		else:
			found = to_samples(loaded, samples, layout=settled.layout)
		timed_feeds = checks.feeds_to_time(found, batch_sizes, shapes, every_range)
		if samples.synthetic and shapes and (wanted := derive_profile(loaded, timed_feeds[:1])):
			found = synthetic([wanted])
		return dataclasses.replace(
			base,
			samples=found,
			calibration=calibration and to_samples(loaded, calibration, layout=settled.layout),
			timed_feeds=timed_feeds if latency else (),
			notes=[*[_USUAL_VARIANTS] * (variants is None), *settled.notes],
		)

	known = known_layout(loaded, samples)
	setup = laid_out(known or Settled(samples.layout))
	if known is None:
		setup = dataclasses.replace(setup, settle=laid_out)
	source, record = setup.begin(setup.sets_apart(chosen))
	return Study(record, setup, source), chosen


def _start_pytorch_worker(source: Any) -> None:
	"""An export takes many seconds, in which the reference's worker can load its libraries."""
	home = type(source).__module__
	# The user's own modules go to the worker by value, and importing one could run their script.
	installed = "site-packages" in str(getattr(sys.modules.get(home), "__file__", ""))
	with WorkerPool() as pool:
		environment = engines.worker_environment(engines.Variant("torch", "fp32"))
		pool.worker(environment, ["torch", *[home] * installed])


def _takes_options(function: Callable[..., Result]) -> Callable[..., Result]:
	"""Show `_prepare`'s options in place of `**options`, so that Jupyter completes them."""
	own = inspect.signature(function)
	known = dict(inspect.signature(_prepare).parameters) | dict(own.parameters)
	del known["options"]

	@functools.wraps(function)
	def checked(*args: Any, **keywords: Any) -> Result:
		for name in keywords.keys() - known.keys():
			raise TypeError(f"{function.__name__}() has no option {name!r}.{did_you_mean(name, known)}")
		return function(*args, **keywords)

	checked.__signature__ = own.replace(parameters=list(known.values()))  # type: ignore[attr-defined]
	return checked


@_takes_options
def compare(
	model: Any,
	variants: Variants | None = None,
	*,
	progress: bool | Progress = True,
	**options: Any,
) -> Study:
	"""Run a model at several precisions, and measure each one's harm and latency.

	`model` is whatever `load` takes. `variants` are like "trt:fp16" or `Variant(...)`; without
	them, those that make sense on this machine are picked. The options, all by keyword:

	- `example`: an input to export a PyTorch source with. By default, the start of `data`.
	- `data`, `labels`: the samples to measure on. By default the model's own, or synthetic ones.
	- `task`: what the outputs mean, such as "detection", or a `Task`. By default, inferred.
	- `layout`: the axes of inputs and outputs, where `study.layout()` has them wrong.
	- `calibration`: the samples that set scales and fit weights. By default, a part of `data`.
	- `batch_sizes`, `shapes`: what to time, such as `[1, 8]` or `[{"x": (1, 3, 64, 64)}]`.
	- `profiles`: the ranges of shapes to build for. By default, derived from the data.
	- `reference`: a variant or callable to compare with. By default, the source in strict fp32.
	- `latency=False` skips the timing. `warmup` and `runs` fix the numbers of calls; without
	  them, timing stops when it is precise or after `time_budget` seconds a variant and shape.
	- `metrics`: more columns, as `{name: function(output, reference)}`.
	- `seed`: for synthetic data and for the choice of calibration samples.
	- `progress`: False hides the bar, and a `function(stage, fraction)` replaces it.
	"""
	study, chosen = _prepare(model, variants, **options)
	return study.add(chosen, progress=progress)


@_takes_options
def start(model: Any, variants: Variants | None = None, **options: Any) -> Job[Study]:
	"""`compare` without blocking. A bad model, data or variant still raises at once."""
	study, chosen = _prepare(model, variants, **options)
	return study.start(chosen)
