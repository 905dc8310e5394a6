"""A real Jupyter server on loopback, and a notebook that is open in Chromium."""

import json
import os
import re
import secrets
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from urllib.parse import urlsplit
from urllib.request import Request, urlopen

import nbformat
import psutil
from playwright.sync_api import expect, sync_playwright

from workbench.engines import BACKENDS
from workbench.plots.style import plain
from workbench.precision import FORMATS

#: Only a broken run waits this long.
PATIENCE_S = 60
_WINDOW = {"width": 1280, "height": 720}
_SETTINGS = {
	"notebook-extension/tracker": {"windowingMode": "none"},
	"apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
	"docmanager-extension/plugin": {"autosave": False},
}
# ipywidgets throws the first for any notebook with no kernel, such as the last test's, just closed.
# Notebook 7 throws the second at times, while it loads its own settings.
_NOT_OURS = re.compile(r"TypeError: .* \(reading ('kernel'\)\n.*/@jupyter-widgets/|'schema'\)\n.*/notebook_core)")
_KERNEL = "jupyterapp.shell.currentWidget?.sessionContext?.session?.kernel"
_CONNECTED = f"{_KERNEL}?.connectionStatus === 'connected' && {_KERNEL}.status === 'idle'"


def until(condition, what):
	deadline = time.monotonic() + PATIENCE_S
	while not (found := condition()):
		assert time.monotonic() < deadline, f"Gave up waiting for {what}."
		time.sleep(0.05)
	return found


@contextmanager
def running_lab(folder, front_end="lab"):
	with sync_playwright() as playwright:
		browser = playwright.chromium.launch(
			executable_path=shutil.which("chromium"),
			args=["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"],
		)
		expect.set_options(timeout=1000 * PATIENCE_S)
		with serving(folder, browser, front_end) as lab:
			yield lab


@contextmanager
def serving(folder, browser, front_end, **variables):
	for plugin, settings in _SETTINGS.items():
		file = folder / "settings" / "@jupyterlab" / f"{plugin}.jupyterlab-settings"
		file.parent.mkdir(parents=True, exist_ok=True)
		file.write_text(json.dumps(settings))
	(folder / "root").mkdir()
	homes = {
		"JUPYTER_CONFIG_DIR": "config",
		"JUPYTER_DATA_DIR": "data",
		"JUPYTER_RUNTIME_DIR": "runtime",
		"JUPYTERLAB_SETTINGS_DIR": "settings",
		"JUPYTERLAB_WORKSPACES_DIR": "workspaces",
		"IPYTHONDIR": "ipython",
	}
	environment = os.environ | {name: str(folder / home) for name, home in homes.items()}
	environment |= variables | {"JUPYTER_TOKEN": secrets.token_hex()}
	options = [
		*("--no-browser", "--allow-root", "--ip=127.0.0.1", "--port=0"),
		*("--LabApp.expose_app_in_browser=True", "--LabApp.extension_manager=readonly"),
		"--JupyterNotebookApp.expose_app_in_browser=True",
		"--LanguageServerManager.autodetect=False",
	]
	with (folder / "lab.log").open("w") as log:
		command = [sys.executable, "-m", FRONT_ENDS[front_end].server, *options]
		server = subprocess.Popen(command, cwd=folder / "root", env=environment, stdout=log, stderr=log)
	try:
		url = until(lambda: _address(server, folder), "Jupyter to listen")
		yield Lab(folder / "root", url, environment["JUPYTER_TOKEN"], server, browser, front_end)
	finally:
		server.terminate()
		server.wait()


def _address(server, folder):
	assert server.poll() is None, (folder / "lab.log").read_text()
	for connection in psutil.Process(server.pid).net_connections():
		if connection.status == psutil.CONN_LISTEN:
			return f"http://127.0.0.1:{connection.laddr.port}"
	return None


class Lab:
	def __init__(self, root, url, token, server, browser, front_end):
		self.root, self.url, self.token, self.browser = root, url, token, browser
		self._server, self._front_end = psutil.Process(server.pid), front_end
		#: JupyterLab is slow to load, so its page serves one test after another.
		self._spare = None

	def processes(self):
		"""The kernels, and the workers that they started."""
		return self._server.children(recursive=True)

	def end_kernels(self):
		sessions, token = f"{self.url}/api/sessions", f"?token={self.token}"
		for session in json.load(urlopen(sessions + token)):
			urlopen(Request(f"{sessions}/{session['id']}{token}", method="DELETE"))

	def write(self, name, *cells):
		notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
		notebook.metadata.kernelspec = {"name": "python3", "display_name": "Python 3"}
		nbformat.write(notebook, self.root / name)
		return name

	@contextmanager
	def open(self, name, kernel=True, front_end=None):
		"""On leaving, check that the page had no error and that its kernel leaves nothing."""
		kind = FRONT_ENDS[front_end or self._front_end]
		notebook = self._spare if type(self._spare) is kind else kind(self)
		try:
			notebook.open(name, kernel)
			yield notebook
		except AssertionError as failure:
			failure.add_note(f"{notebook.faults} in {notebook.outputs.all_inner_texts()}")
			raise
		finally:
			started = self.processes()
			notebook.close()
			if kind is Notebook:
				self._spare = notebook
		until(lambda: not any(map(_is_alive, started)), "the kernel's processes to end")
		faults = [fault for fault in notebook.faults if not _NOT_OURS.match(fault)]
		assert faults == [], faults


def _is_alive(process):
	try:
		return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
	except psutil.NoSuchProcess:
		return False


