"""The tensors that a record holds of a sample: it is among the first, or among the worst.

A position counts the measured samples. `record.data.indices` has each one's number in the data.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from workbench.data.distance import Distance
from workbench.models import Arrays

from .record import REFERENCE, Record

ByPosition = dict[int, np.ndarray]


@dataclass
class KeptValues:
	"""One tensor, exact and as each variant computes it."""

	reference: ByPosition
	variants: dict[str, ByPosition]
	#: For the samples that have padding: what is not, as a mask that broadcasts.
	real: ByPosition = field(default_factory=dict)
	#: By variant: the samples' errors that were measured. If there are any, the worst is there.
	measured: dict[str, dict[int, float]] = field(default_factory=dict)
	#: False if a sample that is not held may be worse than those that are.
	has_worst: bool = False

	@cached_property
	def positions(self) -> list[int]:
		"""Of the samples that can be drawn for at least one variant, in order."""
		return sorted(self.reference.keys() & set().union(*self.variants.values()))

	def holds(self, variant: str, position: int) -> bool:
		return position in self.variants[variant] and position in self.reference

	def padding(self, position: int) -> np.ndarray:
		return ~np.broadcast_to(self.real.get(position, True), self.reference[position].shape)

	def error(self, variant: str, position: int) -> float:
		"""The sample's relative error in this tensor."""
		if position in self.measured.get(variant, ()):
			return self.measured[variant][position]
		got, exact = self.variants[variant][position], self.reference[position]
		if got.shape != exact.shape:
			return math.inf
		return float(Distance.in_detail(got[None], exact[None], ~self.padding(position))[1][0])

	def worst(self) -> tuple[str, int]:
		"""The variant and the position with the largest error, of those that are held."""
		held = [
			(name, position)
			for name, samples in self.variants.items()
			for position in sorted(self.measured.get(name) or samples)
			if self.holds(name, position)
		]
		return max(held, key=lambda one: self.error(*one))


def output_values(record: Record, variants: Sequence[str], output: str) -> KeptValues:
	exact = record.rows[REFERENCE].outputs[output]
	rows = [record.measured_row(name) for name in variants]
	found = KeptValues(exact.by_position(), {}, exact.real_by_position())
	found.has_worst = all(row.worst or row.outputs[output].complete for row in rows)
	for row in rows:
		found.variants[row.name] = row.outputs[output].by_position()
		found.measured[row.name] = {one.position: one.errors[output] for one in row.worst}
		if len(row.outputs) == 1 and exact.batched:
			first = row.scores.sample_errors[: len(row.outputs[output])]
			found.measured[row.name] |= dict(enumerate(first.tolist()))
		for sample in (one for one in row.worst if output in one.outputs):
			found.variants[row.name][sample.position] = sample.outputs[output]
			found.reference[sample.position] = sample.reference[output]
			if output in sample.real:
				found.real[sample.position] = sample.real[output]
	return found


def sample_inputs(record: Record, position: int) -> Arrays:
	"""Empty if they were not kept."""
	for row in record.rows.values():
		for sample in row.worst:
			if sample.position == position and sample.inputs:
				return sample.inputs
	found = {name: tensor.at(position) for name, tensor in record.data.inputs.items()}
	return {name: array for name, array in found.items() if array is not None}


def sample_values(record: Record, variant: str, output: str, position: int) -> KeptValues | None:
	"""`output_values` for one sample; None if it was not kept."""
	row, exact = record.rows[variant], record.rows[REFERENCE].outputs[output]
	held = row.outputs[output].at(position), exact.at(position), exact.real_at(position)
	for sample in row.worst:
		if sample.position == position and output in sample.outputs:
			held = sample.outputs[output], sample.reference[output], sample.real.get(output)
	got, expected, real = held
	if got is None or expected is None:
		return None
	masks = {} if real is None else {position: real}
	return KeptValues({position: expected}, {variant: {position: got}}, masks)


def sample_errors(record: Record, variant: str, position: int) -> dict[str, float]:
	"""The sample's error in each output, as far as the record can tell."""
	row = record.rows[variant]
	for sample in row.worst:
		if sample.position == position:
			return sample.errors
	if len(row.outputs) == 1 and 0 <= position < len(row.scores.sample_errors):
		return dict.fromkeys(row.outputs, float(row.scores.sample_errors[position]))
	held = {output: sample_values(record, variant, output, position) for output in row.outputs}
	return {output: values.error(variant, position) for output, values in held.items() if values}
