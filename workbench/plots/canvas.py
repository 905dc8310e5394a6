"""Panels, axes and labels, laid out so that plotly and the still picture agree."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .figure import Figure
from .picture_axes import linear_ticks, log_ticks
from .style import CHARACTER_PX, LINE_PX, NARROW_PX, number, plain, shorten, wrapped

Spec = dict[str, Any]
LONGEST_LABEL = 42
_TITLE_PX, _TOOL_BAR_PX, _AXIS_PX = 26, 18, 62
#: In characters. A longer title goes below plotly's tool bar.
_TITLE_BESIDE_TOOL_BAR, _LONGEST_TITLE = 38, 58
_MOST_SUBTITLE_LINES = 6
#: The width of a sentence, against that of a name as long.
_PROSE = 0.94


@dataclass
class Panel:
	"""One pair of axes on a canvas."""

	canvas: "Canvas"
	suffix: str

	@property
	def x(self) -> str:
		return f"x{self.suffix}"

	@property
	def y(self) -> str:
		return f"y{self.suffix}"

	@property
	def frame(self) -> Spec:
		"""For a label that is placed by shares of the panel."""
		return {"xref": f"{self.x} domain", "yref": f"{self.y} domain"}

	def add(self, kind: str, **trace: Any) -> None:
		if kind != "image":
			trace.setdefault("showlegend", False)
		self.canvas.traces.append({"type": kind, "xaxis": self.x, "yaxis": self.y, **trace})

	def label(self, text: str, x: float, y: float, **options: Any) -> None:
		"""Write at a point. On a logarithmic axis, plotly takes the coordinate's logarithm."""
		label = {"text": text, "x": x, "y": y, "xref": self.x, "yref": self.y, "showarrow": False}
		self.canvas.layout["annotations"].append(label | options)

	def heading(self, text: str, raised_px: float = 0) -> None:
		self.label(text, 0.5, 1, yanchor="bottom", yshift=2 + raised_px, **self.frame)

	def band(self, low: float, high: float, fill: str) -> None:
		"""Shade a range of x, over the panel's whole height."""
		frame = {"xref": self.x, "yref": f"{self.y} domain", "y0": 0, "y1": 1, "layer": "below"}
		self.canvas.layout["shapes"].append(
			{"type": "rect", "x0": low, "x1": high, "fillcolor": fill, "line": {"width": 0}} | frame
		)


class Canvas:
	"""Collects traces and axes as plain dicts, which is far quicker than editing a figure.

	The title and the subtitle are plain text. `top` is the room between them and the panels.
	"""

	def __init__(
		self,
		title: str,
		subtitle: str,
		height: float,
		*,
		left: float = 64,
		right: float = 20,
		top: float = 16,
		bottom: float = 46,
	) -> None:
		lines = wrapped(subtitle, NARROW_PX / _PROSE, _MOST_SUBTITLE_LINES)
		above = _TOOL_BAR_PX if len(title) > _TITLE_BESIDE_TOOL_BAR else 0
		top += above + _TITLE_PX + LINE_PX * len(lines)
		corner = {"x": 0, "xref": "paper", "xanchor": "left", "xshift": 3 - round(left)}
		corner |= {"y": 1, "yref": "paper", "yanchor": "top"}
		corner |= {"yshift": round(top) - above - _TITLE_PX, "align": "left", "showarrow": False}
		self.traces: list[Spec] = []
		self.layout: Spec = {
			"title": {
				"text": plain(shorten(title, _LONGEST_TITLE)),
				"font": {"size": 15, "weight": 600},
				**{"x": 0, "xref": "container", "xanchor": "left", "pad": {"l": 4, "t": 9 + above}},
				**{"y": 1, "yref": "container", "yanchor": "top"},
			},
			"height": round(height + top + bottom),
			"margin": {"l": round(left), "r": round(right), "t": round(top), "b": round(bottom)},
			"legend": {"x": 1.01, "y": 1, "xanchor": "left", "yanchor": "top"},
			"showlegend": True,
			"annotations": [{"name": "subtitle", "text": " <br>".join(map(plain, lines)), **corner}],
			"shapes": [],
		}
		self._panels = 0

	def panel(self, x: Spec, y: Spec, across: Sequence[float] = (0, 1), up: Sequence[float] = (0, 1)) -> Panel:
		self._panels += 1
		panel = Panel(self, str(self._panels) if self._panels > 1 else "")
		self.layout[f"xaxis{panel.suffix}"] = x | {"domain": list(across), "anchor": panel.y}
		self.layout[f"yaxis{panel.suffix}"] = y | {"domain": list(up), "anchor": panel.x}
		return panel

	def figure(self) -> Figure:
		# An empty template spares plotly from copying its large default one.
		return Figure(data=self.traces, layout=self.layout | {"template": {}})


