"""Device times for a library whose own profiler sees only the host."""

import math
import warnings
from bisect import bisect_left
from collections.abc import Callable, Sequence

from torch.profiler import DeviceType, ProfilerActivity, profile


def kernel_times(work: Callable[[], Sequence[range]]) -> list[float]:
	"""`work` returns spans of the host's clock, in ns. Give the ms of the kernels started in each.

	All are NaN if the profiler sees no kernel, as under another profiler.
	"""
	with warnings.catch_warnings():
		warnings.filterwarnings("ignore", ".*Profiler clears events")  # and there is one cycle
		with profile(activities=[ProfilerActivity.CUDA]) as profiler:
			spans = work()
	events = profiler.profiler.kineto_results.events()
	calls = {
		e.correlation_id(): e.start_ns()
		for e in events
		if e.name().startswith("cu") and e.device_type() == DeviceType.CPU
	}
	kernels = sorted(
		(calls[event.correlation_id()], event.duration_ns() / 1e6)
		for event in events
		if event.device_type() == DeviceType.CUDA and event.correlation_id() in calls
	)
	if not kernels:
		return [math.nan] * len(spans)
	starts, times = zip(*kernels, strict=True)
	return [sum(times[bisect_left(starts, span.start) : bisect_left(starts, span.stop)]) for span in spans]
