"""Which tensor of the source each tensor of another graph stands for.

Names are not enough: two exporters share none, and two exports can give one name to different
tensors. So the values decide, and a name counts where they are in doubt.
"""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from workbench.analysis.program import Program, is_float
from workbench.data import Batch
from workbench.data.distance import error_ratio
from workbench.models import Arrays

#: A relative error up to this can come from adding up in another order.
NOISE = 1e-5
#: A name is believed unless another tensor is this much nearer.
_NAME_WEIGHT, _MOSTLY = 0.5, 0.8
_SKETCH_SIZE, _FEWEST_VALUES, _MASK_SIZE, _TIE = 512, 4, 1e8, 1e-7


class Counterpart(NamedTuple):
	name: str
	#: "name", "values" or "position".
	by: str


class Side(NamedTuple):
	program: Program
	#: Every value, on one batch.
	values: Arrays

	def op(self, name: str) -> str:
		at = self.program.producer.get(name)
		return "" if at is None else self.program.layers[at].op

	def node(self, name: str) -> str:
		"""Its maker's name and operator, and which of that one's results it is."""
		at = self.program.producer[name]
		layer, slot = self.program.layers[at], self.program.steps[at].outputs.index(name)
		return f"{layer.name} {layer.op} {slot}"

	def reads(self, name: str) -> list[str]:
		"""The floats that it is made from."""
		at = self.program.producer.get(name)
		inputs = () if at is None else self.program.steps[at].inputs
		return [one for one in inputs if is_float(self.values[one])]

	def made_from(self, name: str) -> list[str]:
		steps, layers = self.program.steps, self.program.layers
		readers = (at for at in self.program.readers[name] if layers[at].op not in ("Shape", "Size"))
		return [one for at in readers for one in steps[at].outputs]

	def before_rounding(self, name: str) -> str | None:
		"""What went into the Q/DQ pair that makes this value, if one does."""
		if self.op(name) != "DequantizeLinear":
			return None
		codes = self.program.steps[self.program.producer[name]].inputs[0]
		return next(iter(self.reads(codes)), None) if self.op(codes) == "QuantizeLinear" else None


