import json
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.browser.lab import until, watched_page
from tests.plots.records import crowded_record, noisy_record, record_of
from tests.plots.studies import LATE, late_study, two_output_study
from workbench.plots import write_report
from workbench.results.storage import save_record
from workbench.results.tensors import KeptTensor

pytestmark = pytest.mark.browser

OVERLAPS = Path(__file__).with_name("overlaps.js").read_text()
_RECORD_MESSAGES = r"""() => {
    const send = WebSocket.prototype.send;
    window.sent = [];
    WebSocket.prototype.send = function (data) {
        const text = typeof data === "string" ? data : new TextDecoder().decode(data);
        const found = text.match(/"content":(\{[^{}]*"(?:clicked|picked)"[^{}]*\})/);
        if (found) sent.push(found[1]);
        return send.call(this, data);
    };
}"""


@contextmanager
def showing(lab, name, record, *cells):
	"""In a window 1,024 pixels wide."""
	save_record(record, lab.root / f"{name}.study")
	opening = f"import workbench as wb\nstudy = wb.load_study('{name}.study')"
	with lab.open(lab.write(f"{name}.ipynb", opening, *cells)) as notebook:
		notebook.page.set_viewport_size({"width": 1024, "height": 900})
		notebook.page.evaluate(_RECORD_MESSAGES)
		notebook.run_all()
		yield notebook


def sent(notebook):
	return json.loads(until(lambda: notebook.page.evaluate("sent.pop()"), "a click's message"))


def place(plot, name, x, y):
	"""Where this point of a trace's axes lies in the plot."""
	locate = """(plot, [name, x, y]) => {
        const trace = plot._fullData?.find((trace) => trace.name === name);
        if (!trace) return null;
        const [a, b] = [trace.xaxis, trace.yaxis].map(
            (id) => plot._fullLayout[`${id[0]}axis${id.slice(1)}`]);
        return { x: a._offset + a.l2p(x), y: b._offset + b.l2p(y) };
    }"""
	return until(lambda: plot.evaluate(locate, [name, x, y]), f"the trace {name}")


def tooltip(plot, name, x, y):
	"""Its lines. The pointer leaves first, so that no earlier tooltip is read."""
	plot.hover(position={"x": 2, "y": 2})
	expect(plot.locator(".hovertext")).to_have_count(0)
	plot.hover(position=place(plot, name, x, y))
	expect(plot.locator(".hovertext")).to_have_count(1)
	return plot.locator(".hovertext .line").all_text_contents()


def ranges(plot):
	read = """(plot) => plot._fullLayout._subplots.cartesian.map((id) => {
        const { xaxis, yaxis } = plot._fullLayout._plots[id];
        return [...xaxis.range, ...yaxis.range];
    })"""
	return np.array(plot.evaluate(read))


def zoom(plot, name, start, end):
	before = ranges(plot)
	plot.hover(position=place(plot, name, *start))
	box, to, mouse = plot.bounding_box(), place(plot, name, *end), plot.page.mouse
	mouse.down()
	mouse.move(box["x"] + to["x"], box["y"] + to["y"], steps=4)
	mouse.up()
	until(lambda: (ranges(plot) != before).any(), "the zoom")
	return ranges(plot)


def test_a_late_worst_sample_shows_in_the_widget_and_the_report(lab):
	record = late_study()[0].record
	with showing(lab, "late", record, "wb.Workbench(study)") as notebook:
		notebook.turn_to("Errors")
		plot = notebook.plot("Errors in output")
		expect(plot).to_contain_text(f"The worst is sample {LATE}.")
		expect(plot.locator(".im image")).to_be_visible()
		assert tooltip(plot, "sim:fp16", 320, 150)[2] == "absolute error NaN or ∞"
		assert tooltip(plot, "reference", 320, 150)[2] == "value 9.00e+4"
		assert plot.evaluate(OVERLAPS) == []
	faults = []
	page = watched_page(lab.browser, faults)
	page.goto(write_report(record, lab.root / "late.html").as_uri())
	expect(page.locator(".js-plotly-plot", has_text=f"The worst is sample {LATE}.")).to_be_visible()
	expect(page.locator(f'tr[data-pick="{LATE}"] img')).to_be_visible()
	assert faults == []
	page.context.close()


