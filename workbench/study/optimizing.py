"""Running `optimize`: its measurements in workers, its time limit, and what it leaves behind."""

import dataclasses
import math
import threading
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from workbench import analysis, engines
from workbench.analysis.budget import Budget, checked_time_limit
from workbench.analysis.optimizing.contender import Contender
from workbench.analysis.optimizing.explaining import Explanation
from workbench.analysis.optimizing.layer_times import LayerTimes, time_groups
from workbench.analysis.optimizing.search import CAREFUL, GLANCE, Optimizer
from workbench.analysis.optimizing.uniform import Waves, settings, usual_waves
from workbench.engines import Variant
from workbench.errors import Cancelled, StudyError, UnavailableError, WorkbenchError
from workbench.names import unused_name
from workbench.progress import Progress
from workbench.results.analyses import CANCELLED, MET, OUT_OF_TIME, Optimization, Search
from workbench.results.record import REFERENCE, Row
from workbench.timing.rounds import Schedule

from . import tasks
from .prebuilding import build_ahead
from .rows import RowMaker
from .setup import Variants, checked_variants
from .state import StudyState
from .timing import Timekeeper
from .workers import WorkerPool

_A_GLANCE = Schedule(warmup=2, runs=5)
#: A close call is timed this many times as long.
_CARE = 4
#: From these ratios, a change in an engine's time and a late end are worth a note.
_SHIFTED, _OVERRUN = 1.3, 1.2


def require_timing(state: StudyState) -> None:
	if not state.live()[0].timed_feeds:
		raise StudyError(
			"Optimizing goes by measured times, and this study takes none: it was opened from a "
			"file, or made without latency. Run wb.compare again, with latency."
		)


def find_fastest(
	state: StudyState,
	budget: Budget,
	time_limit: float | None,
	variants: Variants | None,
	progress: Progress,
) -> tuple[Variant | None, Optimization]:
	"""The choice has the name of the row that it is, or that it will be."""
	evaluation = state.live()[1]
	seconds = checked_time_limit(time_limit)
	waves, slow_to_build = _waves(state, variants)
	graph, ending = evaluation.model.graph(), MET
	with state.work() as pool:
		instruments = _InWorkers(state, pool, budget, seconds, progress)
		instruments.check_the_budget()
		search = Optimizer(instruments, graph, list(state.record.rows))
		try:
			search.run(waves, slow_to_build)
			ending = MET if instruments.seconds_left() > 0 else OUT_OF_TIME
		except (Cancelled, KeyboardInterrupt):
			if search.best is None and not instruments.expired:
				raise
			ending = OUT_OF_TIME if instruments.expired else CANCELLED
		finally:
			instruments.stop_the_clock()
	if best := search.best:
		best.variant = _as_a_row(state, best, search.contenders)
	assert state.record.task is not None
	synthetic = evaluation.samples.synthetic
	explanation = Explanation(search, graph, budget, state.record.task, synthetic, ending)
	caveats = [*instruments.caveats, *_on_the_load(state, search.contenders)]
	if (taken := seconds - instruments.seconds_left()) > _OVERRUN * seconds:
		caveats.append(f"It took {taken:.0f} s, as no search stops before an engine is confirmed.")
	return best.variant if best else None, explanation.optimization(caveats)


def _on_the_load(state: StudyState, contenders: list[Contender]) -> list[str]:
	"""Where the search and the study disagree on the time of one engine."""
	for one in contenders:
		row = state.record.rows.get(one.name)
		if row and row.timing and one.timing:
			times = one.ms, row.timing.median.middle
			if max(times) > _SHIFTED * min(times):
				return [
					f"The search timed `{one.name}` at {times[0]:.3g} ms, and the study at "
					f"{times[1]:.3g} ms. The machine's load has changed, so take the ratios as "
					"rough, or search again when it is quiet."
				]
	return []


def _waves(state: StudyState, variants: Variants | None) -> tuple[Waves, list[Variant]]:
	model = state.live()[0].model
	if variants is None:
		own = (row for row in state.record.measured if row.timed and not row.other_model)
		rows = [state.variant(row.name) for row in own]
		(first, *later), slow_to_build = usual_waves(model)
		return [[*rows, *first], *later], slow_to_build
	given = checked_variants(model, variants)
	for variant in given:
		state.own_variant(variant, "optimize")
		if not engines.BACKENDS[variant.backend].timed:
			raise StudyError(f"{variant.name} is simulated, so it has no speed. Name variants of real back ends.")
		if reason := engines.why_unavailable(variant, model):
			raise UnavailableError(f"{variant.name} cannot run here. {reason}")
	return [given], []


def _as_a_row(state: StudyState, best: Contender, contenders: list[Contender]) -> Variant:
	for variant in state.variants:
		if settings(variant) == settings(best.variant):
			return variant
	taken = [*state.record.rows, *(one.name for one in contenders if one is not best)]
	return best.variant.replace(name=unused_name(best.name, taken))


