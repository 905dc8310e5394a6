"""What a call to a TensorRT engine costs, against the hardware's floor and against Polygraphy.

    python -m benchmarks.engine_calls

Needs an NVIDIA GPU and `polygraphy`. Every contender runs the same fp16 plan with the same
kernels, they take turns, and each figure is a median.
"""

import itertools
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks.engine_models import bert, resnet50
from benchmarks.turns import CALLS, in_turns
from workbench.data import Profile
from workbench.engines import Engine, Variant, build_engine, describe_machine
from workbench.engines.tensorrt import library
from workbench.models import Model


class BareTensorRT:
	"""The plan with nothing of ours around it: a context, and a CUDA graph of one call."""

	def __init__(self, plan: Path, kernels: Path, x: np.ndarray) -> None:
		lib = library.load()
		self._runtime = lib.trt.Runtime(lib.logger)
		self._engine = self._runtime.deserialize_cuda_engine(plan.read_bytes())
		self._config = self._engine.create_runtime_config()
		if lib.compiles_at_run_time:
			eager = lib.trt.DynamicShapesKernelSpecializationStrategy.EAGER
			self._config.dynamic_shapes_kernel_specialization_strategy = eager
			self._kernels = self._config.create_runtime_cache()
			self._kernels.deserialize(kernels.read_bytes())
			self._config.set_runtime_cache(self._kernels)
		self._context = context = self.new_context()
		output = self._engine.get_tensor_name(1)
		context.set_input_shape("x", x.shape)
		self._x = torch.from_numpy(x).cuda()
		self.result = torch.empty(tuple(context.get_tensor_shape(output)), device="cuda")
		context.set_tensor_address("x", self._x.data_ptr())
		context.set_tensor_address(output, self.result.data_ptr())
		stream, self.graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
		context.execute_async_v3(stream.cuda_stream)
		with torch.cuda.graph(self.graph, stream=stream):
			context.execute_async_v3(stream.cuda_stream)

	def new_context(self) -> Any:
		return self._engine.create_execution_context(self._config)

	def event_timed_loop(self) -> float:
		start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
		self.graph.replay()
		start.record()
		for _ in range(CALLS):
			self.graph.replay()
		end.record()
		end.synchronize()
		return start.elapsed_time(end) / CALLS


@contextmanager
def ours_and_bare(model: Model, x: np.ndarray) -> Iterator[tuple[Engine, BareTensorRT]]:
	with tempfile.TemporaryDirectory() as folder:
		plan, kernels = Path(folder, "model.plan"), Path(folder, "kernels.cache")
		variant = Variant("trt", "fp16", cache_file=kernels, profiles=[Profile({"x": x.shape})])
		with build_engine(model, variant) as engine:
			result = engine(x)
			engine.save_plan(plan)
			bare = BareTensorRT(plan, kernels, x)
			bare.graph.replay()
			assert np.isfinite(result).all()
			np.testing.assert_allclose(bare.result.cpu(), result, atol=0.01 * np.abs(result).max())
			yield engine, bare


def finished(call: Callable[[], object]) -> Callable[[], float]:
	"""The wall time of one call, up to the moment when the GPU has nothing left to do."""

	def measure() -> float:
		times = []
		for _ in range(CALLS):
			start = time.perf_counter()
			call()
			torch.cuda.synchronize()
			times.append((time.perf_counter() - start) * 1e3)
		return statistics.median(times)

	return measure


def compare_calls(engine: Engine, bare: BareTensorRT, x: np.ndarray) -> None:
	os.environ["POLYGRAPHY_USE_TENSORRT_RTX"] = str(int(library.load().compiles_at_run_time))
	from polygraphy.backend.trt import TrtRunner

	on_gpu = torch.from_numpy(x).cuda()
	# Too many addresses for any to come back often, so that the engine must copy each input.
	room = torch.randn(x.size + 64 * 128, device="cuda")
	moving = itertools.cycle([room[64 * step :][: x.size].view(x.shape) for step in range(128)])
	with TrtRunner(bare.new_context()) as peer:
		floor, tensors, moved, arrays, theirs = in_turns(
			finished(bare.graph.replay),
			finished(lambda: engine(on_gpu)),
			finished(lambda: engine(next(moving))),
			finished(lambda: engine(x)),
			finished(lambda: peer.infer({"x": x})),
		)
	print(f"  CUDA tensors {tensors:.3f} ms, graph replay {floor:.3f} ms: {tensors / floor:.3f}×")
	print(f"  CUDA tensors at a new address each call {moved:.3f} ms: {moved / floor:.3f}×")
	print(f"  NumPy {arrays:.3f} ms, Polygraphy {theirs:.3f} ms: {theirs / arrays:.2f}× faster")


def compare_device_time(engine: Engine, bare: BareTensorRT, x: np.ndarray) -> None:
	timer = engine.timer({"x": x})
	ours, loop = in_turns(lambda: statistics.median(timer.device(CALLS)), bare.event_timed_loop)
	print(f"  device time {ours:.3f} ms, event-timed loop {loop:.3f} ms: {ours / loop - 1:+.1%}")


def main() -> None:
	print(describe_machine())
	rng = np.random.default_rng(0)
	model = resnet50()
	for batch in (1, 32):
		print(f"ResNet-50, batch {batch}")
		x = rng.standard_normal((batch, 3, 224, 224), dtype="f")
		with ours_and_bare(model, x) as (engine, bare):
			compare_calls(engine, bare, x)
			compare_device_time(engine, bare, x)
	print("BERT (6 layers), batch 8 of 128 tokens")
	x = rng.integers(0, 1000, (8, 128))
	with ours_and_bare(bert(), x) as (engine, bare):
		compare_device_time(engine, bare, x)


if __name__ == "__main__":
	main()
