"""A few nodes of a graph as a function of arrays.

Weights are arguments and names are positional, so the thousands of nodes in a model share a few
dozen ONNX Runtime sessions, and no session holds a copy of a weight.
"""

import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime

from workbench.engines.session import session_options
from workbench.errors import EngineError


class Kernel:
	"""It uses one thread, and several threads may call it at once."""

	def __init__(self, template: onnx.ModelProto) -> None:
		self._template = template
		self._inputs = [value.name for value in template.graph.input]
		self._declared = [_declared_dtype(value) for value in template.graph.input]
		self._sessions: dict[tuple[Any, ...], onnxruntime.InferenceSession] = {}
		self._opening = threading.Lock()

	def __call__(self, arguments: Sequence[Any]) -> list[Any]:
		# The simulation holds an fp16 file's tensors in float32, so the two can meet here.
		typed = [
			argument if dtype is None else argument.astype(dtype, copy=False)
			for argument, dtype in zip(arguments, self._declared, strict=True)
		]
		# A sequence arrives as a list, and keeps the type that the graph declares.
		dtypes = tuple(getattr(argument, "dtype", None) for argument in typed)
		try:
			session = self._sessions.get(dtypes) or self._open(dtypes)
			return session.run(None, dict(zip(self._inputs, typed, strict=True)))
		except Exception as error:  # its errors share no base class
			operators = ", ".join(node.op_type for node in self._template.graph.node)
			raise EngineError(f"ONNX Runtime cannot run {operators}: {error}") from error

	def _open(self, dtypes: tuple[np.dtype | None, ...]) -> onnxruntime.InferenceSession:
		with self._opening:
			for value, dtype in zip(self._template.graph.input, dtypes, strict=True):
				if dtype is not None and not value.type.HasField("optional_type"):
					value.type.tensor_type.elem_type = onnx.helper.np_dtype_to_tensor_dtype(dtype)
			options = session_options(optimise=False)
			options.intra_op_num_threads = 1
			# Each session's arena would keep the largest tensors that it has ever seen.
			options.enable_cpu_mem_arena = options.enable_mem_pattern = False
			session = onnxruntime.InferenceSession(
				self._template.SerializeToString(), options, ["CPUExecutionProvider"]
			)
			session.disable_fallback()
			self._sessions[dtypes] = session
			return session


class Kernels:
	"""Hands out one `Kernel` for each distinct computation."""

	def __init__(self) -> None:
		self._by_content: dict[bytes, Kernel] = {}

	def get(
		self,
		model: ir.Model,
		nodes: Sequence[ir.Node],
		inputs: Sequence[ir.Value],
		outputs: Sequence[ir.Value],
		embedded: Sequence[ir.Value] = (),
	) -> Kernel:
		"""`embedded` are weights of types that NumPy cannot pass, such as bfloat16."""
		graph = onnx.GraphProto(name="kernel")
		graph.node.extend(ir.serde.serialize_node(node) for node in nodes)
		for value in embedded:
			graph.initializer.append(ir.serde.serialize_tensor(value.const_value))  # type: ignore[arg-type]
			graph.initializer[-1].name = str(value.name)
		for value in inputs:
			declared = graph.input.add(name=value.name)
			if value.type is not None:
				ir.serde.serialize_type_into(declared.type, value.type)
		graph.output.extend(onnx.ValueInfoProto(name=value.name) for value in outputs)
		# A subgraph reads outer values by name.
		if not any(subgraphs(node) for node in nodes):
			_forget_names(graph)
		opsets = [onnx.helper.make_opsetid(*opset) for opset in model.opset_imports.items()]
		template = onnx.ModelProto(graph=graph, opset_import=opsets, ir_version=model.ir_version)
		return self._by_content.setdefault(template.SerializeToString(), Kernel(template))


def subgraphs(node: ir.Node) -> list[ir.Graph]:
	attributes = node.attributes.values()
	return [found.as_graph() for found in attributes if found.type == ir.AttributeType.GRAPH]


def _declared_dtype(value: onnx.ValueInfoProto) -> np.dtype | None:
	code = value.type.tensor_type.elem_type
	return onnx.helper.tensor_dtype_to_np_dtype(code) if code else None


def _forget_names(graph: onnx.GraphProto) -> None:
	names = {"": ""}

	def rename(name: str) -> str:
		return names.setdefault(name, f"v{len(names)}")

	for value in (*graph.input, *graph.initializer, *graph.output):
		value.name = rename(value.name)
	for node in graph.node:
		for field in ("name", "doc_string", "metadata_props"):
			node.ClearField(field)
		node.input[:] = [rename(name) for name in node.input]
		node.output[:] = [rename(name) for name in node.output]
