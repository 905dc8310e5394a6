"""Time real engines in waves, mix the formats of their layers, and confirm whichever leads."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Protocol

import onnx_ir as ir

from workbench.engines import Variant
from workbench.names import unused_name
from workbench.results.analyses import MET, Search
from workbench.timing.rounds import RESOLUTION

from .contender import Contender, fastest, leader_of
from .layer_times import LayerTimes, Mix
from .uniform import Waves, settings, unquantized

#: How well to time: a few calls, as a study does, and for a close call.
GLANCE, USUAL, CAREFUL = range(3)
#: An engine stays in the timings while it takes at most this many times as long as the leader.
_NEAR_AT_A_GLANCE, _NEAR = 2.0, 1.25
_MOST_DRIFT = 4.0
#: Quantizing makes no engine this many times faster.
_MOST_GAIN = 4.0
#: Tuning gives speed back, so it needs some to start with.
_WORTH_TUNING = 1.05
#: The share of the time left that one tuning may take. Its plan must still be built and timed.
_TUNING_SHARE = 0.6
_MOST_REFINEMENTS = 3


class Instruments(Protocol):
	"""The measurements, which run in workers. An engine that breaks gets its `failure`."""

	def seconds_left(self) -> float: ...

	def build(self, contenders: Sequence[Contender]) -> None:
		"""Set each one's `effective`."""

	def time(self, contenders: Sequence[Contender], effort: int) -> None:
		"""Set each one's `timing`, in turns."""

	def close(self, contenders: Sequence[Contender]) -> None: ...

	def time_groups(self, variants: Sequence[Variant]) -> list[LayerTimes]: ...

	def confirm(self, contender: Contender) -> None:
		"""Set its `check`."""

	def tune(self, variant: Variant, seconds: float) -> Search | None: ...

	def found_an_answer(self, answer: Contender) -> None:
		"""While it stands, the time limit may end the search."""


