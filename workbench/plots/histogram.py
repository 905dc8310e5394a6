"""One layer's values against the range and the grid of its format."""

from dataclasses import replace

import numpy as np

from workbench.errors import StudyError
from workbench.precision import FORMATS
from workbench.results.analyses import LayerSample
from workbench.results.record import Record

from .canvas import Canvas, Panel, linear_axis, log_axis
from .figure import Figure
from .style import INK, colour, number, plain

_OUTSIDE = "rgba(255,45,45,0.13)"
#: A format's limit is drawn if it is within this factor of the values.
_NEAR = 1e4
#: The very smallest values trail off over many decades, and are left out. The largest never are.
_HIDDEN_PERCENT = 0.1


def histogram(record: Record, variant: str, layer: LayerSample) -> Figure:
	filled = np.flatnonzero(layer.counts)
	if not filled.size:
		raise StudyError(f"The output of {layer.node!r} holds only zeros, or no real numbers.")
	shares = 100 * layer.counts / layer.counts.sum()
	first = np.searchsorted(shares.cumsum(), _HIDDEN_PERCENT)
	edges = layer.bin_edges[first : filled[-1] + 2].astype(float)
	# The bins are not equally wide on a logarithmic axis.
	shares = shares[first : filled[-1] + 1] / np.diff(np.log2(edges))
	ends = [end for end in (layer.smallest, layer.limit) if edges[0] / _NEAR < end < edges[-1] * _NEAR]
	low, high = min([edges[0], *ends]), max([edges[-1], *ends])
	margin = max(high / low, 10) ** 0.14
	low, high, top = low / margin, high * margin, shares.max()
	quantized = layer.scale is not None
	canvas = Canvas(
		f"Values {'going into' if quantized else 'after'} {layer.node}",
		f"Here {layer.precision} holds sizes from {number(layer.smallest)} to "
		f"{number(layer.limit)}. All of these values lie below {number(edges[-1])}.",
		125,
	)
	panel = canvas.panel(
		log_axis("size of the value, |x| (zeros left out)", low, high),
		linear_axis("% per doubling", -0.16 * top, 1.25 * top),
	)
	panel.add(
		"scatter",
		name=plain(variant),
		x=np.repeat(edges, 2),
		y=np.concatenate([[0], np.repeat(shares, 2), [0]]),
		mode="lines",
		fill="toself",
		fillcolor=colour(record, variant),
		line={"color": colour(record, variant), "width": 1},
		hoveron="points",
		hovertemplate="%{y:.3g}% per doubling near %{x:.3g}<extra></extra>",
	)
	if layer.smallest > low:
		panel.band(low, layer.smallest, _OUTSIDE)
		panel.label("too small", np.log10(layer.smallest), 1.14 * top, xanchor="right")
	if layer.limit < high:
		panel.band(layer.limit, high, _OUTSIDE)
		fate = "clipped" if quantized else "overflows"
		panel.label(fate, np.log10(layer.limit), 1.14 * top, xanchor="left")
	if quantized:
		_draw_grid(panel, layer, -0.08 * top)
	return canvas.figure()


def _draw_grid(panel: Panel, layer: LayerSample, height: float) -> None:
	"""Only an 8-bit grid is coarse enough to see: fp16 has 1,024 values in each doubling."""
	# A zero point lets the grid run past the format's usual end.
	held = replace(FORMATS[layer.precision], max=round(layer.limit / (layer.scale or 1)))
	grid = held.grid(layer.smallest / 2, 2 * layer.limit, layer.scale)
	panel.add(
		"scatter",
		name="grid",
		x=grid,
		y=np.full(len(grid), height),
		mode="markers",
		marker={"symbol": "line-ns-open", "size": 11, "color": INK, "line": {"width": 1}},
		hovertemplate=f"{layer.precision} holds %{{x:.4g}}<extra></extra>",
	)
	panel.label(f"{layer.precision} grid", np.log10(grid[0]), height, xanchor="right", xshift=-3)
