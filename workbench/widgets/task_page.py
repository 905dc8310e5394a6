"""What the outputs mean: the task and its budget, and how the last run read the model."""

import ipywidgets as ui

import workbench as wb
from workbench.evaluation.task import BUDGETS
from workbench.plots import judged
from workbench.results.record import Record

from .choices.task import INFERRED, PASSED
from .controls import Words, field, hint, message, reveal, row, text_box
from .page import ChoicePage
from .state import WidgetState
from .views import Markup

_ABOUT = (
	"The task says what the outputs mean. It turns a variant's answers into one figure, the harm, "
	"and the budget is the most harm that still counts as close."
)
_NO_MODEL = "To judge by another task or budget, choose the model on the Model tab and press Run."


class TaskPage(ChoicePage):
	title, part = "Task", "task"

	def __init__(self, state: WidgetState) -> None:
		super().__init__(state)
		names = [*[PASSED] * bool(state.choices.task.passed), INFERRED, *BUDGETS]
		name, self._budget = field(ui.Dropdown, "Task", options=names), text_box("Budget", 210)
		self._pickers = row(name, self._budget)
		self._help, self._finding, self._found = Words(), Words(), Markup()
		self.bind(name=name, budget=self._budget)
		self.children = [self._help, self._pickers, self._finding, self._found]

	def draw(self) -> None:
		state = self.state
		record = state.study.record if state.study and "model" not in state.outdated else None
		reveal(self._pickers, not state.is_opened)
		self._help.show(hint(f"{_ABOUT} {_NO_MODEL}" if state.is_opened else _ABOUT))
		self._found.show(self._last_run(record))
		try:
			self._budget.placeholder = self._usual_budget(record)
			state.choices.task.arguments()
			waiting = message("Press Run to judge by this.", tone="stale")
			self._finding.show(waiting * ("task" in state.outdated))
		except wb.WorkbenchError as error:
			self._finding.show(message(str(error), tone="problem"))

	def _usual_budget(self, record: Record | None) -> str:
		task = self.state.choices.task.without_budget()
		if task.function and not task.budget:
			return "type one"
		budget = task.budget
		if budget is None and record and record.task and record.task.evidence:
			budget = BUDGETS[record.task.name]
		return "the task's usual" if budget is None else f"{budget:g}"

	def _last_run(self, record: Record | None) -> str:
		if record is None or (record.task is None and self.study.live):
			return hint("After a run, this tab shows the task and the layout that it used, and why.")
		if record.task is None:
			return hint("This study was saved with no task, so it is judged by relative error.")
		doubt = "This task is a guess, and every judgement rests on it. If it is wrong, name it."
		return (
			(message(doubt, tone="problem") if record.task.guessed else "")
			+ "<p><b>How the results were judged</b></p>"
			+ judged.task_html(record.task)
			+ "<p><b>How the data was cut into samples</b></p>"
			+ judged.layout_html(record)
			+ hint("If an axis is read wrongly, copy Show code into a cell and add `layout=`.")
		)
