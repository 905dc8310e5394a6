"""Heatmaps and pictures, side by side."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from workbench.plots import planes
from workbench.plots.canvas import (
    TITLE_PX,
    Canvas,
    Panel,
    Spec,
    label_room,
    named_axis,
    split,
    without_labels,
)
from workbench.plots.figure import Figure
from workbench.plots.heat import BAR_PX, HeatScale
from workbench.plots.picture import WIDTH
from workbench.plots.picture_axes import linear_ticks
from workbench.plots.picture_marks import png_source
from workbench.plots.style import CHARACTER_PX, plain, shorten

#: The cells of one figure. More would freeze the page and bloat the notebook.
MOST_CELLS = 66_000
MOST_SIDE = 256
_MOST_COLUMNS = 6
_MOST_SQUARES = 4
_MOST_NAMES = 16
_HEADING_PX = 26


@dataclass
class Tile:
    heading: str
    #: "errors", "values" (on a grey scale of their own) or "picture" (RGB pixels).
    role: str
    #: None where there is nothing to draw; `missing` then says why.
    plane: np.ndarray | None
    missing: str = ""


@dataclass
class Dimension:
    title: str
    #: A name for each position, or the number that each position stands for.
    names: Sequence[str] = field(default_factory=list)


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
    """The tiles of values and errors share their axes, and the errors share one colour scale."""
    data = [tile.plane for tile in tiles if tile.plane is not None and tile.role != "picture"]
    shape = np.max([(1, 1), *(plane.shape for plane in data)], 0).tolist()
    steps = _steps(shape, max(len(data), 1))
    if steps != (1, 1):
        subtitle += f" Each cell is the largest of {steps[0]}×{steps[1]}."
    pooled = {
        at: (planes.pool_largest if tile.role == "errors" else planes.pool_extreme)(
            tile.plane, steps
        )
        for at, tile in enumerate(tiles)
        if tile.plane is not None and tile.role != "picture"
    }
    rows = math.ceil(len(tiles) / (_MOST_SQUARES if square else _MOST_COLUMNS))
    columns = math.ceil(len(tiles) / rows)
    x, y = _axis(across, shape[1], downward=False), _axis(down, shape[0], downward=True)
    left = label_room(down.names) + 24 if len(y["tickvals"]) == len(down.names) else 56
    bottom = label_room(x["ticktext"]) + 4 if x.get("tickangle") else 46
    width = (WIDTH - left - BAR_PX) / columns
    tall = (
        min(width * shape[0] / shape[1], (220 if rows == 1 else 170))
        if square
        else 250
        if rows == 1
        else 150
    )
    height = rows * (max(tall, 110) + _HEADING_PX) - _HEADING_PX
    canvas = Canvas(
        title, subtitle, height, left=left, right=BAR_PX, top=TITLE_PX + 16, bottom=bottom
    )
    errors = [plane for at, plane in pooled.items() if tiles[at].role == "errors"]
    scale = HeatScale(errors, "relative error" if relative else "absolute error", height)
    lefts, tops = split(columns, 0.015), split(rows, _HEADING_PX / height)[::-1]
    cells = {"x0": (steps[1] - 1) / 2, "dx": steps[1], "y0": (steps[0] - 1) / 2, "dy": steps[0]}
    where = f"{down.title} %{{y:d}}, {across.title} %{{x:d}}"
    first: Panel | None = None
    for at, tile in enumerate(tiles):
        row, column = divmod(at, columns)
        ours = [x if at + columns >= len(tiles) else without_labels(x)]
        ours.append(without_labels(y) if column else y)
        if tile.role == "picture" and tile.plane is not None:
            if list(tile.plane.shape[:2]) != shape:
                ours = _picture_axes(tile.plane)
        elif first and not square:
            ours = [ours[0] | {"matches": first.x}, ours[1] | {"matches": first.y}]
        if square or tile.role == "picture":
            anchor = {"scaleanchor": f"x{at + 1}" if at else "x", "constrain": "domain"}
            ours = [ours[0] | {"constrain": "domain"}, ours[1] | anchor]
        panel = canvas.panel(ours[0], ours[1], lefts[column], tops[row])
        heading = plain(shorten(tile.heading, int(width / CHARACTER_PX / 1.15)))
        panel.heading(f"<b>{heading}</b>" if tile.role == "errors" else heading)
        hover = f"{plain(tile.heading)}<br>{where}<br>%{{z:.3g}}<extra></extra>"
        if tile.plane is None:
            panel.add("scatter", x=[None], y=[None])
            panel.label(tile.missing, (shape[1] - 1) / 2, (shape[0] - 1) / 2)
        elif tile.role == "picture":
            panel.add("image", source=png_source(tile.plane), hoverinfo="skip")
        elif tile.role == "errors":
            scale.draw(panel, pooled[at], plain(tile.heading), hovertemplate=hover, **cells)
        else:
            values = np.where(np.isfinite(pooled[at]), pooled[at], np.nan).astype(np.float32)
            greys = {"colorscale": [(0, "#14171c"), (1, "#f0f2f5")], "showscale": False}
            panel.add("heatmap", name=heading, z=values, hovertemplate=hover, **greys, **cells)
        first = first or (panel if at in pooled else None)
    return canvas.figure()


def _steps(shape: list[int], count: int) -> tuple[int, int]:
    cells = MOST_CELLS // count
    short = min(*shape, math.isqrt(cells))
    long = min(cells // short, MOST_SIDE)
    return planes.pool_steps(shape, (short, long) if shape[0] < shape[1] else (long, short))


def _axis(dimension: Dimension, size: int, *, downward: bool) -> Spec:
    names = list(dimension.names)
    if len(names) == size <= _MOST_NAMES:
        axis = named_axis(names, downward=downward)
        if not downward and max(map(len, names)) > 2:
            return axis | {"tickangle": -90, "tickfont": {"size": 11}}
        return axis | {"title": {"text": dimension.title}}
    ticks = sorted(
        {int(tick) for tick in linear_ticks(0, max(size - 1, 0.5) * 0.9, 6 if downward else 3)}
    )
    numbered = len(names) == size and all(name.isdigit() for name in names)
    return {
        "title": {"text": dimension.title},
        "range": [size - 0.5, -0.5] if downward else [-0.5, size - 0.5],
        "tickvals": ticks,
        "ticktext": [names[tick] if numbered else str(tick) for tick in ticks],
        "showgrid": False,
        "tickangle": 0,
    }


def _picture_axes(pixels: np.ndarray) -> list[Spec]:
    rows, columns = pixels.shape[:2]
    return [
        {"visible": False, "range": [-0.5, columns - 0.5]},
        {"visible": False, "range": [rows - 0.5, -0.5]},
    ]
