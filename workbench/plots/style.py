"""The colours, and the way that names and numbers are written, in every figure and table."""

import html
import math
import textwrap
from collections.abc import Sequence
from functools import cache
from importlib import resources

import numpy as np

from workbench.results.record import REFERENCE, Record

#: Readable on white and on black. Where colours.css applies, it swaps in the theme's text colour.
INK = "#737b85"
GRID = "rgba(128,134,144,0.22)"
CLEAR = "rgba(0,0,0,0)"
#: NaN and infinity. No colour scale here contains it.
BROKEN = "#ff2d2d"
FONT = "system-ui, -apple-system, 'Segoe UI', Helvetica, Arial, sans-serif"
CHARACTER_PX = 6.8
#: How much wider bold text is.
BOLD = 1.15
LINE_PX = 16
#: A figure's width in the widget, in a window of 1,024 pixels. Figures are laid out to fit this,
#: and stretch from there: one in a cell cannot know its width.
NARROW_PX = 560

_LONGEST_LABEL = 40
_REFERENCE_COLOUR = "#8b929b"
# From the palettes of Okabe and Ito and of Paul Tol, without the shades that vanish on one theme.
COLOURS = [
	*("#1880c4", "#e69f00", "#009e73", "#cc79a7", "#d55e00"),
	*("#56b4e9", "#999933", "#aa4499", "#44aa99", "#cc6677"),
]
_SYMBOLS = ["circle", "square", "diamond"]


def colour(record: Record, variant: str) -> str:
	if variant == REFERENCE:
		return _REFERENCE_COLOUR
	return COLOURS[_position(record, variant) % len(COLOURS)]


def symbol(record: Record, variant: str) -> str:
	"""The marker's shape, which tells variants apart once the colours repeat."""
	turn = 0 if variant == REFERENCE else _position(record, variant) // len(COLOURS)
	return _SYMBOLS[turn % len(_SYMBOLS)]


def _position(record: Record, variant: str) -> int:
	return [name for name in record.rows if name != REFERENCE].index(variant)


def plain(text: object) -> str:
	"""Text that plotly shows as it is: not as tags, mathematics or a template."""
	escaped = html.escape(str(text), quote=False)
	return escaped.replace("$", "&#36;").replace("%{", "&#37;{")


def shorten(text: str, length: int) -> str:
	"""Cut out the middle: a name's start says what it is, and its end tells it from its kin."""
	if len(text) <= length:
		return text
	start = length // 2
	return f"{text[:start]}…{text[start + 1 - length :]}"


def wrapped(text: str, pixels: float, most_lines: int) -> list[str]:
	"""A name as lines that fit a width.

	>>> wrapped("sim:int8 tuned", 70, 2), wrapped("a_very_long_name_indeed_2", 70, 2)
	(['sim:int8', 'tuned'], ['a_very_lon', 'g_nam…ed_2'])
	"""
	length = max(int(pixels / CHARACTER_PX), 4)
	lines = textwrap.wrap(text, length) or [""]
	if len(lines) <= most_lines:
		return lines
	whole = lines[: most_lines - 1]
	rest = text
	for line in whole:
		rest = rest.lstrip()[len(line) :]
	return [*whole, shorten(rest.lstrip(), length)]


def number(value: float, digits: int = 3) -> str:
	"""
	>>> [number(value) for value in (0, 0.000123, 0.0456, 65504, 2.1e7, math.inf)]
	['0', '1.23e-4', '0.0456', '65,504', '2.1e7', '∞']
	"""
	if math.isnan(value):
		return "NaN"
	if math.isinf(value):
		return "∞" if value > 0 else "-∞"
	if value == 0 or 1e-3 <= abs(value) < 10**digits - 0.5:
		return f"{value:.{digits}g}"
	if 1 <= abs(value) < 1e6:
		return f"{value:,.0f}"
	mantissa, exponent = f"{value:.{digits - 1}e}".split("e")
	return f"{float(mantissa):g}e{int(exponent)}"


def first_values(array: np.ndarray, count: int) -> str:
	write = (lambda value: str(int(value))) if array.dtype.kind in "biu" else number
	return ", ".join(write(float(value)) for value in array.flat[:count]) + ", …" * (array.size > count)


def label_text(labels: np.ndarray | None, position: int, class_names: Sequence[str]) -> str:
	"""A sample's label in a few words. Empty for a map, a sequence or boxes."""
	if labels is None or labels.ndim != 1 or position >= len(labels):
		return ""
	label = labels[position]
	if isinstance(label, str):
		return shorten(label, _LONGEST_LABEL)
	if isinstance(label, float | np.floating):
		return number(float(label), 4)
	if not isinstance(label, int | np.integer | np.bool_):
		return ""
	return class_names[int(label)] if 0 <= label < len(class_names) else str(label)


def counted(count: int, noun: str) -> str:
	return f"{count:,} {noun}{'' if count == 1 else 's'}"


def styles(*names: str) -> str:
	"""These style sheets, after the colours that they all use."""
	return "".join(static_file(f"{name}.css") for name in ("colours", *names))


@cache
def static_file(name: str) -> str:
	return resources.files("workbench.plots").joinpath("static", name).read_text("utf-8")
