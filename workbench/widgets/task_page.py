"""What the outputs mean: the task and its budget, and how the last run read the model."""

from collections.abc import Callable

import ipywidgets as ui

import workbench as wb
from workbench.evaluation.task import BUDGETS, checked_budget, to_task
from workbench.plots import judged
from workbench.widgets import code
from workbench.widgets.code import Chosen
from workbench.widgets.controls import Words, field, hint, message, reveal, row, typed_share
from workbench.widgets.page import Desk, Page
from workbench.widgets.views import Markup

_INFERRED, _PASSED = "inferred from the model", "as passed in"
_ABOUT = (
    "The task says what the outputs mean. It turns a variant's answers into one figure, the harm, "
    "and the budget is the most harm that still counts as close."
)
_NO_MODEL = "To judge by another task or budget, choose the model on the Model tab and press Run."


class TaskPage(Page):
    title = "Task"

    def __init__(self, desk: Desk, passed: Chosen | None, on_task: Callable[[], None]) -> None:
        """`on_task` reads the data again, since the task decides what its labels are."""
        super().__init__(desk)
        self._passed, self._on_task, self._is_first = passed, on_task, True
        self._name = field(ui.Dropdown, "Task", options=[_INFERRED, *BUDGETS])
        self._budget = field(ui.Text, "Budget", 210)
        self._pickers = row(self._name, self._budget)
        self._help, self._finding, self._found = Words(), Words(), Markup()
        self.watch(self._name, then=self._choose)
        self.watch(self._budget)
        self.children = [self._help, self._pickers, self._finding, self._found]

    def start_over(self) -> None:
        """For a new model. A task that was passed in belongs to the first."""
        if not self._is_first:
            self._passed = None
        self._is_first = False
        with self.quietly():
            self._name.options = [*[_PASSED] * bool(self._passed), _INFERRED, *BUDGETS]
            self._name.index, self._budget.value = 0, ""
        self.desk.task = self._passed

    def options(self) -> dict[str, Chosen]:
        """The arguments for `compare`. Raises a sentence about whatever is wrong with them."""
        task = self.desk.task
        if not self._budget.value.strip():
            return {"task": task} if task else {}
        budget = checked_budget(typed_share(self._budget.value))
        if task and isinstance(task.value, wb.Task):
            changed = task.value.replace(budget=budget)
            return {"task": Chosen(changed, f"{task.code}.replace(budget={budget!r})")}
        written = code.call("wb.Task", *[task.code] if task else [], budget=code.literal(budget))
        return {"task": Chosen(wb.Task(task.value if task else None, budget=budget), written)}

    def draw(self) -> None:
        desk = self.desk
        reveal(self._pickers, desk.model is not None)
        self._help.show(hint(_ABOUT if desk.model else f"{_ABOUT} {_NO_MODEL}"))
        self._found.show(self._last_run())
        try:
            self._budget.placeholder = self._usual_budget()
            chosen = to_task(code.values(self.options()).get("task"))
            waits = desk.model and desk.study and self._differs_from_the_study(chosen)
            self._finding.show(message("Press Run to judge by this.") if waits else "")
        except wb.WorkbenchError as error:
            self._finding.show(message(str(error), problem=True))

    def _choose(self) -> None:
        name = self._name.value
        self.desk.task = {_INFERRED: None, _PASSED: self._passed}.get(name, code.literal(name))
        self._on_task()

    def _usual_budget(self) -> str:
        desk = self.desk
        task = desk.task and desk.task.value
        budget = None if callable(task) else to_task(task).budget
        found = desk.study.record.task if desk.study and desk.study_is_of_model else None
        if budget is None and found and found.evidence:
            budget = BUDGETS[found.name]
        return "the task's usual" if budget is None else f"{budget:g}"

    def _differs_from_the_study(self, chosen: wb.Task) -> bool:
        found = self.study.record.task
        return found is not None and any(
            getattr(chosen, option) != found.options.get(option) for option in ("name", "budget")
        )

    def _last_run(self) -> str:
        desk = self.desk
        record = desk.study.record if desk.study and desk.study_is_of_model else None
        if record is None or (record.task is None and self.study.live):
            return hint(
                "After a run, this tab shows the task and the layout that it used, and why."
            )
        if record.task is None:
            return hint("This study was saved with no task, so it is judged by relative error.")
        doubt = "This task is a guess, and every judgement rests on it. If it is wrong, name it."
        return (
            (message(doubt, problem=True) if record.task.guessed else "")
            + "<p><b>How the results were judged</b></p>"
            + judged.task_html(record.task)
            + "<p><b>How the data was cut into samples</b></p>"
            + judged.layout_html(record)
            + hint("If an axis is read wrongly, say what it is with `layout=` in `wb.compare`.")
        )
