"""The search in simulation: the cheapest set of suspects to keep out of low precision."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from workbench.errors import EngineError
from workbench.evaluation.holdout import Holdout
from workbench.evaluation.pair import Pair
from workbench.precision import CALIBRATORS, Plan
from workbench.precision.overflow import HEADROOM
from workbench.precision.recipe import DEFAULT_CALIBRATOR
from workbench.precision.schemes import CALIBRATED, STATIC
from workbench.precision.smoothing import STRENGTHS

from .budget import Budget
from .mixing import Mixer
from .program import Step
from .scan import find_regions, scan_samples, telling_samples
from .subject import Subject
from .suspects import Bench, Suspect
from .trials import Trials
from .workload import in_parallel

#: An option is taken if it brings the error down to this share.
_WORTHWHILE = 0.97
#: Casts surround a kept node. Keeping every node would add this share of the model's work.
_CASTS = 0.25
#: Sums in fp32 add this share to a matrix product's time, and are tried if they leave that share
#: of the error.
_WIDE_SUMS, _WIDE_SUMS_WORTHWHILE = 0.06, 0.85
_NEGLIGIBLE = 0.1
#: A change must save this share of a plan's cost. Many smaller ones would only fit the samples.
_LEAST_SAVING = 0.02
_MOST_RELEASES, _MOST_SWAPS = 24, 3


@dataclass(frozen=True)
class Candidate:
	"""A plan that was tried."""

	mixer: Mixer
	kept: frozenset[Suspect]
	#: What the budget limits, and a smooth measure of the error, on the samples of the search.
	score: float
	error: float
	cost: float

	@property
	def rounded(self) -> set[int]:
		return _still_low(self.mixer, self.kept)[0]

	@property
	def quantized(self) -> set[int]:
		return _still_low(self.mixer, self.kept)[1]


class Planner:
	def __init__(
		self,
		subject: Subject,
		budget: Budget,
		holdout: Holdout,
		work: np.ndarray,
		time_used: Callable[[], float],
		on_trial: Callable[[Candidate], None],
	) -> None:
		"""`work` is each step's share of the model's; `time_used` is a share of the time limit."""
		self._subject, self._budget, self._work = subject, budget, work
		self._time_used, self._on_trial = time_used, on_trial
		size = subject.workload.batch_size(len(holdout.searched))
		picked = list(holdout.expected(holdout.searched, size))
		batches, self._expected = [batch for batch, _ in picked], [arrays for _, arrays in picked]
		self._trials = Trials(subject.program, subject.workload, batches, subject.exact)
		self._samples = subject.evaluation.samples.take(holdout.searched)
		#: A limit on a candidate's `error` beside the budget, which a failed confirmation lowers.
		self.ceiling = math.inf
		self._bench: Bench | None = None
		self._rounding: list[Suspect] = []
		self._negligible = 0.0
		self._mixer = subject.mixer
		self._ranked: list[Suspect] = []

	def passes(self, candidate: Candidate) -> bool:
		return self._budget.is_promising(candidate.score) and candidate.error <= self.ceiling

	def reproduces(self, missed: Candidate) -> bool:
		"""Whether a plan that passed an earlier search fails on this one's samples."""
		mixer, self._mixer = self._mixer, missed.mixer
		again, self._mixer = self._try(missed.kept), mixer
		return not self.passes(again)

	def search(self) -> Candidate:
		"""The cheapest plan that passes; failing that, the one with the least error."""
		if self._bench is not None:
			return self._or_with_fp32_sums(self._choose())
		unchanged = self._try(())
		if self.passes(unchanged):
			return unchanged
		self._rank()
		return self._or_with_fp32_sums(self._choose_with_scales())

	def _choose_with_scales(self) -> Candidate:
		start, ranked = self._mixer, self._ranked
		if not start.quantizing or not self._requantize():
			return self._choose()
		best = self._choose()
		# The options were chosen on few samples. Where it costs little, let the first ones compete.
		if any(one.quantized for one in best.kept) and self._time_used() < 0.2:
			chosen, self._mixer, self._ranked = (self._mixer, self._ranked), start, ranked
			rival = self._choose()
			if (not self.passes(rival), rival.cost) <= (not self.passes(best), best.cost):
				return rival
			self._mixer, self._ranked = chosen
		return best

	def _or_with_fp32_sums(self, best: Candidate) -> Candidate:
		"""Wider sums may spare the products that `best` keeps, for less."""
		start, ranked, rounding = self._mixer, self._ranked, self._rounding
		if not start.running_sums or self._time_used() > 0.6:
			return best
		if self.passes(best) and best.cost <= self._cost_of_fp32_sums:
			return best
		assert self._bench is not None
		wide = start.with_options(accumulate="fp32")
		repairs = [one for one in best.kept if one.region or one.quantized]
		before, after = (self._bench.effect(_steps(mixer, repairs)) for mixer in (start, wide))
		if after < _WIDE_SUMS_WORTHWHILE * before:
			regions = [one.region for one in rounding if one.region]
			self._mixer = wide
			self._rounding = self._bench.rank_rounding(wide, regions, self._negligible)
			self._order([one for one in ranked if one.quantized])
			rival = self._choose()
			if self.passes(rival) and (not self.passes(best) or rival.cost < best.cost):
				return rival
		wide.forget()
		self._mixer, self._ranked, self._rounding = start, ranked, rounding
		return best

	@cached_property
	def _cost_of_fp32_sums(self) -> float:
		"""A convolution then runs as in fp32, and a matrix product nearly as before."""
		layers = self._subject.program.layers
		return sum(
			self._work[at] * (1 if layers[at].op == "Conv" else _WIDE_SUMS) for at in self._subject.mixer.running_sums
		)

	# Ranking

	def _rank(self) -> None:
		subject, mixer = self._subject, self._mixer
		scan = scan_samples(subject, self._samples)
		regions = find_regions(subject, scan, HEADROOM)
		makers = (subject.program.producer.get(name) for name in scan.peaks_at)
		mixer.tight = {at for at in makers if at is not None}
		samples = self._samples.take(telling_samples(subject, scan, regions))
		assess = partial(self._budget.assess, subject.evaluation)
		self._bench = bench = Bench(subject, samples, assess, lambda: self._time_used() < 0.6)
		quantized = bench.rank_quantized(mixer)
		weights = [suspect.weight for suspect in quantized if math.isfinite(suspect.weight)]
		scale = self._budget.limit if self._budget.measure == "rel_error" else min(weights or [0])
		self._negligible = _NEGLIGIBLE * scale
		self._rounding = bench.rank_rounding(mixer, regions, self._negligible)
		self._order(quantized)

	def _order(self, quantized: list[Suspect]) -> None:
		"""Independent errors add as squares, so this is the most error removed for the work."""
		suspects = quantized + self._rounding
		self._ranked = sorted(suspects, key=lambda one: -one.weight * one.weight / self._cost([one]))

	def _cost(self, kept: Iterable[Suspect]) -> float:
		return sum(
			self._work[list(one.positions)].sum() + _CASTS * len(one.positions) / len(self._work) for one in kept
		)

	# Choosing

	def _try(self, kept: Iterable[Suspect]) -> Candidate:
		kept = frozenset(kept)
		self._subject.progress("trying plans", None)
		try:
			outputs = self._trials.outputs(_steps(self._mixer, kept))
		except EngineError:
			score = error = math.inf
		else:
			pairs = list(map(Pair, self._trials.batches, outputs, self._expected))
			score, error = self._budget.score_and_error(self._subject.evaluation, pairs)
		sums = self._cost_of_fp32_sums if self._mixer.plan.recipe.accumulate else 0.0
		candidate = Candidate(self._mixer, kept, score, error, self._cost(kept) + sums)
		self._on_trial(candidate)
		return candidate

	def _choose(self) -> Candidate:
		"""Bisect for the shortest head of the ranking that passes, then make it cheaper."""
		failing, passing, best = -1, len(self._ranked), None
		while passing - failing > 1 and (best is None or self._time_used() < 1):
			# The answer is usually near the head. Past the time limit, any answer will do.
			count = failing + max((passing - failing) // (3 if best is None else 2), 1)
			if best is None and self._time_used() >= 1:
				count = max(count, passing - 1 - (passing - failing) // 3)
			candidate = self._try(self._ranked[:count])
			if self.passes(candidate):
				passing, best = count, candidate
			else:
				failing = count
		best = best or self._try(self._ranked)
		if not self.passes(best):
			return best
		best = self._release(best)
		for dearest in self._dearest(best)[:_MOST_SWAPS]:
			if dearest in best.kept and self._time_used() < 1:
				best = self._swap(best, dearest)
		return best

	def _dearest(self, candidate: Candidate) -> list[Suspect]:
		least = _LEAST_SAVING * candidate.cost
		kept = (one for one in reversed(self._ranked) if one in candidate.kept and self._cost([one]) >= least)
		return sorted((one for one in kept if one.weight < math.inf), key=lambda one: -self._cost([one]))

	def _within_reach(self, squared_error: float) -> bool:
		"""Whether a plan is worth a trial, by the errors that were measured one at a time."""
		limit = self._budget.limit if self._budget.measure == "rel_error" else math.inf
		return math.sqrt(max(squared_error, 0)) <= 1.05 * min(limit, self.ceiling)

	def _release(self, best: Candidate) -> Candidate:
		"""Give kept suspects back to low precision, the dearest first, while the plan passes."""
		left = _MOST_RELEASES
		for suspect in self._dearest(best):
			worth = self._within_reach(best.error**2 + suspect.weight**2)
			if worth and left and self._time_used() < 1:
				left -= 1
				candidate = self._try(best.kept - {suspect})
				best = candidate if self.passes(candidate) else best
		return best

	def _swap(self, best: Candidate, suspect: Suspect) -> Candidate:
		"""Give one suspect back, and keep others that together cost less."""
		room, instead = 0.9 * self._cost([suspect]), []
		for other in self._ranked:
			if other not in best.kept and other.weight and self._cost([other]) <= room:
				room -= self._cost([other])
				instead.append(other)
		removed = sum(other.weight**2 for other in instead)
		if not instead or not self._within_reach(best.error**2 + suspect.weight**2 - removed):
			return best
		candidate = self._try((best.kept - {suspect}) | set(instead))
		return self._release(candidate) if self.passes(candidate) else best

	# Calibration, smoothing and weights

	def _requantize(self) -> bool:
		"""Take the best of each option, if a layer would otherwise be given up."""
		assert self._bench is not None
		start, damage = self._mixer, self._bench.damage
		layers = [one for one in self._ranked if one.quantized]
		repairs = {one for one in self._rounding if one.region and one.weight > self._negligible}
		if repairs and self.passes(self._try(repairs)):
			return False
		# An option may rescue the worst layers, or the next worst, which those drown out.
		plans = [repairs, repairs | set(layers[: math.ceil(len(layers) / 10)])][: len(layers)]

		def error_with(mixer: Mixer) -> float:
			mixes = [_steps(mixer, kept) for kept in plans]
			errors = [found.signal for found in in_parallel(damage, mixes)]
			return math.prod(errors) ** (1 / len(errors))

		chosen, least = start, error_with(start)
		for changes in _choices(start.plan):
			if self._time_used() <= 0.6 and _is_new(chosen.plan, changes):
				self._subject.progress("trying {}={}".format(*next(iter(changes.items()))), None)
				mixer = chosen.with_options(**changes)
				if (error := error_with(mixer)) < _WORTHWHILE * least:
					chosen, least = mixer, error
				mixer.forget()
		if chosen is start:
			return False
		start.forget()
		self._mixer = chosen
		# With little time left, the old order is a better guide than half of a new one.
		if self._time_used() < 0.45:
			self._order(self._bench.rank_quantized(chosen))
		return True


def _choices(plan: Plan) -> Iterator[Mapping[str, object]]:
	"""The changes of options that bear on a plan's quantized layers, in the order to try them."""
	formats = set(plan.formats.values())
	if formats.intersection(CALIBRATED) and plan.recipe.weights != "awq":
		yield from ({"smooth": strength} for strength in (*STRENGTHS, 0.0))
	if formats.intersection(STATIC):
		yield from ({"calibrator": name} for name in CALIBRATORS)
	if not all(layer.is_convolution for layer in plan.survey.layers.values()):
		yield {"weights": "gptq"}
		if not formats.intersection(STATIC):  # beside those, it is only one more smoothing
			yield {"weights": "awq", "smooth": None}


def _is_new(plan: Plan, changes: Mapping[str, object]) -> bool:
	recipe = plan.recipe
	now = {
		"smooth": recipe.smooth if any(map(plan.strength, plan.layers)) else 0.0,
		"calibrator": recipe.calibrator or DEFAULT_CALIBRATOR,
		"weights": recipe.weights,
	}
	option, value = next(iter(changes.items()))
	return now[option] != value


def _still_low(mixer: Mixer, kept: Iterable[Suspect]) -> tuple[set[int], set[int]]:
	"""The steps that still round, and the layers that are still quantized."""
	kept = list(kept)
	in_fp32 = {at for one in kept if not one.quantized for at in one.positions}
	unquantized = {at for one in kept for at in one.positions}
	return set(mixer.rounding) - in_fp32, mixer.quantizing.keys() - unquantized


def _steps(mixer: Mixer, kept: Iterable[Suspect]) -> list[Step]:
	return mixer.mix(*_still_low(mixer, kept))
