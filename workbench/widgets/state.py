"""What the widget is working on. Pages show it, and change it only through these methods."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import workbench as wb
from workbench.data import Samples

from . import code
from .activity import Activity
from .choices import Choices
from .choices.model import ModelChoice
from .code import Argument
from .results import Call, Results


@dataclass(frozen=True, eq=False)
class LoadedModel:
	choice: ModelChoice
	argument: Argument


@dataclass(frozen=True, eq=False)
class LoadedData:
	model: wb.Model
	key: object
	samples: Samples
	digest: object


class WidgetState:
	"""The choices, what was loaded for them, and the results on show.

	Whatever is loaded or measured records the choices behind it. Nothing is ever marked as stale:
	it is held against the present choices each time it is read.
	"""

	def __init__(self, choices: Choices, changed: Callable[[], None], turn_to: Callable[[str], None]) -> None:
		self.choices, self.changed, self.turn_to = choices, changed, turn_to
		self.activity = Activity(changed)
		self.results: Results | None = None
		#: The last study whose run has ended.
		self.finished: wb.Study | None = None
		self._model: LoadedModel | None = None
		#: The last model that loaded, which the other choices were made for.
		self._fitted_to: Argument | None = None
		self._data: LoadedData | None = None
		self._lock = threading.RLock()

	# What the present choices stand for

	@property
	def loaded_model(self) -> Argument | None:
		loaded = self._model
		return loaded.argument if loaded and loaded.choice.key == self.choices.model.key else None

	@property
	def model(self) -> wb.Model | None:
		return loaded.value if (loaded := self.loaded_model) else None

	@property
	def samples(self) -> Samples | None:
		return data.samples if (data := self._present_data()) else None

	@property
	def study(self) -> wb.Study | None:
		return self.results.study if self.results else None

	@property
	def is_opened(self) -> bool:
		"""Whether the Model tab names the study on show, and not a model."""
		results = self.results
		return results is not None and results.samples_digest is None and not self.outdated

	@property
	def variants(self) -> list[wb.Variant]:
		return self.choices.variants.listed(with_grid=not self.is_opened)

	@property
	def outdated(self) -> list[str]:
		"""The names of the choices that have changed since the results were made."""
		if (results := self.results) is None:
			return []
		then, now, model, data = results.choices, self.choices, self.model, self._present_data()
		if then.model.key != now.model.key or (model and model.fingerprint != results.study.record.model.fingerprint):
			return ["model"]
		if results.samples_digest is None:
			return []
		if model and model.meaning != results.meaning:
			return ["model"]
		reread = data and then.task.name == now.task.name and data.digest != results.samples_digest
		changed = {
			"data": then.data.key != now.data.key or reread,
			"task": then.task != now.task,
			"calibration samples": then.variants.calibration != now.variants.calibration,
			"shapes": then.shapes != now.shapes,
		}
		return [name for name, differs in changed.items() if differs]

	def _present_data(self) -> LoadedData | None:
		data = self._data
		fits = data and data.model is self.model and data.key == self.choices.samples_key
		return data if fits else None

	# Choosing

	def choose(self, part: str, change: Callable[[Any], Any]) -> None:
		"""Replace one part of the choices with what `change` makes of it."""
		with self._lock:
			before = self.choices
			self.choices = after = replace(before, **{part: change(getattr(before, part))})
		if (before.model.key, before.samples_key) != (after.model.key, after.samples_key):
			self._load_soon("Loading", self.load_missing)
		self.changed()

	def reload(self, part: str) -> None:
		"""Read the "model" or the "data" again, as its file or variable may have changed."""

		def load() -> None:
			if part == "model":
				self.load_model(self.choices.model)
			elif self.model:
				self.load_data(self.model, self.choices)
			self.load_missing()

		self._load_soon(f"Loading the {part}", load)

	def load_first(self) -> None:
		"""A download would leave the cell running, with nothing to show for it."""
		if self.choices.model.is_slow:
			self._load_soon("Loading", self.load_missing)
		else:
			self.load_missing()

	def _load_soon(self, label: str, load: Callable[[], None]) -> None:
		def work() -> None:
			self.activity.say("")  # what went wrong with an earlier choice
			load()

		self.activity.submit(label, work, outlives_cancel=True)

	# Loading, which takes time, and so belongs in the background

	def load_missing(self) -> None:
		if not (self.model or self.is_opened) and self.choices.model.is_complete:
			self.load_model(self.choices.model)
		if (model := self.model) and self.samples is None and self.choices.data.is_complete:
			self.load_data(model, self.choices)

	def load_model(self, choice: ModelChoice) -> Argument:
		"""The model, or the study that was opened."""
		try:
			found = choice.load(self._show_loading)
		except Exception:
			self._model = None
			raise
		if isinstance(found.value, wb.Study):
			self._open(choice, found)
			return found
		with self._lock:
			last = self._fitted_to
			before = last.value if last else None
			same_source = last is not None and last.code == found.code
			if before and same_source and _identity(before) == _identity(found.value):
				found = Argument(before, found.code)
			else:
				self.choices = self.choices.fitted(found.value, before, same_source)
			self._model, self._fitted_to = LoadedModel(choice, found), found
		self.changed()
		return found

	def _show_loading(self, stage: str, fraction: float | None) -> None:
		activity = self.activity
		if (activity.stop is None) != (fraction is None):  # only a download can be cancelled
			activity.stop = None if fraction is None else activity.cancelled.set
			self.changed()
		activity.report(stage, fraction)
		if fraction is None:  # `report` may skip it, and this stage is not told again
			activity.show_steps({"Loading": (stage, None)})

	def load_data(self, model: wb.Model, choices: Choices) -> LoadedData:
		try:
			given = code.values(choices.data.arguments())
			samples = wb.preview_data(model, **given, task=choices.task.without_budget())
		except Exception:
			self._data = None
			raise
		digest = samples.fingerprint, samples.labels_fingerprint
		self._data = data = LoadedData(model, choices.samples_key, samples, digest)
		self.changed()
		return data

	def _open(self, choice: ModelChoice, study: Argument) -> None:
		with self._lock:
			self._model, self._fitted_to, self.finished = None, None, study.value
			variants = replace(self.choices.variants, extras=())
			self.choices = replace(self.choices, variants=variants)
			self.results = Results(study.value, replace(self.choices, model=choice), study.code)
		self.turn_to("Summary")

	# Results

	def note_down(self, study: wb.Study, step: Call) -> None:
		"""Add what was done with a study to its Show code."""
		with self._lock:
			if self.results and self.results.study is study:
				self.results = self.results.after(step)


def _identity(model: wb.Model) -> tuple[object, ...]:
	return model.fingerprint, model.meaning
