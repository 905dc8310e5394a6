"""A TensorRT plan, loaded on a GPU."""

import statistics
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from workbench import cache
from workbench.data import Profile
from workbench.engines.backend import Layer, Route, Values
from workbench.engines.cuda.replay import Work
from workbench.engines.cuda.runner import CudaRunner
from workbench.engines.values import as_tensor, torch_dtype
from workbench.errors import EngineError
from workbench.files import PathLike, Scratch
from workbench.models import TensorSpec

from . import library
from .builder import PLAN_FILE
from .caches import KernelCache
from .context import Context, Port, read_ports
from .inspector import read_layers

_PROFILED_CALLS = 9


class PlanRunner(CudaRunner):
	# Recording costs far more than one call, so a shape must first show that it comes back.
	record_at: int | None = 3
	reads_in_place = True
	_config: Any

	def __init__(
		self,
		files: Scratch,
		device: str,
		outputs: Sequence[TensorSpec] = (),
		cache_file: PathLike | None = None,
		family: str | None = None,
	) -> None:
		"""`outputs` gives the order and the types to return, where the plan's own differ."""
		super().__init__(device)
		self._files = files
		plan = (files.path / PLAN_FILE).read_bytes()
		self.size_bytes = len(plan)
		lib = library.load()
		with self.on_gpu():
			torch.cuda.synchronize()  # makes the CUDA context, which TensorRT expects to find
			lib.take_errors()
			self._runtime = lib.trt.Runtime(lib.logger)
			self._engine = self._runtime.deserialize_cuda_engine(plan)
			if self._engine is None:
				raise EngineError(f"{lib.name} cannot load the plan. {lib.take_errors()}")
			self._configure(family or cache.fingerprint(plan), cache_file)
			# The contexts take turns, so they share one block of working memory.
			size = max(self._engine.device_memory_size_v2, 256)
			self._activations = torch.empty(size, dtype=torch.uint8, device=device)
			self._spare: Context | None = self._new_context()
		in_ports, out_ports = read_ports(self._engine)
		self.host_inputs = self.shape_inputs = frozenset(p.name for p in in_ports if p.on_host)
		self.inputs = tuple(map(_spec, in_ports))
		own = {port.name: _spec(port) for port in out_ports}
		declared = {spec.name: spec for spec in outputs if spec.name in own}
		self.outputs = (*declared.values(), *(own[name] for name in own if name not in declared))
		self._converts = any(spec.dtype != own[spec.name].dtype for spec in self.outputs)
		self.profiles = self._read_profiles(in_ports)
		self._compiled: set[Route | None] = set()
		self._keep_kernels(None)  # a new context has compiled those of the first profile

	def enqueue(self, feeds: Values, route: Route) -> Values:
		context = self._spare_context()
		# Memory is taken on the caller's stream, which owns it. TensorRT runs on another,
		# because on the default stream it makes the host wait.
		stream = self._side_stream.cuda_stream
		self._fetch_kernels(route)
		known = context.bind(feeds, route, stream)
		with self.on_side_stream():
			context.execute(stream)
		outputs = context.collect(known)
		self._keep_kernels(route)
		return {
			spec.name: as_tensor(outputs[spec.name]).to(self._gpu, torch_dtype(spec.dtype)) for spec in self.outputs
		}

	def recordable(self, feeds: Values, route: Route) -> Work | None:
		context, stream = self._spare_context(), self._side_stream.cuda_stream
		self._fetch_kernels(route)
		outputs = context.bind(feeds, route, stream)
		converts = any(
			spec.name not in self.host_inputs and feeds[spec.name].dtype != torch_dtype(spec.dtype)
			for spec in self.inputs
		)
		if self._converts or converts or not context.replayable:
			self.record_at = None
			return None
		# A graph is valid only while its context is left alone, so it takes this one for good.
		self._spare = None
		context.let_go()
		ordered = {spec.name: outputs[spec.name] for spec in self.outputs}

		def work() -> Values:
			context.execute(stream)
			return ordered

		with self.on_side_stream():
			work()
		self._keep_kernels(route)
		return work

	def not_recorded(self) -> None:
		self.record_at = None  # a loop or a branch needs the host part-way through
		library.load().take_errors()

	def layers(self, feeds: Values, route: Route) -> list[Layer]:
		times: dict[str, list[float]] = defaultdict(list)

		class Profiler(library.load().trt.IProfiler):  # type: ignore[misc]
			def report_layer_time(self, layer: str, ms: float) -> None:
				times[layer].append(ms)

		with self.on_gpu():
			self._callers_stream()
			placed = self.place(feeds)
			self.enqueue(placed, route)
			context = self._spare_context()
			try:
				profiler = context.native.profiler = Profiler()
				for _ in range(_PROFILED_CALLS):
					self.enqueue(placed, route)
				self._stream.synchronize()
				inspector = self._engine.create_engine_inspector()
				inspector.execution_context = context.native
				as_json = library.load().trt.LayerInformationFormat.JSON
				information = inspector.get_engine_information(as_json)
				del inspector, profiler
			finally:
				self._spare = None  # a profiler cannot be taken off a context again
		medians = {layer: statistics.median(calls) for layer, calls in times.items()}
		return read_layers(information, medians)

	def plan_bytes(self) -> bytes:
		return (self._files.path / PLAN_FILE).read_bytes()

	def files(self) -> dict[str, Path]:
		return {PLAN_FILE: self._files.path / PLAN_FILE}

	def release(self) -> None:
		# TensorRT's objects must go in this order.
		self._spare = None
		self._config = self._kernels = self._engine = self._runtime = self._activations = None

	def _configure(self, family: str, cache_file: PathLike | None) -> None:
		lib = library.load()
		self._config = self._engine.create_runtime_config()
		self._config.set_execution_context_allocation_strategy(lib.trt.ExecutionContextAllocationStrategy.USER_MANAGED)
		self._kernels = None
		if lib.compiles_at_run_time:
			# By default a new shape runs on slow stand-ins while its own kernels compile.
			eager = lib.trt.DynamicShapesKernelSpecializationStrategy.EAGER
			self._config.dynamic_shapes_kernel_specialization_strategy = eager
			self._kernel_store = KernelCache(cache_file, family)
			self._kernels = self._kernel_store.load(self._open_runtime_cache)
			self._config.set_runtime_cache(self._kernels)

	def _open_runtime_cache(self, content: bytes) -> Any:
		kernels = self._config.create_runtime_cache()
		return kernels if not content or kernels.deserialize(content) else None

	def _fetch_kernels(self, route: Route | None) -> None:
		if self._kernels is not None and route not in self._compiled:
			self._kernel_store.refresh(self._kernels)

	def _keep_kernels(self, route: Route | None) -> None:
		if self._kernels is not None and route not in self._compiled:
			self._compiled.add(route)
			self._kernel_store.merge(self._kernels)

	def _new_context(self) -> Context:
		return Context(self._engine, self._config, self._activations)

	def _spare_context(self) -> Context:
		if self._spare is None:
			self._spare = self._new_context()
		return self._spare

	def _read_profiles(self, inputs: Sequence[Port]) -> tuple[Profile, ...]:
		def ranges(port: Port, index: int) -> tuple[tuple[int, ...], ...]:
			if port.on_host:
				return tuple(map(tuple, self._engine.get_tensor_profile_values(index, port.name)))
			return tuple(map(tuple, self._engine.get_tensor_profile_shape(port.name, index)))

		varying = [port for port in inputs if port.on_host or -1 in port.shape]
		return tuple(
			Profile({port.name: ranges(port, index) for port in varying})
			for index in range(self._engine.num_optimization_profiles if varying else 0)
		)


def _spec(port: Port) -> TensorSpec:
	shape = (size if size >= 0 else f"{port.name}_{axis}" for axis, size in enumerate(port.shape))
	return TensorSpec(port.name, np.dtype(port.dtype), tuple(shape))
