"""What the pages of the widget share."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import ipywidgets as ui

import workbench as wb
from workbench.data import Samples
from workbench.plots.study_plots import has_layers
from workbench.plots.summary import worst_first
from workbench.widgets.activity import Activity
from workbench.widgets.code import Chosen
from workbench.widgets.controls import offer

NEEDS_MODEL = (
    "A saved study holds no model, so it cannot do new work. To go on with it, open it with "
    "`wb.Workbench(wb.load_study(path, model=..., data=...))`."
)


@dataclass
class Desk:
    """What is being worked on. A page changes it, and then calls `changed`."""

    activity: Activity
    changed: Callable[[], None]
    #: Turns to the page of that title.
    turn_to: Callable[[str], None]
    model: Chosen | None = None
    #: The `data=` and `labels=` of the next run, and its samples (None if they cannot be read).
    data: dict[str, Chosen] = field(default_factory=dict)
    samples: Samples | None = None
    #: The task of the next run, without a typed budget; None to infer it.
    task: Chosen | None = None
    #: Variants that the grid cannot express, such as tuned ones, and whether each is ticked.
    extras: dict[wb.Variant, bool] = field(default_factory=dict)
    #: The study on show, whether its rows are still being measured, and the last that was whole.
    study: wb.Study | None = None
    measuring: bool = False
    finished: wb.Study | None = None
    #: The statements that made the study, and what was done with it since.
    script: list[str] = field(default_factory=list)

    @property
    def study_is_of_model(self) -> bool:
        """False once another model has been chosen, until that has run."""
        if self.model is None or self.study is None:
            return True
        return self.model.value.fingerprint == self.study.record.model.fingerprint

    def show_study(self, study: wb.Study | None, *script: str) -> None:
        self.study, self.script = study, list(script)

    def note_down(self, statement: str) -> None:
        if statement not in self.script:
            self.script.append(statement)


class Page(ui.VBox):
    """One tab. Only the page in view is drawn."""

    title = ""

    def __init__(self, desk: Desk) -> None:
        super().__init__(_dom_classes=["pwb-page", f"pwb-{self.title.lower().replace(' ', '-')}"])
        self.desk = desk
        self._lock = threading.RLock()
        self._quiet = False

    @property
    def study(self) -> wb.Study:
        if self.desk.study is None:
            raise wb.WorkbenchError("There are no results yet. Press Run.")
        return self.desk.study

    def draw(self) -> None:
        """Bring the page up to date with the desk and with its own pickers."""

    def opened(self) -> None:
        """The user has just turned to this page, and it has been drawn."""

    def refresh(self) -> None:
        with self.quietly():
            self.draw()

    @contextmanager
    def quietly(self) -> Iterator[None]:
        """Set pickers without that counting as the user's doing."""
        with self._lock:
            before, self._quiet = self._quiet, True
            try:
                yield
            finally:
                self._quiet = before

    def watch(self, *pickers: ui.Widget, then: Callable[[], None] | None = None) -> None:
        def respond(_: object) -> None:
            with self._lock:
                by_user = not self._quiet
            if by_user:
                (then or self.refresh)()

        for picker in pickers:
            picker.observe(self.desk.activity.guard(respond), "value")

    def button(self, label: str, action: Callable[[], None], **options: Any) -> ui.Button:
        return button(self.desk.activity, label, action, **options)

    def offer_variants(self, picker: ui.Dropdown, *, with_layers: bool = False) -> None:
        """List the variants that ran. The first choice is the worst of them."""
        record = self.study.record
        rows = [row for row in record.measured if not with_layers or has_layers(record, row.name)]
        names = [row.name for row in rows]
        worst = next((row.name for row in worst_first(record) if row.name in names), None)
        offer(picker, names, worst)


def button(activity: Activity, label: str, action: Callable[[], None], **options: Any) -> ui.Button:
    made = ui.Button(description=label, **options)
    made.on_click(activity.guard(lambda _: action()))
    return made
