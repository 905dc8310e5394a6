"""What this machine has, found without loading PyTorch or taking GPU memory."""

import ctypes
import importlib.metadata
import importlib.util
import math
import os
import platform
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from workbench.precision import SCHEMES

# The driver's numbers for the two halves of a compute capability.
_CAPABILITY_ATTRIBUTES = (75, 76)
# The first compute capability with hardware for each format.
_FIRST_CAPABILITY = {"tf32": (8, 0), "bf16": (8, 0)} | {
	name: scheme.capability for name, scheme in SCHEMES.items()
}
_CPU_LIMIT = Path("/sys/fs/cgroup/cpu.max")


class Gpu(NamedTuple):
	name: str
	capability: tuple[int, ...]

	def __str__(self) -> str:
		return f"{self.name}, compute capability {'.'.join(map(str, self.capability))}"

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
	found = []
	for index in range(number.value):
		handle, name, capability = ctypes.c_int(), ctypes.create_string_buffer(256), []
		driver.cuDeviceGet(ctypes.byref(handle), index)
		driver.cuDeviceGetName(name, len(name), handle)
		for attribute in _CAPABILITY_ATTRIBUTES:
			driver.cuDeviceGetAttribute(ctypes.byref(number), attribute, handle)
			capability.append(number.value)
		found.append(Gpu(name.value.decode(), tuple(capability)))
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
		return f"No NVIDIA GPU was found. {simulate}"
	if gpu is None:
		return f"There is no {device}: the last GPU here is cuda:{len(gpus()) - 1}."
	if not gpu.supports(precision):
		return f"This GPU ({gpu}) has no {precision} hardware. {simulate}"
	return None


def why_no_cuda_torch() -> str | None:
	"""PyTorch holds the GPU memory and streams of every engine that we drive on CUDA."""
	spec = importlib.util.find_spec("torch")
	if spec and spec.origin and any(Path(spec.origin).parent.glob("lib/*torch_cuda*")):
		return None
	return "PyTorch with CUDA is not installed. Choose a CUDA build at pytorch.org/get-started."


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
