"""`Workbench`: the bar, the tabs and the pages."""

import threading
from contextlib import suppress
from functools import partial
from typing import Any

import ipywidgets as ui
from IPython.display import DisplayHandle, display

import workbench as wb
from workbench.errors import StudyError
from workbench.plots import StudyPlots, markup, summary, summary_bundle
from workbench.plots.picture import picture_html
from workbench.plots.style import counted, static_file
from workbench.widgets import code
from workbench.widgets.activity import Activity
from workbench.widgets.code import Chosen
from workbench.widgets.controls import Words, row
from workbench.widgets.data_page import DataPage, describe
from workbench.widgets.export_page import ExportPage
from workbench.widgets.layers_page import LayersPage
from workbench.widgets.model_page import ModelPage
from workbench.widgets.page import Desk, Page, button
from workbench.widgets.result_pages import (
    ChangesPage,
    CodePage,
    ErrorsPage,
    LatencyPage,
    SamplesPage,
    SummaryPage,
)
from workbench.widgets.running import Request, Runner
from workbench.widgets.shapes_page import ShapesPage
from workbench.widgets.task_page import TaskPage
from workbench.widgets.tune_page import TunePage
from workbench.widgets.variants_page import VariantsPage
from workbench.widgets.views import widget_file

_FIRST_MODEL = "example:fashion"
# With no kernel, the widget's own output is only an error message.
_WITHOUT_KERNEL = (
    "<style>.jp-OutputArea:not(:has(.pwb-app)) "
    ".jp-OutputArea-child:has(+ .jp-OutputArea-child .pwb-saved) { display: none; }</style>"
)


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
        super().__init__(_dom_classes=["pwb-app"])
        self._updating = threading.Lock()
        self._activity = activity = Activity(self._changed)
        self._desk = desk = Desk(activity, self._changed, self._turn_to)
        self._runner, self._outputs, self._kept = Runner(desk), list[DisplayHandle](), list[Any]()
        self._model = ModelPage(desk, self._start_over)
        self._data = DataPage(desk, _given({"data": data, "labels": labels}))
        self._task = TaskPage(desk, _given({"task": task}).get("task"), self._data.read)
        self._variants, self._shapes, errors = (
            VariantsPage(desk),
            ShapesPage(desk),
            ErrorsPage(desk),
        )
        self._setup: list[Page] = [self._data, self._task, self._variants, self._shapes]
        self._results: list[Page] = [
            SummaryPage(desk),
            ChangesPage(desk),
            LatencyPage(desk),
            errors,
        ]
        self._results += [
            SamplesPage(desk, errors),
            LayersPage(desk),
            TunePage(desk),
            ExportPage(desk),
        ]
        pages = [self._model, *self._setup, *self._results, CodePage(desk, lambda: self.code)]
        self._pages = {page.title: page for page in pages}
        self._page: Page = self._model
        self._stack = ui.Stack(pages, selected_index=0)
        self._tabs = {
            title: button(activity, title, partial(self._click_tab, title)) for title in self._pages
        }
        self._choices = Words("", "pwb-grow")
        self._run = button(activity, "Run", self._submit, button_style="primary")
        self._cancel = button(activity, "Cancel", activity.cancel)
        self._lay_out()
        options = _given({"example": example, **load_options})
        chosen = code.given(_FIRST_MODEL if source is None else source, "model")
        activity.guard(self._model.take)(chosen, options, data)
        self._turn_to(self._page.title)

    @property
    def study(self) -> wb.Study | None:
        """The study of the last run that ended, or the one that was opened."""
        return self._desk.finished

    @property
    def code(self) -> str:
        """The Python behind the results on show; before the first run, behind the choices."""
        desk = self._desk
        script = desk.script or (self._request().script() if desk.model else [])
        return "\n".join(["import workbench as wb", "", *script, *["study"] * bool(script)])

    def wait(self, timeout: float | None = None) -> bool:
        """Block until the work in the background is over. False if `timeout` seconds pass first."""
        return self._activity.wait(timeout)

    def close(self) -> None:
        self._activity.cancel()
        super().close()

    def __repr__(self) -> str:
        return "<Workbench: run this cell in Jupyter to use it>"

    def _ipython_display_(self) -> None:
        display(self._repr_mimebundle_(), raw=True)
        self._outputs.append(display(self._lasting_form(), raw=True, display_id=True))

    def _lay_out(self) -> None:
        *tabs, show_code = self._tabs.values()
        tabs[1 + len(self._setup)].add_class("pwb-first-result")
        styles = "".join(map(static_file, ("theme.css", "changes.css", "ink.css")))
        styles += widget_file("widget.css")
        self.children = [
            ui.HTML(f"<style>{styles}</style>", layout={"display": "none"}),
            row(self._choices, show_code, self._cancel, self._run).add_class("pwb-top"),
            row(*tabs).add_class("pwb-tabs"),
            self._activity.progress,
            self._activity.message,
            self._stack,
        ]

    def _start_over(self) -> None:
        """A model was loaded, or a study opened."""
        desk = self._desk
        desk.extras = {}
        if desk.model is None:
            desk.finished = desk.study
            self._turn_to("Summary")
            return
        self._task.start_over()
        self._shapes.start_over()
        self._variants.start_over(desk.model.value)
        self._data.start_over(desk.model.value)

    def _request(self) -> Request:
        desk, variants = self._desk, self._variants.variants()
        if not variants:
            raise wb.WorkbenchError("No variant is ticked. Tick one on the Variants tab.")
        if desk.model is None:
            return Request(None, variants, {})
        if desk.samples is None:
            raise wb.WorkbenchError("There are no samples to run. Choose them on the Data tab.")
        options = self._task.options() | self._variants.options() | self._shapes.options()
        return Request(desk.model, variants, desk.data | options)

    def _submit(self) -> None:
        # The choices are read when the run's turn comes, after any data that is still loading.
        self._activity.submit("Starting", lambda: self._runner.run(self._request()))

    def _click_tab(self, title: str) -> None:
        self._activity.say("")
        self._turn_to(title)

    def _turn_to(self, title: str) -> None:
        self._page = page = self._pages[title]
        for name, tab in self._tabs.items():
            (tab.add_class if name == title else tab.remove_class)("pwb-current")
        self._changed()
        self._stack.selected_index = list(self._pages).index(title)
        page.opened()

    def _changed(self) -> None:
        desk, activity = self._desk, self._activity
        with self._updating:
            can_add = desk.study is not None and desk.study.live and bool(desk.extras)
            self._run.disabled = activity.busy or not (desk.model or can_add)
            self._cancel.disabled = activity.stop is None
            for page in self._setup:
                self._tabs[page.title].disabled = desk.model is None
            self._tabs[self._task.title].disabled = not (desk.model or desk.study)
            for page in self._results:
                self._tabs[page.title].disabled = desk.study is None
            self._choices.show(self._describe_choices())
        activity.guard(self._page.refresh)()
        if not activity.busy:
            self._keep_results()

    def _describe_choices(self) -> str:
        desk = self._desk
        if desk.model:
            name = desk.model.value.name
            data = "no data yet" if desk.samples is None else describe(desk.samples)
            details = f"{data} · {counted(len(self._variants.variants()), 'variant')}"
            if desk.study is None:
                details += " · press Run"
            elif not desk.study_is_of_model:
                details += f" · the results are still those of {desk.study.record.model.name}"
        elif desk.study:
            name, details = (
                desk.study.record.model.name,
                f"a study of {desk.study.record.created[:10]}",
            )
        else:
            name, details = "Precision Workbench", "choose a model"
        if desk.study and desk.study_is_of_model and (task := desk.study.record.task):
            details += f" · {task.name}{' (a guess)' * task.guessed}"
        return summary.titled(name, details)

    def _keep_results(self) -> None:
        """Copy new results to the ordinary output, which is what a saved notebook holds."""
        record = self.study and self.study.record
        parts = [record.rows, record.layers] if record else []
        if list(map(id, parts)) != list(map(id, self._kept)) and self._outputs:
            self._kept, form = parts, self._lasting_form()
            for output in self._outputs:
                output.update(form, raw=True)

    def _lasting_form(self) -> dict[str, str]:
        if self.study is None:
            return {"text/html": markup.block("", "pwb-saved")}
        record = self.study.record
        bundle, plot = summary_bundle(record), StudyPlots(record)
        page = (
            _WITHOUT_KERNEL + "<p><i>Run this cell to use the workbench. Its last results:</i></p>"
        )
        page += bundle["text/html"]
        if record.task and record.measured:
            page += plot.changes(summary.worst_first(record)[0].name).to_html()
        for draw in (plot.errors, plot.latency, plot.layers):
            with suppress(StudyError):
                page += f"<div>{picture_html(draw())}</div>"
        return bundle | {"text/html": markup.block(page, "pwb-saved")}


def _given(arguments: dict[str, Any]) -> dict[str, Chosen]:
    return {name: code.given(value, name) for name, value in arguments.items() if value is not None}
