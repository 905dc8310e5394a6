"""Whether memory grows with the data: `compare` and `layers` at 32 samples, and at ten times that.

    python -m benchmarks.memory [classes] [maps] [tokens]

The networks are small, so that whatever is held for each sample shows. Each figure is the peak
resident memory of a new process and its workers, with an empty cache.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import psutil

import workbench as wb
from benchmarks.claims import Claims, all_hold

VARIANT, FEW, MANY, MOST_GROWTH = "sim:int8", 32, 320, 1.25
TRUNK = """
    a = Conv<pads=[1,1,1,1]>(x, w1)  b = Relu(a)
    c = Conv<pads=[1,1,1,1]>(b, w2)  d = Relu(c)
    e = Conv<pads=[1,1,1,1]>(d, w3)  f = Relu(e)
"""
TRUNK_WEIGHTS = {"w1": (32, 3, 3, 3), "w2": (32, 32, 3, 3), "w3": (32, 32, 3, 3)}
GRAPHS = {
	"classes": (
		f"(float[N,3,48,48] x) => (float[N,10] logits) {{ {TRUNK}"
		"g = GlobalAveragePool(f)  h = Flatten(g)  logits = Gemm<transB=1>(h, head) }",
		TRUNK_WEIGHTS | {"head": (10, 32)},
	),
	"maps": (
		f"(float[N,3,48,48] x) => (float[N,21,48,48] logits) {{ {TRUNK} logits = Conv(f, head) }}",
		TRUNK_WEIGHTS | {"head": (21, 32, 1, 1)},
	),
	"tokens": (
		"(int64[N,32] x) => (float[N,32,4096] logits) {"
		"a = Gather(table, x)  b = MatMul(a, w)  c = Tanh(b)  logits = MatMul(c, head) }",
		{"table": (4096, 64), "w": (64, 64), "head": (64, 4096)},
	),
}


def write_case(name: str, folder: Path) -> None:
	(text, shapes), random = GRAPHS[name], np.random.default_rng(0)
	model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 20]> {name} {text}')
	for weight, shape in shapes.items():
		values = random.standard_normal(shape) * (2 / np.prod(shape[1:])) ** 0.5
		model.graph.initializer.append(onnx.numpy_helper.from_array(values.astype("f"), weight))
	onnx.save(model, folder / "model.onnx")
	pictures, tokens = random.random((MANY, 3, 48, 48), "f"), random.integers(0, 4096, (MANY, 32))
	for count in (FEW, MANY):
		np.save(folder / f"{count}.npy", (tokens if name == "tokens" else pictures)[:count])


def watched(call: Callable[[], object]) -> tuple[object, int]:
	me, peak = psutil.Process(), 0
	with ThreadPoolExecutor(1) as pool:
		running = pool.submit(call)
		while not running.done():
			with suppress(psutil.Error):  # a worker has just ended
				tree = [me, *me.children(recursive=True)]
				peak = max(peak, sum(process.memory_info().rss for process in tree))
			time.sleep(0.005)
	return running.result(), peak


def print_peaks(model: str, data: str, variant: str) -> None:
	study, comparing = watched(lambda: wb.compare(model, [variant], data=data, latency=False, progress=False))
	print(comparing, watched(lambda: study.layers(variant, progress=False))[1])


def peaks(model: Path, data: Path, variant: str) -> list[int]:
	"""In bytes: of `compare`, and of `layers`."""
	command = [sys.executable, "-m", __spec__.name, "--peaks", str(model), str(data), variant]
	with tempfile.TemporaryDirectory() as cache:
		printed = subprocess.check_output(command, env=os.environ | {"WORKBENCH_CACHE": cache})
	return list(map(int, printed.split()))


def growth(model: Path, few_file: Path, many_file: Path, variant: str) -> Claims:
	sides = (peaks(model, file, variant) for file in (few_file, many_file))
	for call, few, many in zip(("compare", "layers"), *sides, strict=True):
		yield (
			f"{call} peaks at {few / 1e6:.0f} MB on {FEW} samples and {many / 1e6:.0f} MB on "
			f"{MANY}: {many / few:.2f}× (at most {MOST_GROWTH}×)",
			many / few <= MOST_GROWTH,
		)


def case(name: str) -> Claims:
	with tempfile.TemporaryDirectory() as scratch:
		write_case(name, folder := Path(scratch))
		files = (folder / f"{count}.npy" for count in (FEW, MANY))
		yield from growth(folder / "model.onnx", *files, VARIANT)


if __name__ == "__main__":
	if sys.argv[1:2] == ["--peaks"]:
		print_peaks(*sys.argv[2:])
	else:
		sys.exit(not all_hold({name: partial(case, name) for name in GRAPHS}, sys.argv[1:]))
