"""Worker processes, where native code may crash or be killed without harming the kernel.

A pool library would not do: a call must report progress, be killed by itself, and find the engines
of the previous call still open, in a process with its own environment variables.
"""

import atexit
import os
import pickle
import queue
import signal
import subprocess
import sys
import tempfile
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self, TypeVar

import psutil

from workbench import usercode
from workbench.errors import Cancelled, EngineError
from workbench.files import Scratch, discard

Result = TypeVar("Result")
Environment = Mapping[str, str]

_PROGRAM = (
	"import sys; sys.path[:] = sys.argv[3:]; "
	"from workbench.study.worker_main import serve; serve(sys.argv[1], sys.argv[2].split())"
)
_POLL_S = 0.05
_ENDING_S = 3
_LOG_TAIL_BYTES = 300
# A warm worker is reused only while these are as they were when it started.
_SETTINGS = ("WORKBENCH_", "CUDA_", "NVIDIA_", "OMP_", "ORT_", "TORCH", "XDG_CACHE_HOME")
# Interrupting another cell must not stop a job in the background. On Windows, Ctrl-C goes to all
# that share a console, so a worker gets a hidden one of its own.
_APART: dict[str, Any] = {"start_new_session": True}
if sys.platform == "win32":
	_APART = {"creationflags": subprocess.CREATE_NO_WINDOW}
_WINDOWS_FAULTS = {
	0xC0000005: "Access violation",
	0xC0000017: "Out of memory",
	0xC000001D: "Illegal instruction",
	0xC00000FD: "Stack overflow",
	0xC0000374: "Heap corruption",
	0xC0000409: "Aborted",
}


class WorkerDied(EngineError):
	"""A worker ended in the middle of a call."""


class Worker:
	def __init__(self, environment: Environment, head_start: Sequence[str]) -> None:
		modules = " ".join(["workbench.study.tasks", *head_start])
		self._environment, self.surroundings = environment, _surroundings()
		#: False once it has imported a file of the user's, which may be edited at any time.
		self.reusable = True
		self._folder = Scratch()
		self._log = tempfile.TemporaryFile()  # noqa: SIM115 (open as long as the process lives)
		self._process = subprocess.Popen(
			[sys.executable, "-c", _PROGRAM, self._folder.path, modules, *map(str, sys.path)],
			stdin=subprocess.PIPE,
			stdout=subprocess.PIPE,
			stderr=self._log,
			env={**os.environ, **environment},
			**_APART,
		)
		self._answers: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
		threading.Thread(target=self._listen, daemon=True).start()
		_running.add(self)

	@property
	def alive(self) -> bool:
		return self._process.poll() is None

	def call(
		self,
		function: Callable[..., Result],
		args: tuple[Any, ...],
		callbacks: Mapping[str, Callable[..., None]],
		cancelled: threading.Event,
		while_waiting: Callable[[], None] | None = None,
	) -> Result:
		call = usercode.dumps((function, args, list(callbacks)))
		try:
			self._send(call)
			kind, content = self._wait(callbacks, cancelled, while_waiting)
		except BaseException:  # Cancel or an interrupt: native code stops for nothing less
			self.stop()
			raise
		if kind == "result":
			return content
		raised, trace = content
		if trace:  # a fault that nobody expected may have left CUDA unusable
			raised.add_note(f"In the worker:\n{trace}")
			self.stop()
		raise raised

	def stop(self) -> None:
		children = []
		if self.alive:
			# In a Windows venv, python.exe only starts the real worker, as its child.
			with suppress(psutil.Error):
				children = psutil.Process(self._process.pid).children(recursive=True)
			for child in children:
				with suppress(psutil.Error):
					child.kill()
			self._process.kill()
		self._process.wait()
		with suppress(psutil.Error):  # they hold their files and GPU memory until they are gone
			psutil.wait_procs(children, _ENDING_S)
		for stream in (self._process.stdin, self._log):
			with suppress(OSError):
				stream.close()  # type: ignore[union-attr]
		discard(self._folder.path)
		_running.discard(self)

	def _send(self, call: bytes) -> None:
		assert self._process.stdin is not None
		import_path, variables = list(map(str, sys.path)), {**os.environ, **self._environment}
		with suppress(OSError):  # it has died, which waiting will report
			pickle.dump((import_path, variables, call), self._process.stdin)
			self._process.stdin.flush()

	def _listen(self) -> None:
		assert self._process.stdout is not None
		with suppress(EOFError, OSError, pickle.UnpicklingError), self._process.stdout as answers:
			while True:
				self._answers.put(pickle.load(answers))
		self._answers.put(None)

	def _wait(
		self,
		callbacks: Mapping[str, Callable[..., None]],
		cancelled: threading.Event,
		while_waiting: Callable[[], None] | None,
	) -> tuple[str, Any]:
		while not cancelled.is_set():
			if while_waiting:
				while_waiting()
			try:
				answer = self._answers.get(timeout=_POLL_S)
			except queue.Empty:
				continue
			if answer is None:
				raise WorkerDied(self._cause_of_death())
			kind, content = pickle.loads(answer)
			if kind == "callback":
				callbacks[content[0]](*content[1])
			elif kind == "warning":
				warnings.warn(content, stacklevel=1)
			elif kind == "imported user code":
				self.reusable = False
			else:
				return kind, content
		raise Cancelled("Cancelled.")

	def _cause_of_death(self) -> str:
		code = self._process.wait()
		if code == -9:
			return "The worker process was killed, perhaps by the system for lack of memory."
		number = f"exit code {code:#x}" if code > 255 else f"exit code {code}"
		how = signal.strsignal(-code) if code < 0 else _WINDOWS_FAULTS.get(code, number)
		self._log.seek(max(self._log.seek(0, os.SEEK_END) - _LOG_TAIL_BYTES, 0))
		last_words = self._log.read().decode(errors="replace").strip().rpartition("\n")[2]
		return f"The worker process crashed ({how}). {last_words}".strip()


