"""A module, a function, TorchScript or an ExportedProgram, as a `Model`."""

import json
import pickle
import zipfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import onnx
import onnxscript
import torch

from workbench import cache
from workbench.errors import ModelError, WorkbenchError
from workbench.files import Scratch
from workbench.models import onnx_source, storage
from workbench.models.config import TOKENIZER_FILE
from workbench.models.file_kinds import WEIGHTS_ADVICE
from workbench.models.model import Model, describe_snapshot
from workbench.models.pretrained import is_transformer
from workbench.models.processing import DECODER_IDS
from workbench.models.signature import CallSignature, tensor_names
from workbench.models.torch_source import TorchSource

from . import (
	axes,
	behaviour,
	export,
	huggingface,
	rehearsal,
	snapshot,
	trees,
)
from .arguments import read_example
from .flat import FlatModule
from .own_example import make_example, processor_for, without_encoder_states

_CACHE = "exports"


def read_file(file: Path, kind: str) -> Any:
	if kind == "script" and not export.HAS_TORCHSCRIPT:
		raise ModelError(f"{export.NO_TORCHSCRIPT}. Install that to read '{file}', or pass the module or a .pt2 file.")
	try:
		with export.quietly(), file.open("rb") as content:
			if kind == "script":
				return torch.jit.load(content, map_location="cpu")
			if kind == "program":
				return torch.export.load(content)
			by_torch = zipfile.is_zipfile(file) or content.peek(4)[2:4] == b"\x8a\n"
			held = torch.load(content, "cpu", weights_only=False) if by_torch else pickle.load(content)
	except Exception as error:
		raise ModelError(f"PyTorch {torch.__version__} cannot read '{file}': {error}") from error
	parts = held.values() if isinstance(held, Mapping) else [held]
	for part in parts:
		if isinstance(part, torch.nn.Module):
			return part
	raise ModelError(f"'{file}' holds no module. {WEIGHTS_ADVICE}")


def load(
	source: Any,
	example: Any,
	dynamic: Any,
	name: str | None,
	trusted: bool = False,
	folder: str = "",
) -> Model:
	"""A transformers module finds its processor in `folder`, or else where it came from."""
	source = _unwrapped(source)
	if not is_transformer(source):
		return _export(source, example, dynamic, name)
	processor = processor_for(source, folder or huggingface.found_by(source), trusted)
	if example is None:
		example, open_axes = make_example(source, processor)
		if dynamic is None:
			dynamic = open_axes or None
		if example and DECODER_IDS in example:
			source = without_encoder_states(source)
	model = _export(source, example, dynamic, name)
	model = huggingface.with_its_config(model, source, processor.pretrained)
	if not model.tokenizer and (content := processor.tokenizer_json):  # it came as a vocab.txt
		(file := model.scratch.path / TOKENIZER_FILE).write_text(content, "utf-8")
		return replace(model, tokenizer=file)
	return model


def _export(source: Any, example: Any, dynamic: Any, name: str | None) -> Model:
	kept = Scratch()
	with export.quietly():
		kind, digest = snapshot.keep(source, kept.path)
		copy = snapshot.restore(kind, kept.path)
		if kind == "program" and dynamic is not None:
			raise ModelError(
				"An exported program has fixed its axes already. Pass `dynamic_shapes` to "
				"`torch.export.export`, or load the module itself."
			)
		arguments, positional = read_example(copy, example)
		describer = trees.Describer()
		signature = CallSignature({n: describer.describe(v, n) for n, v in arguments.items()}, {})
		inputs = dict(describer.tensors)
		_check_arguments(describer)
		flat = FlatModule(copy, signature, positional)
		tried = inputs
		if kind == "python" and dynamic is None and rehearsal.is_costly(flat, inputs):
			spare = FlatModule(snapshot.restore(kind, kept.path), signature, positional)
			tried = rehearsal.few_rows(spare, inputs)
			del spare
		result = describer.describe(_run_example(flat, tried, signature), "output", top=True)
		repeats = _repeats(flat, tried, signature, describer.tensors)
		signature = replace(signature, result=result)
		outputs = {name: describer.tensors[name].ndim for name in tensor_names(result)}
		_check_tensors(describer.tensors, outputs)

		if kind == "python" and repeats:
			given = [describer.tensors[name] for name in outputs]
			behaviour.keep_example(kept.path, list(tried.values()), given)

		shapes = [(tensor.dtype, tensor.shape) for tensor in inputs.values()]
		request = dynamic is False, axes.requested_axes(dynamic, inputs)
		done = _operations(flat, tried) if kind == "python" else kind
		key = digest and done and _cache_key(digest, done, signature, positional, shapes, request)
		scratch = Scratch()
		notes = _read_cached(key, scratch) if key else None
		if notes is None:
			# The run above may have changed the first copy's state.
			copy = snapshot.restore(kind, kept.path)
			flat = FlatModule(copy, signature, positional)
			huggingface.use_eager_attention(flat)
			if copy.program is not None:
				graph, notes = export.export_program(copy.program, inputs, outputs)
			else:
				graph, notes = export.export_module(flat, inputs, outputs, dynamic, kind == "script")
			scratch = onnx_source.snapshot(graph)
			# The exporter's rewrite rules hold on to their last graph, and through it to these.
			for tensor in copy.tensors:
				tensor.data = tensor.new_empty(0)
			if key and not any(export.TRACED_NOTE in note for note in notes):
				_write_cached(key, scratch, notes)
	notes += [f"{n!r}, a {held}, is left out of the outputs." for n, held in describer.skipped.items()]
	if huggingface.decoder_start(copy.call, arguments) is not None:
		notes.append(huggingface.DECODER_NOTE)
	if isinstance(source, torch.nn.Module) and getattr(source, "training", False):
		notes.append("The module is in training mode; a copy in eval mode is studied.")
	model = describe_snapshot(scratch, name or _name_of(source))
	return replace(
		model,
		varies=model.varies or "the module keeps state or draws random numbers" * (not repeats),
		# Two sources can export alike, and still differ when PyTorch runs them.
		fingerprint=cache.fingerprint(model.fingerprint, digest),
		signature=signature,
		notes=tuple(notes),
		example={input_name: _to_numpy(tensor) for input_name, tensor in inputs.items()},
		torch_source=TorchSource(kind, kept, signature, positional),
	)


