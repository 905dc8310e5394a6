import json
import re
import shutil
from pathlib import Path

import nbformat
import onnx
import pytest
from playwright.sync_api import expect

from tests.browser.lab import watched_page
from tests.graphs import mlp
from tests.plots import exhibits
from tests.plots.records import add_layers, add_timings, noisy_record
from tests.widgets.models import write_endless_in_bf16
from workbench.plots import write_report
from workbench.results.storage import save_record

pytestmark = pytest.mark.browser

HOSTILE = '<script>window.ran=1</script><img src=x onerror="window.ran=1">$x$'
LESSON = Path(__file__).parents[2] / "notebooks" / "01_five_minutes.ipynb"
IMPORT = "import workbench as wb"


def brightness(text):
	colour = text.evaluate("text => getComputedStyle(text).fill")
	return sum(map(int, re.findall(r"\d+", colour)[:3])) / 3


def test_run_all_on_the_first_lesson_draws_the_table_and_plots_in_both_themes(lab):
	shutil.copy(LESSON, lab.root)
	with lab.open(LESSON.name) as notebook:
		notebook.run_all()
		expect(notebook.button("Run")).to_be_enabled()
		expect(notebook.outputs.locator(".pwb-table").first).to_contain_text("reference")
		expect(notebook.plot("Errors in output").locator(".hm image").first).to_be_visible()
		expect(notebook.plot("Latency")).to_contain_text("time of one call (ms)")
		expect(notebook.plot("layers")).to_be_visible()
		assert notebook.page.locator('[data-mime-type$="stderr"]').count() == 0
		assert notebook.page.locator('.modebar-btn[data-title*="Zoom"]').count() > 0
		assert notebook.page.locator('.modebar-btn[data-title*="Share"]').count() == 0
		title = notebook.plot("Latency").locator(".gtitle")
		assert brightness(title) < 60
		notebook.use_theme("Dark")
		assert brightness(title) > 200
		notebook.use_theme("Light")
		notebook.save()
	assert (lab.root / LESSON.name).stat().st_size < 2_000_000


def test_a_student_clicks_from_a_model_to_a_tuned_export_which_outlives_the_kernel(lab):
	onnx.save(mlp(), lab.root / "mlp.onnx")
	name = lab.write("visit.ipynb", f"{IMPORT}\nwb.Workbench()")
	with lab.open(name) as notebook:
		notebook.run_all()
		notebook.click("File")
		path = notebook.widget.get_by_label("Model file")
		path.fill("nowhere.onnx")
		path.press("Enter")
		expect(notebook.widget.get_by_role("alert")).to_contain_text("nowhere.onnx")
		notebook.click("Browse")
		notebook.widget.get_by_role("option", name="mlp.onnx").click()
		expect(notebook.widget).to_contain_text("x: float32 (N, 16)")
		notebook.tick_only("ort:fp32", "sim:fp16", "sim:int8")
		notebook.run()
		expect(notebook.plot("Harm against cost")).to_be_visible()

		names = notebook.widget.locator("td.pwb-name")
		for _ in range(2):
			notebook.widget.locator('th:text-is("error")').click()
		expect(names.first).to_contain_text("sim:int8")
		notebook.click("Relative error")
		expect(notebook.plot("Error against cost")).to_be_visible()
		notebook.widget.get_by_text("see what changed").click()
		expect(notebook.tab("Changes")).to_contain_text("On 32 synthetic samples")
		notebook.turn_to("Task")
		expect(notebook.tab("Task")).to_contain_text("classification, inferred")
		notebook.turn_to("Worst samples")
		sample = notebook.widget.locator("[data-pick]:has(td)").first
		position = sample.get_attribute("data-pick")
		sample.click()
		expect(notebook.plot("Errors in output")).to_contain_text(f"For sample {position}.")

		notebook.turn_to("Layers")
		expect(notebook.plot("layers").locator(".xtick")).to_have_count(3)
		notebook.wait_until_idle()
		notebook.click_layer("sim:int8", "logits")
		expect(notebook.plot("Values going into logits")).to_be_visible()
		expect(notebook.plot("Errors after logits")).to_be_visible()
		notebook.click("Keep this layer in higher precision")
		expect(notebook.widget.get_by_role("note")).to_contain_text("Press Run")
		notebook.run()
		expect(notebook.row("sim:int8, 1 kept")).to_contain_text("1 of 2 layers")

		notebook.turn_to("Tune")
		notebook.tab("Tune").get_by_role("combobox").last.select_option(label="error at most")
		notebook.click("Start tuning")
		expect(notebook.row("sim:int8 tuned")).to_be_visible()
		notebook.turn_to("Export")
		notebook.tab("Export").get_by_label("Variant").select_option(index=4)
		expect(notebook.tab("Export").get_by_role("textbox").first).to_have_value(re.compile("tuned"))
		notebook.click("Export ONNX")
		expect(notebook.widget.get_by_role("status")).to_contain_text("Wrote")
		onnx.checker.check_model(lab.root / "mlp-sim-int8-tuned.onnx", full_check=True)
		notebook.turn_to("Show code")
		expect(notebook.widget.locator(".pwb-code")).to_contain_text("study.tune('sim:int8'")
		saved_copy = notebook.outputs.locator(".pwb-saved")
		expect(saved_copy).to_contain_text("sim:int8 tuned")
		expect(saved_copy).to_be_hidden()
		notebook.save()
	assert "plotly.js" not in json.dumps(nbformat.read(lab.root / name, 4))

	with lab.open(name, kernel=False) as notebook:
		expect(notebook.outputs.locator(".pwb-table").first).to_be_visible()
		expect(notebook.outputs.locator(".pwb-table").first).to_contain_text("sim:int8 tuned")
		for title in ("Harm against cost", "Errors in output", "Latency"):
			picture = notebook.outputs.get_by_alt_text(title)
			expect(picture).to_have_js_property("naturalWidth", 860)
		assert "widget" not in notebook.outputs.inner_text().lower()
		assert lab.processes() == []


