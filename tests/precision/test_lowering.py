import tracemalloc

import ml_dtypes
import numpy as np
import onnx
import onnx_ir as ir
import pytest

from tests.graphs import mlp, model_from_text, root_of_square
from tests.precision.helpers import (
	conv_net,
	error,
	exact,
	maker,
	matmul_net,
	node,
	normal,
	operators,
	oracle,
	plan_of,
	simulate,
	typed,
	weights,
)
from workbench.engines import open_graph
from workbench.models import load_model
from workbench.precision import FORMATS, Target, lower_simulated, lower_typed


def test_simulated_fp16_overflows_a_square_at_300_as_the_exported_graph_does():
	plan, feeds = plan_of(root_of_square(), "fp16"), {"x": np.array([[0.1, 3, 255, 300]], "f")}
	simulated = simulate(plan, feeds)
	assert np.isfinite(simulated[0, :3]).all()
	assert simulated[0, 3] == np.inf
	np.testing.assert_array_equal(simulated, oracle(plan, feeds))


def test_simulated_bf16_has_the_range_and_rounds_after_each_node():
	x = np.array([[0.1, 3, 255, 301]], "f")
	low = x.astype(ml_dtypes.bfloat16)
	simulated = simulate(plan_of(root_of_square(), "bf16"), {"x": x})
	np.testing.assert_array_equal(simulated, np.sqrt(low * low).astype("f"))


@pytest.mark.parametrize("net", [conv_net, matmul_net])
@pytest.mark.parametrize(
	("precision", "typical"),
	[("fp16", 5e-4), ("bf16", 4e-3), ("int8", 0.015), ("fp8", 0.05), ("int4", 0.13)],
)
def test_each_precision_costs_about_what_its_bits_suggest_in_both_lowerings(net, precision, typical):
	model, feeds = net()
	plan = plan_of(model, precision, feeds)
	reference = exact(plan, feeds)
	for values in (simulate(plan, feeds), oracle(plan, feeds)):
		assert values.dtype == np.float32
		assert typical / 3 < error(values, reference) < typical * 3


@pytest.mark.parametrize("net", [conv_net, matmul_net])
@pytest.mark.parametrize("precision", ["int8", "fp8", "int4"])
@pytest.mark.parametrize("smooth", [None, 0.5])
def test_with_the_rest_in_fp32_the_simulation_is_the_exported_graph(net, precision, smooth):
	model, feeds = net()
	plan = plan_of(model, precision, feeds, rest="fp32", smooth=smooth)
	simulated = simulate(plan, feeds)
	# A value on the edge between two codes can fall either way.
	assert error(simulated, oracle(plan, feeds)) < error(simulated, exact(plan, feeds)) / 10


def test_tf32_rounds_only_what_a_product_multiplies_and_keeps_the_range_of_fp32():
	w, b, x = normal(8, 8), normal(8, seed=1), normal(4, 8, seed=2) * np.float32(1e6)
	text = "g (float[N,8] x) => (float[N,8] y) { y = Gemm(x, w, b) }"
	plan = plan_of(model_from_text(text, w=w, b=b), "tf32")
	expected = FORMATS["tf32"].round(x).astype(float) @ FORMATS["tf32"].round(w) + b
	assert error(simulate(plan, {"x": x}), expected) < 1e-6
	assert operators(typed(plan)) == {"Gemm": 1}


def test_kept_nodes_have_fp32_weights_and_no_cast_between_them():
	source = mlp()
	proto = typed(plan_of(source, "fp16", keep=["Gemm", "Relu"]))
	assert list(node(proto, "hidden").input) == ["x", "w1", "b1"]
	assert list(node(proto, "active").input) == ["hidden"]
	np.testing.assert_array_equal(weights(proto)["w1"], weights(source)["w1"], strict=True)
	assert weights(proto)["w2"].dtype == np.float16


def test_a_reshape_between_two_kept_nodes_does_not_round():
	text = """g (float[N,4] x) => (float[4,N] y) {
        square = Mul(x, x)
        moved = Transpose(square)
        root = Sqrt(moved)
        y = Neg(root)
    }"""
	plan = plan_of(model_from_text(text), "fp16", keep=["Mul", "Sqrt"])
	assert (simulate(plan, {"x": np.full((1, 4), 300, "f")}) == -300).all()
	assert operators(typed(plan))["Cast"] == 2


def test_a_weight_that_a_kept_and_a_converted_node_share_serves_both():
	text = "g (float[N,4] x) => (float[N,4] y) { a = MatMul(x, w)\n y = MatMul(a, w) }"
	proto = typed(plan_of(model_from_text(text, w=normal(4, 4)), "fp16", keep=["node:a"]))
	read = [weights(proto)[node(proto, name).input[1]].dtype for name in ("a", "y")]
	assert read == [np.float32, np.float16]


