"""How far a variant's outputs are from the reference's, added up one batch at a time."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from workbench.data import Batch
from workbench.errors import DataError, StudyError
from workbench.models import Arrays, TensorSpec

#: A user's `metric(output, reference) -> float`, called on each batch and averaged over the
#: samples. It gets two arrays if the model has one output, else two dicts of arrays.
Metric = Callable[[Any, Any], float]

TOP_K = 5
_NOT_CLASS_SCORES = re.compile("hidden|embed|pool|feature|box", re.IGNORECASE)
_SMALLEST_VOCABULARY = 8000
# The float64 temporaries take many times an output's size, so it is taken a few rows at a time.
_PIECE_VALUES = 2**18
# Of several outputs, the table shows the worst value of these.
_WORST = {
    "rel_error": max,
    "max_abs_error": max,
    "cosine": min,
    "nonfinite": sum,
    "agreement": min,
    "psnr_db": min,
}
# And these of the first output that has them.
_FIRST = ("top1_agreement", "top5_agreement", "kl_divergence", "accuracy")


@dataclass
class Scores:
    """What a comparison found. A figure that does not apply is absent."""

    overall: dict[str, float] = field(default_factory=dict)
    by_output: dict[str, dict[str, float]] = field(default_factory=dict)
    #: Each output's `output_kind`.
    kinds: dict[str, str] = field(default_factory=dict)
    #: Each measured sample's relative error on its worst output.
    sample_errors: np.ndarray = field(default_factory=lambda: np.empty(0))
    findings: list[str] = field(default_factory=list)

    @property
    def error(self) -> float:
        """One figure to hold against a budget: `rel_error`, or disagreement if nothing is float."""
        if "rel_error" in self.overall:
            return self.overall["rel_error"]
        return 1 - self.overall.get("agreement", math.nan)


def is_discrete(array: np.ndarray) -> bool:
    return array.dtype.kind in "biuOUS"


def output_kind(name: str, array: np.ndarray) -> str:
    """Say what a batch of values looks like: discrete, logits, image, sequence or other."""
    if is_discrete(array):
        return "discrete"
    if array.ndim == 2 or (array.ndim == 4 and array.shape[2:] == (1, 1)):
        return "logits" if array.shape[1] > 1 and not _NOT_CLASS_SCORES.search(name) else "other"
    if array.ndim == 3:
        per_token = "logit" in name.lower() or array.shape[2] >= _SMALLEST_VOCABULARY
        return "logits" if per_token and array.shape[2] > 1 else "sequence"
    return "image" if array.ndim == 4 else "other"


def error_ratio(squared_error: Any, squared_reference: Any) -> Any:
    """‖error‖ / ‖reference‖ from the two sums of squares; no error is 0 even against all zeros."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(
            squared_error == 0, 0.0, np.sqrt(np.divide(squared_error, squared_reference))
        )


class Comparison:
    """Feed it every batch in order, then read `scores()`."""

    def __init__(
        self,
        labels: np.ndarray | None = None,
        metrics: Mapping[str, Metric] | None = None,
        outputs: Sequence[TensorSpec] = (),
    ) -> None:
        """The model's `outputs` tell an axis of 12 classes from one of 12 padded tokens."""
        self._declared = {spec.name: spec.shape for spec in outputs}
        self._labels = labels
        self._metrics = dict(metrics or {})
        self._metric_sums = dict.fromkeys(self._metrics, 0.0)
        self._outputs: dict[str, _Output] = {}
        self._sample_errors: list[np.ndarray] = []
        self._seen = 0

    def add(self, batch: Batch, outputs: Arrays, reference: Arrays) -> None:
        """Take the outputs as the engines returned them, filler rows and padding included."""
        end = self._seen + batch.count
        labels = None if self._labels is None else self._labels[self._seen : end]
        errors = np.zeros(batch.count)
        for name, expected in reference.items():
            if name not in self._outputs:
                kind = output_kind(name, expected)
                self._outputs[name] = _Output(name, kind, self._declared.get(name))
            output = self._outputs[name]
            errors = np.maximum(errors, output.add(batch, outputs[name], expected, labels))
        self._sample_errors.append(errors)
        for name, metric in self._metrics.items():
            try:
                value = float(metric(_as_passed(batch, outputs), _as_passed(batch, reference)))
            except MemoryError:
                raise
            except Exception as error:
                raise StudyError(
                    f"The metric {name!r} gave {type(error).__name__}: {error}. It is called as "
                    "metric(output, reference), and must return one number."
                ) from error
            self._metric_sums[name] += value * batch.count
        self._seen = end

    def scores(self) -> Scores:
        by_output = {name: output.figures() for name, output in self._outputs.items()}
        overall = {}
        for figure in (*_WORST, *_FIRST):
            if values := [found[figure] for found in by_output.values() if figure in found]:
                overall[figure] = _WORST[figure](values) if figure in _WORST else values[0]  # type: ignore[operator]
        overall |= {name: total / self._seen for name, total in self._metric_sums.items()}
        return Scores(
            overall,
            by_output,
            {name: output.kind for name, output in self._outputs.items()},
            np.concatenate(self._sample_errors),
            [finding for output in self._outputs.values() for finding in output.findings()],
        )


