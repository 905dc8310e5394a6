"""Traces as SVG elements."""

import base64
import html
import io
import re
from typing import Any

import numpy as np
from PIL import Image, ImageColor
from plotly.colors import qualitative

from .picture_axes import Axis, values_of
from .style import CLEAR

Spec = dict[str, Any]
_DASHES = {"dot": "2 4", "dash": "7 5"}


def unmarked(markup: object) -> str:
	"""What plotly would show of its own markup, without the characters that XML forbids."""
	return re.sub(r"[\x00-\x1f]", " ", html.unescape(re.sub("<[^>]*>", "", str(markup))))


def text(
	x: float,
	y: float,
	words: object,
	anchor: str = "start",
	*,
	size: float = 12,
	weight: int = 400,
	angle: float = 0,
	fill: str | None = None,
) -> str:
	"""Text whose middle line passes through y."""
	if words == "":
		return ""
	style = f' fill="{fill}"' if fill else ""
	style += f' font-weight="{600 if str(words).startswith("<b>") else weight}"'
	return (
		f'<text transform="translate({x:.1f} {y:.1f}) rotate({angle})" dy=".35em" '
		f'text-anchor="{anchor}" font-size="{size}"{style}>{html.escape(unmarked(words))}</text>'
	)


def box(x0: float, x1: float, y0: float, y1: float, fill: str) -> str:
	return f'<path d="M{x0:.1f} {y0:.1f}H{x1:.1f}V{y1:.1f}H{x0:.1f}Z" fill="{fill}"/>'


def line(xs: Any, ys: Any, style: Spec, colour: str, fill: str = "none") -> str:
	steps, pen_down = [], False
	for x, y in zip(xs, ys, strict=False):
		drawable = bool(np.isfinite(x + y))
		if drawable:
			move = {"hv": "H{x:.1f}V{y:.1f}", "vh": "V{y:.1f}H{x:.1f}"}.get(style.get("shape", ""), "L{x:.1f} {y:.1f}")
			steps.append((move if pen_down else "M{x:.1f} {y:.1f}").format(x=x, y=y))
		pen_down = drawable
	return (
		f'<path d="{"".join(steps)}" fill="{fill}" stroke="{style.get("color", colour)}" '
		f'stroke-width="{style.get("width", 2)}" '
		f'stroke-dasharray="{_DASHES.get(style.get("dash", ""), "none")}"/>'
	)


def image(x0: float, x1: float, y0: float, y1: float, source: str) -> str:
	"""The picture's first row and column lie at y0 and x0."""
	return (
		f'<image transform="matrix({x1 - x0:.2f} 0 0 {y1 - y0:.2f} {x0:.2f} {y0:.2f})" width="1" '
		f'height="1" preserveAspectRatio="none" style="image-rendering:pixelated" '
		f'href="{html.escape(source)}"/>'
	)


def png_source(pixels: np.ndarray) -> str:
	buffer = io.BytesIO()
	Image.fromarray(pixels).save(buffer, "PNG")
	return "data:image/png;base64," + base64.b64encode(buffer.getvalue()).decode()


def coloured(values: np.ndarray, scale: Any, low: float, high: float) -> np.ndarray:
	"""RGBA pixels for values on a plotly colour scale. NaN is transparent."""
	stops = [stop for stop, _ in scale]
	colours = np.array([ImageColor.getrgb(name)[:3] for _, name in scale])
	shares = (np.nan_to_num(values).astype(float) - low) / (high - low or 1)
	bands = [np.interp(shares, stops, band) for band in colours.T]
	return np.dstack([*bands, 255 * ~np.isnan(values)]).astype(np.uint8)


def trace_colour(trace: Spec, position: int) -> str:
	for part in ("marker", "line"):
		if isinstance(chosen := trace.get(part, {}).get("color"), str):
			return chosen
	if "colorscale" in trace:
		return trace["colorscale"][-1][1]
	return qualitative.D3[position % len(qualitative.D3)]


def bar_direction(trace: Spec) -> str:
	return "x" if trace.get("orientation") == "h" else "y"


def draw(trace: Spec, x: Axis, y: Axis, layout: Spec) -> str:
	match trace["type"]:
		case "scatter":
			drawn = _scatter(trace, x, y)
		case "bar":
			drawn = _bars(trace, x, y)
		case "heatmap":
			drawn = _heatmap(trace | layout.get(trace.get("coloraxis", ""), {}), x, y)
		case "image" if "source" in trace:
			drawn = image(x.start, x.end, y.end, y.start, trace["source"])
		case _:
			drawn = ""
	return f'<g opacity="{trace.get("opacity", 1)}">{drawn}</g>'


