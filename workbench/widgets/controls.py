"""Ordinary ipywidgets, in the forms that the panels share."""

from collections.abc import Callable, Iterable
from typing import Any, Literal

import ipywidgets as ui

from workbench.plots import markup

from . import notebook
from .wording import html_for_clicks


class Words(ui.HTML):
	"""A piece of HTML that takes no room while it is empty."""

	def __init__(self, content: str = "", *styles: str) -> None:
		super().__init__(_dom_classes=styles)
		self.show(content)

	def show(self, content: str) -> None:
		self.value = markup.block(html_for_clicks(content))
		reveal(self, bool(content))


def hint(text: str) -> str:
	return f'<p class="pwb-quiet">{markup.prose(text)}</p>'


#: Done; went wrong; neither; and no longer what the choices would give.
Tone = Literal["good", "problem", "plain", "stale"]


def message(text: str, *, tone: Tone = "good") -> str:
	role = {"problem": "alert", "stale": "note"}.get(tone, "status")
	return f'<div class="pwb-message pwb-{tone}" role="{role}">{markup.prose(text)}</div>'


def row(*children: ui.Widget) -> ui.HBox:
	return ui.HBox(children, _dom_classes=["pwb-row"])


def folded(title: str, *children: ui.Widget) -> ui.Accordion:
	made = ui.Accordion([ui.VBox(children)], selected_index=None)
	made.set_title(0, title)
	return made


def reveal(widget: ui.DOMWidget, shown: bool) -> None:
	widget.layout.display = None if shown else "none"


def set_class(widget: ui.DOMWidget, name: str, present: bool) -> None:
	(widget.add_class if present else widget.remove_class)(name)


def field(kind: type[ui.Widget], label: str, width: int | None = None, **options: Any) -> Any:
	"""A labelled input, as wide as its content unless `width` (in pixels) is given.

	The label must never be a user's text, since ipywidgets 7 reads it as HTML.
	"""
	return kind(description=label, layout={"width": f"{width}px" if width else "auto"}, **options)


def text_box(label: str, width: int | None = None, **options: Any) -> ui.Text:
	"""It reports on Enter or on leaving it, which is always before the click that leaves it.

	Keystrokes would be held back while the kernel is busy, and that click could overtake them.
	"""
	return field(ui.Text, label, width, continuous_update=False, **options)


def checkbox(label: str, value: bool = False) -> ui.Checkbox:
	return field(ui.Checkbox, label, value=value, indent=False)


def choice(options: Iterable[str]) -> ui.ToggleButtons:
	return ui.ToggleButtons(options=list(options), _dom_classes=["pwb-choice"])


def offer(picker: Any, options: Iterable[Any], default: Any = None) -> None:
	"""Change a picker's options, and keep its choice if that is still among them."""
	listed, before = tuple(options), picker.value
	if listed == picker.options:
		return
	values = _values(listed)
	had_options = bool(picker.options)
	picker.options = listed
	wanted = [before] * had_options + [default, *values]
	picker.index = next((values.index(value) for value in wanted if value in values), None)


def offer_variables(picker: ui.Dropdown, kind: Callable[[Any], bool], none: str, chosen: str | None) -> None:
	"""The chosen name stays on show after its variable has gone."""
	names = {name: name for name in notebook.variables(kind)}
	if chosen and chosen not in names:
		names[f"{chosen} (gone)"] = chosen
	offer(picker, [(none, None), *names.items()])


def show_value(control: Any, value: Any) -> None:
	"""By position in a picker, where a `value` of None would leave it blank."""
	if not hasattr(control, "options"):
		control.value = value
	elif value in (values := _values(control.options)):
		control.index = values.index(value)


def _values(options: Iterable[Any]) -> list[Any]:
	return [option[1] if isinstance(option, tuple) else option for option in options]
