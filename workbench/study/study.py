"""A study: a record of results, and the model and data that further work needs."""

from __future__ import annotations

import dataclasses
import warnings
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from workbench import analysis
from workbench.engines import Variant
from workbench.errors import Cancelled, StudyError
from workbench.evaluation.evaluation import Evaluation
from workbench.evaluation.task import Task
from workbench.evaluation.whole_data import Metric
from workbench.files import PathLike, user_path
from workbench.names import unused_name
from workbench.progress import Progress
from workbench.results import closeness, generations, storage, tables
from workbench.results.analyses import CANCELLED, MET, LayerSample, Search
from workbench.results.record import REFERENCE, Record
from workbench.results.shown import shown
from workbench.results.text import summary_text
from workbench.results.verdict import verdict

from . import generating, optimizing, slowness, tasks
from .exporting import handing_over
from .exporting.export import Export
from .job import Job
from .progress_bar import watch
from .rows import RowMaker, unfinished_row
from .setup import Setup, Variants
from .state import StudyState

if TYPE_CHECKING:
	from workbench.plots import StudyPlots

_NEW_TOKENS = 32


class Study:
	"""What `compare` returns. Wherever a method takes a variant, its name will do."""

	def __init__(self, record: Record, setup: Setup | None = None, evaluation: Evaluation | None = None):
		self._state = StudyState(record, setup, evaluation)

	@property
	def record(self) -> Record:
		return self._state.record

	# Results

	def table(self) -> pd.DataFrame:
		"""A row for each variant, the reference first."""
		return shown(tables.summary_table(self.record))

	def latency(self) -> pd.DataFrame:
		"""A row for each timed variant and shape."""
		return shown(tables.latency_table(self.record))

	def outputs(self, variant: str | Variant) -> dict[str, np.ndarray]:
		"""The measured samples' outputs in order, whole up to 64 MiB a variant."""
		row = self.record.measured_row(str(variant))
		layouts = {one.name: one for one in self.record.data.layout if one.is_output}
		found = {name: tensor.whole() for name, tensor in row.outputs.items()}
		for name in found.keys() & layouts.keys():
			if row.outputs[name].batched and found[name].dtype != object:
				found[name] = layouts[name].restore(found[name])
		return found

	def changes(self, variant: str | Variant) -> pd.DataFrame:
		"""Each answer that the variant changes, with `sample`, `before` and `after`."""
		return shown(*tables.changes_table(self.record, str(variant)))

	def layout(self) -> pd.DataFrame:
		"""How each input and output is cut into samples and masked, with the evidence."""
		return shown(tables.layout_table(self.record))

	@property
	def task(self) -> Task | None:
		"""What the variants were judged by; None if the study was saved with no task."""
		if (info := self.record.task) is None:
			return None
		evaluation = self._state.evaluation
		given = evaluation.task if evaluation else Task().replace(**info.options)
		output = given.output or (None if info.is_function else info.outputs[0])
		return given.replace(
			name=info.name,
			budget=info.budget,
			threshold=info.threshold,
			output=output,
			inferred=False,
		)

	def worst_samples(self, variant: str | Variant, count: int = 10) -> pd.DataFrame:
		return tables.worst_samples(self.record, str(variant), count)

	@property
	def sample_indices(self) -> np.ndarray:
		"""The position of each measured sample in the data that was given."""
		return self.record.data.indices.copy()

	@property
	def verdict(self) -> str:
		return " ".join(verdict(self.record))

	@property
	def notes(self) -> list[str]:
		return list(self.record.notes)

	@property
	def variants(self) -> list[Variant]:
		return self._state.variants

	@property
	def live(self) -> bool:
		"""Whether it has its model and data, as new rows and analyses need."""
		return self._state.evaluation is not None

	@property
	def plot(self) -> StudyPlots:
		from workbench.plots import StudyPlots

		if not self.live:
			return StudyPlots(self.record)
		return StudyPlots(self.record, self.layers, blame=self.blame, inspect=self.inspect, why_slow=self.why_slow)

	def assert_close(self, variant: str | Variant, rtol: float = 1e-3, atol: float = 1e-5) -> None:
		"""Raise AssertionError unless every value is within `atol + rtol * |reference|`."""
		row = self.record.row(str(variant))
		if not row.ok:
			raise AssertionError(f"{row.name} did not run: it is {row.status}. {row.note}")
		if closeness.holds_every_sample(self.record, row):
			found = closeness.find_mismatch(closeness.kept_outputs(self.record, row), rtol, atol)
		else:
			found = self._state.in_worker(tasks.mismatch, self._state.variant(row.name), rtol, atol)
		if found:
			raise AssertionError(f"{row.name} is not close to the reference. {found}")

	# More rows

	def add(self, variants: Variants, *, progress: bool | Progress = True) -> Study:
		"""Measure more variants. Finished rows are not run again, but all are timed anew."""
		with watch(progress) as watcher:
			return self._job(variants, watcher).result()

	def start(self, variants: Variants) -> Job[Study]:
		"""`add` without blocking."""
		return self._job(variants, None)

	def cancel(self) -> None:
		"""From another thread, stop whatever this study is running."""
		self._state.cancel()

	# Analyses

	def layers(
		self, variant: str | Variant, by: str | None = None, *, progress: bool | Progress = True
	) -> pd.DataFrame:
		"""Each node's error and range, in graph order. `by="module"` groups the rows."""
		if by not in (None, "node", "module"):
			raise StudyError(f"by is {by!r}, but must be 'node' or 'module'.")
		name = self.record.measured_row(str(variant)).name
		if name not in self.record.layers:
			found = self._state.in_worker(analysis.analyse_layers, self._state.variant(name), progress=progress)
			self.record.layers = self.record.layers | {name: found}
		found = self.record.layers[name]
		table = analysis.group_by_module(found.table) if by == "module" else found.table
		return shown(table, found.notes)

	def blame(self, variant: str | Variant, *, progress: bool | Progress = True) -> pd.DataFrame:
		"""The causes of a variant's error, ranked by the harm that each does alone."""
		name = self.record.measured_row(str(variant)).name
		if name not in self.record.blame:
			found = self._state.in_worker(analysis.find_blame, self._state.variant(name), progress=progress)
			self.record.blame = self.record.blame | {name: found}
		causes = self.record.blame[name]
		return shown(causes, causes.attrs.get("notes", ()))

	def inspect(self, variant: str | Variant, node: str, *, progress: bool | Progress = True) -> LayerSample:
		"""One node's output beside its exact values, with a histogram."""
		name = self.record.measured_row(str(variant)).name
		known = self.record.layer_samples.get(name, {})
		if node not in known:
			chosen = self._state.variant(name)
			found = self._state.in_worker(analysis.inspect_layer, chosen, node, progress=progress)
			self.record.layer_samples = self.record.layer_samples | {name: known | {node: found}}
		return self.record.layer_samples[name][node]

	def why_slow(
		self,
		variant: str | Variant,
		against: str | Variant | None = None,
		*,
		batch: int | None = None,
		progress: bool | Progress = True,
	) -> pd.DataFrame:
		"""The measured causes of a variant's extra time, the largest first.

		By default it is held against the fastest other row of its back end, at the first timed
		shape. `nodes` are the products to keep in the other row's precision to undo a cause.
		"""
		record = self.record
		row = record.measured_row(str(variant))
		causes = record.slowness.get(row.name)
		other = None if against is None else record.measured_row(str(against))
		if causes is None or not slowness.were_found_for(causes, other, batch):
			timings = slowness.paired_timings(record, row, other, batch)
			with self._state.work() as pool, watch(progress) as report:
				causes = slowness.find_causes(
					self._state.live(),
					timings,
					partial(self._state.own_variant, work="why_slow"),
					pool,
					report,
				)
			record.slowness = record.slowness | {row.name: causes}
		return shown(causes, causes.attrs["notes"])

	def generate(
		self,
		variant: str | Variant,
		prompts: Any = None,
		max_new_tokens: int = _NEW_TOKENS,
		*,
		tokenizer: Any = None,
		progress: bool | Progress = True,
	) -> pd.DataFrame:
		"""The greedy text of the reference and of a variant for each prompt.

		A prompt is text or token ids; for a speech model it is a waveform, a .wav file or
		features. Left out, the prompts come from the data. `first_difference` counts the new
		tokens that the two share, and is missing where they share all.
		"""
		name = self.record.measured_row(str(variant)).name
		length, found = generating.checked_length(max_new_tokens), self.record.generations.get(name)
		as_saved = found and prompts is None and length in (_NEW_TOKENS, found.max_new_tokens)
		if found is None or self.live or not as_saved:
			with self._state.work() as pool, watch(progress) as report:
				found = generating.generate(self._state, name, prompts, length, tokenizer, pool, report)
			self.record.generations = self.record.generations | {name: found}
		notes = [generations.conclusion(found, name), *found.notes]
		return shown(generations.generation_table(found, name), notes)

	def tune(
		self,
		variant: str | Variant,
		max_error: float | None = None,
		*,
		max_harm: float | None = None,
		max_accuracy_drop: float | None = None,
		metric: Metric | str | None = None,
		time_limit: float | None = 180.0,
		name: str | None = None,
		progress: bool | Progress = True,
	) -> Variant:
		"""Find the plan that meets a budget with the most work in low precision, and add its row.

		The budget is `max_harm`, or `max_error` (on `rel_error`, or on `metric(output, reference)`
		if given), or `max_accuracy_drop`. The row's note says how the search ended: met, cannot be
		met, out of time, or cancelled. An interrupt or `cancel()` returns the best plan so far.
		"""
		start = self._state.own_variant(self.record.measured_row(str(variant)).name, "tune")
		budget = analysis.Budget(max_error, max_accuracy_drop, metric, max_harm)
		if name in self.record.rows:
			raise StudyError(f"This study already has a row {name!r}. Choose another name.")
		updates: list[Search] = []
		task = partial(analysis.search_plan, budget=budget, time_limit=time_limit)
		try:
			search = self._state.in_worker(task, start, progress=progress, on_update=updates.append)
		except (Cancelled, KeyboardInterrupt):
			if not updates:
				raise
			note = "The search was cancelled. This is its best plan; study.add(variant) measures it."
			stopped = dataclasses.replace(updates[-1], outcome=CANCELLED, notes=[note])
			name = name or unused_name(f"{start.name} unfinished", self.record.rows)
			tuned = self._keep_search(stopped, start, name)
			self._state.publish(unfinished_row(tuned, CANCELLED, note))
			return tuned
		tuned = self._keep_search(search, start, name)
		self.add(tuned, progress=progress)
		row = self.record.rows[tuned.name]
		self._state.publish(dataclasses.replace(row, notes=[*search.notes, *row.notes]))
		if search.outcome != MET:
			warnings.warn(search.notes[0], stacklevel=2)
		return tuned

	def optimize(
		self,
		*,
		max_harm: float | None = None,
		max_error: float | None = None,
		time_limit: float | None = 180.0,
		variants: Variants | None = None,
		progress: bool | Progress = True,
	) -> Variant:
		"""Find the fastest real engine within a budget at the first timed shape, and add its row.

		The budget is `max_harm` (by default the task's) or `max_error`. The search starts from the
		study's rows and this machine's back ends, or else from `variants`, and also mixes formats
		layer by layer. `candidates()` explains the choice. An interrupt or `cancel()` returns the
		best engine so far. If none is within the budget, it raises.
		"""
		optimizing.require_timing(self._state)
		task = self.record.measured_row(REFERENCE).scores.task
		if max_harm is not None and max_error is not None:
			raise StudyError("optimize takes one budget: max_harm or max_error.")
		if max_harm is None and max_error is None and task:
			max_harm = task.budget
		budget = analysis.Budget(max_error, max_harm=max_harm)
		with watch(progress) as report:
			best, found = optimizing.find_fastest(self._state, budget, time_limit, variants, report)
		self.record.optimizations = [*self.record.optimizations, found]
		if best is None:
			raise StudyError(found.notes[0])
		if best.name in self.record.rows and self.record.rows[best.name].ok:
			return best
		if found.outcome == CANCELLED:
			note = "The search was cancelled. It had led so far; study.add(variant) measures it."
			self._state.remember(best)
			self._state.publish(unfinished_row(best, CANCELLED, note))
		else:
			self.add(best, progress=progress)
		return best

	def candidates(self) -> pd.DataFrame:
		"""Each engine that the last `optimize` tried, the fastest first, and why one was chosen."""
		if not self.record.optimizations:
			raise StudyError("This study has not been optimized. Call study.optimize() first.")
		last = self.record.optimizations[-1]
		return shown(tables.candidates_table(last), last.notes)

	# Files

	def export(self, variant: str | Variant, path: PathLike, *, progress: bool | Progress = True) -> Path:
		"""Write the typed graph (.onnx), the engine (.engine) or the bare TensorRT plan (.plan).

		The file is loaded again and run. A warning says so if it does not give its row's error.
		"""
		setup, evaluation = self._state.live()
		file = handing_over.checked_target(path, self._state.models)
		chosen = self._state.own_variant(variant, "export")
		rows = (row for row in self.record.rows.values() if row.ok and row.variant)
		row = next((row for row in rows if self._state.variant(row.name) == chosen), None)
		scores, effective = (row.scores, row.effective) if row else (None, "")
		export = Export(evaluation, chosen, file, scores, effective, {})
		with self._state.work() as pool, watch(progress) as report:
			RowMaker(setup, evaluation, pool).ensure_expected(report)
			said = handing_over.write(export, pool, report)
		if said:
			warnings.warn(f"{file.name}: {' '.join(said)}", stacklevel=2)
		return file

	def save(self, path: PathLike) -> Path:
		"""Write one file that `load_study` opens on any machine."""
		return storage.save_record(self.record, path)

	def report(self, path: PathLike) -> Path:
		"""Write one HTML file that works offline."""
		from workbench.plots import write_report

		write_report(self.record, path)
		return user_path(path)

	def __repr__(self) -> str:
		return summary_text(self.record)

	def _repr_mimebundle_(self, **options: Any) -> Any:
		from workbench.plots import summary_bundle

		return summary_bundle(self.record)

	def _keep_search(self, search: Search, start: Variant, name: str | None) -> Variant:
		found = Variant.from_dict(search.variant)
		name = name or unused_name(f"{start.name} tuned", self.record.rows)
		tuned = found.replace(name=name, **start.own_code)
		search.variant = tuned.to_dict()
		self._state.remember(tuned)
		self.record.searches = self.record.searches | {name: search}
		return tuned

	def _job(self, variants: Variants, watcher: Progress | None) -> Job[Study]:
		new = self._state.checked(variants)
		names = [REFERENCE, *self.record.rows, *(variant.name for variant in new)]
		return Job(self, names, partial(self._state.measure, new), watcher)
