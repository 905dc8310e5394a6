"""CSV and TSV, and the numbers in them, as spreadsheets and scripts save them."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice
from numbers import Real
from pathlib import Path
from typing import Any

from workbench.errors import DataError

from .labels import plain

MAX_CHARACTERS, MAX_CELLS = 1_000_000, 10_000_000
_NUMBER = r"[+-]?(?=[.,]?\d)(\d*|[1-9]\d{0,2}([%s ']\d{3})+)([%s]\d*)?([eE][+-]?\d+)?"
_BY_MARK = {".": re.compile(_NUMBER % (",", ".")), ",": re.compile(_NUMBER % (".", ","))}
_TYPOGRAPHY = str.maketrans("−’\xa0\u202f", "-'  ")
_TOTALS = ("total", "grandtotal", "sum", "summe", "gesamt")
Row = tuple[int, list[str]]


def number(cell: Any, marks: str = ".,") -> float | None:
	"""With the first of these marks before decimals that makes it a number."""
	if isinstance(cell, Real):
		return float(cell) if cell == cell else None
	cell = str(cell).strip().translate(_TYPOGRAPHY)
	for mark in marks:
		if _BY_MARK[mark].fullmatch(cell):
			return float(re.sub(rf"[^{mark}\deE+-]", "", cell).replace(",", "."))
	return {"true": 1.0, "false": 0.0}.get(cell.lower())


def split_table(text: str, file: Path, known: set[str]) -> tuple[dict[str, Any], list[int], str]:
	"""Its columns, each row's line, and its delimiter. A `known` name marks the header."""
	csv.field_size_limit(max(csv.field_size_limit(), MAX_CHARACTERS))
	# Of two that fit as well, the earlier is less often part of a cell.
	delimiter = max("\t;|,", key=lambda one: _fit(text[: 2**21], one, known))
	check_cells(text.count(delimiter) + text.count("\n"))
	rows = _all_rows(text, delimiter, file)
	if not rows:
		return {}, [], delimiter
	start, headed = _header([cells for _, cells in rows[:200]], known)
	top, header = rows[start]
	body = [row for row in rows[start:] if not headed or row[1] != header]
	for line, cells in body:
		if "".join(cells[len(header) :]).strip():
			raise DataError(
				f"Line {line} of '{file}' has {len(cells)} cells, but line {top} has "
				f"{len(header)}. Put double quotes around a cell that holds {delimiter!r}."
			)
	if body and len(header) > 1 and plain(body[-1][1][0]) in _TOTALS:
		raise DataError(f"Line {body[-1][0]} of '{file}' holds totals, not a sample. Remove it.")
	check_cells(len(body) * len(header))
	columns = {}
	for at, typed in enumerate(header):
		name = typed.strip() if headed else f"column {at + 1}"
		cells = [row[at] if at < len(row) else "" for _, row in body]
		if name in columns:
			raise DataError(f"'{file}' has two columns named {name!r:.60}. Rename one.")
		# A column with no name at the start is pandas' index.
		if (name and headed) or ((name or at) and any(map(str.strip, cells))):
			columns[name or f"column {at + 1}"] = cells
	return columns, [line for line, _ in body], delimiter


def check_cells(count: int) -> None:
	if count > MAX_CELLS:
		raise DataError(f"The table has over {MAX_CELLS:,} cells, the limit. Pass a part of it.")


def _rows(text: str, delimiter: str, **dialect: Any) -> Iterator[Row]:
	reader, line = csv.reader(io.StringIO(text), delimiter=delimiter, **dialect), 1
	try:
		for cells in reader:
			if "".join(cells).strip():
				yield line, cells
			line = reader.line_num + 1
	except csv.Error as error:
		raise csv.Error(f"line {line}: {error}") from error


def _all_rows(text: str, delimiter: str, file: Path) -> list[Row]:
	spaced = text.partition("\n")[0].count(delimiter + " ") > 0  # as in "text, label"
	unquoted: list[Row] = []
	with suppress(csv.Error):
		if delimiter == "\t":  # scripts write these with no quoting
			unquoted = list(_rows(text, delimiter, quoting=csv.QUOTE_NONE))
	try:
		rows = list(_rows(text, delimiter, strict=True, skipinitialspace=spaced))
		swallows = len(rows) < len(unquoted) and len({len(cells) for _, cells in unquoted}) == 1
		return unquoted if swallows else rows
	except csv.Error as error:
		if unquoted:
			return unquoted
		raise DataError(
			f"Cannot read '{file}' at {error}. A quoted cell ends with a quote, and doubles those inside it."
		) from error


def _fit(text: str, delimiter: str, known: set[str]) -> tuple[int, float]:
	"""How many known names it shows, and the share of rows that it cuts alike."""
	rows: list[list[str]] = [[]]
	with suppress(csv.Error):
		rows.extend(cells for _, cells in islice(_rows(text, delimiter), 200))
	shown, width = max((len(known & {*map(plain, row)}), len(row)) for row in rows[:10])
	widths = Counter(map(len, rows))
	if not shown:
		width = _usual(widths)
	return shown, widths[width] / len(rows) if width > 1 else 0.3 * (delimiter == "\t")


def _usual(counts: Counter[int]) -> int:
	return max(counts, key=lambda one: (counts[one], one))


def _header(rows: list[list[str]], known: set[str]) -> tuple[int, bool]:
	"""The row at which the table begins, below any title, and whether it names the columns."""
	filled = [sum(bool(cell.strip()) for cell in row) for row in rows]
	usual = _usual(Counter(filled))
	full = [at for at, count in enumerate(filled[:10]) if count >= max(usual - 1, min(usual, 2))]
	for at in full:
		# A sample can hold a known word too, so what stands above a header must look like a title.
		words, rest = {*map(plain, filter(None, rows[at]))}, [*chain(*rows[at + 1 :])]
		if any(number(cell) is not None for cell in rows[at]):
			continue
		if words <= known or (known & words and max(filled[:at], default=0) < filled[at]):
			return at, True
		if rest and None not in map(number, rest) and all(None in map(number, r) for r in rows[:at]):
			return at, True
	start = min(full, default=0)
	first, below = rows[start], rows[start + 1 :]
	names = [cell for cell in first if cell]
	if len(names) > 1 and names == list(map(str, range(len(names)))):  # as pandas names them
		return start, True
	if any(number(cell) is not None and not cell.strip().isalnum() for cell in first):
		return start, False  # no column is named 1.5
	# A sentence above sentences is one of them.
	is_data = any(cell.strip().count(" ") > 1 for cell in first)
	for cell, column in zip(first, zip(*below, strict=False), strict=False):
		if cell and number(cell) is None and None not in map(number, column):
			return start, True
		is_data |= number(cell) is not None or (bool(cell) and cell in column)
	return start, not is_data
