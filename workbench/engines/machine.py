"""What this machine has, found without loading PyTorch or taking GPU memory."""

import ctypes
import importlib.metadata
import importlib.util
import math
import os
import platform
import runpy
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from workbench.precision import SCHEMES

Version = tuple[int, ...]
# The driver's numbers for the two halves of a compute capability.
_CAPABILITY_ATTRIBUTES = (75, 76)
# The first compute capability with hardware for each format.
_FIRST_CAPABILITY = {"tf32": (8, 0), "bf16": (8, 0)} | {name: scheme.capability for name, scheme in SCHEMES.items()}
TURING, _BLACKWELL = (7, 5), (10, 0)
#: The first NVIDIA driver that runs programs of each CUDA.
_DRIVERS = {12: 525, 13: 580}
_NO_DEVICE = 100
_PCI_DEVICES = Path("/sys/bus/pci/devices")
_CPU_LIMIT = Path("/sys/fs/cgroup/cpu.max")


class Gpu(NamedTuple):
	name: str
	capability: Version
	#: The newest CUDA that its driver runs.
	driver_cuda: Version = ()

	def __str__(self) -> str:
		return f"{self.name}, compute capability {dotted(self.capability)}"

	def supports(self, precision: str) -> bool:
		return self.capability >= _FIRST_CAPABILITY.get(precision, (0,))


@cache
def cuda_driver() -> ctypes.CDLL:
	return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")


@cache
def gpus() -> tuple[Gpu, ...]:
	try:
		driver = cuda_driver()
	except OSError:
		return ()
	number = ctypes.c_int()
	if driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(number)):
		return ()
	found, newest = [], ctypes.c_int()
	driver.cuDriverGetVersion(ctypes.byref(newest))
	driver_cuda = newest.value // 1000, newest.value % 1000 // 10
	for index in range(number.value):
		handle, name, capability = ctypes.c_int(), ctypes.create_string_buffer(256), []
		driver.cuDeviceGet(ctypes.byref(handle), index)
		driver.cuDeviceGetName(name, len(name), handle)
		for attribute in _CAPABILITY_ATTRIBUTES:
			driver.cuDeviceGetAttribute(ctypes.byref(number), attribute, handle)
			capability.append(number.value)
		found.append(Gpu(name.value.decode(), tuple(capability), driver_cuda))
	return tuple(found)


def gpu_index(device: str) -> int:
	return int(device.partition(":")[2] or 0)


def gpu_at(device: str) -> Gpu | None:
	index = gpu_index(device)
	return gpus()[index] if device != "cpu" and index < len(gpus()) else None


def gpu_bytes(device: str) -> int:
	"""All of a GPU's memory. Asking how much is free would take some."""
	handle, size = ctypes.c_int(), ctypes.c_size_t()
	if gpu_at(device):
		cuda_driver().cuDeviceGet(ctypes.byref(handle), gpu_index(device))
		cuda_driver().cuDeviceTotalMem_v2(ctypes.byref(size), handle)
	return size.value


def why_no_gpu(device: str, precision: str = "fp32") -> str | None:
	simulate = f"Use sim:{precision} to see the error that {precision} would give."
	gpu = gpu_at(device)
	if not gpus():
		return f"{_why_none_is_seen()} {simulate}"
	if gpu is None:
		return f"There is no {device}: the last GPU here is cuda:{len(gpus()) - 1}."
	if not gpu.supports(precision):
		first = dotted(_FIRST_CAPABILITY[precision])
		return f"This GPU ({gpu}) has no {precision} hardware, which came with {first}. {simulate}"
	return None