def find_counterparts(
	batch: Batch, source: Side, other: Side, ends: dict[str, str], near: float
) -> dict[str, Counterpart]:
	"""By the names in `other`, in its order. `ends` are its inputs and outputs, already matched.

	With nothing but their values to go by, two tensors must have an error under `near`.
	"""
	found = {
		its: Counterpart(ours, "name" if its == ours else "position")
		for its, ours in ends.items()
		if its in other.values and ours in source.values
	}
	groups: dict[tuple[int, ...], tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
	for column, side in enumerate((other, source)):
		for name in side.program.producer:
			free = column or not (name in found or side.before_rounding(name))
			if free and is_float(array := side.values[name]):
				groups[array.shape][column].append(name)
	# An output has its counterpart, which only the value before its last rounding may share.
	taken = {ours for its, ours in ends.items() if not other.before_rounding(its)}
	# Where nearly all names hold, so do the rest, as when two layers have swapped their weights.
	for weight in (_NAME_WEIGHT, 0):
		inner: dict[str, Counterpart] = {}
		for its, ours in groups.values():
			if its and (ours := [name for name in ours if name not in taken]):
				inner |= _nearest(batch, (source, other), its, ours, near, weight)
		if not _MOSTLY * len(inner) <= sum(one.by == "name" for one in inner.values()) < len(inner):
			break
	found |= inner
	taken |= {one.name for one in found.values()}
	floats = {name for _, ours in groups.values() for name in ours}
	for name in other.program.producer:
		if name in found or not is_float(other.values[name]):
			continue
		same = _after_rounding(batch, source, other, found, name)
		if same := same or _in_the_same_place(source, other, found, taken, name):
			found[name] = Counterpart(same, "position")
			taken.add(same)
		elif name in floats and name not in taken and source.values[name].shape == other.values[name].shape:
			found[name] = Counterpart(name, "name")
			taken.add(name)
	return {name: found[name] for name in other.values if name in found}


def _nearest(
	batch: Batch,
	sides: tuple[Side, Side],
	its: list[str],
	ours: list[str],
	near: float,
	weight: float,
) -> dict[str, Counterpart]:
	"""Among tensors of one shape, each is used once, and the nearest pairs go first."""
	source, other = sides
	errors = _errors(batch, [other.values[name] for name in its], [source.values[n] for n in ours])
	# A quantizer that drops a Relu keeps the name of the node before it, and not of its result.
	nodes = list(map(other.node, its)), list(map(source.node, ours))
	alike = np.equal.outer(list(map(other.op, its)), list(map(source.op, ours)))
	named = np.equal.outer(*nodes) | (np.equal.outer(its, ours) & (alike | (errors < near)))
	mutual = errors <= _TIE + np.minimum(errors.min(axis=0), errors.min(axis=1, keepdims=True))
	telling = other.values[its[0]].size >= _FEWEST_VALUES
	cost = np.maximum(errors, _TIE) * np.where(named, weight, 1)
	candidates = sorted(
		(cost[i, j], not alike[i, j], i, j) for i, j in np.argwhere(named | (mutual & (errors < near) & telling))
	)
	found, used = {}, set()
	for *_, i, j in candidates:
		if its[i] not in found and j not in used:
			found[its[i]] = Counterpart(ours[j], "name" if named[i, j] else "values")
			used.add(j)
	return found


def _after_rounding(batch: Batch, source: Side, other: Side, found: dict[str, Counterpart], name: str) -> str | None:
	"""A Q/DQ pair gives its input again, or does the work of a Relu or Clip that it replaced."""
	before = other.before_rounding(name)
	if before is None or before not in found or len(other.made_from(before)) > 1:
		return None
	ours = found[before].name
	options = [ours, *(n for n in source.made_from(ours) if source.op(n) in ("Relu", "Clip"))]
	return options[_errors(batch, [other.values[name]], [source.values[n] for n in options]).argmin()]


def _in_the_same_place(
	source: Side, other: Side, found: dict[str, Counterpart], taken: set[str], name: str
) -> str | None:
	"""The only free result of the same tensors; if there are several, by the same operator."""
	reads = [found[one].name if one in found else "" for one in other.reads(name)]
	same = {
		ours
		for ours in (source.made_from(reads[0]) if reads and all(reads) else ())
		if ours not in taken and source.reads(ours) == reads
		if np.shape(source.values[ours]) == other.values[name].shape
	}
	same = {ours for ours in same if source.op(ours) == other.op(name)} or same
	return same.pop() if len(same) == 1 else None


def swapped_outputs(batch: Batch, source: Side, other: Side, outputs: dict[str, str]) -> dict[str, str]:
	"""Those of its outputs that are far nearer to another of the source's than to their match."""
	found = {}
	for its, own in outputs.items():
		array = other.values.get(its, np.empty(()))  # a constant output has no step
		alike = [n for n in outputs.values() if np.shape(source.values.get(n, 0)) == array.shape]
		if is_float(array) and array.ndim and own in alike:
			errors = _errors(batch, [array], [source.values[name] for name in alike])[0]
			if 10 * errors.min() < errors[alike.index(own)]:
				found[its] = alike[errors.argmin()]
	return found


def _errors(batch: Batch, its: list[np.ndarray], ours: list[np.ndarray]) -> np.ndarray:
	"""Of each of its tensors against each of ours, from the same few of their values."""
	shape, valid = ours[0].shape, batch.valid(ours[0])
	real = np.flatnonzero(np.broadcast_to(True if valid is None else valid, shape))
	picked = np.random.default_rng(0).choice(real, min(real.size, _SKETCH_SIZE), replace=False)

	def sketches(arrays: list[np.ndarray]) -> np.ndarray:
		values = np.array([np.take(array, picked) for array in arrays], np.float64)
		return np.where(np.abs(values) < _MASK_SIZE, values, 0)

	exact = sketches(ours)
	return error_ratio(cdist(sketches(its), exact, "sqeuclidean"), np.square(exact).sum(axis=1))
