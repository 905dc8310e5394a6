"""Perplexity in each format by default, and our AWQ and GPTQ against llm-compressor's GPTQ.

    python -m benchmarks.language_quality [gpt2] [smollm2] [int4] [--peers FILE] [--peers-only]

Both sides calibrate on the same passages, and are measured on others. llm-compressor pins its own
transformers, so run `int4 --peers FILE --peers-only` where it is installed, and then ours with the
same file. The time limit is meant for two cores.
"""

import math
import os
import sys
import tempfile
import time
from collections.abc import Mapping
from functools import partial
from importlib.metadata import version

import torch
import transformers
from torch.nn import functional

import workbench as wb
from benchmarks import assets
from benchmarks.claims import Claims
from benchmarks.peers import llm_compressor
from benchmarks.peers.figures import Arrays, Peers, main

PASSAGES = {"calibration": 64, "held_out": 24}
BLOCK = 64
LEAST_REMOVED, MOST_OVER_PEER, TIME_LIMIT_S = 0.30, 0.02, 600


def passages(name: str) -> list[Arrays]:
	return [assets.passages(name, count, split) for split, count in PASSAGES.items()]


def pretrained(name: str) -> torch.nn.Module:
	return assets.transformer(transformers.AutoModelForCausalLM, name).eval()


@torch.no_grad()
def perplexity(module: torch.nn.Module, data: Arrays) -> float:
	losses = [
		functional.cross_entropy(
			module(input_ids=ids).logits[:, :-1].flatten(0, 1), ids[:, 1:].ravel(), reduction="none"
		)
		for ids in torch.from_numpy(data["input_ids"]).split(8)
	]
	return float(torch.cat(losses).double().mean().exp())


def reference_study(name: str, calibration: Arrays, held_out: Arrays) -> wb.Study:
	"""Its one variant reads no calibration samples, so each that is added pays its whole cost."""
	example = {key: torch.from_numpy(array[:2]) for key, array in held_out.items()}
	model = wb.load(pretrained(name), example=example)
	options = {"task": "language", "latency": False, "progress": False}
	return wb.compare(model, ["ort:fp32"], data=held_out, calibration=calibration, **options)


def measure(study: wb.Study, variant: wb.Variant) -> tuple[float, float]:
	"""Its perplexity, infinite if it did not run, and the seconds to make and measure it."""
	start = time.perf_counter()
	study.add([variant], progress=False)
	seconds, table = time.perf_counter() - start, study.table()
	row, exact = table.loc[variant.name], table.score["reference"]
	print(
		f"  {variant.name}: perplexity {row.score:.2f} ({row.score / exact - 1:+.1%}), harm "
		f"{row.harm:.3g}, {seconds:.0f} s; {row.effective}. {row.note}",
		flush=True,
	)
	return math.inf if math.isnan(row.score) else row.score, seconds


def same_reference(study: wb.Study, by_hand: float) -> tuple[str, bool]:
	ours = study.table().score["reference"]
	statement = f"perplexity in fp32 is {ours:.2f}, and {by_hand:.2f} in transformers"
	return statement, math.isclose(ours, by_hand, rel_tol=1e-3)


def defaults(name: str, limits: Mapping[str, float | None], peers: Peers) -> Claims:
	"""`limits` holds each format's greatest rise in perplexity, or None to show it alone."""
	calibration, held_out = data = passages(name)
	exact = peers.figures(f"{name} in fp32", data, lambda: perplexity(pretrained(name), held_out))
	print(f"  transformers, fp32: perplexity {exact:.2f}")
	if peers.only:
		return
	study = reference_study(name, calibration, held_out)
	yield same_reference(study, exact)
	for precision, limit in limits.items():
		rise = measure(study, wb.Variant("sim", precision))[0] / exact - 1
		if limit is not None:
			yield f"{precision} adds {rise:.1%} to perplexity (at most {limit:.0%})", rise <= limit


def published(calibration: Arrays, held_out: Arrays) -> dict[str, float | str]:
	figures = {"fp32": perplexity(pretrained(assets.SMOLLM2), held_out)}
	for weights in ("round", "gptq"):
		module = pretrained(assets.SMOLLM2)
		llm_compressor.quantize(module, weights, BLOCK, calibration)
		figures[weights] = perplexity(module, held_out)
	return figures | {"version": version("llmcompressor")}


def int4(peers: Peers) -> Claims:
	data = passages(assets.SMOLLM2)
	peer = peers.figures(f"int4 in groups of {BLOCK}", data, partial(published, *data))
	exact = peer["fp32"]
	print(
		f"  llm-compressor {peer['version']}: perplexity {exact:.2f} in fp32, {peer['round']:.2f} "
		f"by rounding and {peer['gptq']:.2f} by GPTQ"
	)
	if peers.only:
		return
	study = reference_study(assets.SMOLLM2, *data)
	yield same_reference(study, exact)
	ours = {
		weights: measure(study, wb.Variant("sim", "int4", weights=weights, block=BLOCK))
		for weights in ("round", "awq", "gptq")
	}
	plain, _ = ours.pop("round")
	name = min(ours, key=ours.__getitem__)
	best, seconds = ours[name]
	removed, over = (plain - best) / (plain - exact), best / peer["gptq"] - 1
	yield (
		f"{name} removes {removed:.0%} of rounding's rise (at least {LEAST_REMOVED:.0%})",
		removed >= LEAST_REMOVED,
	)
	yield (
		f"its perplexity is {over:+.1%} from the peer's (at most {MOST_OVER_PEER:+.0%})",
		over <= MOST_OVER_PEER,
	)
	yield f"it takes {seconds:.0f} s (at most {TIME_LIMIT_S})", seconds <= TIME_LIMIT_S


_LIMITS = {"w8": 0.03, "fp8": 0.05, "int8": None, "mxfp8": None, "nvfp4": None}
CASES = {
	"gpt2": partial(defaults, assets.DISTILGPT2, _LIMITS | {"int8": 0.10}),
	"smollm2": partial(defaults, assets.SMOLLM2, _LIMITS),
	"int4": int4,
}

if __name__ == "__main__":
	with tempfile.TemporaryDirectory() as os.environ["WORKBENCH_CACHE"]:  # so that times are cold
		sys.exit(main(CASES))
