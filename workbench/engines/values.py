"""Arrays, tensors and DLPack objects: telling them apart, and moving between them."""

import sys
from collections.abc import Sequence
from typing import Any

import ml_dtypes
import numpy as np

from .backend import Destination

_DLPACK_CPU = 1
_BFLOAT16 = np.dtype(ml_dtypes.bfloat16)


def is_tensor(value: object) -> bool:
	torch = sys.modules.get("torch")  # whoever holds a tensor has imported it
	return torch is not None and isinstance(value, torch.Tensor)


def from_dlpack(value: Any) -> Any:
	if value.__dlpack_device__()[0] == _DLPACK_CPU:
		return np.from_dlpack(value)
	import torch

	return torch.from_dlpack(value)


def dtype_name(dtype: object) -> str:
	"""The name that NumPy and PyTorch share for a type."""
	return str(dtype).removeprefix("torch.")


def torch_dtype(dtype: np.dtype) -> Any:
	import torch

	return getattr(torch, dtype.name)


def as_array(value: Any) -> np.ndarray:
	if isinstance(value, np.ndarray):
		return value
	import torch

	tensor = value.detach().cpu()
	if tensor.dtype == torch.bfloat16:
		return tensor.view(torch.int16).numpy().view(_BFLOAT16)
	return tensor.numpy()


def as_tensor(value: Any) -> Any:
	"""Wrap an array as a tensor, which is only to be read, copying only where PyTorch must."""
	if not isinstance(value, np.ndarray):
		return value
	import torch

	array = np.require(value, requirements=["C", "W", "A"])
	if any(stride < 0 for stride in array.strides):  # a reversed axis of length 1
		array = array.copy()
	if array.dtype == _BFLOAT16:
		return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
	return torch.from_numpy(array)


def deliver(value: Any, destination: Destination) -> Any:
	"""Give the caller an output that nothing else holds, in the form asked for."""
	if destination == "numpy":
		return as_array(value)
	tensor = as_tensor(value)
	return tensor if tensor.device.type == destination else tensor.to(destination)


def concatenate(parts: Sequence[Any]) -> Any:
	if isinstance(parts[0], np.ndarray):
		return np.concatenate(parts)
	import torch

	return torch.cat(list(parts))
