"""Starting ONNX Runtime on CUDA, and learning which nodes it really runs there."""

import io
from collections.abc import Iterable
from contextlib import redirect_stdout
from functools import cache
from typing import Any, NamedTuple

import onnx_ir as ir
import onnxruntime

from workbench.errors import BuildError
from workbench.names import some_of
from workbench.precision.formats import FORMAT_OF_DTYPE

from . import effective, machine
from .session import Session

CUDA = "CUDAExecutionProvider"
#: The session entry without which `assignment` has nothing to read.
RECORD_ASSIGNMENT = ("session.record_ep_graph_assignment_info", "1")
#: That record is trusted from the first release on which it was held against a real run.
_COMPLETE_FROM = (1, 30)


class Assignment(NamedTuple):
	#: The operator of each node that works on data on the CPU; None if that is not known.
	on_cpu: dict[str, str] | None
	#: The float types to which the GPU widens 8-bit values.
	widened_to: frozenset[str]


class Tf32(NamedTuple):
	allowed: bool
	notes: tuple[str, ...] = ()


def providers_for(device: str, **options: int) -> list[Any]:
	if device == "cpu":
		return ["CPUExecutionProvider"]
	_load_cuda_libraries()
	return [(CUDA, {"device_id": machine.gpu_index(device), **options}), "CPUExecutionProvider"]


def choose_tf32(graph: ir.Graph, arithmetic: effective.Arithmetic) -> Tf32:
	"""Its one switch for TF32 also decides whether 16-bit convolutions may use tensor cores."""
	if "tf32" in arithmetic.formats:
		return Tf32(True)
	nodes = list(graph.all_nodes())
	in_fp32 = [node for node in nodes if node.outputs[0].dtype in (ir.DataType.FLOAT, None)]
	if not any("Conv" in node.op_type for node in set(nodes).difference(in_fp32)):
		return Tf32(False)
	# An operator from outside the standard may hold a product too.
	products = [str(n.name) for n in in_fp32 if n.op_type in effective.PRODUCTS or n.domain]
	if not products:
		return Tf32(True)
	note = (
		f"To keep {some_of(map(repr, products))} in true fp32, ONNX Runtime must also run the "
		"16-bit convolutions without tensor cores, which is slower."
	)
	return Tf32(False, (note,))


def require_cuda(session: Session) -> None:
	if CUDA not in session.native.get_providers():
		raise BuildError(
			"ONNX Runtime could not start CUDA, and would have run on the CPU. Run `pip install "
			f'"onnxruntime-gpu[cuda,cudnn]"` for its libraries. {_load_cuda_libraries()}'.strip()
		)


def assignment(session: Session, graph: ir.Graph) -> Assignment:
	known = machine.release(onnxruntime.__version__) >= _COMPLETE_FROM
	parts = session.native.get_provider_graph_assignment_info() if known else ()
	on_cpu = {node.name: node.op_type for part in parts if part.ep_name != CUDA for node in part.get_nodes()}
	# It keeps arithmetic on shapes there by choice, which costs no copy of any data.
	for name in _nodes_without_data(graph):
		on_cpu.pop(name, None)
	widened = (_widens_to(node) for node in graph.all_nodes() if node.name not in on_cpu)
	return Assignment(on_cpu if known else None, frozenset(filter(None, widened)))


def describe(found: Assignment, arithmetic: effective.Arithmetic) -> tuple[str, tuple[str, ...]]:
	"""The effective precision, and notes."""
	summary, notes = arithmetic.summary, arithmetic.notes
	if "tf32" in summary:
		summary, notes = effective.with_tf32_allowed(arithmetic)
	if found.on_cpu is None:
		summary += ", perhaps partly on the CPU"
		first = machine.dotted(_COMPLETE_FROM)
		notes += (f"To learn which nodes fall back to the CPU, install onnxruntime-gpu {first}.",)
	elif count := len(found.on_cpu):
		summary += f", {count} node{'s' * (count > 1)} on the CPU"
		listed = some_of(f"{name!r} ({operator})" for name, operator in found.on_cpu.items())
		notes += (
			f"ONNX Runtime runs these on the CPU, and the time includes the copies there and "
			f"back: {listed}. They compute in fp32 where the CPU has no kernel for their type.",
		)
	if found.widened_to:
		floats = " and ".join(sorted(found.widened_to))
		summary += f", computed in {floats}"
		notes += (
			f"On CUDA, ONNX Runtime rounds to 8 bits and then multiplies in {floats}, "
			"so it is no faster. TensorRT has kernels for these formats.",
		)
	return summary, notes


@cache
def _load_cuda_libraries() -> str:
	"""ONNX Runtime looks in NVIDIA's wheels only if it is asked to. Return what it has to say."""
	with redirect_stdout(io.StringIO()) as printed:
		onnxruntime.preload_dlls()
	return " ".join(printed.getvalue().split())


def _widens_to(node: ir.Node) -> str | None:
	stored = node.inputs[0].dtype if node.op_type == "DequantizeLinear" and node.inputs[0] else None
	if stored is None or stored.bitwidth != 8:
		return None
	return FORMAT_OF_DTYPE.get(node.outputs[0].dtype or ir.DataType.FLOAT)


def _nodes_without_data(graph: ir.Graph) -> Iterable[str]:
	"""The nodes that see only shapes and constants. A weight is dequantized in every call."""
	data: set[ir.Value | None] = {value for value in graph.inputs if not value.is_initializer()}
	data.update(node.inputs[0] for node in graph.all_nodes() if node.op_type == "DequantizeLinear")
	for node in graph.all_nodes():
		bodies = [one.value for one in node.attributes.values() if one.type.name == "GRAPH"]
		data.update(value for body in bodies for value in body.inputs)
		if bodies or (node.op_type not in ("Shape", "Size") and not data.isdisjoint(node.inputs)):
			data.update(node.outputs)
		else:
			yield str(node.name)