@pytest.mark.parametrize("lower", [lower_typed, lower_simulated])
@pytest.mark.parametrize("precision", ["fp16", "bf16", "int8"])
def test_nodes_values_inputs_and_outputs_keep_their_names_and_the_ends_their_types(lower, precision):
	model, feeds = conv_net(opset=11)
	plan = plan_of(model, precision, feeds)
	source, graph = plan.model.graph().graph, lower(plan.model, plan).graph
	assert {n.name: n.op_type for n in source}.items() <= {n.name: n.op_type for n in graph}.items()
	assert {n.outputs[0].name for n in source} <= {n.outputs[0].name for n in graph}
	assert len({n.name for n in graph}) == len(graph)
	for ours, theirs in zip([*graph.inputs, *graph.outputs], [*source.inputs, *source.outputs]):  # noqa: B905
		assert (ours.name, ours.dtype, ours.shape) == (theirs.name, theirs.dtype, theirs.shape)


def test_a_source_value_in_the_simulation_is_the_rounded_one():
	plan, x = plan_of(root_of_square(), "fp16"), normal(3, 4)
	graph = lower_simulated(plan.model, plan)
	graph.graph.outputs.append(ir.convenience.create_value_mapping(graph.graph)["square"])
	np.testing.assert_array_equal(open_graph(graph)({"x": x})["square"], x.astype("e") ** 2)


@pytest.mark.parametrize(
	("net", "precision", "opset"),
	[
		(conv_net, "fp16", 17),
		(conv_net, "bf16", 22),
		(matmul_net, "bf16", 17),
		(matmul_net, "int8", 19),
		(matmul_net, "int4", 21),
	],
)
def test_the_opset_rises_only_as_far_as_the_plan_needs(net, precision, opset):
	model, feeds = net(opset=17)
	assert typed(plan_of(model, precision, feeds)).opset_import[0].version == opset


def test_quantized_weights_are_symmetric_per_channel_and_biases_stay_float():
	model, feeds = conv_net()
	proto = typed(plan_of(model, "int8", feeds))
	stored, convolution = weights(proto), node(proto, "inner")
	codes, scales, zeros = (stored[name] for name in maker(proto, convolution.input[1]).input)
	assert (codes.dtype, scales.shape, zeros.any()) == (np.int8, (64,), False)
	assert (np.abs(codes).max((1, 2, 3)) == 127).all()
	steps = scales.astype("f").reshape(-1, 1, 1, 1)
	assert (np.abs(codes * steps - weights(model)["w1"]) <= steps * 0.5001).all()
	assert stored[convolution.input[2]].dtype == scales.dtype == np.float32


def test_a_convolution_does_not_round_what_a_kept_layer_reads():
	model, feeds = conv_net()
	plan = plan_of(model, "int8", feeds, rest="fp32", keep=["node:branch"])
	assert maker(typed(plan), "inner").op_type == "Conv"
	assert "'inner'" in plan.notes[-1]


def test_a_residual_sum_reads_its_skip_quantized_and_its_convolution_directly():
	model, feeds = conv_net()
	proto = typed(plan_of(model, "int8", feeds))
	branch, skip = node(proto, "sum").input
	assert maker(proto, branch).op_type == "Conv"
	assert maker(proto, skip).op_type == "DequantizeLinear"
	assert skip == node(proto, "inner").input[0]
	assert list(node(proto, "active").input) == ["inner"]
	assert list(node(proto, "block").input) == ["sum"]
	assert maker(proto, maker(proto, skip).input[0]).input[0] == "skip"
	kept = typed(plan_of(model, "int8", feeds, keep=["node:branch"]))
	assert maker(kept, node(kept, "sum").input[1]).op_type != "DequantizeLinear"


def test_lowering_converts_no_weight_until_it_is_read():
	text = "g (float[N,2048] x) => (float[N,2048] y) { y = MatMul(x, w) }"
	plan = plan_of(load_model(model_from_text(text, w=normal(2048, 2048))), "fp16", target=Target())
	tracemalloc.start()
	graph = lower_simulated(plan.model, plan)
	peak = tracemalloc.get_traced_memory()[1]
	tracemalloc.stop()
	assert peak < plan.model.size_bytes / 4
	stored = onnx.numpy_helper.to_array(ir.to_proto(graph).graph.initializer[0])
	np.testing.assert_array_equal(stored, normal(2048, 2048).astype("e"))
