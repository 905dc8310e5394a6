"""Building several variants at once, in extra workers that leave their work in the disk cache.

An extra worker takes a variant only once it has started up, and until then the job's own worker
may take it. So a small model, whose builds are over by that time, never waits for one.
"""

import queue
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, Self

from workbench import cache, engines
from workbench.data import Profile
from workbench.engines import Variant, machine
from workbench.errors import Cancelled, WorkbenchError
from workbench.evaluation.evaluation import Evaluation
from workbench.models import Arrays, available_memory
from workbench.precision import SCHEMES
from workbench.progress import Progress

from . import build_times, tasks
from .workers import Environment, Worker, WorkerPool

#: A build keeps about one core busy, and leaves another to calibration and the job's own worker.
_CORES_A_BUILD = 2
#: What a worker holds at most: its libraries, and so many copies of the weights.
_HOST_BYTES, _HOST_COPIES = 2 * 2**30, 8
_GPU_BYTES, _GPU_COPIES = 2**30, 4
#: The kernels of a smaller model are compiled before another worker has started.
_SLOW_KERNELS_BYTES = 2**26
_POLL_S = 0.05

_early: queue.SimpleQueue[Worker] = queue.SimpleQueue()


def build_ahead(
	evaluation: Evaluation,
	variants: Sequence[Variant],
	pool: WorkerPool,
	progress: Progress,
	feeds: Sequence[Arrays] = (),
) -> dict[str, WorkbenchError]:
	"""Make later builds of these variants quick, where doing several at once can gain.

	Kernels are compiled for the evaluation's batches and for `feeds`. The result holds the errors
	of those that failed, by name. No extra worker is left when this returns.
	"""
	waiting = list(variants)

	def reporter(name: str) -> Progress:
		return lambda stage, _: progress(f"{name}: {stage}", 1 - len(waiting) / len(variants))

	with Builders(evaluation, variants, pool, reporter, feeds) as builders:
		builders.calibrate()
		while waiting and builders.started:
			variant = builders.next_of(waiting)
			if builders.was_left(variant):
				call = partial(pool.call, engines.worker_environment(variant))
				builders.build(variant, call, reporter(variant.name))
			waiting.remove(variant)
		return builders.failures


