"""The stretch of a sequence in which its answers changed."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from workbench.data import Batch
from workbench.evaluation.scores import Exhibit
from workbench.evaluation.vocabulary import Vocabulary

_WIDTH = 48


def words_read(
	batch: Batch, tokens: str | None, row: int, length: int, vocabulary: Vocabulary
) -> Callable[[int], str | int]:
	"""Name each position by the token read there, or else by its number."""
	if tokens is None or batch.inputs[tokens].shape[1:] != (length,):
		return int
	return lambda position: vocabulary.token(batch.inputs[tokens][row, position])


def token_exhibit(
	sample: int,
	read: Callable[[int], str | int],
	answers: Sequence[np.ndarray],
	marks: tuple[np.ndarray, np.ndarray],
	word: Callable[[Any], Any],
) -> Exhibit:
	"""`answers` are before and after; `marks` say which positions changed, and which are real."""
	positions = np.flatnonzero(marks[1])
	changed = marks[0][positions]
	counts = np.convolve(changed, np.ones(min(_WIDTH, len(changed)), int), "valid")
	best = np.flatnonzero(counts == counts.max())
	start = best[0] if best[0] == 0 else best[len(best) // 2]
	shown = positions[start : start + _WIDTH]
	before, after = ([word(side[at]) for at in shown] for side in answers)
	caption = f"{changed.sum():,} of {len(changed):,} answers change."
	if len(shown) < len(positions):
		caption += f" Positions {shown[0]:,} to {shown[-1]:,} are shown."
	return Exhibit("tokens", sample, before, after, [read(at) for at in shown], caption)