def _why_none_is_seen() -> str:
	try:
		status = cuda_driver().cuInit(0)
	except OSError:
		if any(file.read_bytes().strip() == b"0x10de" for file in _PCI_DEVICES.glob("*/vendor")):
			return (
				"This machine has an NVIDIA card, but no driver for it. Install one from "
				"nvidia.com/drivers; in a container, start it with `--gpus all`."
			)
		return "No NVIDIA GPU was found, and no NVIDIA driver."
	if status not in (0, _NO_DEVICE):
		words = ctypes.c_char_p()
		cuda_driver().cuGetErrorString(status, ctypes.byref(words))
		return (
			f"NVIDIA's driver does not start: {(words.value or b'error').decode()} ({status}). "
			"If it was just updated, restart the machine; if not, install it again."
		)
	if (shown := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
		return f"No NVIDIA GPU was found with CUDA_VISIBLE_DEVICES={shown!r}. Unset that to see all."
	return "No NVIDIA GPU was found."


def why_cuda_fails(
	package: str, cuda: Version, gpu: Gpu, for_cuda_12: str, needs_turing_from: Version = (13,)
) -> str | None:
	"""Why a package that was built with `cuda` cannot run here. An unknown version passes."""
	built = f"{package} was built for CUDA {dotted(cuda)}"
	if cuda >= needs_turing_from and gpu.capability < TURING:
		return f"{built}, and has dropped this GPU ({gpu}). Install {for_cuda_12}."
	if (12,) < cuda < (12, 8) and gpu.capability >= _BLACKWELL:
		return f"{built}, which is older than this GPU ({gpu}). Install a build for CUDA 13."
	if gpu.driver_cuda and gpu.driver_cuda[:1] < cuda[:1]:
		needed = f"release {_DRIVERS[cuda[0]]} or later" if cuda[0] in _DRIVERS else "the newest"
		instead = f", or install {for_cuda_12}" * (gpu.driver_cuda[0] == 12)
		return (
			f"{built}, and NVIDIA's driver here runs CUDA {dotted(gpu.driver_cuda)} at most. "
			f"Update the driver to {needed}{instead}."
		)
	return None


def why_no_cuda_torch() -> str | None:
	"""PyTorch holds the GPU memory and streams of every engine that we drive on CUDA."""
	where = "from pytorch.org/get-started, after `pip uninstall torch`"
	if not (cuda := torch_cuda()):
		windows = " On Windows, a plain `pip install torch` has none." * (sys.platform == "win32")
		return f"PyTorch with CUDA is not installed.{windows} Get a CUDA build {where}."
	older = f"a build for CUDA 12.6 {where}"
	reasons = [why_cuda_fails("PyTorch", cuda, gpu, older, (12, 8)) for gpu in gpus()]
	return reasons[0] if reasons and all(reasons) else None


@cache
def torch_cuda() -> Version:
	"""The CUDA that PyTorch was built with, from its file of plain constants."""
	spec = importlib.util.find_spec("torch")
	if not (spec and spec.origin):
		return ()
	return release(runpy.run_path(str(Path(spec.origin).with_name("version.py")))["cuda"])


def release(version: str | None) -> Version:
	"""The first two numbers of a version."""
	return tuple(map(int, version.split(".")[:2])) if version else ()


def dotted(version: Version) -> str:
	return ".".join(map(str, version))


@cache
def cpu_name() -> str:
	with suppress(OSError):
		for line in Path("/proc/cpuinfo").read_text().splitlines():
			if line.startswith("model name"):
				return line.partition(":")[2].strip()
	return platform.processor() or platform.machine()


def usable_cores() -> int:
	"""A container may see every core of its machine, and get the time of only a few."""
	cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
	with suppress(OSError, ValueError):  # no control group, or no limit
		quota, period = map(int, _CPU_LIMIT.read_text().split())
		return min(cores, math.ceil(quota / period))
	return cores


def hardware(device: str) -> str:
	return cpu_name() if device == "cpu" else str(gpu_at(device) or "no GPU")


def installed_version(distribution: str) -> str | None:
	try:
		return importlib.metadata.version(distribution)
	except importlib.metadata.PackageNotFoundError:
		return None
