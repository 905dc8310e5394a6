"""From an ONNX graph to a serialized plan. TensorRT-RTX does this with no GPU."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import onnx_ir as ir

from workbench.data import Profile
from workbench.engines.session import GRAPH_FILE, stored_graph
from workbench.engines.variant import Variant
from workbench.errors import BuildError
from workbench.progress import Progress, ignore

from . import cards, library, refusals
from .caches import KernelCache

PLAN_FILE = "engine.plan"


class Parsed(NamedTuple):
	builder: Any
	network: Any
	#: Why TensorRT rejects a node, by the node's name; under "" if it names none.
	rejected: dict[str, str]
	owners: object  # the parser and its files hold the network's weights


def parse(graph: ir.Model) -> Parsed:
	lib = library.load()
	trt = lib.trt
	lib.take_errors()
	try:
		builder = trt.Builder(lib.logger)
	except TypeError as error:  # how the bindings report a null pointer
		raise BuildError(f"{lib.name} cannot start. {lib.take_errors()}") from error
	# The flag's value differs between releases, and one day it may go.
	strong = getattr(trt.NetworkDefinitionCreationFlag, "STRONGLY_TYPED", None)
	network = builder.create_network(0 if strong is None else 1 << int(strong))
	parser = trt.OnnxParser(network, lib.logger)
	files = stored_graph(graph)
	rejected: dict[str, str] = {}
	if not parser.parse_from_file(str(files.path / GRAPH_FILE)):
		for fault in map(parser.get_error, range(parser.num_errors)):
			rejected.setdefault(fault.node_name(), " ".join(fault.desc().split()))
		rejected = rejected or {"": lib.take_errors()}
	return Parsed(builder, network, rejected, (parser, files))


def build_plan(graph: ir.Model, variant: Variant, profiles: Sequence[Profile], progress: Progress = ignore) -> bytes:
	lib = library.load()
	progress("parsing", None)
	parsed = parse(graph)
	if parsed.rejected:
		raise BuildError(refusals.explain_rejection(graph, variant, parsed.rejected))
	if reason := refusals.foresee(graph, variant):
		raise BuildError(reason)
	if variant.on_network is not None:
		variant.on_network(parsed.network)
	config = _configure(parsed, variant, profiles)
	monitor = config.progress_monitor = _monitor(lib.trt, progress)
	timings = None if lib.compiles_at_run_time else KernelCache(variant.cache_file, "timings")
	timing_cache: Any = timings and timings.load(lambda content: _set_timing_cache(config, content))
	progress("building", None)
	lib.take_errors()
	plan = parsed.builder.build_serialized_network(parsed.network, config)
	if monitor.stopped_by is not None:
		raise monitor.stopped_by
	if plan is None:
		raise BuildError(refusals.explain_failure(graph, variant, lib.take_errors()))
	if timings is not None:
		timings.store(timing_cache.serialize())
	return bytes(plan)


def _configure(parsed: Parsed, variant: Variant, profiles: Sequence[Profile]) -> Any:
	trt = library.load().trt
	config = parsed.builder.create_builder_config()
	config.profiling_verbosity = trt.ProfilingVerbosity.DETAILED  # names each layer's ONNX nodes
	# Left to itself, TensorRT-RTX builds for every card but Turing, and fails only on loading.
	if (gpu := cards.gpu_of(variant)) and (kind := cards.listed_as(gpu)) is not None:
		config.num_compute_capabilities = 1
		config.set_compute_capability(kind, 0)
	if variant.precision == "tf32":
		config.set_flag(trt.BuilderFlag.TF32)
	else:
		config.clear_flag(trt.BuilderFlag.TF32)
	if variant.workspace is not None:
		config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, variant.workspace)
	if variant.optimization_level is not None:
		config.builder_optimization_level = variant.optimization_level
	inputs = map(parsed.network.get_input, range(parsed.network.num_inputs))
	varying = [tensor for tensor in inputs if tensor.is_shape_tensor or -1 in tensor.shape]
	if varying and not profiles:
		profiles = [Profile({})]  # so that the first input without a range is named
	for profile in profiles:
		native = parsed.builder.create_optimization_profile()
		for tensor in varying:
			_set_range(native, tensor, profile)
		if config.add_optimization_profile(native) < 0:
			raise BuildError(f"TensorRT refuses {profile!r}. {library.load().take_errors()}")
	return config


def _set_range(native: Any, tensor: Any, profile: Profile) -> None:
	what = "values" if tensor.is_shape_tensor else "shapes"
	if tensor.name not in profile.ranges:
		raise BuildError(
			f"TensorRT needs the range of {what} that input {tensor.name!r} will take. "
			f"Pass profiles=[wb.Profile({{{tensor.name!r}: (min, opt, max)}})]."
		)
	ranges = [list(extent) for extent in profile.ranges[tensor.name]]
	try:
		(native.set_shape_input if tensor.is_shape_tensor else native.set_shape)(tensor.name, *ranges)
	except (ValueError, RuntimeError) as error:
		raise BuildError(f"TensorRT refuses the {what} {ranges} for {tensor.name!r}.") from error


def _set_timing_cache(config: Any, content: bytes) -> Any:
	timing_cache = config.create_timing_cache(content)
	accepted = timing_cache is not None and config.set_timing_cache(timing_cache, False)
	return timing_cache if accepted else None


def _monitor(trt: Any, progress: Progress) -> Any:
	class Monitor(trt.IProgressMonitor):
		"""Reports the outermost phase. An exception cannot cross the builder, so it is held."""

		def __init__(self) -> None:
			super().__init__()
			self.stopped_by: BaseException | None = None
			self._outermost, self._steps, self._done = "", 1, 0

		def phase_start(self, phase: str, parent: str | None, steps: int) -> None:
			if parent is None:
				self._outermost, self._steps, self._done = phase, max(steps, 1), 0

		def step_complete(self, phase: str, step: int) -> bool:
			if phase == self._outermost:
				self._done = step + 1
			try:
				if self.stopped_by is None:
					progress("building", min(self._done / self._steps, 1.0))
			except BaseException as error:
				self.stopped_by = error
			return self.stopped_by is None

		def phase_finish(self, phase: str) -> None:
			pass

	return Monitor()
