"""torchao and ONNX Runtime on CUDA, each against its usual rival.

    python -m benchmarks.more_engines wide torch:bf16+compile torch:fp8+compile torch:int8+compile
    python -m benchmarks.more_engines vit trt:fp16 ort:fp16@cuda ort:int8@cuda

The variants take turns. Each time is a median on the device, and each ratio is to the first.
"""

import statistics
import sys
from functools import partial

import numpy as np
import torch

import workbench as wb
from benchmarks import nets
from benchmarks.turns import CALLS, in_turns
from workbench.engines import describe_machine


def wide() -> nets.Net:
	"""4,096 rows through 4096 → 8192 → 4096."""
	torch.manual_seed(0)
	layers = torch.nn.Linear(4096, 8192), torch.nn.GELU(), torch.nn.Linear(8192, 4096)
	return torch.nn.Sequential(*layers).eval(), torch.randn(4096, 4096).numpy()


NETS = {
	"wide": wide,
	"llama": partial(nets.llama, depth=1, samples=8),
	"bert": partial(nets.bert, depth=4),
	"vit": partial(nets.vit, depth=4),
	"resnet50": nets.resnet50,
}


def main(name: str, *variants: str) -> None:
	print(describe_machine())
	module, x = NETS[name]()
	model = wb.load(module, example=torch.from_numpy(x[:2]))
	feeds = {model.inputs[0].name: x}
	profiles = [wb.Profile({model.inputs[0].name: x.shape})]
	with wb.build(model, "torch:fp32") as reference:
		truth = reference(x)
	engines = [wb.build(model, text, calibration=x[:4], profiles=profiles) for text in variants]
	timers = [engine.timer(feeds) for engine in engines]
	times = in_turns(*(lambda one=one: statistics.median(one.device(CALLS)) for one in timers))
	for text, engine, timer, ms in zip(variants, engines, timers, times, strict=True):
		error = np.linalg.norm(engine(x) - truth) / np.linalg.norm(truth)
		print(
			f"{text:22} {ms:7.3f} ms  {ms / times[0]:5.2f}×  error {error:.2g}  "
			f"{engine.info.effective}{', launch-bound' * timer.launch_bound}"
		)


if __name__ == "__main__":
	main(*sys.argv[1:])
