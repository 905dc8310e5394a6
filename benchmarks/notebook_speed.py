"""How quickly the widget answers in a real JupyterLab, and how large an executed lesson is.

    python -m benchmarks.notebook_speed

Times run from the click, inside the page, until the result is drawn. The floor is the same picker
on a tiny output. Exits non-zero if a median or the size passes its limit.
"""

import os
import shutil
import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np
from playwright.sync_api import expect

import workbench as wb
from tests.browser.lab import Lab, Notebook, running_lab
from tests.graphs import mlp, model_from_text
from tests.widgets.models import write_endless_in_bf16

LIMIT_S = 1.0
LIMIT_MB = 2.0
REPEATS = 6
VARIANTS = ["sim:tf32", "sim:fp16", "sim:bf16"]
LESSON = Path(__file__).parents[1] / "notebooks" / "01_five_minutes.ipynb"

_TIME_REDRAW = """(button) => new Promise((resolve) => {
    const started = performance.now();
    const done = () => requestAnimationFrame(() => resolve((performance.now() - started) / 1000));
    button.closest(".pwb-page").querySelector(".js-plotly-plot").once("plotly_afterplot", done);
    button.click();
})"""
_TIME_CANCEL = """(button) => new Promise((resolve) => {
    const started = performance.now(), widget = button.closest(".pwb-app");
    const check = () => widget.querySelector("[role=status]")?.textContent.includes("Cancelled")
        ? resolve((performance.now() - started) / 1000) : requestAnimationFrame(check);
    button.click();
    check();
})"""


def save_studies(folder: Path) -> None:
	random = np.random.default_rng(0)
	wb.compare(mlp(), VARIANTS, latency=False).save(folder / "tiny.study")
	wide = model_from_text("g (float[N,2000,2000] x) => (float[N,2000,2000] y) { y = Tanh(x) }")
	data = random.standard_normal((2, 2000, 2000), np.float32)
	wb.compare(wide, VARIANTS, data=data, latency=False).save(folder / "wide.study")
	steps = "\n".join(f"v{at + 1} = Mul(v{at}, gain)" if at % 2 else f"v{at + 1} = Tanh(v{at})" for at in range(2000))
	deep = model_from_text(f"g (float[N,16] v0) => (float[N,16] v2000) {{ {steps} }}", gain=np.float32(1.1))
	study = wb.compare(deep, VARIANTS, latency=False)
	for variant in VARIANTS:
		study.layers(variant)
	study.save(folder / "deep.study")


def redraws(notebook: Notebook, study: int, tab: str, buttons: tuple[str, str]) -> list[float]:
	"""Press two buttons in turn, in the widget of that cell."""
	notebook.widget = notebook.page.locator(".pwb-app").nth(study)
	notebook.turn_to(tab)
	expect(notebook.widget.locator(".gtitle")).to_contain_text("Errors in")
	return [notebook.button(buttons[turn % 2]).evaluate(_TIME_REDRAW) for turn in range(REPEATS)]


def cancels(notebook: Notebook) -> list[float]:
	"""Cancel a native call that would never return."""
	notebook.widget = notebook.page.locator(".pwb-app").last
	notebook.tick_only("sim:bf16")
	times = []
	for _ in range(REPEATS):
		notebook.click("Run")
		expect(notebook.widget.locator(".pwb-steps")).to_contain_text("sim:bf16 running")
		times.append(notebook.button("Cancel").evaluate(_TIME_CANCEL))
	return times


def widget_times(lab: Lab) -> dict[str, list[float]]:
	save_studies(lab.root)
	write_endless_in_bf16(lab.root)
	cells = [f"wb.Workbench('{name}.study')" for name in ("tiny", "wide", "deep")]
	cells.append("wb.Workbench('endless.onnx', data='endless.npy')")
	scales, views = ("Relative", "Absolute"), ("Through the network", "Heatmap")
	with lab.open(lab.write("speed.ipynb", "import workbench as wb", *cells)) as notebook:
		notebook.run_all()
		return {
			"picker, 32×10 output (floor)": redraws(notebook, 0, "Errors", scales),
			"picker, 2000×2000 output": redraws(notebook, 1, "Errors", scales),
			"picker, 2,000-node model": redraws(notebook, 2, "Layers", views),
			"Cancel": cancels(notebook),
		}


def lesson_megabytes(lab: Lab) -> float:
	shutil.copy(LESSON, lab.root)
	with lab.open(LESSON.name) as notebook:
		notebook.run_all()
		notebook.run()
		notebook.turn_to("Layers")
		expect(notebook.outputs.locator(".pwb-saved img")).to_have_count(4)
		notebook.save()
	return (lab.root / LESSON.name).stat().st_size / 1e6


def main() -> int:
	with tempfile.TemporaryDirectory() as folder, running_lab(Path(folder)) as lab:
		times, size = widget_times(lab), lesson_megabytes(lab)
	medians = {name: statistics.median(taken) for name, taken in times.items()}
	floor = next(iter(medians.values()))
	print(f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}; {REPEATS} repeats")
	for name, median in medians.items():
		slowest = max(times[name])
		print(f"{name:30} median {median:.2f} s, slowest {slowest:.2f} s, {median / floor:.1f}× floor")
	print(f"executed lesson 1: {size:.2f} MB")
	return int(max(medians.values()) > LIMIT_S or size > LIMIT_MB)


if __name__ == "__main__":
	sys.exit(main())
