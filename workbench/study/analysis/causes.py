"""Why a suspect does harm. A second trial that removes one mechanism decides between two."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from workbench.measure.mixing import Quantizer, round_digits
from workbench.measure.program import Change, Step, is_float
from workbench.measure.statistics import Spread, sum_of_squares
from workbench.precision import FORMATS
from workbench.study.analysis.scan import Region, Scan
from workbench.study.analysis.suspects import Bench, Suspect

HARMLESS = "harmless overflow"
#: A mechanism is the cause if the effect is this many times larger with it than without.
_DECISIVE = 3.0
#: Values are outliers from this many times the typical size. A normal sample reaches about 5.
_OUTLIER_RATIO = 10.0
_MOSTLY = math.sqrt(0.5)


@dataclass
class Finding:
    #: The step that it is filed under, and all that must be held in fp32 to remove it.
    at: int
    positions: tuple[int, ...]
    cause: str
    effect: float
    explanation: str


def figure(value: float) -> str:
    """95,671 or 2.1e7 or 0.0031"""
    if 100 <= abs(value) < 1e6:
        return f"{value:,.0f}"
    return f"{value:.2g}".replace("e+0", "e").replace("e+", "e").replace("e-0", "e-")


class Examiner:
    """Its methods only read, so several suspects can be examined at once."""

    def __init__(self, bench: Bench, scan: Scan, suspects: list[Suspect]) -> None:
        self._bench, self._scan, self._subject = bench, scan, bench.subject
        self._mixer, self._label = bench.subject.mixer, bench.subject.label
        self._in_a_region = {at for one in suspects if one.region for at in one.positions}

    def examine(self, suspect: Suspect) -> list[Finding]:
        if suspect.parts:
            return [self._spread_out(suspect)]
        return [self._quantized(suspect)] if suspect.quantized else self._rounded(suspect)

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

    # Float formats

    def _rounded(self, suspect: Suspect) -> list[Finding]:
        positions, effect = suspect.positions, suspect.effect
        name = self._float_format(positions[0])
        digits_only = self._with_digits_only(positions, name)
        half_a_step = 2.0 ** -((FORMATS[name].mantissa_bits or 0) + 1)
        if effect > max(_DECISIVE * digits_only, half_a_step) and (found := self._range(suspect)):
            return found
        overflowing = self.overflowing(suspect.region)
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
            return [Finding(at, positions, "underflow", effect, self._underflow(suspect, name))]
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

    def _underflow(self, suspect: Suspect, name: str) -> str:
        at, number = suspect.positions[0], FORMATS[name]
        size = "some values are tiny"
        if suspect.region:
            size = (
                f"values are about {figure(self._scan.spreads[suspect.region.values[0]].typical)}"
            )
        return (
            f"{name} underflows in {self._label(at)}: {size}, and {name} loses digits below "
            f"{figure(number.smallest_normal)} and gives zero below {figure(number.smallest / 2)}."
        )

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
        weighted = any(self._subject.exact[one].weights for one in positions)
        if (
            weighted
            and self._with_digits_only(positions, name, weights_only=True) > _MOSTLY * effect
        ):
            text = f"The weights of {self._label(at)} are rounded: {digits}."
            return Finding(at, positions, "weight rounding", effect, text)
        others = f" and {len(positions) - 1} linked nodes" if len(positions) > 1 else ""
        text = f"The values in {self._label(at)}{others} are rounded: {digits}."
        return Finding(at, positions, "rounding", effect, text)

    def _with_digits_only(
        self, positions: tuple[int, ...], name: str, weights_only: bool = False
    ) -> float:
        """The effect of rounding these steps to the format's digits, in an endless range."""
        steps, rounding = list(self._subject.exact), partial(round_digits, name)
        for at in positions:
            operands = enumerate(steps[at].operands)
            before: dict[int, Change] = {
                index: rounding for index, one in operands if is_float(one) or not weights_only
            }
            steps[at] = steps[at].altered(before, None if weights_only else rounding)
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

    # Quantized formats

    def _quantized(self, suspect: Suspect) -> Finding:
        at, effect = suspect.positions[0], suspect.effect
        quantizer, label = self._mixer.quantizer(at), self._label(at)
        assert quantizer is not None
        if at in self._in_a_region:  # its overflow has a finding of its own
            effect = self._bench.effect(self._quantizing(at, quantizer, True, True))
        from_weights = self._bench.effect(self._quantizing(at, quantizer, False, True))
        seen = _InputSums(quantizer)
        from_input = 0.0
        if quantizer.scale is not None:
            from_input = self._bench.effect(self._quantizing(at, quantizer, True, False))
            self._sum_input(at, seen)
        name = quantizer.format
        if max(from_weights, from_input) * _DECISIVE < effect:
            cause = "activation rounding"
            text = f"The result of {label}, or the skip that is added to it, is rounded to {name}."
        elif from_weights >= from_input:
            cause = "weight rounding"
            levels = 2 ** FORMATS[name].bits
            text = f"The weights of {label} are rounded to the {levels} levels of {name}."
        else:
            cause, text = seen.explain(label, self._origin(at))
        return Finding(at, (at,), cause, effect, text)

    def _quantizing(self, at: int, quantizer: Quantizer, data: bool, weight: bool) -> list[Step]:
        """Exact steps, of which one reads its activation or its weight quantized."""
        steps = list(self._subject.exact)
        factors = 1 if quantizer.factors is None else quantizer.factors
        before: dict[int, Change] = {0: lambda array: quantizer.read(array) / factors}
        if weight:
            shape = steps[at].weights[0].shape
            rounded = next(w for w in self._mixer.whole[at].weights if w.shape == shape)
            before = {0: quantizer.read if data else quantizer.smooth, 1: lambda _: rounded}
        steps[at] = steps[at].altered(before)
        return steps

    def _sum_input(self, at: int, sums: "_InputSums") -> None:
        for batch, values in zip(
            self._bench.trials.batches, self._bench.trials.before(at), strict=True
        ):
            array = self._subject.quantized_input(at, batch, values)
            assert array is not None
            sums.add(array)

    def _origin(self, at: int) -> str:
        """The weighted layer, or the input, that a layer's activation comes from."""
        program, name = self._subject.program, self._subject.exact[at].inputs[0]
        while (maker := program.producer.get(name)) is not None:
            step = self._subject.exact[maker]
            if len(step.inputs) != 1 or any(weight.size > 1 for weight in step.weights):
                return self._label(maker)
            name = step.inputs[0]
        return f"input `{name}`"


