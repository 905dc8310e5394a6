"""A graph of 2,000 nodes in Chromium, from the record to the painted page. Fails past a limit."""

import shutil
import statistics
import time

from playwright.sync_api import sync_playwright

import workbench as wb
from tests.graphs import model_from_text

LIMITS_S = {"draw": 2, "draw and unfold all": 2, "click": 0.5}
PAINTED = "() => new Promise((done) => requestAnimationFrame(() => setTimeout(done)))"


def timed(page, study):
	marks = [time.perf_counter()]
	page.set_content(study.plot.graph("sim:fp16").to_html())
	for target in ("[data-do='Unfold all']", ".g-frame + button, .g-op", None):
		page.evaluate(PAINTED)
		marks.append(time.perf_counter())
		if target:
			page.eval_on_selector(target, "(one) => one.click()")
	return marks[1] - marks[0], marks[2] - marks[0], marks[3] - marks[2]


if __name__ == "__main__":
	# Branches, skips, and an input that every twentieth node reads, as a mask is.
	skips = {at: max(at - 1 - at % 7, 0) * (at % 20 > 0) for at in range(2000)}
	steps = "\n".join(f"v{at + 1} = Mean(v{at}, v{skip})" for at, skip in skips.items())
	model = model_from_text(f"g (float[N,4] v0) => (float[N,4] v2000) {{ {steps} }}")
	study, missed = wb.compare(model, ["sim:fp16"], latency=False), False
	study.layers("sim:fp16")
	with sync_playwright() as playwright:
		page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
		for modules in ("", [f"block.{at // 20}.part{at // 5}" for at in skips]):
			study.record.layers["sim:fp16"].table["module"] = modules
			runs = zip(*(timed(page, study) for _ in range(5)), strict=True)
			for (step, limit), taken in zip(LIMITS_S.items(), map(statistics.median, runs), strict=True):
				missed |= taken > limit
				print(f"{500 * bool(modules)} modules, {step}: {taken:.2f} s")
	raise SystemExit(missed)