def start_early(variants: object) -> None:
	"""While a model is exported, start the extra workers that these variants may then need."""
	listed = variants if isinstance(variants, list | tuple) and len(variants) > 1 else ()
	with suppress(WorkbenchError):  # the variants are checked in earnest later
		ahead = [
			one
			for one in map(engines.parse_variant, listed)
			if not engines.why_unavailable(one) and not engines.worker_environment(one)
			if engines.BACKENDS[one.backend].builds_ahead()
		]
		wanted = sum(3 if one.precision in SCHEMES else 1 for one in ahead)
		room = min(machine.usable_cores() // _CORES_A_BUILD, available_memory() // _HOST_BYTES)
		for _ in range(min(wanted, room - 1)):
			_early.put(Worker({}, ["torch", "onnxscript"]))


@contextmanager
def ending_the_early_on_error() -> Iterator[None]:
	"""For all that comes between `start_early` and the `Builders` that would end them."""
	try:
		yield
	except BaseException:
		_stop_the_early()
		raise


def _stop_the_early() -> None:
	with suppress(queue.Empty):
		while True:
			_early.get_nowait().stop()


def _extra_worker(environment: Environment) -> Worker:
	with suppress(queue.Empty):
		if not environment:
			return _early.get_nowait()
	return Worker(environment, ())


class Builders:
	"""The extra workers of one `with` block. Their progress is reported in the caller's thread."""

	def __init__(
		self,
		evaluation: Evaluation,
		variants: Sequence[Variant],
		pool: WorkerPool,
		reporter: Callable[[str], Progress],
		feeds: Sequence[Arrays] = (),
	) -> None:
		self.failures: dict[str, WorkbenchError] = {}
		self._evaluation, self._pool = evaluation, pool
		self._reporter, self._feeds = reporter, feeds
		self._keys = _worth_building(evaluation, variants)
		# The longest builds go first. Of copies, one is built and the others wait for it.
		wanted = [variant for variant in variants if variant.name in self._keys]
		# Calibrating for int8 serves fp8 too.
		wanted.sort(key=lambda one: (not one.recipe.calibrates, "int8" not in one.recipe.formats))
		self._first_to_calibrate = next((one for one in wanted if one.recipe.calibrates), None)
		# By key: the builds that nobody has taken yet, and what became of the others.
		self._open = {self._keys[variant.name]: variant for variant in wanted}
		self._running: set[str] = set()
		self._taken_back: set[str] = set()
		self._reports: queue.SimpleQueue[tuple[str, str, float | None]] = queue.SimpleQueue()
		self._changed, self._stop = threading.Condition(), threading.Event()
		builds = list(self._open.values())
		duties: list[tuple[Variant, Profile | None]] = [(one, None) for one in builds]
		duties = [*duties[: len(variants) - 1], *_single_profiles(evaluation, builds)]
		self._threads = [
			threading.Thread(target=self._serve, args=(*duty, place), daemon=True)
			for place, duty in enumerate(duties[: max(_room_for(evaluation, wanted), 0)])
		]

	def __enter__(self) -> Self:
		self._pool.while_waiting = self._report
		for thread in self._threads:
			thread.start()
		return self

	def __exit__(self, *error: object) -> None:
		self._pool.while_waiting = None
		self._end()
		_stop_the_early()

	@property
	def started(self) -> bool:
		return bool(self._threads)

	@property
	def busy(self) -> bool:
		return bool(self._running)

	def calibrate(self) -> None:
		"""The longest builds wait for this, and the job's own worker has no need to start up."""
		if self.started and (variant := self._first_to_calibrate):
			try:
				self._pool.call(
					engines.worker_environment(variant),
					*(tasks.calibrate, self._evaluation, variant),
					progress=self._reporter(variant.name),
				)
			except Cancelled:
				raise
			except WorkbenchError as error:  # its build will meet the same fault, and report it
				self.give_way(str(error))

	def give_way(self, fault: str) -> bool:
		"""If the caller ran out of memory, end the extra workers. True if it should try again."""
		if crowded := self.started and _tells_of_memory(fault):
			self._end()
		return crowded

	def next_of(self, waiting: Sequence[Variant]) -> Variant:
		"""Wait for one that no extra worker is on. It is the caller's from then on."""
		while True:
			self._report()
			with self._changed:
				if free := [one for one in waiting if self._keys.get(one.name) not in self._running]:
					left = self._open if self.started else {}
					variant = min(free, key=lambda one: self._keys.get(one.name) in left)
					if self._open.pop(self._keys.get(variant.name, ""), None):
						self._taken_back.add(variant.name)
					break
				self._changed.wait(_POLL_S)
		if self._stop.is_set():
			self._end()
		self._report()
		return variant

	def was_left(self, variant: Variant) -> bool:
		"""Whether it was to be built ahead, and no extra worker got to it."""
		return variant.name in self._taken_back

	def build(self, variant: Variant, call: Callable[..., object], progress: Progress) -> None:
		key = self._keys[variant.name]
		try:
			call(tasks.prebuild, self._evaluation, variant, self._feeds, progress=progress)
		except Cancelled:
			raise
		except WorkbenchError as error:
			if _tells_of_memory(str(error)):  # from here on, builds take turns
				self._stop.set()
			else:
				self.failures |= {name: error for name, own in self._keys.items() if own == key}

	def _end(self) -> None:
		self._stop.set()
		while self._threads:
			self._threads[-1].join()
			self._threads.pop()

	def _report(self) -> None:
		if self._pool.cancelled.is_set():
			raise Cancelled("Cancelled.")
		while not self._reports.empty():
			name, stage, fraction = self._reports.get()
			self._reporter(name)(stage, fraction)

	def _serve(self, first: Variant, profile: Profile | None, place: int) -> None:
		"""One extra worker's life. If it cannot start, the job's own worker does the building."""
		environment = engines.worker_environment(first)
		needed = (place + 2) * (_GPU_BYTES + _GPU_COPIES * self._evaluation.model.size_bytes)
		with suppress(WorkbenchError, OSError):
			worker = _extra_worker(environment)

			def call(function: Callable[..., Any], *args: object, **callbacks: Progress) -> Any:
				return worker.call(function, args, callbacks, self._stop)

			try:
				if call(tasks.start_up, first) < needed:
					return
				if profile:
					call(tasks.compile_kernels, self._evaluation, first, profile)
				while worker.alive and (variant := self._take(environment)):
					self._build_taken(variant, call)
			finally:
				worker.stop()

	def _take(self, environment: Environment) -> Variant | None:
		with self._changed:
			for key, variant in self._open.items():
				if engines.worker_environment(variant) == environment and not self._stop.is_set():
					self._running.add(key)
					return self._open.pop(key)
		return None

	def _build_taken(self, variant: Variant, call: Callable[..., object]) -> None:
		def report(stage: str, fraction: float | None) -> None:
			self._reports.put((variant.name, stage, fraction))

		try:
			self.build(variant, call, report)
		finally:
			report("waiting", 0.0)
			with self._changed:
				self._running.remove(self._keys[variant.name])
				self._changed.notify()


def _tells_of_memory(fault: str) -> bool:
	"""The system, CUDA and TensorRT have only words for running out of it."""
	return "memory" in fault.lower()


def _worth_building(evaluation: Evaluation, variants: Sequence[Variant]) -> dict[str, str]:
	"""By name, the keys of those that the cache lacks, and that it can hold all at once."""
	keys = {
		variant.name: key
		for variant in variants
		if not engines.why_unavailable(variant, evaluation.model)
		and (key := build_times.key(evaluation, variant))
		and build_times.recall(key) is None
	}
	room = cache.room_bytes() // max(evaluation.model.size_bytes, 1) if keys else 0
	return dict(list(keys.items())[:room])


def _single_profiles(evaluation: Evaluation, variants: Sequence[Variant]) -> Iterator[tuple[Variant, Profile]]:
	"""A process builds every profile and then compiles one at a time. Others can get ahead."""
	if evaluation.model.size_bytes < _SLOW_KERNELS_BYTES:
		return
	for at in (1, 0):  # the second would be reached last
		for variant in variants:
			profiles = variant.profiles or evaluation.profiles
			if variant.precision in SCHEMES and not variant.fallback and len(profiles) > 1:
				yield variant, profiles[at]


def _room_for(evaluation: Evaluation, variants: Sequence[Variant]) -> int:
	"""How many extra workers fit beside the job's own."""
	if not variants:
		return 0
	size = evaluation.model.size_bytes
	devices = {engines.BACKENDS[variant.backend].device(variant) for variant in variants}
	fitting = (
		machine.usable_cores() // _CORES_A_BUILD,
		available_memory() // (_HOST_BYTES + _HOST_COPIES * size),
		min(map(machine.gpu_bytes, devices)) // (_GPU_BYTES + _GPU_COPIES * size),
	)
	return min(fitting) - 1