def test_cancel_and_a_killed_worker_each_cost_one_row_and_the_kernel_stays_free(lab):
	write_endless_in_bf16(lab.root)
	opening = f"{IMPORT}\nbench = wb.Workbench('endless.onnx', data='endless.npy')\nbench"
	asking = "import os\nprint('kernel', os.getpid())"
	with lab.open(lab.write("faults.ipynb", opening, asking)) as notebook:

		def run_until_stuck():
			notebook.click("Run")
			stage = notebook.widget.locator(".pwb-steps > div", has_text="sim:bf16")
			expect(stage).to_contain_text("running")

		notebook.run_all()
		printed = notebook.outputs.get_by_text(re.compile(r"kernel \d+"))
		kernel = int(printed.inner_text().split()[1])
		notebook.tick_only("sim:fp16", "sim:bf16")
		run_until_stuck()
		expect(notebook.row("sim:fp16")).to_contain_text("simulated")
		notebook.click("Cancel")
		expect(notebook.widget.get_by_role("status")).to_contain_text("Cancelled")
		expect(notebook.row("sim:bf16")).to_contain_text("cancelled")

		run_until_stuck()
		assert notebook.execute("1")
		workers = [process for process in lab.processes() if process.ppid() == kernel]
		assert workers
		for worker in workers:
			worker.kill()
		notebook.wait_until_idle()
		expect(notebook.widget.locator(".pwb-notes")).to_contain_text("worker")
		expect(notebook.widget.locator('td:text-is("failed")')).to_have_count(1)

		notebook.tick_only("sim:fp16", "sim:tf32")
		notebook.run()
		expect(notebook.row("sim:tf32")).to_contain_text("simulated")
		assert kernel in [process.pid for process in lab.processes()]

		# Leaving in the middle of a run must leave no worker behind either.
		notebook.tick_only("sim:bf16")
		run_until_stuck()


def hostile_record():
	record = noisy_record((6, 3), {HOSTILE: 0.1}, output=HOSTILE, name=HOSTILE)
	record.notes = [HOSTILE]
	return add_layers(add_timings(record, {HOSTILE: 1.0}), 4, HOSTILE)


