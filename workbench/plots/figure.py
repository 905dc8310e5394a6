"""A plotly figure that follows the notebook's theme and outlives its kernel."""

import base64
import gzip
import json
from functools import cache
from typing import Any

import plotly.graph_objects as go
from plotly.offline import get_plotlyjs

from .picture import picture_html
from .style import CLEAR, COLOURS, FONT, GRID, INK, styles

_CONFIG = {
	"showSendToCloud": False,
	"displaylogo": False,
	"modeBarButtonsToRemove": ["select2d", "lasso2d", "autoScale2d"],
}
_AXIS = {
	"gridcolor": GRID,
	"linecolor": GRID,
	"zeroline": False,
	"ticks": "",
	"exponentformat": "none",
	"title": {"standoff": 8},
}
_TEMPLATE = {
	"layout": {
		"font": {"color": INK, "family": FONT, "size": 12},
		"paper_bgcolor": CLEAR,
		"plot_bgcolor": CLEAR,
		"modebar": {"bgcolor": CLEAR, "color": "rgba(128,134,144,0.6)", "activecolor": INK},
		"hoverlabel": {"bgcolor": "#262b33", "bordercolor": INK, "font": {"color": "#ffffff"}},
		"colorway": COLOURS,
		"hovermode": "closest",
		"xaxis": _AXIS,
		"yaxis": _AXIS,
	}
}


class Figure(go.Figure):
	"""A plotly figure. In a cell it also leaves a picture, for viewers that run no scripts."""

	def __init__(self, *args: Any, **kwargs: Any) -> None:
		super().__init__(*args, **kwargs)
		self.layout.template = _TEMPLATE

	def show(self, *args: Any, **kwargs: Any) -> None:
		if args or kwargs or not _in_notebook():
			super().show(*args, **kwargs | {"config": _CONFIG | kwargs.get("config", {})})
		else:
			self._ipython_display_()

	def to_html(self, *args: Any, **kwargs: Any) -> str:
		return super().to_html(*args, **{"config": _CONFIG} | kwargs)

	def write_html(self, *args: Any, **kwargs: Any) -> None:
		super().write_html(*args, **{"config": _CONFIG} | kwargs)

	def _repr_html_(self) -> str:
		return picture_html(self)

	def _repr_mimebundle_(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
		return {
			"application/vnd.plotly.v1+json": json.loads(figure_json(self)),
			"text/html": picture_html(self),
			"text/plain": f"<Figure: {self.layout.title.text or 'untitled'}>",
		}

	def _ipython_display_(self) -> None:
		from IPython.display import display

		# A front end shows one form of each output, so the style needs an output of its own.
		display({"text/html": f'<style class="pwb-ink">{styles()}</style>'}, raw=True)
		display(self._repr_mimebundle_(), raw=True)


def figure_json(figure: Figure) -> str:
	"""The data, layout and configuration, as plotly.js takes them."""
	return json.dumps(json.loads(figure.to_json(validate=False)) | {"config": _CONFIG})


@cache
def packed_plotly() -> str:
	"""plotly.js, as `loadPlotly` in page.js takes it."""
	return base64.b64encode(gzip.compress(get_plotlyjs().encode(), 3, mtime=0)).decode()


def _in_notebook() -> bool:
	from IPython import get_ipython

	return hasattr(get_ipython(), "kernel")
