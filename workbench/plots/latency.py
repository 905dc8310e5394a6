"""How long calls took, and how throughput grows with the batch."""

import math

import numpy as np
from PIL import ImageColor

from workbench.errors import StudyError
from workbench.results.record import Record, Row
from workbench.timing.rounds import Timing

from .canvas import (
	Canvas,
	Spec,
	label_room,
	linear_axis,
	log_axis,
	named_axis,
	stack,
)
from .figure import Figure
from .style import colour, number, plain, shorten, symbol

_ROW_PX, _THROUGHPUT_PX, _RATES_PX = 48, 160, 88
_CURVE_POINTS = 90


def timed_rows(record: Record) -> list[Row]:
	return [row for row in record.rows.values() if row.timings]


def timed_shapes(record: Record) -> dict[str, int]:
	"""The batch size of each timed shape, by the shape's text."""
	return {t.shape_text: t.batch for row in timed_rows(record) for t in row.timings}


def latency(record: Record, batch: int | None = None, shape: str | None = None) -> Figure:
	"""The distributions at one shape; below them the throughput, if several were timed."""
	shapes = _shapes(record)
	matching = [text for text, size in shapes.items() if batch in (None, size) and shape in (None, text)]
	if not matching:
		timed = "; ".join(f"{text} (batch {size})" for text, size in shapes.items())
		raise StudyError(f"That batch or shape was not timed. These were: {timed}.")
	timings = {
		row.name: timing for row in timed_rows(record) for timing in row.timings if timing.shape_text == matching[0]
	}
	swept = len(shapes) > 1
	height, levels = stack(max(_ROW_PX * len(timings), 130), *[_THROUGHPUT_PX] * swept)
	canvas = Canvas(
		f"Latency at input shape {matching[0]}",
		"A hill is the spread of the calls, a dot their median, and a bar its 99% interval.",
		height,
		left=max(label_room(timings), _RATES_PX),
	)
	_draw_distributions(canvas, record, timings, levels[0])
	if swept:
		_draw_throughput(canvas, record, levels[1], legend=False)
	return canvas.figure()


def throughput(record: Record) -> Figure:
	names = [row.name for row in timed_rows(record)]
	canvas = Canvas(
		"Throughput",
		"From the median latency, with its 99% interval. Higher is better.",
		250,
		left=_RATES_PX,
		right=label_room(names) + 60,
	)
	_draw_throughput(canvas, record, (0, 1), legend=True)
	return canvas.figure()


def _shapes(record: Record) -> dict[str, int]:
	if shapes := timed_shapes(record):
		return shapes
	raise StudyError(
		"Nothing in this study was timed: a simulated variant has no latency, and latency=False "
		"skips the timing. Add a variant that really runs here, such as 'ort:fp32'."
	)


def _draw_distributions(canvas: Canvas, record: Record, timings: dict[str, Timing], up: tuple[float, float]) -> None:
	calls = {name: np.log10(np.maximum(t.device_ms, 1e-6)) for name, t in timings.items()}
	low = min(values.min() for values in calls.values())
	high = max(map(_tail_end, calls.values()))
	margin = max(0.08 * (high - low), 0.02)
	x = log_axis("time of one call (ms)", 10 ** (low - margin), 10 ** (high + 3 * margin), 6)
	y = named_axis(list(timings)) | {"range": [len(timings) - 0.45, -0.8]}
	panel = canvas.panel(x, y, up=up)
	for at, (name, timing) in enumerate(timings.items()):
		ink, median = colour(record, name), timing.median
		places, heights = _density(calls[name], (high - low + 2 * margin) / 150)
		panel.add(
			"scatter",
			x=np.float32(10**places),
			y=np.float32(at - 0.55 * heights),
			mode="lines",
			fill="toself",
			fillcolor="rgba({},{},{},0.35)".format(*ImageColor.getrgb(ink)),
			line={"color": ink, "width": 1},
			hoverinfo="skip",
		)
		is_near_end = math.log10(median.middle) > low + 0.8 * (high + 3 * margin - low)
		interval = {"x": [median.low, median.high], "y": [at, at], "hoverinfo": "skip"}
		panel.add("scatter", mode="lines", line={"color": ink, "width": 5}, **interval)
		panel.add(
			"scatter",
			name=plain(name),
			x=[median.middle],
			y=[at],
			mode="markers+text",
			marker={"color": ink, "size": 10, "symbol": symbol(record, name)},
			text=[f"{number(median.middle)} ms"],
			textposition="bottom left" if is_near_end else "bottom right",
			cliponaxis=False,
			hoverinfo="text",
			hovertext=f"<b>{plain(name)}</b> on {plain(record.rows[name].device)}"
			f"<br>median {number(median.middle)} ms ({number(median.low)} to {number(median.high)})"
			f"<br>p99 {number(np.percentile(timing.device_ms, 99))} ms"
			f"<br>{len(timing.device_ms):,} calls<br>{timing.note}",
		)


def _tail_end(logarithms: np.ndarray) -> float:
	"""Where a hill stops. A few stalled calls would otherwise squeeze it into a spike."""
	return float(min(np.percentile(logarithms, 99), np.median(logarithms) + math.log10(3)))


def _density(values: np.ndarray, narrowest: float) -> tuple[np.ndarray, np.ndarray]:
	"""A smoothed histogram that peaks at 1 and is 0 at both ends."""
	low, lower, upper, high = *np.percentile(values, [0, 25, 75]), _tail_end(values)
	width = max((upper - lower) * len(values) ** -0.2, narrowest, (high - low) / _CURVE_POINTS)
	counts, edges = np.histogram(values, _CURVE_POINTS, (low - 3 * width, high + 3 * width))
	places = (edges[1:] + edges[:-1]) / 2
	heights = np.exp(-0.5 * ((places[:, None] - places) / width) ** 2) @ counts
	heights[[0, -1]] = 0
	return places, heights / heights.max()


def _draw_throughput(canvas: Canvas, record: Record, up: tuple[float, float], *, legend: bool) -> None:
	shapes = _shapes(record)
	places: dict[str, int]
	x: Spec
	if len(set(shapes.values())) == len(shapes):
		places, sizes = shapes, sorted(shapes.values())
		x = log_axis("batch size", sizes[0] / 1.3, sizes[-1] * 1.3)
		x |= {"tickvals": sizes, "ticktext": list(map(str, sizes))}
	else:
		places = {text: at for at, text in enumerate(shapes)}
		x = named_axis([text.split(",")[0] for text in shapes], downward=False)
		x |= {"title": {"text": "input shape"}}
	rates = {
		row.name: sorted((places[t.shape_text], *(1000 * t.batch / ms for ms in t.median)) for t in row.timings)
		for row in timed_rows(record)
	}
	highest = max(rate for points in rates.values() for _, rate, *_ in points if math.isfinite(rate))
	panel = canvas.panel(x, linear_axis("throughput (samples/s)", 0, 1.08 * highest), up=up)
	for name, points in rates.items():
		at, most, middle, least = map(np.array, zip(*points, strict=True))
		panel.add(
			"scatter",
			name=plain(shorten(name, 34)),
			x=at.tolist(),
			y=middle.tolist(),
			error_y={
				"array": (most - middle).tolist(),
				"arrayminus": (middle - least).tolist(),
				"color": colour(record, name),
				"thickness": 1,
			},
			mode="lines+markers",
			marker={"color": colour(record, name), "size": 8, "symbol": symbol(record, name)},
			line={"color": colour(record, name)},
			showlegend=legend,
			hovertemplate=f"{plain(name)}<br>%{{y:,.0f}} samples/s<extra></extra>",
		)
