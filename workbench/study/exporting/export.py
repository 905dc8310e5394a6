"""One export, and the figures that its file is held against."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from workbench import engines
from workbench.engines import Engine, Variant
from workbench.engines.readers import Reader
from workbench.evaluation.evaluation import Evaluation, is_lossy, runner
from workbench.evaluation.scores import JUDGEMENTS, Scores
from workbench.progress import Progress
from workbench.study.tasks import build

from .trial import Trial, try_in


@dataclass(frozen=True)
class Export:
	evaluation: Evaluation
	variant: Variant
	path: Path
	#: Of the variant's row; None and "" if it has no measured one.
	scores: Scores | None
	effective: str
	#: The readers that ended an earlier worker, and how.
	crashed: Mapping[str, str]

	def try_in(self, reader: Reader, scores: Scores, trying: Callable[[str], None]) -> Trial:
		if crash := self.crashed.get(str(reader)):
			return Trial(reader, failure=crash)
		trying(str(reader))
		trial = try_in(reader, self.evaluation, scores)
		trying("")
		return trial

	def baseline(self, progress: Progress) -> tuple[Scores, list[str]]:
		"""The row's scores. A variant that has none is measured now, with a warning."""
		if self.scores:
			return self.scores, []
		variant = self.variant
		here = not engines.why_unavailable(variant, self.evaluation.model)
		engine = build(self.evaluation, variant, progress) if here else self._simulation(progress)
		scores = self._measure(engine, progress)
		note = (
			f"{variant.name} has no measured row in this study. {'Run' if here else 'Simulated'} "
			f"now, it has {summary(scores)}."
		)
		return scores, [note] * is_lossy(variant)

	def simulate(self, progress: Progress) -> Scores:
		"""Of the graph that is exported, in the types that it declares."""
		return self._measure(self._simulation(progress), progress)

	def _simulation(self, progress: Progress) -> Engine:
		model, calibration = self.evaluation.model, self.evaluation.calibration
		return engines.build_simulation(model, self.variant, calibration, progress)

	def _measure(self, engine: Engine, progress: Progress) -> Scores:
		with engine:
			pairs = self.evaluation.pairs(runner(engine), progress)
			return self.evaluation.scores(pairs, is_lossy(self.variant))


def is_judged_worse(scores: Scores, other: Scores) -> bool:
	ours, theirs = (JUDGEMENTS.index(_judgement(one)) for one in (scores, other))
	return ours > theirs


def summary(scores: Scores) -> str:
	judged = f", judged {scores.answers.judgement}" if scores.answers else ""
	return f"an error of {scores.error:.2g}{judged}"


def _judgement(scores: Scores) -> str:
	"""A row of a study that was saved with no task has none, and is held by its error alone."""
	return scores.answers.judgement if scores.answers else JUDGEMENTS[-1]
