"""The main path outside JupyterLab, and the themes of VS Code and Colab."""

import os
import subprocess
import sys
from pathlib import Path

import onnx
import pytest
from playwright.sync_api import expect

from tests.browser.lab import serving, watched_page
from tests.browser.test_lab import HOSTILE, IMPORT
from tests.graphs import mlp
from tests.widgets.models import write_endless_in_bf16

pytestmark = pytest.mark.browser

_VS_CODE = "--vscode-editor-foreground:#{};--vscode-editor-background:#{}"
_COLAB = "--colab-primary-text-color:#{};--colab-primary-surface-color:#{}"
_THEMES = [
	(_VS_CODE, "3b3b3b", "ffffff"),
	(_VS_CODE, "cccccc", "1f1f1f"),
	(_VS_CODE, "292929", "ffffff"),  # this and the next are of high contrast
	(_VS_CODE, "ffffff", "000000"),
	(_COLAB, "212121", "ffffff"),
	(_COLAB, "d5d5d5", "383838"),
]
_CONTROLS_CSS = """() => [...document.styleSheets].flatMap((sheet) => [...sheet.cssRules])
    .filter((rule) => /widget-|jupyter-button|Collapse|pwb/.test(rule.selectorText))
    .map((rule) => rule.cssText).join("")"""
# As in Colab, nothing reaches a widget while the kernel has no request in hand.
_DROP_LATE_UPDATES = """() => {
    const { kernel } = Jupyter.notebook, handle = kernel._handle_iopub_message;
    let busy;
    kernel._handle_iopub_message = (message) => {
        if (message.msg_type === "status") busy = message.content.execution_state === "busy";
        if (busy || !message.msg_type.startsWith("comm")) return handle.call(kernel, message);
    };
}"""


def follow_the_main_path(notebook):
	"""Return the HTML of the tabs on the way."""
	onnx.save(mlp(), notebook.lab.root / f"{HOSTILE.replace('/', '')}.onnx")
	onnx.save(mlp(), notebook.lab.root / "main.onnx")
	seen = []

	def look_at(part):
		expect(part).to_be_visible()
		seen.append(notebook.widget.evaluate("app => app.outerHTML"))

	notebook.run_all()
	notebook.click("File")
	notebook.widget.get_by_label("Model file").fill("main.onnx")
	notebook.page.keyboard.press("Enter")
	look_at(notebook.widget.get_by_text("x: float32 (N, 16)"))
	notebook.tick_only("sim:fp16", "sim:int8")
	notebook.widget.get_by_text("Compare with another model").click()
	notebook.click("Browse")
	notebook.widget.get_by_role("option", name="onerror").click()
	look_at(notebook.widget.locator(".pwb-choice button", has_text="$x$"))
	notebook.run()
	look_at(notebook.plot("Harm against cost"))
	expect(notebook.widget.locator("td.pwb-name")).to_have_count(4)
	expect(notebook.outputs.locator(".pwb-saved:visible")).to_have_count(0)
	notebook.turn_to("Changes")
	look_at(notebook.tab("Changes").locator(".pwb-changes"))
	notebook.turn_to("Layers")
	notebook.widget.get_by_label("Explain").select_option("sim:int8")
	look_at(notebook.plot("layers"))
	notebook.click("Causes")
	look_at(notebook.widget.locator('tr[data-pick="logits"]'))
	notebook.turn_to("Graph")
	look_at(notebook.widget.locator(".g-selected"))
	assert notebook.page.evaluate("window.ran") is None
	return f"<style>{notebook.page.evaluate(_CONTROLS_CSS)}</style>" + "".join(seen)


def assert_legible_in_every_theme(browser, content):
	"""On a page that has none of Jupyter's variables, and VS Code's white behind widgets."""
	page = watched_page(browser, [])
	white = "cell-output-ipywidget-background"
	page.set_content(f"<style>.{white}{{background:white!important}}</style><div class={white}>{content}")
	for names, ink, paper in _THEMES:
		theme = f"{names.format(ink, paper)};background:#{paper}"
		page.evaluate("theme => document.documentElement.style = theme", theme)
		assert page.evaluate(Path(__file__).with_name("contrast.js").read_text()) == [], theme
	page.context.close()


def test_the_main_path_in_notebook_7(lab):
	name = lab.write("main.ipynb", f"{IMPORT}\nwb.Workbench()")
	with lab.open(name, front_end="notebook") as notebook:
		assert_legible_in_every_theme(lab.browser, follow_the_main_path(notebook))


def test_the_main_path_with_ipywidgets_7_and_the_limits_of_colab(lab, tmp_path, pytestconfig):
	old = pytestconfig.rootpath / ".pytest_cache" / "ipywidgets-7.7.1"
	if not (old / "ipywidgets").exists():
		packages = "ipywidgets==7.7.1 widgetsnbextension==3.6.10 ipython_genutils nbclassic"
		install = [sys.executable, "-m", "pip", "install", "--no-deps", "--target", old]
		subprocess.run([*install, *packages.split()], check=True)
	paths = {
		"PYTHONPATH": os.pathsep.join([str(old), *sys.path]),
		"JUPYTER_PATH": str(old / "share" / "jupyter"),
	}
	colab = (
		"import sys, ipywidgets\nassert ipywidgets.__version__ == '7.7.1'\n"
		f"sys.modules['google.colab'] = type(sys)('colab')\n{IMPORT}\nwb.Workbench()"
	)
	with (
		serving(tmp_path, lab.browser, "classic", **paths) as classic,
		classic.open(classic.write("colab.ipynb", colab)) as notebook,
	):
		notebook.page.evaluate(_DROP_LATE_UPDATES)
		assert_legible_in_every_theme(lab.browser, follow_the_main_path(notebook))

		write_endless_in_bf16(classic.root)
		cell = "wb.Workbench('endless.onnx', data='endless.npy')"
		notebook.page.evaluate("cell => Jupyter.notebook.get_cell(0).set_text(cell)", cell)
		notebook.run_all()
		notebook.tick_only("sim:bf16")
		notebook.button("Run").dblclick()
		expect(notebook.widget).to_contain_text("sim:bf16 running")
		expect(notebook.widget).to_contain_text("there is no Cancel")
		expect(notebook.button("Cancel")).to_have_count(0)
		notebook.page.evaluate("Jupyter.notebook.kernel.interrupt()")
		expect(notebook.widget.get_by_role("status")).to_contain_text("Cancelled")
		notebook.turn_to("Model")  # the second half of the double click started nothing