class Optimizer:
	"""It can be stopped at any moment: `best` has always been timed and confirmed."""

	def __init__(self, instruments: Instruments, graph: ir.Model, taken: Sequence[str]) -> None:
		"""`taken` are the names of the study's rows, which a new plan must not have."""
		self._instruments, self._graph, self._taken = instruments, graph, taken
		self.contenders: list[Contender] = []
		self.layer_times: list[LayerTimes] = []
		self._leader: Contender | None = None
		#: Whether the last timing could not take all of its engines in turns.
		self.timed_apart = False
		#: The most that one engine's time has changed. Others may have been as unlucky.
		self._drift = 1.0
		self._profiled: set[Contender] = set()

	@property
	def best(self) -> Contender | None:
		"""None also between the leader's failure in a later timing and the next confirmation."""
		return self._leader if self._leader and self._leader.standing else None

	def run(self, waves: Waves, slow_to_build: Sequence[Variant] = ()) -> None:
		"""The first wave is always finished, and later ones are until there is an answer."""
		for number, wave in enumerate(waves):
			self._race(wave)
			# The second wave brings the formats that a first wave of one variant is mixed with.
			if (number or len(waves) == 1) and self._instruments.seconds_left() > 0:
				self._mix()
		self._tune()
		for variant in slow_to_build:
			self._race([variant])

	def enter(self, variant: Variant) -> Contender:
		for known in self.contenders:
			if settings(known.variant) == settings(variant):
				return known
		name = unused_name(variant.name, [one.name for one in self.contenders])
		self.contenders.append(Contender(variant.replace(name=name)))
		return self.contenders[-1]

	# Timing and confirming

	def _race(self, variants: Sequence[Variant]) -> list[Contender]:
		entered = list(dict.fromkeys(map(self.enter, variants)))
		if new := [one for one in entered if not one.timing and not one.failure]:
			self._instruments.build(new)
			self._glance(new)
			self._settle()
		return entered

	def _glance(self, new: list[Contender]) -> None:
		"""A copy of the leader takes part, to show how busy the machine is just now."""
		self._measure([*new, *([dataclasses.replace(self.best)] if self.best else [])], GLANCE)

	def _measure(self, contenders: list[Contender], effort: int) -> None:
		before = [one.ms for one in contenders]
		self._instruments.time(contenders, effort)
		for earlier, one in zip(before, contenders, strict=True):
			if math.isfinite(earlier + one.ms):
				change = max(earlier / one.ms, one.ms / earlier)
				self._drift = min(max(self._drift, change), _MOST_DRIFT)

	def _settle(self) -> None:
		"""Confirm the leader, or the next, until one is within the budget."""
		together: list[Contender] = []
		while near := self._near():
			if not set(near) <= set(together):
				together = list(dict.fromkeys(together + near))
				self._time(together)
				continue
			leader = leader_of([one for one in near if one.standing])
			if leader.check is None:
				self._instruments.confirm(leader)
			if leader.standing:
				self._leader = leader
				self._instruments.close([one for one in self.contenders if one not in near])
				self._instruments.found_an_answer(leader)
				return

	def _near(self) -> list[Contender]:
		"""Those that might lead, those that would but for the budget, and the best uniform one."""
		standing = [one for one in self.contenders if one.standing]
		if (first := fastest(standing)) is None:
			return []
		always = self.best, fastest([one for one in standing if one.uniform])
		return [
			one
			for one in self.contenders
			if one.ms <= first.ms * self._drift * (_NEAR if one.fully_timed else _NEAR_AT_A_GLANCE)
			or (one in always and one.standing)
		]

	def _time(self, contenders: list[Contender]) -> None:
		self._measure(contenders, USUAL)
		standing = [one for one in contenders if one.standing]
		if first := fastest(standing):
			unclear = (first.speedup_over(one).middle > 1 + RESOLUTION and not first.beats(one) for one in standing)
			if any(unclear):
				self._measure(contenders, CAREFUL)
		for one in contenders:
			one.fully_timed = True
		self.timed_apart = len({one.timing.turns for one in standing if one.timing}) > 1

	# Each layer's format

	def _mix(self) -> None:
		families: dict[Contender, list[Contender]] = {}
		for one in list(self.contenders):
			plain = one.quantized and one.uniform and one.has_graph
			if plain and math.isfinite(one.ms) and one not in self._profiled:
				self._profiled.add(one)
				(floats,) = self._race([unquantized(one.variant)])
				families.setdefault(floats, []).append(one)
		for floats, quantized in families.items():
			if floats.ms < _MOST_GAIN * self._best_ms:
				found = self._instruments.time_groups([c.variant for c in (floats, *quantized)])
				self.layer_times += found
				self._try_mixes(found)

	def _try_mixes(self, families: list[LayerTimes]) -> None:
		tried = [{times.whole: self.enter(times.variant)} for times in families]
		proposed = [
			[mix for mix in times.suggested() if times.expected_ms(mix) < _NEAR * self._best_ms] for times in families
		]
		for _ in range(1 + _MOST_REFINEMENTS):
			for times, mixes, known in zip(families, proposed, tried, strict=True):
				for mix in mixes:
					if mix not in known:
						known[mix] = self._enter_plan(times.mixed(mix, self._graph), "mix")
			self._race([one.variant for known in tried for one in known.values()])
			proposed = list(map(self._refinements, families, tried))

	def _refinements(self, times: LayerTimes, tried: dict[Mix, Contender]) -> list[Mix]:
		"""Only the leader is refined, as each step costs a build."""
		leading = (mix for mix, one in tried.items() if one is self.best)
		return [other for mix in leading for other in times.neighbours(mix)]

	def _enter_plan(self, variant: Variant, kind: str) -> Contender:
		taken = [*self._taken, *(one.name for one in self.contenders)]
		name = unused_name(f"{variant.backend}:{variant.precision} {kind}", taken)
		return self.enter(variant.replace(name=name))

	# Engines that are faster, and miss the budget

	def _tune(self) -> None:
		"""Of each back end and precision, the fastest is tuned."""
		done: set[tuple[str, str]] = set()
		for one in sorted(self.contenders, key=lambda one: one.ms):
			start = one.variant
			kind, seconds = (start.backend, start.precision), self._instruments.seconds_left()
			worthwhile = one.missed and one.ms * _WORTH_TUNING < self._best_ms
			if not worthwhile or not one.has_graph or kind in done or seconds <= 0:
				continue
			done.add(kind)
			search = self._instruments.tune(start, _TUNING_SHARE * seconds)
			one.was_tuned = search is not None
			if search and search.check and search.outcome == MET:
				found = Variant.from_dict(search.variant).replace(**start.own_code)
				tuned = self._enter_plan(found, "tuned")
				if tuned.check is None:
					tuned.check = search.check
					# With too few samples to keep any back, tuning passes a plan on those it saw.
					if not search.check.samples:
						reason = "No sample could be kept from tuning."
						tuned.check = dataclasses.replace(search.check, passed=False, reason=reason)
				self._race([tuned.variant])

	@property
	def _best_ms(self) -> float:
		return self.best.ms if self.best else math.inf
