"""What the outputs mean, and how much harm is allowed."""

from dataclasses import dataclass

import workbench as wb
from workbench.evaluation.task import checked_budget
from workbench.widgets import code
from workbench.widgets.code import Argument, Arguments, Passed

from . import typed

INFERRED, PASSED = "inferred from the model", "as passed in"


@dataclass(frozen=True)
class TaskChoice:
	passed: Passed
	name: str = INFERRED
	budget: str = ""

	@classmethod
	def of(cls, passed: Passed) -> "TaskChoice":
		return cls(passed, PASSED if passed else INFERRED)

	def without_budget(self) -> wb.Task:
		"""Enough to read labels by. A function needs a budget, which may not be typed yet."""
		task = named.value if (named := self._named()) else None
		if isinstance(task, wb.Task):
			return task
		return wb.Task(task, budget=0 if callable(task) else None)

	def arguments(self) -> Arguments:
		task = self._named()
		if not self.budget.strip():
			return {"task": task} if task else {}
		budget = checked_budget(typed.share(self.budget))
		if task and isinstance(task.value, wb.Task):
			changed = task.value.replace(budget=budget)
			return {"task": Argument(changed, f"{task.code}.replace(budget={budget!r})")}
		written = code.call("wb.Task", *[task.code] if task else [], budget=code.literal(budget))
		return {"task": Argument(wb.Task(task.value if task else None, budget=budget), written)}

	def _named(self) -> Argument | None:
		if self.name == PASSED:
			return self.passed.arguments()["task"]
		return None if self.name == INFERRED else code.literal(self.name)