class WorkerPool:
	"""The workers of one job: one for each environment, borrowed warm where possible."""

	def __init__(self) -> None:
		self.cancelled = threading.Event()
		#: Called often in the course of each `call`.
		self.while_waiting: Callable[[], None] | None = None
		self._workers: dict[frozenset[tuple[str, str]], Worker] = {}

	def __enter__(self) -> Self:
		return self

	def __exit__(self, *error: object) -> None:
		for key, worker in self._workers.items():
			with _idle_lock:
				kept = worker.alive and worker.reusable and _idle.setdefault(key, worker) is worker
			if not kept:
				worker.stop()
		self._workers.clear()

	def worker(self, environment: Environment, head_start: Sequence[str] = ()) -> Worker:
		"""The worker for this environment. A new one begins by importing `head_start`."""
		key = frozenset(environment.items())
		worker = self._workers.get(key)
		if worker is None:
			with _idle_lock:
				worker = _idle.pop(key, None)
			if worker and worker.surroundings != _surroundings():
				worker.stop()
		if worker and not worker.alive:
			worker.stop()
			worker = None
		self._workers[key] = worker or Worker(environment, head_start)
		return self._workers[key]

	def call(
		self,
		environment: Environment,
		function: Callable[..., Result],
		*args: Any,
		**callbacks: Callable[..., None],
	) -> Result:
		"""Run `function(*args, **callbacks)` in a worker. The callbacks run here."""
		if self.cancelled.is_set():
			raise Cancelled("Cancelled.")
		worker = self.worker(environment)
		return worker.call(function, args, callbacks, self.cancelled, self.while_waiting)

	def call_each(self, function: Callable[[], object]) -> None:
		"""Tidy up in every worker that is still there, even after Cancel."""
		for worker in self._workers.values():
			if worker.alive:
				with suppress(EngineError):
					worker.call(function, (), {}, threading.Event())


def _surroundings() -> tuple[object, ...]:
	settings = {name: text for name, text in os.environ.items() if name.startswith(_SETTINGS)}
	return Path.cwd(), settings


@atexit.register
def stop_workers() -> None:
	"""End every worker. The next call starts a fresh one."""
	if os.getpid() == _OWNER:
		for worker in list(_running):
			worker.stop()


_OWNER = os.getpid()
_running: set[Worker] = set()
_idle: dict[frozenset[tuple[str, str]], Worker] = {}
_idle_lock = threading.Lock()
