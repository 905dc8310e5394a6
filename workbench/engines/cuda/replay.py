"""Recording one call's kernels as a CUDA graph."""

import ctypes
from collections.abc import Callable

import torch

from workbench.engines.backend import Values
from workbench.engines.machine import cuda_driver
from workbench.errors import EngineError

from .transfer import Buffer

#: Puts one call's kernels on the current stream, and returns its outputs.
Work = Callable[[], Values]
_RELAXED_CAPTURE = 2


class Replay:
	"""A CUDA graph, and the buffers that it reads and writes."""

	def __init__(self, work: Work, inputs: Values, pool: object, *, times_itself: bool) -> None:
		self.graph = torch.cuda.CUDAGraph()
		#: Events inside the graph cost the host nothing, but would add to a timer's figure.
		self.marks = new_marks(external=True) if times_itself else None
		self.graph.capture_begin(pool=pool, capture_error_mode="relaxed")
		try:
			if self.marks:
				self.marks[0].record()
			outputs = work()
			if self.marks:
				self.marks[1].record()
		finally:
			self.graph.capture_end()
		self.inputs = [(name, Buffer(tensor)) for name, tensor in inputs.items()]
		self.outputs = [(name, Buffer(tensor)) for name, tensor in outputs.items()]
		self._work = work  # it holds what the kernels point to


def new_marks(*, external: bool) -> list[torch.cuda.Event]:
	return [torch.cuda.Event(enable_timing=True, external=external) for _ in ("start", "end")]


def can_capture(work: Work, stream: torch.cuda.Stream) -> bool:
	"""Rehearse through the driver: a capture that fails in PyTorch breaks its random numbers."""
	driver, handle, graph = cuda_driver(), ctypes.c_void_p(stream.cuda_stream), ctypes.c_void_p()
	if driver.cuStreamBeginCapture_v2(handle, _RELAXED_CAPTURE):
		return False
	try:
		work()
		worked = True
	except (EngineError, RuntimeError):
		worked = False
	finally:
		invalidated = driver.cuStreamEndCapture(handle, ctypes.byref(graph))
	if graph:
		driver.cuGraphDestroy(graph)
	return worked and not invalidated
