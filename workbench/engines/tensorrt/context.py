"""One TensorRT execution context: shapes and addresses in, outputs out."""

from typing import Any, NamedTuple

import numpy as np
import torch

from workbench.engines.backend import Route, Values
from workbench.engines.cuda.runner import ALIGNMENT
from workbench.engines.values import torch_dtype
from workbench.errors import EngineError

from . import library


class Port(NamedTuple):
	"""An input or output, as the plan has it."""

	name: str
	dtype: np.dtype
	shape: tuple[int, ...]
	on_host: bool


def read_ports(engine: Any) -> tuple[list[Port], list[Port]]:
	trt = library.load().trt
	inputs: list[Port] = []
	outputs: list[Port] = []
	for name in map(engine.get_tensor_name, range(engine.num_io_tensors)):
		if engine.get_tensor_format(name) != trt.TensorFormat.LINEAR:
			raise EngineError(
				f"Tensor {name!r} has the layout {engine.get_tensor_format(name).name}. "
				"Rebuild the plan with linear (row-major) inputs and outputs."
			)
		port = Port(
			name,
			library.numpy_dtype(engine.get_tensor_dtype(name)),
			tuple(engine.get_tensor_shape(name)),
			engine.get_tensor_location(name) == trt.TensorLocation.HOST,
		)
		is_input = engine.get_tensor_mode(name) == trt.TensorIOMode.INPUT
		(inputs if is_input else outputs).append(port)
	return inputs, outputs


class Context:
	def __init__(self, engine: Any, config: Any, activations: torch.Tensor) -> None:
		self.native = engine.create_execution_context(config)
		self._check(self.native is not None, "prepare the engine for this GPU")
		self._inputs, self._outputs = read_ports(engine)
		self._activations = activations
		self.native.set_device_memory(activations.data_ptr(), activations.nbytes)
		self._route: Route | None = None
		self._shapes: dict[str, tuple[int, ...]] = {}
		self._bound: Values = {}
		self._allocator: Any = None

	@property
	def replayable(self) -> bool:
		"""False if an output is on the host, or has a size that depends on the data."""
		return self._allocator is None and not any(port.on_host for port in self._outputs)

	def bind(self, feeds: Values, route: Route, stream: int) -> Values:
		"""Point the context at these inputs, and at new outputs of known size, which it returns."""
		native = self.native
		if route.profile != native.active_optimization_profile:
			self._check(native.set_optimization_profile_async(route.profile, stream), "switch profile")
			native.set_device_memory(self._activations.data_ptr(), self._activations.nbytes)
		self._bound = {port.name: _conform(feeds[port.name], port) for port in self._inputs}
		for name, value in self._bound.items():
			self._set_address(name, value)
		on_host = {p.name: np.empty(p.shape, p.dtype) for p in self._outputs if p.on_host}
		for name, value in on_host.items():
			self._set_address(name, value)
		if route != self._route or on_host:
			self._route = None
			self._infer_shapes()
			self._route = route
		outputs = dict(on_host)
		for port in self._outputs:
			shape = self._shapes[port.name]
			if any(size < 0 for size in shape):
				self._allocator = self._allocator or _allocator(self._activations.device)
				native.set_output_allocator(port.name, self._allocator)
			elif not port.on_host:
				outputs[port.name] = self._activations.new_empty(shape, dtype=torch_dtype(port.dtype))
				self._set_address(port.name, outputs[port.name])
		return outputs

	def execute(self, stream: int) -> None:
		self._check(self.native.execute_async_v3(stream), "run the engine")

	def let_go(self) -> None:
		"""Stop holding the GPU inputs, which may be the caller's own."""
		self._bound = {n: v for n, v in self._bound.items() if isinstance(v, np.ndarray)}

	def collect(self, known: Values) -> Values:
		"""All outputs of the last execution."""
		self.let_go()
		return {
			port.name: known[port.name] if port.name in known else self._allocator.take(port) for port in self._outputs
		}

	def _infer_shapes(self) -> None:
		for port in self._inputs:
			if -1 in port.shape:
				shape = tuple(self._bound[port.name].shape)
				self._check(self.native.set_input_shape(port.name, shape), "take these shapes")
		try:
			settled = not self.native.infer_shapes()
		except RuntimeError:
			settled = False
		self._check(settled, "take these shapes together")
		self._shapes = {p.name: tuple(self.native.get_tensor_shape(p.name)) for p in self._outputs}

	def _set_address(self, name: str, value: Any) -> None:
		address = value.ctypes.data if isinstance(value, np.ndarray) else value.data_ptr()
		# An empty tensor has no address, and TensorRT wants one that it will never read.
		self._check(
			self.native.set_tensor_address(name, address or self._activations.data_ptr()),
			"take a tensor's address",
		)

	@staticmethod
	def _check(succeeded: bool, action: str) -> None:
		if not succeeded:
			raise EngineError(f"TensorRT cannot {action}. {library.load().take_errors()}")


def _conform(value: Any, port: Port) -> Any:
	if port.on_host:
		return np.array(value, port.dtype, order="C")
	tensor = value.to(torch_dtype(port.dtype)).contiguous()
	return tensor.clone() if tensor.data_ptr() % ALIGNMENT else tensor


def _allocator(device: torch.device) -> Any:
	class Allocator(library.load().trt.IOutputAllocator):  # type: ignore[misc]
		"""Gives each output whose size depends on the data new memory in every call."""

		def __init__(self) -> None:
			super().__init__()
			self._memory: dict[str, torch.Tensor] = {}
			self._shapes: dict[str, tuple[int, ...]] = {}

		def reallocate_output(self, name: str, memory: int, size: int, alignment: int) -> int:
			self._memory[name] = torch.empty(max(size, 1), dtype=torch.uint8, device=device)
			return self._memory[name].data_ptr()

		def reallocate_output_async(self, name: str, memory: int, size: int, alignment: int, stream: int) -> int:
			return self.reallocate_output(name, memory, size, alignment)

		def notify_shape(self, name: str, shape: Any) -> None:
			self._shapes[name] = tuple(shape)

		def take(self, port: Port) -> torch.Tensor:
			shape, dtype = self._shapes.pop(port.name), torch_dtype(port.dtype)
			memory, size = self._memory.pop(port.name, None), int(np.prod(shape))
			if memory is None or size == 0:
				return torch.empty(shape, dtype=dtype, device=device)
			# A copy, because TensorRT asks for room for the largest result that could be.
			result = memory[: size * dtype.itemsize].view(dtype).reshape(shape).clone()
			memory.record_stream(torch.cuda.current_stream(device))
			return result

	return Allocator()
