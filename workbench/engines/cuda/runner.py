"""Running on the caller's CUDA stream, through a CUDA graph once a shape has come back."""

import time
from abc import abstractmethod
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import pairwise

import torch

from workbench.engines.backend import Destination, Launch, Route, Runner, Values
from workbench.engines.values import as_tensor, deliver
from workbench.errors import EngineError

from .replay import Replay, Work, can_capture, new_marks

# Each graph keeps its own inputs and outputs, so only so many shapes get one.
_MOST_GRAPHS = 16
_MOST_GRAPH_BYTES = 2**28
# A loop's inputs tend to come back at the same GPU addresses. A graph that reads them there
# saves a copy, and is worth making after this many calls, for this many sets of addresses.
_IN_PLACE_AT = 16
_MOST_IN_PLACE = 4
_MOST_COUNTED = 4096
ALIGNMENT = 256
# Launching is the bottleneck when it takes this share of the time that the GPU reports.
_LAUNCH_BOUND_SHARE = 0.8


class CudaRunner(Runner):
	#: The call with a given shape at which its graph is recorded; None never records.
	record_at: int | None = None
	#: True if `recordable`'s work neither changes its inputs nor holds on to them.
	reads_in_place = False
	#: Inputs that the library reads from host memory.
	host_inputs: frozenset[str] = frozenset()

	def __init__(self, device: str) -> None:
		self.device = device
		self._gpu = torch.device(device)
		self._index = self._gpu.index
		self._stream = torch.cuda.current_stream(self._index)
		self._side_stream = torch.cuda.Stream(self._index, priority=-1)  # apart from users' streams
		self._marks = new_marks(external=False)
		self._last_marks: list[torch.cuda.Event] | None = None
		self._repeatable: Replay | None = None
		self._replays: dict[Route, Replay] = {}
		self._in_place: dict[tuple[object, ...], Replay] = {}
		self._calls: Counter[object] = Counter()
		self._pool = torch.cuda.graph_pool_handle()

	@abstractmethod
	def enqueue(self, feeds: Values, route: Route) -> Values:
		"""Start a call on the current stream, with inputs that are where the library wants them."""

	@abstractmethod
	def recordable(self, feeds: Values, route: Route) -> Work | None:
		"""The same call, on buffers that stay where they are; None if it cannot be a graph."""

	def not_recorded(self) -> None:
		"""Called when `recordable`'s work turns out to wait for the GPU part-way."""

	def run(self, feeds: Values, route: Route, destination: Destination) -> Values:
		self._callers_stream()
		self._repeatable = None
		replay = self._replays.get(route)
		if replay is None:
			return self._run_unrecorded(feeds, route, destination)
		if destination == "cuda" and self.reads_in_place:
			replay = self._replay_in_place(feeds, route) or replay
			self._repeatable = None if replay.inputs or self.shape_inputs else replay
		self._fill(replay, feeds)
		return self._launch(replay, destination)

	def repeater(self) -> Work | None:
		return partial(self._launch, self._repeatable, "cuda") if self._repeatable else None

	@property
	def last_ms(self) -> float | None:
		if self._last_marks is None:
			return None
		start, end = self._last_marks
		end.synchronize()
		return start.elapsed_time(end)

	def launcher(self, feeds: Values, route: Route) -> Launch:
		stream = self._callers_stream()
		if self.record_at is not None and route not in self._replays:
			self._keep_recording(feeds, route)
		if route in self._replays:
			self._fill(self._replays[route], feeds)
			stream.synchronize()
			return lambda: self._replays[route].graph.replay()
		placed = self.place(feeds)

		def launch() -> None:
			self.enqueue(placed, route)

		with self.on_gpu():
			launch()
		return launch

	def measure(self, launch: Launch, count: int) -> tuple[list[float], bool]:
		stream = self._callers_stream()
		marks = [torch.cuda.Event(enable_timing=True) for _ in range(count + 1)]
		with self.on_gpu():
			for mark in marks:  # an event is made when first recorded, which takes time
				mark.record(stream)
			launch()  # untimed: the first timed call then starts on a busy GPU, as the rest do
			marks[0].record(stream)
			host_ms = []
			for mark in marks[1:]:
				began = time.perf_counter()
				launch()
				mark.record(stream)
				host_ms.append((time.perf_counter() - began) * 1e3)
			marks[-1].synchronize()
		times = [before.elapsed_time(after) for before, after in pairwise(marks)]
		# The quickest, because a full launch queue also holds the host up.
		return times, bool(times) and min(host_ms) > _LAUNCH_BOUND_SHARE * min(times)

	def close(self) -> None:
		self._free()
		torch.cuda.empty_cache()

	@abstractmethod
	def release(self) -> None:
		"""Drop whatever holds GPU memory."""

	def __del__(self) -> None:
		with suppress(Exception):  # it may be half made, or Python may be shutting down
			self._free()

	def place(self, feeds: Values) -> Values:
		return {
			name: value if name in self.host_inputs else as_tensor(value).to(self._gpu) for name, value in feeds.items()
		}

	@contextmanager
	def on_gpu(self) -> Iterator[None]:
		try:
			with torch.cuda.device(self._index):
				yield
		except torch.OutOfMemoryError as error:
			raise EngineError(
				f"{self.device} is out of memory. Use a smaller batch or profile, or close other engines."
			) from error

	@contextmanager
	def on_side_stream(self) -> Iterator[None]:
		"""Work on our own stream, in order with the current one, which may be the default."""
		current = torch.cuda.current_stream(self._index)
		self._side_stream.wait_stream(current)
		try:
			with torch.cuda.stream(self._side_stream):
				yield
		finally:
			current.wait_stream(self._side_stream)

	def _launch(self, replay: Replay, destination: Destination) -> Values:
		stream = self._callers_stream()
		if replay.marks:
			replay.graph.replay()
		else:
			self._marks[0].record(stream)
			replay.graph.replay()
			self._marks[1].record(stream)
		self._last_marks = replay.marks or self._marks
		if destination == "cuda":
			return {name: buffer.tensor.clone() for name, buffer in replay.outputs}
		for _, buffer in replay.outputs:
			buffer.start_download()
		stream.synchronize()
		return {name: deliver(buffer.downloaded(), destination) for name, buffer in replay.outputs}

	def _free(self) -> None:
		self._stream.synchronize()  # kernels that are still queued need their memory
		self._replays.clear()
		self._in_place.clear()
		self._repeatable = None
		self.release()

	def _callers_stream(self) -> torch.cuda.Stream:
		# The public way to ask takes 5 µs, which is 1% of a small model's call.
		if torch._C._cuda_getCurrentRawStream(self._index) != self._stream.cuda_stream:
			stream = torch.cuda.current_stream(self._index)
			stream.wait_stream(self._stream)  # the last call may still be using our buffers
			self._stream = stream
		return self._stream

	def _count(self, kind_of_call: object) -> int:
		if len(self._calls) >= _MOST_COUNTED:
			self._calls.clear()
		self._calls[kind_of_call] += 1
		return self._calls[kind_of_call]

	def _replay_in_place(self, feeds: Values, route: Route) -> Replay | None:
		addresses = [
			value.data_ptr() if getattr(value, "is_cuda", False) and value.is_contiguous() else 0
			for value in feeds.values()
		]
		key = (route, *addresses)
		replay = self._in_place.get(key)
		if replay or len(self._in_place) >= _MOST_IN_PLACE or self._count(key) != _IN_PLACE_AT:
			return replay
		usable = {
			name
			for (name, value), address in zip(feeds.items(), addresses, strict=True)
			if address and address % ALIGNMENT == 0 and value.device == self._gpu
		}
		if usable and (replay := self._record(feeds, route, usable)):
			self._in_place[key] = replay
		return replay

	def _fill(self, replay: Replay, feeds: Values) -> None:
		for name, buffer in replay.inputs:
			value = feeds[name]
			if getattr(value, "is_cuda", False):
				buffer.tensor.copy_(value)
			else:
				if self._last_marks:  # that call may still be reading the pinned memory
					self._last_marks[1].synchronize()
				buffer.upload(value)

	def _run_unrecorded(self, feeds: Values, route: Route, destination: Destination) -> Values:
		calls = self._count(route)
		with self.on_gpu():
			placed = self.place(feeds)
			self._marks[0].record(self._stream)
			outputs = self.enqueue(placed, route)
			self._marks[1].record(self._stream)
		self._last_marks = self._marks
		if calls == self.record_at and len(self._replays) < _MOST_GRAPHS:
			size = sum(value.nbytes for value in (*placed.values(), *outputs.values()))
			if size <= _MOST_GRAPH_BYTES:
				self._keep_recording(placed, route)
		return {name: deliver(value, destination) for name, value in outputs.items()}

	def _keep_recording(self, feeds: Values, route: Route) -> None:
		if replay := self._record(feeds, route, ()):
			self._replays[route] = replay

	def _record(self, feeds: Values, route: Route, in_place: Collection[str]) -> Replay | None:
		# Tensors made in inference mode could not be written to outside it.
		with self.on_gpu(), torch.inference_mode(False):
			buffers = {
				name: tensor.clone(memory_format=torch.contiguous_format)
				for name, tensor in self.place(feeds).items()
				if name not in self.host_inputs and name not in in_place
			}
			work = self.recordable(feeds | buffers, route)
			if work is None:
				return None
			with self.on_side_stream():
				work()  # libraries set themselves up in the first call on a stream
				self._side_stream.synchronize()
				if can_capture(work, self._side_stream):
					return Replay(work, buffers, self._pool, times_itself=bool(in_place))
		self.not_recorded()
		return None
