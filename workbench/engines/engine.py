"""The engine that users hold, whichever back end runs it."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from workbench.data import Profile
from workbench.errors import EngineError
from workbench.files import PathLike, atomic_write
from workbench.models import CallSignature, TensorSpec

from . import saved
from .backend import Destination, Launch, Layer, Runner, Values, wall_times
from .routing import Course, Router
from .values import as_array, concatenate, is_tensor

if TYPE_CHECKING:
	import pandas as pd


@dataclass(frozen=True)
class EngineInfo:
	"""What really runs."""

	backend: str
	device: str
	effective: str
	notes: tuple[str, ...]
	size_bytes: int
	build_s: float
	timed: bool  # False for a simulation, whose speed means nothing
	cached: bool  # True if `build_s` is the time taken to load an earlier build


@dataclass(frozen=True)
class Interface:
	"""What an engine takes and gives, and what it knows of its source."""

	inputs: Sequence[TensorSpec]
	outputs: Sequence[TensorSpec]
	profiles: Sequence[Profile] = ()
	signature: CallSignature | None = None
	shape_inputs: frozenset[str] = frozenset()
	batch_inputs: Sequence[str] = ()
	why_not_sliced: Callable[[], str | None] = lambda: None
	example: Callable[[], Values] | None = None


class Engine:
	"""A built model. Call it like its source, or by input name with `run`.

	NumPy arrays give arrays, CPU tensors give CPU tensors, and any CUDA input gives CUDA tensors.
	Threads may share an engine: their calls take turns.
	"""

	def __init__(self, backend: str, runner: Runner, interface: Interface, build_s: float) -> None:
		self.inputs = tuple(interface.inputs)
		self.outputs = tuple(runner.outputs or interface.outputs)
		self.profiles = tuple(runner.profiles or interface.profiles)
		self.info = EngineInfo(
			backend=backend,
			device=runner.device,
			effective=runner.effective,
			notes=runner.notes,
			size_bytes=runner.size_bytes,
			build_s=build_s,
			timed=runner.timed,
			cached=runner.cached,
		)
		self._runner: Runner | None = runner
		takes, gives = ([spec.name for spec in specs] for specs in (self.inputs, self.outputs))
		as_declared = gives == [spec.name for spec in interface.outputs]  # a hook may change them
		self._signature = (as_declared and interface.signature) or CallSignature.flat(takes, gives)
		trees = self._signature.parameters.values()
		flat = all(tree["kind"] == "tensor" for tree in trees)
		self._by_position = [tree["name"] for tree in trees] if flat else []
		self._shape_inputs = runner.shape_inputs | interface.shape_inputs
		self._example = interface.example
		self._why_not_sliced = cache(interface.why_not_sliced)
		self._batch_inputs = tuple(interface.batch_inputs)
		self._router = Router(self.inputs, self.profiles, self._shape_inputs, self._batch_inputs, self._why_not_sliced)
		self._lock = threading.RLock()
		self._repeats: dict[object, Callable[[], Values]] = {}
		# Held here, because they hold GPU memory that must go when the engine closes.
		self._launches: WeakKeyDictionary[Timer, Launch] = WeakKeyDictionary()
		self._sliced_ms: float | None = None

	def __call__(self, *args: Any, **kwargs: Any) -> Any:
		if kwargs or len(args) != len(self._by_position) or not all(map(is_tensor, args)):
			return self._signature.pack(self.run(self._signature.bind(args, kwargs)))
		# The GPU idles until the launch, so tensors like ones already checked go straight there.
		key = tuple([(one.data_ptr(), one.shape, one.stride(), one.dtype) for one in args])
		with self._lock:
			if repeat := self._repeats.get(key):
				outputs, self._sliced_ms = repeat(), None
			else:
				outputs = self.run(dict(zip(self._by_position, args, strict=True)))
				if self._sliced_ms is None and (repeat := self._open_runner().repeater()):
					self._repeats[key] = repeat
		return self._signature.pack(outputs)

	def run(
		self,
		feeds: Mapping[str, Any],
		*,
		profile: int | str | None = None,
		keep_on_gpu: bool = False,
	) -> Values:
		"""Return the outputs by name, in the graph's order.

		`profile` is a name or a position; by default the nearest one that fits is used.
		`keep_on_gpu` gives CUDA tensors even where the inputs are on the host.
		"""
		values, course = self._router.route(feeds, profile)
		if keep_on_gpu and self.info.device == "cpu":
			raise EngineError("keep_on_gpu needs an engine on a GPU, and this one is on the CPU.")
		destination = "cuda" if keep_on_gpu else course.destination
		with self._lock:
			runner = self._open_runner()
			self._sliced_ms = None
			try:
				if course.slices is None:
					return runner.run(values, course.route, destination)
				return self._run_in_slices(values, course, destination)
			except EngineError as error:
				raise EngineError(f"{error} (Input {self._router.describe(values)}.)") from error

	@property
	def last_ms(self) -> float | None:
		"""The last call's time on the device, or None before the first call."""
		with self._lock:
			return self._sliced_ms or self._open_runner().last_ms

	def timer(self, feeds: Mapping[str, Any]) -> Timer:
		if not self.info.timed:
			raise EngineError("A simulated engine has no latency: its speed is not the format's.")
		return Timer(self, feeds)

	def layers(self, feeds: Mapping[str, Any] | None = None) -> pd.DataFrame:
		"""The layers that really run, with the time of each and the ONNX nodes inside it."""
		import pandas as pd

		if feeds is None:
			if self._example is None:
				raise EngineError("A loaded engine has no inputs of its own: call layers(feeds).")
			feeds = self._example()
		values, course = self._router.route(feeds, None)
		values = course.slices.cut(values, 0) if course.slices else values
		with self._lock:
			layers = self._open_runner().layers(values, course.route)
		return pd.DataFrame(layers, columns=list(Layer._fields))

	def save(self, path: PathLike, *, origin: Mapping[str, Any] | None = None) -> None:
		"""Write one file that `load_engine` opens. `origin` is JSON data to keep in it."""
		refusal = self._why_not_sliced() if self.profiles and self._batch_inputs else None
		header = saved.Header(
			self.info.backend,
			self.info.device,
			self.inputs,
			self.outputs,
			self.profiles,
			self._signature,
			self._shape_inputs,
			self._batch_inputs,
			refusal,
		)
		with self._lock:
			saved.write(path, header, self._open_runner(), origin)

	def save_plan(self, path: PathLike) -> None:
		"""Write the bare TensorRT plan, for any program that uses the same TensorRT."""
		with self._lock, atomic_write(path) as partial:
			partial.write_bytes(self._open_runner().plan_bytes())

	def as_module(self) -> Any:
		"""Wrap the engine as a `torch.nn.Module`, to take the place of a submodule."""
		from .pytorch.wrapper import EngineModule

		return EngineModule(self)

	def close(self) -> None:
		"""Free the engine's memory. Results that it has returned stay valid."""
		with self._lock:
			runner, self._runner = self._runner, None
			self._repeats.clear()
			self._launches.clear()
			if runner is not None:
				runner.close()

	def __enter__(self) -> Engine:
		return self

	def __exit__(self, *exception: object) -> None:
		self.close()

	def __repr__(self) -> str:
		takes, gives = (", ".join(map(repr, specs)) for specs in (self.inputs, self.outputs))
		info = self.info
		return f"<Engine {info.backend} on {info.device}, {info.effective}: {takes} -> {gives}>"

	def _open_runner(self) -> Runner:
		if self._runner is None:
			raise EngineError("The engine is closed. Build or load it again.")
		return self._runner

	def _run_in_slices(self, feeds: Values, course: Course, destination: Destination) -> Values:
		runner, slices = self._open_runner(), course.slices
		assert slices is not None
		parts, done, total_ms = [], 0, 0.0
		for start in slices.starts():
			outputs = runner.run(slices.cut(feeds, start), course.route, destination)
			parts.append({name: value[done - start :] for name, value in outputs.items()})
			done = start + slices.size
			total_ms += runner.last_ms or 0
		self._sliced_ms = total_ms
		return {name: concatenate([part[name] for part in parts]) for name in parts[0]}


class Timer:
	"""Times one engine on one set of inputs. Making it compiles the kernels for their shapes."""

	def __init__(self, engine: Engine, feeds: Mapping[str, Any]) -> None:
		values, course = engine._router.route(feeds, None)
		self._engine = engine
		self._feeds = {name: as_array(value) for name, value in values.items()}
		slices = course.slices
		self._calls = len(slices.starts()) if slices else 1
		first = slices.cut(self._feeds, 0) if slices else self._feeds
		with engine._lock:
			engine._launches[self] = engine._open_runner().launcher(first, course.route)
		#: True if the GPU was last seen waiting for the host to start its kernels.
		self.launch_bound = False

	def device(self, count: int) -> list[float]:
		"""The ms that each of `count` calls takes with its inputs already on the device."""
		calls = self._calls
		with self._engine._lock:
			runner = self._engine._open_runner()
			times, self.launch_bound = runner.measure(self._engine._launches[self], count * calls)
		return [sum(times[start : start + calls]) for start in range(0, len(times), calls)]

	def end_to_end(self, count: int) -> list[float]:
		"""The ms that each of `count` calls takes from NumPy inputs to NumPy outputs."""
		return wall_times(lambda: self._engine.run(self._feeds), count)
