"""Blame and tune on pretrained transformers, with held-out sentences.

    python -m benchmarks.diagnosis [t5-fp16] [t5-int8] [gpt2]

Each claim is printed with the figure behind it, and the exit status says whether all hold.
"""

import re
import sys
import time

import pandas as pd
import torch

import workbench as wb
from benchmarks import assets
from benchmarks.claims import Claims, all_hold

SENTENCES = 128
TIME_LIMIT_S = 180


def study_of(module: torch.nn.Module, name: str, variants: list, count: int) -> wb.Study:
	data = assets.tokens(name, count)
	study = wb.compare(
		module,
		variants,
		example={key: torch.from_numpy(array[:2]) for key, array in data.items()},
		data=data,
		calibration=assets.tokens(name, SENTENCES, "calibration"),
		latency=False,
		progress=False,
	)
	print(study.table()[["effective", "harm", "judgement", "rel_error", "nonfinite"]].to_string())
	return study


def blame(study: wb.Study, variant: str | wb.Variant) -> pd.DataFrame:
	start = time.perf_counter()
	table = study.blame(variant, progress=False)
	print(f"blame of {variant} took {time.perf_counter() - start:.0f} s")
	for cause in table[(table.index < 6) | table.cause.str.contains("harmless")].itertuples():
		print(f"  harm {cause.harm:<8.2g} effect {cause.effect:<8.2g} {cause.explanation}")
	return table


def tune(study: wb.Study, variant: str | wb.Variant, budget: float, share: float) -> Claims:
	"""`share` is the least part of the nodes, or of the layers, that must stay in low precision."""
	start = time.perf_counter()
	tuned = study.tune(variant, max_error=budget, time_limit=TIME_LIMIT_S, progress=False)
	seconds, row = time.perf_counter() - start, study.table().loc[tuned.name]
	print(f"{tuned!r}\n{row.note}")
	counted = re.search(r"(\d+) of (\d+)", row.effective)
	low = int(counted[1]) / int(counted[2]) if counted else 1.0
	yield f"tuning reaches {row.rel_error:.3g} (at most {budget})", row.rel_error <= budget
	yield f"{row.effective}: {low:.0%} (at least {share:.0%})", low >= share
	yield f"tuning took {seconds:.0f} s (at most {TIME_LIMIT_S})", seconds <= TIME_LIMIT_S


def t5_fp16() -> Claims:
	study = study_of(assets.flan_t5_encoder(), assets.FLAN_T5, ["sim:fp16"], SENTENCES)
	table = blame(study, "sim:fp16")
	overflows = table[table.cause == "overflow"]
	squares = overflows.module[overflows.op == "Pow"]
	yield "blame names the norm's square", squares.str.endswith("1.layer.0.layer_norm").any()
	yield "blame names the residual path", overflows.explanation.str.contains("residual").any()
	yield "blame does not name the Log", "Log" not in set(table.op)
	yield from tune(study, "sim:fp16", 0.002, 2 / 3)


def t5_int8() -> Claims:
	int8 = wb.Variant("sim", "int8", rest="fp32", version=1)
	study = study_of(assets.flan_t5_encoder(), assets.FLAN_T5, [int8], SENTENCES)
	yield from tune(study, int8, 0.10, 48 / 56)


def gpt2() -> Claims:
	with_head = wb.Variant("sim", "int8", version=1, name="sim:int8")
	study = study_of(assets.distilgpt2(), assets.DISTILGPT2, ["sim:fp16", with_head], 64)
	causes = blame(study, "sim:fp16").cause
	overflows = causes[causes.str.contains("overflow")]
	yield "the fp16 overflow is called harmless", set(overflows) == {"harmless overflow"}
	table = blame(study, "sim:int8")
	yield "lm_head does the most harm", table.module[0].endswith("lm_head")
	largest = table.nlargest(3, "effect").module
	yield (
		"h.1.mlp.c_proj is among the three largest effects",
		largest.str.endswith("h.1.mlp.c_proj").any(),
	)


CASES = {"t5-fp16": t5_fp16, "t5-int8": t5_int8, "gpt2": gpt2}

if __name__ == "__main__":
	sys.exit(not all_hold(CASES, sys.argv[1:]))
