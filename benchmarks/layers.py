"""`study.layers` on ResNet-18: its speed against Polygraphy, and its memory against the samples.

python -m benchmarks.layers
"""

import contextlib
import io
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import workbench as wb
from benchmarks.memory import FEW, MANY, growth

VARIANT = "sim:fp16"
IMAGES, LEAST_SPEEDUP = 8, 10


def study_of(model: Path, images: Path) -> "wb.Study":
	return wb.compare(model, [VARIANT], data=images, latency=False, progress=False)


def polygraphy_seconds(exact: Path, half: Path, images: np.ndarray) -> tuple[float, int]:
	"""What `polygraphy run --onnx-outputs mark all` does for two models, and its lines of log."""
	from polygraphy import constants
	from polygraphy.backend.onnx import BytesFromOnnx, ModifyOutputs, OnnxFromPath
	from polygraphy.backend.onnxrt import OnnxrtRunner, SessionFromOnnx
	from polygraphy.comparator import Comparator

	def runner(path: Path) -> OnnxrtRunner:
		marked = ModifyOutputs(OnnxFromPath(str(path)), outputs=constants.MARK_ALL)
		return OnnxrtRunner(SessionFromOnnx(BytesFromOnnx(marked)), name=path.stem)

	start = time.perf_counter()
	with contextlib.redirect_stdout(log := io.StringIO()), contextlib.redirect_stderr(log):
		feeds = [{"pixel_values": image[None]} for image in images]
		Comparator.compare_accuracy(Comparator.run([runner(exact), runner(half)], data_loader=feeds))
	return time.perf_counter() - start, log.getvalue().count("\n")


def main(folder: Path) -> bool:
	import torch

	from benchmarks import assets

	photographs = assets.photographs(MANY)
	files = {count: folder / f"{count}.npy" for count in (IMAGES, FEW, MANY)}
	for count, file in files.items():
		np.save(file, photographs[:count])
	exact, half = folder / "fp32.onnx", folder / "fp16.onnx"
	module, example = assets.resnet18(), torch.from_numpy(photographs[:2])
	study = wb.compare(module, ["ort:fp32", VARIANT], data=example, latency=False, progress=False)
	study.export("ort:fp32", exact)
	study.export(VARIANT, half)

	study = study_of(exact, files[IMAGES])
	start = time.perf_counter()
	rows = len(study.layers(VARIANT, progress=False))
	ours = time.perf_counter() - start
	theirs, lines = polygraphy_seconds(exact, half, photographs[:IMAGES])
	print(f"{IMAGES} images: layers takes {ours:.2f} s for {rows} rows, and Polygraphy")
	print(f"  {theirs:.1f} s for {lines:,} lines: {theirs / ours:.1f}× (at least {LEAST_SPEEDUP}×)")

	held = []
	for statement, holds in growth(exact, files[FEW], files[MANY], VARIANT):
		print(statement)
		held.append(holds)
	return theirs / ours >= LEAST_SPEEDUP and all(held)


if __name__ == "__main__":
	with tempfile.TemporaryDirectory() as scratch:
		sys.exit(not main(Path(scratch)))