def _each(value: Any, count: int) -> np.ndarray:
	"""A property that is given once, or for each point."""
	return np.resize(values_of(value), count)


def _scatter(trace: Spec, x: Axis, y: Axis) -> str:
	ys = y.pixels(values_of(trace.get("y")))
	xs = x.pixels(values_of(trace.get("x", range(len(ys)))))
	mode, marker, parts = trace.get("mode", "lines+markers"), trace.get("marker", {}), []
	if "lines" in mode:
		fill = trace.get("fillcolor", CLEAR) if trace.get("fill") == "toself" else "none"
		parts.append(line(xs, ys, trace.get("line", {}), trace["ink"], fill))
	sizes, words = _each(marker.get("size", 6), len(ys)), _each(trace.get("text", ""), len(ys))
	for at_x, at_y, size, label in zip(xs, ys, sizes, words, strict=False):
		if not np.isfinite(at_x + at_y):
			continue
		if "markers" in mode:
			parts.append(_marker(at_x, at_y, size / 2, marker.get("symbol"), trace["ink"]))
		if "text" in mode:
			parts.append(_beside(at_x, at_y, size / 2 + 4, label, trace))
	return "".join(parts)


def _marker(x: float, y: float, radius: float, symbol: Any, colour: str) -> str:
	shape = str(symbol)
	if shape.startswith("line-ns"):
		return line([x, x], [y - radius, y + radius], {"width": 1}, colour)
	if shape.startswith("line-ew"):
		return line([x - radius, x + radius], [y, y], {"width": 1.5}, colour)
	paint = f'stroke="{colour}" fill="{"none" if shape.endswith("open") else colour}"'
	corner = 0 if shape.startswith(("square", "diamond")) else radius
	turn = 45 if shape.startswith("diamond") else 0
	return (
		f'<rect transform="translate({x:.1f} {y:.1f}) rotate({turn})" x="{-radius}" y="{-radius}" '
		f'width="{2 * radius}" height="{2 * radius}" rx="{corner}" {paint}/>'
	)


def _beside(x: float, y: float, gap: float, words: str, trace: Spec) -> str:
	position, ink = trace.get("textposition", ""), trace.get("textfont", {}).get("color")
	right, below = (
		(ahead in position) - (behind in position) for ahead, behind in (("right", "left"), ("bottom", "top"))
	)
	anchor = ("end", "middle", "start")[right + 1]
	return text(x + right * gap, y + below * (gap + 4), words, anchor, fill=ink)


def _bars(trace: Spec, x: Axis, y: Axis) -> str:
	lying = bar_direction(trace) == "x"
	along, across = (x, y) if lying else (y, x)
	ends = along.pixels(values_of(trace.get("x" if lying else "y")))
	places = across.pixels(values_of(trace.get("y" if lying else "x", range(len(ends)))))
	base = along.start if along.log else along.pixels([0])[0]
	halves = _each(trace.get("width", 0.8), len(ends)) * across.unit / 2
	fills = _each(trace.get("marker", {}).get("color", trace["ink"]), len(ends))
	words, parts = _each(trace.get("text", ""), len(ends)), []
	for end, place, half, fill, label in zip(ends, places, halves, fills, words, strict=False):
		if not np.isfinite(end):
			continue
		if lying:
			parts += [box(base, end, place - half, place + half, fill), text(end + 4, place, label)]
		else:
			parts.append(box(place - half, place + half, base, end, fill))
			parts.append(text(place, end - 9, label, "middle"))
	return "".join(parts)


def _heatmap(trace: Spec, x: Axis, y: Axis) -> str:
	values = values_of(trace.get("z")).astype(float)
	if values.ndim != 2 or not np.isfinite(values).any():
		return ""
	low = trace.get("cmin", trace.get("zmin", np.nanmin(values)))
	high = trace.get("cmax", trace.get("zmax", np.nanmax(values)))
	scale = trace.get("colorscale", [(0, "#000"), (1, "#fff")])
	ends = []
	for axis, letter, count in ((x, "x", values.shape[1]), (y, "y", values.shape[0])):
		first, step = trace.get(f"{letter}0", 0), trace.get(f"d{letter}", 1)
		ends += axis.pixels([first - step / 2, first + step * (count - 0.5)]).tolist()
	return image(ends[0], ends[1], ends[2], ends[3], png_source(coloured(values, scale, low, high)))
