"""A plan's steps, and mixes of them with exact ones."""

from bisect import bisect
from collections.abc import Callable, Collection, Hashable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from workbench.precision import FORMATS, SCHEMES, Plan, Recipe, lower_simulated
from workbench.precision.overflow import HEADROOM
from workbench.precision.running_sums import push_factor, running_sums
from workbench.precision.schemes import STATIC, scheme

from .program import Change, Program, Step, is_float
from .statistics import Spread


@dataclass(frozen=True)
class Quantizer:
	"""How a quantized layer reads its activation."""

	format: str
	step: scheme.Step
	#: What smoothing multiplies the activation by, shaped to broadcast.
	factors: np.ndarray | None

	@property
	def rounds(self) -> bool:
		"""False where only the weights are quantized."""
		return SCHEMES[self.format].inputs != "float"

	@property
	def scale(self) -> float | None:
		"""None unless the activation has one fixed grid."""
		return self.step.scale if self.format in STATIC else None

	@property
	def ends(self) -> tuple[float, float]:
		"""The least and the greatest value on that grid."""
		last, scale = FORMATS[self.format].max, self.scale or np.nan
		first = FORMATS[self.format].min if self.step.zero else -last
		return (first - self.step.zero) * scale, (last - self.step.zero) * scale

	@property
	def limit(self) -> float:
		return max(map(abs, self.ends))

	@property
	def smallest(self) -> float:
		return FORMATS[self.format].smallest * (self.scale or np.nan)

	def smooth(self, array: np.ndarray) -> np.ndarray:
		return array if self.factors is None else array * self.factors

	def spread(self, smoothed: np.ndarray) -> Spread:
		# Half a step past the last value still rounds to it.
		low, high = np.add(self.ends, (-self.smallest / 2, self.smallest / 2))
		outside = np.count_nonzero(((smoothed < low) | (smoothed > high)) & np.isfinite(smoothed))
		return replace(Spread.of(smoothed, self.smallest, np.inf), above=int(outside))

	def read(self, array: np.ndarray) -> np.ndarray:
		"""The smoothed activation, on the format's grid."""
		return SCHEMES[self.format].round_input(self.smooth(array), self.step)


