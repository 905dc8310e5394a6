"""`Workbench`: the bar, the tabs and the pages."""

import inspect
import threading
from functools import partial
from typing import Any

import ipywidgets as ui
from IPython.display import display

import workbench as wb
from workbench.plots.markup import NO_FORMULAS
from workbench.plots.style import styles

from . import headings, notebook
from .choices import Choices, DataChoice, ModelChoice, TaskChoice
from .code import Passed
from .code_page import CodePage, shown_code
from .controls import Words, reveal, row, set_class
from .data_page import DataPage
from .export_page import ExportPage
from .generate_page import GeneratePage
from .graph_page import GraphPage
from .layers_page import LayersPage
from .model_page import ModelPage
from .optimize_page import OptimizePage
from .page import ChoicePage, Page, button
from .result_pages import (
	ChangesPage,
	ErrorsPage,
	LatencyPage,
	SamplesPage,
	SummaryPage,
)
from .running import RUNNING, press_run
from .saved_copy import SavedCopy
from .shapes_page import ShapesPage
from .state import WidgetState
from .task_page import TaskPage
from .tune_page import TunePage
from .variants_page import VariantsPage
from .views import widget_file

_WIDGET_VIEW = "application/vnd.jupyter.widget-view+json"


class Workbench(ui.VBox):
	"""Compare, explain, tune and export a model by clicking.

	`source` is whatever `load` takes, a `Study`, or the path of a saved one. `data`, `labels`
	and `task` are as in `compare`, and the other options as in `load`.
	"""

	def __init__(
		self,
		source: Any = None,
		example: Any = None,
		*,
		data: Any = None,
		labels: Any = None,
		task: Any = None,
		**load_options: Any,
	) -> None:
		super().__init__(_dom_classes=["pwb-app", *NO_FORMULAS])
		_check_options(load_options)
		choices = Choices(
			ModelChoice.of(source, {"example": example, **load_options}, data),
			DataChoice.of(Passed(data=data, labels=labels)),
			TaskChoice.of(Passed(task=task)),
		)
		self._updating = threading.Lock()
		self._state = state = WidgetState(choices, self._changed, self._turn_to)
		activity, errors = state.activity, ErrorsPage(state)
		pages: list[Page] = [
			*(kind(state) for kind in (ModelPage, DataPage, TaskPage, VariantsPage, ShapesPage)),
			*(kind(state) for kind in (SummaryPage, ChangesPage, GeneratePage, LatencyPage)),
			errors,
			SamplesPage(state, errors),
			*(kind(state) for kind in (LayersPage, GraphPage, TunePage, OptimizePage)),
			*(kind(state) for kind in (ExportPage, CodePage)),
		]
		self._pages, self._page = {page.title: page for page in pages}, pages[0]
		self._open_page = ui.Box()
		self._tabs = {title: button(activity, title, partial(self._click_tab, title)) for title in self._pages}
		self._heading, self._notice = Words("", "pwb-grow"), Words("", "pwb-status")
		self._run = button(activity, "Run", partial(press_run, state), button_style="primary")
		self._cancel = button(activity, "Cancel", activity.cancel)
		reveal(self._cancel, not activity.blocks)
		self._saved_copy = SavedCopy()
		self._lay_out()
		activity.guard(state.load_first)()
		self._turn_to(self._page.title)
		notebook.after_each_cell(self._follow_variables)

	@property
	def study(self) -> wb.Study | None:
		"""The study of the last run that ended, or the one that was opened."""
		return self._state.finished

	@property
	def code(self) -> str:
		"""The Python behind the results on show; before the first run, behind the choices."""
		return shown_code(self._state)

	def wait(self, timeout: float | None = None) -> bool:
		"""Block until the work in the background is over. False if `timeout` seconds pass first."""
		return self._state.activity.wait(timeout)

	def close(self) -> None:
		if hasattr(self, "_state"):  # a widget is also closed when its constructor fails
			self._state.activity.cancel()
		super().close()

	def __repr__(self) -> str:
		return "<Workbench: run this cell in Jupyter to use it>"

	def _ipython_display_(self) -> None:
		view = {"version_major": 2, "version_minor": 0, "model_id": self.model_id}
		display({"text/plain": repr(self), _WIDGET_VIEW: view}, raw=True)
		self._saved_copy.display(self.study)

	def _lay_out(self) -> None:
		*tabs, show_code = self._tabs.values()
		self._tabs[SummaryPage.title].add_class("pwb-first-result")
		sheets = styles("theme", "changes") + widget_file("widget.css")
		sheets += f".{self._saved_copy.key} {{ display: none; }}"
		self.children = [
			ui.HTML(f"<style>{sheets}</style>", layout={"display": "none"}),
			row(self._heading, show_code, self._cancel, self._run).add_class("pwb-top"),
			row(*tabs).add_class("pwb-tabs"),
			self._state.activity.progress,
			self._state.activity.message,
			self._notice,
			self._open_page,
			self._saved_copy,
		]

	def _click_tab(self, title: str) -> None:
		self._state.activity.say("")
		self._turn_to(title)

	def _turn_to(self, title: str) -> None:
		self._page = page = self._pages[title]
		for name, tab in self._tabs.items():
			set_class(tab, "pwb-current", name == title)
		self._changed()
		self._open_page.children = [page]
		page.opened()

	def _follow_variables(self) -> None:
		if self._page.shows_variables:
			self._state.activity.guard(self._page.refresh)()

	def _changed(self) -> None:
		state, activity = self._state, self._state.activity
		activity.guard(self._page.refresh)()
		if not activity.busy:
			activity.guard(self._saved_copy.update)(self.study)
		with self._updating:
			# Leaving a box starts a load, which must not disable the Run that is being clicked.
			self._run.disabled = activity.has(RUNNING) or activity.stop is not None
			self._cancel.disabled = activity.stop is None
			for title, page in self._pages.items():
				self._tabs[title].disabled = not self._can_open(page)
				reveal(self._tabs[title], page.applies)
			of_results = state.results is not None and not isinstance(self._page, ChoicePage)
			self._heading.show((headings.of_results if of_results else headings.of_choices)(state))
			self._notice.show(headings.notice(state) if of_results else "")
			set_class(self, "pwb-busy", activity.busy)

	def _can_open(self, page: Page) -> bool:
		state = self._state
		if isinstance(page, ModelPage | CodePage):
			return True
		if not isinstance(page, ChoicePage):
			return state.results is not None
		if state.is_opened:
			return isinstance(page, TaskPage | VariantsPage)
		return state.model is not None


def _check_options(options: dict[str, Any]) -> None:
	of_load = inspect.signature(wb.load).parameters.keys() - {"source", "progress"}
	known = sorted({"data", "labels", "task", *of_load})
	if unknown := [name for name in options if name not in known]:
		raise wb.WorkbenchError(
			f"Workbench has no option `{unknown[0]}`. It takes {', '.join(known)}. Choose the rest "
			"on its tabs, or pass it a study: `wb.Workbench(wb.compare(...))`."
		)
