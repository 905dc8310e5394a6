"""Making engines: from a model, from a typed graph, or from a file."""

import time
from collections.abc import Sequence
from functools import partial

import onnx_ir as ir

from workbench.data import Profile, Samples, batch_inputs, shape_inputs
from workbench.data.profiles import dynamic_inputs
from workbench.errors import BuildError, EngineError, UnavailableError, VariantError
from workbench.files import PathLike, user_path
from workbench.models import Model
from workbench.precision import (
	Plan,
	make_plan,
	needs_calibration,
	prepare_plan,
	why_nothing_is_left,
)
from workbench.progress import Progress, ignore

from . import saved
from .adapter import Adapter
from .backend import BACKENDS, Request, Runner
from .choosing import parse_variant, why_unavailable
from .engine import Engine, Interface
from .example_inputs import default_profiles, example_feeds
from .machine import hardware
from .matching import Match
from .rows import why_rows_mix
from .session import graph_specs, open_graph
from .simulated import Simulation
from .tensorrt.backend import TensorRT
from .tensorrt.plugins import as_plugins, load_plugins
from .variant import Variant, parse_device


def plan_for(model: Model, variant: Variant, calibration: Samples | None, progress: Progress = ignore) -> Plan:
	recipe, target = variant.recipe, BACKENDS[variant.backend].target(variant)
	if reason := why_nothing_is_left(model, recipe, target):
		raise BuildError(f"'{variant.name}' has no layer to quantize. {reason}")
	if calibration is not None:
		return prepare_plan(model, recipe, calibration, open_graph, target, progress)
	if needs_calibration(model, recipe):
		raise VariantError(f"'{variant.name}' needs sample inputs to choose its scales. Pass calibration=.")
	return make_plan(model, recipe, None, target)


def build_engine(
	model: Model,
	variant: str | Variant,
	*,
	calibration: Samples | None = None,
	profiles: Sequence[Profile] | None = (),
	progress: Progress = ignore,
) -> Engine:
	"""Build in this process. With no profile, TensorRT gets a default one and the rest no limit."""
	chosen = parse_variant(variant, model)
	_require(chosen, model)
	return _build(chosen.backend, model, chosen, calibration, profiles, progress)


def build_simulation(
	model: Model, variant: Variant, calibration: Samples | None, progress: Progress = ignore
) -> Engine:
	"""Simulate a variant's own plan, which a `sim` variant with its options need not have."""
	return _build(Simulation.name, model, variant, calibration, (), progress)


def _build(
	backend: str,
	model: Model,
	chosen: Variant,
	calibration: Samples | None,
	profiles: Sequence[Profile] | None,
	progress: Progress,
) -> Engine:
	start = time.perf_counter()
	ranges = tuple(chosen.profiles or profiles or ())
	for profile in ranges:
		profile.check(model)
	runner: Runner
	if chosen.model:
		runner = _adapted(backend, model, chosen, calibration, ranges, progress)
	else:
		plan = partial(plan_for, model, chosen, calibration, progress)
		reads = chosen.recipe.reads_samples
		calibrated_on = calibration.fingerprint if calibration and reads else None
		runner = BACKENDS[backend].build(Request(model, chosen, plan, ranges, progress, calibrated_on))
	ranges = runner.profiles or ranges
	interface = Interface(
		model.inputs,
		model.outputs,
		ranges,
		model.signature,
		frozenset(shape_inputs(model)),
		tuple(batch_inputs(model)),
		why_not_sliced=lambda: why_rows_mix(model, ranges),
		example=lambda: example_feeds(model, ranges),
	)
	return Engine(backend, runner, interface, time.perf_counter() - start)


def _adapted(
	backend: str,
	model: Model,
	chosen: Variant,
	calibration: Samples | None,
	ranges: Sequence[Profile],
	progress: Progress,
) -> Adapter:
	"""The variant's own model or engine, taking the inputs of `model`."""
	assert chosen.model is not None
	other, ranges = chosen.model.require(), ranges or default_profiles(model)
	if not isinstance(other, Model):
		progress("loading", None)
		engine = load_engine(other.path, device=chosen.device, plugins=chosen.plugins)
		return Adapter(engine, Match(model, engine.inputs, engine.outputs), ranges, ())
	match = Match(model, other.inputs, other.outputs)
	samples = match.samples(calibration, other) if calibration and chosen.recipe.reads_samples else None
	dynamic = dynamic_inputs(other)
	its = match.its_profiles(ranges)
	profiles = [Profile({name: one.ranges[name] for name in dynamic}, one.name) for one in its]
	own = chosen.replace(model=None, profiles=None, name=chosen.name)
	engine = _build(backend, other, own, samples, [*dict.fromkeys(profiles)] * bool(dynamic), progress)
	names = model.class_names, other.class_names
	renamed = all(names) and names[0] != names[1]
	notes = ["It gives its classes other names, and they are compared by number."] * renamed
	return Adapter(engine, match, ranges, [*notes, *other.notes])


def build_from_graph(graph: ir.Model, variant: Variant, profiles: Sequence[Profile] | None = ()) -> Engine:
	"""Build a graph that is already typed, such as one that exposes its inner tensors."""
	start = time.perf_counter()
	_require(variant, None)
	runner = BACKENDS[variant.backend].build_graph(graph, variant, variant.profiles or profiles or ())
	interface = Interface(graph_specs(graph.graph.inputs), graph_specs(graph.graph.outputs))
	return Engine(variant.backend, runner, interface, time.perf_counter() - start)


def load_engine(path: PathLike, *, device: str | None = None, plugins: Sequence[PathLike] = ()) -> Engine:
	"""Open what `Engine.save` wrote, or a bare TensorRT plan from anywhere.

	A TensorRT plan holds GPU code, so load only one that you trust.
	"""
	start = time.perf_counter()
	file = user_path(path)
	load_plugins(as_plugins(plugins))
	device = None if device is None else parse_device(device)
	device = "cuda:0" if device == "cuda" else device
	if not saved.is_bare_plan(file):
		header, runner = saved.read(file, device)
		interface = Interface(
			header.inputs,
			header.outputs,
			header.profiles,
			header.signature,
			header.shape_inputs,
			header.batch_inputs,
			why_not_sliced=lambda: header.why_not_sliced,
		)
		return Engine(header.backend, runner, interface, time.perf_counter() - start)
	backend, device = TensorRT(), device or "cuda:0"
	try:
		runner = backend.read_plan(file, device)
	except (EngineError, UnavailableError) as error:
		raise EngineError(
			f"Cannot load the TensorRT plan '{file}' with {backend.library()} on {hardware(device)}. {error}"
		) from error
	interface = Interface(runner.inputs, runner.outputs)
	return Engine(backend.name, runner, interface, time.perf_counter() - start)


def _require(variant: Variant, model: Model | None) -> None:
	if reason := why_unavailable(variant, model):
		raise UnavailableError(f"'{variant.name}' is not available. {reason}")
