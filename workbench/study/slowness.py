"""Choosing the two rows and the shape for `why_slow`, and timing their layers in workers."""

from collections.abc import Callable

import pandas as pd

from workbench import analysis, engines
from workbench.analysis.profiling import time_layers
from workbench.engines import Variant
from workbench.errors import StudyError
from workbench.evaluation.evaluation import Evaluation
from workbench.progress import Progress
from workbench.results.record import Record, Row
from workbench.timing.rounds import Timing, differs, is_known, speedup

from .setup import Setup
from .workers import Environment, WorkerPool


def were_found_for(causes: pd.DataFrame, other: Row | None, batch: int | None) -> bool:
	"""What the caller leaves open matches anything."""
	same_rival = other is None or other.name == causes.attrs["against"]
	return same_rival and batch in (None, causes.attrs["batch"])


def paired_timings(record: Record, row: Row, other: Row | None, batch: int | None) -> dict[str, Timing]:
	ours = _timing(row, batch)
	other = other or _rival(record, row)
	if other is row:
		raise StudyError(f"{row.name} cannot be held against itself.")
	return {row.name: ours, other.name: _timing(other, batch)}


def _rival(record: Record, row: Row) -> Row:
	"""The fastest other row on the same back end and device; if possible, in the same process."""
	rivals = [
		other
		for other in record.rows.values()
		if other is not row
		and other.timing
		and not other.other_model
		and (other.backend, other.device) == (row.backend, row.device)
	]
	if not rivals:
		raise StudyError(
			f"No other row was timed on {row.backend}, so there is nothing to hold {row.name} "
			"against. Add one in another precision."
		)
	beside = [other for other in rivals if _environment(other) == _environment(row)]
	return min(beside or rivals, key=lambda other: other.timings[0].median.middle)


def _environment(row: Row) -> Environment:
	assert row.variant is not None
	return engines.worker_environment(Variant.from_dict(row.variant))


def _timing(row: Row, batch: int | None) -> Timing:
	if not row.timings or not engines.BACKENDS[row.backend].has_graph:
		raise StudyError(f"{row.name} has no timed layers. Only trt and ort rows do, in a study with latency.")
	found = [timing for timing in row.timings if batch in (None, timing.batch)]
	if not found:
		sizes = sorted({timing.batch for timing in row.timings})
		raise StudyError(f"{row.name} was timed at the batch sizes {sizes}, and not at {batch}.")
	return found[0]


def find_causes(
	live: tuple[Setup, Evaluation],
	timings: dict[str, Timing],
	variant_of: Callable[[str], Variant],
	pool: WorkerPool,
	progress: Progress,
) -> pd.DataFrame:
	"""`timings` are those of the slow row, and of the one that it is held against."""
	(setup, evaluation), (ours, theirs) = live, timings.values()
	if not setup.timed_feeds or ours.shapes != theirs.shapes:
		raise StudyError(f"{' and '.join(timings)} were not timed here at one shape. Run wb.compare with both.")
	variants = [variant_of(name).replace(name=name) for name in timings]
	first, second = map(engines.worker_environment, variants)
	feeds, sides = setup.timed_feeds[ours.position], []
	for group in [variants] if first == second else [variants[:1], variants[1:]]:
		environment = engines.worker_environment(group[0])
		if engines.BACKENDS[group[0].backend].traces_kernels:  # which could slow later timings
			pool.worker(environment).reusable = False
		sides += pool.call(environment, time_layers, evaluation, group, feeds, progress=progress)
	causes = pool.call(first, analysis.explain_slowness, evaluation, *sides, ours.batch)
	if first != second:
		causes.attrs["notes"].append(
			"The engines were profiled one after the other, as true fp32 needs a process with "
			"TF32 off, so a busy moment may have hit one."
		)
	ratio = speedup(theirs, ours)
	shown = is_known(ratio, ours, theirs) and differs(ratio)
	slower = shown and ratio.middle > 1 and causes.attrs["difference_ms"] > 0
	causes.attrs |= {"batch": ours.batch, "slower": bool(slower)}
	if not slower:
		causes.attrs["notes"].insert(0, f"{variants[0].name} is not shown to be slower.")
	return causes
