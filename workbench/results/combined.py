"""Studies side by side, in groups that were measured alike."""

from collections import Counter
from dataclasses import replace

import pandas as pd

from workbench import cache
from workbench.errors import StudyError

from .record import REFERENCE, Record
from .standards import standard_of
from .tables import summary_table
from .verdict import verdict

MAIN_COLUMNS = ["group", "status", "judgement", "harm", "rel_error", "latency_ms", "speedup"]


class Combination:
	def __init__(self, records: dict[str, Record], same_model: bool) -> None:
		self.model = next(iter(records.values())).model.name
		self.notes = ["A speed-up is against the reference on the same machine."]
		if models := _difference({n: (r.model.name, r.model.fingerprint) for n, r in records.items()}):
			if not same_model:
				raise StudyError(
					f"The models differ: {models}. If they are one module, exported under other "
					"versions, pass same_model=True (--same-model)."
				)
			self.notes.append(f"The models differ, and are taken for one: {models}.")
		#: Of each study's timed shapes, the one that most studies have.
		timed = {
			name: dict.fromkeys(t.shape_text for row in record.rows.values() for t in row.timings)
			for name, record in records.items()
		}
		common = Counter(shape for own in timed.values() for shape in own).most_common()
		self.shapes = {n: next((s for s, _ in common if s in own), "") for n, own in timed.items()}
		self.records = {name: _at(record, self.shapes[name]) for name, record in records.items()}
		ways = {name: _conditions(name, r, self.shapes[name]) for name, r in records.items()}
		kinds = list(dict.fromkeys(map(repr, ways.values())))
		self.groups = {name: kinds.index(repr(way)) + 1 for name, way in ways.items()}
		for what in next(iter(ways.values())):
			if said := _difference({name: way[what] for name, way in ways.items()}):
				self.notes.append(f"Compare only within a group, as they differ in {what}: {said}.")
		for row in dict.fromkeys(row for record in records.values() for row in record.rows):
			held = ((n, r.rows[row].other_model) for n, r in records.items() if row in r.rows)
			if said := _difference({n: (m["name"], m["fingerprint"]) for n, m in held if m}):
				self.notes.append(f"The rows named {row!r} are different models: {said}.")
		self.verdicts = [
			f"{name}: {verdict(r)[0]} {standard_of(r).basis}" + " The data is synthetic." * r.data.synthetic
			for name, r in self.records.items()
		]

	def table(self) -> pd.DataFrame:
		parts = {
			name: summary_table(record).assign(shape=self.shapes[name], group=self.groups[name])
			for name, record in self.records.items()
		}
		table = pd.concat(parts, names=["machine"])
		return table.reindex(columns=[*dict.fromkeys([*MAIN_COLUMNS, *table])])


def _at(record: Record, shape: str) -> Record:
	rows = {
		name: replace(row, timings=[replace(t, position=0) for t in row.timings if t.shape_text == shape])
		for name, row in record.rows.items()
	}
	return replace(record, rows=rows)


def _conditions(name: str, record: Record, shape: str) -> dict[str, tuple[str, object]]:
	"""What two studies must share: each in words, and exactly. No file holds the user's code, so
	a function matches only itself."""
	data, task = record.data, record.task
	hashes = data.fingerprint, data.labels_fingerprint, data.calibration_fingerprint
	masks = [(one.batch_axis, one.masked) for one in data.layout]
	reference = record.custom_reference and (record.rows[REFERENCE].variant or name)
	return {
		"data": (
			f"{len(data.indices):,} {'labelled ' * bool(data.labels_fingerprint)}samples",
			(hashes, data.indices.tolist(), masks),
		),
		"task": (
			f"{task.name} with a budget of {task.budget:g}" if task else "none",
			task and (task.name, task.budget, task.outputs, task.threshold, name * task.is_function),
		),
		"reference": ("its own" if reference else "the source in fp32", reference),
		"timed shape": (shape or "none", shape),
		"release": (f"version {record.lowering} of the lowering", record.lowering),
	}


def _difference(found: dict[str, tuple[str, object]]) -> str:
	"""Empty if there is none. A hash tells apart what reads the same."""
	keys = {name: cache.fingerprint(repr(key)) for name, (_, key) in found.items()}
	count = len(set(keys.values()))
	hashed = len({words for words, _ in found.values()}) < count
	said = (f"{n} has {words}" + f" ({keys[n][:6]})" * hashed for n, (words, _) in found.items())
	return "; ".join(said) * (count > 1)
