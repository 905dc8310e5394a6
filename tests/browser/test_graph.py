import onnx_ir as ir
import pytest
from playwright.sync_api import expect

import workbench as wb
from tests.browser.lab import watched_page
from tests.graphs import mlp
from tests.widgets.driver import User
from workbench.plots.graph_layout import lay_out
from workbench.widgets.graph_page import Graph

NAME = '"</script><img src=x onerror=throw(1)>'


@pytest.mark.browser
def test_a_report_opens_where_the_lasting_error_begins(lab, tmp_path):
	study = wb.compare("example:transformer", ["sim:fp16"], latency=False)
	study.layers("sim:fp16")
	found, faults = study.record.layers["sim:fp16"], []
	for table in (found.table, found.edges):
		table.replace("blocks.1.mlp.up/MatMul", NAME, inplace=True)
	page = watched_page(lab.browser, faults)
	page.set_content(study.report(tmp_path / "report.html").read_text("utf-8"))
	# An earlier overflow, in blocks.0, is absorbed by a Tanh.
	expect(page.locator(".g-selected")).to_have_attribute("title", "blocks.2.attention_norm/Pow")
	page.get_by_title("blocks.2", exact=True).click()
	expect(page.get_by_title("blocks.2.attention_norm/Pow")).to_have_count(0)
	page.get_by_placeholder("Find a node").fill("onerror")
	page.keyboard.press("Enter")
	page.get_by_label("Run it in").select_option("bf16")
	code = page.locator(".g-plan code").text_content().removeprefix("study.add")
	assert eval(code) == wb.Variant("sim", "fp16", keep={f"node:{NAME}": "bf16"})
	page.close()
	assert not faults


def test_the_widget_inspects_a_node_and_adds_a_row_whose_marks_are_its_exports(tmp_path):
	user = User(wb.Workbench(wb.compare(mlp(), ["sim:fp16"], latency=False)))
	user.click("Graph")
	(view,), study = user.find(Graph), user.bench.study
	node = study.layers("sim:fp16")["node"][0]
	for content in ({"inspect": node}, {"keep": [[f"node:{node}", "int8"]]}):
		view._handle_custom_msg(content, [])
		assert user.bench.wait(240)
	assert node in view.histograms and f"'node:{node}': 'int8'" in user.bench.code
	study.layers(name := "sim:fp16, 1 changed")
	edges = study.record.layers[name].edges
	typed = ir.load(study.export(name, tmp_path / "mixed.onnx")).graph
	readers = {r.name for n in typed if n.op_type == "DequantizeLinear" for r in n.successors()}
	assert set(edges["target"][edges["mark"].str.contains("Q/DQ int8")]) == {node} <= readers


def test_a_module_that_runs_twice_is_drawn_twice_and_adopts_a_stray_node():
	modules = ["act", "", "act", "conv", "conv", "act", "act", *[""] * 9]
	found = lay_out(modules, [(at, at + 1) for at in range(15)])
	assert [module.nodes for module in found[1:]] == [[0, 1, 2], [3, 4], [5, 6]]
