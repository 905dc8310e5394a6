"""What a study asks of a worker: build a variant, measure it, and time it."""

import gc
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from workbench import analysis
from workbench.analysis.confirming import confirm, notes_on_the_task
from workbench.data import Profile
from workbench.engines import BACKENDS, Engine, Timer, Variant, plan_for
from workbench.errors import DataError, EngineError
from workbench.evaluation.evaluation import Evaluation, is_lossy, runner
from workbench.evaluation.holdout import Holdout
from workbench.evaluation.pair import Pair
from workbench.models import Arrays, available_memory
from workbench.precision import FORMATS
from workbench.progress import Progress, ignore
from workbench.results import closeness, storage
from workbench.results.analyses import Check
from workbench.results.record import Row
from workbench.results.tensors import KEPT_INPUT_BYTES, Keeper, move_to_disk
from workbench.results.worst import WorstKeeper

from . import build_times

KEPT_OUTPUT_BYTES = 64 * 2**20

# Engines wait here between measuring and timing. Any of them can be built again.
Kept = TypeVar("Kept")


class _Held(dict[str, Kept]):
	def __missing__(self, key: str) -> Kept:
		# The pool replaces a worker that dies between two calls.
		raise EngineError("The worker process that held its engine crashed or was killed.")


_open: _Held[Engine] = _Held()
_timers: _Held[Timer] = _Held()


def measure(
	evaluation: Evaluation,
	variant: Variant,
	is_reference: bool,
	will_time: bool,
	destination: Path,
	progress: Progress,
) -> None:
	"""The row goes to a file, as a pipe would hold its outputs several times over."""
	if variant.backend == "torch" and (source := variant.runs(evaluation.model).torch_source):
		source.check()
	engine = build(evaluation, variant, progress)
	try:
		if is_reference:
			evaluation.set_reference(runner(engine), progress)
			row = score_reference(evaluation)
		else:
			row = _score(evaluation, evaluation.pairs(runner(engine), progress), is_lossy(variant))
	except BaseException:
		engine.close()
		raise
	info = engine.info
	row.variant, row.notes = variant.to_dict(), list(info.notes)
	row.notes += analysis.notes_on_rest(evaluation, variant, row.scores.error)
	row.backend, row.device, row.effective = info.backend, info.device, info.effective
	key = info.cached and build_times.key(evaluation, variant)
	row.build_s = (key and build_times.recall(key)) or info.build_s
	row.size_mb, row.timed = info.size_bytes / 1e6, info.timed
	row.rest = variant.recipe.rest if FORMATS[variant.precision].quantized else ""
	storage.write_part(row, destination)
	if will_time and info.timed and _has_room(evaluation):
		_open[_key(variant, is_reference)] = engine
	else:
		engine.close()
		del engine
		gc.collect()  # graphs are full of cycles, and hold the weights


def score_reference(evaluation: Evaluation) -> Row:
	row = _score(evaluation, evaluation.own_pairs(), lossy=False)
	row.scores.task = evaluation.jury.info
	return row


def mismatch(evaluation: Evaluation, variant: Variant, rtol: float, atol: float, progress: Progress) -> str | None:
	with build(evaluation, variant, progress) as engine:
		pairs = evaluation.pairs(runner(engine), progress)
		return closeness.find_mismatch(closeness.fresh_outputs(pairs), rtol, atol)


def open_engine(evaluation: Evaluation, variant: Variant, is_reference: bool, progress: Progress) -> bool:
	"""Have the engine ready for timing, and say whether there is room for another."""
	key = _key(variant, is_reference)
	if key not in _open:
		_open[key] = build(evaluation, variant, progress)
	return _has_room(evaluation)


def effective_precision(evaluation: Evaluation, variant: Variant, progress: Progress) -> str:
	"""The engine stays open if there is room."""
	has_room = open_engine(evaluation, variant, False, progress)
	effective = _open[variant.name].info.effective
	if not has_room:
		close_engines([variant.name])
	return effective


def check_task(evaluation: Evaluation, budget: analysis.Budget, progress: Progress) -> str:
	return budget.prepared(evaluation).jury.info.name


