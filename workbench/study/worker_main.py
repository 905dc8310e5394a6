"""The program that a worker runs: it takes calls on stdin and answers on stdout."""

import ctypes
import gc
import importlib
import os
import pickle
import queue
import sys
import threading
import time
import traceback
import warnings
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import cloudpickle

from workbench import usercode
from workbench.errors import EngineError, WorkbenchError
from workbench.files import Scratch, discard
from workbench.models import release_memory

#: The kernel's import path and environment variables, and a pickled call.
Message = tuple[list[str], dict[str, str], bytes]

_PROGRESS_INTERVAL_S = 0.1
_NO_ERROR_DIALOGS = 0x8003


def serve(folder: str, head_start: list[str]) -> None:
	"""`head_start` names modules to import while the kernel is still busy with something else."""
	# Whatever a library or the user's model prints must not land among the answers.
	calls, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
	# On Windows, importing SciPy would also hang while a thread waits on standard input.
	os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
	os.dup2(2, 1)
	for stream in (sys.stdout, sys.stderr):
		stream.reconfigure(encoding="utf-8", errors="backslashreplace")  # type: ignore[union-attr]
	if sys.platform == "win32":  # a crash must end it, and not wait for a click
		ctypes.windll.kernel32.SetErrorMode(_NO_ERROR_DIALOGS)
	Scratch.parent, inherited = folder, dict(os.environ)
	lock = threading.Lock()

	def send(kind: str, content: Any) -> None:
		message = cloudpickle.dumps((kind, content))
		with lock:
			pickle.dump(message, answers)
			answers.flush()

	warnings.showwarning = _forward_warnings(send)
	waiting: queue.SimpleQueue[Message] = queue.SimpleQueue()
	threading.Thread(target=_listen, args=(calls, waiting, folder), daemon=True).start()
	for module in head_start:
		with suppress(Exception):  # the call that needs it will say what is wrong
			importlib.import_module(module)
	gc.freeze()  # the libraries live for ever, and would slow the collection after each row
	while True:
		sys.path[:], variables, call = waiting.get()
		_follow(inherited, variables)
		importlib.invalidate_caches()
		inherited = variables
		_answer(call, send)
		release_memory()


def _listen(calls: IO[bytes], waiting: queue.SimpleQueue[Message], folder: str) -> None:
	"""The pipe closes when the kernel ends, however it ends; then so does the worker."""
	try:
		while True:
			waiting.put(pickle.load(calls))
	finally:
		discard(Path(folder))
		os._exit(0)


def _follow(before: dict[str, str], now: dict[str, str]) -> None:
	"""Make the kernel's changes to the environment, and leave those of the libraries here."""
	for name in before.keys() - now.keys():
		os.environ.pop(name, None)
	os.environ.update(now.items() - before.items())


def _answer(call: bytes, send: Callable[[str, Any], None]) -> None:
	try:
		send("result", _result(call, send))
	except WorkbenchError as error:
		send("error", (error, ""))
	except MemoryError:
		send("error", (EngineError("The worker ran out of memory. Try smaller inputs."), ""))
	except (Exception, SystemExit) as error:
		summary = f"{type(error).__name__}: {str(error).strip()}"
		send("error", (EngineError(summary), traceback.format_exc()))


def _result(call: bytes, send: Callable[[str, Any], None]) -> Any:
	known = len(sys.modules)
	try:
		function, args, callbacks = pickle.loads(call)
		return function(*args, **{name: _relay(name, send) for name in callbacks})
	finally:
		if len(sys.modules) != known and any(map(usercode.is_own, list(sys.modules.values()))):
			send("imported user code", None)


def _relay(name: str, send: Callable[[str, Any], None]) -> Callable[..., None]:
	last_sent, last_stage = 0.0, None

	def relay(*args: Any) -> None:
		nonlocal last_sent, last_stage
		if name == "progress":
			if args[0] == last_stage and time.monotonic() - last_sent < _PROGRESS_INTERVAL_S:
				return
			last_sent, last_stage = time.monotonic(), args[0]
		send("callback", (name, args))

	return relay


def _forward_warnings(send: Callable[[str, Any], None]) -> Callable[..., None]:
	package = os.path.dirname(sys.modules["workbench"].__file__ or "")  # noqa: PTH120

	def show(message: Warning, category: type, filename: str, *rest: Any) -> None:
		if category is UserWarning and filename.startswith(package):
			send("warning", str(message))

	return show
