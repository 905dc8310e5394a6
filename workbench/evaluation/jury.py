"""Which task judges which output: decided once, from the reference's outputs."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from workbench.data import Batch, BySample
from workbench.data.distance import is_discrete
from workbench.data.layout import STATE_OUT
from workbench.errors import DataError, TaskError, did_you_mean

from .look import Look
from .scores import TaskInfo
from .task import BUDGETS
from .tasks.classification import Classification
from .tasks.detection import Detection
from .tasks.embedding import Embedding
from .tasks.function import Function
from .tasks.image import Image
from .tasks.judge import GUESS, LIKELY, Clue, Judge
from .tasks.language import Language
from .tasks.regression import Regression
from .tasks.relative_error import RelativeError
from .tasks.segmentation import Segmentation
from .tasks.spans import Spans
from .vocabulary import Vocabulary

TASKS: tuple[type[Judge], ...] = (
	*(Detection, Language, Segmentation, Spans, Classification),
	*(Embedding, Image, Regression),
)
_NO_CLUE = Clue(0, "")
#: A number that takes this share of an output is its background.
_FILLED = 0.9


@dataclass
class Jury:
	info: TaskInfo
	main: Judge
	#: One for each output that the task does not read.
	others: list[Judge]
	#: Where the task is in doubt, the same output as the task that it may have instead.
	doubt: Judge | None
	#: The inputs that show a sample to a person.
	picture_input: str | None
	token_input: str | None
	vocabulary: Vocabulary
	#: By output: the most harm that two runs of the reference do to each other.
	noise: dict[str, float] = field(default_factory=dict)

	@property
	def judges(self) -> list[Judge]:
		return [self.main, *self.others]


def choose_jury(look: Look, expected: Iterable[tuple[Batch, BySample]]) -> Jury:
	"""`expected` is all of the reference's outputs. It is read only if a judge needs it."""
	task = look.task
	main, clue = _main_judge(look)
	main.budget = BUDGETS[main.name] if task.budget is None else task.budget
	if main.is_share and main.stepwise and main.budget > 1:
		raise TaskError(f"The budget is {main.budget:g}, but harm is a share: write 0.02 for 2%.")
	main.labelled = look.labels is not None
	others = [_other_judge(look, main, name) for name in look.outputs if name not in main.outputs]
	inferred = task.inferred or not task.name
	guessed = inferred and clue.strength < LIKELY
	doubt = _other_reading(look, main) if guessed or (inferred and main.is_in_doubt(look)) else None
	notes = _survey(main, [*others, *filter(None, [doubt])], expected, look.labels_given)
	if task.threshold and not main.threshold:
		notes.append(f"threshold= was not used, as {main.name} has none for this output.")
	options = {"name": task.name, "budget": task.budget, "threshold": task.threshold}
	options |= {"output": task.output, "class_names": task.class_names}  # type: ignore[dict-item]
	info = TaskInfo(
		task.name or main.name,
		main.budget,
		list(main.outputs),
		main.harm_is,
		main.score_is,
		clue.evidence * inferred,
		guessed,
		main.is_share,
		main.threshold,
		task.function is not None,
		{one.output: _way_of(one, look) for one in others},
		options,
		notes + main.notes,
	)
	tokens = next(iter(look.token_inputs), None)
	return Jury(info, main, others, doubt, look.picture_input, tokens, look.vocabulary)


def _main_judge(look: Look) -> tuple[Judge, Clue]:
	"""The strongest clue wins; of equals, an output that no other is computed from."""
	task, names = look.task, list(look.outputs)
	if task.output is not None and task.output not in names:
		raise TaskError(
			f"The model has no output {task.output!r}.{did_you_mean(str(task.output), names)} "
			f"Its outputs are {', '.join(names)}."
		)
	if task.function:
		return Function.reading(look, task.output or names[0]), _NO_CLUE
	steps = {name for output in names for name in look.leads_to(output)}
	found = [
		(judge, judge.clue(look) or _NO_CLUE)
		for name in ([task.output] if task.output else names)
		for kind in TASKS
		if task.name in (None, kind.name) and (judge := kind.reading(look, name))
	]
	if not found:
		shapes = (f"{n!r} {a.dtype.name} {a.shape[1:]}" for n, a in look.outputs.items())
		raise TaskError(
			f"No output can be read as {task.name}. For one sample, the outputs are "
			f"{', '.join(shapes)}. Name another task, or pass a function as the task."
		)

	def standing(one: tuple[Judge, Clue]) -> tuple[float, ...]:
		output, strength = one[0].output, one[1].strength
		if look.layout.of_output[output].role == STATE_OUT:
			strength = min(strength, GUESS - 0.75)
		return strength, output not in steps

	return max(found, key=standing)


def _other_judge(look: Look, main: Judge, name: str) -> Judge:
	judge: Judge | None
	if is_discrete(look.outputs[name]):
		judge = Classification.reading(look, name)
		assert isinstance(judge, Classification)
		judge.budget, judge.background = BUDGETS[judge.name], _background(look.outputs[name])
		return judge
	is_a_step = any(name in look.leads_to(output) for output in main.outputs)
	if is_a_step or look.layout.of_output[name].role == STATE_OUT:
		return RelativeError.reading(look, name)
	judge = None if isinstance(main, Function) else type(main).reading(look, name)
	if judge is None or judge.outputs != (name,):
		return _regression(look, name)
	judge.budget = main.budget
	alike = isinstance(judge, Regression) or (judge.clue(look) or _NO_CLUE).strength >= LIKELY
	return judge if alike else _regression(look, name)


def _other_reading(look: Look, main: Judge) -> Judge | None:
	if is_discrete(look.outputs[main.output]):
		return None
	if isinstance(main, Image) and (judge := Segmentation.reading(look, main.output)):
		judge.budget = BUDGETS[judge.name]
		return judge
	reads_less = isinstance(main, Classification | Segmentation | Embedding)
	return _regression(look, main.output) if reads_less else None


def _background(values: np.ndarray) -> int | None:
	numbers, counts = np.unique(values, return_counts=True)
	filled = values[:1].size > 1 and counts.max() > _FILLED * values.size
	return int(numbers[counts.argmax()]) if filled else None


def _regression(look: Look, output: str) -> Judge:
	judge = Regression.reading(look, output)
	judge.budget = BUDGETS[judge.name]
	return judge


def _way_of(judge: Judge, look: Look) -> str:
	return "agreement" if is_discrete(look.outputs[judge.output]) else judge.name


def _survey(main: Judge, others: list[Judge], expected: Iterable[tuple[Batch, BySample]], given: bool) -> list[str]:
	"""Show the judges the reference's outputs, and check every label. Return notes."""
	surveying, notes = [judge for judge in (main, *others) if judge.surveys], []
	for batch, outputs in expected if surveying or main.labelled else ():
		try:
			if main.labelled:
				main.targets(batch, outputs)
		except DataError as error:
			if given:
				hint = "Mend the labels, or name the task with task=."
				raise TaskError(f"The labels cannot be used. {error} {hint}") from error
			main.labelled = False
			notes.append(f"The targets in the data were not used as labels. {error}")
		for judge in surveying:
			judge.survey(batch, outputs)
	return notes