class Mixer:
	"""Positions are those of `program.steps`. Weights are converted when a step is first needed."""

	def __init__(self, program: Program, exact: list[Step], plan: Plan, replan: Callable[[Recipe], Plan]) -> None:
		self.program, self.exact, self.plan, self._replan = program, exact, plan, replan
		#: Each step's format; "" where it handles no floats.
		self.formats = [plan.all_formats.get(layer.name, "") for layer in program.layers]
		#: The float format in which each step's results are held.
		self.stored = [plan.held(layer.name) for layer in program.layers]
		#: The steps that round to a float format, and that `keep` can hold at fp32.
		self.rounding = [at for at in range(len(exact)) if self.keepable(at, rounding=True)]
		#: Each quantized layer, with the nodes that are fused into its kernel.
		self.quantizing = self._quantized_groups()
		#: The steps that overflow early, by `HEADROOM`.
		self.tight: Collection[int] = ()
		self._choices = frozenset(self.rounding)
		self._followers = [at for at, name in enumerate(self.stored) if name != "fp32" and at not in self._choices]
		self._reading_fp32 = {
			member
			for at, members in self.quantizing.items()
			for member in members
			if plan.within(program.layers[at].name) == "fp32"
		}
		self._altered: dict[Hashable, Step] = {}

	def keepable(self, at: int, rounding: bool = False) -> list[str]:
		"""The nodes of a step that the plan lowers; with `rounding`, to a float format."""
		members = self.program.layers[at].members
		formats = {name: self.plan.formats.get(name, "fp32") for name in members}
		return [
			name
			for name, chosen in formats.items()
			if (self.plan.held(name) if rounding and FORMATS[chosen].quantized else chosen) != "fp32"
		]

	def held_in(self, value: str) -> str:
		"""The format of a value; for an input, the narrowest that a reader converts it to."""
		producer = self.program.producer.get(value)
		if producer is not None and self.stored[producer] != "fp32":
			return self.stored[producer]
		readers = (self.stored[at] for at in self.program.readers[value] if at in self._choices)
		return min(readers, key=lambda name: FORMATS[name].max, default="fp32")

	def quantizer(self, at: int) -> Quantizer | None:
		if at not in self.quantizing:
			return None
		name = self.program.layers[at].name
		layer, factors = self.plan.survey.layers[name], self.plan.smoothing(name)
		pair = self.plan.placement.inputs.get(name, {}).get(layer.data)
		step = scheme.Step() if pair is None else self.plan.step(pair)
		return Quantizer(self.formats[at], step, None if factors is None else layer.along(factors))

	def as_read(self, at: int, array: Any) -> Any:
		"""A result, less what its next node drops: an integer kernel applies that Relu early."""
		name, calibration = self.program.layers[at].name, self.plan.calibration
		pair = self.plan.placement.outputs.get(name)
		if not pair or not calibration or pair.site[0] == self.plan.survey.nodes[name].output:
			return array
		return np.maximum(array, calibration.histograms[pair.site].lows.min())

	@cached_property
	def whole(self) -> list[Step]:
		"""The plan itself, step for step the simulation's graph."""
		lowered = lower_simulated(self.plan.model, self.plan)
		return list(self.program.cut(lowered, range(len(self.exact))).values())

	@cached_property
	def unquantized(self) -> list[Step]:
		"""The plan with its quantized layers in the format of the rest."""
		names = [self.program.layers[at].name for at in self.quantizing]
		if not names or not self.rounding:
			return self.exact if names else self.whole
		plan = self.plan.with_formats({name: self.plan.held(name) for name in names})
		positions = [at for group in self.quantizing.values() for at in group]
		changed = self.program.cut(lower_simulated(plan.model, plan), positions)
		return [changed.get(at, step) for at, step in enumerate(self.whole)]

	def forget(self) -> None:
		"""Free the converted weights."""
		self._altered.clear()
		for name in ("whole", "unquantized"):
			vars(self).pop(name, None)

	def mix(self, rounded: Collection[int] = (), quantized: Collection[int] = ()) -> list[Step]:
		"""Exact steps, but for those `rounded` to their float format and the `quantized` layers."""
		rounded = set(rounded)
		eight_bit = {
			member
			for at in quantized
			for member in self.quantizing[at]
			if member == at or member in rounded or at not in rounded
		}
		steps, low = list(self.exact), self.low(rounded | eight_bit)
		# What a fused kernel makes is rounded by its reader.
		fused, layers = self.plan.placement.fused, self.program.layers
		rounding = low - {at for at in eight_bit if layers[at].name in fused}
		for at in low:
			planned = self.whole if at in eight_bit or at not in rounded else self.unquantized
			steps[at] = self._entered(at, planned[at], rounding)
		for at, readers in self._written_for.items():
			if at in eight_bit and not readers <= eight_bit:
				steps[at] = self._writing_floats(at)
		return steps

	def in_fp32(self, at: int, read: Change, rounded_weights: bool) -> Step:
		"""A quantized layer's exact step, with its input passed through `read`, which smooths."""
		exact, quantizer = self.exact[at], self.quantizer(at)
		assert quantizer is not None
		if rounded_weights:
			# The weight and the bias lie nearer the result than any other constant of their shapes.
			lowered = {one.shape: one for one in reversed(self.whole[at].weights)}
			operands = [lowered.get(one.shape, one) if is_float(one) else one for one in exact.operands]
			return replace(exact, operands=tuple(operands)).altered({0: read})
		factors = 1 if quantizer.factors is None else quantizer.factors
		return exact.altered({0: lambda array: read(array) / factors})

	def low(self, chosen: Collection[int]) -> set[int]:
		"""These steps, and those that only move their values and so take the same format."""
		low = set(chosen)
		for at in self._followers[bisect(self._followers, min(low, default=len(self.exact))) :]:
			if not self._arriving_exact(self.exact[at], low):
				low.add(at)
		return low

	@cached_property
	def running_sums(self) -> dict[int, int]:
		"""The steps that add up in fp16, and how many terms each."""
		terms = running_sums(self.plan, self.plan.model.graph().graph)
		layers = enumerate(self.program.layers)
		return {at: terms[layer.name] for at, layer in layers if layer.name in terms}

	def with_options(self, **options: Any) -> "Mixer":
		"""The same formats, with other scales, weights or sums."""
		plan = self._replan(replace(self.plan.recipe, **options))
		mixer = Mixer(self.program, self.exact, plan, self._replan)
		mixer.tight = self.tight
		return mixer

	def _arriving_exact(self, step: Step, low: set[int]) -> dict[int, str]:
		"""The operands that the plan would have rounded by now, and their formats."""
		found = {}
		for index, operand in enumerate(step.operands):
			at = self.program.producer.get(operand) if isinstance(operand, str) else None
			if at is not None and at not in low and self.stored[at] != "fp32":
				found[index] = self.stored[at]
		return found

	def _entered(self, at: int, step: Step, low: set[int]) -> Step:
		"""A lowered step with the casts that it needs where exact values enter it."""
		reads_fp32 = at in self._reading_fp32 and step is self.whole[at]
		casts, tight = {} if reads_fp32 else self._arriving_exact(step, low), at in self.tight
		if not casts and not tight:
			return step
		# One object for one computation lets a trial resume where it first differs.
		key = step, tuple(casts), tight
		if key not in self._altered:
			before: dict[int, Change] = {i: FORMATS[name].round for i, name in casts.items()}
			limit = HEADROOM * FORMATS[self.stored[at]].max
			after = partial(_overflow_from, limit) if tight else None
			self._altered[key] = step.altered(before, after)
		return self._altered[key]

	def alone(self, positions: Collection[int], quantized: bool = False) -> list[Step]:
		"""Only these steps in low precision."""
		return self.mix((), positions) if quantized else self.mix(positions)

	def fed_exactly(self, at: int) -> Step:
		"""The plan's step, ready for exact inputs: it rounds them itself, if it rounds at all."""
		return self.whole[at] if self.stored[at] == "fp32" else self._entered(at, self.whole[at], set())

	@cached_property
	def _written_for(self) -> dict[int, set[int]]:
		"""The layers that write integers only while the layers that read them are quantized."""
		found, layers = {}, self.program.layers
		for at in self.quantizing:
			if pair := self.plan.placement.outputs.get(layers[at].name):
				found[at] = self.quantizing.keys() & self.program.readers.get(pair.site[0], ())
		return found

	def _writing_floats(self, at: int) -> Step:
		if at not in self._altered and (quantizer := self.quantizer(at)):
			self._altered[at] = self.in_fp32(at, quantizer.read, rounded_weights=True)
		return self._altered[at]

	def _quantized_groups(self) -> dict[int, tuple[int, ...]]:
		groups: dict[int, tuple[int, ...]] = {
			at: (at,) for at, name in enumerate(self.formats) if name and FORMATS[name].quantized
		}
		owners = {at: at for at in groups}
		placement = self.plan.placement
		for at, layer in enumerate(self.program.layers):
			skips = placement.inputs.get(layer.name, {})
			if at not in groups and (skips or layer.name in placement.fused):
				branch = next(name for name in self.exact[at].inputs if name not in skips)
				before = self.program.producer[branch]
				while before not in owners:  # past a batch norm
					before = self.program.producer[self.exact[before].inputs[0]]
				owners[at] = owners[before]
				groups[owners[at]] += (at,)
		return groups


def _overflow_from(limit: float, array: np.ndarray) -> np.ndarray:
	beyond = np.abs(array) > limit
	return np.where(beyond, np.copysign(np.inf, array), array) if beyond.any() else array


def sum_digits(terms: int, array: np.ndarray) -> np.ndarray:
	"""`round_digits` for a product that adds up that many terms in fp16."""
	with np.errstate(invalid="ignore"):
		error = np.nan_to_num(array - round_digits("fp16", array))
	return round_digits("fp16", array + push_factor(terms) * error)


def round_digits(name: str, array: np.ndarray) -> np.ndarray:
	"""Round to a format's number of digits, as if its range had no ends."""
	digits = (FORMATS[name].mantissa_bits or 0) + 1
	fraction, exponent = np.frexp(array)
	with np.errstate(over="ignore"):
		rounded = np.ldexp(np.rint(fraction * 2**digits), exponent - digits)
	return np.where(np.isinf(rounded), array, rounded).astype(array.dtype, copy=False)
