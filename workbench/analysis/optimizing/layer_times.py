"""What each layer gains from a quantized format, and the mixes that this suggests.

A profile only suggests: a layer's time also depends on its neighbours' formats. Each mix is then
built, and timed whole.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import onnx_ir as ir

from workbench import engines
from workbench.analysis.patterns import keep_patterns
from workbench.analysis.profiling import Side, time_layers
from workbench.engines import Variant
from workbench.errors import EngineError
from workbench.evaluation.evaluation import Evaluation
from workbench.models import Arrays, module_path
from workbench.precision import Plan
from workbench.progress import Progress
from workbench.results.analyses import LayerGroup
from workbench.timing.rounds import RESOLUTION

#: A gain or loss under this share of a group's time may be its neighbours' doing.
_DOUBTFUL = 0.25
_MOST_NEIGHBOURS = 3

#: The positions of the groups that are quantized.
Mix = frozenset[int]


@dataclass(frozen=True)
class LayerTimes:
	"""A quantized variant's layers, against the same layers in the format of its rest."""

	variant: Variant
	groups: list[LayerGroup]
	#: A whole call with nothing quantized.
	float_ms: float
	#: Every node that has a format, which a `keep` pattern must not match by accident.
	nodes: frozenset[str]
	#: The nodes whose values are too large for the format of the rest.
	at_risk: frozenset[str] = frozenset()

	@property
	def whole(self) -> Mix:
		return frozenset(range(len(self.groups)))

	def expected_ms(self, mix: Mix) -> float:
		return self.float_ms - sum(self.groups[at].gain_ms for at in mix)

	def suggested(self) -> list[Mix]:
		"""The groups that gain, and those that gain clearly."""
		mixes = (
			frozenset(at for at, g in enumerate(self.groups) if g.gain_ms > share * g.float_ms)
			for share in (0, _DOUBTFUL)
		)
		worthwhile = (1 - RESOLUTION) * self.float_ms
		return [mix for mix in dict.fromkeys(mixes) if self.expected_ms(mix) < worthwhile]

	def neighbours(self, mix: Mix) -> list[Mix]:
		"""`mix` with one group changed, for those that the profile is least sure of."""
		hopes = {
			at: _DOUBTFUL * max(one.float_ms, one.low_ms) + one.gain_ms * (-1 if at in mix else 1)
			for at, one in enumerate(self.groups)
		}
		ranked = sorted(hopes, key=lambda at: -hopes[at])[:_MOST_NEIGHBOURS]
		changed = (mix ^ {at} for at in ranked if hopes[at] > RESOLUTION * self.float_ms)
		return list(filter(None, changed))

	def mixed(self, mix: Mix, graph: ir.Model) -> Variant:
		floats = [node for at in self.whole - mix for node in self.groups[at].nodes]
		wanted = {n: "fp32" if n in self.at_risk else self.variant.recipe.rest for n in floats}
		return self.variant.replace(keep=keep_patterns(graph, wanted, self.nodes))


def time_groups(
	evaluation: Evaluation, variants: Sequence[Variant], feeds: Arrays, progress: Progress
) -> list[LayerTimes]:
	"""`variants` are one in a float format, then the quantized ones that have it as their rest."""
	floats, *sides = time_layers(evaluation, variants, feeds, progress)
	nodes = {str(node.name): node for node in evaluation.model.graph().graph.all_nodes()}
	found = []
	for variant, side in zip(variants[1:], sides, strict=True):
		plan = engines.plan_for(evaluation.model, variant, evaluation.calibration)
		before, after = _by_layer(floats, plan), _by_layer(side, plan)
		groups = [
			LayerGroup(
				names,
				module_path(nodes[names[0]]) or names[0],
				_weights(plan, names),
				variant.precision,
				plan.rest,
				low_ms=sum(after[name] for name in names),
				float_ms=sum(before[name] for name in names),
			)
			for names in _alike(plan, variant.precision, nodes)
		]
		found.append(LayerTimes(variant, groups, floats.ms, frozenset(plan.formats), frozenset(plan.at_risk)))
	return found


def _by_layer(side: Side, plan: Plan) -> defaultdict[str, float]:
	"""Each layer's time, with that of the conversions and activations that serve it."""
	# Timing a kernel by itself costs time, which would count against the engine with more of them.
	overhead = max(sum(one.ms for one in side.layers) - side.ms, 0) / max(len(side.layers), 1)
	overhead *= not side.traced
	times: defaultdict[str, float] = defaultdict(float)
	weighted = plan.survey.layers
	for kernel in side.layers:
		sizes = {n: math.prod(weighted[n].shape) for n in kernel.products if n in weighted}
		for name, size in sizes.items():
			times[name] += max(kernel.ms - overhead, 0) * size / sum(sizes.values())
	if weighted and not times:
		raise EngineError(f"The profile of {side.name} has no time for any of its layers.")
	return times


def _alike(plan: Plan, precision: str, nodes: dict[str, ir.Node]) -> list[list[str]]:
	"""Layers that read one tensor share its quantizer, and those of one shape share their speed."""
	layers = {n: one for n, one in plan.survey.layers.items() if plan.formats.get(n) == precision}
	readers = defaultdict(list)
	for name, layer in layers.items():
		readers[layer.data].append(name)

	def form(name: str) -> tuple[object, ...]:
		sizes = (size if isinstance(size, int) else 0 for size in nodes[name].outputs[0].shape or ())
		return layers[name].op_type, layers[name].shape, layers[name].groups, *sizes

	groups: defaultdict[object, list[str]] = defaultdict(list)
	for names in readers.values():
		groups[tuple(map(form, names))] += names
	return list(groups.values())


def _weights(plan: Plan, names: Iterable[str]) -> str:
	"""Such as "768 to 3072", or "64 to 64 (3×3)" for a convolution."""
	texts = []
	for layer in map(plan.survey.layers.__getitem__, names):
		channels = [layer.shape[0], layer.shape[1] * layer.groups]
		kernel = f" ({'×'.join(map(str, layer.shape[2:]))})" * layer.is_convolution
		texts.append(f"{channels[layer.input_axis]} to {channels[layer.output_axis]}{kernel}")
	return ", ".join(dict.fromkeys(texts))
