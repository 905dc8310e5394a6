"""Our TensorRT engines beside ModelOpt's graphs, compiled PyTorch, and the graph as exported.

    python -m benchmarks.low_precision [vit] [bert] [resnet50] [--layers FILE]

It needs an NVIDIA GPU, timm and nvidia-modelopt. Each contender is built in a process of its own,
all at once, and they are then timed in turns.
"""

import argparse
import multiprocessing
import shutil
import statistics
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

import workbench as wb
from benchmarks import nets
from benchmarks.claims import Claims, all_hold
from workbench.engines import build_from_graph, open_graph
from workbench.models import save_onnx
from workbench.precision import Recipe, lower_typed, make_plan

BATCHES = (1, 32)
PLAIN, COMPILED = "fp16 as exported", "torch.compile bf16"
CONTENDERS = {
	"vit": [COMPILED, PLAIN, "trt:fp16", "trt:fp8", "ModelOpt fp8", "trt:int8"],
	"bert": [PLAIN, "trt:fp16", "trt:fp8", "ModelOpt fp8", "trt:int8", "ModelOpt int8"],
	"resnet50": [PLAIN, "trt:fp16", "trt:fp8", "ModelOpt fp8"],
}
_CALIBRATION_SAMPLES, _ROUNDS, _CALLS = 16, 7, 10
#: Two builds of one graph differ by up to this factor.
_NOISE = 1.02

#: In a contender's process: for each batch size, a function that times that many calls.
_timers: dict[int, Callable[[int], list[float]]] = {}


class Result(NamedTuple):
	error: float
	effective: str
	layers: str = ""


def export(net: str, folder: Path) -> None:
	module, data = getattr(nets, net)(samples=max(BATCHES) + _CALIBRATION_SAMPLES)
	graph = wb.load(module, data[:2]).graph()
	save_onnx(graph, folder / f"{net}.onnx")
	test, calibration = np.split(data, [max(BATCHES)])
	reference = next(iter(open_graph(graph)({"x": test}).values()))
	np.savez(folder / net, test=test, calibration=calibration, reference=reference)


def prepare(net: str, contender: str, folder: Path) -> Result:
	source, arrays = folder / f"{net}.onnx", np.load(folder / f"{net}.npz")
	test, calibration = arrays["test"], arrays["calibration"]
	profiles = [wb.Profile({"x": (test[:size].shape,) * 3}) for size in BATCHES]
	if contender.startswith("trt:"):
		engine = wb.build(source, contender, calibration=calibration, profiles=profiles)
	else:
		graph = _plain(source) if contender == PLAIN else _modelopt(source, contender, calibration)
		engine = build_from_graph(graph, wb.Variant("trt", "fp16"), profiles)
	_timers.update({size: engine.timer({"x": test[:size]}).device for size in BATCHES})
	output, reference = next(iter(engine.run({"x": test}).values())), arrays["reference"]
	error = np.linalg.norm(output - reference) / np.linalg.norm(reference)
	layers = engine.layers({"x": test}).to_csv(float_format="%.4f")
	return Result(float(error), engine.info.effective, layers)


def _plain(source: Path) -> ir.Model:
	model = wb.load(source)
	return lower_typed(model, make_plan(model, Recipe("fp16")))


def _modelopt(source: Path, contender: str, calibration: np.ndarray) -> ir.Model:
	from modelopt.onnx.quantization import quantize

	folder = Path(tempfile.mkdtemp(dir=source.parent))
	quantize(
		shutil.copy(source, folder),  # it rewrites its source
		quantize_mode=contender.split()[1],
		calibration_data={"x": calibration},
		calibration_shapes=f"x:{'x'.join(map(str, calibration.shape))}",
		calibration_method="max",
		calibration_eps=["cpu"],
		high_precision_dtype="fp16",
		output_path=str(folder / "quantized.onnx"),
		log_level="ERROR",
	)
	return ir.load(folder / "quantized.onnx")