def _as_passed(batch: Batch, arrays: Arrays) -> Any:
    trimmed = {name: batch.trim(array) for name, array in arrays.items()}
    return next(iter(trimmed.values())) if len(trimmed) == 1 else trimmed


class _Output:
    """The running sums for one output."""

    def __init__(self, name: str, kind: str, declared: Sequence[object] | None) -> None:
        self.name, self.kind, self.declared = name, kind, declared
        self.sums: dict[str, float] = {}
        self.max_abs_error = 0.0
        self.lowest, self.highest = math.inf, -math.inf
        self.size_difference: tuple[tuple[int, ...], tuple[int, ...]] | None = None
        self.only_reordered = True

    def add(
        self, batch: Batch, got: np.ndarray, expected: np.ndarray, labels: np.ndarray | None
    ) -> np.ndarray | float:
        """Return each sample's error, or one for all where the output has no sample axis."""
        if got.shape != expected.shape:
            self.size_difference = self.size_difference or (got.shape, expected.shape)
            self._count(values=max(got.size, expected.size))
            return math.inf
        mask = batch.valid(expected, self.declared)
        valid = np.broadcast_to(True if mask is None else mask, expected.shape)
        got, expected, valid = batch.trim(got), batch.trim(expected), batch.trim(valid)
        per_sample = batch.rows is not None and expected.shape[:1] == (batch.count,)
        axes = tuple(range(1, expected.ndim)) if per_sample else None
        if self.kind == "discrete":
            return self._add_discrete(got, expected, valid, axes, labels)
        if not per_sample:
            return self._add_piece(got, expected, valid, None, labels)
        step = max(_PIECE_VALUES * batch.count // max(expected.size, 1), 1)
        pieces = (slice(start, start + step) for start in range(0, batch.count, step))
        return np.concatenate(
            [
                self._add_piece(
                    got[at], expected[at], valid[at], axes, None if labels is None else labels[at]
                )
                for at in pieces
            ]
        )

    def _add_piece(
        self,
        got: np.ndarray,
        expected: np.ndarray,
        valid: np.ndarray,
        axes: tuple[int, ...] | None,
        labels: np.ndarray | None,
    ) -> np.ndarray:
        with np.errstate(all="ignore"):
            got, expected = got.astype(np.float64), expected.astype(np.float64)
            if self.kind == "logits" and expected.size:
                self._add_logits(got, expected, valid, labels)
            return self._add_float(got, expected, valid, axes)

    def _count(self, **amounts: Any) -> None:
        for name, amount in amounts.items():
            self.sums[name] = self.sums.get(name, 0.0) + float(amount)

    def _add_float(
        self, got: np.ndarray, expected: np.ndarray, valid: np.ndarray, axes: tuple[int, ...] | None
    ) -> np.ndarray:
        finite_got, finite_expected = np.isfinite(got), np.isfinite(expected)
        same = (got == expected) | (np.isnan(got) & np.isnan(expected))
        broken = valid & ~finite_got & ~same
        usable = valid & finite_got & finite_expected
        got, expected = np.where(usable, got, 0.0), np.where(usable, expected, 0.0)
        difference = np.abs(got - expected)
        squared_error = np.square(difference).sum(axes)
        squared_reference = np.square(expected).sum(axes)
        self._count(
            values=np.count_nonzero(usable),
            nonfinite=np.count_nonzero(broken),
            reference_nonfinite=np.count_nonzero(valid & ~finite_expected),
            squared_error=squared_error.sum(),
            squared_reference=squared_reference.sum(),
            squared_output=np.vdot(got, got),
            product=np.vdot(got, expected),
            abs_error=difference.sum(),
        )
        self.max_abs_error = max(self.max_abs_error, float(difference.max(initial=0)))
        self.lowest = float(expected.min(initial=self.lowest, where=usable))
        self.highest = float(expected.max(initial=self.highest, where=usable))
        return np.where(broken.any(axes), np.inf, error_ratio(squared_error, squared_reference))

    def _add_discrete(
        self,
        got: np.ndarray,
        expected: np.ndarray,
        valid: np.ndarray,
        axes: tuple[int, ...] | None,
        labels: np.ndarray | None,
    ) -> np.ndarray:
        differs = (got != expected) & valid
        self._count(values=valid.sum(), agreeing=valid.sum() - differs.sum())
        if differs.any():
            self.only_reordered &= _same_but_for_order(got, expected)
        if labels is not None and labels.shape == got.shape:
            self._count(labelled=valid.sum(), correct=((got == labels) & valid).sum())
        return differs.sum(axes) / np.maximum(valid.sum(axes), 1)

    def _add_logits(
        self, got: np.ndarray, expected: np.ndarray, valid: np.ndarray, labels: np.ndarray | None
    ) -> None:
        if expected.ndim == 4:
            got, expected, valid = got[:, :, 0, 0], expected[:, :, 0, 0], valid[:, :, 0, 0]
        rows = valid.any(-1)
        got, expected = got[rows], expected[rows]
        classes = expected.shape[-1]
        # argmax picks a NaN, which would agree with class 0 by luck.
        choice = np.where(np.isnan(got).any(-1), -1, got.argmax(-1))
        expected_choice = np.where(np.isnan(expected).any(-1), -1, expected.argmax(-1))
        self._count(
            choices=len(choice),
            top1=(choice == expected_choice).sum(),
            divergence=_kl_divergence(got, expected).sum(),
        )
        if classes > TOP_K:
            shared = _top_k(got)[:, :, None] == _top_k(expected)[:, None, :]
            self._count(top_k=shared[(choice >= 0) | (expected_choice < 0)].sum() / TOP_K)
        if labels is not None and labels.shape == rows.shape:
            labels = labels[rows]
            if labels.max(initial=0) >= classes:
                raise DataError(
                    f"The labels reach {labels.max()}, but output '{self.name}' has {classes} "
                    f"classes. Labels are class numbers from 0 to {classes - 1}."
                )
            # Negative labels mark positions to ignore, as -100 does in `transformers`.
            known = labels >= 0
            self._count(labelled=known.sum(), correct=((choice == labels) & known).sum())

    def figures(self) -> dict[str, float]:
        sums = self.sums
        if self.kind == "discrete":
            found = {"agreement": sums.get("agreeing", 0) / sums["values"] if sums["values"] else 1}
        elif self.size_difference:
            found = {"rel_error": math.inf, "max_abs_error": math.inf}
        else:
            found = self._float_figures()
        if sums.get("choices"):
            found["top1_agreement"] = sums["top1"] / sums["choices"]
            found["kl_divergence"] = sums["divergence"] / sums["choices"]
            if "top_k" in sums:
                found["top5_agreement"] = sums["top_k"] / sums["choices"]
        if sums.get("labelled"):
            found["accuracy"] = sums["correct"] / sums["labelled"]
        return found

    def _float_figures(self) -> dict[str, float]:
        sums = self.sums
        found = {"nonfinite": sums["nonfinite"], "peak": max(self.highest, -self.lowest, 0.0)}
        if sums["nonfinite"]:
            return found | {"rel_error": math.inf, "max_abs_error": math.inf}
        error = sums["squared_error"]
        norms = math.sqrt(sums["squared_output"]) * math.sqrt(sums["squared_reference"])
        found |= {
            "rel_error": float(error_ratio(error, sums["squared_reference"])),
            "max_abs_error": self.max_abs_error,
            "sum_abs_error": sums["abs_error"],
            "cosine": min(sums["product"] / norms, 1.0) if norms else float(error == 0),
        }
        if self.kind == "image" and self.highest > self.lowest:
            signal = (self.highest - self.lowest) ** 2 * sums["values"]
            found["psnr_db"] = 10 * math.log10(signal / error) if error else math.inf
        return found

    def findings(self) -> list[str]:
        sums, total, found = self.sums, self.sums["values"], []
        if self.size_difference:
            got, expected = self.size_difference
            found.append(f"Output '{self.name}' has shape {got}; the reference's has {expected}.")
        elif self.kind == "discrete" and (differing := total - sums["agreeing"]):
            found.append(
                f"Output '{self.name}' holds the same values as the reference, in another order."
                if self.only_reordered
                else f"Output '{self.name}' differs in {differing:,.0f} of {total:,.0f} values."
            )
        if sums.get("nonfinite"):
            found.append(
                f"Output '{self.name}' has {sums['nonfinite']:,.0f} NaN or infinite values."
            )
        if count := sums.get("reference_nonfinite"):
            found.append(
                f"The reference itself has {count:,.0f} NaN or infinite values in '{self.name}', "
                "which the error leaves out."
            )
        return found


def _top_k(scores: np.ndarray) -> np.ndarray:
    return np.argpartition(scores, -TOP_K, axis=-1)[:, -TOP_K:]


def _kl_divergence(got: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """KL(reference ‖ variant) for each row, in nats."""
    if (expected >= 0).all() and np.allclose(expected.sum(-1), 1, atol=1e-3):
        # The model ends in a softmax. A probability that rounds to zero is small, not impossible.
        floor = np.finfo(np.float32).tiny
        got, expected = np.log(np.maximum(got, floor)), np.log(np.maximum(expected, floor))
    log_got, log_expected = _log_softmax(got), _log_softmax(expected)
    weight = np.exp(log_expected)
    divergence = np.where(weight > 0, weight * (log_expected - log_got), 0.0).sum(-1)
    return np.where(np.isnan(divergence), np.inf, np.maximum(divergence, 0.0))


def _log_softmax(scores: np.ndarray) -> np.ndarray:
    shifted = scores - scores.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


def _same_but_for_order(got: np.ndarray, expected: np.ndarray) -> bool:
    """True for TopK's ties, which swap within a row, and NMS's, which swap whole rows."""
    if got.ndim == 0 or got.dtype == bool:
        return False
    if np.array_equal(np.sort(got, -1), np.sort(expected, -1)):
        return True
    return got.ndim == 2 and sorted(got.tolist()) == sorted(expected.tolist())
