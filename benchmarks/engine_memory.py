"""GPU and host memory over 10,000 calls of ResNet-50 that cycle through eight shapes.

    python -m benchmarks.engine_memory

The GPU figure is the whole card's, so nothing else may be using it.
"""

import numpy as np
import psutil
import torch

from benchmarks.engine_models import resnet50
from workbench.data import Profile
from workbench.engines import build_engine, describe_machine

CALLS = 10_000
REPORT_EVERY = 2_000


def report(when: str) -> None:
	torch.cuda.synchronize()
	free, total = torch.cuda.mem_get_info()
	host = psutil.Process().memory_info().rss
	print(f"{when:>20}: GPU {(total - free) / 2**20:7.1f} MiB, host {host / 2**20:7.1f} MiB")


def main() -> None:
	print(describe_machine())
	rng = np.random.default_rng(0)
	arrays = [rng.standard_normal((batch, 3, 224, 224), dtype="f") for batch in range(1, 9)]
	inputs = arrays + [torch.from_numpy(array).cuda() for array in arrays]
	profile = Profile({"x": (arrays[0].shape, arrays[3].shape, arrays[-1].shape)})
	with build_engine(resnet50(), "trt:fp16", profiles=[profile]) as engine:
		for x in inputs * 20:
			engine(x)
		report("after warm-up")
		for call in range(1, CALLS + 1):
			engine(inputs[call % len(inputs)])
			if call % REPORT_EVERY == 0:
				report(f"after {call:,} calls")
	report("closed")


if __name__ == "__main__":
	main()
