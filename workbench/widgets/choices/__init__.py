"""All that the user has picked or typed, as one immutable value, with a part for each tab.

Text is held as it was typed, and variables by name. A part's `arguments()` reads them afresh, and
raises a sentence about whatever is missing or wrong.
"""

from dataclasses import dataclass, field, replace

import workbench as wb

from .data import DataChoice
from .model import ModelChoice
from .shapes import ShapesChoice
from .task import TaskChoice
from .variants import VariantsChoice


@dataclass(frozen=True)
class Choices:
	model: ModelChoice
	data: DataChoice
	task: TaskChoice
	variants: VariantsChoice = field(default_factory=VariantsChoice)
	shapes: ShapesChoice = field(default_factory=ShapesChoice)

	@property
	def samples_key(self) -> object:
		"""Equal for choices that give the same samples. The task decides what labels are."""
		return self.data.key, self.task.name

	def fitted(self, model: wb.Model, before: wb.Model | None, same_source: bool) -> "Choices":
		"""For a model that was just loaded: keep each choice that can still apply to it."""
		variants = self.variants.fitted(model, before)
		if before is None:
			return replace(self, data=self.data.fitted(model), variants=variants)
		data, task, shapes = self.data, self.task, self.shapes
		if not same_source and model.inputs != before.inputs:
			data, shapes = replace(data, source=None), ShapesChoice(timed=shapes.timed)
			variants = replace(variants, calibration=None)
		if not same_source and (model.inputs, model.outputs) != (before.inputs, before.outputs):
			task = TaskChoice(task.passed)
		return Choices(self.model, data.fitted(model), task, variants, shapes)
