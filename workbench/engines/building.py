"""Making engines: from a model, from a typed graph, or from a file."""

import time
from collections.abc import Sequence
from functools import partial

import onnx_ir as ir

from workbench.data import Profile, Samples, batch_inputs, shape_inputs
from workbench.engines import saved
from workbench.engines.backend import BACKENDS, Request
from workbench.engines.choosing import parse_variant, why_unavailable
from workbench.engines.engine import Engine, Interface
from workbench.engines.example_inputs import example_feeds
from workbench.engines.machine import hardware
from workbench.engines.rows import why_rows_mix
from workbench.engines.session import graph_specs, open_graph
from workbench.engines.simulated import Simulation
from workbench.engines.tensorrt.backend import TensorRT
from workbench.engines.variant import Variant, parse_device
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

_PLAN_MAGIC = b"trt"  # after one letter, which tells the kinds of plan apart


def plan_for(
	model: Model, variant: Variant, calibration: Samples | None, progress: Progress = ignore
) -> Plan:
	recipe, target = variant.recipe, BACKENDS[variant.backend].target(variant)
	if reason := why_nothing_is_left(model, recipe, target):
		raise BuildError(f"'{variant.name}' has no layer to quantize. {reason}")
	if calibration is not None:
		return prepare_plan(model, recipe, calibration, open_graph, target, progress)
	if needs_calibration(model, recipe):
		raise VariantError(
			f"'{variant.name}' needs sample inputs to choose its scales. Pass calibration=."
		)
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
	plan = partial(plan_for, model, chosen, calibration, progress)
	calibrated_on = calibration.fingerprint if calibration and chosen.recipe.reads_samples else None
	request = Request(model, chosen, plan, ranges, progress, calibrated_on)
	runner = BACKENDS[backend].build(request)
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


def build_from_graph(
	graph: ir.Model, variant: Variant, profiles: Sequence[Profile] | None = ()
) -> Engine:
	"""Build a graph that is already typed, such as one that exposes its inner tensors."""
	start = time.perf_counter()
	_require(variant, None)
	runner = BACKENDS[variant.backend].build_graph(
		graph, variant, variant.profiles or profiles or ()
	)
	interface = Interface(graph_specs(graph.graph.inputs), graph_specs(graph.graph.outputs))
	return Engine(variant.backend, runner, interface, time.perf_counter() - start)


def load_engine(path: PathLike, *, device: str | None = None) -> Engine:
	"""Open what `Engine.save` wrote, or a bare TensorRT plan from anywhere.

	A TensorRT plan holds GPU code, so load only one that you trust.
	"""
	start = time.perf_counter()
	file = user_path(path)
	device = None if device is None else parse_device(device)
	device = "cuda:0" if device == "cuda" else device
	try:
		with file.open("rb") as opened:
			magic = opened.read(1 + len(_PLAN_MAGIC))
	except OSError as error:
		raise EngineError(f"Cannot read '{file}': {error.strerror}.") from error
	if magic.startswith(b"PK"):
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
	if magic[1:] != _PLAN_MAGIC:
		what = "is neither a saved engine nor a TensorRT plan" if magic else "is empty"
		raise EngineError(f"'{file}' {what}. To make an engine from a model, use wb.build.")
	backend, device = TensorRT(), device or "cuda:0"
	try:
		runner = backend.read_plan(file, device)
	except (EngineError, UnavailableError) as error:
		raise EngineError(
			f"Cannot load the TensorRT plan '{file}' with {backend.library()} on "
			f"{hardware(device)}. {error}"
		) from error
	interface = Interface(runner.inputs, runner.outputs)
	return Engine(backend.name, runner, interface, time.perf_counter() - start)


def _require(variant: Variant, model: Model | None) -> None:
	if reason := why_unavailable(variant, model):
		raise UnavailableError(f"'{variant.name}' is not available. {reason}")
