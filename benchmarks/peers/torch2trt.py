"""From a module and an example input to outputs side by side, the error and the latency.

python -m benchmarks.peers.torch2trt [resnet50 resnet101 resnest50d]     (GPU, timm)
"""

import sys

import pandas as pd

import workbench as wb
from benchmarks.peers.networks import images, timm_module

VARIANTS = ["trt:fp32", "trt:fp16", "torch:fp16+graph"]


def main(names: list[str]) -> None:
	for name in names:
		study = wb.compare(timm_module(name), VARIANTS, data=images(1))
		outputs = pd.DataFrame({row: next(iter(study.outputs(row).values()))[0] for row in ["reference", *VARIANTS]})
		table = study.table()[["device", "effective", "rel_error", "latency_ms", "speedup"]]
		table["summed_abs_error"] = outputs.sub(outputs["reference"], axis=0).abs().sum()
		print(f"\n{name}\n{outputs.head(10).T.to_string()}\n{table.to_string()}")


if __name__ == "__main__":
	main(sys.argv[1:] or ["resnet50", "resnet101", "resnest50d"])
