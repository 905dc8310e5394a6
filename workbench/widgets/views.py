"""The two views that ipywidgets lacks: a light plot and a table, both of which report clicks."""

import html
from collections.abc import Callable, Sequence
from importlib import resources
from typing import Any

import anywidget
import traitlets

from workbench.errors import StudyError
from workbench.plots import Figure, markup
from workbench.plots.figure import figure_json, packed_plotly
from workbench.plots.style import static_file

from .wording import for_clicks, html_for_clicks


def widget_file(name: str) -> str:
	return resources.files("workbench.widgets").joinpath("static", name).read_text("utf-8")


class Plot(anywidget.AnyWidget):
	"""A figure. plotly.js reaches the page once, where a FigureWidget would send it every time."""

	_esm = static_file("page.js") + widget_file("plot.js")
	figure = traitlets.Unicode().tag(sync=True)
	#: Shown in place of a figure that cannot be drawn.
	message = traitlets.Unicode().tag(sync=True)

	def __init__(self, on_click: Callable[..., None] | None = None) -> None:
		super().__init__()
		self._on_click = on_click
		self.on_msg(self._receive)

	def draw(self, make: Callable[..., Figure], *arguments: Any) -> None:
		try:
			figure, message = figure_json(make(*arguments)), ""
		except StudyError as error:
			figure, message = "", for_clicks(str(error))
		with self.hold_sync():
			self.figure, self.message = figure, message

	def clear(self) -> None:
		self.figure = self.message = ""

	def _receive(self, _: object, content: dict[str, Any], buffers: object) -> None:
		if content.get("want") == "plotly":
			self.send({"plotly": packed_plotly()})
		elif self._on_click:
			self._on_click(*map(html.unescape, content["clicked"]))


class Markup(anywidget.AnyWidget):
	"""HTML whose tables sort, and whose `data-pick` elements report their key when clicked."""

	_esm = static_file("page.js") + widget_file("markup.js")
	value = traitlets.Unicode().tag(sync=True)

	def __init__(self, on_pick: Callable[..., None] | None = None, keys: Sequence[str] = ("picked",)) -> None:
		"""`on_pick` gets these of the element's `data-` values; "picked" is its `data-pick`."""
		super().__init__()
		if on_pick:
			self.on_msg(lambda _, content, buffers: on_pick(*map(content.__getitem__, keys)))

	def show(self, content: str) -> None:
		self.value = markup.block(html_for_clicks(content), "pwb-sortable")
