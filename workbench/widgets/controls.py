"""Ordinary ipywidgets, in the forms that the panels share."""

from collections.abc import Iterable
from typing import Any

import ipywidgets as ui

from workbench.errors import WorkbenchError
from workbench.plots import markup


class Words(ui.HTML):
    """A piece of HTML that takes no room while it is empty."""

    def __init__(self, content: str = "", *styles: str) -> None:
        super().__init__(_dom_classes=styles)
        self.show(content)

    def show(self, content: str) -> None:
        self.value = markup.block(content)
        reveal(self, bool(content))


def hint(text: str) -> str:
    return f'<p class="pwb-quiet">{markup.prose(text)}</p>'


def message(text: str, *, problem: bool = False) -> str:
    style, role = ("pwb-problem", "alert") if problem else ("", "status")
    return f'<div class="pwb-message {style}" role="{role}">{markup.prose(text)}</div>'


def row(*children: ui.Widget) -> ui.HBox:
    return ui.HBox(children, _dom_classes=["pwb-row"])


def reveal(widget: ui.DOMWidget, shown: bool) -> None:
    widget.layout.display = None if shown else "none"


def field(kind: type[ui.Widget], label: str, width: int | None = None, **options: Any) -> Any:
    """A labelled input, as wide as its content unless `width` (in pixels) is given."""
    return kind(description=label, layout={"width": f"{width}px" if width else "auto"}, **options)


def checkbox(label: str, value: bool = False) -> ui.Checkbox:
    return field(ui.Checkbox, label, value=value, indent=False)


def choice(options: Iterable[str]) -> ui.ToggleButtons:
    return ui.ToggleButtons(options=list(options), _dom_classes=["pwb-choice"])


def typed_share(typed: str, *, in_percent: bool = False) -> float:
    """A budget, typed as 0.01 or as 1%."""
    text = typed.strip()
    try:
        value = float(text.removesuffix("%"))
    except ValueError as error:
        raise WorkbenchError(
            f"The budget is {text!r}. Type a number, such as 0.01 or 1%."
        ) from error
    # Without the rounding, 0.7% would be 0.006999999999999999 in Show code.
    return float(f"{value / 100:.12g}") if in_percent or text.endswith("%") else value


def offer(picker: Any, options: Iterable[Any], default: Any = None) -> None:
    """Change a picker's options, and keep its choice if that is still among them."""
    listed, before = tuple(options), picker.value
    if listed == picker.options:
        return
    values = [option[1] if isinstance(option, tuple) else option for option in listed]
    had_options = bool(picker.options)
    picker.options = listed
    wanted = [before] * had_options + [default, *values]
    picker.index = next((values.index(value) for value in wanted if value in values), None)
