"""A model other than the study's, as a variant holds it."""

import inspect
import os
import shutil
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Any

from workbench import cache, examples
from workbench.errors import EngineError, ModelError, VariantError
from workbench.files import Scratch, user_path
from workbench.models import Model, load_model, needs_example
from workbench.models.hub import is_hub_name

from . import saved
from .engine import Engine
from .example_inputs import example_feeds

_ENGINE_SUFFIXES = (".engine", ".plan", ".trt")
SUFFIXES = (".onnx", *_ENGINE_SUFFIXES, ".pt", ".pt2", ".pth", ".jit", ".ts")


@dataclass(frozen=True)
class BuiltEngine:
	"""A copy of a saved engine or a bare plan."""

	scratch: Scratch
	name: str
	backend: str
	device: str

	@property
	def path(self) -> Path:
		return self.scratch.path / self.name


@dataclass(frozen=True, repr=False)
class OtherModel:
	"""`source` is what the user gave. A snapshot replaces it by `held`; a saved one has neither."""

	name: str
	fingerprint: str = field(default="", compare=False)
	is_built: bool = field(default=False, compare=False)
	source: Any = field(default=None, compare=False)
	held: Model | BuiltEngine | None = field(default=None, compare=False)

	@classmethod
	def of(cls, source: Any) -> "OtherModel":
		if isinstance(source, OtherModel):
			return source
		if isinstance(source, str | os.PathLike):
			return cls(os.fspath(source), source=source)
		named = source.name if isinstance(source, Model) else getattr(source, "__name__", "")
		return cls(named or type(source).__name__, source=source)

	def snapshot(self, beside: Model) -> "OtherModel":
		"""A module is exported with the inputs of `beside`, the study's model."""
		if self.source is None:
			return self
		if engine := _copy_if_built(self.source):
			return OtherModel(self.name, cache.fingerprint(cache.file_digest(engine.path)), True, held=engine)
		model = _load(self.source, beside)
		return replace(self, fingerprint=model.fingerprint, source=None, held=model)

	def require(self) -> Model | BuiltEngine:
		if self.held is None:
			raise VariantError(
				f"A saved study does not hold the model {self.name!r}. Give it again, as it was "
				"first given: to study.add, or as the `reference=` of wb.load_study."
			)
		return self.held

	def to_dict(self) -> dict[str, Any]:
		return {"name": self.name, "fingerprint": self.fingerprint, "is_built": self.is_built}

	def __repr__(self) -> str:
		return repr(self.name)

	def __str__(self) -> str:
		return self.name


def names_a_model(text: str) -> bool:
	"""Whether text that is no variant is a model's name or path."""
	path = user_path(text)
	named = text.strip().lower().startswith(examples.PREFIX) or is_hub_name(text)
	return named or path.suffix.lower() in SUFFIXES or (bool(path.name) and os.path.exists(path))  # noqa: PTH110


def is_a_model(source: Any) -> bool:
	kinds = ("Model", "ModelProto", "ExportedProgram", "ONNXProgram")
	return isinstance(source, os.PathLike) or callable(source) or type(source).__name__ in kinds


def _copy_if_built(source: Any) -> BuiltEngine | None:
	scratch = Scratch()
	if isinstance(source, Engine):
		source.save(file := scratch.path / "given.engine")
		return BuiltEngine(scratch, file.name, *saved.runtime_of(file))
	if not isinstance(source, str | os.PathLike):
		return None
	file = user_path(source)
	try:
		runtime = saved.runtime_of(file)
	except EngineError:
		if file.suffix.lower() in _ENGINE_SUFFIXES:
			raise
		return None
	shutil.copyfile(file, scratch.path / file.name)
	return BuiltEngine(scratch, file.name, *runtime)


def _load(source: Any, beside: Model) -> Model:
	if isinstance(source, str) and source.strip().lower().startswith(examples.PREFIX):
		return examples.load_example(source)
	if not needs_example(source):
		return load_model(source)
	feeds = example_feeds(beside, ())
	for weight in islice(getattr(source, "parameters", list)(), 1):  # as after `.half()`
		floats = (name for name, array in feeds.items() if array.dtype.kind == "f")
		feeds = feeds | {name: weight.new_tensor(feeds[name]) for name in floats}
	takes = _argument_names(source)
	shared = {name: feeds[name] for name in takes if name in feeds}
	by_name = len(shared) == len(feeds) or next(iter(feeds)) in shared
	theirs = {name: name for name in shared} if by_name else dict(zip(feeds, takes, strict=False))
	dynamic = {
		theirs[spec.name]: axes
		for spec in beside.inputs
		if spec.name in theirs
		if (axes := {at: n for at, n in enumerate(spec.shape or ()) if at and isinstance(n, str)})
	}
	try:
		example = shared if by_name else tuple(feeds.values())
		return load_model(source, example, dynamic=dynamic or None)
	except ModelError as error:
		raise ModelError(
			f"The other model did not load with the inputs of '{beside.name}'. Load it first, with "
			f"wb.load(source, example=...). {error}"
		) from error


def _argument_names(source: Any) -> list[str]:
	try:
		parameters = inspect.signature(getattr(source, "forward", source)).parameters.values()
	except (TypeError, ValueError):  # TorchScript has no signature
		return []
	return [one.name for one in parameters if one.kind is one.POSITIONAL_OR_KEYWORD]
