"""The effect of each part of a model on its outputs, when only that part is in low precision.

Measuring a part alone finds the causes that hide each other: an overflow that turns a branch to
zeros cannot shield a later one, since everything before that one is exact.
"""

import heapq
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from workbench.data import Samples
from workbench.errors import EngineError
from workbench.evaluation.hearing import WRECKED, Damage
from workbench.evaluation.pair import Pair
from workbench.evaluation.tensor_errors import output_error

from .mixing import Mixer
from .program import Step
from .scan import Region
from .subject import Subject
from .trials import Trials
from .workload import in_parallel

#: The arithmetic that one ranking may spend; a step costs the interpreter about as much as this.
_RANKING_EFFORT, _STEP_EFFORT = 2e12, 4e6
_FEWEST_TRIALS = 64
_PARTS_OF_A_GROUP = 6
_BATCH = 64


@dataclass(eq=False)
class Suspect:
	"""Steps that are put in low precision together."""

	positions: tuple[int, ...]
	quantized: bool = False
	region: Region | None = None
	#: What it can be split into. A group stays whole if it hardly matters, or trials run out.
	parts: Sequence["Suspect"] = field(default=(), repr=False)
	damage: Damage = WRECKED
	#: What it is ranked by.
	weight: float = math.nan

	@property
	def effect(self) -> float:
		return self.damage.effect

	@classmethod
	def group(cls, parts: Sequence["Suspect"]) -> "Suspect":
		if len(parts) == 1:
			return parts[0]
		positions = tuple(at for part in parts for at in part.positions)
		return cls(positions, parts[0].quantized, parts=parts)

	def __lt__(self, other: "Suspect") -> bool:
		return self.weight > other.weight


class Bench:
	"""A few samples, their exact outputs, and trials on them."""

	def __init__(
		self,
		subject: Subject,
		samples: Samples,
		assess: Callable[[Sequence[Pair]], Damage],
		in_time: Callable[[], bool] = lambda: True,
	) -> None:
		self.assess = assess
		#: What suspects are ranked by.
		self.weigh: Callable[[Damage], float] = lambda damage: damage.signal
		self.subject, self.samples, self._in_time = subject, samples, in_time
		batches = list(samples.batches(_BATCH))
		self.trials = Trials(subject.program, subject.workload, batches, subject.exact)
		self.exact = self.trials.outputs(subject.exact)
		# A trial starts half-way on average.
		effort = len(samples) * subject.workload.effort + len(subject.exact) * _STEP_EFFORT
		self._trials_per_ranking = max(int(2 * _RANKING_EFFORT / effort), _FEWEST_TRIALS)

	def effect(self, steps: list[Step]) -> float:
		pairs = self._pairs(steps)
		return output_error(pairs) if pairs else math.inf

	def damage(self, steps: list[Step]) -> Damage:
		pairs = self._pairs(steps)
		return self.assess(pairs) if pairs else WRECKED

	def _pairs(self, steps: list[Step]) -> list[Pair]:
		try:
			return list(map(Pair, self.trials.batches, self.trials.outputs_aside(steps), self.exact))
		except EngineError:  # such as an index that was computed from a NaN
			return []

	def rank_rounding(self, mixer: Mixer, regions: list[Region], floor: float) -> list[Suspect]:
		"""The regions, and the other steps that round, split while their weight tops `floor`."""
		taken = {at for region in regions for at in region.positions}
		found = [Suspect(region.positions, region=region) for region in regions]
		if others := [Suspect((at,)) for at in mixer.rounding if at not in taken]:
			found.append(Suspect.group(others))
		return self._rank(mixer, found, floor)

	def rank_quantized(self, mixer: Mixer) -> list[Suspect]:
		layers = [Suspect((at,), quantized=True) for at in mixer.quantizing]
		return self._rank(mixer, [Suspect.group(layers)] if layers else [], 0.0)

	def _rank(self, mixer: Mixer, suspects: list[Suspect], floor: float) -> list[Suspect]:
		"""Split the group with the largest weight, again and again."""
		found: list[Suspect] = []
		groups: list[Suspect] = []
		left = self._trials_per_ranking
		most = min(left, sum(len(suspect.parts) + 1 for suspect in suspects))
		done = 0

		def measure(mixed: tuple[Suspect, list[Step]]) -> Suspect:
			mixed[0].damage = self.damage(mixed[1])
			mixed[0].weight = self.weigh(mixed[0].damage)
			return mixed[0]

		whole = None
		while suspects:
			mixes = ((one, mixer.alone(one.positions, one.quantized)) for one in suspects)
			measured = []
			for suspect in in_parallel(measure, mixes):
				measured.append(suspect)
				done += 1
				self.subject.progress("trying layers one at a time", min(done / most, 1.0))
				if whole is not None and not self._in_time():
					break
			if whole is not None and len(measured) < len(suspects):
				# The parts that time left untried are no worse than the whole was.
				measured.append(Suspect.group(_leaves(suspects[len(measured) :])))
				measured[-1].damage, measured[-1].weight = whole.damage, whole.weight
			for suspect in measured:
				heapq.heappush(groups, suspect) if suspect.parts else found.append(suspect)
			left -= len(suspects)
			suspects = []
			if groups and groups[0].weight > floor and left > 0 and self._in_time():
				whole = heapq.heappop(groups)
				suspects = _split(whole, len(whole.parts) <= left and whole.weight > 10 * floor)
		return sorted(found + groups)


def _split(group: Suspect, fully: bool) -> list[Suspect]:
	count = len(group.parts) if fully else min(_PARTS_OF_A_GROUP, len(group.parts))
	bands = np.array_split(np.arange(len(group.parts)), count)
	return [Suspect.group(group.parts[band[0] : band[-1] + 1]) for band in bands]


def _leaves(suspects: Sequence[Suspect]) -> list[Suspect]:
	return [part for suspect in suspects for part in suspect.parts or [suspect]]
