"""The course of a study: the reference, each variant's errors, then everyone's latency."""

from collections.abc import Callable, Mapping, Sequence

from workbench import engines
from workbench.engines import Variant
from workbench.errors import Cancelled
from workbench.evaluation.evaluation import Evaluation
from workbench.progress import Progress
from workbench.results.analyses import CANCELLED
from workbench.results.record import REFERENCE, Record, Row
from workbench.results.tensors import move_to_disk
from workbench.study.rows import RowMaker, unfinished_row
from workbench.study.setup import Setup
from workbench.study.timing import Timekeeper
from workbench.study.workers import WorkerPool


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

    def run(
        self, record: Record, wanted: Sequence[Variant], all_rows: Mapping[str, Variant]
    ) -> None:
        """Give each wanted variant a row, unless it has a good one already."""
        missing = [one for one in wanted if not _is_ok(record, one.name)]
        reference = self._setup.reference
        everyone = {REFERENCE: reference} if isinstance(reference, Variant) else {}
        everyone |= all_rows
        try:
            self._start_workers(everyone)
            self._measure_errors(record, missing)
            if self._setup.timed_feeds:
                timer = Timekeeper(
                    self._setup, self._evaluation, self._pool, everyone, self._reporter
                )
                timer.time(record.rows, self._publish)
        except (Cancelled, KeyboardInterrupt) as stop:
            if REFERENCE not in record.rows:
                self._publish(Row(REFERENCE, None, CANCELLED))
            for variant in missing:
                self._publish(unfinished_row(variant, CANCELLED))
            if isinstance(stop, KeyboardInterrupt):
                stop.add_note("The workers have stopped. A second run reuses the finished rows.")
                raise

    def _start_workers(self, variants: Mapping[str, Variant]) -> None:
        """Timing will need them whatever is cached, so let them load side by side."""
        for variant in variants.values() if self._setup.timed_feeds else ():
            if not engines.why_unavailable(variant, self._evaluation.model):
                self._pool.worker(engines.worker_environment(variant))

    def _measure_errors(self, record: Record, missing: list[Variant]) -> None:
        """Variants leave `missing` as they get their rows."""
        maker = RowMaker(self._setup, self._evaluation, self._pool)
        if not _is_ok(record, REFERENCE):
            self._finish(maker.reference_row(self._reporter(REFERENCE)))
            record.notes = [*record.notes, *(record.task.notes if record.task else ())]
        while missing:
            row = maker.row(missing[0], self._reporter(missing[0].name))
            del missing[0]
            self._finish(row)

    def _finish(self, row: Row) -> None:
        move_to_disk(row.outputs.values())
        self._publish(row)
        awaits_timing = row.timed and self._setup.timed_feeds
        self._reporter(row.name)("measured" if awaits_timing else "done", 1.0)


def _is_ok(record: Record, name: str) -> bool:
    return name in record.rows and record.rows[name].ok
