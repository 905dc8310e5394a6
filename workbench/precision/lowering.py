"""Turn a plan into a graph. One walk makes both the typed and the simulated one."""

from collections import ChainMap
from collections.abc import Callable, Hashable
from functools import partial
from math import prod
from typing import Any

import numpy as np
import onnx_ir as ir

from workbench.models import Model

from .constants import (
	clamp_limit,
	convert,
	find_constants,
	finite_peak,
	lazy_tensor,
)
from .editor import Editor
from .formats import FORMATS, HALVES
from .operators import EXACT, Slots, fill_in_types, float_slots, native_format
from .opsets import raise_opset
from .placement import Pair
from .plan import Plan
from .rewrites.wide_sums import WideSums
from .running_sums import running_sums
from .schemes import INT8_WEIGHTS
from .survey import constant_peaks
from .writers import FLOAT, SimulatedWriter, TypedWriter, Writer

#: Rises whenever the same variant comes to give other numbers.
LOWERING = 2
#: Constants up to this many values are converted at once, since back ends read them as settings.
_SMALL = 1024


def lower_typed(model: Model, plan: Plan) -> ir.Model:
	"""The graph for TensorRT and for export: real 16-bit types, casts, and Q/DQ pairs."""
	graph = _lower(model, plan, TypedWriter, unchanged=("tf32",))
	# Another tool's quantization is run as that tool wrote it.
	rewrites = [] if plan.survey.file_quantized else plan.target.rewrites()
	for rewrite in [*rewrites, *[WideSums(plan.fp16_products)] * bool(plan.recipe.accumulate)]:
		rewrite(graph)
	return graph


def lower_simulated(model: Model, plan: Plan) -> ir.Model:
	"""A float32 graph that rounds wherever the typed one does. Run it with optimisers off."""
	return _lower(model, plan, SimulatedWriter, unchanged=())


def _lower(model: Model, plan: Plan, writer: type[Writer], unchanged: tuple[str, ...]) -> ir.Model:
	graph = model.graph()
	facts = plan.survey.nodes
	if any(
		facts[node].slots and (name not in ("fp32", *unchanged) or facts[node].native != "fp32")
		for node, name in plan.all_formats.items()
	):
		_Lowering(graph, plan, writer).run()
	return graph


