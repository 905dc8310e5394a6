"""A jury's tallies of one variant."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from .intervals import Estimate
from .judgement import amplification
from .jury import Jury
from .pair import Pair
from .tasks.judge import Judge, Outcome, Tally
from .tasks.relative_error import RelativeError
from .tensor_errors import output_error, quick_distance

_ENDLESS = Estimate(math.inf, math.inf, math.inf)


class Damage(NamedTuple):
	"""What a trial does to the outputs."""

	#: The relative error of the worst output.
	effect: float
	harm: float
	#: As in `Outcome`.
	signal: float
	#: The worst output's harm, scaled from its own budget to the task's; infinite with new NaNs.
	load: float


WRECKED = Damage(*[math.inf] * 4)


class Hearing:
	"""One judge's tally. With the number of `samples`, it also tries the errors enlarged."""

	def __init__(self, judge: Judge, detailed: bool, samples: int | None = None) -> None:
		self.judge, self.tally = judge, Tally(detailed)
		self.factor = amplification(samples or 1, judge.budget)
		self._amplified = Tally(False) if samples and judge.stepwise else None
		self._samples, self._comparable = 0, True

	def add(self, pair: Pair) -> None:
		judge = self.judge
		self._samples += pair.batch.count
		self._comparable &= judge.any_shape or not any(map(pair.differs_in_shape, judge.outputs))
		if not self._comparable:
			return
		judge.add(pair, self.tally)
		if self._amplified is not None:
			larger = None if self.tally.change_count else judge.amplified(pair, self.factor)
			if larger is None:
				self._amplified = None
			else:
				judge.add(larger, self._amplified)

	def outcome(self) -> Outcome:
		if not self._comparable:
			return Outcome(_ENDLESS, self._samples, math.inf)
		return self.judge.outcome(self.tally)

	def amplified(self) -> Estimate | None:
		return None if self._amplified is None else self.judge.outcome(self._amplified).harm


def outcomes(judges: Sequence[Judge], pairs: Iterable[Pair], detailed: bool = False) -> list[Outcome]:
	hearings = [Hearing(judge, detailed) for judge in judges]
	for pair in pairs:
		for hearing in hearings:
			hearing.add(pair)
	return [hearing.outcome() for hearing in hearings]


def damage(jury: Jury, pairs: Sequence[Pair]) -> Damage:
	effect, found = output_error(pairs), outcomes(jury.judges, pairs)
	main = jury.main.budget
	loads = [one.harm.value * (main / j.budget if j.budget else 1) for j, one in zip(jury.judges, found, strict=True)]
	answers = [one for j, one in zip(jury.judges, found, strict=True) if not isinstance(j, RelativeError)]
	signal = float(np.fmax.reduce([one.signal for one in answers]))
	harm, distances = found[0].harm.value, (quick_distance(p, n) for p in pairs for n in p.expected)
	if math.isinf(effect) and any(distance.broken for distance in distances):
		return WRECKED._replace(harm=harm)
	return Damage(effect, harm, effect if math.isnan(signal) else signal, float(np.fmax.reduce(loads)))
