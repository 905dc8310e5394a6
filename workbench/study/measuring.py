"""The course of a study: the reference, each variant's errors, then everyone's latency."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial

from workbench import engines
from workbench.engines import Variant
from workbench.errors import Cancelled, EngineError, StudyError
from workbench.evaluation.evaluation import Evaluation
from workbench.progress import Progress
from workbench.results.analyses import CANCELLED
from workbench.results.record import REFERENCE, Record, Row
from workbench.results.tensors import move_to_disk

from . import tasks
from .prebuilding import Builders
from .rows import RowMaker, unfinished_row
from .setup import Setup
from .timing import Timekeeper
from .workers import WorkerPool


class Measurement:
	def __init__(
		self,
		setup: Setup,
		evaluation: Evaluation,
		pool: WorkerPool,
		reporter: Callable[[str], Progress],
		publish: Callable[[Row], None],
	) -> None:
		self._setup, self._evaluation, self._pool = setup, evaluation, pool
		self._reporter, self._publish = reporter, publish

	def run(self, record: Record, wanted: Sequence[Variant], all_rows: Mapping[str, Variant]) -> None:
		"""Give each wanted variant a row, unless it has a good one already."""
		missing = [one for one in wanted if not _is_ok(record, one.name)]
		reference = self._setup.reference
		everyone = {REFERENCE: reference} if isinstance(reference, Variant) else {}
		everyone |= all_rows
		order = list(dict.fromkeys([REFERENCE, *record.rows, *(one.name for one in missing)]))

		def publish(row: Row) -> None:
			"""Rows finish in any order, and stand in the order that they were asked for."""
			self._publish(row)
			rows = record.rows
			record.rows = {name: rows[name] for name in order if name in rows} | rows

		try:
			self._start_workers(everyone)
			self._measure_errors(record, missing, publish)
			if self._setup.timed_feeds:
				timer = Timekeeper(self._setup, self._evaluation, self._pool, everyone, self._reporter)
				timer.time(record.rows, self._publish)
		except (Cancelled, KeyboardInterrupt) as stop:
			if REFERENCE not in record.rows:
				publish(Row(REFERENCE, None, CANCELLED))
			for variant in missing:
				publish(unfinished_row(variant, CANCELLED))
			if isinstance(stop, KeyboardInterrupt):
				stop.add_note("The workers have stopped. A second run reuses the finished rows.")
				raise

	def _start_workers(self, variants: Mapping[str, Variant]) -> None:
		"""Timing will need them whatever is cached, so let them load side by side."""
		for variant in variants.values() if self._setup.timed_feeds else ():
			if not engines.why_unavailable(variant, self._evaluation.model):
				self._pool.worker(engines.worker_environment(variant))

	def _measure_errors(self, record: Record, missing: list[Variant], publish: Callable[[Row], None]) -> None:
		"""Variants leave `missing` as they get their rows. No extra worker outlives this."""
		maker, feeds = RowMaker(self._setup, self._evaluation, self._pool), self._setup.timed_feeds
		with Builders(self._evaluation, missing, self._pool, self._reporter, feeds) as builders:
			builders.calibrate()
			if not _is_ok(record, REFERENCE):
				row = _in_room(builders, partial(maker.reference_row, self._reporter(REFERENCE)))
				self._finish(row, publish)
				record.notes = [*record.notes, *(record.task.notes if record.task else ())]
			while missing:
				variant = builders.next_of(missing)
				report, failure = self._reporter(variant.name), builders.failures.get(variant.name)
				row = _in_room(builders, partial(maker.row, variant, report, failure))
				missing.remove(variant)
				self._finish(row, publish)
				if builders.busy and row.ok and row.device != "cpu" and feeds:
					self._prepare_timers(variant)

	def _finish(self, row: Row, publish: Callable[[Row], None]) -> None:
		move_to_disk(row.outputs.values())
		publish(row)
		awaits_timing = row.timed and self._setup.timed_feeds
		self._reporter(row.name)("measured" if awaits_timing else "done", 1.0)

	def _prepare_timers(self, variant: Variant) -> None:
		"""Timing would begin with this, and there is time for it while others build."""
		environment, feeds = engines.worker_environment(variant), self._setup.timed_feeds
		with suppress(EngineError):  # timing will meet the same fault, and report it
			self._pool.call(environment, tasks.prepare_timers, variant.name, feeds)


def _in_room(builders: Builders, make_row: Callable[[], Row]) -> Row:
	"""A row must not fail for want of the memory that extra workers hold."""
	try:
		row = make_row()
	except StudyError as error:  # the reference has failed
		if not builders.give_way(str(error)):
			raise
		return make_row()
	return make_row() if row.status == "failed" and builders.give_way(row.note) else row


def _is_ok(record: Record, name: str) -> bool:
	return name in record.rows and record.rows[name].ok
