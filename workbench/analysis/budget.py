"""What a search must reach, and how a plan's outputs are held against it."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from numbers import Real

import numpy as np

from workbench.analysis.statistics import output_error
from workbench.data import Batch
from workbench.errors import StudyError, did_you_mean
from workbench.evaluation.evaluation import Evaluation
from workbench.evaluation.metrics import Comparison, Metric
from workbench.models import Arrays

_BUILT_IN = ("rel_error", "max_abs_error", "kl_divergence")

#: A batch, a variant's outputs for it, and the reference's.
Compared = tuple[Batch, Arrays, Arrays]


@dataclass(frozen=True)
class Budget:
    """`max_error` limits `rel_error`, or `metric` if one is given. Lower is better."""

    max_error: float | None = None
    max_accuracy_drop: float | None = None
    metric: Metric | str | None = None

    def __post_init__(self) -> None:
        if (self.max_error is None) == (self.max_accuracy_drop is None):
            raise StudyError(
                "tune needs one budget: max_error=0.01, say, or max_accuracy_drop=0.005."
            )
        if self.metric is not None and self.max_error is None:
            raise StudyError("metric= says what max_error limits, so pass max_error with it.")
        if not (self.metric is None or isinstance(self.metric, str) or callable(self.metric)):
            raise StudyError(
                f"metric is {self.metric!r}, but must be a function of (output, reference) that "
                f"is lower for better outputs, or one of {', '.join(_BUILT_IN)}."
            )
        limit = self.max_accuracy_drop if self.max_error is None else self.max_error
        if not isinstance(limit, Real) or isinstance(limit, bool) or not math.isfinite(limit):
            raise StudyError(f"The budget is {limit!r}, but must be a finite number, such as 0.01.")
        if limit < 0 and not callable(self.metric):
            raise StudyError(f"The budget is {limit!r}, but cannot be negative.")
        if self.max_error is None and limit >= 1:
            raise StudyError(
                f"max_accuracy_drop is {limit!r}, but is a share: write 0.01 for one point."
            )

    @property
    def limit(self) -> float:
        return float(self.max_error if self.max_error is not None else self.max_accuracy_drop or 0)

    @property
    def measure(self) -> str:
        if self.max_error is None:
            return "accuracy_drop"
        return "metric" if callable(self.metric) else self.metric or "rel_error"

    def allows(self, value: float) -> bool:
        # An accuracy drop is a difference of two shares, and inherits their rounding.
        return value <= self.limit + 1e-12 * (self.measure == "accuracy_drop")

    def check(self, evaluation: Evaluation) -> None:
        known = (*_BUILT_IN, *evaluation.metrics)
        if isinstance(self.metric, str) and self.metric not in known:
            raise StudyError(
                f"There is no metric {self.metric!r}.{did_you_mean(self.metric, known)} "
                f"Pass a function, or one of {', '.join(known)}."
            )
        if self.measure == "accuracy_drop" and evaluation.samples.labels is None:
            raise StudyError(
                "max_accuracy_drop needs labels. Pass labels= to compare, or use max_error."
            )

    def score(
        self, evaluation: Evaluation, compared: Iterable[Compared], labels: np.ndarray | None
    ) -> float:
        """The figure that this budget limits. One that is NaN counts as infinite."""
        outputs = evaluation.model.outputs
        if self.measure == "rel_error":
            return output_error(compared, {spec.name: spec.shape for spec in outputs})
        metrics: Mapping[str, Metric] = {}
        if (
            function := self.metric
            if callable(self.metric)
            else evaluation.metrics.get(self.measure)
        ):
            metrics = {self.measure: function}
        variant, reference = Comparison(labels, metrics, outputs), Comparison(labels, None, outputs)
        for batch, got, expected in compared:
            variant.add(batch, got, expected)
            if self.measure == "accuracy_drop":
                reference.add(batch, expected, expected)
        figures = variant.scores().overall
        name = "accuracy" if self.measure == "accuracy_drop" else self.measure
        if name not in figures:
            raise StudyError(
                f"This model's outputs have no {name} to tune for. Use max_error alone."
            )
        if self.measure == "accuracy_drop":
            return reference.scores().overall[name] - figures[name]
        return math.inf if math.isnan(figures[name]) else figures[name]
