"""The PyTorch side of a model, kept on disk until a back end asks for it."""

from dataclasses import dataclass
from typing import Any, Literal

from workbench.files import Scratch

from .signature import CallSignature

Kind = Literal["python", "script", "program"]


@dataclass(frozen=True)
class TorchSource:
	#: A module or function; TorchScript; or an ExportedProgram.
	kind: Kind
	scratch: Scratch
	signature: CallSignature
	#: How many of the signature's parameters the source takes by position.
	positional: int

	def module(self) -> Any:
		"""A fresh `nn.Module` in eval mode on the CPU: flat inputs in, a tuple of outputs out."""
		from .pytorch.flat import FlatModule
		from .pytorch.snapshot import restore

		return FlatModule(restore(self.kind, self.scratch.path), self.signature, self.positional)

	def check(self) -> None:
		"""Raise if a copy behaves otherwise in this process than in the one that loaded it."""
		from .pytorch.behaviour import check_example

		check_example(self.scratch.path, self.module())
