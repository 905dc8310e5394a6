"""A figure as a still SVG picture, for a saved notebook, nbconvert, or a page without scripts.

plotly can only make a picture in a browser. This draws the part of plotly that the workbench
uses: points, lines, bars, heatmaps and images on flat axes, with labels and a legend.
"""

import base64
import html
from typing import Any

import numpy as np
import plotly.graph_objects as go

from . import picture_marks as marks
from .picture_axes import Axis, values_of
from .picture_marks import Spec, text
from .style import CHARACTER_PX, FONT, GRID, INK

WIDTH = 860


def picture_html(figure: go.Figure) -> str:
	"""An `<img>`, which notebook viewers keep where they would strip inline SVG."""
	source = base64.b64encode(_Picture(figure).svg().encode()).decode()
	title = html.escape(marks.unmarked(figure.layout.title.text or "Figure"))
	look = 'class="pwb-picture" style="max-width:100%"'
	return f'<img src="data:image/svg+xml;base64,{source}" alt="{title}" {look}>'


class _Picture:
	def __init__(self, figure: go.Figure) -> None:
		self.layout: Spec = figure.layout.to_plotly_json()
		self.traces: list[Spec] = [trace.to_plotly_json() for trace in figure.data]
		for at, trace in enumerate(self.traces):
			trace["ink"] = marks.trace_colour(trace, at)
		self.legend = [
			trace
			for trace in self.traces
			if "name" in trace and trace.get("showlegend", self.layout.get("showlegend", True))
		]
		self.height = self.layout.get("height", 400)
		margin = {"l": 70, "r": 150 if self.legend else 30, "t": 60, "b": 50}
		margin |= self.layout.get("margin", {})
		self.paper = {
			"x": Axis({"range": (0, 1)}, margin["l"], WIDTH - margin["r"], []),
			"y": Axis({"range": (0, 1)}, self.height - margin["b"], margin["t"], []),
		}
		pairs = dict.fromkeys((t.get("xaxis", "x"), t.get("yaxis", "y")) for t in self.traces)
		self.axes = {name: self._axis(name) for pair in pairs for name in pair}
		self.panels = {pair: (self.axes[pair[0]], self.axes[pair[1]]) for pair in pairs}
		for x, y in self.panels.values():
			if self.axes.get(y.spec.get("matches", ""), y).spec.get("scaleanchor"):
				unit = min(x.unit, y.unit)
				x.narrow_to(unit)
				y.narrow_to(unit)

	def _axis(self, name: str) -> Axis:
		letter = name[0]
		spec = self.layout.get(f"{letter}axis{name[1:]}", {})
		ours = [trace for trace in self.traces if trace.get(f"{letter}axis", letter) == name]
		data = [values_of(trace.get(letter)).ravel() for trace in ours]
		if any(t["type"] == "bar" and marks.bar_direction(t) == letter for t in ours):
			data.append(np.zeros(1))
		start, end = (self.paper[letter].at_share(share) for share in spec.get("domain", (0, 1)))
		return Axis(spec, start, end, data)

	def svg(self) -> str:
		title = self.layout.get("title", {})
		parts = [
			text(4, 7 + title.get("pad", {}).get("t", 9), title.get("text", ""), size=15, weight=600),
			*map(self._shape, self.layout.get("shapes", ())),
			*(self._panel(pair, x, y) for pair, (x, y) in self.panels.items()),
			*map(self._annotation, self.layout.get("annotations", ())),
			self._legend(),
			*(self._colour_bar(t["marker"]) for t in self.traces if "colorbar" in t.get("marker", {})),
		]
		return (
			f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{self.height}" '
			f'viewBox="0 0 {WIDTH} {self.height}" font-family="{FONT}" font-size="12" '
			f'fill="{INK}">{"".join(parts)}</svg>'
		)

	def _panel(self, pair: tuple[str, str], x: Axis, y: Axis) -> str:
		drawn = "".join(
			marks.draw(trace, x, y, self.layout)
			for trace in self.traces
			if (trace.get("xaxis", "x"), trace.get("yaxis", "y")) == pair
		)
		clip = "".join(pair)
		return (
			f"{_frame(x, y)}<clipPath id='{clip}'>{marks.box(x.start, x.end, y.start, y.end, INK)}"
			f"</clipPath><g clip-path='url(#{clip})'>{drawn}</g>"
		)

	def _place(self, item: Spec, letter: str, value: Any, *, logged: bool = False) -> float:
		name, _, domain = item.get(f"{letter}ref", letter).partition(" ")
		axis = self.axes.get(name, self.paper[letter])
		if domain:
			return axis.at_share(value)
		return axis.at_linear(value) if logged and axis.log else axis.pixels([value])[0]

	def _shape(self, shape: Spec) -> str:
		x0, x1, y0, y1 = (self._place(shape, end[0], shape[end]) for end in ("x0", "x1", "y0", "y1"))
		if shape.get("type") == "line":
			return marks.line([x0, x1], [y0, y1], shape.get("line", {}), INK)
		fill = shape.get("fillcolor", GRID)
		return f"<g opacity='{shape.get('opacity', 1)}'>{marks.box(x0, x1, y0, y1, fill)}</g>"

	def _annotation(self, note: Spec) -> str:
		x = self._place(note, "x", note.get("x", 0), logged=True) + note.get("xshift", 0)
		y = self._place(note, "y", note.get("y", 0), logged=True) - note.get("yshift", 0)
		leader = ""
		if "ax" in note and "ay" in note:
			edge = y + note["ay"] - np.sign(note["ay"]) * 8
			leader = marks.line([x, x + note["ax"]], [y, edge], {"width": 1}, note.get("arrowcolor", INK))
			x, y = x + note["ax"], y + note["ay"]
		lines = note.get("text", "").split("<br>")
		half = 7.5 * len(lines) + 1
		y += {"top": half, "bottom": -half}.get(note.get("yanchor", ""), 0) - 7.5 * (len(lines) - 1)
		anchor = {"left": "start", "right": "end"}.get(note.get("xanchor", ""), "middle")
		font = note.get("font", {})
		return leader + "".join(
			text(x, y + 15 * at, words, anchor, size=font.get("size", 12), fill=font.get("color"))
			for at, words in enumerate(lines)
		)

	def _legend(self) -> str:
		x, top = self.paper["x"].end + 14, self.paper["y"].end + 10
		return "".join(
			marks.box(x, x + 10, top + 19 * at - 5, top + 19 * at + 5, trace["ink"])
			+ text(x + 16, top + 19 * at, trace["name"])
			for at, trace in enumerate(self.legend)
		)

	def _colour_bar(self, marker: Spec) -> str:
		bar, x, bottom = marker["colorbar"], self.paper["x"].end + 16, self.paper["y"].start
		if "tickvals" not in bar:
			return ""
		top = bottom - bar["len"] + 26
		scale = Axis(bar | {"range": (marker["cmin"], marker["cmax"])}, bottom, top, [])
		ramp = marks.coloured(np.linspace(1, 0, 64)[:, None], marker["colorscale"], 0, 1)
		return (
			marks.image(x, x + 12, top, bottom, marks.png_source(ramp))
			+ text(x, top - 16, bar["title"]["text"])
			+ "".join(text(x + 17, at, words) for at, words in scale.ticks())
		)


