"""A single layer, written as a plain function, against PyTorch with TF32 off.

python -m benchmarks.peers.tensorrt_llm [VARIANT]     (GPU)
"""

import sys

import torch

import workbench as wb


def main(variant: str) -> None:
	torch.manual_seed(0)
	x, weight = torch.randn(8, 4, 5, 5), torch.randn(8, 4, 3, 3)

	def conv2d(x: torch.Tensor) -> torch.Tensor:
		return torch.nn.functional.conv2d(x, weight, padding=1)

	study = wb.compare(conv2d, [variant], data=x, latency=False)
	(output,) = study.outputs(variant).values()
	torch.testing.assert_close(torch.from_numpy(output), conv2d(x))
	print(study)


if __name__ == "__main__":
	main(sys.argv[1] if sys.argv[1:] else "trt:fp32")
