"""Filling in a study's rows: from the cache, or from a worker."""

from pathlib import Path

from workbench import cache, engines
from workbench.engines import Variant
from workbench.errors import Cancelled, StudyError, TaskError, UnavailableError, WorkbenchError
from workbench.evaluation.evaluation import Evaluation
from workbench.files import Scratch
from workbench.progress import Progress
from workbench.results import storage
from workbench.results.record import REFERENCE, Row

from . import tasks
from .reference import measure_callable
from .setup import Reference, Setup
from .workers import WorkerDied, WorkerPool

_LARGE_MODEL_BYTES = 50_000_000


class RowMaker:
	def __init__(self, setup: Setup, evaluation: Evaluation, pool: WorkerPool) -> None:
		self._reference: Reference = setup.reference
		self._will_time = bool(setup.timed_feeds)
		self._evaluation, self._pool = evaluation, pool

	def reference_row(self, progress: Progress) -> Row:
		return self._cached(self._reference, REFERENCE) or self._run_reference(progress)

	def ensure_expected(self, progress: Progress) -> None:
		"""The reference's outputs are made only once something is to be compared with them."""
		if not self._evaluation.has_expected:
			self._run_reference(progress, keep=False)  # the study shows the row that it has

	def row(self, variant: Variant, progress: Progress, failure: WorkbenchError | None = None) -> Row:
		"""`failure` is how a build that was made ahead has ended."""
		if reason := engines.why_unavailable(variant, self._evaluation.model):
			return unfinished_row(variant, "unavailable", reason)
		if row := self._cached(variant, variant.name):
			return row
		if failure:
			return _failed_row(variant, failure)
		self.ensure_expected(lambda stage, fraction: progress("running the reference", fraction))
		try:
			return self._measure(variant, variant.name, progress)
		except Cancelled:
			raise
		except WorkbenchError as error:
			return _failed_row(variant, error)

	def _run_reference(self, progress: Progress, keep: bool = True) -> Row:
		reference = self._reference
		if not isinstance(reference, Variant):
			row = measure_callable(self._evaluation, reference, progress)
			row.name = REFERENCE
			return row
		try:
			try:
				return self._measure(reference, REFERENCE, progress, keep)
			except WorkerDied:  # every row depends on this one, so it gets a second chance
				return self._measure(reference, REFERENCE, progress, keep)
		except (Cancelled, TaskError):
			raise
		except WorkbenchError as error:
			guessed = (
				"No data was given, so the inputs' sizes and values were guessed, and the model "
				"may need others: pass data=. "
			) * (self._evaluation.samples.synthetic and not isinstance(error, StudyError))
			raise StudyError(
				f"The reference failed on {reference.backend}:{reference.precision}, so there is "
				f"nothing to compare with. {guessed}{error}"
			) from error

	def _measure(self, variant: Variant, name: str, progress: Progress, keep: bool = True) -> Row:
		environment = engines.worker_environment(variant)
		scratch = Scratch()
		file = scratch.path / "row"
		self._pool.call(
			environment,
			tasks.measure,
			*(self._evaluation, variant, name == REFERENCE, self._will_time, file),
			progress=progress,
		)
		row = _read_row(file, variant, name)
		large = self._evaluation.model.size_bytes > _LARGE_MODEL_BYTES
		if large and not self._will_time and (row.backend, row.device) == ("torch", "cpu"):
			# PyTorch's libraries would sit under every later row, and a restart is quick.
			self._pool.worker(environment).stop()
		if keep and (key := self._key(variant, name)):
			cache.write_file("rows", key, file)
		return row

	def _cached(self, variant: Reference, name: str) -> Row | None:
		key, scratch = self._key(variant, name), Scratch()
		file = scratch.path / "row"
		if key and isinstance(variant, Variant) and cache.read_file("rows", key, file):
			return _read_row(file, variant, name)
		return None

	def _key(self, variant: Reference, name: str) -> str | None:
		"""None where the user's own code or chance takes part, as neither can be hashed."""
		evaluation, identities = self._evaluation, []
		model = evaluation.model
		if evaluation.metrics or evaluation.task.function or model.varies:
			return None
		for one in (variant, self._reference):
			if not isinstance(one, Variant) or one.on_network or one.cache_file:
				return None
			if one.runs(model).varies:
				return None
			calibration = evaluation.calibration.fingerprint if one.recipe.reads_samples else None
			settings = one.to_dict() | {"name": name == REFERENCE}
			identities.append((settings, engines.runtime_identity(one), calibration))
		return cache.key(
			model.fingerprint,
			model.meaning,
			(evaluation.samples.class_names, evaluation.samples.synthetic),
			evaluation.samples.fingerprint,
			evaluation.samples.labels_fingerprint,
			evaluation.task.fingerprint,
			evaluation.batch_size,
			[profile.to_dict() for profile in evaluation.profiles],
			identities,
		)


def _read_row(file: Path, variant: Variant, name: str) -> Row:
	row: Row = storage.read_part(file)
	row.name, row.variant = name, variant.to_dict()
	return row


def _failed_row(variant: Variant, error: WorkbenchError) -> Row:
	status = "unavailable" if isinstance(error, UnavailableError) else "failed"
	return unfinished_row(variant, status, str(error))


def unfinished_row(variant: Variant, status: str, *notes: str) -> Row:
	return Row(variant.name, variant.to_dict(), status, list(notes), backend=variant.backend)
