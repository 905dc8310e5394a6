"""Running the source module."""

import os
import statistics
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch

from workbench.engines.backend import Destination, Layer, Route, Runner, Values
from workbench.engines.cuda.replay import Work
from workbench.engines.cuda.runner import CudaRunner
from workbench.engines.effective import TF32_SWITCH
from workbench.engines.values import as_tensor, deliver, torch_dtype
from workbench.engines.variant import Variant
from workbench.errors import EngineError
from workbench.models import Model, module_path
from workbench.precision import FORMATS

from .arithmetic import arithmetic
from .casting import convert, kept_modules
from .quantizing import quantize

_DTYPES = {"fp16": torch.float16, "bf16": torch.bfloat16}
_PROFILED_CALLS = 5


class Module:
	"""The source on its device and in its precision, as a function of named tensors."""

	def __init__(self, model: Model, variant: Variant, device: str) -> None:
		assert model.torch_source is not None
		self.device, self.mode = device, variant.mode or "eager"
		self._model = model
		self._flat = model.torch_source.module()
		self._source = self._flat.source
		recipe = variant.recipe
		self._dtype = _DTYPES.get(recipe.base)
		kept, spared = kept_modules(self._source, recipe)
		convert(self._flat, self._source, device, self._dtype, kept)
		self._output_types = [(spec.name, torch_dtype(spec.dtype)) for spec in model.outputs]
		self._tf32 = variant.precision == "tf32"
		self.effective = variant.precision
		self.notes: tuple[str, ...] = ()
		own = "" if self._dtype else _own_types(self._tensors())
		if FORMATS[variant.precision].quantized:
			self.effective, self.notes = quantize(
				self._source,
				model,
				variant.precision,
				own or recipe.base,
				spared,
				compiled=self.mode == "compile",
			)
		elif own:
			self.effective = own
		elif self._tf32 and os.environ.get(TF32_SWITCH) == "0":
			self.effective = "fp32"
			self.notes = (f"{TF32_SWITCH}=0 is set in this process, which switches TF32 off.",)
		if self._dtype and kept:
			self.effective += f", {len(kept)} module{'s' * (len(kept) > 1)} in fp32"
		self.size_bytes = sum(map(_stored_bytes, self._tensors()))
		self._call = _compiled(self._flat) if self.mode == "compile" else self._flat

	def __call__(self, feeds: Values, *, eager: bool = False) -> Values:
		with torch.no_grad(), arithmetic(self.device, tf32=self._tf32):
			# Copies, since a module may write to its input, or return it or a weight.
			inputs = [
				tensor.to(
					self.device,
					self._dtype if tensor.is_floating_point() else None,
					copy=True,
					memory_format=torch.contiguous_format,
				)
				for tensor in (as_tensor(feeds[spec.name]) for spec in self._model.inputs)
			]
			try:
				results = (self._flat if eager else self._call)(*inputs)
			except Exception as error:  # the user's own code runs here
				raise EngineError(
					f"PyTorch cannot run the module ({self.effective}, {self.mode}, on "
					f"{self.device}): {type(error).__name__}: {str(error).strip()[:600]}"
				) from error
			return {
				name: result.to(self.device, dtype, copy=True, memory_format=torch.contiguous_format)
				for (name, dtype), result in zip(self._output_types, results, strict=True)
			}

	def layers(self, feeds: Values) -> list[Layer]:
		"""Each innermost module, timed eagerly and by itself."""
		if isinstance(self._source, torch.jit.ScriptModule | torch.fx.GraphModule):
			raise EngineError(
				"TorchScript and exported programs have no modules to time one by one. "
				"Load the nn.Module, or ask a trt or ort engine."
			)
		spent: dict[str, list[float]] = defaultdict(lambda: [0.0] * _PROFILED_CALLS)

		def clock(path: str, sign: int, *hook_arguments: Any) -> None:
			if self.device != "cpu":
				torch.cuda.synchronize(self.device)
			spent[path][call] += sign * time.perf_counter() * 1e3

		leaves = {path: m for path, m in self._source.named_modules() if not list(m.children())}
		with ExitStack() as hooks:
			for path, leaf in leaves.items():
				hooks.enter_context(leaf.register_forward_pre_hook(partial(clock, path, -1)))
				hooks.enter_context(leaf.register_forward_hook(partial(clock, path, 1)))
			for call in range(_PROFILED_CALLS):  # noqa: B007
				self(feeds, eager=True)
		nodes = defaultdict(list)
		for node in self._model.graph().graph:
			nodes[module_path(node)].append(str(node.name))
		return [
			Layer(path, type(leaves[path]).__name__, statistics.median(ms), tuple(nodes[path]))
			for path, ms in spent.items()
		]

	def _tensors(self) -> tuple[torch.Tensor, ...]:
		return (*self._flat.parameters(), *self._flat.buffers())


