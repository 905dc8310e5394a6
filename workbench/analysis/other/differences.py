"""What a stretch of another model does differently from the source, in a sentence."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from workbench.analysis.findings import MOSTLY, figure
from workbench.analysis.program import Program
from workbench.engines.effective import formats_of
from workbench.names import some_of
from workbench.precision import FORMATS
from workbench.precision.formats import HALVES

from .two_graphs import Stretch, TwoGraphs

SEVERAL = "several layers"
_OUTLIER_RATIO, _UNRELATED = 16, 0.3
#: By a format's bits: a layer's own error past which rounding alone is in doubt.
_USUAL_ERROR = {16: 0.05, 8: 0.25}
#: Two weights are the same up to this share, which folding a constant can cost.
_SAME_WEIGHT = 1e-4
_MOVES = frozenset(["Reshape", "Transpose", "Shape", "Gather", "Unsqueeze", "Concat", "Cast"])


class Difference(NamedTuple):
	#: The step that it is filed under.
	at: int
	cause: str
	explanation: str


class Differences:
	"""They are read from the first batch."""

	def __init__(self, graphs: TwoGraphs) -> None:
		self._graphs = graphs
		nodes = {node.name: node for node in graphs.model.graph().graph.all_nodes()}
		planned = graphs.plan.all_formats if graphs.plan else {}
		#: The narrowest format in each of its steps.
		self.formats = [
			min(
				{planned.get(layer.name, "fp32")}.union(*(formats_of(nodes[n]) for n in layer.members)),
				key=lambda name: FORMATS[name].bits if name in FORMATS else 0,
			)
			for layer in graphs.other.layers
		]

	def of(self, name: str) -> Difference:
		graphs, stretch = self._graphs, self._graphs.stretch(name)
		layers, last = graphs.other.layers, stretch.positions[-1]
		quantizers = [at for at in stretch.positions if layers[at].op == "QuantizeLinear"]
		narrow = [at for at in stretch.positions if self.formats[at] not in ("fp32", "tf32")]
		if quantizers and len(stretch.positions) == 2:
			return self._of_a_grid(name, stretch)
		products = [at for at in stretch.positions if _has_matrix(graphs.other, at)]
		changed = None if narrow else self._changed_weight(name)
		if len(products) > 1 and not changed:
			formats = " and ".join(sorted({self.formats[at] for at in products}))
			return Difference(
				last,
				SEVERAL,
				(
					f"The cause lies between {graphs.label(products[0])} and {graphs.label(last)}. "
					f"No tensor in between could be lined up, and {len(products):,} layers there "
					f"have weights in {formats}."
				),
			)
		if not narrow:
			return changed or self._of_other_operators(name, stretch)
		at = max(narrow, key=lambda at: (_weight_count(graphs.other, at), at))
		label, number, values = graphs.label(at), self.formats[at], self._values(stretch)
		if number in HALVES and not np.isfinite(values[name]).all():
			peak = figure(float(np.abs(graphs.exact[graphs.shared[name].name]).max()))
			return Difference(
				last,
				"overflow",
				f"{number} overflows by {graphs.label(last)}, which reaches {peak}.",
			)
		if number in HALVES and (changed := self._changed_weight(name, 2.0**-6)):
			return changed
		cause, text = (
			"rounding" if number in HALVES else "quantized layer",
			f"{label} computes in {number}.",
		)
		if not (number in HALVES or graphs.plan or any("Quantize" in layers[one].op for one in stretch.positions)):
			cause, text = "weight rounding", f"The weights of {label} are rounded to {number}."
		error = graphs.distance(name, graphs.first, values, graphs.exact).error
		if error <= _USUAL_ERROR.get(FORMATS[number].bits if number in FORMATS else 0, 0.5):
			return Difference(at, cause, text)
		if self._has_unrelated_weight(name, at):
			return Difference(
				at,
				"other weights",
				f"The weight of {label} is not the source's, even allowing for {number}.",
			)
		its, ours = self._operators(name)
		if number in HALVES and its != ours:
			return self._of_other_operators(name, stretch)
		return Difference(
			at,
			cause,
			f"{text} Its error is unusually large for that, so it may differ in more.",
		)

	def _has_unrelated_weight(self, name: str, at: int) -> bool:
		"""Whatever its scales, a quantized weight's codes go with the values they stand for."""
		graphs = self._graphs
		if not _has_matrix(graphs.other, at):
			return False
		weight = max((one for one in graphs.steps[at].operands if isinstance(one, np.ndarray)), key=np.size)
		forms = [
			form
			for one in graphs.source_stretch(name).positions
			for own in graphs.source.steps[one].weights
			for form in _forms(own, weight, graphs.source.layers[one].op, graphs.other.layers[at].op)
		]
		return bool(forms) and all(np.corrcoef(weight.ravel(), form.ravel())[0, 1] < _UNRELATED for form in forms)

	def _sides(self, name: str) -> list[tuple[Program, list[int]]]:
		"""Its steps and the source's, without those that only move values."""
		graphs = self._graphs
		sides = (graphs.other, graphs.stretch(name)), (graphs.source, graphs.source_stretch(name))
		return [
			(
				one,
				[at for at in part.positions if one.layers[at].op not in _MOVES or one.steps[at].weights],
			)
			for one, part in sides
		]

	def _operators(self, name: str) -> list[list[str]]:
		return [[one.layers[at].op for at in positions] for one, positions in self._sides(name)]

	def has_unused_change(self, name: str) -> bool:
		"""A weight can differ where these samples do not reach, as in a table of embeddings."""
		at, *more = self._graphs.stretch(name).positions
		return not more and _weight_count(self._graphs.other, at) > 1 and bool(self._changed_weight(name))

	def _changed_weight(self, name: str, tolerance: float = _SAME_WEIGHT) -> Difference | None:
		"""Only where both take the same steps, as folding one into another changes weights too."""
		(other, its), (source, ours) = self._sides(name)
		if [other.layers[at].op for at in its] != [source.layers[at].op for at in ours]:
			return None
		for at, own in zip(its, ours, strict=True):
			for changed in _changes(other.steps[at].weights, source.steps[own].weights, tolerance, other.layers[at].op):
				text = f"A weight of {self._graphs.label(at)} differs from the source's in {changed}."
				return Difference(at, "other weights", text)
		return None

	def _of_a_grid(self, name: str, stretch: Stretch) -> Difference:
		graphs, at = self._graphs, stretch.positions[0]
		step, values, number = (
			graphs.steps[at],
			self._values(stretch),
			self.formats[stretch.positions[1]],
		)
		given, scale, *zero = step.arguments(values)
		maker = graphs.other.producer.get(step.inputs[0])
		what = f"Input `{step.inputs[0]}`" if maker is None else f"The result of {graphs.label(maker)}"
		codes, exact = values[step.outputs[0]], graphs.exact[graphs.shared[name].name]
		text = f"{what} is rounded to {number}"
		if np.size(scale) > 1 or codes.dtype.kind not in "iu" or not exact.any():
			return Difference(at, "activation rounding", f"{text}.")
		limits, scale = np.iinfo(codes.dtype), scale.item()
		low, high = (np.array([limits.min, limits.max]) - (zero[0].item() if zero else 0)) * scale
		peak, median = float(np.abs(exact).max()), float(np.median(np.abs(exact[exact != 0])))
		clipped = graphs.distance(name, graphs.first, {name: np.clip(given, low, high)}, graphs.exact)
		if clipped.error > MOSTLY * graphs.distance(name, graphs.first, values, graphs.exact).error:
			ends = f"{figure(low)} and {figure(high)}"
			return Difference(
				at,
				"clipping",
				f"{text}, and clipped: values reach {figure(peak)}, and the range ends at {ends}.",
			)
		cause = "outliers" if high - low > 2 * _OUTLIER_RATIO * median else "activation rounding"
		return Difference(
			at,
			cause,
			f"{text}: one step is {figure(scale)}, and half the nonzero values are under {figure(median)}.",
		)

	def _of_other_operators(self, name: str, stretch: Stretch) -> Difference:
		its, ours = self._operators(name)
		layers = self._graphs.other.layers
		new = [at for at in stretch.positions if layers[at].op in set(its) - set(ours)]
		at = new[0] if len(new) == 1 else stretch.positions[-1]
		listed = [some_of(dict.fromkeys(reversed(ops)), 5) or "nothing" for ops in (its, ours)]
		how = f"it takes {listed[0]} where the source takes {listed[1]}"
		if listed[0] == listed[1]:
			how = "the operators are the same, so their settings, constants or inputs differ"
		return Difference(at, "other arithmetic", f"At {self._graphs.label(at)}, {how}.")

	def _values(self, stretch: Stretch) -> dict[str, np.ndarray]:
		return self._graphs.fed_exactly(stretch, self._graphs.first, self._graphs.exact)


