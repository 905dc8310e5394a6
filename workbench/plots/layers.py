"""Errors, blame and time, layer by layer. Each stays readable at thousands of nodes."""

import math
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from functools import partial

import numpy as np
import pandas as pd

from workbench.errors import StudyError
from workbench.results.record import Record

from .canvas import (
	Canvas,
	ErrorAxis,
	label_room,
	linear_axis,
	named_axis,
	split,
	without_labels,
)
from .figure import Figure
from .heat import BAR_PX, HeatScale
from .judged import harm_figure
from .picture_axes import linear_ticks
from .style import (
	BOLD,
	BROKEN,
	CHARACTER_PX,
	LINE_PX,
	NARROW_PX,
	colour,
	counted,
	number,
	plain,
	shorten,
	wrapped,
)

MOST_ROWS = 32
_ROW_PX, _PANEL_PX, _FIGURE_PX = 14, 100, 56
#: The width of the layers' names, against that of other text.
_SMALL = 11 / 12
_MOST_BARS = 15
_MEASURES = {"own_error": "error added here", "error": "error so far"}
#: The columns to draw as bars, each with its axis's title and the way its figures are written.
_Columns = dict[str, tuple[str, Callable[[float], str]]]


def layer_names(table: pd.DataFrame) -> list[str]:
	"""What to call each row: its module path where it has one, with its operator."""
	names = []
	for node, module, op in zip(table["node"], table["module"], table["op"], strict=True):
		name = module if isinstance(module, str) and module else node
		names.append(name if name.endswith(op) else f"{name} · {op}")
	return names


def _matching(table: pd.DataFrame, match: str | None) -> pd.DataFrame:
	if not match:
		return table
	fields = table[["node", "module", "op"]].astype(str).itertuples(index=False)
	wanted, pattern = match.lower(), f"*{match.lower()}*"
	found = table[[any(wanted in f.lower() or fnmatchcase(f.lower(), pattern) for f in row) for row in fields]]
	if found.empty:
		raise StudyError(f"No layer's name, module path or operator contains {match!r}.")
	return found


def _side_by_side(record: Record, variants: Sequence[str]) -> tuple[pd.DataFrame, list[pd.DataFrame]]:
	"""Every layer in order, and each variant's rows for those. All go by the source's nodes."""
	own, others, tables = [], [], []
	for name in variants:
		table = record.layers[name].table
		if "source_node" in table:  # of another model's nodes that stand for one, the worst
			shared = table[table["source_node"] != ""]
			worst = shared["own_error"].fillna(-1).groupby(shared["source_node"], sort=False)
			others.append(shared.loc[worst.idxmax()].set_index("source_node"))
			tables.append(others[-1])
		else:
			own.append(table.set_index("node", drop=False))
			tables.append(own[-1])
	layers = pd.concat([*own, *sorted(others, key=len, reverse=True)])
	layers = layers[~layers.index.duplicated()]
	# Another model can round an input, which comes before every node.
	of_inputs = layers.index.isin([port.name for port in record.model.inputs])
	layers = pd.concat([layers[of_inputs], layers[~of_inputs]])
	return layers, [table.reindex(layers.index) for table in tables]


def layer_heatmap(record: Record, variants: Sequence[str], match: str | None = None) -> Figure:
	"""Each cell's `customdata` is the variant and the node that it shows."""
	layers, tables = _side_by_side(record, variants)
	layers = _matching(layers, match)
	nodes, names = layers.index.tolist(), layer_names(layers)
	own_names = {
		name: table["node"].reindex(nodes).fillna(layers["node"]).tolist()
		for name, table in zip(variants, tables, strict=True)
	}
	bands = np.array_split(np.arange(len(nodes)), min(len(nodes), MOST_ROWS))
	values = {
		measure: np.column_stack([table[measure].reindex(nodes).to_numpy(float) for table in tables])
		for measure in _MEASURES
	}
	worst = {
		measure: np.array([band[np.nan_to_num(found[band], nan=-1).argmax(0)] for band in bands])
		for measure, found in values.items()
	}
	shown = {measure: np.take_along_axis(values[measure], worst[measure], 0) for measure in values}
	leaders = np.nan_to_num(shown["own_error"], nan=-1).argmax(1)
	labels = [names[at[leader]] for at, leader in zip(worst["own_error"], leaders, strict=True)]
	subtitle = "From the input (top) to the output. A bright cell on the left is a source of error."
	if len(nodes) > len(bands):
		subtitle += f" Each row is the worst of up to {len(bands[0])} layers."
	height = max(_ROW_PX * len(bands), 150)
	columns = [shorten(name, 20) for name in variants]
	# The layers' names get the room that the cells can spare.
	spare = NARROW_PX - BAR_PX - 2 * max(LINE_PX * len(columns), _PANEL_PX)
	labels = [shorten(label, max(int(spare / _SMALL / CHARACTER_PX) - 2, 16)) for label in labels]
	left = _SMALL * label_room(labels)
	panel_px = 0.48 * (NARROW_PX - BAR_PX - left)
	angle = _angle(columns, panel_px / len(columns))
	names_px = max(math.sin(math.radians(-angle)) * label_room(columns), 18)
	headings = [wrapped(heading, panel_px / BOLD, 2) for heading in _MEASURES.values()]
	canvas = Canvas(
		f"Errors in {counted(len(nodes), 'layer')}",
		subtitle,
		height,
		left=left,
		right=BAR_PX,
		top=12 + LINE_PX * max(map(len, headings)) + names_px,
		bottom=10,
	)
	scale = HeatScale(shown.values(), "relative error", height)
	x = named_axis(columns, downward=False) | {"side": "top", "tickangle": angle}
	y = named_axis(labels) | {"tickfont": {"size": 11}}
	for at, (measure, heading) in enumerate(_MEASURES.items()):
		axes = (x | {"matches": "x"}, without_labels(y) | {"matches": "y"}) if at else (x, y)
		panel = canvas.panel(axes[0], axes[1], split(2, 0.04)[at])
		panel.heading("<br>".join(f"<b>{line}</b>" for line in headings[at]), names_px)
		cells = [list(zip(variants, row, strict=True)) for row in worst[measure]]
		scale.draw(
			panel,
			shown[measure],
			heading,
			customdata=[[[plain(name), plain(own_names[name][n])] for name, n in row] for row in cells],
			text=[[plain(names[n]) for _, n in row] for row in cells],
			hovertemplate="<b>%{text}</b><br>node %{customdata[1]}<br>%{customdata[0]}: %{z:.3g}<extra></extra>",
			xgap=1,
			ygap=1,
		)
	return canvas.figure()


