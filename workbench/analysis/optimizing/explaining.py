"""A search's result as plain data, with its reasons in words."""

import dataclasses
import math
from collections.abc import Iterator, Sequence

import onnx_ir as ir

from workbench.analysis.budget import Budget
from workbench.analysis.confirming import evidence
from workbench.analysis.findings import figure
from workbench.evaluation.scores import TaskInfo
from workbench.precision import select_nodes
from workbench.results.analyses import (
	CANCELLED,
	CANNOT_BE_MET,
	MET,
	LayerGroup,
	Optimization,
	TimedEngine,
)
from workbench.results.standards import harm_text

from .contender import Contender, fastest
from .layer_times import LayerTimes
from .search import Optimizer

_MOST_NAMED = 3


@dataclasses.dataclass(frozen=True)
class Explanation:
	search: Optimizer
	graph: ir.Model
	budget: Budget
	task: TaskInfo
	synthetic: bool
	#: MET if the search came to its end, or what stopped it.
	ending: str

	def optimization(self, caveats: Sequence[str]) -> Optimization:
		search, best = self.search, self.search.best
		engines = [self._engine(one) for one in sorted(search.contenders, key=lambda one: one.ms)]
		found = Optimization(self.budget.measure, self.budget.limit, self.ending, engines=engines)
		if best is None:
			found.outcome, found.notes = CANNOT_BE_MET, [self._no_answer()]
			return found
		found.chosen, found.layers = best.name, self._layers(best)
		found.notes = [
			self._conclusion(best),
			*self._on_layers(best, found.layers),
			*self._on_quantizing(best),
			*self._on_the_faster(best),
			*self._on_the_ending(),
			self._evidence(best),
			*caveats,
		]
		return found

	# Sentences

	def _conclusion(self, best: Contender) -> str:
		assert best.timing is not None
		count = sum(math.isfinite(one.ms) for one in self.search.contenders)
		among = f"Of the {count} engines that the search timed" if count > 1 else "With no rival timed"
		speed = f"{best.ms:.3g} ms at batch {best.timing.batch}"
		within = f"within the budget ({self._goal})" + " on synthetic data" * self.synthetic
		others = [one for one in self.search.contenders if one.standing and one is not best]
		if best.uniform:
			plain = f"{'uniform' if best.quantized else 'plain'} {best.variant.precision}"
			answer = f"{plain} is the answer" if self.ending == MET else f"{plain} leads"
			answer = answer if count > 1 else f"{plain} is"
			rival = fastest(others)
			lead = f"{among}, {answer} {within}: `{best.name}` takes {speed}"
		else:
			rival = fastest([one for one in others if one.uniform])
			place = "is the fastest" if self.ending == MET else "leads"
			lead = f"{among}, `{best.name}` {place} {within}: it takes {speed}"
		if ahead := fastest([one for one in others if one.may_beat(best)]):
			return (
				f"{lead}. `{ahead.name}` was timed at {ahead.ms:.3g} ms, but the search stopped before it was checked."
			)
		if rival is None:
			return f"{lead}."
		if not best.beats(rival):
			return f"{lead}, and `{rival.name}` is not shown to differ from that."
		role = "the next" if best.uniform else "the best uniform variant"
		ratio = best.speedup_over(rival).middle
		return f"{lead}, which is {ratio:.2f}× faster than `{rival.name}`, {role}."

	def _on_layers(self, best: Contender, groups: list[LayerGroup]) -> Iterator[str]:
		if best.effective != best.variant.precision:
			yield f"It runs as {best.effective}."
		if best.uniform:
			return
		low = [one for one in groups if one.quantized == len(one.nodes) and one.gain_ms > 0]
		kept = [one for one in groups if not one.quantized and one.gain_ms < 0]
		if low:
			most = max(low, key=lambda one: one.gain_ms)
			yield f"{most.precision} gains most in {_with_times(most)}."
		if kept:
			most = min(kept, key=lambda one: one.gain_ms)
			yield f"It would lose most in {_with_times(most)}."
		if best.from_tuning:
			yield "Tuning chose the layers to keep out of it so as to meet the budget."

	def _on_quantizing(self, best: Contender) -> Iterator[str]:
		"""Why floats are the answer, or why no layer is left in floats."""
		if not best.uniform:
			return
		timed = [one for one in self.search.contenders if math.isfinite(one.ms) and one is not best]
		slower = [one for one in timed if one.uniform and one.quantized and best.beats(one)]
		if slower and not best.quantized:
			ratios = (f"`{c.name}` takes {best.speedup_over(c).middle:.2f}× as long" for c in slower)
			yield f"Fewer bits need not be faster: {', and '.join(ratios)}."
		mixes = [one for one in timed if not one.uniform and not one.missed]
		if (first := fastest(mixes)) and not first.may_beat(best):
			yield (
				f"No mix of precisions was shown to be faster within the budget: the best, "
				f"`{first.name}`, takes {first.ms:.3g} ms."
			)
		gainless = [t.variant for t in self.search.layer_times if t.groups and not t.suggested()]
		if gainless and not best.quantized:
			names = " or ".join(f"`{variant.name}`" for variant in gainless)
			yield f"Timed one by one, no layers gain enough in {names} to be worth a mix."

	def _on_the_faster(self, best: Contender) -> Iterator[str]:
		missed = [one for one in self.search.contenders if one.missed and one.ms < best.ms]
		missed = sorted((one for one in missed if one.beats(best)), key=lambda one: one.ms)
		for one in missed[:_MOST_NAMED]:
			ratio = one.speedup_over(best).middle
			yield f"`{one.name}` is {ratio:.2f}× faster, but {self._miss(one)}"
		if not best.from_tuning and any(one.was_tuned for one in missed):
			yield "Tuning found no plan that meets the budget and keeps a gain."

	def _on_the_ending(self) -> Iterator[str]:
		if failed := [f"`{one.name}`" for one in self.search.contenders if one.failure]:
			yield f"These did not run: {', '.join(failed)}."
		if self.search.timed_apart:
			yield "The engines did not fit in memory together, so a busy moment may have hit one."
		if self.ending != MET:
			cause = "was cancelled" if self.ending == CANCELLED else "reached its time limit"
			yield f"The search {cause}, so a faster engine may exist."

	def _evidence(self, best: Contender) -> str:
		assert best.check is not None
		misses = best.check.after_misses or any(one.missed for one in self.search.contenders)
		check = dataclasses.replace(best.check, after_misses=misses)
		return evidence(check, best.variant, self.budget, self.synthetic, self._figure, f"`{best.name}`")

	def _miss(self, one: Contender) -> str:
		check = one.check
		assert check is not None
		if math.isinf(check.score):
			return f"its {self._measure} is infinite."
		if self._is_over(one):
			return f"its {self._measure} is {self._figure(check.score)}."
		if math.isnan(check.unseen):
			return f"it is not confirmed. {check.reason}".rstrip()
		reach = f", and may be up to {self._figure(check.upper)}" * (check.upper > self.budget.limit)
		text = f"it is not confirmed: its {self._measure} is {self._figure(check.unseen)}{reach}."
		return f"{text} {check.reason}".rstrip()

	def _no_answer(self) -> str:
		contenders = self.search.contenders
		text = f"No engine is confirmed within the budget ({self._goal})."
		if missed := [(one.check.score, one) for one in contenders if one.check and one.missed]:
			_, nearest = min(missed, key=lambda pair: math.inf if math.isnan(pair[0]) else pair[0])
			text += f" `{nearest.name}` comes nearest, but {self._miss(nearest)}"
		if failed := next((one for one in contenders if one.failure), None):
			text += f" `{failed.name}` failed. {failed.failure}"
		return text + " The search reached its time limit." * (self.ending != MET)

	# Tables

	def _engine(self, one: Contender) -> TimedEngine:
		check, note = one.check, one.failure
		if one.failure or not one.timing:
			result = "failed" if one.failure else "not reached"
		elif one.missed:
			result = "over budget" if self._is_over(one) else "not confirmed"
			note = check.reason if check else ""
		elif one is (best := self.search.best):
			result = "chosen"
		elif best is None or one.may_beat(best):
			result = "not checked"
		else:
			result = "slower" if best.beats(one) else "no faster"
		return TimedEngine(
			one.name,
			one.variant.to_dict(),
			result,
			one.effective,
			one.ms if math.isfinite(one.ms) else math.nan,
			check.score if one.missed and check else check.unseen if check else math.nan,
			note,
		)

	def _layers(self, best: Contender) -> list[LayerGroup]:
		"""Of the chosen format; where that is a float, of the format that came nearest."""

		def is_chosen(times: LayerTimes) -> bool:
			return (times.variant.backend, times.variant.precision) == (own.backend, own.precision)

		def rank(times: LayerTimes) -> tuple[bool, float]:
			return not is_chosen(times), min(map(times.expected_ms, [times.whole, *times.suggested()]))

		own = best.variant
		times = min((one for one in self.search.layer_times if one.groups), key=rank, default=None)
		if times is None or not is_chosen(times):
			return [] if times is None or best.quantized else times.groups
		kept = select_nodes(self.graph, own.keep)
		return [dataclasses.replace(one, quantized=len(set(one.nodes) - kept)) for one in times.groups]

	def _is_over(self, one: Contender) -> bool:
		return one.check is not None and one.check.score > self.budget.limit

	@property
	def _measure(self) -> str:
		return "harm" if self.budget.measure == "harm" else "error"

	@property
	def _goal(self) -> str:
		limit = self.budget.limit
		is_share = self.budget.measure == "harm" and self.task.is_share
		return f"{self._measure} <= " + (f"{100 * limit:g}%" if is_share else f"{limit:g}")

	def _figure(self, value: float) -> str:
		return harm_text(self.task, value) if self.budget.measure == "harm" else figure(value)


def _with_times(group: LayerGroup) -> str:
	count = len(group.nodes)
	layers = f"`{group.label}`" + f" and {count - 1:,} more like it" * (count > 1)
	return f"{layers} ({group.weights}): {group.low_ms:.3g} ms, against {group.float_ms:.3g} ms in {group.rest}"
