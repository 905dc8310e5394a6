"""Latency statistics: variants are timed in turns until their medians are known well enough.

Calls that follow each other share the machine's mood, so they are not independent. The unit of
evidence is a *round*: one short block of calls from each variant, reduced to its median.
"""

import math
import random
import time
import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from workbench.progress import Progress, ignore

#: Makes that many calls and returns the milliseconds that each took.
Clock = Callable[[int], list[float]]

CONFIDENCE = 0.99
#: Two builds of one engine differ by about this much, so a smaller difference is called equal.
RESOLUTION = 0.02
TIGHT = 0.01
NOISY = 0.05
#: An interval that reaches this far from 1 holds differences that matter.
_MATTERS = 1.2
_BLOCK_MS = 5.0
_MOST_CALLS_IN_BLOCK = 100
_FEWEST_ROUNDS = 8  # with fewer, no range of the rounds holds the median at 99%
_ROUNDS_TO_STOP_EARLY = 20
_MOST_WARMUP_BLOCKS = 20
_MOST_WARMUP_S = 2.0


@dataclass(frozen=True)
class Schedule:
	"""How long to time each variant at each shape. Counts of None are chosen as it goes."""

	warmup: int | None = None
	runs: int | None = None
	time_budget: float = 0.5


class Interval(NamedTuple):
	low: float
	middle: float
	high: float


@dataclass
class Timing:
	"""One variant's latency at one set of input shapes, in milliseconds."""

	#: Every timed call: device time by CUDA events, or wall time on a CPU.
	device_ms: np.ndarray
	#: The median of each round.
	rounds_ms: np.ndarray
	#: Timings with one `turns` were taken in the same rounds, and so can be paired.
	turns: str = ""
	shapes: dict[str, list[int]] = field(default_factory=dict)
	batch: int = 1
	#: Which of the study's timed shapes this is. A row may lack one that is outside its profile.
	position: int = 0
	#: NumPy in to NumPy out, with transfers. Empty on a CPU, where it is the same thing.
	end_to_end_ms: np.ndarray = field(default_factory=lambda: np.empty(0))
	launch_bound: bool = False
	#: Low, middle and high speed-up over the reference; empty if that was not timed.
	speedup: list[float] = field(default_factory=list)

	@property
	def median(self) -> Interval:
		low, _, high = median_interval(self.rounds_ms)
		middle = float(np.median(self.device_ms))
		return Interval(min(low, middle), middle, max(high, middle))

	@property
	def shape_text(self) -> str:
		return ", ".join("×".join(map(str, shape)) or "scalar" for shape in self.shapes.values())

	@property
	def note(self) -> str:
		notes = []
		if len(self.rounds_ms) < _FEWEST_ROUNDS:
			notes.append("Too few runs to give a 99% interval, so differences are not known.")
		elif (spread := _half_width(self.rounds_ms)) > NOISY:
			notes.append(f"Noisy: the median is known only to ±{spread:.0%}.")
		if self.launch_bound:
			notes.append("Launch-bound: the GPU waits for Python, so precision matters little.")
		return " ".join(notes)


def median_interval(values: np.ndarray) -> Interval:
	"""The median and its interval, from order statistics: no distribution is assumed."""
	ordered, count = np.sort(values), len(values)
	tail = (1 - CONFIDENCE) / 2
	rank, outcomes, ways = 0, 1, 1
	while (outcomes := outcomes + (ways := ways * (count - rank) // (rank + 1))) / 2**count <= tail:
		rank += 1
	return Interval(float(ordered[rank]), float(np.median(ordered)), float(ordered[-1 - rank]))


def speedup(timing: Timing, baseline: Timing) -> Interval:
	"""How many times faster `timing` is than `baseline`."""
	ours, theirs = timing.median, baseline.median
	middle = theirs.middle / ours.middle
	if timing.turns != baseline.turns:
		return Interval(theirs.low / ours.high, middle, theirs.high / ours.low)
	low, _, high = median_interval(baseline.rounds_ms / timing.rounds_ms)
	return Interval(min(low, middle), middle, max(high, middle))


def differs(ratio: Interval) -> bool:
	"""Whether a speed-up is a real difference, in either direction."""
	return ratio.low > 1 + RESOLUTION or ratio.high < 1 / (1 + RESOLUTION)


def is_known(ratio: Interval, *timings: Timing) -> bool:
	"""Whether the runs behind a speed-up show either a difference, or that there is hardly any."""
	enough = all(len(timing.rounds_ms) >= _FEWEST_ROUNDS for timing in timings)
	return enough and (differs(ratio) or max(ratio.high, 1 / ratio.low) <= _MATTERS)


def same_speed(first: Timing, second: Timing) -> bool:
	ratio = speedup(first, second)
	return is_known(ratio, first, second) and not differs(ratio)


def time_in_turns(clocks: Mapping[str, Clock], schedule: Schedule, progress: Progress = ignore) -> dict[str, Timing]:
	block_sizes = {name: _warm_up(clock, schedule.warmup) for name, clock in clocks.items()}
	blocks: dict[str, list[list[float]]] = {name: [] for name in clocks}
	fixed_blocks = _split(schedule.runs) if schedule.runs else None
	budget = schedule.time_budget * len(clocks)
	shuffler, started, rounds, done = random.Random(0), time.perf_counter(), 0, 0.0
	while clocks and done < 1:
		progress("timing", done)
		for name in shuffler.sample(list(clocks), len(clocks)):
			if fixed_blocks:
				blocks[name].append(clocks[name](fixed_blocks[rounds]))
			else:
				# The first call after another variant's turn finds cold caches.
				lead_in = int(block_sizes[name] > 1)
				blocks[name].append(clocks[name](block_sizes[name] + lead_in)[lead_in:])
		rounds += 1
		if fixed_blocks:
			done = rounds / len(fixed_blocks)
		elif rounds >= _ROUNDS_TO_STOP_EARLY and all(map(_is_tight, blocks.values())):
			done = 1.0
		else:
			done = min((time.perf_counter() - started) / budget, rounds / _FEWEST_ROUNDS)
	turns = uuid.uuid4().hex
	return {name: Timing(np.concatenate(taken), _medians(taken), turns) for name, taken in blocks.items()}


def _warm_up(clock: Clock, calls: int | None) -> int:
	"""Call until the times stop falling, and return the number of calls that fill a block."""
	if calls is not None:
		return _block_size(clock(calls)) if calls else 1
	times = clock(1)
	deadline = time.perf_counter() + _MOST_WARMUP_S
	steady = 0
	for _ in range(_MOST_WARMUP_BLOCKS):
		before, times = np.median(times), clock(_block_size(times))
		steady = steady + 1 if np.median(times) > 0.95 * before else 0
		if steady == 2 or time.perf_counter() > deadline:
			break
	return _block_size(times)


def _block_size(times: list[float]) -> int:
	typical = max(float(np.median(times)), _BLOCK_MS / _MOST_CALLS_IN_BLOCK)
	return math.ceil(_BLOCK_MS / typical)


def _split(runs: int) -> list[int]:
	rounds = min(runs, _ROUNDS_TO_STOP_EARLY)
	return [runs // rounds + (index < runs % rounds) for index in range(rounds)]


def _medians(blocks: list[list[float]]) -> np.ndarray:
	return np.array([np.median(block) for block in blocks])


def _is_tight(blocks: list[list[float]]) -> bool:
	return _half_width(_medians(blocks)) <= TIGHT


def _half_width(rounds: np.ndarray) -> float:
	low, middle, high = median_interval(rounds)
	return (high - low) / 2 / middle
