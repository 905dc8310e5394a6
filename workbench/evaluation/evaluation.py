"""The one owner of a study's samples, the reference's outputs, and the task."""

import pickle
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np

from workbench.data import Batch, BySample, Layout, Profile, Samples, batch_limits
from workbench.engines import Engine, Variant, build_engine
from workbench.files import Scratch, atomic_write
from workbench.models import Model
from workbench.progress import Progress, ignore

from . import portraits
from .comparison import Comparison
from .hearing import outcomes
from .jury import Jury, choose_jury
from .look import Look
from .pair import Pair
from .scores import Answers, Scores
from .task import Task
from .vocabulary import Vocabulary
from .whole_data import Metric

Run = Callable[[Batch], BySample]


@dataclass(frozen=True)
class Evaluation:
	"""It pickles by path, so sending it to a worker costs little."""

	model: Model
	#: What every variant is measured on.
	samples: Samples
	#: The same object as `samples` where none were set apart.
	calibration: Samples
	profiles: tuple[Profile, ...] = ()
	batch_size: int = 32
	seed: int = 0
	metrics: Mapping[str, Metric] = field(default_factory=dict)
	#: True if `reference=` replaced the source model in strict fp32.
	custom_reference: bool = False
	task: Task = field(default_factory=Task)
	_kept: Scratch = field(default_factory=Scratch)

	@property
	def layout(self) -> Layout:
		return self.samples.layout

	def batches(self) -> Iterator[Batch]:
		return self.samples.batches(self.batch_size)

	# The reference

	def set_reference(self, run: Run, progress: Progress = ignore) -> None:
		"""Keep the reference's outputs, as everything below needs, and settle the task."""
		for index, batch in enumerate(self._watched(progress)):
			self._write(index, run(batch))
		jury = self._choose_jury()
		if self.model.varies:
			self._measure_noise(jury, self.pairs(run, progress))
		self._write(self.task.fingerprint, jury)
		self._path("done").touch()

	@property
	def has_expected(self) -> bool:
		return self._path("done").exists()

	def expected(self) -> Iterator[tuple[Batch, BySample]]:
		for index, batch in enumerate(self.batches()):
			yield batch, self._read(index)

	@cached_property
	def jury(self) -> Jury:
		name = self.task.fingerprint
		return self._read(name) if self._path(name).exists() else self._choose_jury()

	def with_task(self, task: Task) -> "Evaluation":
		other = replace(self, task=task)
		other.jury.noise = self.jury.noise
		return other

	# A variant

	def build(self, variant: Variant, progress: Progress, calibration: Samples | None = None) -> Engine:
		return build_engine(
			self.model,
			variant,
			calibration=calibration or self.calibration,
			profiles=self.profiles,
			progress=progress,
		)

	def pairs(self, run: Run, progress: Progress = ignore) -> Iterator[Pair]:
		for (batch, expected), _ in zip(self.expected(), self._watched(progress), strict=True):
			yield Pair(batch, run(batch), expected)

	def own_pairs(self) -> Iterator[Pair]:
		"""The reference against itself."""
		return (Pair(batch, expected, expected) for batch, expected in self.expected())

	def scores(self, pairs: Iterable[Pair], lossy: bool) -> Scores:
		"""Of every batch. `lossy` says whether the variant has a format narrower than fp32."""
		comparison = Comparison(
			self.jury,
			len(self.samples),
			lossy=lossy,
			synthetic=self.samples.synthetic,
			metrics=self.metrics,
		)
		for pair in pairs:
			comparison.add(pair)
		scores = comparison.scores()
		assert scores.answers is not None
		self._portray(scores.answers)
		return scores

	def _watched(self, progress: Progress) -> Iterator[Batch]:
		done = 0
		for batch in self.batches():
			progress("running", done / len(self.samples))
			yield batch
			done += batch.count

	def _choose_jury(self) -> Jury:
		samples, task, file = self.samples, self.task, self.model.tokenizer
		names = task.class_names or samples.class_names or self.model.class_names or ()
		tokenizer = task.tokenizer or (file.read_text("utf-8-sig") if file else None)
		vocabulary = Vocabulary(names, tokenizer, self.model.characters or ())
		look = Look.at(self.model, task, vocabulary, samples, self.expected())
		return choose_jury(look, self.expected())

	def _measure_noise(self, jury: Jury, second_run: Iterable[Pair]) -> None:
		found = outcomes(jury.judges, second_run, detailed=True)
		for judge, outcome in zip(jury.judges, found, strict=True):
			if outcome.signal:
				jury.noise[judge.output] = outcome.harm.high
		if jury.noise:
			jury.info.notes.append(
				f"The model's outputs vary from run to run, as {self.model.varies}. Two runs of "
				f"the reference differ by a harm of {found[0].harm.value:.2g}. That is the noise "
				"floor: a variant's harm near it says nothing of its precision. If an input "
				"scales the noise, set that to 0."
			)

	def _portray(self, answers: Answers) -> None:
		jury = self.jury
		sides: dict[int, int] = {}
		for exhibit in answers.exhibits if jury.picture_input or jury.token_input else ():
			if exhibit.kind == "neighbours":
				sides |= dict.fromkeys([*exhibit.before, *exhibit.after], portraits.SMALL)
		sides |= {exhibit.sample: portraits.LARGE for exhibit in answers.exhibits}
		for sample, side in sides.items():
			batch = next(self.samples.take(np.flatnonzero(self.samples.indices == sample)).batches(1))
			answers.portraits[str(sample)] = portraits.portrait(
				batch, jury.picture_input, jury.token_input, jury.vocabulary, side
			)

	def _write(self, name: int | str, content: object) -> None:
		with atomic_write(self._path(name)) as partial, partial.open("wb") as file:
			cloudpickle.dump(content, file)

	def _read(self, name: int | str) -> Any:
		"""Our own file, in a folder that only this user can write."""
		with self._path(name).open("rb") as file:
			return pickle.load(file)

	def _path(self, name: int | str) -> Path:
		return self._kept.path / str(name)


def is_lossy(variant: Variant) -> bool:
	"""Whether any of it may run in a format narrower than fp32, or is another model."""
	formats = {variant.precision, *variant.recipe.kept.values()}
	return formats != {"fp32"} or variant.on_network is not None or bool(variant.model)


def runner(engine: Engine) -> Run:
	"""A batch may be smaller than the engine's profiles allow, so its rows are repeated."""

	def run(batch: Batch) -> BySample:
		fewest, _ = batch_limits(batch.layout, engine.profiles) or (0, 0)
		filled = batch.filled(fewest)
		return filled.read(engine.run(filled.feeds))

	return run
