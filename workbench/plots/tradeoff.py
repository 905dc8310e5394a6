"""Harm or error against cost, with the Pareto front and the path of each search."""

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from workbench.errors import StudyError
from workbench.evaluation.scores import BREAKS, DRIFTS, TaskInfo
from workbench.results.analyses import Search
from workbench.results.record import REFERENCE, Record, Row

from .canvas import (
	Canvas,
	ErrorAxis,
	EvenAxis,
	Panel,
	Spec,
	linear_axis,
	log_axis,
	split,
	stack,
	without_labels,
)
from .figure import Figure
from .judged import harm_figure, interval_text
from .picture_axes import Axis
from .point_labels import Box, Place, label_places
from .style import INK, LINE_PX, NARROW_PX, colour, number, plain, shorten, symbol

HARM, ERROR = "harm", "rel_error"
_WIDE_SPREAD = 4
_LONGEST_NAME = 26
#: Harm is drawn on a linear axis if all of it is under so many budgets, and none is this many
#: times smaller than the largest. A logarithmic one would squeeze the part around the budget.
_FEW_BUDGETS, _WIDE_HARM = 5, 50
_BUDGET_LABEL_PX, _SEARCH_PX, _CROWDED_PX = 90, 130, 40


@dataclass
class _Cost:
	title: str
	unit: str
	by_variant: dict[str, float]


@dataclass
class _Loss:
	"""How high a variant is drawn. What was not measured is infinite."""

	value: float
	#: For the point's tooltip.
	text: str
	interval: tuple[float, ...] = ()
	#: What its height would hide. Such a variant is kept off the front.
	caveat: str = ""


@dataclass
class _Scale:
	"""The vertical axis. With a task, it is one of harm."""

	errors: ErrorAxis | EvenAxis
	task: TaskInfo | None
	title: str

	def write(self, value: float) -> str:
		return harm_figure(self.task, value) if self.task else number(value)

	def place(self, value: float) -> float:
		return float(self.errors.place(value))

	def spec(self) -> Spec:
		return self.errors.spec(self.title, self.write, "0" if self.task else "exact")


def tradeoff(record: Record, measure: str | None = None) -> Figure:
	task = _task_to_draw(record, measure)
	rows = [row for row in record.rows.values() if row.ok]
	costs = _costs(rows)
	if not costs:
		raise StudyError("No variant has a latency or a size, so there is no trade-off to draw.")
	losses = {row.name: _harm(row, task) if task else _error(row) for row in rows}
	heights = [value for loss in losses.values() for value in (loss.value, *loss.interval)]
	heights += [task.budget] if task else []
	searches = {name: search for name, search in record.searches.items() if search.steps}
	scale = _Scale(ErrorAxis(heights), task, "harm" if task else "relative error")
	if task and _lie_near(task.budget, [loss.value for loss in losses.values()], heights):
		scale.errors = EvenAxis(max(heights))
	subtitle = "Lower left is better. The dotted line joins the variants that none beats on both."
	if task:
		subtitle = "Lower left is better. Bars are 95% intervals. The dotted line joins the best."
	if any(row.backend == "sim" for row in rows):
		subtitle += " Hollow points are simulated."
	height = float(np.clip(34 * len(rows), 200, 400))
	whole, levels = stack(height, *[_SEARCH_PX] * bool(searches))
	canvas = Canvas(f"{'Harm' if task else 'Error'} against cost", subtitle, whole, left=72)
	shares = split(len(costs), 0.06)
	for at, cost in enumerate(costs):
		x = _cost_axis(cost) | {"showline": True}
		y = without_labels(scale.spec()) | {"matches": "y"} if at else scale.spec()
		panel = canvas.panel(x, y, shares[at], levels[0])
		width = (NARROW_PX - 92) * (shares[at][1] - shares[at][0])
		axes = Axis(x, 0, width, []), Axis(y, 0, height, [])
		_draw_variants(panel, record, cost, losses, scale, *axes)
	if searches:
		_draw_searches(canvas, record, searches, levels[1])
	return canvas.figure()


def pareto_front(points: dict[str, tuple[float, float]]) -> list[str]:
	"""The names that no other beats on both cost and error, cheapest first."""
	front, lowest = [], math.inf
	for name in sorted(points, key=lambda name: points[name]):
		if points[name][1] < lowest:
			front.append(name)
			lowest = points[name][1]
	return front


