"""The element-by-element check behind `assert_close`."""

from collections.abc import Iterable, Iterator
from itertools import zip_longest

import numpy as np

from workbench.data.distance import is_discrete
from workbench.evaluation.pair import Pair

from .record import REFERENCE, Record, Row

#: An output's name, a batch of its values and of the reference's, and what is not padding there.
Compared = tuple[str, np.ndarray, np.ndarray, np.ndarray | None]


def find_mismatch(compared: Iterable[Compared], rtol: float, atol: float) -> str | None:
	"""Describe the first output that is not close, if any. Padding is left out.

	Floats must have |y − ref| ≤ atol + rtol·|ref|, and other values be equal.
	"""
	counts: dict[str, np.ndarray] = {}
	worst: dict[str, tuple[float, float, float]] = {}
	for name, got, expected, real in compared:
		if got.shape != expected.shape:
			return f"Output '{name}' has shape {got.shape} instead of {expected.shape}."
		valid = np.broadcast_to(True if real is None else real, expected.shape)
		got, want = got[valid].astype(np.float64), expected[valid].astype(np.float64)
		tolerance = (0.0, 0.0) if is_discrete(expected) else (rtol, atol)
		wrong = ~np.isclose(got, want, *tolerance, equal_nan=True)
		counts[name] = counts.get(name, 0) + np.array([wrong.sum(), wrong.size, expected.size])
		if wrong.any():
			got, want = got[wrong], want[wrong]
			distance = np.nan_to_num(np.abs(got - want), nan=np.inf, posinf=np.inf)
			at = distance.argmax()
			if name not in worst or distance[at] > worst[name][0]:
				worst[name] = (distance[at], got[at], want[at])
	for name, (_, checked, held) in counts.items():
		if held and not checked:
			return f"All of output '{name}' is padding, so none of it could be checked."
	for name, (distance, value, reference_value) in worst.items():
		wrong_count, total, _ = counts[name]
		return (
			f"Output '{name}' has {wrong_count:,} of {total:,} values outside rtol={rtol:g}, "
			f"atol={atol:g}. The furthest is {value:.7g} instead of {reference_value:.7g}, "
			f"off by {distance:.3g}."
		)
	return None


def holds_every_sample(record: Record, row: Row) -> bool:
	"""Whether the record alone is enough to check this row."""
	kept = [*row.outputs.values(), *record.rows[REFERENCE].outputs.values()]
	return all(tensor.complete for tensor in kept)


def kept_outputs(record: Record, row: Row) -> Iterator[Compared]:
	for name, expected in record.rows[REFERENCE].outputs.items():
		for got, exact, real in zip_longest(row.outputs[name].batches, expected.batches, expected.real):
			yield name, got, exact, real


def fresh_outputs(pairs: Iterable[Pair]) -> Iterator[Compared]:
	for pair in pairs:
		for name, expected in pair.expected.items():
			whole = 0 if name in pair.expected.whole else slice(None)
			yield name, pair.got[name][whole, ...], expected[whole, ...], pair.real(name)