def _has_matrix(program: Program, at: int) -> bool:
	"""A bias or a scale may have several axes too, but only one that is long."""
	shapes = (one.shape for one in program.steps[at].operands if isinstance(one, np.ndarray))
	return any(sum(size > 1 for size in shape) > 1 for shape in shapes)


def _weight_count(program: Program, at: int) -> int:
	return sum(one.size for one in program.steps[at].operands if isinstance(one, np.ndarray))


def _forms(own: np.ndarray, like: np.ndarray, *operators: str) -> list[np.ndarray]:
	"""A Gemm may hold its weight either way round."""
	forms = (own, own.T) if "Gemm" in operators else (own,)
	return [form for form in forms if form.shape == like.shape]


def _changes(its: list[np.ndarray], ours: list[np.ndarray], tolerance: float, op: str) -> Iterator[str]:
	for weight, own in zip(its, ours, strict=False):
		forms = _forms(own, weight, op)
		if any(np.array_equal(weight, form, equal_nan=True) for form in forms):
			continue
		floor = tolerance * 1e-3 * float(np.abs(own).max(initial=0))
		changed = [(~np.isclose(weight, form, tolerance, floor, True), form) for form in forms]
		if changed and all(where.any() for where, _ in changed):
			where, form = min(changed, key=lambda found: found[0].sum())
			most = float(np.abs(weight[where].astype(float) - form[where]).max())
			yield f"{where.sum():,} of its {where.size:,} values, by up to {figure(most)}"