def test_names_stay_text_in_a_cell_and_in_the_widget(lab):
	save_record(hostile_record(), lab.root / "names.study")
	cells = [f"{IMPORT}\nwb.load_study('names.study')", "wb.Workbench('names.study')"]
	with lab.open(lab.write("names.ipynb", *cells)) as notebook:
		notebook.run_all()
		expect(notebook.outputs.first.locator("td.pwb-name").last).to_contain_text(HOSTILE)
		for tab in ("Model", "Summary", "Latency", "Errors", "Worst samples", "Tune", "Layers"):
			notebook.turn_to(tab)
			expect(notebook.tab(tab)).to_contain_text(HOSTILE)
		notebook.click_layer(HOSTILE, f"{HOSTILE}_2")
		expect(notebook.plot("Errors after")).to_contain_text('window.ran=1">$x$_2')
		assert notebook.page.evaluate("window.ran") is None


def test_every_kind_of_change_draws_from_a_saved_study_in_both_themes(lab):
	cells = [IMPORT]
	for make in exhibits.KINDS:
		save_record(make(HOSTILE), lab.root / f"{make.__name__}.study")
		cells.append(f"wb.load_study('{make.__name__}.study').plot.changes('a:x')")
	with lab.open(lab.write("changes.ipynb", *cells)) as notebook:
		notebook.run_all()
		galleries = notebook.outputs.locator(".pwb-cards")
		expect(galleries).to_have_count(len(exhibits.KINDS))
		expect(galleries.filter(has_text=HOSTILE)).to_have_count(len(exhibits.KINDS) - 1)
		assert galleries.locator("img").count() == 11
		for picture in galleries.locator("img").all():
			expect(picture).not_to_have_js_property("naturalWidth", 0)
		assert notebook.page.evaluate("window.ran") is None
		lost, colour = galleries.locator("del").first, "mark => getComputedStyle(mark).color"
		on_white = lost.evaluate(colour)
		notebook.use_theme("Dark")
		assert lost.evaluate(colour) != on_white
		notebook.use_theme("Light")


def test_the_report_is_interactive_offline_and_keeps_names_as_text(lab):
	faults = []
	page = watched_page(lab.browser, faults)
	page.context.set_offline(True)
	page.goto(write_report(hostile_record(), lab.root / "report.html").as_uri())
	expect(page.locator("figure > img")).to_have_count(0)
	assert page.locator(".js-plotly-plot").count() == page.locator("figure").count() > 6
	expect(page.locator("h1")).to_contain_text(HOSTILE)
	for _ in range(2):
		page.locator('th:text-is("error")').first.click()
	expect(page.locator("td.pwb-name").first).to_contain_text(HOSTILE)
	assert page.evaluate("window.ran") is None and faults == []
	page.context.close()


def test_a_student_finds_the_fastest_engine_with_one_click(lab):
	onnx.save(mlp(), lab.root / "fast.onnx")
	with lab.open(lab.write("fast.ipynb", f"{IMPORT}\nwb.Workbench('fast.onnx')")) as notebook:
		notebook.run_all()
		notebook.tick_only("ort:fp32")
		notebook.run()
		notebook.widget.get_by_text("look for the fastest engine").click()
		notebook.click("Find the fastest engine")
		expect(notebook.tab("Optimize")).to_contain_text("Its row is")
		expect(notebook.tab("Optimize").locator(".pwb-time").first).to_be_visible()
		first, last = (notebook.button(tab).bounding_box() for tab in ("Model", "Export"))
		assert first["y"] == last["y"]


def test_a_prompt_typed_just_before_the_click_is_continued_on_both_sides(lab):
	cells = IMPORT, "wb.Workbench('example:language')"
	with lab.open(lab.write("generate.ipynb", *cells)) as notebook:
		notebook.run_all()
		notebook.tick_only("sim:fp16")
		notebook.run()
		notebook.turn_to("Generate")
		notebook.widget.locator("textarea:visible").fill("Mia flies to Peru with a goat.")
		notebook.click("Write the texts")
		texts = notebook.widget.locator(".pwb-written")
		expect(texts).to_contain_text(["goat. The capital is Lima"] * 2)