def _unwrapped(source: Any) -> Any:
	"""Without the wrappers of `torch.compile` and of training on several GPUs."""
	if isinstance(source, torch.nn.DataParallel | torch.nn.parallel.DistributedDataParallel):
		return _unwrapped(source.module)
	inner = getattr(source, "_orig_mod", None)
	if inner is None:
		inner = getattr(source, "_torchdynamo_orig_callable", None)
	return source if inner is None else _unwrapped(inner)


def _name_of(source: Any) -> str:
	trained = getattr(source, "name_or_path", None)
	named = getattr(source, "original_name", None) or getattr(source, "__name__", None)
	return str(trained or named or type(source).__name__)


def _check_arguments(describer: trees.Describer) -> None:
	for name, held in describer.skipped.items():
		raise ModelError(
			f"Argument {name!r} of `example` is a {held}. Give tensors, numbers and text, in "
			"tuples and dicts if need be, and fix anything else with `functools.partial`."
		)
	if not describer.tensors:
		raise ModelError("`example` holds no tensor. Pass the tensors of one call, or a shape.")


def _check_tensors(tensors: axes.Tensors, outputs: export.Ranks) -> None:
	if not outputs:
		raise ModelError("The model returns no tensor, so there is nothing to compare.")
	for name, tensor in tensors.items():
		if tensor.is_complex():
			raise ModelError(f"{name!r} is complex. Take and return `torch.view_as_real` of it.")


def _run_example(flat: FlatModule, inputs: axes.Tensors, signature: CallSignature) -> Any:
	try:
		return flat.call(*(tensor.clone() for tensor in inputs.values()))
	except WorkbenchError:
		raise
	except Exception as error:
		given = ", ".join(f"{n}: {t.dtype} {tuple(t.shape)}" for n, t in inputs.items())
		lines = str(error).strip().splitlines() or [""]
		cause = lines[-1] if "TorchScript" in lines[0] else lines[0]
		keyed = [n for n, tree in signature.parameters.items() if tree["kind"] == "dict"]
		hint = f" The dict was passed as the argument {keyed[0]!r}, not as keywords." if keyed else ""
		raise ModelError(
			f"The model fails on the example ({given}) with {type(error).__name__}: {cause}{hint}"
		) from error


def _repeats(flat: FlatModule, inputs: axes.Tensors, signature: CallSignature, first: axes.Tensors) -> bool:
	"""Whether a second call gives the `first` tensors again."""
	first, describer = {name: tensor.clone() for name, tensor in first.items()}, trees.Describer()
	describer.describe(_run_example(flat, inputs, signature), "output", top=True)
	return all(
		torch.equal(tensor.nan_to_num(), first[name].nan_to_num())
		for name, tensor in describer.tensors.items()
		if name in first and name not in inputs
	)


def _operations(flat: FlatModule, inputs: axes.Tensors) -> str | None:
	copies = [tensor.clone() for tensor in inputs.values()]
	with behaviour.Operations(copies) as operations:
		flat.call(*copies)
	return operations.digest


def _to_numpy(tensor: torch.Tensor) -> np.ndarray:
	if tensor.dtype == torch.bfloat16:
		return tensor.view(torch.int16).numpy().view(ml_dtypes.bfloat16)
	return tensor.numpy(force=True)


def _cache_key(*parts: object) -> str:
	# An export takes long, and depends on no code of ours outside this package.
	code = [file.read_bytes() for file in sorted(Path(__file__).parent.parent.rglob("*.py"))]
	libraries = torch.__version__, onnxscript.__version__, onnx.__version__
	return cache.fingerprint(*parts, *libraries, *code)


def _read_cached(key: str, scratch: Scratch) -> list[str] | None:
	"""Fill `scratch` with an earlier export, and return its notes."""
	notes = cache.read(_CACHE, key)
	files = storage.snapshot_files(scratch.path)
	if notes is None or not all(cache.read_file(_CACHE, f"{key}-{f.stem}", f) for f in files):
		return None
	return list(json.loads(notes))


def _write_cached(key: str, scratch: Scratch, notes: list[str]) -> None:
	for file in storage.snapshot_files(scratch.path):
		cache.write_file(_CACHE, f"{key}-{file.stem}", file)
	cache.write(_CACHE, key, json.dumps(notes).encode())
