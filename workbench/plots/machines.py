"""One model on several machines."""

import math

from workbench.results.combined import Combination
from workbench.results.record import REFERENCE, Record, Row

from . import canvas, markup
from .figure import Figure
from .judged import badge, harm_figure
from .markup import Cell, prose, text_cell
from .picture import picture_html
from .style import COLOURS, number, plain, shorten
from .view import View


def machines(found: Combination) -> Figure:
	#: Each group's lines. One with no row is a machine's heading.
	groups: dict[int, list[tuple[str, Row | None]]] = {}
	for name, record in found.records.items():
		ran = [(name, row) for row in record.rows.values() if row.ok]
		groups.setdefault(found.groups[name], []).extend([(name, None), *ran])
	height, levels = canvas.stack(*(24 * len(lines) for lines in groups.values()))
	left = canvas.label_room(name for record in found.records.values() for name in record.rows)
	about = "A dot is the median time of a call, and a bar its 99% interval. Left is faster."
	about += " Groups were not measured alike: compare only within one." * (len(groups) > 1)
	page = canvas.Canvas(f"{found.model} by machine", about, height, left=left, right=150)
	for (group, lines), up in zip(groups.items(), levels, strict=True):
		shape = found.shapes[lines[0][0]]
		times = [ms for _, row in lines if row and row.timing for ms in row.timing.median] or [1]
		low, high = min(times), max(times)
		room = max(high / low, 2) ** 0.1
		x = canvas.log_axis(shape and f"ms at input shape {shape}", low / room, high * room**3, 5)
		y = canvas.named_axis([row.name if row else "" for _, row in lines])
		panel = page.panel(x | {"visible": bool(shape)}, y, up=up)
		panel.add("scatter", x=[], y=[])  # or a group with no times would have no axes
		edge = {"xref": f"{panel.x} domain", "xanchor": "left"}
		for at, (name, row) in enumerate(lines):
			ink = {"color": COLOURS[list(found.records).index(name) % len(COLOURS)]}
			if row is None:
				heading = f"Group {group}: " * (len(groups) > 1) + plain(shorten(name, 50))
				panel.label(heading, 0, at, xshift=4 - left, font=ink | {"weight": 600}, **edge)
				continue
			panel.label(_answers(found.records[name], row), 1, at, xshift=6, **edge)
			if not row.timing:
				panel.label(
					"simulated: no time" if row.backend == "sim" else "not timed",
					0,
					at,
					xshift=8,
					**edge,
				)
				continue
			ms, tip = row.timing.median, {"hoverinfo": "text", "hovertext": plain(row.effective)}
			panel.add("scatter", x=[ms.low, ms.high], y=[at, at], mode="lines", line=ink, **tip)
			panel.add("scatter", x=[ms.middle], y=[at], marker=ink | {"size": 9}, **tip)
			panel.label(number(ms.middle), math.log10(ms.high), at, xanchor="left", xshift=7)
	return page.figure()


def _answers(record: Record, row: Row) -> str:
	if row.name == REFERENCE:
		return ""
	if record.task and (answers := row.scores.answers):
		return f"{answers.judgement}, harm {harm_figure(record.task, answers.harm)}"
	return f"error {number(row.scores.error)}"


def machines_html(found: Combination) -> str:
	figures = ["harm", "rel_error", "latency_ms", "speedup"]
	rows = [
		[
			*(text_cell(one, "pwb-name") for one in (*names, row.group)),
			Cell(badge(row.judgement) if isinstance(row.judgement, str) else ""),
			*(Cell("" if math.isnan(one) else number(one), one) for one in row[figures]),
			text_cell(row.effective or row.status, "pwb-quiet"),
		]
		for names, row in found.table().iterrows()
	]
	headings = dict.fromkeys(["machine", "variant", "group", "judgement", *figures, "what ran"], "")
	verdicts, notes = (markup.bullet_list(map(prose, one)) for one in (found.verdicts, found.notes))
	content = picture_html(machines(found)) + notes + markup.table(headings, rows) + verdicts
	return View(content, "").to_html()
