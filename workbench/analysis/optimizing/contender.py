"""One engine in a search, and all that is known of it so far."""

import math
from dataclasses import dataclass

from workbench.engines import BACKENDS, Variant
from workbench.engines.effective import WIDENED
from workbench.precision import FORMATS
from workbench.results.analyses import Check
from workbench.timing.rounds import RESOLUTION, Interval, Timing, speedup


@dataclass(eq=False)
class Contender:
	variant: Variant
	#: The precision that its engine really has.
	effective: str = ""
	timing: Timing | None = None
	#: False while it has had only the few calls that sort out the hopeless.
	fully_timed: bool = False
	check: Check | None = None
	#: Why it could not be built, timed or run.
	failure: str = ""
	#: Whether tuning has tried to bring it within the budget.
	was_tuned: bool = False

	@property
	def name(self) -> str:
		return self.variant.name

	@property
	def ms(self) -> float:
		return self.timing.median.middle if self.timing and not self.failure else math.inf

	@property
	def uniform(self) -> bool:
		return not self.variant.keep

	@property
	def quantized(self) -> bool:
		return FORMATS[self.variant.precision].quantized

	@property
	def has_graph(self) -> bool:
		"""Mixing and tuning both choose formats for a graph's nodes."""
		return BACKENDS[self.variant.backend].has_graph

	@property
	def from_tuning(self) -> bool:
		return self.check is not None and self.check.searched

	@property
	def missed(self) -> bool:
		return self.check is not None and not self.check.passed

	@property
	def standing(self) -> bool:
		"""Whether it runs, and is not known to miss the budget."""
		return math.isfinite(self.ms) and not self.missed

	def speedup_over(self, other: "Contender") -> Interval:
		assert self.timing and other.timing
		return speedup(self.timing, other.timing)

	def beats(self, other: "Contender") -> bool:
		"""Whether it is faster by more than noise, and than two builds of one engine differ."""
		ratio = self.speedup_over(other)
		return ratio.low > 1 and ratio.middle > 1 + RESOLUTION

	def may_beat(self, other: "Contender") -> bool:
		"""A few calls seldom prove a lead, and must not pass for a tie."""
		ahead = self.speedup_over(other).middle > 1 + RESOLUTION
		return self.beats(other) or (ahead and not self.fully_timed)


def fastest(contenders: list[Contender]) -> Contender | None:
	return min(contenders, key=lambda one: one.ms, default=None)


def leader_of(contenders: list[Contender]) -> Contender:
	"""The plainest that no other is shown to beat, so that noise never buys a narrower format."""
	least = min(one.ms for one in contenders)

	def oddness(one: Contender) -> tuple[bool, ...]:
		behind = one.ms > least * (1 + RESOLUTION)
		return not one.uniform, one.quantized, one.effective.endswith(WIDENED), behind

	unbeaten = (one for one in contenders if not any(other.beats(one) for other in contenders))
	return min(unbeaten, key=oddness)
