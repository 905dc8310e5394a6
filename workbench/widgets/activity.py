"""Work in the background, one piece at a time, with its progress and its errors on show."""

import threading
import time
import traceback
from collections.abc import Callable, Mapping
from html import escape
from typing import Any

from workbench.errors import Cancelled, WorkbenchError

from . import notebook
from .controls import Tone, Words, hint, message

#: The page falls behind if it is sent more than about ten updates a second.
UPDATE_S = 0.15
_DOUBLE_CLICK_S = 0.5
_CANCELLED = "Cancelled. Whatever had finished is kept."
_NO_CANCEL = "In Colab, clicks wait until this is done, so there is no Cancel."


class Activity:
	def __init__(self, on_change: Callable[[], None]) -> None:
		self.progress, self.message = Words("", "pwb-status"), Words("", "pwb-status")
		self.cancelled = threading.Event()
		#: Stops the work that is running. None while it cannot be stopped.
		self.stop: Callable[[], None] | None = None
		self._on_change = self.guard(on_change)
		self._waiting: dict[str, Callable[[], None]] = {}
		self._outliving: set[str] = set()
		self._lock = threading.RLock()
		self.busy = False
		self._thread: threading.Thread | None = None
		self._label, self._shown_at = "", 0.0
		#: Colab shows nothing that a thread sends after a click is handled, so the click waits.
		self.blocks = notebook.is_colab()
		self._ended_at: dict[str, float] = {}

	def wait(self, timeout: float | None) -> bool:
		if self._thread:
			self._thread.join(timeout)
		return not self.busy

	def has(self, label: str) -> bool:
		"""Whether work with this label is running or waiting."""
		with self._lock:
			return label == self._label or label in self._waiting

	def submit(self, label: str, work: Callable[[], None], outlives_cancel: bool = False) -> None:
		"""Queue work. It replaces any that is still waiting under the same label."""
		with self._lock:
			self._waiting[label] = work
			if outlives_cancel:
				self._outliving.add(label)
			if self.busy:
				return
			self.busy = True
			self.say("")
			if not self.blocks:
				self._thread = threading.Thread(target=self._work_through, daemon=True)
				self._thread.start()
				return
		self._work_through()
		self._ended_at[label] = time.monotonic()

	def submit_once(self, label: str, work: Callable[[], None]) -> None:
		"""The second half of a double click does nothing, even if it had to wait for the first."""
		waited = time.monotonic() - self._ended_at.get(label, 0) < _DOUBLE_CLICK_S
		if not (waited or self.has(label)):
			self.submit(label, work)

	def stoppable(self, stop: Callable[[], None]) -> None:
		self.stop = stop
		self._on_change()

	def cancel(self) -> None:
		with self._lock:
			for label in self._waiting.keys() - self._outliving:
				del self._waiting[label]
		self.cancelled.set()
		if stop := self.stop:
			stop()

	def report(self, stage: str, fraction: float | None) -> None:
		"""The `progress=` of a blocking call."""
		if self.cancelled.is_set():
			raise Cancelled("Cancelled.")
		if time.monotonic() - self._shown_at > UPDATE_S:
			self.show_steps({self._label: (stage, fraction)})

	def show_steps(self, steps: Mapping[str, tuple[str, float | None]]) -> None:
		self._shown_at = time.monotonic()
		bars = "".join(
			f'<div><b>{escape(name)}</b> <span class="pwb-quiet">{escape(stage)}</span>'
			f"<progress{'' if fraction is None else f' value={fraction:.2f}'}></progress></div>"
			for name, (stage, fraction) in steps.items()
		)
		limit = hint(_NO_CANCEL) if self.blocks else ""
		self.progress.show(bars and f'<div class="pwb-steps">{bars}</div>{limit}')

	def say(self, text: str, *, tone: Tone = "good") -> None:
		self.message.show(text and message(text, tone=tone))

	def guard(self, action: Callable[..., Any]) -> Callable[..., None]:
		"""Jupyter shows a callback's exception nowhere, so this shows it as a sentence."""

		def guarded(*arguments: Any) -> None:
			try:
				action(*arguments)
			except Cancelled:
				self.say(_CANCELLED, tone="plain")
			except WorkbenchError as error:
				self.say(str(error), tone="problem")
			except Exception as error:
				self.message.show(
					message(f"Something unexpected went wrong: {error!r}", tone="problem")
					+ f"<details><summary>Details</summary><pre>{escape(traceback.format_exc())}"
					"</pre></details>"
				)

		return guarded

	def _work_through(self) -> None:
		while work := self._next():
			try:
				self.show_steps({self._label: ("", None)})
				self._on_change()
				self.guard(work)()
			except KeyboardInterrupt:
				self.cancel()
				self.say(_CANCELLED, tone="plain")
			self.stop = None
			self.show_steps({})
		self._on_change()

	def _next(self) -> Callable[[], None] | None:
		with self._lock:
			if not self._waiting:
				self.busy, self._label = False, ""
				return None
			self.cancelled.clear()
			self._label = next(iter(self._waiting))
			return self._waiting.pop(self._label)
