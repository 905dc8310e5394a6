"""A plan on its real engine: on the samples that the search never saw, and on all."""

import dataclasses
import math
from collections.abc import Iterable, Iterator

import numpy as np

from workbench.analysis.budget import Budget
from workbench.analysis.subject import Subject
from workbench.engines import Variant
from workbench.evaluation.comparison import Comparison
from workbench.evaluation.evaluation import Run, runner
from workbench.evaluation.hearing import outcomes
from workbench.evaluation.holdout import Holdout
from workbench.evaluation.pair import Pair
from workbench.evaluation.scores import CLOSE
from workbench.evaluation.tensor_errors import sample_errors


@dataclasses.dataclass
class Check:
    #: What the budget limits. `unseen` is NaN if no sample could be kept from the search.
    unseen: float = math.nan
    overall: float = math.nan
    passed: bool = True
    #: The upper end of the interval of the unseen samples' harm.
    upper: float = math.nan
    #: Why it passed or failed, where the figures do not show it.
    reason: str = ""
    #: The unseen sample with the largest relative error, and that error.
    worst_position: int = 0
    worst_error: float = 0.0

    @property
    def score(self) -> float:
        return float(np.fmax(self.unseen, self.overall))


def confirm(
    subject: Subject, variant: Variant, budget: Budget, holdout: Holdout, lossy: bool
) -> Check:
    """`lossy` says whether any node is still in low precision."""
    check = Check()
    with subject.build(variant) as engine:
        if holdout.unseen:
            _on_unseen(check, subject, budget, holdout, runner(engine), lossy)
        if not holdout.recalibrates:
            _on_all(check, subject, budget, runner(engine))
    if holdout.recalibrates:
        with subject.build(variant, holdout.source.calibration) as engine:
            _on_all(check, subject, budget, runner(engine))
    return check


def _on_unseen(
    check: Check, subject: Subject, budget: Budget, holdout: Holdout, run: Run, lossy: bool
) -> None:
    evaluation, unseen = subject.evaluation, holdout.unseen
    errors: list[float] = []

    def pairs() -> Iterator[Pair]:
        for pair in holdout.pairs(unseen, run):
            subject.progress("confirming the plan", len(errors) / len(unseen))
            errors.extend(sample_errors(pair))
            yield pair

    if budget.measure == "harm":
        # Whoever tunes for harm has accepted the task, so its guess is not doubted here.
        comparison = Comparison(
            dataclasses.replace(evaluation.jury, doubt=None), len(unseen), lossy=lossy
        )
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


def _on_all(check: Check, subject: Subject, budget: Budget, run: Run) -> None:
    evaluation = subject.evaluation
    pairs: Iterable[Pair] = evaluation.pairs(
        run, lambda _, done: subject.progress("confirming the plan", done)
    )
    if budget.measure == "harm":
        check.overall = outcomes([evaluation.jury.main], pairs)[0].harm.value
    else:
        check.overall = budget.score(evaluation, pairs)
    check.passed &= budget.allows(check.overall)
