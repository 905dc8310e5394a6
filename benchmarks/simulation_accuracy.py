"""Real TensorRT errors beside the simulated errors of the same plans, on pretrained models.

    python -m benchmarks.simulation_accuracy [resnet18] [resnet18-timm] [minilm] [--no-latency]

It needs an NVIDIA GPU, and exits with 1 if a check fails or could not be made.
"""

import argparse
import sys
from collections.abc import Callable, Iterator
from functools import partial

import pandas as pd

import workbench as wb
from benchmarks import assets, timm_resnet

#: The simulated error may differ from TensorRT's by this factor, either way.
AGREEMENT = 1.25
_COLUMNS = "status effective rel_error max_abs_error cosine top1_agreement latency_ms size_mb"


def resnet18(load: Callable[[], object], latency: bool) -> Iterator[tuple[str, bool]]:
	data = assets.photographs(32)
	planned = ("tf32", "fp16", "bf16", "fp8", "int8")
	kept = wb.Variant("trt", "fp16", keep=["op:Conv"], name="trt:fp16, Conv kept")
	study = wb.compare(
		load(),
		["trt:fp32", *_twins(planned), "torch:fp32", "torch:fp16", kept],
		example=data[:2],
		data=data,
		calibration=assets.photographs(64, "calibration"),
		latency=latency,
		progress=False,
	)
	errors = _show(study, planned)
	for name, bound in (("trt:fp32", 1e-5), ("trt:fp16", 2e-3)):
		yield f"{name} is within {bound:g}", errors[name] <= bound
	yield from _agreement(errors, ("bf16", "fp8"))


def minilm(latency: bool) -> Iterator[tuple[str, bool]]:
	data = assets.tokens(assets.MINILM, 128)
	planned = ("fp16", "bf16", "int8", "fp8", "int4")
	study = wb.compare(
		assets.minilm(),
		_twins(planned),
		example={name: array[:2] for name, array in data.items()},
		data=data,
		calibration=assets.tokens(assets.MINILM, 128, "calibration"),
		latency=latency,
		progress=False,
	)
	yield from _agreement(_show(study, planned), ("bf16", "int8", "fp8"))


def _twins(precisions: tuple[str, ...]) -> list[str]:
	return [f"{backend}:{precision}" for precision in precisions for backend in ("trt", "sim")]


def _show(study: wb.Study, planned: tuple[str, ...]) -> pd.Series:
	table = study.table()
	print(table[_COLUMNS.split()].to_string(float_format="{:.4g}".format, na_rep=""))
	print("Devices:", ", ".join(table["device"].dropna().unique()))
	for name, note in table["note"].items():
		if note:
			print(f"{name}: {note}")
	errors = table["rel_error"]
	ratios = (f"{name} {errors[f'trt:{name}'] / errors[f'sim:{name}']:.2f}" for name in planned)
	print("TensorRT's error over the simulated one:", ", ".join(ratios))
	return errors


def _agreement(errors: pd.Series, precisions: tuple[str, ...]) -> Iterator[tuple[str, bool]]:
	for name in precisions:
		ratio = errors[f"trt:{name}"] / errors[f"sim:{name}"]
		yield (
			f"sim:{name} is within {AGREEMENT}× of trt:{name}",
			1 / AGREEMENT <= ratio <= AGREEMENT,
		)


def main() -> int:
	cases = {
		"resnet18": partial(resnet18, assets.resnet18),
		"resnet18-timm": partial(resnet18, timm_resnet.resnet18),
		"minilm": minilm,
	}
	parser = argparse.ArgumentParser(description=__doc__)
	parser.add_argument("models", nargs="*", metavar="|".join(cases))
	parser.add_argument("--no-latency", dest="latency", action="store_false")
	options, held = parser.parse_args(), []
	for name in options.models or cases:
		print(f"\n{name}")
		for claim, holds in cases[name](options.latency):
			print(f"{'holds' if holds else 'FAILS'}: {claim}")
			held.append(holds)
	return 0 if all(held) else 1


if __name__ == "__main__":
	sys.exit(main())
