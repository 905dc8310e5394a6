"""What each node of a model is to a plan. It is worked out once, and holds no tensors."""

from collections import Counter
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property
from math import prod
from weakref import WeakKeyDictionary

import onnx_ir as ir

from workbench.models import Model, uses

from .constants import Constant, find_constants, finite_peak
from .formats import HALVES
from .heads import find_heads
from .layers import Layer, as_layer
from .operators import (
	MOVES,
	QUANTIZED,
	SETTINGS,
	Slots,
	fill_in_types,
	float_slots,
	native_format,
)

#: These turn a shape into a tensor of that size, which is data again.
_FILLS = ("ConstantOfShape", "Expand", "Range", "Tile")
#: A constant with more values than this is a weight and not a setting.
_SETTING_SIZE = 8


class Role(Enum):
	COMPUTES = auto()  # the plan chooses its format
	FOLLOWS = auto()  # it moves or compares values, in the format that reaches it
	INDEXES = auto()  # it works out shapes, indices or settings, which must stay exact
	FIXED = auto()  # its operator, or the file's own quantization, fixes its types


@dataclass(frozen=True)
class Source:
	"""Where a float input comes from: a node whose format it takes, or else the file's type."""

	value: str
	node: str | None
	native: str


@dataclass(frozen=True)
class Peak:
	"""The largest finite magnitude in a constant that a node reads."""

	constant: str
	size: float


@dataclass(frozen=True)
class NodeFacts:
	op_type: str
	role: Role
	native: str
	slots: Slots | None
	sources: tuple[Source, ...]
	output: str  # its first
	nested: bool  # inside an If, Loop or Scan


@dataclass
class Survey:
	"""The nodes that handle floats, in graph order."""

	opset: int
	nodes: dict[str, NodeFacts] = field(default_factory=dict)
	layers: dict[str, Layer] = field(default_factory=dict)
	outputs: frozenset[str] = frozenset()
	#: The layers that give a language model's scores.
	heads: frozenset[str] = frozenset()
	#: How many of the file's nodes are already quantized to each type.
	file_quantized: Counter[str] = field(default_factory=Counter)
	#: Nodes left as they are because nothing says what type they work on.
	untyped: list[str] = field(default_factory=list)
	#: The nodes that give float64, which no plan changes.
	wide: list[str] = field(default_factory=list)
	peaks: dict[str, list[Peak]] | None = None

	@cached_property
	def file_halves(self) -> set[str]:
		"""The 16-bit formats that the file already computes in."""
		computing = (facts for facts in self.nodes.values() if facts.role is Role.COMPUTES)
		return {facts.native for facts in computing if facts.op_type != "Cast"} & set(HALVES)

	@cached_property
	def readers(self) -> dict[str, list[str]]:
		"""The nodes that read each float activation."""
		found: dict[str, list[str]] = {}
		for name, facts in self.nodes.items():
			for source in facts.sources:
				found.setdefault(source.value, []).append(name)
		return found


_surveys: WeakKeyDictionary[Model, Survey] = WeakKeyDictionary()


def survey(model: Model) -> Survey:
	if model not in _surveys:
		_surveys[model] = _survey(model.graph())
	return _surveys[model]


def constant_peaks(model: Model) -> dict[str, list[Peak]]:
	"""The constants of each node. This reads every weight, so it waits until a plan needs it."""
	known = survey(model)
	if known.peaks is None:
		graph = model.graph().graph
		constants, peaks = find_constants(graph), {}
		for node in graph.all_nodes():
			facts = known.nodes.get(node.name or "")
			if facts is None or facts.slots is None:
				continue
			read = [node.inputs[index] for index in facts.slots.inputs]
			arrays = {v.name: constants[v].read() for v in read if v is not None and v in constants}
			if node.op_type == "ConstantOfShape" and (fill := node.attributes.get_tensor("value")):
				arrays[node.name] = fill.numpy()
			peaks[node.name or ""] = [Peak(str(n), finite_peak(a)) for n, a in arrays.items()]
		known.peaks = peaks
	return known.peaks


