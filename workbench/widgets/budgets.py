"""The budgets that the searches offer, each as its label and its argument."""

from workbench.evaluation.scores import TaskInfo

HARM = ("harm at most", "max_harm")
ERROR = ("error at most", "max_error")
ACCURACY = ("% accuracy lost, at most", "max_accuracy_drop")


def task_budget(task: TaskInfo) -> str:
	"""As it would be typed."""
	return f"{100 * task.budget:g}%" if task.is_share else f"{task.budget:g}"
