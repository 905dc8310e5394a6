"""What only a real page can show: focus, double clicks, reloads and a narrow window."""

import re

import numpy as np
import onnx
import pytest
from PIL import Image
from playwright.sync_api import expect

from tests.graphs import mlp

pytestmark = pytest.mark.browser

IMPORT = "import workbench as wb"
TABS = ["Model", "Data", "Task", "Variants", "Shapes", "Summary", "Changes", "Latency", "Errors"]
TABS += ["Worst samples", "Layers", "Graph", "Tune", "Optimize", "Export", "Show code"]
_FLAWS = """(app) => {
    const kinds = "button, select, input, label, .pwb-heading, .pwb-message, .pwb-grid small";
    const parts = [...app.querySelectorAll(kinds)].filter((part) => part.offsetWidth);
    const name = (part) => `${part.tagName} ${part.textContent || part.value}`.slice(0, 60);
    const pen = document.createElement("canvas").getContext("2d");
    const flaws = [], edge = app.getBoundingClientRect().right;
    parts.forEach((part, at) => {
        const box = part.getBoundingClientRect();
        if (box.right > edge + 1) flaws.push(`${name(part)} sticks out`);
        if (part.matches("button, label") && part.scrollWidth > part.clientWidth + 1) {
            flaws.push(`${name(part)} is cut off`);
        }
        if (part.matches("select")) {
            const shown = part.selectedOptions[0]?.textContent ?? "";
            pen.font = getComputedStyle(part).font;
            if (!shown.trim()) flaws.push(`${name(part)} is blank`);
            if (pen.measureText(shown).width > box.width - 20) flaws.push(`${shown} is cut off`);
        }
        for (const other of parts.slice(at + 1)) {
            const next = other.getBoundingClientRect();
            const across = Math.min(box.right, next.right) - Math.max(box.left, next.left);
            const down = Math.min(box.bottom, next.bottom) - Math.max(box.top, next.top);
            if (across > 1 && down > 1 && !part.contains(other)) {
                flaws.push(`${name(part)} overlaps ${name(other)}`);
            }
        }
    });
    return flaws;
}"""


def type_into(notebook, label, text):
	"""With the keyboard, and without leaving the box."""
	box = notebook.widget.get_by_label(label, exact=True)
	box.select_text()
	box.press_sequentially(text)


def test_what_is_typed_is_used_by_a_run_that_is_clicked_from_inside_the_box(lab):
	onnx.save(mlp(classes=7), lab.root / "typed.onnx")
	(lab.root / "pictures" / "Bag").mkdir(parents=True)
	Image.new("L", (28, 28), "white").save(lab.root / "pictures" / "Bag" / "one.png")
	with lab.open(lab.write("typed.ipynb", f"{IMPORT}\nwb.Workbench()")) as notebook:
		notebook.run_all()
		notebook.tick_only("sim:fp16")
		notebook.turn_to("Data")
		notebook.click("Folder")
		code = notebook.widget.locator(".pwb-code")
		for tab, label, text, written in (
			("Data", "Folder", "pictures", "data='pictures'"),
			("Data", "Mean", "0.25", "mean=0.25"),
			("Task", "Budget", "0.125", "budget=0.125"),
			("Model", "Model file", "typed.onnx", "wb.load('typed.onnx')"),
		):
			notebook.turn_to(tab)
			if tab == "Model":
				notebook.click("File")
			type_into(notebook, label, text)
			notebook.button("Run").click(delay=150)
			expect(notebook.tab("Summary")).to_be_visible()
			notebook.wait_until_idle()
			notebook.turn_to("Show code")
			assert written in code.inner_text()


def test_a_double_click_runs_once_and_replaces_no_file(lab):
	np.save(lab.root / "rows.npy", np.ones((4, 16), "f"))
	onnx.save(mlp(), lab.root / "twice.onnx")
	counting = "runs, start = [], wb.Study.start\nwb.Study.start = lambda *given: (runs.append(1), start(*given))[1]"
	cells = IMPORT, counting, "wb.Workbench('twice.onnx', data='rows.npy')"
	with lab.open(lab.write("twice.ipynb", *cells)) as notebook:
		notebook.run_all()
		notebook.tick_only("sim:bf16")
		notebook.button("Run").dblclick()
		expect(notebook.row("sim:bf16")).to_be_visible()
		notebook.wait_until_idle()
		assert notebook.execute("assert len(runs) == 1")
		notebook.turn_to("Export")
		(file := lab.root / "twice-sim-bf16.onnx").write_text("mine")
		notebook.button("Export ONNX").dblclick()
		expect(notebook.widget.get_by_role("alert")).to_contain_text("exists")
		assert notebook.execute("") and file.read_text() == "mine"
		notebook.button("Replace").dblclick()
		expect(notebook.widget.get_by_role("status")).to_contain_text("Wrote")
		onnx.checker.check_model(file)


def test_a_run_after_the_page_is_reloaded_is_what_the_notebook_saves(lab):
	onnx.save(mlp(), lab.root / "reloaded.onnx")
	name = lab.write("reloaded.ipynb", f"{IMPORT}\nwb.Workbench('reloaded.onnx')")
	with lab.open(name) as notebook:
		notebook.run_all()
		notebook.tick_only("sim:fp16")
		notebook.run()
		notebook.save()
		notebook.reload(name)
		notebook.tick_only("sim:bf16")
		notebook.run()
		expect(notebook.row("sim:bf16")).to_be_visible()
		notebook.save()
	with lab.open(name, kernel=False) as notebook:
		table = notebook.outputs.locator(".pwb-table").first
		expect(table).to_be_visible()
		assert "sim:bf16" in table.inner_text() and "sim:fp16" not in table.inner_text()


def test_nothing_overlaps_and_every_picker_shows_its_value_in_a_narrow_window(lab):
	cells = f"{IMPORT}\nimport numpy as np\nrows = np.ones(3)", "wb.Workbench()"
	with lab.open(lab.write("narrow.ipynb", *cells)) as notebook:
		notebook.page.set_viewport_size({"width": 1024, "height": 768})
		notebook.run_all()
		notebook.tick_only("sim:fp16", "sim:bf16", "sim:int8", "sim:fp8")
		notebook.widget.get_by_text("Calibration and kept layers").click()
		notebook.widget.get_by_text("More formats").click()
		notebook.widget.get_by_label("Method").select_option(index=2)
		notebook.turn_to("Shapes")
		notebook.click("Add a profile")
		notebook.run()
		# Pickers that were drawn for one study must show their values for the next.
		for tab in ("Errors", "Export"):
			notebook.turn_to(tab)
		notebook.tick_only("sim:fp16", "sim:tf32", "sim:int8", "sim:fp8")
		notebook.run()
		flaws = {}
		for tab in TABS:
			notebook.turn_to(tab)
			assert notebook.execute("")
			notebook.wait_until_idle()
			flaws[tab] = notebook.widget.evaluate(_FLAWS)
		notebook.turn_to("Data")
		for source, label in (("Folder", "Pixels"), ("Notebook variable", "Labels")):
			notebook.click(source)
			expect(notebook.widget.get_by_label(label, exact=True)).to_be_visible()
			flaws[source] = notebook.widget.evaluate(_FLAWS)
		assert {place: found for place, found in flaws.items() if found} == {}
		notebook.turn_to("Summary")
		expect(notebook.widget.get_by_role("note")).to_have_text(re.compile("earlier data"))
