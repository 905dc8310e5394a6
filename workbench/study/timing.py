"""Timing a study's rows in turns, across workers, in groups that fit memory."""

import dataclasses
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from workbench import engines
from workbench.engines import Variant
from workbench.errors import Cancelled, DataError, WorkbenchError
from workbench.evaluation.evaluation import Evaluation
from workbench.models import Arrays
from workbench.progress import Progress
from workbench.results.record import REFERENCE, Row
from workbench.timing.rounds import Timing, speedup, time_in_turns

from . import tasks
from .setup import Setup
from .workers import WorkerPool

# Transfers are not ranked between variants, so they get a smaller share of the time.
_END_TO_END_SHARE = 0.2


class _Broke(Exception):
	def __init__(self, name: str, reason: str) -> None:
		self.name, self.reason = name, reason


class Timekeeper:
	def __init__(
		self,
		setup: Setup,
		evaluation: Evaluation,
		pool: WorkerPool,
		variants: Mapping[str, Variant],
		progress: Callable[[str], Progress],
	) -> None:
		self._setup, self._evaluation, self._pool = setup, evaluation, pool
		self._variants, self._progress = variants, progress
		self._environments = {n: engines.worker_environment(v) for n, v in variants.items()}

	def time(self, rows: Mapping[str, Row], publish: Callable[[Row], None]) -> None:
		"""Time every row anew. The reference joins each group, so that speed-ups are paired."""
		waiting = {name: row for name, row in rows.items() if row.ok and row.timed}
		reference = {REFERENCE: waiting.pop(REFERENCE)} if REFERENCE in waiting else {}
		while waiting:
			try:
				group = self._open_group(reference, waiting)
				timed = self._time_group(group)
			except _Broke as broke:
				row = waiting.pop(broke.name, None) or reference.pop(broke.name)
				note = f"It has no latency, as timing it failed. {broke.reason}"
				publish(dataclasses.replace(row, timings=[], timing_notes=[note]))
				continue
			for row in timed:
				publish(row)
				if waiting.pop(row.name, None) and waiting.keys() - group.keys():
					self._pool.call(self._environments[row.name], tasks.close_engines, [row.name])

	def _open_group(self, reference: dict[str, Row], waiting: dict[str, Row]) -> dict[str, Row]:
		group = {}
		for name, row in (reference | waiting).items():
			arguments = (self._evaluation, self._variants[name], name == REFERENCE)
			room = self._call(name, tasks.open_engine, *arguments, progress=self._progress(name))
			group[name] = row
			if not room and name != REFERENCE:
				break
		return group

	def _time_group(self, group: dict[str, Row]) -> list[Row]:
		rows = {n: dataclasses.replace(r, timings=[], timing_notes=[]) for n, r in group.items()}
		for position, feeds in enumerate(self._setup.timed_feeds):
			ready = [row for row in rows.values() if self._set_timer(row, feeds)]
			timings = self._time_shape(ready, position)
			for name, timing in timings.items():
				timing.position = position
				timing.shapes = {key: list(array.shape) for key, array in feeds.items()}
				timing.batch = self._batch_of(feeds)
				if REFERENCE in timings:
					timing.speedup = list(speedup(timing, timings[REFERENCE]))
				rows[name].timings.append(timing)
		return list(rows.values())

	def _set_timer(self, row: Row, feeds: Arrays) -> bool:
		self._progress(row.name)("warming up", None)
		try:
			self._call(row.name, tasks.set_timer, row.name, feeds)
		except _Broke as broke:
			if not isinstance(broke.__cause__, DataError):
				raise
			row.timing_notes.append(f"One shape was not timed. {broke.reason}")
			return False
		return True

	def _time_shape(self, rows: list[Row], position: int) -> dict[str, Timing]:
		launch_bound: dict[str, list[bool]] = {row.name: [] for row in rows}

		def device_times(name: str, count: int) -> list[float]:
			times, waited = self._call(name, tasks.device_times, name, count)
			launch_bound[name].append(waited)
			return times

		def report(stage: str, fraction: float | None) -> None:
			for row in rows:
				share = (position + (fraction or 0)) / len(self._setup.timed_feeds)
				self._progress(row.name)(stage, share)

		schedule = self._setup.schedule
		clocks = {row.name: partial(device_times, row.name) for row in rows}
		timings = time_in_turns(clocks, schedule, report)
		for name, waits in launch_bound.items():
			timings[name].launch_bound = 2 * sum(waits) > len(waits)
		with_transfers = {
			row.name: partial(self._call, row.name, tasks.end_to_end_times, row.name)
			for row in rows
			if row.device != "cpu"
		}
		brief = dataclasses.replace(schedule, time_budget=schedule.time_budget * _END_TO_END_SHARE)
		for name, timing in time_in_turns(with_transfers, brief).items():
			timings[name].end_to_end_ms = timing.device_ms
		return timings

	def _batch_of(self, feeds: Arrays) -> int:
		axes = self._evaluation.layout.batched.items()
		return next((feeds[name].shape[axis] for name, axis in axes), 1)

	def _call(self, name: str, function: Callable[..., Any], *args: Any, **callbacks: Any) -> Any:
		try:
			return self._pool.call(self._environments[name], function, *args, **callbacks)
		except Cancelled:
			raise
		except WorkbenchError as error:
			raise _Broke(name, str(error)) from error
