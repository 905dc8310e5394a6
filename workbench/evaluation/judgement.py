"""From a harm and its interval to one of four words."""

import math
from dataclasses import dataclass

import numpy as np

from .intervals import Estimate, after_no_change
from .scores import BREAKS, CLOSE, DRIFTS, UNSURE
from .tasks.judge import Outcome

#: A variant breaks the model from this many budgets.
_BROKEN = 10
#: In fp32, harm this far under the budget is the order of the sums, and needs no interval.
_NEGLIGIBLE = 0.01
#: Past this share, changed answers no longer grow with the error, as there are only so many.
_PROPORTIONAL_UP_TO = 1 / 3
_MOST_SAMPLES_WORTH_NAMING = 1_000_000


def amplification(samples: int, budget: float) -> float:
	"""How much larger the errors are made, to see if an answer comes near to changing.

	Answers change about in proportion to the error. So few changes at many times the error bound
	the share that changes at the true one, far below what the samples alone could.
	"""
	return float(np.clip(3 * after_no_change(samples) / max(budget, 1e-9), 4, 1000))


@dataclass(frozen=True)
class Case:
	"""What is known of one output's harm."""

	outcome: Outcome
	budget: float
	#: Whether the variant has a format narrower than fp32.
	lossy: bool
	synthetic: bool = False
	#: Whether the output has NaNs or infinities that the reference lacks.
	broken: bool = False
	#: If no answer changed: the harm with the errors `factor` times larger.
	amplified: Estimate | None = None
	factor: float = 1.0
	#: The most harm that two runs of the reference do to each other.
	noise: float = 0.0

	def judgement(self) -> tuple[str, str]:
		"""With the reason, where the figures do not show it."""
		word, reason = self._on_these_samples()
		if word == CLOSE and self.lossy and self.outcome.objection:
			word, reason = self.outcome.objection
		harm = self.outcome.harm.value
		if word in (DRIFTS, BREAKS) and not self.broken and harm <= 2 * self.noise:
			return UNSURE, "Its harm is no more than two runs of the reference may differ by."
		if self.synthetic and self.lossy and word != BREAKS:
			return UNSURE, "Synthetic data cannot show that the answers hold: pass data=."
		return word, reason

	def _on_these_samples(self) -> tuple[str, str]:
		(harm, low, high), budget = self.outcome.harm, self.budget
		if self.broken:
			return BREAKS, ""
		if math.isnan(harm):
			return UNSURE, "No answer could be measured."
		if harm > _BROKEN * budget and (low > budget or self.outcome.samples < 2):
			return BREAKS, ""
		if low > budget:
			return DRIFTS, ""
		if high <= budget or (not self.lossy and harm <= _NEGLIGIBLE * budget):
			return CLOSE, ""
		few = min(budget * self.factor, _PROPORTIONAL_UP_TO)
		# A function's harm is zero also where changes cancel out, but then its interval goes lower.
		larger = None if low else self.amplified
		if larger and (not larger.value or abs(larger.high) <= few):
			return CLOSE, "No answer changes, and none comes near to changing."
		return UNSURE, self._samples_needed()

	def _samples_needed(self) -> str:
		(harm, low, high), budget, samples = self.outcome.harm, self.budget, self.outcome.samples
		if samples < 2:
			return "One sample gives no interval. Pass more of them."
		if math.isinf(high):
			return "Its harm has no interval."
		# An interval narrows with the root of the count, but with the count itself at zero.
		reach = high - harm if harm < budget else harm - low
		needed = math.inf
		if harm != budget:
			needed = samples * (reach / abs(budget - harm)) ** (2 if harm else 1)
		if needed > _MOST_SAMPLES_WORTH_NAMING:
			return "Its harm is so near the budget that more samples would hardly settle it."
		rounded = float(f"{max(1.1 * needed, 1.2 * samples):.2g}")
		return f"About {rounded:,.0f} samples would settle whether it is within the budget."
