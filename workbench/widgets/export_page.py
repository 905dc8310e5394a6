"""Writing the model, the engine, the study or the report."""

import re
from functools import partial
from pathlib import Path

import ipywidgets as ui

import workbench as wb
from workbench.files import user_path
from workbench.widgets import code
from workbench.widgets.controls import Words, field, hint, row
from workbench.widgets.page import Desk, Page

#: By suffix: the button, the method of `Study`, and what the file is for.
_FILES = {
    ".onnx": ("Export ONNX", "export", "The model at this precision, for any ONNX runtime."),
    ".engine": ("Export engine", "export", "Ready to run here, with `wb.load_engine`."),
    ".study": ("Save study", "save", "Every table and plot. Opens on any machine."),
    ".html": ("Write report", "report", "One page to share. It works offline."),
}


class ExportPage(Page):
    title = "Export"

    def __init__(self, desk: Desk) -> None:
        super().__init__(desk)
        self._variant = field(ui.Dropdown, "Variant")
        self._paths = {
            suffix: field(ui.Text, "", 300, tooltip=f"{suffix} file") for suffix in _FILES
        }
        self._buttons = {
            suffix: self.button(label, partial(self._write, suffix), layout={"width": "120px"})
            for suffix, (label, _, _) in _FILES.items()
        }
        self._suggested = dict.fromkeys(_FILES, "")
        self._newest_tuned: str | None = None
        #: A file that exists, and that the user has been told about.
        self._to_replace: Path | None = None
        self.watch(self._variant)
        lines = [
            row(self._paths[suffix], self._buttons[suffix], Words(hint(purpose)))
            for suffix, (_, _, purpose) in _FILES.items()
        ]
        headings = Words("<b>One variant</b>"), Words("<p><b>The whole study</b></p>")
        self.children = [row(headings[0], self._variant), *lines[:2], headings[1], *lines[2:]]

    def draw(self) -> None:
        record = self.study.record
        self.offer_variants(self._variant)
        tuned = next(
            (name for name in reversed(record.searches) if name in self._variant.options), None
        )
        if tuned and tuned != self._newest_tuned:
            self._variant.value = self._newest_tuned = tuned
        for suffix, (_, method, _) in _FILES.items():
            parts = [record.model.name, *[self._variant.value or ""] * (method == "export")]
            suggestion = re.sub(r"\W+", "-", " ".join(parts)).strip("-") + suffix
            if self._paths[suffix].value == self._suggested[suffix]:
                self._paths[suffix].value = suggestion
            self._suggested[suffix] = suggestion

    def _write(self, suffix: str) -> None:
        label, method, _ = _FILES[suffix]
        study, activity, typed = self.study, self.desk.activity, self._paths[suffix].value
        if not user_path(typed).name:
            raise wb.WorkbenchError("Type a name for the file.")
        path = user_path(typed)
        if path.suffix.lower() not in (suffix, *[".plan"] * (suffix == ".engine")):
            path = path.with_name(path.name + suffix)
        if path.exists() and path != self._to_replace:
            self._to_replace = path
            raise wb.WorkbenchError(f"`{path}` exists. Press {label} again to replace it.")
        self._to_replace = None
        if method == "export" and self._variant.value is None:
            raise wb.WorkbenchError("No variant has run, so there is none to export.")
        arguments = [*[self._variant.value] * (method == "export"), str(path)]

        def write() -> None:
            if method == "export":
                activity.stoppable(study.cancel)
                study.export(*arguments, progress=activity.report)
            else:
                getattr(study, method)(*arguments)
            self.desk.note_down(code.call(f"study.{method}", *map(repr, arguments)))
            activity.say(f"Wrote `{path.absolute()}` ({path.stat().st_size / 1e6:,.2f} MB).")

        activity.submit(f"Writing {path.name}", write)
