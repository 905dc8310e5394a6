"""A variant's worst samples, kept wherever in the data they lie."""

from dataclasses import dataclass, field

import numpy as np

from workbench.data import BySample
from workbench.evaluation.pair import Pair
from workbench.models import Arrays

MOST_SAMPLES = 10


@dataclass
class WorstSample:
	#: Among the measured samples.
	position: int
	#: Its relative error in each output.
	errors: dict[str, float]
	#: Empty if there was no room.
	inputs: Arrays = field(default_factory=dict)
	#: Without the outputs that there was no room for, or that are kept with the first samples.
	outputs: Arrays = field(default_factory=dict)
	reference: Arrays = field(default_factory=dict)
	#: For those of `outputs` that have padding: what is not, as a mask that broadcasts.
	real: Arrays = field(default_factory=dict)

	@property
	def output(self) -> str:
		"""The one that it is worst in."""
		return max(self.errors, key=self.errors.__getitem__)

	def keep_only(self, outputs: set[str]) -> None:
		for arrays in (self.outputs, self.reference, self.real):
			for name in arrays.keys() - outputs:
				del arrays[name]


class WorstKeeper:
	"""Holds the ten worst samples so far, and the worst of each output.

	The limits cut the tensors of the others short, but never those of the worst.
	"""

	def __init__(self, input_bytes: int, output_bytes: int) -> None:
		#: The worst first; of equals, the earliest.
		self.samples: list[WorstSample] = []
		self._input_bytes, self._output_bytes = input_bytes, output_bytes
		self._start, self._same_sizes = 0, True

	def add(self, pair: Pair, kept: int) -> None:
		"""The variant's outputs are kept already for the first `kept` samples."""
		if pair.identical:
			return
		count, names = pair.batch.count, list(pair.expected)
		# Otherwise the reference's row may have had room for fewer.
		self._same_sizes &= all(pair.got[n].nbytes == pair.expected[n].nbytes for n in names)
		errors = np.array([pair.errors(name) for name in names])
		rows = {*np.argsort(-errors.max(0), kind="stable")[:MOST_SAMPLES], *errors.argmax(1)}
		new = [WorstSample(self._start + int(at), dict(zip(names, errors[:, at].tolist(), strict=True))) for at in rows]
		ranked = sorted(self.samples + new, key=lambda s: (-s.errors[s.output], s.position))
		leaders = {n: max(ranked, key=lambda s: (s.errors[n], -s.position)) for n in names}
		self.samples, input_room, output_room = [], self._input_bytes, self._output_bytes
		for rank, sample in enumerate(ranked):
			leads = {name for name in names if leaders[name] is sample}
			if rank >= MOST_SAMPLES and not leads:
				continue
			is_new = sample.position >= self._start
			if is_new:
				_view(sample, pair, self._start, sample.position >= kept or not self._same_sizes)
			input_room -= _size(sample.inputs)
			output_room -= _size(sample.outputs) + _size(sample.reference)
			if rank and input_room < 0:
				sample.inputs = {}
			if rank >= MOST_SAMPLES or (rank and output_room < 0):
				sample.keep_only(leads)
			if is_new:  # a view would hold on to its whole batch
				for arrays in (sample.inputs, sample.outputs, sample.reference, sample.real):
					arrays.update({name: array.copy() for name, array in arrays.items()})
			self.samples.append(sample)
		self._start += count


def _view(sample: WorstSample, pair: Pair, start: int, with_outputs: bool) -> None:
	row = sample.position - start
	sample.inputs = _row(pair.batch.inputs, row)
	if with_outputs:
		sample.outputs, sample.reference = _row(pair.got, row), _row(pair.expected, row)
		masks = {name: pair.real(name) for name in pair.expected.keys() - pair.expected.whole}
		sample.real = {name: mask[row, ...] for name, mask in masks.items() if mask is not None}


def _row(arrays: BySample, row: int) -> Arrays:
	return {name: a[0 if name in arrays.whole else row, ...] for name, a in arrays.items()}


def _size(arrays: Arrays) -> int:
	return sum(array.nbytes for array in arrays.values())