def compile_module(net: str) -> Result:
	import torch

	module, data = getattr(nets, net)(samples=max(BATCHES))
	compiled = torch.compile(module.to("cuda", torch.bfloat16), dynamic=False)
	x, graph = torch.from_numpy(data).to("cuda", torch.bfloat16), torch.cuda.CUDAGraph()
	with torch.no_grad():
		for _ in range(3):
			compiled(x)
		with torch.cuda.graph(graph):
			compiled(x)

	def timer(count: int, _alive: object = (compiled, x)) -> list[float]:
		start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
		graph.replay()
		start.record()
		for _ in range(count):
			graph.replay()
		end.record()
		end.synchronize()
		return [start.elapsed_time(end) / count]

	_timers[max(BATCHES)] = timer
	return Result(float("nan"), "bf16")


def time_round() -> dict[int, float]:
	return {size: statistics.median(timer(_CALLS)) for size, timer in _timers.items()}


def claims(results: dict[str, Result], ms: dict[str, dict[int, float]]) -> Claims:
	for name, result in results.items():
		times = " / ".join(f"{time:.3f}" for time in ms[name].values())
		print(f"{name:20} {times:>14} ms, error {result.error:.2e}, {result.effective}")

	def within(ours: str, theirs: str, factor: float) -> Claims:
		for size, time in ms[theirs].items():
			ratio = ms[ours][size] / time
			yield f"batch {size}: {ours} takes {ratio:.2f}× the time of {theirs}", ratio <= factor

	yield from within("trt:fp16", PLAIN, _NOISE)
	if COMPILED in ms:
		yield from within("trt:fp16", COMPILED, 1.10)
	for peer in (name for name in ms if name.startswith("ModelOpt")):
		ours = f"trt:{peer.split()[1]}"
		yield from within(ours, peer, 1.0)
		errors = results[ours].error, results[peer].error
		yield (
			f"{ours} has an error of {errors[0]:.3g}, {peer} {errors[1]:.3g}",
			not errors[0] > errors[1],
		)


def race(chosen: list[str], folder: Path, stack: ExitStack) -> dict[str, tuple[dict, dict]]:
	spawn = multiprocessing.get_context("spawn")
	processes = {
		(net, name): stack.enter_context(ProcessPoolExecutor(1, spawn)) for net in chosen for name in CONTENDERS[net]
	}
	exports = {net: processes[net, PLAIN].submit(export, net, folder) for net in chosen}
	jobs = {key: processes[key].submit(compile_module, key[0]) for key in processes if COMPILED in key}
	for (net, name), process in processes.items():
		if name != COMPILED:
			exports[net].result()
			jobs[net, name] = process.submit(prepare, net, name, folder)
	for key, job in jobs.items():
		if failure := job.exception():
			print(f"{key} failed: {failure!r}")
	built = [key for key, job in jobs.items() if not job.exception()]
	rounds = [{key: processes[key].submit(time_round).result() for key in built} for _ in range(_ROUNDS)]
	found: dict[str, tuple[dict, dict]] = {net: ({}, {}) for net in chosen}
	for net, name in built:
		times = [one[net, name] for one in rounds]
		found[net][0][name] = jobs[net, name].result()
		found[net][1][name] = {size: statistics.median(t[size] for t in times) for size in times[0]}
	return found


def main() -> bool:
	parser = argparse.ArgumentParser(description=__doc__)
	parser.add_argument("nets", nargs="*", default=list(CONTENDERS))
	parser.add_argument("--layers", type=Path, help="where to write the time of every layer")
	options = parser.parse_args()
	with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
		found = race(options.nets, Path(folder), stack)
	if options.layers:
		tables = (f"# {net} {name}\n{one.layers}" for net in found for name, one in found[net][0].items())
		options.layers.write_text("".join(tables))
	held = all_hold({net: partial(claims, *found[net]) for net in found}, [])
	return held and all(len(found[net][0]) == len(CONTENDERS[net]) for net in found)


if __name__ == "__main__":
	sys.exit(not main())
