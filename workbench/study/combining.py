"""`combine`, and what it returns."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import pandas as pd

from workbench.errors import StudyError
from workbench.files import PathLike
from workbench.results.combined import MAIN_COLUMNS, Combination
from workbench.results.record import Record
from workbench.results.shown import shown
from workbench.results.storage import load_record
from workbench.results.tables import latency_table
from workbench.results.text import bullets, table_text

from .study import Study

if TYPE_CHECKING:
	from workbench.plots import Figure


class Combined:
	def __init__(self, records: dict[str, Record], same_model: bool) -> None:
		self._records, self._found = records, Combination(records, same_model)
		self.notes = self._found.notes
		self.machines = {name: record.machine for name, record in records.items()}

	def table(self) -> pd.DataFrame:
		return shown(self._found.table(), self.notes)

	def latency(self) -> pd.DataFrame:
		parts = {name: latency_table(record) for name, record in self._records.items()}
		table = pd.concat(parts, names=["machine"]).reset_index(0).infer_objects()
		return shown(table.reset_index(drop=True), self.notes)

	def plot(self) -> "Figure":
		from workbench.plots.machines import machines

		return machines(self._found)

	def _repr_html_(self) -> str:
		from workbench.plots.machines import machines_html

		return machines_html(self._found)

	def __repr__(self) -> str:
		table = table_text(self._found.table()[MAIN_COLUMNS])
		return "\n\n".join([bullets(self._found.verdicts), table, bullets(self.notes)])


def combine(
	studies: Sequence[Study | PathLike] | Mapping[str, Study | PathLike],
	*,
	same_model: bool = False,
) -> Combined:
	"""Put one model's studies from several machines in one table and plot."""
	listed = list(studies.values()) if isinstance(studies, Mapping) else studies
	if not isinstance(listed, list | tuple) or not listed:
		raise StudyError("combine takes a list of studies or their files, or a dict of them by name.")
	records = [one.record if isinstance(one, Study) else load_record(one) for one in listed]
	names = list(map(str, studies) if isinstance(studies, Mapping) else map(_hardware, records))
	names = [f"{one} #{at}" if names.count(one) > 1 else one for at, one in enumerate(names, 1)]
	return Combined(dict(zip(names, records, strict=True)), same_model)


def _hardware(record: Record) -> str:
	on_gpu = any(row.device.startswith("cuda") for row in record.rows.values())
	return record.machine["gpu" if on_gpu else "cpu"].partition(", compute")[0]