def split(count: int, gap: float) -> list[tuple[float, float]]:
	"""Equal shares of 0 to 1."""
	width = (1 - gap * (count - 1)) / count
	return [(at * (width + gap), min(at * (width + gap) + width, 1)) for at in range(count)]


def stack(*heights: float) -> tuple[float, list[tuple[float, float]]]:
	"""The height of panels one above another, and each one's share, the top one first."""
	whole = sum(heights) + _AXIS_PX * (len(heights) - 1)
	tops = whole - np.cumsum([0, *(height + _AXIS_PX for height in heights[:-1])])
	return whole, [(max(top - own, 0) / whole, top / whole) for top, own in zip(tops, heights, strict=True)]


def linear_axis(title: str, low: float, high: float, **options: Any) -> Spec:
	return {"title": {"text": title}, "range": [low, high], **options}


def log_axis(title: str, low: float, high: float, most_ticks: int = 7) -> Spec:
	ticks = log_ticks(low, high, most_ticks)
	return {
		"title": {"text": title},
		"type": "log",
		"range": [math.log10(low), math.log10(high)],
		"tickvals": ticks,
		"ticktext": [number(tick) for tick in ticks],
	}


def named_axis(names: Sequence[str], *, downward: bool = True) -> Spec:
	"""A name at each of 0, 1, 2…; numbers rather than categories, since names may repeat."""
	ends = [-0.5, len(names) - 0.5]
	return {
		"range": ends[::-1] if downward else ends,
		"tickvals": list(range(len(names))),
		"ticktext": [plain(shorten(name, LONGEST_LABEL)) for name in names],
		"showgrid": False,
		"ticklabelstandoff": 3,
	}


def label_room(names: Iterable[str]) -> float:
	"""The pixels that the longest of these needs as a tick label."""
	return 14 + CHARACTER_PX * min(max(map(len, names), default=0), LONGEST_LABEL)


def without_labels(axis: Spec) -> Spec:
	return axis | {"showticklabels": False, "title": {"text": ""}}


class ErrorAxis:
	"""A logarithmic axis with a place of its own for no error, and one for NaN or infinity."""

	def __init__(self, errors: Iterable[float], most_ticks: int = 7) -> None:
		self._most_ticks = most_ticks
		values = np.fromiter(errors, float)
		usual = values[np.isfinite(values) & (values > 0)]
		self._low = float(usual.min()) if usual.size else 1e-3
		self._high = float(usual.max(initial=self._low))
		self._step = max(self._high / self._low, 10) ** 0.16
		self._exact, self._broken = (values <= 0).any(), np.isposinf(values).any()

	def place(self, errors: Any) -> np.ndarray:
		errors = np.asarray(errors, float)
		return np.clip(errors, self._low / self._step**2, self._high * self._step**2)

	def spec(self, title: str, write: Callable[[float], str] = number, zero: str = "exact") -> Spec:
		axis = log_axis(title, self._low / self._step, self._high * self._step, self._most_ticks)
		axis["ticktext"] = list(map(write, axis["tickvals"]))
		for end, (needed, error, text) in enumerate([(self._exact, 0, zero), (self._broken, math.inf, "NaN, ∞")]):
			if needed:
				place = float(self.place(error))
				axis["tickvals"].append(place)
				axis["ticktext"].append(text)
				axis["range"][end] = math.log10(place * self._step ** (1.2 * end - 0.6))
		return axis


class EvenAxis:
	"""A linear axis from 0, to use in place of an `ErrorAxis`."""

	def __init__(self, highest: float) -> None:
		self._highest = highest

	def place(self, errors: Any) -> np.ndarray:
		return np.asarray(errors, float)

	def spec(self, title: str, write: Callable[[float], str] = number, zero: str = "0") -> Spec:
		ticks = linear_ticks(0, 1.1 * self._highest, 6)
		texts = [zero, *map(write, ticks[1:])]
		ends = -0.12 * self._highest, 1.14 * self._highest
		return linear_axis(title, *ends, tickvals=ticks, ticktext=texts)