def test_a_click_on_a_worst_sample_carries_its_variant_and_its_output(lab):
	with showing(lab, "two", two_output_study().record, "wb.Workbench(study)") as notebook:
		notebook.turn_to("Worst samples")
		notebook.tab("Worst samples").get_by_role("combobox").select_option(label="sim:fp16")
		notebook.widget.locator('tr[data-variant="sim:fp16"]').nth(1).click()
		assert sent(notebook).items() >= {"picked": "2", "variant": "sim:fp16", "output": "a"}.items()


def test_a_tooltip_and_a_click_name_the_sample_that_the_subtitle_calls_the_worst(lab):
	exact = np.tile(np.float32([4, 3, 2, 1]), (600, 1))
	outputs = {"a:<x>": exact + np.float32(0.01), "b:x": exact + np.float32(0.02)}
	outputs["a:<x>"][301, 2] += 50
	record = record_of(exact, outputs, task="classification")
	record.data.indices, record.data.class_names = 1000 + 2 * np.arange(600), list("WXYZ")
	with showing(lab, "rows", record, "wb.Workbench(study)") as notebook:
		notebook.turn_to("Errors")
		plot = notebook.plot("Errors in output")
		expect(plot).to_contain_text("The worst is sample 1602.")
		cell = ("a:&lt;x&gt;", 2, 301 // 3)
		assert tooltip(plot, *cell) == ["a:<x>", "sample 1602, class Y", "absolute error 50.0"]
		plot.click(position=place(plot, *cell))
		assert sent(notebook) == {"clicked": ["a:&lt;x&gt;", "y", "301"]}


def test_heatmaps_zoom_together_and_with_their_input(lab):
	inputs = np.random.default_rng(0).random((2, 3, 200, 200), "f")
	maps = noisy_record((2, 2, 300, 300), inputs=inputs)
	maps.rows["sim:int8"].outputs["y"].batches[0][:, 1, 121, 62] += 50
	maps.data.inputs = {"x": KeptTensor([inputs])}
	save_record(crowded_record(), lab.root / "many.study")
	cells = ["study.plot.errors()", "many = wb.load_study('many.study')\nmany.plot.errors()"]
	with showing(lab, "maps", maps, *cells, "many.plot.layers()") as notebook:
		plot = notebook.plot("Errors in output y")
		found = zoom(plot, "sim:fp16", (30, 90), (100, 160))
		assert len(found) == 6 and np.allclose(found, found[0])
		assert found[0] == pytest.approx([30, 100, 160, 90], abs=5)
		assert tooltip(plot, "sim:int8", 62, 121)[1] == "channel 1, row 121, column 62"
		for title, name in (("output last", "sim:fp8"), ("200 layers", "error so far")):
			found = zoom(notebook.plot(title), name, (1, 2), (5, 25))
			assert len(found) > 1 and np.allclose(found, found[0])


def test_no_text_in_any_plot_overlaps_or_is_cut_off_in_a_narrow_window(lab):
	record = crowded_record()
	name = record.measured[-1].name
	variant, layer = repr(name), f"{name!r}, {next(iter(record.layer_samples[name]))!r}"
	calls = ["tradeoff()", "tradeoff('rel_error')", "latency()", "throughput()", "errors()"]
	calls += ["errors(sample=1)", "layers()", "propagation()", f"blame({variant})"]
	calls += [f"layer_times({variant})", f"histogram({layer})", f"layer_errors({layer})"]
	cells = ["wb.Workbench(study)", *(f"study.plot.{call}" for call in calls)]
	with showing(lab, "crowded", record, *cells) as notebook:
		tabs = {"Summary": "against cost", "Latency": "Latency", "Errors": "in output"}
		for tab, title in (tabs | {"Layers": "layers"}).items():
			notebook.turn_to(tab)
			plot = notebook.tab(tab).locator(".js-plotly-plot:visible", has_text=title)
			expect(plot.locator(".modebar")).to_have_count(1)
			assert plot.evaluate(OVERLAPS) == [], tab
		plots = notebook.outputs.locator(".jp-RenderedPlotly")
		expect(plots).to_have_count(len(calls))
		for call, output in zip(calls, plots.all(), strict=True):
			output.scroll_into_view_if_needed()
			expect(output.locator(".modebar")).to_have_count(1)
			assert output.evaluate(OVERLAPS) == [], call