def _frame(x: Axis, y: Axis) -> str:
	"""The grid, tick labels and titles of one panel."""
	parts, grid = [], {"width": 1}
	angle = x.spec.get("tickangle", 0)
	level, anchor = (y.end - 10, "start") if x.spec.get("side") == "top" else (y.start + 11, "end")
	for at, words in x.ticks() if x.spec.get("visible", True) else ():
		if x.spec.get("showgrid", True):
			parts.append(marks.line([at, at], [y.start, y.end], grid, GRID))
		if x.spec.get("showticklabels", True):
			parts.append(text(at, level, words, anchor if angle else "middle", angle=angle))
	widest = 0
	for at, words in y.ticks() if y.spec.get("visible", True) else ():
		if y.spec.get("showgrid", True):
			parts.append(marks.line([x.start, x.end], [at, at], grid, GRID))
		if y.spec.get("showticklabels", True):
			parts.append(text(x.start - 5, at, words, "end"))
			widest = max(widest, len(marks.unmarked(words)))
	across, up = (axis.spec.get("title", {}).get("text", "") for axis in (x, y))
	beside = max(x.start - 16 - CHARACTER_PX * widest, 8)
	parts.append(text(x.at_share(0.5), y.start + 31, across, "middle", size=13))
	parts.append(text(beside, y.at_share(0.5), up, "middle", size=13, angle=-90))
	return "".join(parts)
