"""A plan on its real engine: on the samples that the search never saw, and on all."""

import dataclasses
import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack

import numpy as np

from workbench.engines import BACKENDS, Engine, Variant
from workbench.evaluation.comparison import Comparison
from workbench.evaluation.evaluation import Evaluation, Run, is_lossy, runner
from workbench.evaluation.hearing import outcomes
from workbench.evaluation.holdout import Holdout
from workbench.evaluation.jury import Jury
from workbench.evaluation.pair import Pair
from workbench.evaluation.scores import CLOSE
from workbench.evaluation.tasks.relative_error import RelativeError
from workbench.evaluation.tensor_errors import sample_errors
from workbench.progress import Progress
from workbench.results.analyses import Check

from .budget import Budget


def confirm(
	variant: Variant,
	budget: Budget,
	holdout: Holdout,
	lossy: bool,
	progress: Progress,
	engine: Engine | None = None,
) -> Check:
	"""`lossy` says whether any node is still in low precision. `engine` is the row's, if open."""
	check = Check(
		samples=len(holdout.unseen),
		searched=bool(holdout.searched),
		recalibrates=holdout.recalibrates,
	)
	with ExitStack() as stack:
		if holdout.unseen and holdout.recalibrates:
			with holdout.evaluation.build(variant, progress) as without_them:
				_on_unseen(check, budget, holdout, runner(without_them), lossy, progress)
		run = runner(engine or stack.enter_context(holdout.source.build(variant, progress)))
		if holdout.unseen and not holdout.recalibrates:
			_on_unseen(check, budget, holdout, run, lossy, progress)
		if check.samples == len(holdout.source.samples):
			check.overall = check.unseen
		else:
			check.overall = _on_all(budget, holdout.evaluation, run, progress)
	check.passed &= budget.allows(check.overall)
	return check


def _on_unseen(check: Check, budget: Budget, holdout: Holdout, run: Run, lossy: bool, progress: Progress) -> None:
	evaluation, unseen = holdout.evaluation, holdout.unseen
	errors: list[float] = []

	def pairs() -> Iterator[Pair]:
		for pair in holdout.pairs(unseen, run):
			progress("confirming the plan", len(errors) / len(unseen))
			errors.extend(sample_errors(pair))
			yield pair

	if budget.measure == "harm":
		# Whoever tunes for harm has accepted the task, so its guess is not doubted here.
		comparison = Comparison(dataclasses.replace(evaluation.jury, doubt=None), len(unseen), lossy=lossy)
		for pair in pairs():
			comparison.add(pair)
		answers = comparison.scores().answers
		assert answers is not None
		check.unseen, check.upper, check.reason = answers.harm, answers.harm_high, answers.reason
		check.passed = answers.judgement == CLOSE
	else:
		check.unseen = budget.score(evaluation, pairs())
		check.passed = budget.allows(check.unseen)
	check.worst_position, check.worst_error = unseen[int(np.argmax(errors))], max(errors)


def _on_all(budget: Budget, evaluation: Evaluation, run: Run, progress: Progress) -> float:
	pairs = evaluation.pairs(run, lambda _, done: progress("confirming the plan", done))
	if budget.measure == "harm":
		return outcomes([evaluation.jury.main], pairs)[0].harm.value
	return budget.score(evaluation, pairs)


def evidence(
	check: Check,
	variant: Variant,
	budget: Budget,
	synthetic: bool,
	shown: Callable[[float], str],
	subject: str = "it",
) -> str:
	"""What was measured, on what, and why it may not hold. `shown` writes a figure."""
	where = "on the real engine" if BACKENDS[variant.backend].timed else "in simulation"
	if not check.samples:
		return f"Checked {where}, but there were too few samples to keep any from the search."
	if variant.recipe.calibrates:
		saw = "neither the search nor calibration saw" if check.searched else "did not calibrate it"
	else:
		saw = "the search never saw" * check.searched
	measure = {"harm": "a harm of ", "rel_error": "an error of "}.get(budget.measure, "")
	text = f"On {check.samples:,} samples{saw and f' that {saw}'}, "
	text += f"{subject} gives {measure}{shown(check.unseen)}"
	if math.isfinite(check.upper) and is_lossy(variant):
		text += f" (at most {shown(check.upper)})"
	text += f" {where}. {check.reason}".rstrip()
	if check.recalibrates:
		text += " For that check it was calibrated without them; its row is calibrated on all."
	if check.after_misses and is_lossy(variant):
		text += " Others were checked on them and missed, so the figure may flatter it."
	if synthetic:
		text += " The samples are synthetic: search again on real ones before you rely on it."
	return text


def notes_on_the_task(jury: Jury) -> list[str]:
	"""What `max_harm` does not say by itself."""
	found = [
		f"Output '{one.output}' was also held to {one.budget:g}, by {jury.info.others[one.output]}."
		for one in jury.others
		if one.name != jury.main.name and not isinstance(one, RelativeError)
	]
	if jury.doubt:
		found.append(f"This holds only if the task is {jury.info.name}, which is not certain.")
	return found