class _Lowering:
	"""Rewrites a graph in place, a node at a time, in order."""

	def __init__(self, model: ir.Model, plan: Plan, writer: type[Writer]) -> None:
		self.graph, self.plan = model.graph, plan
		fill_in_types(self.graph, plan.survey.opset)
		self.editor = Editor(model)
		self.writer = writer(self.editor)
		self.opset = self.writer.opset(plan)
		self.serves = raise_opset(model, self.opset, self.editor)
		self.constants = find_constants(self.graph)
		nodes = list(self.graph.all_nodes())
		# The source's names and types are noted first, since the walk changes them.
		values = {v for node in nodes for v in (*node.inputs, *node.outputs) if v is not None}
		self.names = {value: value.name or "" for value in values}
		self.native = {value: name for value in values if (name := native_format(value))}
		self.running_sums = running_sums(plan, nodes)
		self.tables = {node.inputs[0] for node in nodes if node.op_type == "Gather"}
		self.slots = {node: self._slots_of(node) for node in nodes}
		#: For each source value that has changed: what now stands for it, and in which format.
		self.current: dict[ir.Value, tuple[ir.Value, str]] = {}
		#: Conversions already written, by scope: one inside a branch is of no use outside it.
		self.made: ChainMap[Hashable, ir.Value] = ChainMap()
		self.heirs: dict[ir.Value, ir.Value] = {}

	def run(self) -> None:
		self._lower_graph(self.graph)
		self._drop_unused_constants()

	def _slots_of(self, node: ir.Node) -> Slots | None:
		facts = self.plan.survey.nodes.get(self.serves.get(node.name or "", node.name or ""))
		return float_slots(node, self.opset) if facts and facts.slots else None

	def _lower_graph(self, graph: ir.Graph) -> None:
		for node in list(graph):
			if node.outputs[0] in self.constants:
				continue
			for attribute in node.attributes.values():
				if attribute.type == ir.AttributeType.GRAPH:
					self.made = self.made.new_child()
					self._lower_graph(attribute.as_graph())
					self.made = self.made.parents
			self._lower_node(node)
		self.editor.write_at_end(graph)
		for index, output in enumerate(graph.outputs):
			if output in self.current:
				held, final = self.current[output][0], self._as_in_source(output)
				if final.name != self.names[output]:
					self.editor.hand_over_name(held, final, "inner")
				graph.outputs[index] = final

	def _lower_node(self, node: ir.Node) -> None:
		name, slots = node.name or "", self.slots[node]
		owner = self.serves.get(name, name)
		planned = self.plan.all_formats[owner] if slots else "fp32"
		quantized = FORMATS[planned].quantized
		held = self.plan.held(owner) if slots and name not in self.plan.placement.fused else "fp32"
		within = self.plan.within(name) if quantized else held
		operand = self.writer.operand_format("tf32" if planned == "tf32" else within)
		pairs = self.plan.placement.inputs.get(name, {})
		self.editor.write_before(node)
		sources = list(node.inputs)
		for index, value in enumerate(sources):
			if value is None or value not in self.native:
				continue
			if slots and node.op_type == "Cast":
				read = self._as_it_stands(value)
			elif slots is None or index not in slots.inputs:
				read = self._as_in_source(value)
			elif quantized and index == 1:
				read = self._quantized_weight(name, value)
			elif index == 2 and self.plan.corrects_bias(name) and (weight := sources[1]):
				read = self._corrected_bias(name, weight, value, within)
			elif self.names[value] in pairs:
				read = self._quantized_input(node, value, pairs[self.names[value]])
			else:
				is_bias = operand == "tf32" and index == 2 and node.op_type != "Attention"
				read = self._read(value, held if is_bias else operand, node)
			node.replace_input_with(index, read)
		if slots is not None and slots.outputs:
			self._retype(node, slots, within, held)

	def _retype(self, node: ir.Node, slots: Slots, within: str, held: str) -> None:
		"""Let a node compute in the format `within`, and hand its results on in `held`."""
		storage = self.writer.storage(within)
		if node.op_type == "Cast":
			node.attributes.add(ir.AttrInt64("to", int(storage)))
		elif node.op_type == "ConstantOfShape":
			given = node.attributes.get_tensor("value")
			fill = np.zeros(1, np.float32) if given is None else given.numpy()
			limit = clamp_limit(held, finite_peak(fill), node.op_type)
			converted = ir.Tensor(convert(fill, held, storage, limit))
			node.attributes.add(ir.AttrTensor("value", converted))
		self.editor.write_after(node)
		for index in slots.outputs:
			output = result = node.outputs[index]
			output.type = ir.TensorType(storage)
			if not output.name:
				continue
			if terms := self.running_sums.get(node.name or ""):
				result = self.writer.summed_in_fp16(result, terms)
			if storage != self.writer.storage(held):
				result = self.editor.cast(result, FORMATS[held].dtype, f"{output.name}/{held}")
			elif node.op_type not in EXACT:
				result = self.writer.rounded(result, held)
			if pair := self.plan.placement.outputs.get(node.name or ""):
				result = self._quantized_result(str(node.name), result, pair)
			if result is not output:
				self.editor.hand_over_name(output, result, "unrounded")
			self.current[output] = result, held

	def _quantized_result(self, node: str, result: ir.Value, pair: Pair) -> ir.Value:
		factors = self.plan.evening(pair, self.plan.survey.layers[node])

		def times(value: ir.Value, by: np.ndarray, purpose: str) -> ir.Value:
			number = self.writer.number(by, pair.within, f"{node}/{purpose}_by")
			product = self.editor.node("Mul", [value, number], f"{node}/{purpose}")
			product.shape = value.shape
			return product

		evened = result if factors is None else times(result, factors, "evened")
		result = self.writer.quantized(evened, pair.format, self.plan.step(pair), pair.within)
		return result if factors is None else times(result, 1 / factors, "restored")

	def _once(self, key: Hashable, make: Callable[[], ir.Value], local: bool = True) -> ir.Value:
		if key not in self.made:
			self.made.maps[0 if local else -1][key] = make()
		return self.made[key]

	def _shared(self, key: Hashable, make: Callable[[], ir.Value], name: str) -> ir.Value:
		# ONNX Runtime fuses a DequantizeLinear into an integer kernel only if it has one reader,
		# and its guard against saturation cannot convert a constant twice.
		alone = name in INT8_WEIGHTS and self.plan.target.integer_kernels
		return make() if alone else self._once(key, make)

	def _as_it_stands(self, value: ir.Value) -> ir.Value:
		return self.current[value][0] if value in self.current else value

	def _as_in_source(self, value: ir.Value) -> ir.Value:
		name = self.native[value]
		return self._convert(value, name, FORMATS[name].dtype)

	def _read(self, value: ir.Value, name: str, reader: ir.Node) -> ir.Value:
		dtype = self.writer.storage(name)
		if value not in self.constants:
			return self._convert(value, name, dtype)
		if name == self.native[value] and dtype == value.dtype:
			return value
		limit = FORMATS[name].max
		if name in HALVES:
			peaks = constant_peaks(self.plan.model).get(reader.name or "", ())
			peak = max((p.size for p in peaks if p.constant == self.names[value]), default=0)
			limit = clamp_limit(name, peak, reader.op_type)
		if self.writer.stores_tables_once and (table := self._table_behind(value)):
			make = partial(self._transposed, value, self._read(table, name, reader))
			return self._once((value, name), make)
		make = partial(self._converted_constant, value, name, dtype, limit)
		return self._once((value, name, limit), make, local=False)

	def _table_behind(self, value: ir.Value) -> ir.Value | None:
		"""The look-up table of which this constant is the transpose, as in a tied output layer."""
		node = value.producer()
		source = node.inputs[0] if node and node.op_type == "Transpose" else None
		return source if source in self.tables else None

	def _transposed(self, value: ir.Value, table: ir.Value) -> ir.Value:
		node = value.producer()
		assert node is not None
		attributes: dict[str, Any] = dict(node.attributes)
		result = self.editor.node("Transpose", [table], f"{self.names[value]}/turned", **attributes)
		result.shape = value.shape
		return result

	def _convert(self, source: ir.Value, name: str, dtype: ir.DataType) -> ir.Value:
		value, held = self.current.get(source, (source, self.native[source]))

		def make() -> ir.Value:
			result = value
			if result.dtype != dtype:
				result = self.editor.cast(result, dtype, f"{self.names[source]}/to_{name}")
			return self.writer.rounded(result, name) if dtype == FLOAT and name != held else result

		return self._once((source, name, dtype), make)

	def _converted_constant(self, value: ir.Value, name: str, dtype: ir.DataType, limit: float) -> ir.Value:
		read = self.constants[value].read
		tensor = self._tensor(value, dtype, lambda: convert(read(), name, dtype, limit))
		result = self.editor.constant(tensor, f"{self.names[value]}/{name}")
		self.heirs.setdefault(value, result)
		return result

	def _tensor(self, value: ir.Value, dtype: ir.DataType, compute: Callable[[], np.ndarray]) -> ir.TensorProtocol:
		shape = self.constants[value].shape
		if prod(shape) <= _SMALL:
			return ir.Tensor(compute(), dtype)
		return lazy_tensor(compute, dtype, shape)

	def _quantized_weight(self, node: str, value: ir.Value) -> ir.Value:
		rounding, name = self.plan.rounding(node), self.plan.formats[node]
		layer, factors = rounding.layer, rounding.factors
		smoothed = None if factors is None else (layer.groups, factors.tobytes())
		how = name, rounding.within, layer.output_axis, smoothed, rounding.fit and layer.site
		read, make = self.constants[value].read, partial(self._tensor, value)
		result = self._shared((value, how), partial(self.writer.weight, rounding, read, make), name)
		self.heirs.setdefault(value, result)
		return result

	def _corrected_bias(self, node: str, weight: ir.Value, bias: ir.Value, within: str) -> ir.Value:
		rounding, calibration = self.plan.rounding(node), self.plan.calibration
		assert calibration is not None
		key, dtype = self.plan.rounding_key(node), self.writer.storage(within)
		if key not in calibration.derived:
			means = calibration.histograms[rounding.layer.site].means
			calibration.derived[key] = rounding.mean_error(self.constants[weight].read(), means)
		corrected = self.constants[bias].read().astype(np.float32) + calibration.derived[key]
		tensor = ir.Tensor(convert(corrected, within, dtype, FORMATS[within].max), dtype)
		result = self.editor.constant(tensor, f"{self.names[bias]}/corrected")
		self.heirs.setdefault(bias, result)
		return result

	def _quantized_input(self, node: ir.Node, source: ir.Value, pair: Pair) -> ir.Value:
		name, rest = str(node.name), pair.within

		def make() -> ir.Value:
			value = self._read(source, rest, node)
			if (factors := self.plan.factors(pair)) is not None:
				shaped, label = self.plan.survey.layers[name].along(factors), self.names[source]
				by = self.writer.number(shaped, rest, f"{label}/smoothing")
				product = self.editor.node("Mul", [value, by], f"{label}/smoothed")
				product.shape = value.shape
				value = self.writer.rounded(product, rest)
			return self.writer.quantized(value, pair.format, self.plan.step(pair), rest)

		return self._shared((source, pair), make, pair.format)

	def _drop_unused_constants(self) -> None:
		"""Remove the weights that only converted copies are read of. A copy inherits the name."""
		for value in reversed(self.constants):
			graph, maker = value.graph, value.producer()
			if graph is None or value.uses() or value.is_graph_output():
				continue
			if maker is not None:
				graph.remove(maker, safe=True)
			else:
				del graph.initializers[self.names.get(value, value.name or "")]
			if graph is self.graph and value in self.heirs:
				self.heirs[value].name = value.name
