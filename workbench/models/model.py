"""A model as the workbench holds it: an unchanging snapshot on disk."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

from workbench import cache
from workbench.errors import ModelError
from workbench.files import Scratch

from . import storage
from .signature import CallSignature
from .torch_source import TorchSource

Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class TensorSpec:
	"""An input or output. A dynamic axis is its name; `shape` is None if the rank is unknown."""

	name: str
	dtype: np.dtype
	shape: tuple[int | str, ...] | None

	@property
	def shape_text(self) -> str:
		return "(any shape)" if self.shape is None else f"({', '.join(map(str, self.shape))})"

	def fits(self, shape: tuple[int, ...]) -> bool:
		if self.shape is None:
			return True
		return len(shape) == len(self.shape) and all(
			isinstance(expected, str) or expected == size for expected, size in zip(self.shape, shape, strict=True)
		)

	def __repr__(self) -> str:
		return f"{self.name}: {self.dtype} {self.shape_text}"


@dataclass(frozen=True, eq=False, repr=False)
class Model:
	"""A normalised ONNX graph, and what is known of its source. It pickles by path."""

	name: str
	inputs: tuple[TensorSpec, ...]
	outputs: tuple[TensorSpec, ...]
	signature: CallSignature
	fingerprint: str
	parameters: int
	operators: Counter[str]
	size_bytes: int
	scratch: Scratch
	description: str = ""
	notes: tuple[str, ...] = ()
	example: Arrays | None = None
	torch_source: TorchSource | None = None
	samples: Arrays | None = None
	labels: np.ndarray | None = None
	class_names: tuple[str, ...] | None = None
	#: From a transformers config: the model's class, and its kind of problem.
	architecture: str = ""
	#: The tokenizer.json that came with it.
	tokenizer: Path | None = None
	#: For a model that reads characters: the one that each token stands for.
	characters: tuple[str, ...] = ()
	#: The name or folder by which transformers finds its tokenizer.
	pretrained: str = ""
	#: Whether code that came with it may be run, as the user asked.
	trust_remote_code: bool = False
	#: Its generation config, with the limits on positions in its config.
	config: Mapping[str, Any] = field(default_factory=dict)
	#: Why two runs on the same input may differ, if they may.
	varies: str = ""
	#: The file that it was read from, and those that hold its weights.
	files: tuple[Path, ...] = ()

	@property
	def path(self) -> Path:
		"""The normalised ONNX file. Its large weights lie beside it."""
		return self.scratch.path / storage.GRAPH_FILE

	@property
	def meaning(self) -> tuple[object, ...]:
		"""What the files beside the graph say of its outputs, which `fingerprint` leaves out."""
		words = self.tokenizer and cache.file_digest(self.tokenizer)
		return self.architecture, self.class_names, words, sorted(self.config.items())

	def graph(self) -> ir.Model:
		"""A fresh copy that is safe to rewrite. Its weights are read-only maps of the disk."""
		return storage.read_snapshot(self.scratch.path)

	def __repr__(self) -> str:
		lines = [
			f"Model {self.name!r}: {self.parameters:,} parameters, "
			f"{self.operators.total():,} nodes, {self.size_bytes / 1e6:,.1f} MB",
			*(f"  input  {spec}" for spec in self.inputs),
			*(f"  output {spec}" for spec in self.outputs),
			*(f"  note   {note}" for note in self.notes),
		]
		return "\n".join(lines)


def describe_snapshot(scratch: Scratch, name: str) -> Model:
	"""The `Model` of the normalised graph that lies in `scratch`."""
	stored = storage.read_snapshot(scratch.path)
	inputs = tuple(_spec(value, "Input") for value in stored.graph.inputs)
	outputs = tuple(_spec(value, "Output") for value in stored.graph.outputs)
	files = storage.snapshot_files(scratch.path)
	return Model(
		name=name,
		inputs=inputs,
		outputs=outputs,
		signature=CallSignature.flat([s.name for s in inputs], [s.name for s in outputs]),
		fingerprint=cache.fingerprint(*map(cache.file_digest, files)),
		parameters=sum(
			tensor.size
			for tensor in storage.tensors(stored)
			if tensor.dtype not in (ir.DataType.INT64, ir.DataType.BOOL, ir.DataType.STRING)
		),
		operators=Counter(node.op_type for node in stored.graph.all_nodes()),
		size_bytes=sum(file.stat().st_size for file in files),
		scratch=scratch,
		description=stored.doc_string or "",
		varies=next(filter(None, map(_randomness, stored.graph.all_nodes())), ""),
	)


def _randomness(node: ir.Node) -> str:
	draws = node.op_type.startswith("Random") or node.op_type in ("Bernoulli", "Multinomial")
	if node.op_type == "Dropout" and len(node.inputs) > 2 and node.inputs[2] is not None:
		training = ir.convenience.get_const_tensor(node.inputs[2])
		draws = training is None or bool(training.numpy())
	return f"node {node.name!r} ({node.op_type}) draws random numbers" * draws


def _spec(value: ir.Value, role: str) -> TensorSpec:
	if not isinstance(value.type, ir.TensorType) or value.dtype == ir.DataType.STRING:
		raise ModelError(
			f"{role} {value.name!r} is of type {value.type or 'unknown'}, and only tensors of "
			"numbers or booleans can be compared. Export the numeric part of the model."
		)
	shape = None
	if value.shape is not None:
		shape = tuple(size if isinstance(size, int) else str(size) for size in value.shape)
	return TensorSpec(str(value.name), np.dtype(value.type.dtype.numpy()), shape)