class _InWorkers:
	"""The search's `Instruments`. Engines stay open in the workers, under their names."""

	def __init__(
		self,
		state: StudyState,
		pool: WorkerPool,
		budget: Budget,
		seconds: float,
		progress: Progress,
	) -> None:
		self._state, self._pool, self._budget, self._progress = state, pool, budget, progress
		setup = state.live()[0]
		self._setup = dataclasses.replace(setup, timed_feeds=setup.timed_feeds[:1])
		self._start, self._seconds = time.monotonic(), seconds
		self._alarm: threading.Timer | None = None
		self._answer: Contender | None = None
		self.expired = False
		self.caveats: list[str] = []

	# The clock

	def seconds_left(self) -> float:
		return self._seconds - (time.monotonic() - self._start)

	def found_an_answer(self, answer: Contender) -> None:
		"""A build cannot be asked to hurry, so the time limit stops the workers as Cancel does."""
		self._answer = answer
		if self.seconds_left() <= 0:
			self._expire()
		elif self._alarm is None and self._seconds < threading.TIMEOUT_MAX:
			self._alarm = threading.Timer(self.seconds_left(), self._expire)
			self._alarm.daemon = True
			self._alarm.start()

	def stop_the_clock(self) -> None:
		if self._alarm:
			self._alarm.cancel()

	def _expire(self) -> None:
		"""If the answer has failed since, the search goes on to the next."""
		if self._answer and self._answer.standing:
			self.expired |= not self._pool.cancelled.is_set()
			self._pool.cancelled.set()

	# Measurements

	def check_the_budget(self) -> None:
		"""One that the task cannot take is the caller's mistake, and no engine's failure."""
		variant = engines.reference_variant(self._setup.model)
		self._ensure_expected(variant)
		self._call(variant, tasks.check_task, self._budget)

	def build(self, contenders: Sequence[Contender]) -> None:
		variants = [one.variant for one in contenders]
		evaluation, feeds = self._state.evaluation_for(variants), self._setup.timed_feeds
		failures = build_ahead(evaluation, variants, self._pool, self._report, feeds)
		for one in contenders:
			try:
				if one.name in failures:
					raise failures[one.name]
				one.effective = self._call(one.variant, tasks.effective_precision, one.variant)
			except Cancelled:
				raise
			except WorkbenchError as error:
				one.failure = str(error)

	def time(self, contenders: Sequence[Contender], effort: int) -> None:
		running = {one.name: one for one in contenders if not one.failure}
		seconds = self._setup.schedule.time_budget * (_CARE if effort == CAREFUL else 1)
		schedule = _A_GLANCE if effort == GLANCE else Schedule(time_budget=seconds)
		variants = {name: one.variant for name, one in running.items()}
		keeper = Timekeeper(
			dataclasses.replace(self._setup, schedule=schedule),
			self._state.evaluation_for(list(variants.values())),
			self._pool,
			variants,
			lambda name: self._reporter(f"{len(running)} engines" if len(running) > 1 else name),
		)

		def take(row: Row) -> None:
			if row.timing:
				running[row.name].timing = row.timing
			else:
				running[row.name].failure = " ".join(row.timing_notes)

		# Transfers are timed only for a row that is on a GPU, and they decide nothing here.
		keeper.time({name: Row(name, None, device="cpu", timed=True) for name in running}, take)

	def close(self, contenders: Sequence[Contender]) -> None:
		self._pool.call_each(partial(tasks.close_engines, [one.name for one in contenders]))

	def time_groups(self, variants: Sequence[Variant]) -> list[LayerTimes]:
		try:
			return self._call(variants[-1], time_groups, variants, self._setup.timed_feeds[0])
		except Cancelled:
			raise
		except WorkbenchError as error:
			names = ", ".join(f"`{variant.name}`" for variant in variants[1:])
			self.caveats.append(f"No mix of {names} was tried, as timing its layers failed. {error}")
			return []

	def confirm(self, contender: Contender) -> None:
		variant = contender.variant
		self._ensure_expected(variant)
		try:
			contender.check, caveats = self._call(variant, tasks.check_budget, variant, self._budget)
		except Cancelled:
			raise
		except WorkbenchError as error:
			contender.failure = str(error)
		else:
			self.caveats = list(dict.fromkeys([*self.caveats, *caveats]))

	def tune(self, variant: Variant, seconds: float) -> Search | None:
		task = partial(analysis.search_plan, time_limit=seconds if seconds < math.inf else None)
		self._ensure_expected(variant)
		try:
			return self._call(variant, task, variant, self._budget)
		except Cancelled:
			raise
		except WorkbenchError as error:
			self.caveats.append(f"`{variant.name}` could not be tuned. {error}")
			return None

	def _ensure_expected(self, variant: Variant) -> None:
		maker = RowMaker(self._setup, self._state.evaluation_for([variant]), self._pool)
		maker.ensure_expected(self._reporter(REFERENCE))

	def _call(self, variant: Variant, task: Callable[..., Any], *arguments: Any) -> Any:
		return self._pool.call(
			engines.worker_environment(variant),
			task,
			self._state.evaluation_for([variant]),
			*arguments,
			progress=self._reporter(variant.name),
		)

	def _reporter(self, name: str) -> Progress:
		return lambda stage, fraction: self._report(f"{name}: {stage}", fraction)

	def _report(self, stage: str, _: float | None) -> None:
		"""How much is left to try is not known, so the bar shows the share of the time limit."""
		used = min((time.monotonic() - self._start) / self._seconds, 1)
		self._progress(stage, used or None)
