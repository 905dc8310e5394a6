"""Error against cost, with the Pareto front and the path of each search."""

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from workbench.errors import StudyError
from workbench.plots.canvas import (
    Canvas,
    ErrorAxis,
    Panel,
    Spec,
    linear_axis,
    log_axis,
    split,
    without_labels,
)
from workbench.plots.figure import Figure
from workbench.plots.picture import WIDTH
from workbench.plots.picture_axes import Axis
from workbench.plots.style import CHARACTER_PX, INK, colour, number, plain, shorten, symbol
from workbench.results.record import REFERENCE, Record, Row

_WIDE_SPREAD = 4
_LONGEST_NAME = 26
_POSITIONS = {
    "middle right": (1, 0),
    "middle left": (-1, 0),
    "top center": (0, 1),
    "bottom center": (0, -1),
    "top right": (1, 1),
    "bottom right": (1, -1),
    "top left": (-1, 1),
    "bottom left": (-1, -1),
}


@dataclass
class _Cost:
    title: str
    unit: str
    by_variant: dict[str, float]


def tradeoff(record: Record) -> Figure:
    rows = [row for row in record.rows.values() if row.ok]
    costs = _costs(rows)
    if not costs:
        raise StudyError("No variant has a latency or a size, so there is no trade-off to draw.")
    searches = [name for name, search in record.searches.items() if search.steps]
    tried = [step.error for name in searches for step in record.searches[name].steps]
    budgets = [record.searches[name].budget for name in searches]
    errors = ErrorAxis([_error(row) for row in rows] + _path_errors(record, tried + budgets))
    subtitle = "Lower left is better. The dotted line joins the variants that none beats on both."
    if any(row.backend == "sim" for row in rows):
        subtitle += " Hollow points are simulated."
    height = float(np.clip(34 * len(rows), 200, 400))
    canvas = Canvas("Error against cost", subtitle, height, left=72)
    shares = split(len(costs) + bool(searches), 0.04)
    error_axis = errors.spec("relative error")
    for at, cost in enumerate(costs):
        x = _cost_axis(cost) | {"showline": True}
        y = without_labels(error_axis) | {"matches": "y"} if at else error_axis
        panel = canvas.panel(x, y, shares[at])
        width = (WIDTH - 90) * (shares[at][1] - shares[at][0])
        _draw_variants(panel, record, cost, errors, Axis(x, 0, width, []), Axis(y, 0, height, []))
    if searches:
        _draw_searches(canvas, record, searches, errors, shares[-1])
    return canvas.figure()


def pareto_front(points: dict[str, tuple[float, float]]) -> list[str]:
    """The names that no other beats on both cost and error, cheapest first."""
    front, lowest = [], math.inf
    for name in sorted(points, key=lambda name: points[name]):
        if points[name][1] < lowest:
            front.append(name)
            lowest = points[name][1]
    return front


def _error(row: Row) -> float:
    if row.name == REFERENCE:
        return 0.0
    return math.inf if math.isnan(row.scores.error) else row.scores.error


def _costs(rows: list[Row]) -> list[_Cost]:
    """Latency where variants were timed, and size where any was not."""
    timings = {row.name: row.timing for row in rows if row.timing}
    sizes = {row.name: row.size_mb for row in rows if not math.isnan(row.size_mb)}
    variants = {row.name for row in rows} - {REFERENCE}
    times = {name: timing.median.middle for name, timing in timings.items()}
    costs = []
    if variants & times.keys():
        costs.append(
            _Cost(f"latency at batch {next(iter(timings.values())).batch} (ms)", "ms", times)
        )
    if (variants - times.keys()) & sizes.keys():
        costs.append(_Cost("size (MB)", "MB", sizes))
    return costs


def _cost_axis(cost: _Cost) -> Spec:
    """Logarithmic where one slow variant would squeeze the interesting ones into a corner."""
    low, high = min(cost.by_variant.values()), max(cost.by_variant.values())
    if low > 0 and high / low > _WIDE_SPREAD:
        margin = (high / low) ** 0.18
        return log_axis(cost.title, low / margin, high * margin, 5)
    return linear_axis(cost.title, 0, 1.3 * high or 1)


