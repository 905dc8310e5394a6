"""ONNX Runtime against TensorRT over several inputs, on a model with named dynamic dimensions.

python -m benchmarks.peers.polygraphy [VARIANT]     (GPU)
"""

import sys

import numpy as np

import workbench as wb

SHAPES = [(1, 1, 28, 28), (4, 1, 64, 48), (2, 1, 120, 160)]


def main(variant: str) -> None:
	import torch

	torch.manual_seed(0)
	layers = [torch.nn.Conv2d(1, 16, 3), torch.nn.ReLU(), torch.nn.Conv2d(16, 4, 3)]
	data = [np.random.default_rng(0).standard_normal(shape, np.float32) for shape in SHAPES]
	axes = {"input": {0: "batch", 2: "height", 3: "width"}}
	model = wb.load(torch.nn.Sequential(*layers), data[1], dynamic=axes)

	study = wb.compare(model, [variant], data=data, reference="ort:fp32@cpu", latency=False)
	study.assert_close(variant, rtol=1e-5, atol=1e-5)
	print(model, study, sep="\n")


if __name__ == "__main__":
	main(sys.argv[1] if sys.argv[1:] else "trt:fp32")
