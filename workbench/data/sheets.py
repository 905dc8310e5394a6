"""A table's cells as they were typed, from a file or from Python."""

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np

from workbench.errors import DataError

from .delimited import check_cells, number, split_table
from .files import read_text
from .labels import plain
from .store import MAX_SAMPLES, check_amount


@dataclass
class Sheet:
	columns: dict[str, Any]
	file: Path | None = None
	#: The line on which each row begins.
	lines: list[int] | None = None
	#: The mark before decimals; ";" where semicolons make a comma as likely as a point.
	decimal: str = ""
	class_names: dict[str, list[str]] = field(default_factory=dict)

	def __len__(self) -> int:
		return len(next(iter(self.columns.values()), ()))

	def place(self, row: int) -> str:
		return f"line {self.lines[row]}" if self.lines else f"row {row}"

	def named(self, names: Iterable[str]) -> list[str]:
		"""Those of these columns that it has, in any case."""
		known = {plain(name): name for name in self.columns}
		found = (name if name in self.columns else known.get(plain(name)) for name in names)
		return list(filter(None, found))

	def find(self, name: str) -> str:
		if found := self.named([name]):
			return found[0]
		raise DataError(f"The data has no column {name!r:.80}, only {listed(self.columns)}.")

	def some(self, name: str, count: int = 50) -> list[Any]:
		return list(islice((cell for cell in self.columns[name] if not is_missing(cell)), count))

	def is_numeric(self, name: str) -> bool:
		cells = self.some(name)
		return 2 * sum(number(cell) is not None for cell in cells) > len(cells)

	def numbers(self, name: str, gaps: bool = False) -> np.ndarray:
		"""With `gaps`, an empty cell is NaN."""
		if self.decimal not in (".", ","):
			self.decimal = self._decimal_mark()
		values = np.array([number(cell, self.decimal) for cell in self.columns[name]], float)
		for row in np.flatnonzero(np.isnan(values)).tolist():
			if not (is_missing(cell := self.columns[name][row]) and gaps):
				raise DataError(
					f"The column {name!r:.60} holds {cell!r:.60} in {self.place(row)}, where a "
					f"number such as 1{self.decimal}5 belongs. Mend or remove that row."
				)
		return values

	def _decimal_mark(self) -> str:
		"""From the first number that reads only one way, as 1.234 does not."""
		doubt = ""
		for cell in chain(*(self.columns[name] for name in self.columns if self.is_numeric(name))):
			if isinstance(cell, str) and ("." in cell or "," in cell):
				marks = [mark for mark in ".," if number(cell, mark) is not None]
				if len(marks) == 1:
					return marks[0]
				doubt = cell if marks and (self.decimal == ";" or "," in cell) else doubt
		if doubt:
			raise DataError(
				f"The mark in {doubt!r} may set off decimals or thousands. Say which mark stands "
				"before decimals, as in `wb.Table(path, decimal=',')`."
			)
		return "."


def is_missing(cell: Any) -> bool:
	if isinstance(cell, float | np.floating):
		return bool(np.isnan(cell))
	return not cell.strip() if isinstance(cell, str) else type(cell).__name__ in ("NoneType", "NAType")


def listed(names: Iterable[Any]) -> str:
	shown = [f"{name!r:.60}" for name in names]
	return ", ".join(shown if len(shown) < 9 else [*shown[:6], f"… {shown[-1]}"])


def read_sheet(file: Path, known: Iterable[str]) -> Sheet:
	text = read_text(file)
	if text.count("\n") > MAX_SAMPLES:
		raise DataError(f"'{file}' has over {MAX_SAMPLES:,} lines, the limit. Pass a part of it.")
	if "json" in file.suffix.lower():
		values = read_json(file)
		is_one_array = len(values) == 1 and isinstance(values[0], list)
		return Sheet(sheet_of(values[0] if is_one_array else values).columns, file)
	if file.suffix.lower() == ".txt":
		lines = {at: line for at, line in enumerate(text.split("\n"), 1) if line.strip()}
		if not all("\t" in line.strip() for line in lines.values()):
			return Sheet({"text": list(lines.values())}, file, list(lines))
	columns, places, delimiter = split_table(text, file, set(map(plain, known)))
	return Sheet(columns, file, places, ";" * (delimiter == ";"))


def read_json(file: Path) -> list[Any]:
	"""One value, or one after another: scripts save both under either suffix."""
	text, values, end = read_text(file), [], 0
	decoder, start = json.JSONDecoder(), re.compile(r"\S")
	try:
		while found := start.search(text, end):
			value, end = decoder.raw_decode(text, found.start())
			values.append(value)
			check_amount(len(values), 0)
	except (ValueError, RecursionError) as error:
		raise DataError(f"'{file}' is not valid JSON: {error}.") from error
	return values


def sheet_of(data: Any) -> Sheet:
	"""From a Hugging Face data set, a DataFrame, a dict of columns, or rows or cells."""
	if isinstance(data, Mapping):
		if len({len(cells) for cells in data.values()}) > 1:
			raise DataError(f"The columns {listed(data)} differ in length.")
		return Sheet(dict(data))
	if hasattr(data, "columns"):
		return Sheet({str(name): cells.to_numpy() for name, cells in data.items()})
	if hasattr(data, "with_format"):
		sheet, data = Sheet({}), data.with_format(None)
		for name, feature in data.features.items():
			if getattr(feature, "decode", False):  # our readers need no package of codecs
				data = data.cast_column(name, type(feature)(decode=False))
			if hasattr(feature, "names"):
				sheet.class_names[name] = feature.names
			sheet.columns[name] = data[name]
		return sheet
	check_amount(len(data), 0)
	rows = list(map(_by_column, data))
	names = dict.fromkeys(chain(*rows))
	check_cells(len(rows) * len(names))
	return Sheet({str(name): [row.get(name) for row in rows] for name in names})


def _by_column(row: Any) -> Mapping[str, Any]:
	if isinstance(row, Mapping):
		return row
	cells = row if isinstance(row, list | tuple) else [row]
	return {f"column {at}": cell for at, cell in enumerate(cells, 1)}
