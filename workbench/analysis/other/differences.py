"""What a stretch of another model does differently from the source, in a sentence."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from workbench.analysis.findings import MOSTLY, figure
from workbench.analysis.other.two_graphs import Stretch, TwoGraphs
from workbench.analysis.program import Program
from workbench.engines.effective import formats_of
from workbench.names import some_of
from workbench.precision import FORMATS

SEVERAL = "several layers"
_OUTLIER_RATIO = 16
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
				{planned.get(layer.name, "fp32")}.union(
					*(formats_of(nodes[n]) for n in layer.members)
				),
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
		label, number = graphs.label(at), self.formats[at]
		if number in ("fp16", "bf16"):
			if changed := self._changed_weight(name, 2.0**-6):
				return changed
			if not np.isfinite(self._values(stretch)[name]).all():
				peak = figure(float(np.abs(graphs.exact[graphs.shared[name].name]).max()))
				text = f"{number} overflows by {graphs.label(last)}, which reaches {peak}."
				return Difference(last, "overflow", text)
			return Difference(at, "rounding", f"{label} computes in {number}.")
		rounds_inputs = any("Quantize" in layers[at].op for at in stretch.positions)
		if rounds_inputs or graphs.plan:
			return Difference(at, "quantized layer", f"{label} computes in {number}.")
		return Difference(at, "weight rounding", f"The weights of {label} are rounded to {number}.")

	def has_unused_change(self, name: str) -> bool:
		"""A weight can differ where these samples do not reach, as in a table of embeddings."""
		at, *more = self._graphs.stretch(name).positions
		return (
			not more
			and _weight_count(self._graphs.other, at) > 1
			and bool(self._changed_weight(name))
		)

	def _changed_weight(self, name: str, tolerance: float = _SAME_WEIGHT) -> Difference | None:
		"""Only where both take the same steps, as folding one into another changes weights too."""
		graphs = self._graphs
		its, ours = (
			[
				at
				for at in stretch.positions
				if program.layers[at].op not in _MOVES or program.steps[at].weights
			]
			for program, stretch in (
				(graphs.other, graphs.stretch(name)),
				(graphs.source, graphs.source_stretch(name)),
			)
		)
		if [graphs.other.layers[at].op for at in its] != [
			graphs.source.layers[at].op for at in ours
		]:
			return None
		for at, own in zip(its, ours, strict=True):
			for changed in _changes(
				graphs.other.steps[at].weights, graphs.source.steps[own].weights, tolerance
			):
				return Difference(
					at,
					"other weights",
					f"A weight of {graphs.label(at)} differs from the source's in {changed}.",
				)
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
		what = (
			f"Input `{step.inputs[0]}`" if maker is None else f"The result of {graphs.label(maker)}"
		)
		codes, exact = values[step.outputs[0]], graphs.exact[graphs.shared[name].name]
		text = f"{what} is rounded to {number}"
		if np.size(scale) > 1 or codes.dtype.kind not in "iu" or not exact.any():
			return Difference(at, "activation rounding", f"{text}.")
		limits, scale = np.iinfo(codes.dtype), scale.item()
		low, high = (np.array([limits.min, limits.max]) - (zero[0].item() if zero else 0)) * scale
		peak, median = float(np.abs(exact).max()), float(np.median(np.abs(exact[exact != 0])))
		clipped = graphs.distance(
			name, graphs.first, {name: np.clip(given, low, high)}, graphs.exact
		)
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
			f"{text}: one step is {figure(scale)}, and half the nonzero values are under "
			f"{figure(median)}.",
		)

	def _of_other_operators(self, name: str, stretch: Stretch) -> Difference:
		graphs, last = self._graphs, stretch.positions[-1]
		its, ours = (
			some_of(dict.fromkeys(program.layers[at].op for at in reversed(part.positions)), 5)
			for program, part in (
				(graphs.other, stretch),
				(graphs.source, graphs.source_stretch(name)),
			)
		)
		how = f"it takes {its} where the source takes {ours}"
		if its == ours:
			how = "the operators are the same, so their settings, constants or inputs differ"
		text = f"{graphs.label(last)} gives other values from the same tensors: {how}."
		return Difference(last, "other arithmetic", text)

	def _values(self, stretch: Stretch) -> dict[str, np.ndarray]:
		return self._graphs.fed_exactly(stretch, self._graphs.first, self._graphs.exact)


def _has_matrix(program: Program, at: int) -> bool:
	"""A bias or a scale may have several axes too, but only one that is long."""
	shapes = (one.shape for one in program.steps[at].operands if isinstance(one, np.ndarray))
	return any(sum(size > 1 for size in shape) > 1 for shape in shapes)


def _weight_count(program: Program, at: int) -> int:
	return sum(one.size for one in program.steps[at].operands if isinstance(one, np.ndarray))


def _changes(its: list[np.ndarray], ours: list[np.ndarray], tolerance: float) -> Iterator[str]:
	for weight, own in zip(its, ours, strict=False):
		forms = [form for form in (own, own.T) if form.shape == weight.shape]
		if any(np.array_equal(weight, form, equal_nan=True) for form in forms):
			continue
		floor = tolerance * 1e-3 * float(np.abs(own).max(initial=0))
		changed = [(~np.isclose(weight, form, tolerance, floor, True), form) for form in forms]
		if changed and all(where.any() for where, _ in changed):
			where, form = min(changed, key=lambda found: found[0].sum())
			most = float(np.abs(weight[where].astype(float) - form[where]).max())
			yield f"{where.sum():,} of its {where.size:,} values, by up to {figure(most)}"