class _InputSums:
    """What quantizing does to one layer's activation."""

    def __init__(self, quantizer: Quantizer) -> None:
        self._quantizer, self._spread = quantizer, Spread()
        self._squared_error = self._squared_clipping = 0.0
        self._medians: list[float] = []

    def add(self, array: np.ndarray) -> None:
        quantizer = self._quantizer
        self._spread += Spread.of(
            array, quantizer.smallest, quantizer.limit + quantizer.smallest / 2
        )
        sizes = np.abs(array[np.isfinite(array) & (array != 0)])
        self._squared_error += sum_of_squares(
            FORMATS[quantizer.format].round(sizes, quantizer.scale) - sizes
        )
        self._squared_clipping += sum_of_squares(np.maximum(sizes - quantizer.limit, 0))
        self._medians += [float(np.median(sizes))] if sizes.size else []

    def explain(self, label: str, origin: str) -> tuple[str, str]:
        quantizer, spread, name = self._quantizer, self._spread, self._quantizer.format
        typical = float(np.median(self._medians or [0]))
        lost = spread.below / max(spread.count, 1)
        if self._squared_clipping > self._squared_error / 2:
            return "clipping", (
                f"{name} clips the input of {label}: values reach {figure(spread.peak)}, and "
                f"calibration ended the range at {figure(quantizer.limit)}."
            )
        step = f"one step is {figure(quantizer.smallest)}"
        if (quantizer.limit > _OUTLIER_RATIO * typical and name == "int8") or lost > 0.25:
            return "outliers", (
                f"Outliers waste the {name} range in {label}: its input, from {origin}, reaches "
                f"{figure(spread.peak)} while half the values are under {figure(typical)}. So "
                f"{step}, and {lost:.0%} of the values round to zero."
            )
        grid = step if name == "int8" else f"{name} keeps about 1 digit"
        return "activation rounding", (
            f"The input of {label} is rounded to {name}: its values are about {figure(typical)}, "
            f"and {grid}."
        )
