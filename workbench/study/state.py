"""What a study holds, and the bookkeeping of the work that changes it."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from workbench import engines
from workbench.data.samples import same_samples_note
from workbench.engines import Variant
from workbench.errors import Cancelled, StudyError, UnavailableError
from workbench.evaluation.evaluation import Evaluation
from workbench.evaluation.probing.settling import settle_layout
from workbench.models import Model
from workbench.progress import Progress
from workbench.results.record import REFERENCE, Record, Row

from . import tasks
from .measuring import Measurement
from .prebuilding import ending_the_early_on_error
from .progress_bar import watch
from .rows import RowMaker
from .setup import Setup, Variants, checked_variants
from .workers import WorkerPool


class StudyState:
	"""The setup, the evaluation and the record, which a run may replace together."""

	def __init__(self, record: Record, setup: Setup | None, evaluation: Evaluation | None) -> None:
		self.record, self.setup, self.evaluation = record, setup, evaluation
		self._variants: dict[str, Variant] = {}
		self._working = threading.RLock()
		self._pool: WorkerPool | None = None
		self._divided: tuple[Evaluation, Record] | None = None

	@property
	def variants(self) -> list[Variant]:
		return [self.variant(name) for name in self.record.rows if name != REFERENCE]

	@property
	def models(self) -> list[Model]:
		"""The study's own, and those that its rows and its reference bring."""
		setup = self.live()[0]
		variants = (one for one in (setup.reference, *self.variants) if isinstance(one, Variant))
		return [setup.model, *(variant.runs(setup.model) for variant in variants)]

	def remember(self, *variants: Variant) -> None:
		"""A row holds only a variant's settings, and not its hook."""
		self._variants |= {variant.name: variant for variant in variants}

	def cancel(self) -> None:
		if pool := self._pool:
			pool.cancelled.set()

	def variant(self, name: str) -> Variant:
		settings = self.record.row(name).variant
		if settings is None:
			raise StudyError("The reference is a Python callable, so it has no graph to work on.")
		return self._variants.get(name) or Variant.from_dict(settings)

	def own_variant(self, variant: str | Variant, work: str) -> Variant:
		"""For `work` that needs the study's own model."""
		chosen = variant if isinstance(variant, Variant) else self.variant(variant)
		if chosen.model:
			raise StudyError(
				f"{chosen.name} is another model, and {work} works on the study's own. Make it the "
				"model of a new study, with this study's model as the `reference=`."
			)
		return chosen

	def live(self) -> tuple[Setup, Evaluation]:
		if self.setup is None or self.evaluation is None:
			raise StudyError(
				"This needs the model and the data, which a saved study does not hold. "
				"Open it with wb.load_study(path, model=..., data=...)."
			)
		return self.setup, self.evaluation

	@contextmanager
	def work(self, pool: WorkerPool | None = None) -> Iterator[WorkerPool]:
		"""One piece of work at a time; a second caller waits its turn."""
		with self._working, pool or WorkerPool() as self._pool:
			try:
				yield self._pool
			finally:
				self._pool.call_each(tasks.close_engines)

	def in_worker(
		self,
		task: Callable[..., Any],
		variant: Variant,
		*args: Any,
		progress: bool | Progress = True,
		**callbacks: Callable[..., None],
	) -> Any:
		with self.work() as pool, watch(progress) as report:
			setup, evaluation = self.live()
			if reason := engines.why_unavailable(variant, evaluation.model):
				raise UnavailableError(f"{variant.name} cannot run here. {reason}")
			RowMaker(setup, evaluation, pool).ensure_expected(report)
			environment = engines.worker_environment(variant)
			return pool.call(environment, task, evaluation, variant, *args, progress=report, **callbacks)

	def publish(self, row: Row) -> None:
		# A new dict each time, as another thread may be reading the old one.
		self.record.rows = self.record.rows | {row.name: row}

	def checked(self, variants: Variants) -> list[Variant]:
		"""The variants, if they can join this study."""
		new = checked_variants(self.live()[0].model, variants)
		for at, variant in enumerate(new):
			known = self.record.rows.get(variant.name)
			if not known or not known.ok or known.variant is None:
				continue
			# Asking again for a row of an earlier release gives that row, with its own defaults.
			saved = Variant.from_dict(known.variant)
			new[at] = variant.replace(version=variant.version or saved.version, name=variant.name)
			if saved.to_dict() != new[at].to_dict():
				raise StudyError(
					f"This study already has another variant named {variant.name!r}. "
					"Give the new one a name= of its own."
				)
		return new

	def measure(self, new: Sequence[Variant], pool: WorkerPool, reporter: Callable[[str], Progress]) -> None:
		with self.work(pool), ending_the_early_on_error():
			self.remember(*new)
			everyone = {variant.name: variant for variant in [*self.variants, *new]}
			self._settle_layout(list(everyone.values()), pool, reporter(REFERENCE))
			wanted = list(everyone.values()) if self._set_calibration_apart(new) else new
			measurement = Measurement(*self.live(), pool, reporter, self.publish)
			measurement.run(self.record, wanted, everyone)

	def _settle_layout(self, variants: list[Variant], pool: WorkerPool, report: Progress) -> None:
		setup = self.live()[0]
		if setup.settle is None:
			return
		reference = setup.reference if isinstance(setup.reference, Variant) else variants[0]
		# Measuring, which follows, gives a cancelled study its rows.
		with suppress(Cancelled):
			report("probing the layout", None)
			environment = engines.worker_environment(reference)
			self.setup = setup.settle(pool.call(environment, settle_layout, setup.model, setup.samples))
			self.evaluation, self.record = self.setup.begin(self.setup.sets_apart(variants))

	def evaluation_for(self, new: Sequence[Variant]) -> Evaluation:
		"""The one that the study would have once these were added."""
		setup, evaluation = self.live()
		if setup.reopened or not self._lacks_calibration(new):
			return evaluation
		self._divided = self._divided or setup.begin(set_apart=True)
		divided = self._divided[0]
		return evaluation if len(divided.samples) == len(evaluation.samples) else divided

	def _lacks_calibration(self, new: Sequence[Variant]) -> bool:
		setup, evaluation = self.live()
		return evaluation.calibration is evaluation.samples and setup.sets_apart(new)

	def _set_calibration_apart(self, new: Sequence[Variant]) -> bool:
		"""Say whether that leaves other samples to measure on, so that every row starts again."""
		if not self._lacks_calibration(new):
			return False
		if (evaluation := self.evaluation_for(new)) is self.evaluation:
			note = same_samples_note(len(evaluation.samples))
			self.record.notes = list(dict.fromkeys([*self.record.notes, note]))
			return False
		assert self._divided is not None
		record = self._divided[1]
		if analysed := sorted({*self.record.layers, *self.record.blame, *self.record.layer_samples}):
			record.notes.append(
				f"The layers and blame of {', '.join(analysed)} were dropped, as they came from "
				"samples that now calibrate. Ask for them again."
			)
		record.generations = self.record.generations  # no row so far was calibrated
		record.searches, record.optimizations = self.record.searches, self.record.optimizations
		self.record, self.evaluation = record, evaluation
		return True