def check_budget(
	evaluation: Evaluation, variant: Variant, budget: analysis.Budget, progress: Progress
) -> tuple[Check, list[str]]:
	"""Speed alone chose the variant, so every sample that did not calibrate it is unseen."""
	holdout = Holdout(budget.prepared(evaluation), variant.recipe.calibrates)
	if not holdout.unseen:
		return Check(passed=False, reason="No sample is left that did not calibrate it."), []
	open_engine(evaluation, variant, False, progress)
	check = confirm(variant, budget, holdout, is_lossy(variant), progress, _open[variant.name])
	return check, notes_on_the_task(holdout.evaluation.jury) * (budget.measure == "harm")


def set_timer(key: str, feeds: Arrays) -> None:
	_timers.pop(key, None)
	_timers[key] = _open[key].timer(feeds)


def device_times(key: str, count: int) -> tuple[list[float], bool]:
	return _timers[key].device(count), _timers[key].launch_bound


def end_to_end_times(key: str, count: int) -> list[float]:
	return _timers[key].end_to_end(count)


def close_engines(keys: Iterable[str] | None = None) -> None:
	for key in list(_open if keys is None else keys):
		_timers.pop(key, None)
		if key in _open:
			_open.pop(key).close()


def _key(variant: Variant, is_reference: bool) -> str:
	return "reference" if is_reference else variant.name


def build(evaluation: Evaluation, variant: Variant, progress: Progress) -> Engine:
	progress("building", None)
	engine = evaluation.build(variant, progress)
	if not engine.info.cached and (key := build_times.key(evaluation, variant)):
		build_times.keep(key, engine.info.build_s)
	return engine


def start_up(variant: Variant) -> int:
	"""Load what building this variant needs, and return the free bytes of its GPU."""
	import torch

	backend = BACKENDS[variant.backend]
	backend.library()
	return torch.cuda.mem_get_info(backend.device(variant))[0]


def calibrate(evaluation: Evaluation, variant: Variant, progress: Progress) -> None:
	"""Leave in the disk cache the statistics that this variant shares with others."""
	plan_for(evaluation.model, variant, evaluation.calibration, progress)
	progress("waiting", 0.0)


def prebuild(evaluation: Evaluation, variant: Variant, feeds: Sequence[Arrays], progress: Progress) -> None:
	"""Leave the engine in the disk cache, with the kernels for each shape that it will see."""
	with build(evaluation, variant, progress) as engine:
		progress("compiling kernels", None)
		seen = set()
		for batch in evaluation.batches():
			if (shapes := tuple(array.shape for array in batch.feeds.values())) not in seen:
				seen.add(shapes)
				runner(engine)(batch)
		for one in feeds:
			with suppress(DataError, EngineError):  # timing will say so
				engine.run(one)


def compile_kernels(evaluation: Evaluation, variant: Variant, profile: Profile) -> None:
	"""Leave one profile's kernels in the disk cache, where the whole engine will find them."""
	evaluation.build(variant.replace(profiles=[profile]), ignore).close()


def prepare_timers(key: str, feeds: Sequence[Arrays]) -> None:
	for one in feeds if key in _open else ():
		with suppress(DataError, EngineError):  # timing will say so, and the errors still stand
			_open[key].timer(one)


def _score(evaluation: Evaluation, pairs: Iterable[Pair], lossy: bool) -> Row:
	keeper, worst = Keeper(KEPT_OUTPUT_BYTES), WorstKeeper(KEPT_INPUT_BYTES, KEPT_OUTPUT_BYTES)

	def kept() -> Iterator[Pair]:
		for pair in pairs:
			keeper.add(pair.batch, pair.got)
			move_to_disk(keeper.tensors.values())
			worst.add(pair, keeper.count)
			yield pair

	scores = evaluation.scores(kept(), lossy)
	return Row("", None, scores=scores, outputs=keeper.tensors, worst=worst.samples)


def _has_room(evaluation: Evaluation) -> bool:
	needed = 4 * evaluation.model.size_bytes + 2**30
	free = [available_memory()]
	torch = sys.modules.get("torch")
	if torch and torch.cuda.is_initialized():
		free.append(torch.cuda.mem_get_info()[0])
	return min(free) > needed
