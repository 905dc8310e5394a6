"""Whether `optimize` finds an engine at least as fast as every uniform variant within the budget.

    python -m benchmarks.optimize [cpu] [cpu-mixed] [vit] [bert] [resnet50] [llama] [mixed]
                                  [--depth BLOCKS] [--time-limit SECONDS] [--only VARIANTS]

Each ratio comes from the study's own rows, and not from the timings that made the choice. The
networks with seeded weights have no answers to keep, so their budget is on the error.
"""

import argparse
import sys
import time
from functools import partial
from typing import Any

import numpy as np
import torch

import workbench as wb
from benchmarks import nets
from benchmarks.claims import Claims, all_hold
from workbench.timing.rounds import RESOLUTION

ON_A_CPU = ["ort:fp32", "ort:int8", "ort:int4", "ort:fp16"]
ON_A_GPU = ["trt:fp16", "trt:bf16", "trt:int8", "trt:fp8", "trt:int4", "torch:fp16+graph"]
#: Loose enough for 8 bits throughout, so that speed decides.
MAX_ERROR = 0.15


class WideAndNarrow(torch.nn.Module):
	"""A wide MLP, then many small layers over the same values cut into short rows."""

	def __init__(self, wide: int, narrow: int, count: int) -> None:
		super().__init__()
		linear, self.width = torch.nn.Linear, narrow
		self.first = linear(narrow, wide)
		self.wide = torch.nn.Sequential(linear(wide, 2 * wide), torch.nn.ReLU(), linear(2 * wide, wide))
		self.narrow = torch.nn.ModuleList(linear(narrow, narrow) for _ in range(count))

	def forward(self, x: torch.Tensor) -> torch.Tensor:
		x = self.wide(self.first(x)).unflatten(-1, (-1, self.width))
		for layer in self.narrow:
			x = x + layer(x).relu()
		return x.mean(-2)


def claims(study: wb.Study, uniform: list[str], gain: float = 0, **options: Any) -> Claims:
	"""`gain` is what the choice must win over the first uniform variant; 1 asks it to beat all."""
	start, budget = time.monotonic(), options.get("max_error")
	best = study.optimize(**options)
	print(f"The search took {time.monotonic() - start:.0f} s.\n{study.candidates()!r}\n{best!r}")
	if missing := [name for name in uniform if name not in study.table().index]:
		study.add(missing)
	table = study.table()
	print(table[["latency_ms", "rel_error", "harm", "judgement", "effective"]].to_string())
	ratios = (table.latency_ms[uniform] / table.latency_ms[best.name]).dropna()
	within = table.rel_error <= budget if budget else table.judgement == "close"
	yield f"{best.name} is within the budget", bool(within[best.name])
	rival = ratios[within[ratios.index]].idxmin()
	yield (
		f"{rival}, the best uniform variant within it, takes {ratios[rival]:.2f}× its time",
		ratios[rival] >= 1 / (1 + RESOLUTION),
	)
	if gain > 1:
		over = ratios[uniform[0]]
		yield f"it is {over:.2f}× faster than {uniform[0]} (at least {gain})", over >= gain
	elif gain:
		yield (
			f"it is a mix, and {ratios.min():.2f}× faster than the fastest uniform variant",
			bool(best.keep) and ratios.min() > 1 + RESOLUTION,
		)


def seeded(net: nets.Net, batch: int, uniform: list[str], gain: float, **options: Any) -> Claims:
	"""The first quarter of the samples calibrates."""
	module, data = net
	calibration, measured = np.split(data, [len(data) // 4])
	study = wb.compare(
		wb.load(module, data[:2]),
		uniform,
		data=measured,
		calibration=calibration,
		task="regression",
		batch_sizes=batch,
	)
	return claims(study, uniform, gain, max_error=MAX_ERROR, **options)


def wide_and_narrow(wide: int, narrow: int, count: int, rows: int) -> nets.Net:
	torch.manual_seed(0)
	return WideAndNarrow(wide, narrow, count).eval(), torch.randn(16, rows, narrow).numpy()


def cpu(**options: Any) -> Claims:
	"""These searches start from a study of one variant."""
	for name in ("fashion", "transformer", "denoise"):
		study = wb.compare(f"example:{name}", ON_A_CPU[0], batch_sizes=32)
		variants = ON_A_CPU if torch.cuda.is_available() else None
		yield from claims(study, ON_A_CPU, variants=variants, **options)


def main() -> bool:
	parser = argparse.ArgumentParser()
	parser.add_argument("cases", nargs="*", default=["cpu", "cpu-mixed"])
	parser.add_argument("--depth", type=int, help="fewer blocks in the transformers")
	parser.add_argument("--time-limit", type=float, default=180)
	parser.add_argument("--only", help="the GPU's uniform variants, such as trt:fp16,trt:int8")
	given = parser.parse_args()
	depth, seconds = {"depth": given.depth} if given.depth else {}, given.time_limit
	only = given.only and given.only.split(",")
	on_gpu = partial(seeded, uniform=only or ON_A_GPU, variants=only, time_limit=seconds)
	on_cpu = partial(seeded, uniform=ON_A_CPU, variants=ON_A_CPU, time_limit=seconds)
	cases = {
		"cpu": partial(cpu, time_limit=seconds),
		"cpu-mixed": lambda: on_cpu(wide_and_narrow(1024, 8, 8, 16), 8, gain=1),
		"vit": lambda: on_gpu(nets.vit(**depth, samples=16), 32, gain=0),
		"bert": lambda: on_gpu(nets.bert(**depth, samples=16), 32, gain=0),
		"resnet50": lambda: on_gpu(nets.resnet50(samples=16), 32, gain=0),
		"llama": lambda: on_gpu(nets.llama(**depth, samples=8), 8, gain=1.25),
		"mixed": lambda: on_gpu(wide_and_narrow(2048, 8, 4, 64), 128, gain=1),
	}
	return all_hold(cases, given.cases)


if __name__ == "__main__":
	sys.exit(not main())
