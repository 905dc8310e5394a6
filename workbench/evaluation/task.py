"""What a model's outputs mean, as the user says it."""

import math
from collections.abc import Callable, Iterable
from numbers import Real
from typing import Any

from workbench import cache
from workbench.errors import TaskError, did_you_mean

from .vocabulary import tokenizer_json

#: Each task, with the harm that is allowed unless the user says otherwise.
BUDGETS = {
	"classification": 0.02,
	"segmentation": 0.02,
	"detection": 0.02,
	"embedding": 0.05,
	"language": 0.01,
	"image": 0.01,
	"regression": 0.01,
}
_WITH_THRESHOLD = ("classification", "segmentation", "detection")


class Task:
	"""How a variant's answers are judged.

	    wb.Task("detection", threshold=0.5, budget=0.05)
	    wb.Task(my_function, budget=0.02)
	    wb.Task(budget=0.05)  # the task is inferred

	A function takes any of `outputs`, `reference`, `labels` and `inputs` by name, each for the
	whole data, and returns the harm.

	- `budget`: the most harm that still counts as close.
	- `threshold`: the probability from which a box, a label or a mask's pixel counts.
	- `output`: the output that holds the answer.
	- `class_names`, `tokenizer`: to show names and text in place of numbers.
	"""

	def __init__(
		self,
		name: str | Callable[..., float] | None = None,
		*,
		budget: float | None = None,
		threshold: float | None = None,
		output: str | None = None,
		class_names: Iterable[str] | None = None,
		tokenizer: Any = None,
	) -> None:
		self.function = name if callable(name) else None
		self.name = getattr(name, "__name__", "function") if callable(name) else _known(name)
		if self.function and budget is None:
			raise TaskError("A function as the task needs a budget: task=wb.Task(my_function, budget=0.02).")
		self.budget = BUDGETS.get(self.name or "") if budget is None else checked_budget(budget)
		self.threshold = None if threshold is None else self._checked_threshold(threshold)
		self.output = output
		self.class_names = None if class_names is None else _names(class_names)
		self.tokenizer = None if tokenizer is None else tokenizer_json(tokenizer)
		#: True where `name` and `output` are what an earlier study inferred.
		self.inferred = False

	def replace(self, **changes: Any) -> "Task":
		"""A copy with other values for attributes that are checked already."""
		copy = Task()
		vars(copy).update(vars(self) | changes)
		return copy

	@property
	def fingerprint(self) -> str:
		return cache.fingerprint(*vars(self.replace(function=bool(self.function))).values())

	def __eq__(self, other: object) -> bool:
		return isinstance(other, Task) and vars(self) == vars(other)

	def __hash__(self) -> int:
		return hash(self.fingerprint)

	def __repr__(self) -> str:
		first = [self.name if self.function else repr(self.name)] if self.name else []
		options = {"budget": self.budget, "threshold": self.threshold, "output": self.output}
		given = [f"{key}={value!r}" for key, value in options.items() if value is not None]
		return f"wb.Task({', '.join(map(str, first + given))})"

	def _checked_threshold(self, threshold: float) -> float:
		if self.function or self.name not in (None, *_WITH_THRESHOLD):
			raise TaskError(f"threshold= is for {', '.join(_WITH_THRESHOLD)}, not for {self.name}.")
		if not _is_number(threshold) or not 0 < threshold < 1:
			raise TaskError(f"threshold is {threshold!r}, but must be a probability, such as 0.5.")
		return float(threshold)


def to_task(given: Any) -> Task:
	return given if isinstance(given, Task) else Task(given)


def checked_budget(budget: float) -> float:
	if not _is_number(budget) or not 0 <= budget < math.inf:
		raise TaskError(f"The budget is {budget!r}, but must be a number from 0 up, such as 0.02.")
	return float(budget)


def _known(name: object) -> str | None:
	if name is None:
		return None
	if (plain := str(name).strip().lower()) not in BUDGETS:
		raise TaskError(
			f"There is no task {name!r}.{did_you_mean(plain, BUDGETS)} The tasks are "
			f"{', '.join(BUDGETS)}, or wb.Task(my_function, budget=...)."
		)
	return plain


def _names(names: Any) -> tuple[str, ...]:
	if isinstance(names, dict):  # as `id2label` is
		by_number = {int(number): str(name) for number, name in names.items()}
		return tuple(by_number.get(at, str(at)) for at in range(max(by_number, default=-1) + 1))
	if isinstance(names, str) or not isinstance(names, Iterable):
		raise TaskError(f"class_names is {names!r}, but must be a list with a name for each class.")
	return tuple(map(str, names))


def _is_number(value: object) -> bool:
	return isinstance(value, Real) and not isinstance(value, bool)