def _task_to_draw(record: Record, measure: str | None) -> TaskInfo | None:
	if measure not in (None, HARM, ERROR):
		raise StudyError(f"measure is {measure!r}, but must be {HARM!r} or {ERROR!r}.")
	if measure == HARM and record.task is None:
		raise StudyError("This study was saved with no task, so it has no harm to draw.")
	return None if measure == ERROR else record.task


def _lie_near(budget: float, harms: list[float], heights: list[float]) -> bool:
	if not budget or not all(0 <= height <= _FEW_BUDGETS * budget for height in heights):
		return False
	return all(harm == 0 or harm * _WIDE_HARM >= max(heights) for harm in harms)


def _error(row: Row) -> _Loss:
	error = 0.0 if row.name == REFERENCE else row.scores.error
	error = math.inf if math.isnan(error) else error
	return _Loss(error, f"error {number(error)}")


def _harm(row: Row, task: TaskInfo) -> _Loss:
	answers = row.scores.answers
	if row.name == REFERENCE:
		return _Loss(0.0, "no harm")
	if answers is None or math.isnan(answers.harm):
		return _Loss(math.inf, "no answer could be measured", caveat="not measured")
	interval = interval_text(task, answers)
	text = f"harm {harm_figure(task, answers.harm)}{interval and f' ({interval})'}"
	hidden = answers.judgement in (DRIFTS, BREAKS) and answers.harm <= task.budget
	return _Loss(
		answers.harm,
		f"{text}: {answers.judgement}<br>{_error(row).text}",
		(answers.harm_low, answers.harm_high) if interval else (),
		answers.judgement if hidden else "",
	)


def _costs(rows: list[Row]) -> list[_Cost]:
	"""Latency where variants were timed, and size where any was not."""
	timings = {row.name: row.timing for row in rows if row.timing}
	sizes = {row.name: row.size_mb for row in rows if not math.isnan(row.size_mb)}
	variants = {row.name for row in rows} - {REFERENCE}
	times = {name: timing.median.middle for name, timing in timings.items()}
	costs = []
	if variants & times.keys():
		costs.append(_Cost(f"latency at batch {next(iter(timings.values())).batch} (ms)", "ms", times))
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
	losses: dict[str, _Loss],
	scale: _Scale,
	across: Axis,
	up: Axis,
) -> None:
	costs = cost.by_variant
	placed = {name: (x, scale.place(losses[name].value)) for name, x in costs.items()}
	pixels = {name: (across.pixels([x])[0], up.pixels([y])[0]) for name, (x, y) in placed.items()}
	front = pareto_front({name: (x, losses[name].value) for name, x in costs.items() if not losses[name].caveat})
	panel.add(
		"scatter",
		name="Pareto front",
		x=[placed[name][0] for name in front],
		y=[placed[name][1] for name in front],
		mode="lines",
		line={"color": INK, "width": 1.5, "dash": "dot", "shape": "hv"},
		opacity=0.55 if scale.task else 1,  # the intervals and the budget matter more
		hoverinfo="skip",
	)
	lines: list[Box] = []
	texts: list[Box] = []
	for (x, y), (next_x, next_y) in pairwise(pixels[name] for name in front):
		lines += [(x, y - 1, next_x, y + 1), (next_x - 1, next_y, next_x + 1, y)]
	if scale.task:
		ends = [10**end if across.log else end for end in (across.low, across.high)]
		_draw_budget(panel, ends, scale, scale.task.budget, INK)
		(level,) = up.pixels([scale.place(scale.task.budget)])
		lines.append((0, level - 1, across.end, level + 1))
		texts.append((across.end - _BUDGET_LABEL_PX, level, across.end, level + 18))
	for name, x in costs.items():
		if ends := [scale.place(end) for end in losses[name].interval]:
			_draw_interval(panel, name, x, ends, colour(record, name))
			low, high = up.pixels(ends)
			lines.append((pixels[name][0] - 1, low, pixels[name][0] + 1, high))
	labels = {name: _label(name, losses[name]) for name in costs}
	lengths = {name: len(label) for name, label in labels.items()}
	for name, place in label_places(pixels, lengths, lines, texts, across.end, up.end).items():
		row, (x, y) = record.rows[name], placed[name]
		shape = symbol(record, name) + ("-open" if row.backend == "sim" else "")
		ink = colour(record, name)
		if not place.side:
			at = (math.log10(value) if axis.log else value for value, axis in ((x, across), (y, up)))
			panel.label(plain(labels[name]), *at, **_leader(place, ink))
		panel.add(
			"scatter",
			name=plain(name),
			x=[x],
			y=[y],
			mode="markers+text" if place.side else "markers",
			marker={
				"color": ink,
				"size": 11,
				"symbol": shape,
				"line": {"width": 2.5, "color": ink},
			},
			text=[plain(labels[name])],
			textposition=place.side or None,
			textfont={"color": ink} if _is_crowded(name, pixels) else None,
			cliponaxis=False,
			hoverinfo="text",
			hovertext=f"<b>{plain(name)}</b><br>{plain(row.effective)} on {plain(row.device)}"
			f"<br>{losses[name].text}<br>{number(x)} {cost.unit}",
		)


