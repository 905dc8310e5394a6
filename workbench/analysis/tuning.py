"""Search in simulation, confirm on unseen samples and the real engine, and tighten on a miss."""

import dataclasses
import math
import time
from collections.abc import Callable

import numpy as np

from workbench import engines
from workbench.engines import Variant
from workbench.errors import StudyError
from workbench.evaluation.evaluation import Evaluation
from workbench.evaluation.holdout import Holdout
from workbench.precision import SCHEMES
from workbench.progress import Progress, ignore
from workbench.results.analyses import CANNOT_BE_MET, MET, OUT_OF_TIME, Check, Search, SearchStep

from .budget import Budget, checked_time_limit
from .confirming import confirm, evidence, notes_on_the_task
from .findings import figure
from .patterns import keep_patterns
from .planner import Candidate, Planner
from .subject import Subject

#: The search aims this far under the budget, since other samples will differ a little.
_MARGIN = 0.98
#: The share of the time limit that is left for confirming.
_RESERVE = 0.15
#: An unseen sample with this many times the search's error shows a fault that the search missed.
_SURPRISE = 5.0
_MOST_ROUNDS = 8
#: A search runs its samples some dozens of times, and holds their outputs twice.
_SEARCH_EFFORT, _SEARCH_OUTPUT_BYTES = 1e11, 2**26


def search_plan(
	evaluation: Evaluation,
	variant: Variant,
	budget: Budget,
	*,
	time_limit: float | None = 180.0,
	on_update: Callable[[Search], None] = lambda search: None,
	progress: Progress = ignore,
) -> Search:
	start, allowed = time.monotonic(), (1 - _RESERVE) * checked_time_limit(time_limit)
	# Any quantized plan may come to have its weights fitted to the calibration samples.
	holdout = Holdout(budget.prepared(evaluation), not variant.recipe.formats.isdisjoint(SCHEMES))
	subject = Subject(holdout.evaluation, variant, progress)
	work = subject.workload
	holdout.choose(min(_SEARCH_EFFORT / work.effort, _SEARCH_OUTPUT_BYTES / work.output_bytes))
	if budget.measure == "harm" and len(holdout.unseen) < 2:
		raise StudyError(
			f"max_harm is confirmed on samples that the search never saw, and "
			f"{len(holdout.unseen)} of the {len(evaluation.samples):,} can be kept from it. Pass "
			"compare more data, apart from the samples that calibrate."
		)
	return _Tuning(subject, budget, holdout, lambda: (time.monotonic() - start) / allowed, on_update).run()


