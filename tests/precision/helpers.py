"""Plans, graphs and oracles that the precision tests share."""

from collections import Counter

import numpy as np
import onnx
import onnx.reference
import onnx_ir as ir

from tests.graphs import model_from_text
from workbench.data import to_samples
from workbench.engines import BACKENDS, Variant, open_graph
from workbench.models import Model, load_model
from workbench.precision import lower_simulated, lower_typed, make_plan, prepare_plan


def plan_of(source, precision, feeds=None, target=None, **options):
	"""For the simulation's target, unless another is given."""
	model = source if isinstance(source, Model) else load_model(source)
	variant = Variant("sim", precision, **options)
	recipe, target = variant.recipe, target or BACKENDS["sim"].target(variant)
	if feeds is None:
		return make_plan(model, recipe, None, target)
	return prepare_plan(model, recipe, to_samples(model, feeds), open_graph, target)


def checked(graph):
	proto = ir.to_proto(graph)
	onnx.checker.check_model(proto, full_check=True)
	return proto


def typed(plan):
	return checked(lower_typed(plan.model, plan))


def first(outputs):
	return next(iter(outputs.values()))


def exact(plan, feeds):
	return first(open_graph(plan.model.graph())(feeds))


def simulate(plan, feeds):
	graph = lower_simulated(plan.model, plan)
	checked(graph)
	return first(open_graph(graph)(feeds))


def oracle(plan, feeds):
	"""The typed graph, in ONNX's reference implementation."""
	with np.errstate(all="ignore"):
		return onnx.reference.ReferenceEvaluator(typed(plan)).run(None, feeds)[0]


def error(values, reference):
	values, reference = np.asarray(values, float), np.asarray(reference, float)
	return np.linalg.norm(values - reference) / np.linalg.norm(reference)


def operators(proto):
	return Counter(node.op_type for node in proto.graph.node)


def maker(proto, value):
	return next((node for node in proto.graph.node if value in node.output), None)


def node(proto, name):
	return next(node for node in proto.graph.node if node.name == name)


def weights(proto):
	return {t.name: onnx.numpy_helper.to_array(t) for t in proto.graph.initializer}


def normal(*shape, seed=0, deviation=1.0):
	return np.random.default_rng(seed).normal(0, deviation, shape).astype("f")


def conv_net(opset=17, classes=16):
	"""A stem, a residual block and a classifier, with feeds for it."""
	model = model_from_text(
		f"""g (float[N,16,8,8] x) => (float[N,{classes}] y) {{
            stem = Conv<pads=[1,1,1,1]>(x, w0, b0)
            skip = Relu(stem)
            inner = Conv<pads=[1,1,1,1]>(skip, w1, b0)
            active = Relu(inner)
            branch = Conv<pads=[1,1,1,1]>(active, w2, b0)
            sum = Add(branch, skip)
            block = Relu(sum)
            pooled = GlobalAveragePool(block)
            flat = Flatten(pooled)
            y = Gemm<transB=1>(flat, w3, b1)
        }}""",
		opset,
		w0=normal(64, 16, 3, 3, seed=1, deviation=0.1),
		w1=normal(64, 64, 3, 3, seed=2, deviation=0.05),
		w2=normal(64, 64, 3, 3, seed=3, deviation=0.05),
		w3=normal(classes, 64, seed=4, deviation=0.1),
		b0=normal(64, seed=5, deviation=0.1),
		b1=normal(classes, seed=6, deviation=0.1),
	)
	return model, {"x": normal(4, 16, 8, 8)}


def matmul_net(opset=17):
	"""Self-attention and a feed-forward block, with feeds for it."""
	model = model_from_text(
		"""g (float[N,16,64] x) => (float[N,16,64] y) {
            query = MatMul(x, wq)
            key = MatMul(x, wk)
            keys = Transpose<perm=[0,2,1]>(key)
            scores = MatMul(query, keys)
            shares = Softmax<axis=-1>(scores)
            mixed = MatMul(shares, x)
            sum = Add(mixed, x)
            normed = LayerNormalization(sum, gain)
            wu = Transpose(wu_t)
            up = MatMul(normed, wu)
            active = Relu(up)
            y = MatMul(active, wd)
        }""",
		opset,
		wq=normal(64, 64, seed=1, deviation=0.05),
		wk=normal(64, 64, seed=2, deviation=0.05),
		wu_t=normal(128, 64, seed=3, deviation=0.1),
		wd=normal(128, 64, seed=4, deviation=0.1),
		gain=1 + normal(64, seed=5, deviation=0.1),
	)
	return model, {"x": normal(4, 16, 64)}