def _draw_variants(
    panel: Panel,
    record: Record,
    cost: _Cost,
    errors: ErrorAxis,
    across: Axis,
    up: Axis,
) -> None:
    points = {name: (x, _error(record.rows[name])) for name, x in cost.by_variant.items()}
    placed = {name: (x, float(errors.place(error))) for name, (x, error) in points.items()}
    front = [placed[name] for name in pareto_front(points)]
    panel.add(
        "scatter",
        name="Pareto front",
        x=[x for x, _ in front],
        y=[y for _, y in front],
        mode="lines",
        line={"color": INK, "width": 1.5, "dash": "dot", "shape": "hv"},
        hoverinfo="skip",
    )
    pixels = {name: (across.pixels([x])[0], up.pixels([y])[0]) for name, (x, y) in placed.items()}
    corners = [pixels[name] for name in pareto_front(points)]
    for name, position in _label_positions(pixels, corners, across.end, up.end).items():
        row, (x, y) = record.rows[name], placed[name]
        shape = symbol(record, name) + ("-open" if row.backend == "sim" else "")
        ink = colour(record, name)
        panel.add(
            "scatter",
            name=plain(name),
            x=[x],
            y=[y],
            mode="markers+text",
            marker={
                "color": ink,
                "size": 11,
                "symbol": shape,
                "line": {"width": 2.5, "color": ink},
            },
            text=[plain(shorten(name, _LONGEST_NAME))],
            textposition=position,
            cliponaxis=False,
            hoverinfo="text",
            hovertext=f"<b>{plain(name)}</b><br>{plain(row.effective)} on {plain(row.device)}"
            f"<br>error {number(points[name][1])}<br>{number(x)} {cost.unit}",
        )


def _label_positions(
    pixels: dict[str, tuple[float, float]],
    front: list[tuple[float, float]],
    width: float,
    height: float,
) -> dict[str, str]:
    """Put each label on the side of its point where it covers the least."""
    taken = [(x - 7, y - 7, x + 7, y + 7) for x, y in pixels.values()]
    taken += [(-1e4, -1e4, 0, 1e4), (width, -1e4, 1e4, 1e4)]
    taken += [(0, -1e4, width, 0), (0, height + 8, width, 1e4)]
    for (x, y), (next_x, next_y) in pairwise(front):
        taken += [(x, y - 1, next_x, y + 1), (next_x - 1, next_y, next_x + 1, y)]
    positions: dict[str, str] = {}
    labels: dict[str, tuple[float, float, float, float]] = {}
    # The second round moves a label that took the only free side of a later point.
    for name, (x, y) in [*pixels.items()] * 2:
        half = CHARACTER_PX * min(len(name), _LONGEST_NAME) / 2
        middles = {
            position: (x + right * (half + 9), y + up * 15)
            for position, (right, up) in _POSITIONS.items()
        }
        boxes = {side: (a - half, b - 7, a + half, b + 7) for side, (a, b) in middles.items()}
        others = [box for other, box in labels.items() if other != name]
        covered = {side: _overlap(box, taken + others) for side, box in boxes.items()}
        positions[name] = min(covered, key=covered.__getitem__)
        labels[name] = boxes[positions[name]]
    return positions


def _overlap(box: tuple[float, ...], others: list[tuple[float, float, float, float]]) -> float:
    edges = np.array(others)
    sides = np.minimum(edges[:, 2:], box[2:]) - np.maximum(edges[:, :2], box[:2])
    return float(sides.clip(0).prod(1).sum())


def _shares_error_axis(record: Record) -> bool:
    return all(search.measure == "rel_error" for search in record.searches.values())


def _path_errors(record: Record, errors: list[float]) -> list[float]:
    return errors if _shares_error_axis(record) else []


def _draw_searches(
    canvas: Canvas,
    record: Record,
    names: list[str],
    errors: ErrorAxis,
    across: tuple[float, float],
) -> None:
    searches = [record.searches[name] for name in names]
    y = without_labels(errors.spec("")) | {"matches": "y"}
    if not _shares_error_axis(record):
        tried = [step.error for search in searches for step in search.steps]
        errors = ErrorAxis(max(value, 0) for value in tried + [s.budget for s in searches])
        measures = dict.fromkeys(search.measure.replace("_", " ") for search in searches)
        y, across = errors.spec(" or ".join(measures)), (across[0] + 0.07, 1)
    x = linear_axis("tuning: work in low precision (%)", 104, -4, showline=True)
    panel = canvas.panel(x, y, across)
    for name, search in zip(names, searches, strict=True):
        ink = colour(record, name if name in record.rows else search.start)
        budget = float(errors.place(search.budget))
        panel.add(
            "scatter",
            name=f"search for {plain(name)}",
            x=[100 * step.low_share for step in search.steps],
            y=errors.place([step.error for step in search.steps]).tolist(),
            mode="lines+markers",
            line={"color": ink, "width": 1},
            marker={"color": ink, "size": 6},
            hoverinfo="text",
            hovertext=[
                f"{at}. {plain(step.label)}<br>{number(step.error)}"
                for at, step in enumerate(search.steps, 1)
            ],
        )
        dashes = {"color": ink, "width": 1.5, "dash": "dash"}
        panel.add(
            "scatter", x=[104, -4], y=[budget] * 2, mode="lines", line=dashes, hoverinfo="skip"
        )
        panel.label("budget", -4, math.log10(budget), xanchor="right", yanchor="bottom")
