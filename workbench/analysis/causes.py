"""Why a suspect does harm. A second trial that removes one mechanism decides between two."""

import math
from functools import partial

import numpy as np

from workbench.data.distance import Distance
from workbench.precision import FORMATS
from workbench.precision.running_sums import TERMS_AT_ONCE

from .findings import DECISIVE, HARMLESS, MOSTLY, Finding, figure
from .mixing import round_digits, sum_digits
from .program import Change, is_float
from .quantization import examine_layer
from .scan import Region, Scan
from .suspects import Bench, Suspect

_NOTICEABLE = 1.25


class Examiner:
	"""Its methods only read, so several suspects can be examined at once."""

	def __init__(self, bench: Bench, scan: Scan, suspects: list[Suspect]) -> None:
		self._bench, self._scan, self._subject = bench, scan, bench.subject
		self._mixer, self._label = bench.subject.mixer, bench.subject.label
		self._in_a_region = {at for one in suspects if one.region for at in one.positions}

	def examine(self, suspect: Suspect) -> list[Finding]:
		if suspect.parts:
			return [self._spread_out(suspect)]
		if suspect.quantized:
			overflows = suspect.positions[0] in self._in_a_region
			return [examine_layer(self._bench, suspect, overflows)]
		return self._rounded(suspect)

	def overflowing(self, region: Region | None) -> list[str]:
		return [name for name in region.values if self._scan.spreads[name].above] if region else []

	def _spread_out(self, group: Suspect) -> Finding:
		first, last = min(group.positions), max(group.positions)
		name = self._mixer.formats[first] if group.quantized else self._float_format(first)
		text = (
			f"Rounding to {name} in {len(group.positions):,} nodes, from {self._label(first)} to "
			f"{self._label(last)}, measured together."
		)
		heaviest = max(group.positions, key=self._subject.workload.operations.__getitem__)
		return Finding(heaviest, group.positions, "rounding", group.effect, text)

	def _rounded(self, suspect: Suspect) -> list[Finding]:
		positions, effect = suspect.positions, suspect.effect
		name = self._float_format(positions[0])
		digits_only = self._with_digits_only(positions, name)
		half_a_step = 2.0 ** -((FORMATS[name].mantissa_bits or 0) + 1)
		overflowing = self.overflowing(suspect.region)
		# An overflow is harmless only if an endless range would do no better.
		margin = _NOTICEABLE if overflowing else DECISIVE
		if effect > max(margin * digits_only, half_a_step) and (found := self._range(suspect)):
			return found
		found = [self._digits(suspect, name)] if effect > half_a_step * bool(overflowing) else []
		if overflowing:
			at, text = self._overflow(overflowing[0], positions[0])
			text += " This is harmless: later nodes discard or saturate these values."
			found.append(Finding(at, positions, HARMLESS, max(effect - digits_only, 0.0), text))
		return found

	def _range(self, suspect: Suspect) -> list[Finding]:
		"""What the ends of the format's range do to it."""
		positions, effect, at = suspect.positions, suspect.effect, suspect.positions[0]
		name = self._float_format(at)
		if name == "tf32":
			return []
		if text := self._constant_out_of_range(at, name):
			return [Finding(at, positions, "constant out of range", effect, text)]
		if not (overflowing := self.overflowing(suspect.region)):
			return self._underflow(suspect, name) or self._overflow_inside(suspect, name)
		at, text = self._overflow(overflowing[0], at)
		sums = self._residual_sums(overflowing)
		if not sums:
			return [Finding(at, positions, "overflow", effect, text)]
		peak = max(self._scan.spreads[self._subject.exact[one].outputs[0]].peak for one in sums)
		path = (
			f"The residual path carries values up to {figure(peak)} onward from "
			f"{self._label(sums[0])}, so its sums and the nodes that read them need fp32."
		)
		if at == sums[0]:
			return [Finding(at, positions, "overflow", effect, f"{text} {path}")]
		carried = self._bench.effect(self._mixer.alone(sums))
		return [
			Finding(at, positions, "overflow", effect, text),
			Finding(sums[0], positions, "overflow", carried, f"{name} overflows again. {path}"),
		]

	def _overflow(self, value: str, otherwise: int) -> tuple[int, str]:
		producer, name = self._subject.program.producer.get(value), self._mixer.held_in(value)
		at = otherwise if producer is None else producer
		where = f"as {self._label(at)} reads input `{value}`"
		if producer is not None:
			where = f"in {self._label(at)}"
		what = "squares" if producer is not None and self._squares(at) else "values"
		return at, (
			f"{name} overflows {where}: {what} reach {figure(self._scan.spreads[value].peak)} and "
			f"{name} ends at {figure(FORMATS[name].max)}."
		)

	def _underflow(self, suspect: Suspect, name: str) -> list[Finding]:
		at, number, spreads = suspect.positions[0], FORMATS[name], self._scan.spreads
		step = self._subject.exact[at]
		around = [spreads[value] for value in (*step.inputs, *step.outputs) if value in spreads]
		if suspect.region and not spreads[suspect.region.values[0]].has_mask:
			size = f"values are about {figure(spreads[suspect.region.values[0]].typical)}"
		elif any(spread.below for spread in around):
			size = "some values are tiny"
		else:
			return []
		text = (
			f"{name} underflows in {self._label(at)}: {size}, and {name} loses digits below "
			f"{figure(number.smallest_normal)} and gives zero below {figure(number.smallest / 2)}."
		)
		return [Finding(at, suspect.positions, "underflow", suspect.effect, text)]

	def _overflow_inside(self, suspect: Suspect, name: str) -> list[Finding]:
		"""The tensors in a branch or a loop are out of sight, until an infinity leaves it."""
		at = suspect.positions[0]
		planned, exact = self._mixer.fed_exactly(at), self._subject.exact[at]
		for values in self._bench.trials.before(at):
			pairs = zip(planned(values).values(), exact(values).values(), strict=True)
			if any(math.isinf(Distance.between(*pair).error) for pair in pairs):
				text = (
					f"{name} overflows inside {self._label(at)}: what it reads and should write is "
					f"in range, and a value on the way passes {figure(FORMATS[name].max)}."
				)
				return [Finding(at, suspect.positions, "overflow", suspect.effect, text)]
		return []

	def _constant_out_of_range(self, at: int, name: str) -> str | None:
		number = FORMATS[name]
		for weight in self._subject.exact[at].weights:
			finite = np.abs(weight[np.isfinite(weight)])
			peak = float(finite.max(initial=0))
			if peak > number.max:
				fate = f"{name} ends at {figure(number.max)}, so it is clamped"
			elif 0 < peak < number.smallest_normal:
				fate = f"{name} makes it {figure(float(number.round(peak)))}"
			else:
				continue
			return f"A constant of {self._label(at)} is {figure(peak)} in size, and {fate}."
		return None

	def _digits(self, suspect: Suspect, name: str) -> Finding:
		positions, effect = suspect.positions, suspect.effect
		at = positions[0]
		digits = f"{name} keeps about {((FORMATS[name].mantissa_bits or 0) + 1) * 0.301:.0f} digits"
		terms = self._mixer.running_sums.get(at)
		if terms and self._with_digits_only(positions, name, sums=False) < MOSTLY * effect:
			text = (
				f"{self._label(at)} adds up {terms:,} terms, and rounds the running sum to fp16 "
				f"after every {TERMS_AT_ONCE}."
			)
			return Finding(at, positions, "fp16 sums", effect, text)
		weighted = any(self._subject.exact[one].weights for one in positions)
		if weighted and self._with_digits_only(positions, name, weights_only=True) > MOSTLY * effect:
			text = f"The weights of {self._label(at)} are rounded: {digits}."
			return Finding(at, positions, "weight rounding", effect, text)
		others = f" and {len(positions) - 1} linked nodes" if len(positions) > 1 else ""
		text = f"The values in {self._label(at)}{others} are rounded: {digits}."
		return Finding(at, positions, "rounding", effect, text)

	def _with_digits_only(
		self, positions: tuple[int, ...], name: str, weights_only: bool = False, sums: bool = True
	) -> float:
		"""The effect of rounding these steps to the format's digits, in an endless range."""
		steps, rounding = list(self._subject.exact), partial(round_digits, name)
		for at in positions:
			operands = enumerate(steps[at].operands)
			before: dict[int, Change] = {
				index: rounding for index, one in operands if is_float(one) or not weights_only
			}
			terms = self._mixer.running_sums.get(at) if sums else None
			after = partial(sum_digits, terms) if terms else rounding
			steps[at] = steps[at].altered(before, None if weights_only else after)
		return self._bench.effect(steps)

	def _float_format(self, at: int) -> str:
		nodes = self._mixer.keepable(at, rounding=True)
		name = self._mixer.plan.formats[nodes[0]]
		return self._mixer.plan.rest if FORMATS[name].quantized else name

	def _squares(self, at: int) -> bool:
		op, step = self._subject.program.layers[at].op, self._subject.exact[at]
		power = step.operands[-1]
		is_two = isinstance(power, np.ndarray) and power.size == 1 and power.item() == 2
		return (op == "Mul" and len(step.operands) == 1) or (op == "Pow" and is_two)

	def _residual_sums(self, values: list[str]) -> list[int]:
		"""The steps that make one of these values by adding a branch to what it was made from."""
		program, exact = self._subject.program, self._subject.exact
		found = []
		for at in (program.producer[name] for name in values if name in program.producer):
			if program.layers[at].op == "Add" and len(inputs := exact[at].inputs) == 2:
				skip, branch = sorted(inputs, key=lambda name: program.producer.get(name, -1))
				reached = {skip}
				for step in exact[program.producer.get(skip, -1) + 1 : at]:
					if not reached.isdisjoint(step.inputs):
						reached.update(step.outputs)
				# A branch has weights of its own: x + x³ is no residual path.
				makers = (exact[program.producer[name]] for name in reached - {skip})
				if branch in reached and any(w.ndim > 1 for step in makers for w in step.weights):
					found.append(at)
		return found
