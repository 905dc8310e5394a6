"""Over 20 studies: are two copies called equal, is a 5% difference found, and is memory flat?

python -m benchmarks.latency_trust cpu     two copies of ort:int8 on the bundled example
python -m benchmarks.latency_trust gpu     trt:fp16 on 20 matrix products, a copy, and one with 21
"""

import subprocess
import sys
from typing import Any

import numpy as np
import onnx
import onnx.parser
import psutil

import workbench as wb

STUDIES = 20
PRODUCTS, WIDTH = 20, 2048


def cpu_study() -> wb.Study:
	copies = [wb.Variant("ort", "int8", name=name) for name in ("first", "copy")]
	return wb.compare("example:fashion", copies, progress=False)


def one_more_product(network: Any) -> None:
	"""A TensorRT hook that adds exactly 5% to the work."""
	output = network.get_output(0)
	name, output.name = output.name, "shorter"
	network.unmark_output(output)
	plain = sys.modules[type(network).__module__].MatrixOperation.NONE
	longer = network.add_matrix_multiply(output, plain, network.get_input(1), plain).get_output(0)
	longer.name = name
	network.mark_output(longer)


def gpu_study() -> wb.Study:
	square = f"float16[{WIDTH},{WIDTH}]"
	chain = "\n".join(f"x{step + 1} = MatMul(x{step}, w)" for step in range(PRODUCTS))
	model = onnx.parser.parse_model(
		f'<ir_version: 10, opset_import: ["": 21]> chain ({square} x0, {square} w) '
		f"=> ({square} x{PRODUCTS}) {{ {chain} }}"
	)
	noise = np.random.default_rng(0).standard_normal((2, WIDTH, WIDTH), np.float32)
	x, w = (noise / WIDTH**0.5).astype(np.float16)
	variants = [
		wb.Variant("trt", "fp16", name="first"),
		wb.Variant("trt", "fp16", name="copy"),
		wb.Variant("trt", "fp16", name="longer", on_network=one_more_product),
	]
	return wb.compare(model, variants, data={"x0": x, "w": w}, reference="trt:fp16", progress=False)


def memory_mb(on_gpu: bool) -> tuple[float, float]:
	"""What this process and its workers hold on the host and on the GPU."""
	processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
	query = ["nvidia-smi", "--query-compute-apps=pid,used_memory", "--format=csv,noheader,nounits"]
	lines = subprocess.check_output(query, text=True).splitlines() if on_gpu else []
	mebibytes = {int(pid): int(used) for pid, used in (line.split(",") for line in lines)}
	return (
		sum(process.memory_info().rss for process in processes) / 1e6,
		sum(mebibytes.get(process.pid, 0) for process in processes) * 2**20 / 1e6,
	)


def main(where: str) -> None:
	on_gpu = where == "gpu"
	equal, found, ratios = 0, 0, []
	for count in range(1, STUDIES + 1):
		latency = (gpu_study() if on_gpu else cpu_study()).latency().set_index("variant")
		ties = latency.loc["first", "same_speed_as"].split(", ")
		equal += "copy" in ties
		if on_gpu:
			ratios.append(latency.loc["longer", "median_ms"] / latency.loc["first", "median_ms"])
			found += "longer" not in ties and ratios[-1] > 1
		host, gpu = memory_mb(on_gpu)
		slower = f", 5% more work ({np.median(ratios):.3f}×) found in {found}" if on_gpu else ""
		print(
			f"After {count} studies: copies equal in {equal}{slower}; "
			f"{host:.0f} MB on the host, {gpu:.0f} MB on the GPU"
		)


if __name__ == "__main__":
	main(sys.argv[1] if sys.argv[1:] else "cpu")
