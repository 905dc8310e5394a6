"""Choosing a model, or opening a saved study."""

from collections import Counter
from collections.abc import Callable
from html import escape
from typing import Any

import ipywidgets as ui

import workbench as wb
from workbench.data import example_from
from workbench.files import user_path
from workbench.models import needs_example
from workbench.plots import markup
from workbench.plots.report import port_text
from workbench.widgets import code
from workbench.widgets.code import Chosen
from workbench.widgets.controls import Words, choice, field, hint, offer, reveal, row
from workbench.widgets.page import Desk, Page
from workbench.widgets.path_picker import PathPicker

_SUFFIXES = (".onnx", ".pt2", ".pt", ".pth", ".ts", ".torchscript", ".study")
_EXAMPLE, _FILE, _VARIABLE = "Bundled example", "File", "Notebook variable"
_MOST_PORTS = 8


class ModelPage(Page):
    title = "Model"

    def __init__(self, desk: Desk, on_model: Callable[[], None]) -> None:
        super().__init__(desk)
        self._on_model = on_model
        self._source = choice([_EXAMPLE, _FILE, _VARIABLE])
        self._example = field(ui.Dropdown, "Example", options=list(wb.list_examples()), value=None)
        self._file = PathPicker(
            desk.activity,
            "Model file",
            "an .onnx, .pt2 or TorchScript file, or a saved .study",
            _SUFFIXES,
            self._load_file,
        )
        self._variable = field(ui.Dropdown, "Module")
        self._input = field(ui.Dropdown, "Example input")
        self._load_button = self.button("Load", self._load_variable)
        self._help, self._about = Words(), Words()
        self.watch(self._source, then=self._switch)
        self.watch(self._example, then=self._load_example)
        self.children = [
            row(self._source, self._example),
            self._file,
            row(self._variable, self._input, self._load_button),
            self._help,
            self._about,
        ]

    def draw(self) -> None:
        source = self._source.value
        offer(self._variable, code.variables(code.is_model))
        offer(
            self._input, [("none", None), *((name, name) for name in code.variables(code.is_data))]
        )
        reveal(self._example, source == _EXAMPLE)
        reveal(self._file, source == _FILE)
        for control in (self._variable, self._load_button):
            reveal(control, source == _VARIABLE and bool(self._variable.options))
        reveal(self._input, source != _EXAMPLE and len(self._input.options) > 1)
        if source != _VARIABLE:
            self._help.show("")
        elif self._variable.options:
            self._help.show(hint("A PyTorch module or function needs an example input."))
        else:
            self._help.show(hint("Define a PyTorch module in a cell, then open this tab again."))
        if self.desk.model:
            self._about.show(_about(self.desk.model.value))
        else:
            self._about.show(_about(self.desk.study.record.model) if self.desk.study else "")

    def take(self, source: Chosen, options: dict[str, Chosen], data: Any) -> None:
        """Show a source that was passed in, and load it."""
        with self.quietly():
            if not isinstance(source.value, str):
                self._source.value = _VARIABLE
            elif source.value in self._example.options:
                self._example.value = source.value
            else:
                self._source.value, self._file.text.value = _FILE, source.value
        if data is not None and not options and needs_example(source.value):
            # `compare` takes its example from the data in the same way.
            self.desk.model = Chosen(wb.load(source.value, example_from(data)), source.code)
            self._on_model()
        else:
            self._load(source, options)

    def _switch(self) -> None:
        self.desk.activity.say("")
        self.refresh()
        if self._source.value == _EXAMPLE and self._example.value:
            self._load_example()

    def _load_example(self) -> None:
        self._submit(code.literal(self._example.value), None)

    def _load_file(self) -> None:
        if not self._file.path:
            raise wb.WorkbenchError("Type the path of a model file, or press Browse.")
        is_onnx = self._file.path.lower().endswith(".onnx")
        self._submit(code.literal(self._file.path), None if is_onnx else self._input.value)

    def _load_variable(self) -> None:
        if source := code.variable(self._variable.value):
            self._submit(source, self._input.value)

    def _submit(self, source: Chosen, example_name: str | None) -> None:
        example = code.variable(example_name)
        options = {"example": example} if example else {}
        self.desk.activity.submit("Loading the model", lambda: self._load(source, options))

    def _load(self, source: Chosen, options: dict[str, Chosen]) -> None:
        desk, value = self.desk, source.value
        if isinstance(value, str) and user_path(value).suffix.lower() == ".study":
            source = Chosen(wb.load_study(value), code.call("wb.load_study", source.code))
        if isinstance(source.value, wb.Study):
            desk.model = None
            desk.show_study(source.value, f"study = {source.code}")
        else:
            model = wb.load(value, **code.values(options))
            before, desk.model = (
                desk.model,
                Chosen(model, code.call("wb.load", source.code, **options)),
            )
            if before and (before.code, before.value.fingerprint) == (
                desk.model.code,
                model.fingerprint,
            ):
                return  # the same model again, so the other choices still hold
        self._on_model()


def _about(model: Any) -> str:
    """For a `Model`, or what a study records of one."""
    operators = Counter(model.operators)
    counts = ", ".join(f"{count:,} {name}" for name, count in operators.most_common())
    facts = {
        "Inputs": _ports(model.inputs),
        "Outputs": _ports(model.outputs),
        "Parameters": f"{model.parameters:,}",
        "Operators": escape(f"{operators.total():,} in all: {counts}"),
    }
    return (
        f'<p class="pwb-heading"><b>{escape(model.name)}</b></p>'
        f"<p>{markup.prose(model.description)}</p>{markup.facts(facts)}"
        + markup.bullet_list(map(markup.prose, getattr(model, "notes", ())))
    )


def _ports(ports: Any) -> str:
    lines = [f"<code>{escape(port_text(port))}</code>" for port in ports[:_MOST_PORTS]]
    if len(ports) > _MOST_PORTS:
        lines.append(f"and {len(ports) - _MOST_PORTS} more")
    return "<br>".join(lines)
