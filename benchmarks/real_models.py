"""Take real models through load, compare, layers and export, and watch the memory that it takes.

    python -m benchmarks.real_models [NAME ...]

Each model runs in a fresh process with an empty cache. Its memory is that of the whole process
tree, the user's own copy of the model included, against a budget of 4 × the model's size + 1 GB.
Mapped files count, and a file that two processes map (PyTorch's library) counts once. The plain sum
of the processes' resident sizes, which counts it twice, is printed too. Linux only.
"""

import json
import os
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import psutil

SAMPLES = 8
VARIANTS = ["ort:fp32", "sim:fp16", "sim:bf16", "sim:int8", "sim:fp8", "sim:int4", "ort:int8"]
TORCH_VARIANTS = ["torch:bf16"]
MINILM_ONNX = "Xenova/all-MiniLM-L6-v2"
#: The source, and the samples that it is studied on.
Case = tuple[Any, Any]


def image_classifier(name: str) -> Case:
	import transformers

	from benchmarks import assets

	net = transformers.AutoModelForImageClassification.from_pretrained(assets.location(name))
	return net, {"pixel_values": assets.photographs(SAMPLES)}


def language_model(name: str) -> Case:
	import transformers

	from benchmarks import assets

	tokenizer = transformers.AutoTokenizer.from_pretrained(assets.location(name))
	tokenizer.pad_token = tokenizer.eos_token
	net = transformers.AutoModelForCausalLM.from_pretrained(assets.location(name))
	return net, tokenizer(assets.sentences(SAMPLES), padding=True, return_tensors="pt")


def prepare_minilm(folder: Path) -> None:
	import transformers
	from huggingface_hub import hf_hub_download

	from benchmarks import assets

	(folder / "model.onnx").symlink_to(hf_hub_download(MINILM_ONNX, "onnx/model.onnx"))
	tokenizer = transformers.AutoTokenizer.from_pretrained(MINILM_ONNX)
	np.savez(folder / "data.npz", **tokenizer(assets.sentences(SAMPLES), padding=True))


def prepare_large(folder: Path, width: int = 4096, layers: int = 33) -> None:
	"""Residual dense layers with seeded random weights: 2.2 GB."""
	import onnx_ir as ir

	from workbench.models import save_onnx

	def weight(seed: int) -> ir.Tensor:
		normal = np.random.default_rng(seed).standard_normal((width, width), "f")
		return ir.Tensor(normal / (4 * width**0.5))

	tape, kind, shape = ir.tape.Tape(), ir.DataType.FLOAT, ir.Shape([width, width])
	hidden = first = ir.val("x", kind, ["batch", width])
	for layer in range(layers):
		drawn = ir.LazyTensor(partial(weight, layer), kind, shape)
		product = tape.op("MatMul", [hidden, tape.initializer(drawn, f"dense{layer}.weight")])
		hidden = tape.op("Add", [hidden, tape.op("Tanh", [product])])
	hidden.name, hidden.type, hidden.shape = "y", first.type, first.shape
	graph = ir.Graph(
		[first],
		[hidden],
		nodes=tape.nodes,
		initializers=tape.initializers,
		opset_imports={"": 20},
		name="large",
	)
	save_onnx(ir.Model(graph, ir_version=10), folder / "model.onnx")
	np.savez(folder / "data.npz", x=weight(layers).numpy()[:SAMPLES] * 256)


PYTORCH: dict[str, Callable[[str], Case]] = {
	"microsoft/resnet-50": image_classifier,
	"google/vit-base-patch16-224": image_classifier,
	"distilbert/distilgpt2": language_model,
}
ONNX: dict[str, Callable[[Path], None]] = {MINILM_ONNX: prepare_minilm, "large": prepare_large}