def _label(name: str, loss: _Loss) -> str:
	return shorten(name, _LONGEST_NAME) + (loss.caveat and f" ({loss.caveat})")


def _is_crowded(name: str, pixels: dict[str, tuple[float, float]]) -> bool:
	"""Whether its label needs its colour to say which point it names."""
	others = (point for other, point in pixels.items() if other != name)
	return any(math.dist(point, pixels[name]) < _CROWDED_PX for point in others)


def _leader(place: Place, ink: str) -> Spec:
	line = {"showarrow": True, "arrowhead": 0, "arrowwidth": 1, "arrowcolor": ink, "standoff": 6}
	return line | {"ax": place.right, "ay": -place.up, "font": {"color": ink}, "borderpad": 0}


def _draw_interval(panel: Panel, name: str, x: float, ends: list[float], ink: str) -> None:
	panel.add(
		"scatter",
		name=f"interval of {plain(name)}",
		x=[x, x],
		y=ends,
		mode="lines+markers",
		line={"color": ink, "width": 1.5},
		marker={"color": ink, "size": 7, "symbol": "line-ew-open", "line": {"width": 1.5}},
		hoverinfo="skip",
	)


def _draw_budget(
	panel: Panel,
	ends: list[float],
	scale: _Scale,
	budget: float,
	ink: str,
	*,
	labelled: bool = True,
) -> None:
	level = scale.place(budget)
	dashes = {"color": ink, "width": 1.5, "dash": "dash"}
	panel.add("scatter", name="budget", x=ends, y=[level] * 2, mode="lines", line=dashes, hoverinfo="skip")
	corner = {"xref": f"{panel.x} domain", "xanchor": "right", "yanchor": "bottom"}
	height = math.log10(level) if isinstance(scale.errors, ErrorAxis) else level
	if labelled:
		panel.label(f"budget {scale.write(budget)}", 1, height, **corner)


def _draw_searches(canvas: Canvas, record: Record, searches: dict[str, Search], up: tuple[float, float]) -> None:
	measures = dict.fromkeys(search.measure for search in searches.values())
	task = record.task if list(measures) == [HARM] else None
	title = " or ".join(measures).replace(ERROR, "relative error").replace("_", " ")
	tried = [value for search in searches.values() for value in (search.budget, *(step.error for step in search.steps))]
	scale = _Scale(ErrorAxis(tried, most_ticks=4), task, plain(shorten(title, _LONGEST_NAME)))
	x = linear_axis("tuning: work in low precision (%)", 104, -4, showline=True)
	panel = canvas.panel(x, scale.spec(), up=up)
	labelled: list[float] = []
	pixels = Axis(scale.spec(), 0, _SEARCH_PX, []).pixels
	for name, search in searches.items():
		ink = colour(record, name if name in record.rows else search.start)
		panel.add(
			"scatter",
			name=f"search for {plain(name)}",
			x=[100 * step.low_share for step in search.steps],
			y=[scale.place(step.error) for step in search.steps],
			mode="lines+markers",
			line={"color": ink, "width": 1},
			marker={"color": ink, "size": 6},
			hoverinfo="text",
			hovertext=[
				f"{at}. {plain(step.label)}<br>{scale.write(step.error)}" for at, step in enumerate(search.steps, 1)
			],
		)
		(level,) = pixels([scale.place(search.budget)])
		has_room = all(abs(level - other) >= LINE_PX for other in labelled)
		_draw_budget(panel, [104, -4], scale, search.budget, ink, labelled=has_room)
		labelled += [level] * has_room
