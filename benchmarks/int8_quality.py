"""The harm of our default INT8 against ONNX Runtime's quantizer at its best for the same target.

    python -m benchmarks.int8_quality [resnet50] [sst2] [minilm] [--peers FILE] [--peers-only]

`sim:int8` meets the peer's symmetric settings, and `ort:int8` all of them. Both sides calibrate on
the same samples and are measured on others. The peer gets every advantage: it calibrates on no
padding, its graphs run as written, where no integer kernel can saturate, and its least harm on the
held-out samples counts. A setting is dropped if, on the first eighth of them, its relative error
is over 1.5 times the least of its kind.
"""

import logging
import math
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnxruntime
import torch

import workbench as wb
from benchmarks import assets
from benchmarks.claims import Claims
from benchmarks.peers import onnxruntime_int8
from benchmarks.peers.figures import Arrays, Peers, main

PHOTOGRAPHS, SENTENCES, REVIEWS, REVIEWS_TO_CHOOSE_FROM = 192, 384, 512, 2048
FIRST_SHARE, DROPPED_OVER = 1 / 8, 1.5
NEIGHBOURS, BATCH = 10, 16


class Case(NamedTuple):
	module: torch.nn.Module
	task: str
	calibration: Arrays
	held_out: Arrays
	max_error: float | None = None


def rows(data: Arrays, chosen: slice | np.ndarray) -> Arrays:
	return {name: array[chosen] for name, array in data.items()}


def in_batches(run: Callable[[Arrays], np.ndarray], data: Arrays) -> np.ndarray:
	starts = range(0, len(next(iter(data.values()))), BATCH)
	return np.concatenate([run(rows(data, slice(at, at + BATCH))) for at in starts])


def resnet50() -> Case:
	"""Few of the crops show an ImageNet class, so many lie near a decision."""
	data = assets.photographs(32, "calibration"), assets.photographs(PHOTOGRAPHS)
	return Case(assets.resnet50(), "classification", *({"pixel_values": one} for one in data))


@torch.no_grad()
def sst2() -> Case:
	"""The model is sure of most reviews, so those are held out that it finds hardest in fp32."""
	module = assets.sst2()
	calibration = assets.padded(assets.SST2, assets.reviews(128, "calibration"), 16)
	pool = assets.padded(assets.SST2, assets.reviews(REVIEWS_TO_CHOOSE_FROM), 16)
	logits = in_batches(lambda batch: module(*map(torch.from_numpy, batch.values())).numpy(), pool)
	hardest = np.sort(np.argsort(abs(logits[:, 0] - logits[:, 1]))[:REVIEWS])
	return Case(module, "classification", calibration, rows(pool, hardest))


def minilm() -> Case:
	data = assets.tokens(assets.MINILM, 128, "calibration"), assets.tokens(assets.MINILM, SENTENCES)
	return Case(assets.minilm(), "embedding", *data, max_error=0.10)


def as_written(model: onnx.ModelProto) -> Callable[[Arrays], np.ndarray]:
	options = onnxruntime.SessionOptions()
	options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
	options.add_session_config_entry("session.intra_op.allow_spinning", "0")
	session = onnxruntime.InferenceSession(model.SerializeToString(), options)
	return partial(in_batches, lambda batch: session.run(None, batch)[0])


def answers(outputs: np.ndarray) -> list[set[int]]:
	"""Each sample's class, or its nearest neighbours by the cosine of its pooled tokens."""
	if outputs.ndim == 2:
		return [{best} for best in outputs.argmax(1)]
	vectors = outputs.sum(1)
	vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
	cosines = vectors @ vectors.T
	np.fill_diagonal(cosines, -math.inf)
	return list(map(set, np.argsort(-cosines)[:, :NEIGHBOURS]))


def scores(got: np.ndarray, expected: np.ndarray, data: Arrays) -> dict[str, Any]:
	"""The answers that change, out of how many, and the relative error, all without padding."""
	real = data["attention_mask"][: len(got), :, None] if got.ndim == 3 else 1
	got, expected = (side[: len(got)].astype(float) * real for side in (got, expected))
	before, after = answers(expected), answers(got)
	return {
		"changed": sum(len(old - new) for old, new in zip(before, after, strict=True)),
		"answers": sum(map(len, before)),
		"rel_error": np.linalg.norm(got - expected) / np.linalg.norm(expected),
	}


def in_words(found: dict[str, Any]) -> str:
	changed, count = found["changed"], found["answers"]
	return f"harm {changed / count:.4f} ({changed} of {count}), error {found['rel_error']:.4f}"


def peer_settings(model: wb.Model, case: Case) -> list[dict[str, Any]]:
	graph, data, found = onnx.load(model.path), case.held_out, []
	expected = as_written(graph)(data)
	first = rows(data, slice(int(len(expected) * FIRST_SHARE)))
	with tempfile.TemporaryDirectory() as folder:
		onnx.save(graph, source := Path(folder, "source.onnx"))
		for kind in ("symmetric", "asymmetric"):
			made = dict(onnxruntime_int8.models(source, case.calibration, kind == "symmetric"))
			early = {m: scores(as_written(one)(first), expected, data) for m, one in made.items()}
			least = min(one["rel_error"] for one in early.values())
			for method, figures in early.items():
				if not (dropped := bool(figures["rel_error"] > DROPPED_OVER * least)):
					figures = scores(as_written(made[method])(data), expected, data)
				found.append({"kind": kind, "method": method, "dropped": dropped, **figures})
	return [one | {"version": onnxruntime.__version__} for one in found]


def claims(make: Callable[[], Case], peers: Peers) -> Claims:
	case = make()
	example = rows(case.calibration, slice(2))
	axes = {name: {0: "batch", 1: "tokens"} for name in example} if "input_ids" in example else None
	model = wb.load(case.module, example, dynamic=axes)
	data = case.calibration, case.held_out
	theirs = peers.figures(f"{make.__name__} in int8", data, partial(peer_settings, model, case))
	for one in theirs:
		said = f"dropped at an error of {one['rel_error']:.4f}" if one["dropped"] else in_words(one)
		print(f"  ONNX Runtime {one['version']}, {one['kind']}, {one['method']}: {said}")
	if peers.only:
		return
	kept = [one for one in theirs if not one["dropped"]]
	rivals = {"sim:int8": [one for one in kept if one["kind"] == "symmetric"], "ort:int8": kept}
	options = {"task": case.task, "calibration": case.calibration, "latency": False}
	study = wb.compare(model, list(rivals), data=case.held_out, progress=False, **options)
	(expected,) = study.outputs("reference").values()
	for name, settings in rivals.items():
		row = study.table().loc[name]
		print(f"  {name}: {row.effective}. {row.note}")
		if row.status != "ok":
			yield f"{name} runs", False
			continue
		ours = scores(*study.outputs(name).values(), expected, case.held_out)
		yield (
			f"its row's harm, {row.harm:.4f}, is what the peer's measure gives",
			math.isclose(row.harm, ours["changed"] / ours["answers"], rel_tol=0.01),
		)
		best = min(settings, key=lambda one: (one["changed"], one["rel_error"]))
		yield (
			f"{name} has {in_words(ours)}; the peer at best ({best['kind']}, {best['method']}) has {in_words(best)}",
			ours["changed"] <= best["changed"],
		)
		if limit := case.max_error:
			yield f"its error is {row.rel_error:.4f} (at most {limit})", row.rel_error <= limit


CASES = {make.__name__: partial(claims, make) for make in (resnet50, sst2, minilm)}

if __name__ == "__main__":
	logging.disable(logging.WARNING)
	sys.exit(main(CASES))
