"""The errors that a user can cause. Each message names the thing, the cause and the way out."""

import difflib
from collections.abc import Iterable


class WorkbenchError(Exception):
	"""The base of every error that a user can cause."""


class ModelError(WorkbenchError):
	"""A model cannot be read or exported."""


class DataError(WorkbenchError):
	"""Data, a shape or a profile does not fit the model."""


class TaskError(DataError):
	"""A task is misspelt, or does not fit the model's outputs or the labels."""


class VariantError(WorkbenchError):
	"""A variant, or one of its options, is misspelt or contradictory."""


class UnavailableError(WorkbenchError):
	"""This machine, or this kind of model, cannot offer what was asked."""


class BuildError(WorkbenchError):
	"""A back end refused to build an engine."""


class EngineError(WorkbenchError):
	"""An engine cannot be loaded or run."""


class StudyError(WorkbenchError):
	"""A study cannot be opened, or cannot answer what was asked of it."""


class FileError(WorkbenchError):
	"""A file cannot be written."""


class Cancelled(WorkbenchError):
	"""The user stopped the work."""


def did_you_mean(typed: str, valid: Iterable[str]) -> str:
	"""Return " Did you mean 'x'?" for the nearest valid name, or "" if none is near."""
	by_lower_case = {name.lower(): name for name in valid}
	nearest = difflib.get_close_matches(typed.lower(), by_lower_case, n=1, cutoff=0.5)
	return f" Did you mean {by_lower_case[nearest[0]]!r}?" if nearest else ""
