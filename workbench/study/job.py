"""A study that is being measured, and the means to watch or stop it."""

import math
import threading
import time
from collections.abc import Callable, Iterable
from typing import Generic, NamedTuple, Protocol, TypeVar

from workbench.errors import Cancelled
from workbench.progress import Progress, ignore
from workbench.results.record import Record

from .workers import WorkerPool

#: Does the measuring with a pool, given a way to get each variant's `Progress`.
Work = Callable[[WorkerPool, Callable[[str], Progress]], None]

# The share of a row's work that is over once its errors are measured.
_MEASURED = 0.7
_POLL_S = 0.1


class _HasRecord(Protocol):
	@property
	def record(self) -> Record: ...


#: A `Study`, which itself makes jobs and so cannot be imported here.
Study = TypeVar("Study", bound=_HasRecord)


class Step(NamedTuple):
	stage: str
	fraction: float | None


class Job(Generic[Study]):
	"""What `wb.start` returns. `study` holds the rows that have finished so far."""

	def __init__(self, study: Study, names: Iterable[str], work: Work, watcher: Progress | None) -> None:
		"""With a `watcher` the work is done here and now, and without one in the background."""
		self.study = study
		self._steps = {name: Step("done", 1.0) if name in study.record.rows else Step("waiting", 0.0) for name in names}
		self._work = work
		self._pool = WorkerPool()
		self._finished = threading.Event()
		self._error: BaseException | None = None
		if watcher:
			self._run(watcher)
		else:
			threading.Thread(target=self._run, args=(ignore,), daemon=True).start()

	@property
	def progress(self) -> dict[str, Step]:
		"""What each variant is doing now."""
		return dict(self._steps)

	def done(self) -> bool:
		return self._finished.is_set()

	def cancel(self) -> None:
		"""Stop now. Finished rows stay, and the others get the status "cancelled"."""
		self._pool.cancelled.set()

	def result(self, timeout: float | None = None) -> Study:
		"""Wait for the study. Interrupting the wait cancels the job."""
		deadline = time.monotonic() + (math.inf if timeout is None else timeout)
		try:
			# In short waits, since Windows cannot interrupt one.
			while not self._finished.wait(min(deadline - time.monotonic(), _POLL_S)):
				if time.monotonic() >= deadline:
					raise TimeoutError(f"The study is still running after {timeout} s.")
		except KeyboardInterrupt:
			self.cancel()
			self._finished.wait()
			raise
		if self._error:
			raise self._error
		return self.study

	def __repr__(self) -> str:
		steps = ", ".join(f"{name}: {step.stage}" for name, step in self.progress.items())
		return f"<Job {steps}>"

	def _run(self, watcher: Progress) -> None:
		def reporter(name: str) -> Progress:
			def report(stage: str, fraction: float | None) -> None:
				if self._pool.cancelled.is_set():
					raise Cancelled("Cancelled.")
				self._steps[name] = Step(stage, fraction)
				watcher(f"{name}: {stage}", self._fraction())

			return report

		try:
			self._work(self._pool, reporter)
		except BaseException as error:  # `result` raises it, in the caller's thread
			self._error = error
		finally:
			self._steps = dict.fromkeys(self._steps, Step("done", 1.0))
			self._finished.set()

	def _fraction(self) -> float:
		def share(stage: str, fraction: float | None) -> float:
			if stage == "timing":
				return _MEASURED + (1 - _MEASURED) * (fraction or 0)
			return {"done": 1.0, "measured": _MEASURED, "warming up": _MEASURED}.get(stage, 0.0)

		return sum(share(*step) for step in self._steps.values()) / len(self._steps)
