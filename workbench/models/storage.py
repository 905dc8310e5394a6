"""ONNX graphs on disk: our snapshots, and the files that users take away."""

import mmap
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from weakref import WeakValueDictionary

import numpy as np
import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError

from workbench.errors import FileError, ModelError
from workbench.files import PathLike, atomic_write, user_path

GRAPH_FILE = "model.onnx"
WEIGHTS_FILE = "weights.bin"
#: Protocol buffers end at 2 GiB; the rest is room for the graph itself.
ONE_FILE_BYTES = 2**31 - 2**26
#: Smaller tensors stay in the graph, where shape inference can read them.
_INLINE_BYTES = 1024
_ALIGNMENT = 64
_maps: WeakValueDictionary[Path, np.memmap] = WeakValueDictionary()


def save_onnx(graph: ir.Model, path: PathLike) -> None:
	"""Write `graph` atomically. Weights lie beside it only if one file cannot hold them."""
	target = Path(os.path.realpath(user_path(path)))  # the weights must lie beside the file itself
	with _restoring_weights(graph), atomic_write(target) as partial:
		if sum(tensor.nbytes for tensor in tensors(graph)) <= ONE_FILE_BYTES:
			for value in _weights(graph):
				if isinstance(value.const_value, ir.ExternalTensor):
					value.const_value = ir.Tensor(value.const_value.numpy(), name=value.name)
			_write_graph(graph, partial)
			return
		# An earlier model at this path keeps its own weights until its graph is replaced.
		names = [file.name for file in weight_paths(target)]
		earlier = weight_files_at(target)
		name = names[names[0] in earlier]
		with atomic_write(target.with_name(name)) as weights:
			_move_weights(graph, weights, name)
			_write_graph(graph, partial)
	for stale in earlier.intersection(names) - {name}:
		with suppress(OSError):  # on Windows, a program may still have it open
			target.with_name(stale).unlink()


def weight_paths(path: Path) -> list[Path]:
	"""The files that `save_onnx` may write or remove beside `path`."""
	file = Path(os.path.realpath(path))
	return [file.with_name(f"{file.name}{end}") for end in (".data", ".2.data")]


def write_snapshot(graph: ir.Model, folder: Path, finish: Callable[[ir.Model], ir.Model]) -> None:
	"""Move the weights to `folder`, then `finish` the graph, which is light by then, and add it."""
	try:
		_move_weights(graph, folder / WEIGHTS_FILE, WEIGHTS_FILE)
		_write_graph(finish(graph), folder / GRAPH_FILE)
	except OSError as error:
		raise FileError(
			f"Cannot keep a copy of the model in '{folder}': {error.strerror or error}. "
			"Free some space, or set TMPDIR to another folder."
		) from error


def read_snapshot(folder: Path) -> ir.Model:
	graph = ir.load(folder / GRAPH_FILE)
	if (folder / WEIGHTS_FILE).stat().st_size:
		# One map serves every tensor of every copy, since each takes a file descriptor and memory.
		mapped = _maps.get(folder)
		if mapped is None:
			mapped = _maps[folder] = np.memmap(folder / WEIGHTS_FILE, np.uint8, mode="r")
		content = np.asarray(mapped)
		replace_external(graph, lambda tensor: view_of(tensor, content))
	return graph


def unload_weights() -> None:
	"""Let go of the mapped weights that were read. One that is needed again comes from its file."""
	for reference in _maps.valuerefs():
		pages = getattr(reference(), "base", None)
		if isinstance(pages, mmap.mmap) and sys.platform != "win32":
			pages.madvise(mmap.MADV_DONTNEED)


def snapshot_files(folder: Path) -> list[Path]:
	return [folder / GRAPH_FILE, folder / WEIGHTS_FILE]


def view_of(tensor: ir.ExternalTensor, content: np.ndarray) -> ir.TensorProtocol:
	"""The tensor as a view of its file's bytes."""
	start = tensor.offset or 0
	raw = content[start : start + tensor.nbytes]
	if tensor.dtype.bitwidth < 8:
		return ir.PackedTensor(raw, tensor.dtype, shape=tensor.shape, name=tensor.name)
	array = raw.view(tensor.dtype.numpy()).reshape(tensor.shape.numpy())
	return ir.Tensor(array, tensor.dtype, name=tensor.name)


def replace_external(graph: ir.Model, replace: Callable[[ir.ExternalTensor], ir.TensorProtocol]) -> None:
	for value in _weights(graph):
		if isinstance(value.const_value, ir.ExternalTensor):
			value.const_value = replace(value.const_value)
	for node, attribute in _tensor_attributes(graph):
		if isinstance(attribute.value, ir.ExternalTensor):
			node.attributes[attribute.name] = ir.AttrTensor(attribute.name, replace(attribute.value))


def tensors(graph: ir.Model) -> Iterator[ir.TensorProtocol]:
	"""Every weight and constant."""
	yield from (value.const_value for value in _weights(graph) if value.const_value is not None)
	yield from (attribute.value for _, attribute in _tensor_attributes(graph))


def _weights(graph: ir.Model) -> list[ir.Value]:
	return [value for part in graph.graphs() for value in part.initializers.values()]


def _tensor_attributes(graph: ir.Model) -> list[tuple[ir.Node, ir.Attr]]:
	return [
		(node, attribute)
		for node in graph.graph.all_nodes()
		for attribute in node.attributes.values()
		if attribute.type == ir.AttributeType.TENSOR and not attribute.is_ref()
	]


@contextmanager
def _restoring_weights(graph: ir.Model) -> Iterator[None]:
	before = [(value, value.const_value) for value in _weights(graph)]
	try:
		yield
	finally:
		for value, tensor in before:
			value.const_value = tensor


def _move_weights(graph: ir.Model, file: Path, location: str) -> None:
	"""Write the large weights to `file` one at a time, and point the graph at `location`."""
	with file.open("wb") as content:
		for value in _weights(graph):
			tensor = value.const_value
			if tensor is None or tensor.dtype == ir.DataType.STRING:
				continue
			raw = tensor.tobytes()
			if len(raw) != tensor.nbytes:
				raise ModelError(
					f"The weight {value.name!r} holds {len(raw):,} bytes, but its shape needs "
					f"{tensor.nbytes:,}. The model is damaged: export it again."
				)
			if len(raw) <= _INLINE_BYTES and not isinstance(tensor, ir.ExternalTensor):
				continue
			content.write(bytes(-content.tell() % _ALIGNMENT))
			offset = content.tell()
			content.write(raw)
			value.const_value = ir.ExternalTensor(
				location,
				offset,
				content.tell() - offset,
				tensor.dtype,
				shape=ir.Shape(tensor.shape.numpy()),
				name=str(value.name),
				base_dir=file.parent,
			)


def _write_graph(graph: ir.Model, file: Path) -> None:
	file.write_bytes(ir.to_proto(graph).SerializeToString())


def weight_files(proto: onnx.ModelProto) -> set[str]:
	"""The files in which a model keeps its weights."""
	graph = ir.from_proto(proto)
	return {str(one.location) for one in tensors(graph) if isinstance(one, ir.ExternalTensor)}


def weight_files_at(path: Path) -> set[str]:
	try:
		return weight_files(onnx.load(path, format="protobuf", load_external_data=False))
	except (OSError, DecodeError):
		return set()
