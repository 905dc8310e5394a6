"""An engine in the shape of a module."""

from collections.abc import Callable
from typing import Any

import torch


class EngineModule(torch.nn.Module):
	def __init__(self, engine: Callable[..., Any]) -> None:
		super().__init__()
		self.engine = engine

	def forward(self, *args: Any, **kwargs: Any) -> Any:
		return self.engine(*args, **kwargs)
