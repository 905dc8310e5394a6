"""An ONNX Runtime session on CUDA, bound to inputs and outputs that lie on the GPU."""

from functools import partial
from pathlib import Path
from types import SimpleNamespace

import onnx_ir as ir
import onnxruntime
import torch

from workbench.engines.backend import Launch, Layer, Route, Values
from workbench.engines.effective import Arithmetic
from workbench.engines.session import run_errors
from workbench.engines.session_runners import OptimisedRunner
from workbench.engines.values import as_array, dtype_name, torch_dtype
from workbench.files import Scratch

from .kernel_times import kernel_times
from .runner import CudaRunner

_ONNX_TYPES = {dtype.numpy().name: dtype.value for dtype in ir.DataType if dtype.value}


class BoundSessionRunner(CudaRunner):
	def __init__(self, files: Scratch, arithmetic: Arithmetic, device: str) -> None:
		super().__init__(device)
		opened = OptimisedRunner(files, arithmetic, device, self._side_stream.cuda_stream)
		self._opened = opened
		self.effective, self.notes = opened.effective, opened.notes
		self.size_bytes, self.settings = opened.size_bytes, opened.settings
		native = opened.session.native
		self._inputs = [spec.name for spec in native.get_inputs()]
		self._outputs = [spec.name for spec in native.get_outputs()]
		places = zip(self._inputs, native.get_input_memory_infos(), strict=True)
		self.host_inputs = frozenset(name for name, place in places if place.name != "Cuda")
		self._waiting, self._queued = onnxruntime.RunOptions(), onnxruntime.RunOptions()
		self._queued.add_run_config_entry("disable_synchronize_execution_providers", "1")
		self._options = self._waiting

	def enqueue(self, feeds: Values, route: Route) -> Values:
		held = self._laid_out(feeds)
		binding = self._bind(held)
		self._run(binding, held)
		return dict(zip(self._outputs, map(self._copied, binding.get_outputs()), strict=True))

	def launcher(self, feeds: Values, route: Route) -> Launch:
		"""Binds once, so that the time is ONNX Runtime's and not ours."""
		self._callers_stream()
		with self.on_gpu():
			held = self._laid_out(self.place(feeds))
			launch = partial(self._run, self._bind(held), held)
			launch()
		return launch

	def measure(self, launch: Launch, count: int) -> tuple[list[float], bool]:
		"""Queues its calls, which an ordinary call must not do.

		Only a call that waits gives ONNX Runtime's pinned buffers back. Without one they pile up,
		and closing the session can abort the process.
		"""
		if self._opened.assignment.on_cpu != {}:
			# The host takes part in the work, so its time says nothing about launching.
			return super().measure(launch, count)[0], False
		self._options = self._queued
		try:
			return super().measure(launch, count)
		finally:
			self._options = self._waiting
			with self.on_gpu():
				launch()

	def recordable(self, feeds: Values, route: Route) -> None:
		"""ONNX Runtime may move its buffers between calls, so no graph of ours can hold them."""

	def layers(self, feeds: Values, route: Route) -> list[Layer]:
		with self.on_gpu():
			return self._opened.layers_timed_by(kernel_times, feeds)

	def files(self) -> dict[str, Path]:
		return self._opened.files()

	def release(self) -> None:
		self._side_stream.synchronize()  # its last callback needs the session
		vars(self).pop("_opened", None)

	def _laid_out(self, feeds: Values) -> Values:
		return {
			name: as_array(feeds[name]).copy(order="C") if name in self.host_inputs else feeds[name].contiguous()
			for name in self._inputs
		}

	def _bind(self, inputs: Values) -> onnxruntime.IOBinding:
		binding = self._opened.session.native.io_binding()
		with run_errors():
			for name, value in inputs.items():
				if name in self.host_inputs:
					binding.bind_cpu_input(name, value)
					continue
				kind, shape = _ONNX_TYPES[dtype_name(value.dtype)], tuple(value.shape)
				address = (value if value.numel() else value.new_empty(1)).data_ptr()  # never null
				binding.bind_input(name, "cuda", self._index, kind, shape, address)
			for name in self._outputs:  # it allocates them, since data may decide their size
				binding.bind_output(name, "cuda", self._index)
		return binding

	def _run(self, binding: onnxruntime.IOBinding, held: Values) -> None:
		"""`held` keeps the memory that `binding` points to."""
		with self.on_side_stream(), run_errors():
			self._opened.session.native.run_with_iobinding(binding, self._options)

	def _copied(self, output: onnxruntime.OrtValue) -> torch.Tensor:
		"""By way of bytes, as its DLPack has not every type."""
		dtype = torch_dtype(ir.DataType(output.element_type()).numpy())
		result = torch.empty(output.shape(), dtype=dtype, device=self._gpu)
		if size := result.nbytes:
			where = {"shape": (size,), "typestr": "|u1", "data": (output.data_ptr(), False)}
			memory = SimpleNamespace(__cuda_array_interface__={**where, "version": 2})
			result.view(-1).view(torch.uint8).copy_(torch.as_tensor(memory, device=self._gpu))
		return result
