"""A DataFrame that displays its sentences whole, and its notes below it."""

import html
from collections.abc import Iterable

import pandas as pd

from .tables import without_empty_columns

# A cause can list hundreds of nodes.
_NOT_DISPLAYED = ["nodes"]


class _Shown(pd.DataFrame):
	"""Anything computed from it is an ordinary DataFrame again."""

	def __repr__(self) -> str:
		with pd.option_context("display.max_colwidth", None, "display.max_columns", None):
			return "\n".join([repr(self._displayed()), *self.attrs.get("notes", ())])

	def _repr_html_(self) -> str:
		with pd.option_context("display.max_colwidth", None):
			table = self._displayed()._repr_html_() or ""
		notes = self.attrs.get("notes", ())
		return table + "".join(f"<p>{html.escape(note)}</p>" for note in notes)

	def _displayed(self) -> pd.DataFrame:
		table = pd.DataFrame(self).drop(columns=_NOT_DISPLAYED, errors="ignore")
		return without_empty_columns(table) if len(table) else table


def shown(table: pd.DataFrame, notes: Iterable[str] = ()) -> pd.DataFrame:
	"""A copy of `table`, with the notes in `attrs["notes"]`."""
	copy = _Shown(table.copy())
	copy.attrs = table.attrs | {"notes": list(notes)}
	return copy
