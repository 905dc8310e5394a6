"""Heatmaps and pictures, side by side."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from . import planes
from .canvas import (
	Canvas,
	Panel,
	Spec,
	label_room,
	split,
	without_labels,
)
from .figure import Figure
from .heat import BAR_PX, HeatScale
from .picture import WIDTH
from .picture_marks import png_source
from .style import BOLD, LINE_PX, NARROW_PX, plain, shorten, wrapped

#: The cells of one figure. More would freeze the page and bloat the notebook.
MOST_CELLS = 36_000
MOST_SIDE = 256
_NARROWEST_PX = 74
_MOST_SQUARES = 4
_LONGEST_NAME = 20
#: Left to itself, plotly would put ticks between so few positions.
_FEW_POSITIONS = 6


@dataclass
class Tile:
	heading: str
	#: "errors", "values" (on a grey scale of their own) or "picture" (RGB pixels).
	role: str
	#: None where there is nothing to draw; `missing` then says why.
	plane: np.ndarray | None
	missing: str = ""
	#: For each value of `plane`, the channel that it comes from, if there are several.
	channels: np.ndarray | None = None
	#: What a click on it sends, before the key of the row.
	keys: Sequence[str] = ()


@dataclass
class Dimension:
	title: str
	#: A name for each position.
	names: Sequence[str] = ()
	#: The number that each position stands for, and what a click on it sends.
	numbers: Sequence[int] = ()
	keys: Sequence[int] = ()


@dataclass
class _Side:
	"""One axis of the tiles."""

	dimension: Dimension
	letter: str
	size: int
	#: The positions in a cell.
	step: int

	@cached_property
	def labels(self) -> list[str]:
		"""One for each cell, unless its position says it all."""
		names, numbers = list(self.dimension.names), self.dimension.numbers
		if numbers:
			return [str(first) for first in numbers[:: self.step]]
		if len(names) != self.size or self.step > 1 or names == list(map(str, range(self.size))):
			return []
		names = [shorten(name, _LONGEST_NAME) for name in names]
		# plotly would merge the cells of equal labels.
		return [f"{name} ({at})" if names.count(name) > 1 else name for at, name in enumerate(names)]

	def spec(self) -> Spec:
		"""plotly chooses the ticks, so that they suit any width and any zoom."""
		downward, ends = self.letter == "y", [-0.5, (len(self.labels) or self.size) - 0.5]
		axis: Spec = {"title": {"text": self.dimension.title}, "showgrid": False, "tickangle": 0}
		axis |= {"range": ends[::-1] if downward else ends, "nticks": 8 if downward else 4}
		axis["ticklabelstandoff"] = 5 if downward else 2  # or they meet in the corner
		if not self.dimension.title:
			return without_labels(axis)
		if self.labels and not self.dimension.numbers:
			axis |= {"nticks": 0, "title": {"text": ""}, "tickangle": 0 if downward else -90}
			axis["tickfont"] = {"size": 10}
		if self.labels:
			return axis | {"type": "category"}
		if self.size <= _FEW_POSITIONS:
			axis["dtick"] = 1 if downward or self.size <= 3 else 2
		return axis

	def cells(self) -> Spec:
		"""Where a heatmap's cells lie along it."""
		if self.labels:
			return {self.letter: list(map(plain, self.labels))}
		return {f"{self.letter}0": (self.step - 1) / 2, f"d{self.letter}": self.step}

	def pixels(self, count: int) -> Spec:
		"""Where a picture's pixels lie, if they are to cover it."""
		step = self.size / count
		return {f"{self.letter}0": (step - 1) / 2, f"d{self.letter}": step}