def study(name: str, folder: Path) -> None:
	"""Runs in the measured process, and leaves its stage and its findings in `folder`."""
	import onnx

	import workbench as wb

	def begin(stage: str) -> None:
		with (folder / "stages").open("a") as stages:
			print(stage, file=stages)

	begin("load")
	if name in PYTORCH:
		source, data = PYTORCH[name](name)
		model, variants = wb.load(source, example=data), VARIANTS + TORCH_VARIANTS
	else:
		model, data, variants = wb.load(folder / "model.onnx"), folder / "data.npz", VARIANTS
	begin("compare")
	result = wb.compare(model, variants, data=data, latency=False, progress=False)
	table = result.table()
	print(table[["status", "rel_error", "top1_agreement"]].to_string(), flush=True)
	begin("layers")
	layers = result.layers("sim:int8", progress=False)
	begin("export")
	for variant in ("sim:fp16", "sim:int8"):
		result.export(variant, folder / "exported.onnx")
		onnx.checker.check_model(folder / "exported.onnx")
	findings = {
		"size": model.size_bytes,
		"variants": len(variants),
		"failed": table["note"][table["status"] != "ok"].to_dict(),
		"fp32_error": table["rel_error"]["ort:fp32"],
		"layers": len(layers),
	}
	(folder / "findings").write_text(json.dumps(findings))


@dataclass
class Stage:
	seconds: float = 0
	peak: int = 0
	summed_peak: int = 0


def resident_bytes(processes: list[psutil.Process]) -> int:
	"""Unlike the proportional size, this does not shrink when other programs share a library."""
	private, files = 0, Counter[str]()
	for process in processes:
		for region in process.memory_maps():
			private += region.anonymous
			files[region.path] = max(files[region.path], region.rss - region.anonymous)
	return private + files.total()


def watch(name: str, folder: Path) -> dict[str, Stage]:
	(folder / "stages").write_text("load\n")
	command = [sys.executable, "-m", __spec__.name, "--study", name, str(folder)]
	child = psutil.Popen(command, env=os.environ | {"WORKBENCH_CACHE": str(folder / "cache")})
	stages: dict[str, Stage] = {}
	while child.poll() is None:
		started = time.perf_counter()
		stage = stages.setdefault((folder / "stages").read_text().split()[-1], Stage())
		with suppress(psutil.Error):  # a process has just ended
			tree = [child, *child.children(recursive=True)]
			summed = sum(process.memory_info().rss for process in tree)
			stage.summed_peak = max(stage.summed_peak, summed)
			if summed > stage.peak:
				stage.peak = max(stage.peak, resident_bytes(tree))
		time.sleep(0.05)
		stage.seconds += time.perf_counter() - started
	return stages


def measure(name: str) -> bool:
	print(f"\n{name}", flush=True)
	with tempfile.TemporaryDirectory() as temporary:
		folder = Path(temporary)
		if name in ONNX:
			ONNX[name](folder)
		stages = watch(name, folder)
		for title, stage in stages.items():
			print(
				f"  {title:8} {stage.seconds:5.0f} s {stage.peak / 1e9:6.2f} GB (summed {stage.summed_peak / 1e9:.2f})"
			)
		if not (folder / "findings").exists():
			print("  FAILED: the study did not finish")
			return False
		found = json.loads((folder / "findings").read_text())
	peak, budget = max(stage.peak for stage in stages.values()), 4 * found["size"] + 1e9
	print(
		f"  {found['size'] / 1e6:,.0f} MB, {found['variants']} variants, {found['layers']} layers, "
		f"ort:fp32 error {found['fp32_error']:.1e}; peak {peak / 1e9:.2f} GB of "
		f"{budget / 1e9:.2f} GB: {'within' if peak <= budget else 'OVER'} the budget"
	)
	for variant, note in found["failed"].items():
		print(f"  FAILED {variant}: {note}")
	return peak <= budget and not found["failed"] and found["fp32_error"] < 1e-4


if __name__ == "__main__":
	if sys.argv[1:2] == ["--study"]:
		study(sys.argv[2], Path(sys.argv[3]))
	else:
		results = [measure(name) for name in sys.argv[1:] or [*PYTORCH, *ONNX]]
		sys.exit(0 if all(results) else 1)