def watched_page(browser, faults):
	"""A projector-sized page. Its errors, and requests that would leave the machine, are faults."""
	page = browser.new_context(viewport=_WINDOW).new_page()
	page.set_default_timeout(1000 * PATIENCE_S)
	page.on("pageerror", lambda error: faults.append(error.stack))

	def check(request):
		if urlsplit(request.url).hostname not in (None, "127.0.0.1"):
			faults.append(f"request to {request.url}")

	page.on("request", check)
	return page


class Notebook:
	"""In JupyterLab."""

	server, output_area = "jupyterlab", ".jp-OutputArea"

	def __init__(self, lab):
		self.lab, self.faults = lab, []
		self.page = watched_page(lab.browser, self.faults)
		self.outputs = self.page.locator(self.output_area)

	def open(self, name, kernel):
		self.faults.clear()
		self.widget = self.page.locator(".pwb-app")
		self.page.set_viewport_size(_WINDOW)
		self._show(name, kernel)

	def reload(self, name):
		self.page.reload()
		self._show(name, kernel=True)

	def _show(self, name, kernel):
		if self.page.url == "about:blank":
			self._visit("lab")
		self.page.wait_for_function("() => window.jupyterapp")
		self.page.evaluate("() => jupyterapp.restored")
		self.command("docmanager:open", path=name, kernelPreference={"shouldStart": kernel})
		if kernel:
			self.page.wait_for_function(_CONNECTED)

	def _visit(self, path):
		self.page.goto(f"{self.lab.url}/{path}?token={self.lab.token}")

	def close(self):
		self.page.evaluate("() => jupyterapp.shell.currentWidget.dispose()")
		self.lab.end_kernels()

	def command(self, name, **arguments):
		execute = "async ([name, options]) => { await jupyterapp.commands.execute(name, options) }"
		self.page.evaluate(execute, [name, arguments])

	def run_all(self):
		self.command("notebook:run-all-cells")

	def use_theme(self, theme):
		self.command("apputils:change-theme", theme=f"JupyterLab {theme}")
		expect(self.page.locator("body")).to_have_attribute("data-jp-theme-name", f"JupyterLab {theme}")
		expect(self.page.locator("#jupyterlab-splash")).to_have_count(0)

	def execute(self, code):
		"""Say whether it ran without an error."""
		ask = f"(code) => {_KERNEL}.requestExecute({{code}}).done.then(reply => reply.content)"
		return self.page.evaluate(ask, code)["status"] == "ok"

	def save(self):
		self.page.evaluate("() => jupyterapp.shell.currentWidget.context.save()")

	def button(self, name):
		# An icon is part of a button's accessible name, but not of its text.
		return self.widget.locator(f'button:visible:text-is("{name}")')

	def click(self, name):
		self.button(name).click()

	def turn_to(self, tab):
		self.click(tab)
		expect(self.tab(tab)).to_be_visible()

	def tab(self, title):
		return self.widget.locator(f".pwb-page.pwb-{title.lower().replace(' ', '-')}")

	def plot(self, title):
		titled = self.page.locator(".gtitle", has_text=title)
		return self.outputs.locator(".js-plotly-plot:visible", has=titled)

	def row(self, variant):
		name = self.page.locator(f'td.pwb-name:text-is("{variant}")')
		return self.widget.locator("tbody tr", has=name)

	def run(self):
		"""From any tab but the summary, which a run turns to."""
		self.click("Run")
		expect(self.tab("Summary")).to_be_visible()
		self.wait_until_idle()

	def wait_until_idle(self):
		expect(self.widget).not_to_have_class(re.compile("pwb-busy"))

	def click_layer(self, variant, node):
		"""Click that layer's cell in the heatmap, with the mouse."""
		plot = self.plot("layers")
		locate = """(plot, [variant, node]) => {
            const cells = plot.data?.[0].customdata ?? [];
            const same = (cell) => cell[0] === variant && cell[1] === node;
            const row = cells.findIndex((line) => line.some(same));
            if (row < 0) return null;
            const { xaxis: x, yaxis: y } = plot._fullLayout;
            return { x: x._offset + x.l2p(cells[row].findIndex(same)), y: y._offset + y.l2p(row) };
        }"""
		keys = [plain(variant), plain(node)]
		position = until(lambda: plot.evaluate(locate, keys), "the layer's cell")
		plot.hover(position=position)
		expect(plot.locator(".hovertext")).to_contain_text(node)
		plot.click(position=position)

	def tick_only(self, *variants):
		self.turn_to("Variants")
		cells = self.widget.locator(".pwb-grid button:enabled")
		expect(self.widget.locator(".pwb-grid button")).to_have_count(len(BACKENDS) * len(FORMATS))
		for cell in cells.all():
			is_ticked = "mod-active" in cell.get_attribute("class")
			if is_ticked != (cell.inner_text().strip() in variants):
				cell.click()
		expect(self.widget.locator(".pwb-top")).to_contain_text(f"· {len(variants)} variant")


class Notebook7(Notebook):
	def _show(self, name, kernel):
		self._visit(f"notebooks/{name}")
		self.page.wait_for_function(f"() => window.jupyterapp && {_CONNECTED}")
		if not kernel:  # it always starts one
			self.lab.end_kernels()

	def close(self):
		self.page.context.close()
		self.lab.end_kernels()


class Classic(Notebook7):
	"""The notebook that ipywidgets 7 has its own front end for."""

	server, output_area = "nbclassic", ".output_area"

	def _show(self, name, kernel):
		self._visit(f"nbclassic/notebooks/{name}")
		self.page.wait_for_function(
			"() => window.Jupyter?.notebook?.kernel?.info_reply.status && Jupyter.WidgetManager"
		)

	def run_all(self):
		self.page.evaluate("() => Jupyter.notebook.execute_all_cells()")


FRONT_ENDS = {"lab": Notebook, "notebook": Notebook7, "classic": Classic}
