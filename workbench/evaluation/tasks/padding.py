"""Padding among tokens that no mask marks. The labels may, or else the user is told."""

import numpy as np

from workbench.data import Batch

#: A row that ends in this many equal tokens looks padded.
_RUN = 3


def not_marked_by_labels(batch: Batch, tokens: str | None, labels: np.ndarray) -> np.ndarray:
	"""False where a row ends in one repeated token that has no label.

	A position with no label may be a prompt, whose answers count, so the tokens must agree.
	"""
	if tokens is None or batch.inputs[tokens].shape != labels.shape:
		return np.ones(labels.shape, bool)
	read = batch.inputs[tokens]
	return ~_at_the_end((read == read[:, -1:]) & (labels < 0))


def unmarked_note(batch: Batch, tokens: str | None) -> list[str]:
	if tokens is None or batch.layout.of_input[tokens].masked:
		return []
	read = batch.inputs[tokens]
	runs = _at_the_end(read == read[:, -1:]).sum(1)
	ends = read[runs >= _RUN, -1]
	if len(ends) < 2 or len(set(ends)) > 1 or (batch.labels is not None and np.min(batch.labels) < 0):
		return []
	return [
		f"Rows of '{tokens}' end in runs of token {ends[0]}, which looks like padding. Nothing "
		"marks it, so those positions count in harm and score. Give the model a mask, or give "
		"labels that are -100 there."
	]


def _at_the_end(marks: np.ndarray) -> np.ndarray:
	return np.logical_and.accumulate(marks[:, ::-1], 1)[:, ::-1]
