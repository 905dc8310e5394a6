"""A plan: one format for each node of one model."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from workbench.errors import VariantError, did_you_mean
from workbench.models import Model

from . import notes
from .calibration import Calibration
from .formats import FORMATS, HALVES, parse_precision
from .layers import Layer
from .operators import PRODUCTS, first_opset
from .overflow import nodes_at_risk
from .placement import Pair, Placement, Site, place, possible_sites
from .recipe import DEFAULT_CALIBRATOR, Recipe, select_each
from .rounding import Rounding
from .schemes import CALIBRATED, SCHEMES, STATIC
from .schemes.scheme import Step
from .survey import NodeFacts, Role, Survey, constant_peaks, survey
from .target import Target

#: The first opset with casts to each format, or with its scheme's form.
_OPSET_FOR = {"bf16": 13} | {name: scheme.opset for name, scheme in SCHEMES.items()}
#: Before it, a Gemm cannot do without its bias.
_OPSET_FOR_WIDE_SUMS = 11


@dataclass(frozen=True, eq=False)
class Plan:
	"""The format of each node, and the scales of what is quantized."""

	recipe: Recipe
	model: Model = field(repr=False)
	calibration: Calibration | None = field(repr=False)
	#: The nodes that `keep` or `with_formats` named, and the format asked for each.
	chosen: Mapping[str, str] = field(repr=False)
	target: Target = field(repr=False)

	@cached_property
	def survey(self) -> Survey:
		return survey(self.model)

	@cached_property
	def formats(self) -> dict[str, str]:
		"""The format of each node that does float arithmetic, in graph order."""
		return {
			name: self._possible(name, facts, self.chosen.get(name) or self._default(name, facts))
			for name, facts in self.survey.nodes.items()
			if facts.role is Role.COMPUTES or (facts.role is Role.FOLLOWS and name in self.chosen)
		}

	@cached_property
	def all_formats(self) -> dict[str, str]:
		"""`formats`, and also the nodes that only move floats or cannot change their type."""
		found: dict[str, str] = {}
		for name, facts in self.survey.nodes.items():
			if name in self.formats:
				found[name] = self.formats[name]
			elif facts.role is Role.FOLLOWS:
				arriving = {self._held(s.node, found[s.node]) if s.node else s.native for s in facts.sources}
				followed = "fp32" if len(arriving) > 1 else min(arriving, default=facts.native)
				found[name] = self._possible(name, facts, followed)
			else:
				found[name] = facts.native
		return found

	@property
	def layers(self) -> list[str]:
		"""The convolutions and matrix products with a weight: the nodes that can be quantized."""
		return list(self.survey.layers)

	@property
	def rest(self) -> str:
		"""The float format that quantized layers read and write."""
		return "fp32" if self.recipe.base == "tf32" else self.recipe.base

	@cached_property
	def at_risk(self) -> dict[str, float]:
		"""The nodes that are held in fp32 since fp16 might overflow, and what each reaches."""
		peaks = self.calibration.peaks if self.calibration and self._wants_guard else None
		found = {} if peaks is None else nodes_at_risk(self.model, peaks)
		return {node: peak for node, peak in found.items() if self.chosen.get(node) not in HALVES}

	@property
	def _wants_guard(self) -> bool:
		"""A file in fp16, or a quantized one, has made its own choice."""
		is_plain = not self.survey.file_quantized and "fp16" not in self.survey.file_halves
		return self.recipe.guards_rest and is_plain

	@cached_property
	def spared(self) -> list[str]:
		"""The heads of a language model that take `rest`, as nothing else was asked for them."""
		spares = self.recipe.spares_heads and not self.survey.file_quantized
		return sorted(self.survey.heads.difference(self.chosen)) if spares else []

	def held(self, node: str) -> str:
		"""The type of the tensors around a node."""
		return self._held(node, self.all_formats.get(node, "fp32"))

	def _held(self, node: str, name: str) -> str:
		if name in SCHEMES:
			return "fp32" if node in self.at_risk else self.rest
		return "fp32" if name == "tf32" else name

	def within(self, node: str) -> str:
		"""The float type of a quantized layer's scales and operands."""
		return self.target.within(self.survey.layers[node], self.formats[node], self.held(node))

	@cached_property
	def refused(self) -> dict[str, str]:
		"""The layers that the target cannot quantize as was asked, and the rule for each."""
		asked = {node: self.chosen.get(node, self.recipe.precision) for node in self.survey.layers}
		return {
			node: rule
			for node, name in asked.items()
			if name in SCHEMES and not self.survey.file_quantized and node not in self.spared
			if (rule := self._why_not(node, name))
		}

	@cached_property
	def fp16_products(self) -> list[str]:
		"""The products whose terms are fp16 values; integer weights are widened to them."""
		return [
			node
			for node, name in self.formats.items()
			if self.survey.nodes[node].op_type in PRODUCTS
			if self.held(node) == "fp16" and not _rounds_inputs(name)
		]

	@property
	def sums_in_fp16(self) -> bool:
		"""Whether any product rounds its running sum."""
		return self.target.sums_in_fp16 and not self.recipe.accumulate and bool(self.fp16_products)

	@cached_property
	def placement(self) -> Placement:
		reads: dict[str, Pair] = {}
		first: dict[tuple[Site, str], str] = {}
		for node, layer in self.survey.layers.items():
			name, smoothed = self.formats[node], self.smoothing(node) is not None
			if smoothed or _rounds_inputs(name):
				owner = first.setdefault((layer.site, name), node) if smoothed else None
				reads[node] = Pair(layer.site, name, self.within(node), owner)
		# Only TensorRT gains by a quantized skip, and it takes no graph with zero points.
		skips = not self.asymmetric
		return place(self.survey, self.formats, self.rest, reads, self.target, skips)

	@cached_property
	def opset(self) -> int:
		"""The lowest opset that can express this plan, and never below the model's own."""
		needed = [self.survey.opset, _OPSET_FOR_WIDE_SUMS * bool(self.recipe.accumulate)]
		for node, name in self.all_formats.items():
			facts, held = self.survey.nodes[node], self.held(node)
			if facts.slots is not None and name != facts.native:
				since = first_opset(facts.op_type, facts.slots, held, self.survey.opset)
				needed += [_OPSET_FOR.get(name, 0), _OPSET_FOR.get(held, 0), since or 0]
		return max(needed)

	@cached_property
	def summary(self) -> str:
		"""What the plan really does, such as "int8 (20 of 21 layers), rest fp16"."""
		text = notes.summarise(self.survey, self.recipe, self.formats, self.rest)
		text += f" with {len(self.widened):,} nodes in fp32" * bool(self.widened)
		text += f", weights by {str(self.recipe.weights).upper()}" * bool(self.fitted_layers)
		text += f", blocks of {self.recipe.block}" * bool(self.recipe.block)
		return text + ", sums in fp32" * bool(self.recipe.accumulate and self.fp16_products)

	@cached_property
	def notes(self) -> tuple[str, ...]:
		"""Sentences on where the plan departs from what the recipe's name suggests."""
		held = {node: self.held(node) for node in self.all_formats}
		asked = {*self.chosen, *self.at_risk}
		found = notes.on_structure(self.survey, self.recipe, self.formats, asked)
		found += notes.on_refusals(self.refused, self.rest) + notes.on_idle_options(self.recipe)
		found += notes.on_overflow(self.widened) + notes.on_heads(self.spared, self.recipe)
		if self._wants_guard and (self.calibration is None or self.calibration.peaks is None):
			found.append(notes.UNGUARDED)
		if self.recipe.smooths_itself:
			found += notes.on_smoothing(list(filter(self.strength, self.layers)), self.layers)
		if self.recipe.weights:
			found += notes.on_fitting(self.formats, self.fitted_layers, self.recipe.weights)
		pairs = (pair for read in self.placement.inputs.values() for pair in read.values())
		found += notes.on_inputs({pair.format for pair in pairs}, self.asymmetric)
		if self.target.integer_kernels:
			found += notes.on_integer_kernels(self.survey, self.formats, self.placement)
			found += notes.on_shared_weights(self.survey, self.formats)
		if any(name in HALVES for name in held.values()):
			found += notes.on_constants(self.survey, constant_peaks(self.model), held)
		return tuple(found)

	@property
	def widened(self) -> dict[str, float]:
		"""Of `at_risk`, those that do arithmetic and that the user has not kept anyway."""
		return {
			node: peak
			for node, peak in self.at_risk.items()
			if node in self.formats and self.chosen.get(node) != "fp32"
		}

	@property
	def asymmetric(self) -> bool:
		"""Whether its int8 inputs have zero points."""
		return self.target.asymmetric and self.recipe.may_be_asymmetric

	def scale(self, value: str) -> float | None:
		"""The step at which an activation is quantized (after any smoothing), or None."""
		pairs = [read[value] for read in self.placement.inputs.values() if value in read]
		pairs += [pair for pair in self.placement.outputs.values() if pair.site[0] == value]
		return self.step(pairs[0]).scale if pairs and pairs[0].format in STATIC else None

	def step(self, pair: Pair) -> Step:
		if pair.format not in CALIBRATED:
			return Step()
		assert self.calibration is not None
		asymmetric = self.asymmetric and pair.format == "int8"
		# Blocks find their own range, and only need the room.
		calibrator = (self.recipe.calibrator or DEFAULT_CALIBRATOR) if pair.format in STATIC else "max"
		ends = self.calibration.ends(pair.site, pair.format, calibrator, self.factors(pair), asymmetric)
		return SCHEMES[pair.format].step(*ends, FORMATS[pair.within], asymmetric)

	def evening(self, pair: Pair, layer: Layer) -> np.ndarray | None:
		"""Factors that give each channel of a result its own range, if no layer reads it."""
		assert self.calibration is not None
		if not self.asymmetric or pair.site in self.calibration.weights:
			return None
		(scale, zero), grid = self.step(pair), FORMATS[pair.format]
		shares = self.calibration.shares(pair.site, (grid.min - zero) * scale, (grid.max - zero) * scale)
		return layer.along(1 / shares) if shares.min() < 1 else None

	def factors(self, pair: Pair) -> np.ndarray | None:
		return self.smoothing(pair.smoothed_for) if pair.smoothed_for else None

	def strength(self, node: str) -> float:
		"""How far a layer's input is smoothed: as was asked, or else as was found to help."""
		name = self.formats[node]
		if name not in CALIBRATED or self.calibration is None:
			return 0.0
		if not self.recipe.smooths_itself:
			return self.recipe.smooth or 0.0
		return self.calibration.strengths.get(name, {}).get(self.survey.layers[node].site, 0.0)

	def smoothing(self, node: str) -> np.ndarray | None:
		"""What each channel of a layer's input is multiplied by before it is quantized."""
		return self.rounding(node).factors if self.formats[node] in SCHEMES else None

	@cached_property
	def fitted_layers(self) -> dict[str, Layer]:
		"""Those whose weights the recipe fits to their inputs."""
		layers = self.survey.layers.items() if self.recipe.weights else ()
		return {n: x for n, x in layers if self.formats[n] in SCHEMES and not x.is_convolution}

	def plain_rounding(self, node: str) -> Rounding:
		"""How a quantized layer's weight is rounded, before any fitting."""
		layer, name, factors = self.survey.layers[node], self.formats[node], None
		if self.calibration and (strength := self.strength(node)):
			factors = self.calibration.factors(layer.site, strength)
		within = FORMATS[self.within(node)]
		return Rounding(layer, SCHEMES[name], self.recipe.block_of(name), within, factors)

	def rounding(self, node: str) -> Rounding:
		plain = self.plain_rounding(node)
		if node not in self.fitted_layers:
			return plain
		assert self.calibration is not None
		fit = self.calibration.fits[self.rounding_key(node)]
		return replace(plain, factors=fit.factors, fit=fit)

	def rounding_key(self, node: str) -> tuple[object, ...]:
		"""All that decides a layer's rounded weight, but for the model and the samples."""
		name, recipe = self.formats[node], self.recipe
		return (
			node,
			name,
			self.within(node),
			recipe.block_of(name),
			self.strength(node),
			recipe.weights,
		)

	def corrects_bias(self, node: str) -> bool:
		"""Whether a layer's bias makes up for the mean effect of rounding its weights."""
		automatic = (self.recipe.calibrator or DEFAULT_CALIBRATOR) == "auto"
		calibrated = self.formats.get(node) in STATIC
		return automatic and calibrated and self.survey.layers[node].has_plain_bias

	def with_formats(self, formats: Mapping[str, str]) -> "Plan":
		"""Return this plan with some nodes in other formats, as far as each can take its own."""
		for node in formats.keys() - self.survey.nodes.keys():
			raise VariantError(
				f"No node named {node!r} handles floats in this model.{did_you_mean(node, self.survey.nodes)}"
			)
		parsed = {node: parse_precision(name) for node, name in formats.items()}
		return _checked(replace(self, chosen={**self.chosen, **parsed}))

	def with_recipe(self, recipe: Recipe) -> "Plan":
		"""Another plan for the same model, statistics and target."""
		return make_plan(self.model, recipe, self.calibration, self.target)

	def _why_not(self, node: str, name: str) -> str | None:
		return self.target.why_not(self.survey.layers[node], name, self.recipe.block_of(name))

	def _default(self, node: str, facts: NodeFacts) -> str:
		precision, base = self.recipe.precision, self.recipe.base
		if FORMATS[precision].quantized:
			if self.survey.file_quantized:
				return facts.native
			if node in self.survey.layers and node not in self.spared:
				return precision
		# A file that is already in 16 bits has made its own choice of what to keep in fp32.
		if base in self.survey.file_halves or (base not in HALVES and facts.native in HALVES):
			return facts.native
		return base

	def _possible(self, node: str, facts: NodeFacts, name: str) -> str:
		"""`name`, or the nearest format that this node can take."""
		if FORMATS[name].quantized:
			is_layer = node in self.survey.layers and not self.survey.file_quantized
			if is_layer and not self._why_not(node, name):
				return name
			name = self.rest
		if name == "fp16" and node in self.at_risk:
			return "fp32"
		if name == "tf32":
			return name if facts.op_type in PRODUCTS else "fp32"
		assert facts.slots is not None
		allowed = first_opset(facts.op_type, facts.slots, name, self.survey.opset)
		return name if allowed and not self.target.lacks(facts.op_type, name) else "fp32"