def _survey(model: ir.Model) -> Survey:
	graph = model.graph
	result = Survey(model.opset_imports.get("", 0))
	result.outputs = frozenset(value.name or "" for value in graph.outputs)
	fill_in_types(graph, result.opset)
	constants = find_constants(graph)
	nodes = list(graph.all_nodes())
	exact = _index_arithmetic(nodes, constants)
	makers: dict[ir.Value, str] = {}
	for node in nodes:
		name = node.name or ""
		if kind := _quantized_type(node):
			result.file_quantized[kind] += 1
		if not node.domain and any(value.name and not value.type for value in node.outputs):
			result.untyped.append(name)
		if node.outputs[0].dtype == ir.DataType.DOUBLE and node.outputs[0] not in constants:
			result.wide.append(name)
		floats = [found for v in (*node.outputs, *node.inputs) if (found := native_format(v))]
		if not floats or node.outputs[0] in constants:
			continue
		slots = float_slots(node, result.opset)
		role = Role.INDEXES if node in exact else _role(node, slots, constants)
		if role in (Role.INDEXES, Role.FIXED):
			slots = None
		read = [node.inputs[index] for index in slots.inputs] if slots else node.inputs
		sources = tuple(
			Source(value.name or "", makers.get(value), native)
			for value in read
			if value is not None and value not in constants and (native := native_format(value))
		)
		nested = node.graph is not graph
		output = node.outputs[0].name or ""
		native = slots.native if slots else floats[0]
		result.nodes[name] = NodeFacts(node.op_type, role, native, slots, sources, output, nested)
		if slots:
			makers.update((node.outputs[index], name) for index in slots.outputs)
		if role is Role.COMPUTES and not nested and (layer := as_layer(node, constants)):
			result.layers[name] = layer
	result.heads = find_heads(graph, result.layers, constants)
	return result


def _role(node: ir.Node, slots: Slots | None, constants: dict[ir.Value, Constant]) -> Role:
	if slots is None:
		return Role.FIXED
	if not slots.outputs:
		return Role.FOLLOWS
	# 16 bits would undo another tool's quantization, or overflow on its integer sums.
	before = list(node.predecessors())
	before += [n for cast in before if cast.op_type == "Cast" for n in cast.predecessors()]
	if any(earlier.op_type in QUANTIZED for earlier in before):
		return Role.FIXED
	moves = node.op_type in MOVES or node.op_type == "Cast"
	if moves and slots.inputs and not any(node.inputs[i] in constants for i in slots.inputs):
		return Role.FOLLOWS
	return Role.COMPUTES


def _quantized_type(node: ir.Node) -> str | None:
	if node.op_type not in QUANTIZED or node.op_type.endswith("QuantizeLinear"):
		return None
	if node.op_type == "MatMulNBits":
		return f"int{node.attributes.get_int('bits', 4)}"
	stored = node.inputs[0].dtype if node.inputs[0] is not None else None
	if node.op_type != "DequantizeLinear" or stored is None:
		return "int8"
	if stored == ir.DataType.INT32:  # a bias
		return None
	return f"{'fp' if stored.is_floating_point() else 'int'}{stored.bitwidth}"


def _index_arithmetic(nodes: list[ir.Node], constants: dict[ir.Value, Constant]) -> set[ir.Node]:
	"""Find the nodes that compute on shapes, and those whose results end as settings or indices."""
	settings = {v for v, constant in constants.items() if prod(constant.shape) <= _SETTING_SIZE}
	from_shapes: set[ir.Value] = set()
	from_integers: set[ir.Value] = set()
	from_inputs: set[ir.Value] = set()  # such as token numbers that arrive as floats
	exact: set[ir.Node] = set()
	for node in nodes:
		inputs = [value for value in node.inputs if value is not None and value not in settings]
		varying = [value for value in inputs if not _is_integer_constant(value)]
		if node.op_type in ("Shape", "Size"):
			from_shapes.update(node.outputs)
		elif varying and node.op_type not in _FILLS and from_shapes.issuperset(varying):
			from_shapes.update(node.outputs)
			exact.add(node)
		if all(value in from_integers or not native_format(value) for value in inputs):
			from_integers.update(node.outputs)
		if node.op_type in uses.ARITHMETIC | {"Round"} and all(
			value in from_inputs or value.is_graph_input() for value in varying
		):
			from_inputs.update(node.outputs)

	def needs_exact(value: ir.Value, reader: ir.Node, index: int) -> bool:
		makes_index = reader.op_type == "Cast" and not native_format(reader.outputs[0])
		is_setting = index in SETTINGS.get(reader.op_type, ())
		whole = value in from_integers or (value in from_inputs and _looks_up(reader.outputs[0]))
		return reader in exact or is_setting or (makes_index and whole)

	for node in reversed(nodes):
		floats = [value for value in node.outputs if native_format(value)]
		readings = [(value, *use) for value in floats for use in value.uses()]
		leaves = any(value.is_graph_output() for value in floats)
		if readings and not leaves and all(needs_exact(*use) for use in readings):
			exact.add(node)
	return exact


def _looks_up(value: ir.Value) -> bool:
	found = uses.uses(value, uses.ARITHMETIC)
	return any(node.op_type.startswith("Gather") and operand == 1 for node, operand in found)


def _is_integer_constant(value: ir.Value) -> bool:
	maker = value.producer()
	known = value.is_initializer() or (maker is not None and maker.op_type == "Constant")
	return known and not native_format(value)
