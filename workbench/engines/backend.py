"""What a back end must provide, and the list of those that do."""

from __future__ import annotations

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from workbench.errors import EngineError, UnavailableError, VariantError, did_you_mean
from workbench.files import Scratch
from workbench.precision import Target
from workbench.progress import Progress

if TYPE_CHECKING:
	import onnx_ir as ir

	from workbench.data import Profile
	from workbench.models import Model, TensorSpec
	from workbench.precision import Plan

	from .variant import Variant

#: NumPy arrays or torch tensors, by name.
Values = dict[str, Any]
#: What a caller gets back: NumPy arrays, CPU tensors or CUDA tensors.
Destination = Literal["numpy", "cpu", "cuda"]
#: Starts one call on inputs that are already in place.
Launch = Callable[[], object]


class Route(NamedTuple):
	"""All that decides which kernels a call runs."""

	profile: int
	extents: tuple[tuple[int, ...], ...]  # each input's shape, or a shape tensor's values


class Layer(NamedTuple):
	layer: str
	type: str
	time_ms: float
	nodes: tuple[str, ...]


@dataclass(frozen=True)
class Request:
	"""What to build. `plan` may calibrate, so it is called only by a back end that needs it."""

	model: Model
	variant: Variant
	plan: Callable[[], Plan]
	profiles: tuple[Profile, ...]
	progress: Progress
	#: The fingerprint of the samples that `plan` calibrates on.
	calibration: str | None = None


class Runner(ABC):
	"""A back end's half of an engine. It gets checked inputs, from one thread at a time."""

	device = "cpu"
	effective = ""
	notes: tuple[str, ...] = ()
	size_bytes = 0
	timed = True
	cached = False
	#: Inputs whose values, not only shapes, decide the route. They arrive as NumPy arrays.
	shape_inputs: frozenset[str] = frozenset()
	#: Set by a runner that cannot leave the ranges that it was built for.
	profiles: tuple[Profile, ...] = ()
	#: Set by a runner that knows its inputs and outputs for itself.
	inputs: tuple[TensorSpec, ...] = ()
	outputs: tuple[TensorSpec, ...] = ()
	#: The JSON data that `Backend.read` needs, beside `files()`.
	settings: Mapping[str, Any] = {}

	@abstractmethod
	def run(self, feeds: Values, route: Route, destination: Destination) -> Values:
		"""Return the outputs in the graph's order, in memory that no later call reuses."""

	@abstractmethod
	def layers(self, feeds: Values, route: Route) -> list[Layer]: ...

	@abstractmethod
	def close(self) -> None: ...

	@property
	@abstractmethod
	def last_ms(self) -> float | None: ...

	def repeater(self) -> Callable[[], Values] | None:
		"""If the last call read all its inputs in place, a way to run on those addresses again."""
		return None

	def launcher(self, feeds: Values, route: Route) -> Launch:
		return lambda: self.run(feeds, route, "numpy")

	def measure(self, launch: Launch, count: int) -> tuple[list[float], bool]:
		"""Time `count` launches in ms, and say whether the device waited for the host."""
		return wall_times(launch, count), False

	def files(self) -> dict[str, Path]:
		"""The files that `Backend.read` needs, by name."""
		raise EngineError(
			"This engine is the source model itself, so it has no form of its own to save. "
			"Build a trt or ort variant to get one."
		)

	def plan_bytes(self) -> bytes:
		raise EngineError("Only an engine that runs wholly in TensorRT has a bare plan. Use engine.save(path).")


class Backend(ABC):
	name: str
	aliases: tuple[str, ...] = ()
	#: The options of a `Variant` that this back end understands, beyond the common ones.
	options: tuple[str, ...] = ()
	#: The format of the nodes that a quantized variant does not quantize.
	rest = "fp16"
	#: Whether it runs the lowered ONNX graph, so that the analyses can simulate and name its nodes.
	has_graph = True
	#: Whether its speed is that of an engine that could be deployed.
	timed = True
	#: Whether `trace_layers` can answer. The tracer then stays loaded in the process.
	traces_kernels = False

	@abstractmethod
	def why_unavailable(self, variant: Variant, model: Model | None) -> str | None: ...

	@abstractmethod
	def library(self) -> str:
		"""The name and version of the library that does the work."""

	@abstractmethod
	def build(self, request: Request) -> Runner: ...

	def likely_refuses(self, variant: Variant, model: Model) -> bool:
		"""True for an available variant that is not worth choosing unasked."""
		return False

	def target(self, variant: Variant) -> Target:
		return Target()

	def builds_ahead(self) -> bool:
		"""True if a build ends in the disk cache, and other work on the device cannot alter it."""
		return False

	def trace_layers(self, time_calls: Callable[[int], object], kinds: Mapping[str, str]) -> list[dict[str, float]]:
		"""Each layer's ms within a few ordinary calls. `kinds` has the layers in their order."""
		return []

	def default_device(self) -> str:
		return "cpu"

	def device(self, variant: Variant) -> str:
		"""Return "cpu" or "cuda:N"."""
		device = variant.device or self.default_device()
		return "cuda:0" if device == "cuda" else device

	def build_graph(self, graph: ir.Model, variant: Variant, profiles: Sequence[Profile]) -> Runner:
		raise UnavailableError(f"The {self.name} back end does not run typed ONNX graphs.")

	def read(self, files: Scratch, settings: dict[str, Any], device: str) -> Runner:
		raise EngineError(f"The {self.name} back end does not load saved engines.")


#: The options of the back ends that build a plan.
PLAN_OPTIONS = ("rest", "calibrator", "smooth", "weights", "block", "version")

#: Every back end, by name.
BACKENDS: dict[str, Backend] = {}


def register(backend: Backend) -> None:
	BACKENDS[backend.name] = backend


def find_backend(text: str) -> Backend:
	spellings = {name: one for one in BACKENDS.values() for name in (one.name, *one.aliases)}
	found = spellings.get(str(text).strip().lower())
	if found is None:
		raise VariantError(
			f"There is no back end {text!r}.{did_you_mean(str(text), spellings)} "
			f"The back ends are {', '.join(BACKENDS)}."
		)
	return found


def wall_times(call: Launch, count: int) -> list[float]:
	times = []
	for _ in range(count):
		start = time.perf_counter()
		call()
		times.append((time.perf_counter() - start) * 1e3)
	return times
