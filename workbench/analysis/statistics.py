"""Running sums over a tensor's values, in as few passes as they allow."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from workbench.analysis.program import Step
from workbench.data import Batch
from workbench.evaluation.metrics import error_ratio, is_discrete
from workbench.models import Arrays

#: A constant this large stands for infinity, as in `(1 - mask) * -1e9`.
_MASK_SIZE = 1e8
_MASK_TOLERANCE = 1e-3
#: A float32 sum of squares below this may have lost its terms to underflow.
_TRUSTED_FROM = 1e-25


def mask_sizes(steps: Iterable[Step]) -> tuple[float, ...]:
    """The magnitudes that a model fills masked positions with."""
    scalars = (abs(w.item()) for step in steps for w in step.weights if w.size == 1)
    sizes = {size for size in scalars if _MASK_SIZE <= size < math.inf}
    return tuple(sizes | {float(np.finfo(np.float32).max)})


def masked(sizes: np.ndarray, masks: Sequence[float]) -> np.ndarray:
    """Mark the magnitudes that are a mask's filling, to which a score may have been added."""
    found = np.zeros(sizes.shape, bool)
    for mask in masks:
        found |= np.abs(sizes - np.float32(mask)) <= np.float32(_MASK_TOLERANCE * mask)
    return found


def sum_of_squares(array: np.ndarray) -> float:
    flat = array.ravel()
    with np.errstate(all="ignore"):
        total = float(np.dot(flat, flat))
        if _TRUSTED_FROM < total < math.inf or not flat.any():
            return total
        return float(np.square(flat, dtype=np.float64).sum())


def as_floats(array: Any) -> np.ndarray:
    """A tensor or a sequence of tensors, as numbers that can be subtracted."""
    if not isinstance(array, np.ndarray):
        return np.concatenate([np.empty(0, "f"), *(as_floats(a).ravel() for a in array or ())])
    if array.dtype.kind in "OUS":
        return np.empty(0, "f")
    return array if array.dtype == np.float64 else array.astype(np.float32, copy=False)


@dataclass
class Distance:
    """How far a tensor is from its exact values."""

    squared_error: float = 0.0
    squared_exact: float = 0.0
    #: The NaN and infinite values, whether or not the exact tensor has them too.
    nonfinite: int = 0

    @classmethod
    def between(
        cls, got: Any, exact: Any, valid: np.ndarray | None = None, masks: Sequence[float] = ()
    ) -> "Distance":
        """Leave out the positions that are not `valid`, and those that a mask fills."""
        got, exact = as_floats(got), as_floats(exact)
        if got.shape != exact.shape:
            return cls(math.inf, 1.0, int(np.count_nonzero(~np.isfinite(got))))
        with np.errstate(all="ignore"):
            difference = np.asarray(got - exact)
            kept = exact
            if valid is not None:
                # Multiplying lets a NaN in the padding through, so that it is counted below.
                weights = valid.astype(exact.dtype)
                difference, kept = np.multiply(difference, weights, out=difference), exact * weights
            found = cls(sum_of_squares(difference), sum_of_squares(kept))
            ordinary = found.squared_exact < (min(masks, default=math.inf) / 2) ** 2
            if ordinary and math.isfinite(found.squared_error):
                return found
            real = np.broadcast_to(True if valid is None else valid, exact.shape)
            real = real & ~masked(np.abs(exact), masks)
            finite = np.isfinite(got)
            same = (got == exact) | (np.isnan(got) & np.isnan(exact))
            usable = real & finite & np.isfinite(exact)
            wide = exact[usable].astype(np.float64)
            error = (
                math.inf if (real & ~finite & ~same).any() else sum_of_squares(got[usable] - wide)
            )
            return cls(error, sum_of_squares(wide), int(np.count_nonzero(~finite)))

    def __add__(self, other: "Distance") -> "Distance":
        return Distance(
            self.squared_error + other.squared_error,
            self.squared_exact + other.squared_exact,
            self.nonfinite + other.nonfinite,
        )

    @property
    def error(self) -> float:
        return float(error_ratio(self.squared_error, self.squared_exact))


@dataclass
class Spread:
    """How a tensor's exact values sit in a format's range."""

    count: int = 0
    #: These two leave out infinities and masks.
    peak: float = 0.0
    squares: float = 0.0
    above: int = 0
    #: The values that are not zero, and round to it.
    below: int = 0
    has_mask: bool = False
    nonfinite: int = 0

    @classmethod
    def of(cls, array: Any, smallest: float, limit: float, masks: Sequence[float] = ()) -> "Spread":
        sizes = np.atleast_1d(np.abs(as_floats(array)))
        found = cls(sizes.size, float(sizes.max(initial=0)))
        if not found.peak < min(masks, default=math.inf) / 2:
            with np.errstate(all="ignore"):
                filled, finite = masked(sizes, masks), np.isfinite(sizes)
            found.has_mask, found.nonfinite = bool(filled.any()), int(np.count_nonzero(~finite))
            sizes = sizes[finite & ~filled]
            found.peak = float(sizes.max(initial=0))
        found.squares = sum_of_squares(sizes)
        if found.peak > limit:
            found.above = int(np.count_nonzero(sizes > limit))
        if tiny := np.count_nonzero(sizes <= smallest / 2):
            found.below = int(tiny - np.count_nonzero(sizes == 0))
        return found

    def __add__(self, other: "Spread") -> "Spread":
        return Spread(
            self.count + other.count,
            max(self.peak, other.peak),
            self.squares + other.squares,
            self.above + other.above,
            self.below + other.below,
            self.has_mask or other.has_mask,
            self.nonfinite + other.nonfinite,
        )

    @property
    def typical(self) -> float:
        """The root mean square."""
        return math.sqrt(self.squares / max(self.count, 1))


def output_error(
    compared: Iterable[tuple[Batch, Arrays, Arrays]], declared: Mapping[str, Any]
) -> float:
    """`Scores.error` of (batch, outputs, expected) triples, at a fraction of the cost."""
    floats: dict[str, Distance] = {}
    differing: dict[str, np.ndarray] = {}
    for batch, outputs, expected in compared:
        for name, exact in expected.items():
            got, valid = outputs[name], batch.valid(exact, declared.get(name))
            if not is_discrete(exact):
                floats[name] = floats.get(name, Distance()) + Distance.between(got, exact, valid)
                continue
            real = np.broadcast_to(True if valid is None else valid, exact.shape)
            wrong = (got != exact) & real if got.shape == exact.shape else real
            differing[name] = differing.get(name, 0) + np.array([wrong.sum(), real.sum()])
    if floats:
        return max(distance.error for distance in floats.values())
    return float(max(wrong / max(count, 1) for wrong, count in differing.values()))


def sample_errors(
    batch: Batch, outputs: Arrays, expected: Arrays, declared: Mapping[str, Any]
) -> list[float]:
    """Each sample's `output_error`; the batch's for all, where samples cannot be told apart."""
    if not has_rows(batch, outputs) or not has_rows(batch, expected):
        return [output_error([(batch, outputs, expected)], declared)] * batch.count
    errors = []
    for row in range(batch.count):
        at = slice(row, row + 1)
        mask = None if batch.mask is None else batch.mask[at]
        one = Batch({}, 1, 1, mask, batch.dynamic_tokens)
        got, exact = ({name: a[at] for name, a in side.items()} for side in (outputs, expected))
        errors.append(output_error([(one, got, exact)], declared))
    return errors


def has_rows(batch: Batch, arrays: Arrays) -> bool:
    """Whether every array has a row for each sample."""
    return all(array.shape[:1] == (batch.rows,) for array in arrays.values())