class _Tuning:
	def __init__(
		self,
		subject: Subject,
		budget: Budget,
		holdout: Holdout,
		time_used: Callable[[], float],
		on_update: Callable[[Search], None],
	) -> None:
		self._subject, self._budget, self._time_used = subject, budget, time_used
		self._on_update = on_update
		variant = subject.variant
		self._search = Search(variant.name, variant.to_dict(), budget.limit, budget.measure)
		self._holdout = holdout
		self._graph = subject.evaluation.model.graph()
		self._work, self._work_is = self._weigh_steps()
		self._best: Candidate | None = None
		self._planner = self._new_planner(math.inf)

	def run(self) -> Search:
		subject, budget = self._subject, self._budget
		mixer = subject.mixer
		unchanged = Candidate(mixer, frozenset(), math.nan, math.nan, 0.0)
		self._on_update(self._search)
		checked: list[tuple[Candidate, Check]] = []
		# A real engine may do better than its simulation.
		if not subject.simulated:
			checked.append((unchanged, check := self._confirm(unchanged)))
			if check.passed:
				return self._report(checked)
		if budget.measure == "rel_error":
			self._planner.ceiling = _MARGIN * budget.limit
		for left in reversed(range(_MOST_ROUNDS)):
			if not left:  # the last try keeps all that it can
				self._planner.ceiling = 0.0
			# A round that begins out of time takes the first plan that passes, and is the last.
			out_of_time = self._time_used() >= 1
			candidate = self._planner.search()
			known = (check for one, check in checked if self._same(one, candidate))
			check = next(known, None) or self._confirm(candidate)
			checked.append((candidate, check))
			exhausted = not candidate.rounded and not candidate.quantized
			if check.passed or exhausted or out_of_time:
				break
			self._tighten(candidate, check)
		return self._report(checked)

	def _weigh_steps(self) -> tuple[np.ndarray, str]:
		subject = self._subject
		handles_floats = np.array([bool(name) for name in subject.mixer.formats])
		work, name = subject.workload.operations * handles_floats, "arithmetic"
		if engines.BACKENDS[subject.variant.backend].device(subject.variant) != "cpu":
			with subject.build(subject.variant) as engine:
				times = np.nan_to_num(subject.layer_times(engine)[0])
			if times.any():
				work, name = times, "layer time"
		return work / (work.sum() or 1), name

	def _new_planner(self, ceiling: float) -> Planner:
		planner = Planner(
			self._subject,
			self._budget,
			self._holdout,
			self._work,
			self._time_used,
			self._note_trial,
		)
		planner.ceiling = ceiling
		return planner

	def _note_trial(self, candidate: Candidate) -> None:
		"""Record the step, and pass the plan on if it is the best so far."""
		search, passes = self._search, self._planner.passes
		search.steps.append(SearchStep(self._label(candidate), candidate.score, self._low_share(candidate)))

		def standing(one: Candidate) -> tuple[float, ...]:
			return (0, one.cost) if passes(one) else (1, one.score, one.error)

		if self._best is None or standing(candidate) < standing(self._best):
			self._best = candidate
			search.variant = self._variant(candidate).to_dict()
			search.low_share = self._low_share(candidate)
			self._on_update(dataclasses.replace(search, steps=list(search.steps)))

	def _confirm(self, candidate: Candidate) -> Check:
		candidate.mixer.forget()
		lossy = bool(candidate.rounded or candidate.quantized)
		variant, progress = self._variant(candidate), self._subject.progress
		return confirm(variant, self._budget, self._holdout, lossy, progress)

	def _tighten(self, candidate: Candidate, check: Check) -> None:
		surprise = check.worst_error > _SURPRISE * max(candidate.error, 1e-6)
		if surprise and self._holdout.reveal(check.worst_position):
			self._best = None
			self._planner = self._new_planner(self._planner.ceiling)
			if not self._planner.reproduces(candidate):
				self._planner.ceiling = 0.5 * min(candidate.error, self._planner.ceiling)
			return
		share = 0.6
		if self._budget.measure == "harm" and 0 < check.upper < math.inf:
			# Harm rises with the error, or with its square.
			share = float(np.clip(0.95 * math.sqrt(self._budget.limit / check.upper), 0.3, 0.8))
		if self._budget.measure == "rel_error":
			share = float(np.clip(_MARGIN * self._budget.limit / check.score, 0.25, _MARGIN))
		self._planner.ceiling = share * min(candidate.error, self._planner.ceiling)

	# A candidate, as users see it

	def _same(self, one: Candidate, other: Candidate) -> bool:
		return self._variant(one).to_dict() == self._variant(other).to_dict()

	def _formats(self, candidate: Candidate) -> dict[str, str]:
		"""The nodes that it takes out of low precision, and their new formats."""
		mixer, formats = candidate.mixer, {}
		for at in mixer.quantizing.keys() - candidate.quantized:
			formats[mixer.program.layers[at].name] = mixer.stored[at]
		for at in set(mixer.rounding) - candidate.rounded:
			formats |= dict.fromkeys(mixer.keepable(at), "fp32")
		return formats

	def _variant(self, candidate: Candidate) -> Variant:
		start, plan = self._subject.variant, candidate.mixer.plan
		formats = self._formats(candidate)
		if not formats and plan is self._subject.mixer.plan:
			return start
		added = keep_patterns(self._graph, formats, plan.formats)
		keep = {old: name for old, name in plan.recipe.kept.items() if old not in added} | added
		quantizes = not SCHEMES.keys().isdisjoint({start.precision, *keep.values()})
		return start.replace(
			keep=list(keep) if set(keep.values()) <= {"fp32"} else keep,
			calibrator=plan.recipe.calibrator,
			smooth=plan.recipe.smooth,
			accumulate=plan.recipe.accumulate,
			weights=plan.recipe.weights if quantizes else None,
			block=start.block if "int4" in {start.precision, *keep.values()} else None,
		)

	def _low_share(self, candidate: Candidate) -> float:
		mixer = candidate.mixer
		if mixer.quantizing:
			return float(self._work[list(candidate.quantized)].sum())
		return float(self._work[list(mixer.low(candidate.rounded))].sum())

	def _label(self, candidate: Candidate) -> str:
		recipe, count = candidate.mixer.plan.recipe, len(self._formats(candidate))
		options = {"smooth": recipe.smooth, "calibrator": recipe.calibrator}
		options |= {"weights by": recipe.weights, "sums in": recipe.accumulate}
		shown = (f"{option} {value}" for option, value in options.items() if value)
		return ", ".join([f"{count:,} kept", *shown])

	def _report(self, checked: list[tuple[Candidate, Check]]) -> Search:
		search, subject, budget = self._search, self._subject, self._budget
		search.met = checked[-1][1].passed
		candidate, check = checked[-1] if search.met else min(checked, key=lambda c: c[1].score)
		variant, plan = self._variant(candidate), candidate.mixer.plan
		search.variant, search.confirmed = variant.to_dict(), check.unseen
		search.low_share = self._low_share(candidate)
		search.steps.append(SearchStep("the result, on all samples", check.overall, search.low_share))
		goal = f"{budget.measure.replace('accuracy_', 'accuracy ')} <= {budget.limit:g}"
		precision = subject.variant.precision
		summary = plan.with_recipe(variant.recipe).summary
		share = f"{search.low_share:.0%} of the {self._work_is} stays in {precision}"
		nearest = f"The nearest plan reaches {figure(check.score)}: {summary}."
		search.outcome = CANNOT_BE_MET
		if not search.met and self._time_used() >= 1:
			search.outcome = OUT_OF_TIME
			verdict = f"The search ran out of time before it met the budget ({goal}). {nearest}"
		elif not search.met:
			verdict = f"The budget ({goal}) cannot be met by any plan that was tried. {nearest}"
		elif variant is subject.variant:
			search.outcome = MET
			verdict = f"{variant.name} already meets the budget ({goal}), and is unchanged."
		elif not search.low_share and self._time_used() >= 1:
			search.outcome = OUT_OF_TIME
			verdict = f"The search ran out of time, and met the budget ({goal}) only with no work in {precision}."
		elif not search.low_share:
			verdict = (
				f"The budget ({goal}) cannot be met with any node in {precision}, among the plans "
				f"that were tried: {summary}."
			)
		else:
			search.outcome, verdict = MET, f"The budget ({goal}) is met: {summary}; {share}."
		rounds, synthetic = (
			len(checked) - (not subject.simulated),
			subject.evaluation.samples.synthetic,
		)
		search.check = dataclasses.replace(check, after_misses=rounds > 1)
		search.notes = [verdict, evidence(search.check, variant, budget, synthetic, figure)]
		spanning = [one for _, one in checked if one.unseen <= budget.limit < one.upper]
		if spanning and search.outcome != MET:
			search.notes.append(
				f"One plan gave {figure(spanning[-1].unseen)}, but so few samples leave it up to "
				f"{figure(spanning[-1].upper)}. More of them may confirm it."
			)
		if budget.measure == "harm":
			search.notes += notes_on_the_task(subject.evaluation.jury)
		if search.outcome == MET and self._time_used() >= 1:
			search.notes.append("The time limit ended the search, so a cheaper plan may exist.")
		return search
