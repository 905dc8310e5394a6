"""The PyTorch side of a model, kept on disk until a back end asks for it."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class TorchSource:
    def module(self) -> Any:
        raise NotImplementedError
