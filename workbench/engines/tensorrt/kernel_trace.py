"""The times of a TensorRT engine's layers, from the GPU's own record of an ordinary call.

TensorRT's profiler starts the layers one by one, with no CUDA graph and no overlap. That adds 2 to
20 µs to each, which at a small batch is more than the layer takes.
"""

import re
import statistics
from collections import defaultdict, deque
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

_CALLS = 5
#: Layers of these kinds order the streams, and start no kernel.
_IDLE_KINDS = ("signal", "wait")
#: A generated kernel and its layer have one name, up to this ending.
_ENDING = re.compile(r"_0x[0-9a-f]+$|_myl\d+_\d+$")
#: A product that is split along its inner axis has a second kernel, which adds up the parts.
_SECOND_HALF = re.compile("split_?k_?reduce", re.IGNORECASE)


class Kernel(NamedTuple):
	name: str
	start_ms: float
	end_ms: float


def traced_calls(time_calls: Callable[[int], object]) -> list[list[Kernel]]:
	"""The kernels of a few calls; none if this machine lets nobody trace them."""
	import torch

	try:
		kinds = [torch.profiler.ProfilerActivity.CUDA]
		with torch.profiler.profile(activities=kinds, acc_events=True) as trace:
			time_calls(_CALLS - 1)  # a timer begins with one call more
	except (RuntimeError, AssertionError):
		return []
	kernels = [
		Kernel(event.name, event.time_range.start / 1e3, event.time_range.end / 1e3)
		for event in trace.events() or ()
		if event.device_type == torch.autograd.DeviceType.CUDA
	]
	kernels.sort(key=lambda kernel: kernel.start_ms)
	size, odd = divmod(len(kernels), _CALLS)
	return [] if odd else [kernels[at * size : (at + 1) * size] for at in range(1, _CALLS)]


def layer_times(kinds: Mapping[str, str], call: Sequence[Kernel]) -> dict[str, float] | None:
	"""`kinds` has the layers in their order. None unless they pair off with the kernels."""
	shares = _shares(call)
	working = [layer for layer, kind in kinds.items() if kind not in _IDLE_KINDS]
	# A library's kernels do not bear their layers' names, and are known by their order alone.
	shared = set(map(_stem, working)) & {_stem(name) for name, _ in shares}
	queues: dict[str | None, deque[str]] = defaultdict(deque)
	for layer in working:
		queues[_stem(layer) if _stem(layer) in shared else None].append(layer)
	times = dict.fromkeys(kinds, 0.0)
	for name, ms in shares:
		if not (queue := queues[_stem(name) if _stem(name) in shared else None]):
			return None
		times[queue.popleft()] = ms
	return None if any(queues.values()) else times


def _shares(call: Sequence[Kernel]) -> list[tuple[str, float]]:
	"""What each kernel adds to the call: the wait before it, and its time beyond the others'."""
	waits, works, busy_until = [], [], call[0].start_ms if call else 0.0
	for _, start, end in call:
		waits.append(max(start - busy_until, 0))
		works.append(max(end - max(start, busy_until), 0))
		busy_until = max(busy_until, end)
	# Tracing itself puts a short pause after every kernel, and a long one after the first.
	usual = statistics.median(waits or [0])
	shares: list[tuple[str, float]] = []
	owed = 0.0
	for at, (kernel, wait, work) in enumerate(zip(call, waits, works, strict=True)):
		owed += work + (max(wait - usual, 0) if at > 1 else 0)
		if kernel.name.startswith("Memset"):  # it clears memory for the next kernel
			continue
		if shares and _SECOND_HALF.search(kernel.name):
			shares[-1] = shares[-1][0], shares[-1][1] + owed
		else:
			shares.append((kernel.name, owed))
		owed = 0.0
	return shares


def _stem(name: str) -> str:
	return _ENDING.sub("", name)
