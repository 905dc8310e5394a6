"""From whatever the user holds to a `Model`."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from workbench.errors import ModelError
from workbench.files import user_path
from workbench.progress import Progress, ignore

from . import file_kinds, hub, onnx_source
from .config import with_files_beside
from .memory import release_memory
from .model import Model, describe_snapshot
from .pretrained import require_transformers
from .shapes import is_typed_shape, parse_shape
from .storage import weight_files
from .zipmap import without_zipmap


def load_model(
	source: Any,
	example: Any = None,
	*,
	dynamic: Any = None,
	name: str | None = None,
	allow_pickle: bool = False,
	trust_remote_code: bool = False,
	progress: Progress = ignore,
) -> Model:
	"""Take a snapshot of a model.

	`example` holds the inputs of one call, or their shapes.
	`dynamic` adds dynamic axes to a PyTorch model's batch, as `{input: {axis: name}}`; False
	fixes every axis. A pickled module is opened only with `allow_pickle`.
	"""
	if isinstance(source, Model):
		if dynamic is not None:
			raise ModelError("A loaded model has fixed its axes. Load its source with `dynamic`.")
		return replace(source, name=name) if name else source
	if is_pretrained(source):
		model = _load_pretrained(source, example, dynamic, trust_remote_code, progress)
	else:
		model = _load(source, example, dynamic, name, allow_pickle, trust_remote_code)
	release_memory()
	return replace(model, name=name or model.name, trust_remote_code=trust_remote_code)


def is_pretrained(source: Any) -> bool:
	"""Is it a name on the Hub, or a folder that transformers saved?"""
	if not isinstance(source, str | os.PathLike):
		return False
	return hub.is_hub_name(source) or os.path.isfile(user_path(source) / "config.json")  # noqa: PTH113


def _load_pretrained(source: Any, example: Any, dynamic: Any, trusted: bool, progress: Progress) -> Model:
	if hub.is_hub_name(source):
		what, name = source.strip(), source.strip()[3:].strip("/")
		folder, chosen = hub.fetch(what, trusted, progress)
	else:
		folder = user_path(source).resolve()
		what, name = str(user_path(source)), folder.name
		chosen = hub.model_files(hub.files_in(folder), what)[0]
	if chosen.endswith(".onnx"):
		progress(f"Reading {chosen}", None)
		model = _load(folder / chosen, example, dynamic, name, False, trusted)
		note = f"The file that is studied is {chosen}. For another, add its path to the name."
		return replace(model, notes=(*model.notes, *[note] * (not name.endswith(chosen))))
	require_transformers(what)
	files = tuple(folder / one for one in hub.files_in(folder))
	weights = (file for file in files if file.suffix == Path(chosen).suffix)
	onnx_source.check_weights(sum(file.stat().st_size for file in weights), f"'{what}'")
	progress("Reading the weights", None)
	from .pytorch.folders import read_folder

	network, notes = read_folder(folder, what, trusted)
	progress("Exporting to ONNX, which takes a minute or so the first time", None)
	model = _pytorch().load(network, example, dynamic, name, trusted, str(folder))
	return replace(model, notes=(*notes, *model.notes), files=files)


def _load(source: Any, example: Any, dynamic: Any, name: str | None, allow_pickle: bool, trusted: bool) -> Model:
	if isinstance(source, str | os.PathLike):
		file = user_path(source)
		kind = file_kinds.identify(file, allow_pickle)
		if kind != "onnx":
			pytorch = _pytorch()
			model = pytorch.load(pytorch.read_file(file, kind), example, dynamic, name or file.stem)
			return replace(model, files=(file.absolute(),))
		onnx_source.check_size(file.stat().st_size, f"'{file}'")
		proto = onnx_source.parse(file.read_bytes(), f"'{file}'")
		return _from_onnx(proto, file, example, dynamic, name or file.stem)
	proto = _onnx_in_memory(source)
	if proto is not None:
		return _from_onnx(proto, None, example, dynamic, name or proto.graph.name or "model")
	_check_is_pytorch(source)
	return _pytorch().load(source, example, dynamic, name, trusted)


def needs_example(source: Any) -> bool:
	"""Does `source` hold no input shapes of its own, as a module or TorchScript does not?"""
	if isinstance(source, str | os.PathLike):
		try:
			return file_kinds.identify(user_path(source), allow_pickle=True) in ("script", "pickle")
		except ModelError:  # loading it will say why
			return False
	return callable(source) and type(source).__name__ not in ("ExportedProgram", "ONNXProgram")


def _onnx_in_memory(source: Any) -> Any:
	if isinstance(source, onnx.ModelProto):
		return source
	if type(source).__name__ == "ONNXProgram":  # what `torch.onnx.export` returns
		source = source.model
	if isinstance(source, ir.Model):
		return ir.to_proto(source)
	if hasattr(source, "getvalue"):
		source = source.getvalue()
	if isinstance(source, bytes | bytearray | memoryview):
		onnx_source.check_size(len(source), "The model")
		file_kinds.check_start(bytes(source[:512]), "The model")
		return onnx_source.parse(bytes(source), "The model")
	return None


def _from_onnx(proto: onnx.ModelProto, file: Path | None, example: Any, dynamic: Any, name: str) -> Model:
	if dynamic is not None:
		raise ModelError("`dynamic` is for PyTorch sources: an ONNX graph has fixed its axes already.")
	proto, notes = without_zipmap(proto)
	graph = onnx_source.read_graph(proto, f"'{file}'" if file else "The model", file)
	model = replace(describe_snapshot(onnx_source.snapshot(graph), name), notes=notes)
	if file:
		weights = [file.parent / location for location in sorted(weight_files(proto))]
		model = replace(model, files=tuple(one.absolute() for one in (file, *weights)))
		model = with_files_beside(model, file)
	return model if example is None else replace(model, example=_onnx_example(model, example))


def _onnx_example(model: Model, example: Any) -> dict[str, np.ndarray]:
	"""Here an example only guides synthetic data. Zeros stand for a bare shape."""
	several = isinstance(example, tuple | list) and not is_typed_shape(example)
	given = model.signature.bind(example if several else [example], {})
	arrays = {}
	for spec in model.inputs:
		value = given[spec.name]
		if is_typed_shape(value):
			value = np.zeros(parse_shape(value), spec.dtype)
		array = np.asarray(value.numpy(force=True) if hasattr(value, "detach") else value)
		if not spec.fits(array.shape):
			raise ModelError(f"The example has shape {array.shape}, but the model takes {spec!r}.")
		arrays[spec.name] = array.astype(spec.dtype)
	return arrays


def _check_is_pytorch(source: Any) -> None:
	libraries = {base.__module__.partition(".")[0] for base in type(source).__mro__}
	if isinstance(source, Mapping):
		raise ModelError(f"This is a state_dict or checkpoint. {file_kinds.WEIGHTS_ADVICE}")
	if isinstance(source, type):
		raise ModelError(f"{source.__name__} is a class. Pass an instance: `{source.__name__}()`.")
	if libraries & {"keras", "tensorflow", "tf_keras"}:
		raise ModelError(
			"A TensorFlow model must be converted to ONNX first, with tf2onnx for instance. "
			"The original can then be the study's `reference=`."
		)
	if not callable(source) and type(source).__name__ != "ExportedProgram":
		raise ModelError(
			f"A {type(source).__name__} is not a model. Pass a path (.onnx, .pt2, TorchScript), "
			"an ONNX ModelProto, an nn.Module or a function of tensors."
		)


def _pytorch() -> ModuleType:
	try:
		from .pytorch import loading
	except ModuleNotFoundError as error:
		raise ModelError(f"A PyTorch model needs the package {error.name!r}: `pip install {error.name}`.") from error
	return loading