def tile_figure(
	title: str,
	subtitle: str,
	tiles: list[Tile],
	down: Dimension,
	across: Dimension,
	*,
	relative: bool,
	square: bool = False,
) -> Figure:
	"""The tiles zoom together, and the errors share one colour scale."""
	data = {at: tile.plane for at, tile in enumerate(tiles) if tile.plane is not None and tile.role != "picture"}
	shape = np.max([(1, 1), *(plane.shape for plane in data.values())], 0).tolist()
	steps = _steps(shape, max(len(data), 1))
	if steps != (1, 1):
		subtitle += f" Each cell is the largest of {steps[0]}×{steps[1]}."
	sides = _Side(down, "y", shape[0], steps[0]), _Side(across, "x", shape[1], steps[1])
	places = {at: planes.extreme_places(plane, steps) for at, plane in data.items()}
	pooled = {at: plane[places[at]] for at, plane in data.items()}
	y, x = (side.spec() for side in sides)
	left = max(label_room(sides[0].labels) + 28, 60)
	bottom = 0.85 * label_room(sides[1].labels) if sides[1].labels else 48
	most = min((NARROW_PX - left - BAR_PX) // _NARROWEST_PX, _MOST_SQUARES if square else math.inf)
	# The last tick of one tile must clear the first of the next.
	gap_px = 8 if sides[1].labels else 4 + 4 * (len(str(shape[1])) + 1)
	rows = math.ceil(len(tiles) / most)
	columns = math.ceil(len(tiles) / rows)
	width, narrow = ((whole - left - BAR_PX) / columns for whole in (WIDTH, NARROW_PX))
	tall = min(width * shape[0] / shape[1], 220 if rows == 1 else 170) if square else 0
	headings = [wrapped(tile.heading, narrow / BOLD, 2) for tile in tiles]
	heading_px = 10 + LINE_PX * max(map(len, headings))
	height = rows * (max(tall or (250 if rows == 1 else 150), 110) + heading_px) - heading_px
	canvas = Canvas(title, subtitle, height, left=left, right=BAR_PX, top=heading_px + 4, bottom=bottom)
	measure = "relative error" if relative else "absolute error"
	scale = HeatScale((pooled[at] for at in data if tiles[at].role == "errors"), measure, height)
	lefts = split(columns, gap_px / (NARROW_PX - left - BAR_PX))
	tops = split(rows, heading_px / height)[::-1]
	first: Panel | None = None
	for at, tile in enumerate(tiles):
		row, column = divmod(at, columns)
		axes = [x if row == rows - 1 else without_labels(x)]
		axes.append(without_labels(y) if column else y)
		picture = tile.plane if tile.role == "picture" else None
		if apart := picture is not None and not _covers(picture, shape):
			axes = _picture_axes(np.asarray(picture))
		elif first:
			axes = [axes[0] | {"matches": first.x}, axes[1] | {"matches": first.y}]
		if square or tile.role == "picture":
			axes = [axis | {"constrain": "domain"} for axis in axes]
			if apart or not first:  # the others take the shape of the one that they match
				axes[1]["scaleanchor"] = f"x{at + 1}" if at else "x"
		panel = canvas.panel(axes[0], axes[1], lefts[column], tops[row])
		first = first or (None if apart else panel)
		lines = map(plain, headings[at])
		panel.heading("<br>".join(f"<b>{one}</b>" if tile.role == "errors" else one for one in lines))
		if tile.plane is None:
			panel.add("scatter", x=[None], y=[None])
			panel.label(tile.missing, 0.5, 0.5, **panel.frame)
		elif tile.role == "picture":
			spread = sides[0].pixels(len(tile.plane)) | sides[1].pixels(tile.plane.shape[1])
			panel.add("image", source=png_source(tile.plane), hoverinfo="skip", **{} if apart else spread)
		else:
			trace = sides[0].cells() | sides[1].cells()
			trace |= _hover(tile, sides, places[at], measure if tile.role == "errors" else "value")
			if tile.role == "errors":
				scale.draw(panel, pooled[at], plain(tile.heading), **trace)
			else:
				_draw_values(panel, pooled[at], plain(tile.heading), trace)
	return canvas.figure()


def _covers(picture: np.ndarray, shape: list[int]) -> bool:
	"""Whether it has the proportions of the maps, and so shows the same places."""
	rows, columns = picture.shape[:2]
	return min(shape) > 1 and math.isclose(rows / columns, shape[0] / shape[1], rel_tol=0.05)


def _draw_values(panel: Panel, values: np.ndarray, name: str, trace: Spec) -> None:
	shown = np.where(np.isfinite(values), values, np.nan).astype(np.float32)
	greys = {"colorscale": [(0, "#14171c"), (1, "#f0f2f5")], "showscale": False}
	panel.add("heatmap", name=name, z=shown, hoverongaps=False, **greys, **trace)


def _hover(tile: Tile, sides: Sequence[_Side], places: tuple[np.ndarray, np.ndarray], measure: str) -> Spec:
	"""A cell's tooltip names the very element whose value the cell shows."""
	words: list[str] = []
	figures: list[np.ndarray] = []

	def by_cell(title: str, values: np.ndarray) -> None:
		words.append(f"{title} %{{customdata[{len(figures)}]}}")
		figures.append(values)

	if tile.channels is not None:
		by_cell("channel", tile.channels[places])
	for side, found in zip(sides, places, strict=True):
		title, numbers = side.dimension.title, side.dimension.numbers
		if side.step > 1:
			by_cell(title, np.asarray(numbers)[found] if numbers else found)
		elif title:
			style = "" if side.labels else ":d"
			words.append(f"{title} %{{{side.letter}{style}}}")
	lines = [plain(tile.heading), ", ".join(words), f"{measure} %{{z:.3g}}<extra></extra>"]
	trace: Spec = {"hovertemplate": "<br>".join(lines)}
	if tile.keys:
		trace["meta"] = list(map(plain, tile.keys))
		figures.append(np.asarray(sides[0].dimension.keys)[places[0]])
	if figures:
		data = np.dstack(figures)
		trace["customdata"] = data.astype(np.min_scalar_type(data.max()))
	return trace


def _steps(shape: list[int], count: int) -> tuple[int, int]:
	cells = MOST_CELLS // count
	short = min(*shape, math.isqrt(cells))
	long = min(cells // short, MOST_SIDE)
	return planes.pool_steps(shape, (short, long) if shape[0] < shape[1] else (long, short))


def _picture_axes(pixels: np.ndarray) -> list[Spec]:
	rows, columns = pixels.shape[:2]
	return [
		{"visible": False, "range": [-0.5, columns - 0.5]},
		{"visible": False, "range": [rows - 0.5, -0.5]},
	]
