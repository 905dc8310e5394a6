"""From a request to the files of an engine, through the disk cache."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import onnx_ir as ir

from workbench import cache
from workbench.data import Profile
from workbench.engines import effective
from workbench.engines.backend import Request
from workbench.engines.example_inputs import default_profiles
from workbench.engines.saved import spec_to_json
from workbench.engines.session import graph_specs, stored_graph
from workbench.engines.variant import Variant
from workbench.errors import BuildError
from workbench.files import Scratch, atomic_write
from workbench.models import Model
from workbench.precision import Plan, lower_typed
from workbench.progress import Progress

from . import caches, library, refusals
from .builder import PLAN_FILE, build_plan
from .partition import Part, partition
from .plugins import load_plugins

_KIND = "engines"
_SETTINGS_KIND = "engine-settings"


class Built(NamedTuple):
	"""An engine that is built but not loaded. Making one needs no GPU with TensorRT-RTX."""

	parts: list[Scratch]
	settings: dict[str, Any]
	cached: bool = False
	#: Equal for engines that differ only in their profiles, which can share compiled kernels.
	family: str | None = None


def build_parts(request: Request) -> Built:
	model, variant = request.model, request.variant
	load_plugins(variant.plugins)
	# A hook's effect cannot be known, and the user's own timing cache must see a real build.
	reusable = variant.on_network is None and (variant.cache_file is None or library.load().compiles_at_run_time)
	options = variant.workspace, variant.optimization_level, variant.fallback, variant.device
	subject = (
		model.fingerprint,
		variant.recipe,
		request.calibration,
		options,
		[one.digest for one in variant.plugins],
	)
	family = cache.key(*subject, caches.setting()) if reusable else None
	key = family and cache.key(family, request.profiles)
	if built := _recall(key):
		return built._replace(family=family)
	profiles = request.profiles or default_profiles(model)
	plan = request.plan()
	request.progress("converting", None)
	parts: list[Part] = []
	if variant.fallback:
		plan, parts = _partition_for_fallback(model, plan, profiles)
	pieces = parts or [Part(lower_typed(model, plan), True, profiles)]
	files = [build_part(piece, variant, request.progress) for piece in pieces]
	settings = describe(effective.of_plan(model, plan), variant, profiles, model.graph(), parts)
	if key is not None:
		names = [[file.name for file in folder.path.iterdir()] for folder in files]
		for index, folder in enumerate(files):
			for name in names[index]:
				cache.write_file(_KIND, cache.key(key, index, name), folder.path / name)
		cache.write(_SETTINGS_KIND, key, json.dumps([names, settings]).encode())
	return Built(files, settings, family=family)


def _recall(key: str | None) -> Built | None:
	stored = None if key is None else cache.read(_SETTINGS_KIND, key)
	if stored is None:
		return None
	names, settings = json.loads(stored)
	files = [Scratch() for _ in names]
	whole = all(
		cache.read_file(_KIND, cache.key(key, index, name), folder.path / name)
		for index, folder in enumerate(files)
		for name in names[index]
	)
	return Built(files, settings, cached=True) if whole else None


def _partition_for_fallback(model: Model, plan: Plan, profiles: Sequence[Profile]) -> tuple[Plan, list[Part]]:
	"""The parts, or none if TensorRT takes the whole graph, and the plan that they follow."""
	parts, outside = partition(lower_typed(model, plan), profiles)
	# ONNX Runtime would compute 16-bit nodes in fp32 anyway, or not at all.
	widened = {name: "fp32" for name in outside if plan.formats.get(name) in ("fp16", "bf16")}
	if widened:
		plan = plan.with_formats(widened)
		parts, outside = partition(lower_typed(model, plan), profiles)
	nothing_left = not any(part.in_tensorrt for part in parts)
	if nothing_left and model.operators.keys() & effective.PRODUCTS:
		raise BuildError(
			"No part of this graph can run in TensorRT: it rejects the nodes, or cannot know the "
			"sizes of their inputs. Use an ort variant, which is what the fallback would run."
		)
	return plan, parts if outside else []


def build_part(part: Part, variant: Variant, progress: Progress) -> Scratch:
	if not part.in_tensorrt:
		return stored_graph(part.graph)
	plan, files = build_plan(part.graph, variant, part.profiles, progress), Scratch()
	with atomic_write(files.path / PLAN_FILE) as partial:
		partial.write_bytes(plan)
	return files


def describe(
	arithmetic: effective.Arithmetic,
	variant: Variant,
	profiles: Sequence[Profile],
	source: ir.Model,
	parts: Sequence[Part],
) -> dict[str, Any]:
	summary, notes = arithmetic.summary, arithmetic.notes
	if variant.on_network is not None:
		notes += ("A hook had the network before the build, and may have changed it.",)
	names = {node.name for node in source.graph}
	outside = [
		node
		for part in parts
		for node in part.graph.graph
		if not part.in_tensorrt and node.name in names and node.op_type != "Constant"
	]
	if outside:
		summary += f"; {len(outside)} of {len(names)} nodes in ONNX Runtime"
		notes += (
			f"ONNX Runtime runs {refusals.name_nodes(outside)} on the CPU, and TensorRT runs the "
			f"other {len(names) - len(outside)} nodes. Times include the copies between them.",
		)
	return {
		"arithmetic": arithmetic._replace(summary=summary, notes=notes),
		"outputs": [spec_to_json(spec) for spec in graph_specs(source.graph.outputs)],
		"profiles": [profile.to_dict() for profile in profiles],
		"parts": [
			{
				"in_tensorrt": part.in_tensorrt,
				"inputs": [spec_to_json(spec) for spec in graph_specs(part.graph.graph.inputs)],
				"outputs": [spec_to_json(spec) for spec in graph_specs(part.graph.graph.outputs)],
			}
			for part in parts
			if outside
		],
	}
