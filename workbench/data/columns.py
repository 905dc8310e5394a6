"""Which of a table's columns the model reads, and which holds the labels."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from itertools import chain, product
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from workbench.errors import DataError
from workbench.files import user_path
from workbench.models import Model

from .delimited import number
from .folders import locate
from .labels import IGNORED, class_numbers, widest_scores
from .raw import AUDIO, NUMBERS, PICTURES, TEXT, Raw, kind_of
from .sheets import is_missing, listed, read_sheet, sheet_of
from .store import check_amount

LABELS = ("labels", "label", "targets", "target", "class", "sentiment", "y")
_TEXTS = (
	*(("sentence1", "sentence2"), ("premise", "hypothesis"), ("question", "context")),
	*(("text", "text_pair"), ("text_a", "text_b"), ("question1", "question2")),
	*product(("query", "question"), ("passage", "document", "text", "sentence")),
	*zip(("text", "sentence", "review", "content", "prompt", "comment")),
)
_IDS = ("id", "idx", "index", "Unnamed: 0")


@dataclass(frozen=True)
class Table:
	"""A CSV, TSV or JSONL file, a DataFrame or a Hugging Face data set, and how to read it."""

	source: Any
	#: The column that the model reads, or several in order.
	inputs: str | Sequence[str] = ()
	_: KW_ONLY
	#: The mark before decimals: "." or ",".
	decimal: str = ""


class Columns:
	def __init__(self, table: Table, label: str | None) -> None:
		given = [table.inputs] if isinstance(table.inputs, str) else list(map(str, table.inputs))
		if isinstance(table.source, str | Path):
			known = chain(LABELS, _IDS, *_TEXTS, given, filter(None, [label]))
			sheet = read_sheet(user_path(table.source), known)
		else:
			sheet = sheet_of(table.source)
		if not len(sheet):
			raise DataError("The data is empty: it has no rows of samples.")
		check_amount(len(sheet), 0)
		sheet.decimal = table.decimal or sheet.decimal
		self.sheet, self._given = sheet, list(map(sheet.find, given))
		named = [sheet.find(label)] if label else [*sheet.named(LABELS), *sheet.class_names]
		self.label = next((name for name in named if name not in self._given), None)
		self.notes: list[str] = []

	def of_kind(self, kind: str) -> list[str]:
		"""Without the labels, and the rows' own numbers."""
		others = [self.label, *self.sheet.named(_IDS)]
		names = self._given or [name for name in self.sheet.columns if name not in others]
		return [name for name in names if self._kind(name) == kind]

	def _kind(self, name: str) -> str:
		kind = kind_of(next(iter(self.sheet.some(name, 1)), ""))
		return NUMBERS if kind == TEXT and self.sheet.is_numeric(name) else kind

	def raw(self, model: Model, takes: frozenset[str], classes: bool) -> Raw:
		"""`takes` is what the model's processor reads."""
		sheet, width = self.sheet, feature_count(model)
		self.label = self.label or self._label_by_content(model)
		named = sheet.named(spec.name for spec in model.inputs)
		if len(named) == len(model.inputs) > 1 and all(map(sheet.is_numeric, named)):
			self._given, width = self._given or named, len(named)
		numeric = self.of_kind(NUMBERS)
		if str(self.label).lower() == "y" and (len(numeric) + 1 == width or self.label in numeric):
			self.label = None  # as in x, y, z
		tokens = any(spec.dtype.kind in "iu" for spec in model.inputs)
		kinds = [kind for kind in (PICTURES, AUDIO, TEXT) if self.of_kind(kind)]
		if takes:
			kind = next((kind for kind in kinds if kind in takes), max(takes))
		elif numeric and (len(numeric) == width or (kinds in ([], [TEXT]) and not tokens)):
			kind = NUMBERS
		else:
			kind = next(iter(kinds), NUMBERS)
		names = self._given or (self._texts() if kind == TEXT else self.of_kind(kind))
		if not 0 < len(names) <= {TEXT: 2, NUMBERS: len(names)}.get(kind, 1):
			raise DataError(
				f"It is unclear which column holds the {kind}: there are {listed(sheet.columns)}. "
				"Name it, as in `wb.Table(data, inputs='name')`."
			)
		if len(sheet.columns) > 1 or (sheet.lines and sheet.lines[0] > 1):
			labels = f", and the labels from {self.label!r:.60}" if self.label else ""
			line = sheet.lines[0] if sheet.lines else 0
			start = f", from line {line} on" * (line > 2 - ("column 1" in sheet.columns))
			self.notes.append(f"Read the {kind} from {listed(names)}{labels}{start}.")
		if kind == TEXT and (unread := [one for one in self.of_kind(TEXT) if one not in names]):
			self.notes.append(f"The text in {listed(unread)} was not read.")
		cells = [sheet.columns[name] for name in names]
		raw = Raw(kind, range(len(sheet)), lambda row: self._file(cells[0][row]), sheet.place)
		if not sheet.some(names[0], 1):
			raise DataError(f"The column {names[0]!r:.60} is empty.")
		if kind == TEXT:
			if any(isinstance(cell, list | dict | np.ndarray) for cell in chain(*cells)):
				raise DataError(
					f"{listed(names)} holds lists or dicts, where each row needs one text. With "
					"pandas, save JSON with orient='records'."
				)
			texts = [["" if is_missing(one) else str(one) for one in column] for column in cells]
			# Half an emoji, as a cut-off JSON string holds, would stop a tokenizer.
			raw.item = lambda row: [c[row].encode(errors="replace").decode() for c in texts]
			if empty := texts[0].count(""):
				self.notes.append(f"The text is empty in {empty:,} of the rows.")
		elif kind == NUMBERS:
			if width not in (None, len(names)) or len(model.inputs) not in (1, width):
				raise DataError(
					f"The model takes {listed(model.inputs)}, but the data has {len(names)} "
					f"columns of numbers: {listed(names)}. Name the labels' column as labels=, or "
					"the model's as `wb.Table(data, inputs=[...])`."
				)
			self._check_none_is_lost(names)
			raw.item = np.stack([*map(sheet.numbers, names)], axis=1).__getitem__
		if label := self.label:
			raw.labels = lambda: self._labels(label, model, classes)
			raw.class_names = model.class_names or tuple(sheet.class_names.get(label, ())) or None
		raw.notes, raw.is_table = self.notes, True
		return raw

	def _check_none_is_lost(self, names: list[str]) -> None:
		"""If a feature does not read as numbers, the labels could fill its place unseen."""
		sheet = self.sheet
		for name in set(sheet.columns) - {*names, *sheet.named(_IDS)}:
			cells = list(map(str, sheet.some(name)))
			if not (self._given or self.label) and all(any(map(str.isdigit, c)) for c in cells):
				raise DataError(
					f"The column {name!r:.60} holds {listed(cells[:2]) or 'nothing'}, which does "
					"not read as numbers. Mend it, or name the model's columns, as in "
					"`wb.Table(data, inputs=[...])`."
				)

	def _label_by_content(self, model: Model) -> str | None:
		texts = self.of_kind(TEXT) * (not self._given and len(self.sheet.columns) > 1)
		cells = {name: {str(cell).strip() for cell in self.sheet.some(name)} for name in texts}
		found = [n for n, own in cells.items() if own and len(class_numbers(model, own)) == len(own)]
		if len(found) > 1:
			raise DataError(f"{listed(found)} all hold class names. Name one, as labels='name'.")
		if not found and texts == ["column 1", "column 2"]:  # single words are no second text
			found = [name for name, own in cells.items() if not any(" " in one for one in own)]
		if len(found) == 1:
			return found[0]
		is_last = self.of_kind(NUMBERS) == ["column 2"] and len(self.sheet.columns) == 2
		return "column 2" if is_last else None

	def _texts(self) -> list[str]:
		sheet, found = self.sheet, self.of_kind(TEXT)
		for names in _TEXTS:
			if len(named := sheet.named(names)) == len(names):
				return named
		if (len(sheet.columns) == 1 and not self.label) or found == ["column 1", "column 2"]:
			return found or list(sheet.columns)
		# Dates and authors have fewer words.
		words = {n: np.median([len(str(c).split()) for c in sheet.some(n)] or 0) for n in found}
		found = [name for name in found if 2 * words[name] > max(words.values())]
		return found * (len(found) == 1)

	def _file(self, cell: Any) -> Any:
		if isinstance(cell, dict):
			cell = cell.get("bytes") or cell.get("path")
		if isinstance(cell, bytes | Image.Image):
			return cell
		here = self.sheet.file.parent if self.sheet.file else Path()
		return locate(str(cell), [here, here / "images", Path()])

	def _labels(self, name: str, model: Model, classes: bool) -> Any:
		"""An empty cell is a label that is not counted."""
		cells = list(self.sheet.columns[name])
		if names := self.sheet.class_names.get(name):
			known = class_numbers(model, names)
			if model.class_names and len(known) < len(names):
				known = {}
				self.notes.append(f"The classes {listed(names)} were taken for {listed(model.class_names)}, in order.")
			numbers = {at: known.get(one, at) for at, one in enumerate(names)}
			return [numbers.get(cell, IGNORED) for cell in cells]
		if isinstance(cells[0], list | np.ndarray):
			return cells
		# One empty cell makes pandas hold whole numbers as floats.
		words = ["" if is_missing(one) else str(one).strip().removesuffix(".0") for one in cells]
		blanks = {"NA", "N/A", "nan"}.difference(model.class_names or ())
		words = ["" if word in blanks else word for word in words]
		if missing := words.count(""):
			self.notes.append(f"There is no label in {missing:,} of the rows.")
		if not (distinct := set(words) - {""}):
			return None
		if None in map(number, distinct):
			return words
		if distinct <= set(model.class_names or ()):
			self.notes.append("The labels were read as the names of classes, not their numbers.")
			return words
		self.sheet.columns[name] = [cell if word else "" for cell, word in zip(cells, words, strict=True)]
		values = self.sheet.numbers(name, gaps=True)
		is_class = classes and (widest_scores(model) or 0) > 1
		return np.nan_to_num(values, nan=IGNORED) if is_class else values


def feature_count(model: Model) -> int | None:
	"""The width of the model's one input, if that is a row of a fixed length."""
	shape = model.inputs[0].shape or () if len(model.inputs) == 1 else ()
	return shape[-1] if len(shape) in (1, 2) and isinstance(shape[-1], int) else None