def _angle(names: Sequence[str], column_px: float) -> int:
	"""The least turn that keeps the columns' names apart."""
	if label_room(names) - 8 <= column_px:
		return 0
	return -45 if column_px >= 20 else -90


def propagation(record: Record, variants: Sequence[str]) -> Figure:
	tables = dict(zip(variants, _side_by_side(record, variants)[1], strict=True))
	errors = ErrorAxis(error for table in tables.values() for error in table["error"] if error)
	length = max(map(len, tables.values()))
	canvas = Canvas(
		"Error through the network",
		"The error so far, after each layer. A step up that stays up marks a layer that matters.",
		250,
		left=72,
		right=label_room(variants) + 60,
	)
	x = linear_axis("layer, in graph order", -0.5, length - 0.5)
	panel = canvas.panel(x, errors.spec("relative error"))
	for name, table in tables.items():
		# Shape arithmetic is exact, and would drag the line to the floor and back.
		places = np.flatnonzero(table["error"].to_numpy(float) > 0)
		table = table.iloc[places]
		panel.add(
			"scatter",
			name=plain(shorten(name, 34)),
			x=places,
			y=errors.place(table["error"]).astype(np.float32),
			mode="lines+markers" if length <= 100 else "lines",
			line={"color": colour(record, name), "width": 2 if length <= 300 else 1},
			marker={"color": colour(record, name), "size": 5},
			showlegend=True,
			hoverinfo="text+name",
			hovertext=[
				f"{plain(shorten(layer, 48))}: {number(error)}"
				for layer, error in zip(layer_names(table), table["error"], strict=True)
			],
		)
	return canvas.figure()


def layer_times(record: Record, variant: str) -> Figure:
	table = record.layers[variant].table
	if "time_ms" not in table or not table["time_ms"].gt(0).any():
		raise StudyError(f"{variant!r} has no time for each layer. Choose a trt or ort variant.")
	slowest = table[table["time_ms"] > 0].nlargest(_MOST_BARS, "time_ms")
	total = table["time_ms"].sum()
	return _bars(
		f"Time by layer in {variant}",
		f"The slowest {counted(len(slowest), 'layer')}: "
		f"{slowest['time_ms'].sum() / total:.0%} of {number(total)} ms in all.",
		slowest,
		{"time_ms": ("time (ms)", number)},
		colour(record, variant),
	)


def blame(record: Record, variant: str) -> Figure:
	causes = record.blame[variant].head(_MOST_BARS)
	columns: _Columns = {"effect": ("effect", number)}
	subtitle = "The largest causes, by their effect: the relative error that each causes in the outputs."
	if record.task and "harm" in causes:
		columns = {"harm": ("harm", partial(harm_figure, record.task))} | columns
		subtitle = (
			"The most harmful first. A bar is what that cause does by itself; its effect is the "
			"relative error in the outputs."
		)
	title = f"What causes the error of {variant}"
	return _bars(title, subtitle, causes, columns, colour(record, variant))


def _bars(title: str, subtitle: str, table: pd.DataFrame, columns: _Columns, ink: str) -> Figure:
	names = layer_names(table)
	canvas = Canvas(title, subtitle, max(22 * len(names), 66), left=label_room(names))
	y, shares = named_axis(names or [""]), split(len(columns), 0.06)
	panel_px = (NARROW_PX - 20 - label_room(names)) * shares[0][1]
	for at, (column, (axis, write)) in enumerate(columns.items()):
		values = table[column].to_numpy(float)
		longest = values.max(initial=0, where=np.isfinite(values)) or 1
		end = 1.15 * longest * panel_px / (panel_px - _FIGURE_PX)
		ticks = linear_ticks(0, 0.8 * end, max(int(0.8 * panel_px / _FIGURE_PX), 1))
		x = linear_axis(axis, 0, end, tickvals=ticks, ticktext=list(map(write, ticks)))
		panel = canvas.panel(x, without_labels(y) | {"matches": "y"} if at else y, shares[at])
		panel.add(
			"bar",
			name=column,
			orientation="h",
			x=np.nan_to_num(values).clip(0, 1.15 * longest).tolist(),
			y=list(range(len(names))),
			marker={"color": [BROKEN if math.isinf(value) else ink for value in values]},
			text=list(map(write, values)),
			textposition="outside",
			hoverinfo="text",
			hovertext=[f"node {plain(node)}" for node in table["node"]],
		)
	return canvas.figure()
