"""Small pieces of HTML. Whatever comes from a user is escaped here."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from html import escape

from workbench.results.record import Record

from .style import colour

#: Classes under which a `$` in a name starts no formula.
NO_FORMULAS = ("mathjax_ignore", "tex2jax_ignore")


@dataclass
class Cell:
	html: str
	#: What the column sorts by. A cell that has one is a figure, and is aligned to the right.
	value: float | None = None
	style: str = ""
	#: What a cell that is no figure sorts by, in place of its text.
	rank: float | None = None


def text_cell(text: object, style: str = "") -> Cell:
	return Cell(escape(str(text)), style=style)


def prose(text: str) -> str:
	"""A sentence, with `names` set as code."""
	return re.sub("`([^`]+)`", r"<code>\1</code>", escape(text))


def block(content: str, style: str = "") -> str:
	"""The root of our HTML."""
	return f'<div class="pwb {style} {" ".join(NO_FORMULAS)}">{content}</div>'


def variant_label(record: Record, name: str) -> str:
	return f'<span class="pwb-dot" style="color:{colour(record, name)}">●</span>{escape(name)}'


def bullet_list(items: Iterable[str], style: str = "pwb-notes") -> str:
	listed = "".join(f"<li>{item}</li>" for item in items)
	return f'<ul class="{style}">{listed}</ul>' if listed else ""


def table(
	headings: dict[str, str],
	rows: Sequence[Sequence[Cell]],
	keys: Sequence[str | Mapping[str, str] | None] | None = None,
) -> str:
	"""`headings` maps each to its explanation. A row with a key can be clicked in the widget.

	A key with more to say is a mapping, whose `pick` is the key itself.
	"""
	head = "".join(
		f'<th scope="col" title="{escape(meaning)}" '
		f'class="{_figure_style(row[at] for row in rows)}">{escape(heading)}</th>'
		for at, (heading, meaning) in enumerate(headings.items())
	)
	body = "".join(
		_row_start(key) + "".join(map(_cell, row)) + "</tr>"
		for key, row in zip(keys or [None] * len(rows), rows, strict=True)
	)
	return (
		f'<div class="pwb-scroll"><table class="pwb-table"><thead><tr>{head}</tr></thead>'
		f"<tbody>{body}</tbody></table></div>"
	)


def facts(pairs: dict[str, str]) -> str:
	"""Labels, each with its HTML."""
	listed = "".join(f"<dt>{escape(name)}</dt><dd>{value}</dd>" for name, value in pairs.items())
	return f'<dl class="pwb-facts">{listed}</dl>'


def _row_start(key: str | Mapping[str, str] | None) -> str:
	if key is None:
		return "<tr>"
	parts = {"pick": key} if isinstance(key, str) else key
	data = "".join(f' data-{name}="{escape(value)}"' for name, value in parts.items())
	return f'<tr{data} tabindex="0">'


def _figure_style(cells: Iterable[Cell]) -> str:
	return "pwb-figure" if any(cell.value is not None for cell in cells) else ""


def _cell(cell: Cell) -> str:
	key = cell.rank if cell.value is None else cell.value
	value = "" if key is None else f' data-value="{key}"'
	return f'<td class="{_figure_style([cell])} {cell.style}"{value}>{cell.html}</td>'
