"""The element-by-element check behind `assert_close`."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from workbench.data import Batch
from workbench.evaluation.metrics import is_discrete
from workbench.models import Arrays, TensorSpec
from workbench.results.record import REFERENCE, Port, Record, Row

#: A batch, the variant's outputs for it, and the reference's.
Pair = tuple[Batch, Arrays, Arrays]


def find_mismatch(
    pairs: Iterable[Pair], ports: Sequence[Port | TensorSpec], rtol: float, atol: float
) -> str | None:
    """Describe the first output that is not close, if any. Padding is left out.

    Floats must have |y − ref| ≤ atol + rtol·|ref|, and other values be equal.
    """
    declared = {port.name: port.shape for port in ports}
    counts: dict[str, np.ndarray] = {}
    worst: dict[str, tuple[float, float, float]] = {}
    for batch, outputs, reference in pairs:
        for name, expected in reference.items():
            got = outputs[name]
            if got.shape != expected.shape:
                return f"Output '{name}' has shape {got.shape} instead of {expected.shape}."
            mask = batch.valid(expected, declared[name])
            valid = np.broadcast_to(True if mask is None else mask, expected.shape)
            got, want = got[valid].astype(np.float64), expected[valid].astype(np.float64)
            tolerance = (0.0, 0.0) if is_discrete(expected) else (rtol, atol)
            wrong = ~np.isclose(got, want, *tolerance, equal_nan=True)
            counts[name] = counts.get(name, 0) + np.array([wrong.sum(), wrong.size])
            if wrong.any():
                got, want = got[wrong], want[wrong]
                distance = np.nan_to_num(np.abs(got - want), nan=np.inf, posinf=np.inf)
                at = distance.argmax()
                if name not in worst or distance[at] > worst[name][0]:
                    worst[name] = (distance[at], got[at], want[at])
    for name, (distance, value, reference_value) in worst.items():
        wrong_count, total = counts[name]
        return (
            f"Output '{name}' has {wrong_count:,} of {total:,} values outside rtol={rtol:g}, "
            f"atol={atol:g}. The furthest is {value:.7g} instead of {reference_value:.7g}, "
            f"off by {distance:.3g}."
        )
    return None


def holds_every_sample(record: Record, row: Row) -> bool:
    """Whether the record alone is enough to check this row."""
    kept = [*row.outputs.values(), *record.rows[REFERENCE].outputs.values(), record.data.mask]
    return all(tensor is None or tensor.complete for tensor in kept)


def kept_pairs(record: Record, row: Row) -> Iterator[Pair]:
    for name, expected in record.rows[REFERENCE].outputs.items():
        for index, array in enumerate(expected.batches):
            batch = Batch({}, 1, None)
            if record.data.mask:
                mask = record.data.mask.batches[index]
                batch = Batch({}, len(mask), len(mask), mask, record.data.dynamic_tokens)
            yield batch, {name: row.outputs[name].batches[index]}, {name: array}
