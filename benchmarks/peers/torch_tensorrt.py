"""A TorchScript file and a typed shape on the command line: latency, frames a second, an engine.

python -m benchmarks.peers.torch_tensorrt     (GPU, timm)
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import torch

import workbench as wb
from benchmarks.peers.networks import images, timm_module

COMMON = ["--shape", "(1 3 224 224)", "--warmup", "20", "--runs", "100", "--json", "-"]
TOLERANCE = 2e-6


def workbench_compare(*arguments: object) -> dict:
	command = [sys.executable, "-m", "workbench", "compare", *map(str, arguments), *COMMON]
	return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def main(folder: Path) -> None:
	file, x = folder / "resnet50.ts", torch.from_numpy(images(1))
	torch.jit.trace(timm_module("resnet50"), x).save(file)
	results = workbench_compare(file, "trt:fp32", "trt:fp16", "--engines", folder)
	half = workbench_compare(file, "torch:fp16", "--keep", "BatchNorm2d")
	for found in results["outputs"][1:] + half["outputs"][1:]:
		share = float(found["max_abs_error"]) / found["peak"]
		print(
			f"{found['variant']}: the largest difference is {share:.2g} of the largest value, "
			f"{'within' if share <= TOLERANCE else 'past'} {TOLERANCE:g}"
		)
	print("The saved engine:", wb.load_engine(folder / "trt-fp16.engine"))


if __name__ == "__main__":
	with tempfile.TemporaryDirectory() as temporary:
		main(Path(temporary))
