"""The network as a picture, in which nodes are looked at and given other precisions."""

import json
from typing import Any

import anywidget
import ipywidgets as ui
import traitlets

from workbench.names import unused_name
from workbench.plots import graph
from workbench.plots.style import static_file

from .controls import Words, field, hint, row
from .page import Page
from .results import Call
from .running import measure_variant
from .state import WidgetState
from .views import widget_file
from .wording import NEEDS_MODEL


class Graph(anywidget.AnyWidget):
	_esm = graph.graph_script() + widget_file("graph.js")
	_css = static_file("graph.css")
	graph = traitlets.Unicode().tag(sync=True)
	histograms = traitlets.Dict().tag(sync=True)


class GraphPage(Page):
	title = "Graph"

	def __init__(self, state: WidgetState) -> None:
		super().__init__(state)
		self._variant, self._graph, self._help = field(ui.Dropdown, "Draw"), Graph(), Words()
		#: The parts of the record that are on show. A record replaces them when they change.
		self._drawn: list[object] = [None] * 3
		self._graph.on_msg(state.activity.guard(lambda _, content, buffers: self._act(content)))
		self.on_edit(self._variant, lambda _: self.opened())
		self.children = [row(self._variant), self._help, self._graph]

	def opened(self) -> None:
		self.refresh()
		if self.study.live and self._variant.value:
			self._analyse("Analysing layers", "layers")

	def draw(self) -> None:
		self.offer_variants(self._variant, only=lambda one: one.has_nodes)
		study, name = self.study, self._variant.value
		record = study.record
		parts: list[Any] = [held.get(name) for held in (record.layers, record.blame, record.layer_samples)]
		changed = [new is not old for new, old in zip(parts, self._drawn, strict=True)]
		waiting = "This draws the network once its layers are measured."
		self._help.show("" if parts[0] else hint(waiting if study.live else NEEDS_MODEL))
		if any(changed):
			self._graph.histograms = graph.histograms(record, name)
		if parts[0] is None or parts[0].edges is None:
			self._graph.graph = ""
		if parts[0] and any(changed[:2]):
			more = {"live": study.live, "key": str(id(parts[0]))}
			self._graph.graph = json.dumps(graph.graph_data(record, name) | more)
		self._drawn = parts

	def _act(self, content: dict[str, Any]) -> None:
		if "keep" in content:
			self._add_row(self._variant.value, dict(content["keep"]))
		elif "blame" in content:
			self._analyse("Finding the causes", "blame")
		else:
			self._analyse("Looking at the layer", "inspect", content["inspect"])

	def _analyse(self, label: str, method: str, *more: str) -> None:
		state, study, arguments = self.state, self.study, (self._variant.value, *more)
		step = Call("plot.graph" if method == "layers" else method, tuple(map(repr, arguments)))

		def work() -> None:
			state.activity.stoppable(study.cancel)
			getattr(study, method)(*arguments, progress=state.activity.report)
			if state.results and step not in state.results.steps:
				state.note_down(study, step)

		state.activity.submit(label, work)

	def _add_row(self, name: str, keep: dict[str, str]) -> None:
		variants = self.study.variants
		base = next(variant for variant in variants if variant.name == name)
		wanted = base.replace(keep=keep)
		stem = f"{base.backend}:{base.precision}, {len(keep)} changed"
		named = wanted.replace(name=unused_name(stem, self.study.record.rows, " ({})"))
		measure_variant(self.state, next((v for v in variants if v.replace() == wanted), named))
