"""ONNX files, protos and bytes."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError

from workbench.errors import ModelError, WorkbenchError
from workbench.files import Scratch

from . import normalise, storage

MAX_ONNX_BYTES = 2**31 - 1
MAX_WEIGHT_BYTES = 64 * 2**30
MAX_NODES = 200_000


def check_size(size: int, what: str) -> None:
	if size > MAX_ONNX_BYTES:
		raise ModelError(
			f"{what} holds {size / 2**30:.1f} GiB, and an ONNX file ends at 2 GiB. Save the model "
			"with `onnx.save(..., save_as_external_data=True)`."
		)


def check_weights(size: int, what: str) -> None:
	if size > MAX_WEIGHT_BYTES:
		raise ModelError(
			f"{what} has {size / 2**30:,.0f} GiB of weights; the limit is "
			f"{MAX_WEIGHT_BYTES // 2**30} GiB. Study one block of it at a time."
		)


def parse(content: bytes, what: str) -> onnx.ModelProto:
	try:
		return onnx.load_model_from_string(content)
	except DecodeError as error:
		# Every writer begins with the format's version: field 1, a small number.
		if content[:1] == b"\x08":
			raise ModelError(
				f"{what} begins like an ONNX model but is cut off or damaged "
				f"({len(content):,} bytes). Download or export it again."
			) from error
		raise ModelError(f"{what} is not an ONNX model, a .pt2 program or a TorchScript file.") from error


def read_graph(proto: onnx.ModelProto, what: str, file: Path | None = None) -> ir.Model:
	"""The graph, with its external weights mapped from the folder of `file`."""
	if not proto.graph.output or not proto.opset_import:
		lacks = "operator set" if proto.graph.output else "graph with outputs"
		raise ModelError(
			f"{what} holds no {lacks}: it is cut off, or is not an ONNX model. Download or export it again."
		)
	if len(proto.graph.node) > MAX_NODES:
		raise ModelError(f"{what} has {len(proto.graph.node):,} nodes; the limit is {MAX_NODES:,}.")
	with _as_model_error(what):
		graph = ir.from_proto(proto)
		normalise.tidy(graph)
		weight_bytes = sum(tensor.nbytes for tensor in storage.tensors(graph) if tensor.dtype != ir.DataType.STRING)
	check_weights(weight_bytes, what)
	_attach_weights(graph, what, file)
	return graph


def snapshot(graph: ir.Model) -> Scratch:
	"""Write a tidy graph to a folder of its own."""
	scratch = Scratch()
	with _as_model_error("The model"):
		storage.write_snapshot(graph, scratch.path, normalise.infer_shapes)
	return scratch


@contextmanager
def _as_model_error(what: str) -> Iterator[None]:
	"""A damaged graph can break ONNX's libraries in any way."""
	try:
		yield
	except (WorkbenchError, MemoryError):
		raise
	except Exception as error:
		cause = str(_root_cause(error)).rstrip(".")
		raise ModelError(f"{what} is not a valid ONNX graph: {cause}. Export it again.") from error


def _root_cause(error: BaseException) -> BaseException:
	return _root_cause(error.__cause__) if error.__cause__ else error


def _attach_weights(graph: ir.Model, what: str, file: Path | None) -> None:
	@cache
	def content(location: str) -> np.ndarray:
		if file is None:
			raise ModelError(
				f"{what} keeps its weights in {location!r}. Pass the path of the .onnx file, so that they can be found."
			)
		weights = _weights_path(file, location)
		try:
			empty = weights.stat().st_size == 0
			return np.asarray([] if empty else np.memmap(weights, np.uint8, mode="r"), np.uint8)
		except OSError as error:
			raise ModelError(f"Cannot read the weights in '{weights}': {error.strerror}.") from error

	def attach(tensor: ir.ExternalTensor) -> ir.TensorProtocol:
		location, start = str(tensor.location), tensor.offset or 0
		held = content(location)
		if start < 0 or start + tensor.nbytes > held.size:
			pointer = held[:64].tobytes().startswith(b"version https://git-lfs")
			cause = "a Git LFS pointer: run `git lfs pull`" if pointer else "cut off: copy it again"
			raise ModelError(
				f"The weights file {location!r} has {held.size:,} bytes, but {tensor.name!r} ends "
				f"at byte {start + tensor.nbytes:,}. The file is {cause}."
			)
		return storage.view_of(tensor, held)

	storage.replace_external(graph, attach)


def _weights_path(file: Path, location: str) -> Path:
	named = Path(location)
	outside = ModelError(
		f"'{file}' looks for its weights at {location!r}, which leads outside the model's folder. "
		"That is never followed: put the weights file itself beside the model."
	)
	if named.is_absolute() or ".." in named.parts or "\0" in location:
		raise outside
	real = (file.parent / named).resolve()
	# In Hugging Face's cache the model and its weights are both links, into one folder.
	if not (real.is_relative_to(file.parent.resolve()) or real.parent == file.resolve().parent):
		raise outside
	if not real.is_file():
		raise ModelError(
			f"'{file}' keeps its weights in {location!r}, and '{file.parent / named}' is missing. "
			"Copy that file beside the model."
		)
	return real
