"""The `trt` back end."""

import shutil
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx_ir as ir

from workbench import cache
from workbench.data import Profile
from workbench.engines import effective, machine
from workbench.engines.backend import PLAN_OPTIONS, Backend, Request, Runner
from workbench.engines.saved import spec_from_json
from workbench.engines.session_runners import OptimisedRunner
from workbench.engines.variant import Variant
from workbench.errors import UnavailableError
from workbench.files import PathLike, Scratch, atomic_write
from workbench.models import Model
from workbench.precision import Target
from workbench.precision.schemes import DYNAMIC
from workbench.progress import ignore

from . import cards, kernel_trace, library
from .builder import PLAN_FILE
from .chain import Chain, Link
from .partition import Part, partition
from .parts import Built, build_part, build_parts, describe
from .plugins import load_plugins
from .target import TensorRTTarget, WithoutInt8Convolutions


class TensorRT(Backend):
	name = "trt"
	aliases = ("tensorrt", "tensorrt-rtx", "tensorrt_rtx")
	options = (
		*(*PLAN_OPTIONS, "accumulate", "fallback"),
		*("workspace", "optimization_level", "cache_file", "on_network", "plugins"),
	)
	traces_kernels = True

	def default_device(self) -> str:
		return "cuda"

	def library(self) -> str:
		try:
			return library.load().name
		except UnavailableError:
			return "no TensorRT"

	def why_unavailable(self, variant: Variant, model: Model | None) -> str | None:
		if self.device(variant) == "cpu":
			return f"TensorRT runs only on an NVIDIA GPU. Use sim:{variant.precision} to see its error on the CPU."
		for name in variant.recipe.formats.intersection(DYNAMIC):
			return f"TensorRT takes no range from a whole input in each call. Use ort:{name}."
		for precision in (variant.precision, *variant.recipe.formats, variant.recipe.base):
			if reason := machine.why_no_gpu(self.device(variant), precision):
				return reason
		gpu = cards.gpu_of(variant)
		assert gpu is not None
		try:
			return cards.why_not_on(gpu, variant, model) or machine.why_no_cuda_torch()
		except UnavailableError as error:
			return str(error)

	def likely_refuses(self, variant: Variant, model: Model) -> bool:
		count = model.operators
		mostly_convolves = count["Conv"] > count["Gemm"] + count["MatMul"]
		lacking = isinstance(self.target(variant), WithoutInt8Convolutions)
		return variant.precision == "int8" and mostly_convolves and lacking

	def target(self, variant: Variant) -> Target:
		try:
			lacking = cards.lacks_int8_convolutions(cards.gpu_of(variant))
		except UnavailableError:  # a graph can be exported for a TensorRT that is elsewhere
			lacking = None
		return WithoutInt8Convolutions(lacking) if lacking else TensorRTTarget()

	def builds_ahead(self) -> bool:
		# Standard TensorRT picks its kernels by timing them, which needs a quiet GPU.
		return library.load().compiles_at_run_time

	def trace_layers(self, time_calls: Callable[[int], object], kinds: Mapping[str, str]) -> list[dict[str, float]]:
		calls = kernel_trace.traced_calls(time_calls)
		return list(filter(None, (kernel_trace.layer_times(kinds, call) for call in calls)))

	def build(self, request: Request) -> Runner:
		variant = request.variant
		with _current_gpu(self.device(variant)):
			built = build_parts(request)
		request.progress("loading", None)
		return _load(built, self.device(variant), variant.cache_file)

	def build_graph(self, graph: ir.Model, variant: Variant, profiles: Sequence[Profile]) -> Runner:
		load_plugins(variant.plugins)
		parts = partition(graph, profiles)[0] if variant.fallback else []
		parts = parts or [Part(graph, True, tuple(profiles))]
		with _current_gpu(self.device(variant)):
			files = [build_part(part, variant, ignore) for part in parts]
		settings = describe(effective.of_graph(graph), variant, profiles, graph, parts)
		return _load(Built(files, settings), self.device(variant), variant.cache_file)

	def read(self, files: Scratch, settings: dict[str, Any], device: str) -> Runner:
		self._require(device)
		if not settings["parts"]:
			return _load(Built([files], settings), device)
		parts = [Scratch() for _ in settings["parts"]]
		for index, part in enumerate(parts):
			for file in files.path.glob(f"{index}-*"):
				file.rename(part.path / file.name.partition("-")[2])
		return _load(Built(parts, settings), device)

	def read_plan(self, path: Path, device: str) -> Runner:
		"""Load a bare plan, of which nothing is known but what TensorRT can say."""
		self._require(device)
		files = Scratch()
		with atomic_write(files.path / PLAN_FILE) as partial:
			shutil.copyfile(path, partial)
		arithmetic = effective.Arithmetic("as built elsewhere", (), (), False)
		settings = {"arithmetic": arithmetic, "outputs": [], "profiles": [], "parts": []}
		return _load(Built([files], settings), device)

	def _require(self, device: str) -> None:
		if reason := self.why_unavailable(Variant(self.name, "fp32", device=device), None):
			raise UnavailableError(reason)


def _load(built: Built, device: str, cache_file: PathLike | None = None) -> Runner:
	from .runner import PlanRunner  # loads PyTorch

	settings = built.settings
	arithmetic = effective.Arithmetic.from_json(settings["arithmetic"])
	outputs = [spec_from_json(spec) for spec in settings["outputs"]]
	runner: Runner
	if settings["parts"]:
		links = []
		for files, part in zip(built.parts, settings["parts"], strict=True):
			if part["in_tensorrt"]:
				own = [spec_from_json(spec) for spec in part["outputs"]]
				runner = PlanRunner(files, device, own, cache_file)
			else:
				runner = OptimisedRunner(files, arithmetic._replace(formats=()), "cpu")
			links.append(Link(runner, [spec_from_json(spec) for spec in part["inputs"]]))
		runner = Chain(links, [spec.name for spec in outputs], device)
	else:
		# Loading compiles the first profile. Another process may be at it, or at a later one.
		family = built.family or built.parts[0].path
		keys = [cache.key(family, profile) for profile in settings["profiles"] or [None]]
		for key in keys[1:]:
			with cache.one_at_a_time("kernels", key, lambda: None):
				pass
		with cache.one_at_a_time("kernels", keys[0], lambda: None):
			runner = PlanRunner(built.parts[0], device, outputs, cache_file, built.family)
	runner.profiles = tuple(map(Profile.from_dict, settings["profiles"])) or runner.profiles
	runner.effective, runner.notes = what_really_runs(arithmetic, machine.gpu_at(device))
	runner.settings, runner.cached = settings, built.cached
	return runner


def what_really_runs(arithmetic: effective.Arithmetic, gpu: machine.Gpu | None) -> tuple[str, tuple[str, ...]]:
	summary, notes, formats, fp32_products = arithmetic
	lib = library.load()
	if "tf32" in formats:
		return effective.with_tf32_allowed(arithmetic)
	has_tf32 = gpu is not None and gpu.supports("tf32")
	if fp32_products and has_tf32 and lib.compiles_at_run_time and not lib.tf32_switched_off:
		note = (
			"TensorRT-RTX computes fp32 convolutions and matrix products in TF32, unless Python "
			f"starts with {effective.TF32_SWITCH}=0."
		)
		really = "tf32" if summary == "fp32" else f"{summary}, fp32 products in tf32"
		return really, (*notes, note)
	return summary, notes


def _current_gpu(device: str) -> Any:
	"""TensorRT builds for whichever GPU is current."""
	import torch

	return torch.cuda.device(device)
