"""One pass over the samples: which tensors leave their format's range, and on which samples."""

import math
from dataclasses import dataclass, field

import numpy as np

from workbench.data import Batch, Samples
from workbench.errors import EngineError
from workbench.evaluation.pair import Pair
from workbench.evaluation.tensor_errors import sample_errors
from workbench.precision import FORMATS
from workbench.precision.overflow import HEADROOM

from .program import is_float
from .statistics import Spread
from .subject import Subject

#: The arithmetic of one trial, and so of the samples that all trials run on.
_TRIAL_EFFORT = 1.2e10
_FEWEST_SAMPLES, _MOST_SAMPLES = 4, 64
_READ_NO_VALUES = ("Shape", "Size")


@dataclass(frozen=True)
class Region:
	"""Connected tensors that a format cannot hold, and the steps that make or read them.

	Holding only some of these steps in fp32 would repair nothing, so they count as one.
	"""

	values: tuple[str, ...]
	positions: tuple[int, ...]


@dataclass
class Scan:
	#: The exact range of each tensor that a 16-bit format holds.
	spreads: dict[str, Spread] = field(default_factory=dict)
	#: Where each tensor that comes near its limit peaks, as a position among the samples.
	peaks_at: dict[str, int] = field(default_factory=dict)
	#: Each sample's error in the simulation.
	errors: list[float] = field(default_factory=list)

	def extend(self, later: "Scan") -> None:
		for name, spread in later.spreads.items():
			known = self.spreads.get(name, Spread())
			if name in later.peaks_at and spread.peak > known.peak:
				self.peaks_at[name] = len(self.errors) + later.peaks_at[name]
			self.spreads[name] = known + spread
		self.errors += later.errors


def scan_samples(subject: Subject, samples: Samples) -> Scan:
	program, whole = subject.program, subject.mixer.whole
	held = {name: subject.mixer.held_in(name) for name in program.shapes}

	def scan_batch(batch: Batch) -> Scan:
		found, values = Scan(), dict(batch.feeds)

		def note(arrays: dict[str, np.ndarray]) -> None:
			for name, array in arrays.items():
				if held.get(name, "fp32") != "fp32" and is_float(array):
					found.spreads[name] = spread = subject.spread(array, held[name])
					if spread.peak > HEADROOM * FORMATS[held[name]].max:
						found.peaks_at[name] = _row_of(spread.peak, array, batch)

		note(values)
		for at in program.walk(values):
			note(made := subject.exact[at](values))
			values.update(made)
		try:
			sides = program.run(whole, batch.feeds), program.results(values)
			found.errors = sample_errors(Pair(batch, *map(batch.read, sides))).tolist()
		except EngineError:
			found.errors = [math.inf] * batch.count
		return found

	scan = Scan()
	for found in subject.each_batch(scan_batch, samples, "measuring ranges"):
		scan.extend(found)
	return scan


def find_regions(subject: Subject, scan: Scan, headroom: float = 1.0) -> list[Region]:
	program, mixer = subject.program, subject.mixer
	regions: list[tuple[list[str], set[int]]] = []
	for name, spread in scan.spreads.items():
		number = FORMATS[mixer.held_in(name)]
		too_large = spread.peak > headroom * number.max or spread.has_mask
		if not too_large and not 0 < spread.typical < number.smallest_normal:
			continue
		steps = {at for at in program.readers[name] if program.layers[at].op not in _READ_NO_VALUES}
		steps |= {program.producer[name]} if name in program.producer else set()
		touching = [region for region in regions if region[1] & steps]
		regions = [region for region in regions if not region[1] & steps]
		values = [value for region in touching for value in region[0]]
		regions.append(([*values, name], steps.union(*(region[1] for region in touching))))
	order, choices = {name: at for at, name in enumerate(scan.spreads)}, set(mixer.rounding)
	found = [
		Region(tuple(sorted(values, key=order.__getitem__)), tuple(sorted(steps & choices)))
		for values, steps in regions
		if steps & choices
	]
	return sorted(found, key=lambda region: region.positions)


def telling_samples(subject: Subject, scan: Scan, regions: list[Region]) -> list[int]:
	"""A few samples for the trials: the worst, those where tensors overflow, and some at random."""
	wanted = int(np.clip(_TRIAL_EFFORT / subject.workload.effort, _FEWEST_SAMPLES, _MOST_SAMPLES))
	worst = np.argsort(np.negative(scan.errors), kind="stable")[: max(wanted // 8, 1)].tolist()
	peaks = []
	for region in regions:
		if near := [name for name in region.values if name in scan.peaks_at]:
			peaks.append(scan.peaks_at[near[0]])
	shuffled = np.random.default_rng(subject.evaluation.seed).permutation(len(scan.errors)).tolist()
	special = list(dict.fromkeys(worst + peaks))[: 2 * wanted]
	chosen = list(dict.fromkeys(special + shuffled))
	return sorted(chosen[: max(wanted, len(special) + wanted // 2)])


def _row_of(peak: float, array: np.ndarray, batch: Batch) -> int:
	"""The sample that holds the peak. Heads or tokens may be folded into the first axis."""
	if not batch.rows or not array.ndim or len(array) % batch.rows:
		return 0
	return int(np.argmax(np.abs(array) == peak) * batch.rows // array.size) % batch.count