class CpuRunner(Runner):
	def __init__(self, module: Module) -> None:
		self._module = module
		self._last_ms: float | None = None
		self.effective, self.notes = module.effective, module.notes
		self.size_bytes = module.size_bytes

	def run(self, feeds: Values, route: Route, destination: Destination) -> Values:
		start = time.perf_counter()
		outputs = self._module(feeds)
		self._last_ms = (time.perf_counter() - start) * 1e3
		return {name: deliver(value, destination) for name, value in outputs.items()}

	@property
	def last_ms(self) -> float | None:
		return self._last_ms

	def layers(self, feeds: Values, route: Route) -> list[Layer]:
		return self._module.layers(feeds)

	def close(self) -> None:
		del self._module


class GpuRunner(CudaRunner):
	def __init__(self, module: Module) -> None:
		super().__init__(module.device)
		self._module = module
		self.effective, self.notes = module.effective, module.notes
		self.size_bytes = module.size_bytes
		self.record_at = 1 if module.mode == "graph" else None

	def enqueue(self, feeds: Values, route: Route) -> Values:
		return self._module(feeds)

	def recordable(self, feeds: Values, route: Route) -> Work:
		work = partial(self._module, feeds)
		with self.on_side_stream():
			for _ in range(2):  # TorchScript changes its kernels in its first calls
				work()
		return work

	def not_recorded(self) -> None:
		self._calls.clear()  # so that the next call fails too, instead of running eagerly
		raise EngineError(
			"This module cannot run as a CUDA graph: it waits for the GPU part-way, as `.item()`, "
			"`nonzero` and branches on data do. Leave out '+graph', or use '+compile'."
		)

	def layers(self, feeds: Values, route: Route) -> list[Layer]:
		with self.on_gpu():
			return self._module.layers(self.place(feeds))

	def release(self) -> None:
		vars(self).pop("_module", None)


def _compiled(module: torch.nn.Module) -> Callable[..., Any]:
	compiled = torch.compile(module, dynamic=False)

	def call(*inputs: torch.Tensor) -> Any:
		# All engines in a process count towards one limit, past which PyTorch quietly runs eagerly.
		with torch._dynamo.config.patch(recompile_limit=256, fail_on_recompile_limit_hit=True):
			return compiled(*inputs)

	return call


def _own_types(tensors: tuple[torch.Tensor, ...]) -> str:
	types = _DTYPES | {"float64": torch.float64}
	own = [name for name, dtype in types.items() if any(t.dtype == dtype for t in tensors)]
	return f"{' and '.join(own)} as in the module" if own else ""


def _stored_bytes(tensor: Any) -> int:
	"""A quantized tensor gives the size of the floats that it stands for as its `nbytes`."""
	parts = tensor.__tensor_flatten__()[0] if hasattr(tensor, "__tensor_flatten__") else ()
	return sum(getattr(tensor, part).nbytes for part in parts) or tensor.nbytes
