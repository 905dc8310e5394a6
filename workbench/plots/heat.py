"""Errors as colours: one logarithmic scale for a whole figure, and NaN in a colour of its own."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from plotly.colors import sequential

from .canvas import Panel
from .picture_axes import log_ticks
from .style import BROKEN, number

#: The right margin that the colour bar and its legend need.
BAR_PX = 112
_MOST_DECADES = 4


class HeatScale:
	def __init__(self, planes: Iterable[np.ndarray], title: str, height: float) -> None:
		values = np.concatenate([np.zeros(1), *(plane.ravel() for plane in planes)])
		usual = values[np.isfinite(values) & (values > 0)]
		self.high = float(usual.max()) if usual.size else 1.0
		typical_low = float(np.percentile(usual, 2)) if usual.size else 0.0
		self.low = min(max(typical_low, self.high / 10**_MOST_DECADES), self.high / 10)
		self._title, self._height = title, height
		self._has_bar = self._has_legend = False

	def draw(self, panel: Panel, errors: np.ndarray, name: str, **trace: Any) -> None:
		"""Infinite errors are drawn in their own colour, and NaN (no value here) not at all."""
		broken = np.isinf(errors)
		shown = np.where(broken, np.nan, errors.clip(max=np.finfo(np.float32).max))
		trace |= {"hoverongaps": False}
		panel.add("heatmap", name=name, z=shown.astype(np.float32), coloraxis="coloraxis", **trace)
		if broken.any():
			if "hovertemplate" in trace:
				trace["hovertemplate"] = trace["hovertemplate"].replace("%{z:.3g}", "NaN or ∞")
			panel.add(
				"heatmap",
				name="NaN or ∞",
				z=np.where(broken, np.float32(1), np.float32("nan")),
				colorscale=[(0, BROKEN), (1, BROKEN)],
				showscale=False,
				showlegend=not self._has_legend,
				legendgroup="broken",
				**trace,
			)
			self._has_legend = True
		if not self._has_bar:
			self._add_bar(panel)
			self._has_bar = True

	def _add_bar(self, panel: Panel) -> None:
		# plotly has no logarithmic colour axis. The cells keep their true values, under colour
		# stops that are spaced logarithmically, and an empty trace carries the bar.
		colours = sequential.Viridis
		stops = np.geomspace(self.low / self.high, 1, len(colours)).tolist()
		panel.canvas.layout["coloraxis"] = {
			"colorscale": [(0, colours[0]), *zip(stops, colours, strict=True)],
			**{"cmin": 0, "cmax": self.high, "showscale": False},
		}
		ticks = log_ticks(self.low, self.high, 5)
		bar = {
			"title": {"text": self._title},
			"tickvals": [math.log10(tick) for tick in ticks],
			"ticktext": [number(tick) for tick in ticks],
			**{"thickness": 12, "outlinewidth": 0, "x": 1.01, "y": 0, "yanchor": "bottom"},
			**{"lenmode": "pixels", "len": self._height - 26, "ypad": 0},
		}
		ends = {"cmin": math.log10(self.low), "cmax": math.log10(self.high)}
		marker = {"color": [ends["cmin"]], "colorscale": colours, "colorbar": bar, **ends}
		panel.add("scatter", x=[None], y=[None], mode="markers", marker=marker, hoverinfo="skip")
