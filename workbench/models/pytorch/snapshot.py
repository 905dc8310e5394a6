"""A copy of a PyTorch source on disk. All work is done on copies, never on the user's object."""

import io
import types
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch.export.passes import move_to_device_pass
from torch.nn.utils import parametrize

from workbench import cache, usercode
from workbench.errors import ModelError
from workbench.models.torch_source import Kind

from .contents import Contents

_FILE = "source.pt2"


@dataclass
class Restored:
	"""A copy in eval mode on the CPU."""

	call: Any
	#: Every module and tensor in it, those in a function's closure too.
	networks: list[torch.nn.Module] = field(default_factory=list)
	tensors: list[torch.Tensor] = field(default_factory=list)
	program: torch.export.ExportedProgram | None = None


def keep(source: Any, folder: Path) -> tuple[Kind, str | None]:
	"""Save `source`, and return its kind and a digest of its content, if one can be had."""
	file = folder / _FILE
	if isinstance(source, torch.export.ExportedProgram):
		torch.export.save(source, file)
		stacks = [node.meta.get("nn_module_stack") for node in source.graph.nodes]
		return "program", Contents([str(source), stacks, source.state_dict, source.constants]).digest
	if isinstance(source, torch.jit.ScriptModule | torch.jit.ScriptFunction):
		source.save(str(file))
		return "script", cache.file_digest(file).hex()
	contents = Contents(source)
	if any(tensor.is_meta or torch.nn.parameter.is_lazy(tensor) for tensor in contents.tensors):
		raise ModelError(
			"Some of the module's weights have no values yet. Load them (they are on the 'meta' "
			"device), or run a lazy module once."
		)
	whole = (source, contents.networks, contents.tensors)
	# Where the user's files hold something that cannot be copied, a module's classes are imported
	# instead. A function is not, for it would then call the user's own objects.
	for pickler in [_Pickler, *[_ImportingPickler] * isinstance(source, torch.nn.Module)]:
		try:
			module: Any = types.SimpleNamespace(__name__="cloudpickle", Pickler=pickler)
			torch.save(whole, file, pickle_module=module, pickle_protocol=4)
		except usercode.UNPICKLABLE as error:
			failure = error
		else:
			return "python", contents.digest
	raise ModelError(
		f"The model cannot be copied: {failure}. Remove that object from it, or pass "
		"`torch.export.export(model, inputs)` instead."
	) from failure


def restore(kind: Kind, folder: Path) -> Restored:
	file = folder / _FILE
	if kind == "program":
		program = move_to_device_pass(torch.export.load(file), "cpu")
		_leave_training_mode(program)
		return Restored(program.module(), program=program)
	if kind == "script":
		return Restored(torch.jit.load(file, map_location="cpu").eval())
	# The file is our own, in a private folder. Mapping it shares the weights among copies.
	call, networks, tensors = torch.load(file, "cpu", weights_only=False, mmap=True)
	for network in networks:
		network.training = False
	if isinstance(call, torch.nn.Module) and type(call).train is not torch.nn.Module.train:
		with suppress(NotImplementedError):  # the module of an ExportedProgram
			call.eval()
	return Restored(call, networks, tensors)


def _leave_training_mode(program: torch.export.ExportedProgram) -> None:
	"""A program has no `eval()`: the mode is an argument of its dropouts and batch norms."""
	for node in program.graph.nodes:
		names = [part.name for part in getattr(getattr(node.target, "_schema", 0), "arguments", ())]
		given = dict(zip(names, node.args, strict=False))
		for flag in ("train", "training"):
			if given.get(flag) is True and given.get("running_mean", True) is not None:
				node.update_arg(names.index(flag), False)
	program.graph_module.recompile()


class _Pickler(usercode.Pickler):
	def reducer_override(self, value: Any) -> Any:
		if isinstance(value, torch.jit.ScriptModule | torch.jit.ScriptFunction):
			return _load_script, (value.save_to_buffer(),)
		if isinstance(value, torch.nn.Module) and parametrize.is_parametrized(value):
			# Its class is made at run time, which plain pickle cannot save but this pickler can.
			return object.__new__, (type(value),), vars(value)
		return super().reducer_override(value)


class _ImportingPickler(_Pickler):
	by_value = False


def _load_script(content: bytes) -> torch.jit.ScriptModule:
	return torch.jit.load(io.BytesIO(content), map_location="cpu")
