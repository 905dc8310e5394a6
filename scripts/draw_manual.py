"""Draw the manual's pictures again, each from the examples that stand before it on its page.

python -m scripts.draw_manual [PAGE...]     (Chromium, on an idle machine: two pictures show times)
"""

import io
import re
import sys
import tempfile
from pathlib import Path

from PIL import Image

from tests.browser.lab import Lab, running_lab

DOCS = Path(__file__).parents[1] / "docs"
PLOT = ".js-plotly-plot .main-svg"
#: For each page: what to show of its last cell, that cell's width, and the most height.
CROPS = {
	"tutorial": (".pwb-app", 980, 305),
	"compare-precisions": (PLOT, 640, 320),
	"your-own-model": (".pwb-table", 820, 320),
	"fix-layers": (PLOT, 640, 320),
	"quantize": (".dataframe", 940, 320),
	"measure-speed": (PLOT, 640, 320),
	"fastest-engine": (".dataframe", 640, 320),
	"check-a-conversion": (".pwb-graph", 700, 380),
	"export-and-gate": ("pre:has-text('Warning')", 640, 320),
}
JUPYTERLAB_MARGINS_PX = 432


def screenshot(lab: Lab, name: str) -> Image.Image:
	selector, width, height = CROPS[name]
	text = next(DOCS.rglob(f"{name}.md")).read_text("utf-8").partition("\n![")[0]
	cells = re.findall(r"^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
	with lab.open(lab.write(f"{name}.ipynb", *cells)) as notebook:
		notebook.page.set_viewport_size({"width": width + JUPYTERLAB_MARGINS_PX, "height": 1600})
		notebook.run_all()
		last = notebook.page.locator(".jp-CodeCell").nth(len(cells) - 1)
		picture = Image.open(io.BytesIO(last.locator(selector).first.screenshot())).convert("RGB")
	return picture.crop((0, 0, picture.width, min(picture.height, height)))


def main(names: list[str]) -> None:
	with tempfile.TemporaryDirectory() as folder, running_lab(Path(folder)) as lab:
		for name in names or CROPS:
			few = screenshot(lab, name).quantize(12, Image.Quantize.MAXCOVERAGE, kmeans=3)
			few.save(DOCS / "pictures" / f"{name}.webp", lossless=True, quality=100, method=6)


if __name__ == "__main__":
	main(sys.argv[1:])
