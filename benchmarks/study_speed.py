"""How long a study takes from a cold start, and when it is repeated.

python -m benchmarks.study_speed cpu     the bundled example
python -m benchmarks.study_speed gpu     ResNet-50 at four TensorRT precisions (timm)
python -m benchmarks.study_speed vit     ViT-B/16 in five variants, and where the time goes (timm)

Cold means a new Python process and an empty cache. The repeat follows in the same process.
"""

import itertools
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict

RESNET = """
from benchmarks.peers.networks import images, timm_module
module, x = timm_module("resnet50"), images(8)
study = lambda: wb.compare(module, ["trt:fp32", "trt:fp16", "trt:bf16", "trt:fp8"], data=x)
"""
TIMED = """
import time, workbench as wb
{setup}
for _ in range(2):
    started = time.perf_counter()
    table = study().table()
    print(time.perf_counter() - started)
    assert set(table["status"]) == {{"ok"}}, table["note"].tolist()
"""
VIT_VARIANTS = ["trt:fp16", "trt:bf16", "trt:fp8", "trt:int4", "torch:fp16+graph"]
VIT_LIMIT_S = 60


def in_new_process(code: str, cache: str) -> tuple[float, list[float]]:
	"""The seconds that the whole process took, and the figures that it printed."""
	started = time.perf_counter()
	environment = {**os.environ, "WORKBENCH_CACHE": cache}
	printed = subprocess.check_output([sys.executable, "-c", code], env=environment)
	return time.perf_counter() - started, [float(line) for line in printed.split()]


def cold_and_repeated(title: str, setup: str) -> None:
	with tempfile.TemporaryDirectory() as cache:
		_, (cold, again) = in_new_process(TIMED.format(setup=setup), cache)
	print(f"{title}: {cold:.2f} s cold, {again:.2f} s repeated ({cold / again:.1f}× quicker)")


def cpu() -> None:
	with tempfile.TemporaryDirectory() as cache:
		floor, _ = in_new_process("pass", cache)
		imported, _ = in_new_process("import workbench", cache)
		whole, _ = in_new_process("import workbench as wb; wb.compare('example:fashion')", cache)
	print(f"import workbench: {imported:.3f} s, where Python alone takes {floor:.3f} s")
	print(f"The example's default study, cold, with start-up and imports: {whole:.1f} s")
	untimed = "compare = wb.compare\nstudy = lambda: compare('example:fashion', latency=False)"
	cold_and_repeated("The same without timing", untimed)


def gpu() -> None:
	cold_and_repeated("ResNet-50 from a module, four TensorRT precisions", RESNET)


class Stopwatch:
	"""A `progress=` callback that notes when each row enters each stage."""

	def __init__(self) -> None:
		self._started = time.perf_counter()
		self.stages: dict[str, list[tuple[str, float]]] = defaultdict(list)

	@property
	def now(self) -> float:
		return time.perf_counter() - self._started

	def __call__(self, text: str, fraction: float | None) -> None:
		row, _, stage = text.rpartition(": ")
		if not self.stages[row] or self.stages[row][-1][0] != stage:
			self.stages[row].append((stage, self.now))

	def first(self, *stages: str) -> float:
		steps = (step for row in self.stages.values() for step in row)
		return min(at for stage, at in steps if stage in stages or not stages)

	def work(self, row: str) -> Counter[str]:
		"""The seconds of each stage, up to the row's errors."""
		spent: Counter[str] = Counter()
		for (stage, start), (_, end) in itertools.pairwise(self.stages[row]):
			if stage == "measured":
				break
			spent[stage] += 0 if stage.startswith("waiting") else end - start
		return +spent


def vit() -> None:
	"""The clock starts at `compare`, with the module in hand and no worker or cache entry."""
	import workbench as wb
	from benchmarks import nets

	module, images = nets.vit()
	with tempfile.TemporaryDirectory() as os.environ["WORKBENCH_CACHE"]:
		watch = Stopwatch()
		study = wb.compare(module, VIT_VARIANTS, data=images, batch_sizes=[1, 32], progress=watch)
		whole = watch.now
	loaded, measured = watch.first(), watch.first("warming up")
	work = {row: watch.work(row) for row in watch.stages}
	in_turn = sum(spent.total() for spent in work.values())
	print(f"{loaded:5.1f} s  imports, and the export to ONNX")
	print(f"{measured - loaded:5.1f} s  builds and errors, whose stages add up to {in_turn:.1f} s")
	for row, spent in work.items():
		print(f"{'':9}{row}: " + ", ".join(f"{stage} {s:.1f}" for stage, s in spent.items()))
	print(f"{whole - measured:5.1f} s  timing")
	print(study.latency()[["variant", "batch", "median_ms", "build_s", "note"]].to_string())
	table = study.table()
	holds = whole <= VIT_LIMIT_S and set(table["status"]) == {"ok"}
	print(f"{'ok' if holds else 'FAILED'}: {whole:.1f} s from cold (at most {VIT_LIMIT_S})")
	if not holds:
		sys.exit(table[["status", "note"]].to_string())


if __name__ == "__main__":
	{"cpu": cpu, "gpu": gpu, "vit": vit}[sys.argv[1] if sys.argv[1:] else "cpu"]()