def _rounds_inputs(name: str) -> bool:
	return name in SCHEMES and SCHEMES[name].inputs != "float"


def needs_calibration(model: Model, recipe: Recipe) -> bool:
	"""Not if the model has no layer to quantize, or brings its own scales."""
	return recipe.calibrates and bool(possible_sites(survey(model)))


def why_nothing_is_left(model: Model, recipe: Recipe, target: Target) -> str | None:
	"""The target's rules, if they keep every layer from a quantized precision."""
	if not FORMATS[recipe.precision].quantized:
		return None
	plan = Plan(recipe, model, None, _chosen(model, recipe), target)
	left = not plan.refused or len(plan.refused) + len(plan.spared) < len(plan.layers)
	return None if left else " ".join(dict.fromkeys(plan.refused.values()))


def make_plan(
	model: Model,
	recipe: Recipe,
	calibration: Calibration | None = None,
	target: Target | None = None,
) -> Plan:
	"""Give each node of `model` its format. `prepare_plan` also measures what it needs."""
	return _checked(Plan(recipe, model, calibration, _chosen(model, recipe), target or Target()))


def _chosen(model: Model, recipe: Recipe) -> dict[str, str]:
	chosen: dict[str, str] = {}
	if recipe.keep:
		for nodes, name in zip(select_each(model.graph(), recipe.kept), recipe.kept.values(), strict=True):
			chosen.update(dict.fromkeys(nodes, name))
	return chosen


def _checked(plan: Plan) -> Plan:
	known = plan.calibration.histograms if plan.calibration is not None else {}
	for node, name in plan.formats.items():
		if name in CALIBRATED and plan.survey.layers[node].site not in known:
			raise VariantError(
				f"{name} needs the range of the values that reach {node!r}, and has no samples to "
				"measure it on. Pass calibration= with inputs like the real ones."
			)
	return plan
