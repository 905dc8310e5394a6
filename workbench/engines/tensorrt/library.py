"""The TensorRT that is installed, and what it has logged."""

import importlib
import os
import re
from collections import deque
from functools import cache
from typing import Any

import ml_dtypes
import numpy as np

from workbench.engines.effective import TF32_SWITCH
from workbench.engines.machine import installed_version, release
from workbench.errors import UnavailableError

#: In order of preference.
MODULES = ("tensorrt", "tensorrt_rtx")
_MOST_ERRORS = 3
_LONGEST_ERROR = 400
_DTYPES = {
	"FLOAT": np.float32,
	"HALF": np.float16,
	"BF16": ml_dtypes.bfloat16,
	"FP8": ml_dtypes.float8_e4m3fn,
	"INT8": np.int8,
	"UINT8": np.uint8,
	"INT32": np.int32,
	"INT64": np.int64,
	"BOOL": np.bool_,
}


class Library:
	def __init__(self, module: Any) -> None:
		self.trt = module
		self.name = f"{module.__name__} {module.__version__}"
		self.version = release(module.__version__)
		wheel = module.__name__.replace("_", "-")
		#: The CUDA that its wheel was built with; unknown if it came another way.
		self.cuda = next(((n,) for n in (13, 12) if installed_version(f"{wheel}-cu{n}-libs")), ())
		self.for_cuda_12 = f"{wheel}-cu12 in place of {wheel}-cu13 and its -libs and -bindings"
		#: TensorRT-RTX compiles kernels when it runs, and keeps them in a runtime cache.
		self.compiles_at_run_time = hasattr(module, "IRuntimeCache")
		self._tf32_off_at_import = os.environ.get(TF32_SWITCH) == "0"
		self._errors: deque[str] = deque(maxlen=64)
		errors, worst_ignored = self._errors, int(module.ILogger.WARNING)

		class Logger(module.ILogger):
			def log(self, severity: Any, message: str) -> None:
				if int(severity) < worst_ignored:
					errors.append(message)

		# TensorRT keeps the first logger that it is given for the life of the process.
		self.logger = Logger()
		module.init_libnvinfer_plugins(self.logger, "")

	@property
	def tf32_switched_off(self) -> bool:
		return self._tf32_off_at_import and os.environ.get(TF32_SWITCH) == "0"

	def take_errors(self) -> str:
		"""The first errors that were logged since the last call."""
		logged = list(dict.fromkeys(self._errors))[:_MOST_ERRORS]
		self._errors.clear()
		if built := re.search(rf"{TF32_SWITCH} env var at build (-?\d+)", " ".join(logged)):
			setting = f"no {TF32_SWITCH}" if built[1] == "-1" else f"{TF32_SWITCH}={built[1]}"
			return (
				f"The plan was built with {setting} in the environment, and runs only with the "
				"same. Start Python that way, or build the engine again."
			)
		text = " ".join(" ".join(message.split())[:_LONGEST_ERROR] for message in logged)
		return text or "It gave no reason."


@cache
def load() -> Library:
	broken = []
	for name in MODULES:
		try:
			module = importlib.import_module(name)
		except (ImportError, OSError) as error:
			if getattr(error, "name", None) != name:
				broken.append(f"{name} does not import ({error}).")
			continue
		if hasattr(getattr(module, "ICudaEngine", None), "create_runtime_config"):
			return Library(module)
		broken.append(f"{name} {getattr(module, '__version__', '')} is older than 10.13.")
	raise UnavailableError(
		f"{' '.join(broken) or 'TensorRT is not installed.'} "
		"Run `pip install tensorrt-rtx` for an RTX card, or `pip install tensorrt` for any."
	)


def numpy_dtype(dtype: Any) -> np.dtype:
	if dtype.name not in _DTYPES:
		raise UnavailableError(f"Inputs and outputs of type {dtype.name} are not supported.")
	return np.dtype(_DTYPES[dtype.name])
