"""Each rewrite changes the graph as it says, and `onnx.reference` finds the same values."""

import numpy as np
import onnx
import onnx.reference
import pytest
import torch

import workbench as wb
from tests.graphs import model_from_text
from tests.precision.helpers import (
	checked,
	error,
	exact,
	maker,
	node,
	normal,
	operators,
	oracle,
	plan_of,
	simulate,
	typed,
	weights,
)
from workbench.precision import Target


def run(proto, feeds):
	return onnx.reference.ReferenceEvaluator(proto).run(None, feeds)[0]


def convolution(channels, kernel, attributes, bias=True):
	text = f"""g (float[N,{channels},H,W] x) => (float[N,4,A,B] y) {{
        y = Conv<{attributes}>(x, w{", b" * bias})
    }}"""
	return model_from_text(text, 13, w=normal(4, channels, *kernel, seed=1), b=normal(4, seed=2))


@pytest.mark.parametrize("seed", range(30))
def test_a_convolution_over_blocks_of_pixels_gives_pytorchs_values(seed):
	rng = np.random.default_rng(seed)
	channels, steps, bias = int(rng.integers(1, 8)), rng.integers(2, 5, 2), seed % 3 > 0
	is_patch = seed % 2 == 0
	kernel = steps if is_patch else steps + rng.integers(1, 5, 2)
	pads = rng.integers(0, 3, 4) * (seed % 5 > 1)
	model = convolution(channels, kernel, f"strides={steps.tolist()}, pads={pads.tolist()}", bias)
	proto = typed(plan_of(model, "fp32"))
	assert node(proto, "y").op_type == ("MatMul" if is_patch else "Conv")
	assert not node(proto, "y").attribute
	w, b = (torch.from_numpy(weights(model)[name].copy()) for name in "wb")
	for _ in range(2):
		x = normal(2, channels, *rng.integers(9, 20, 2))
		padded = torch.nn.functional.pad(torch.from_numpy(x), pads[[1, 3, 0, 2]].tolist())
		expected = torch.conv2d(padded, w, b if bias else None, steps.tolist())
		np.testing.assert_allclose(run(proto, {"x": x}), expected, atol=1e-4)


@pytest.mark.parametrize(
	("channels", "attributes"),
	[
		(3, "strides=[1,1]"),
		(8, "strides=[2,2]"),
		(3, "strides=[4,4]"),
		(3, "strides=[2,2], dilations=[2,2]"),
		(3, 'strides=[2,2], auto_pad="SAME_UPPER"'),
	],
)
def test_other_convolutions_stay_as_they_are(channels, attributes):
	proto = typed(plan_of(convolution(channels, (3, 3), attributes), "fp32"))
	assert operators(proto) == {"Conv": 1}


class Attention(torch.nn.Module):
	def forward(self, x):
		return torch.nn.functional.scaled_dot_product_attention(x, x.cos(), x.sin())


def test_exported_attention_turns_its_keys_once_at_any_length():
	model = wb.load(Attention(), normal(2, 3, 5, 8), dynamic={"x": {0: "batch", 2: "length"}})
	assert model.operators["Reshape"] == 2
	plan, feeds = plan_of(model, "fp16"), {"x": normal(4, 3, 7, 8)}
	found = operators(typed(plan))
	assert (found["Transpose"], found["Reshape"], found["Concat"]) == (1, 0, 0)
	assert {one.name for one in typed(plan).graph.node if one.op_type == "Transpose"} <= {
		one.name for one in model.graph().graph
	}
	as_exported = plan_of(model, "fp16", target=Target())
	product = next(one for one in typed(plan).graph.node if one.op_type == "MatMul")
	assert maker(typed(plan), product.input[1]).op_type == "Transpose"
	reference = exact(plan, feeds)
	assert error(oracle(plan, feeds), reference) <= 1.1 * error(oracle(as_exported, feeds), reference)


@pytest.mark.parametrize(("factor", "moves"), [(0.3, True), (200.0, False), (1e-4, False), ([0.3] * 4, False)])
def test_only_one_small_number_moves_from_the_keys_to_the_queries(factor, moves):
	text = """g (float[4,4] x) => (float[4,4] y) {
        queries = Mul(x, a)
        keys = Mul(x, b)
        y = MatMul(queries, keys)
    }"""
	model = model_from_text(text, a=np.float32(0.7), b=np.float32(factor))
	plan, feeds = plan_of(model, "fp32"), {"x": normal(4, 4)}
	assert (node(typed(plan), "y").input[1] == "x") == moves
	assert error(oracle(plan, feeds), exact(plan, feeds)) < 1e-6


def test_reshapes_that_do_more_than_turn_the_keys_stay():
	text = """g (float[2,3,4,5] x) => (float[2,3,5,4] y) {
        flat = Reshape(x, few)
        turned = Transpose<perm=[0,2,1]>(flat)
        y = Reshape(turned, many)
    }"""
	model = model_from_text(text, few=np.array([-1, 12, 5]), many=np.array([2, 3, 5, 4]))
	plan, feeds = plan_of(model, "fp32"), {"x": normal(2, 3, 4, 5)}
	np.testing.assert_array_equal(oracle(plan, feeds), exact(plan, feeds))


GELUS = ["y = Gelu(sum)", "half = Mul(sum, k)\n e = Erf(half)\n y = Mul(sum, e)"]


@pytest.mark.parametrize("activation", [*GELUS, "y = Relu(sum)"])
@pytest.mark.parametrize("tokens", [5, 128, "T"])
def test_a_gelu_is_set_apart_from_a_product_of_ragged_tiles(tokens, activation):
	text = f"""g (float[N,{tokens},16] x) => (float[N,{tokens},16] y) {{
        p = MatMul(x, w)
        sum = Add(b, p)
        {activation}
    }}"""
	model = model_from_text(text, w=normal(16, 16), b=normal(16), k=np.float32(0.7))
	plan, feeds = plan_of(model, "fp16"), {"x": normal(2, 128 if tokens == 128 else 5, 16)}
	assert operators(typed(plan))["Squeeze"] == (tokens == 5 and activation in GELUS)
	plain = plan_of(model, "fp16", target=Target())
	np.testing.assert_array_equal(oracle(plan, feeds), oracle(plain, feeds), strict=True)


def product(call, w):
	text = f"g (float[N,128] x) => (float[N,A] y) {{ y = {call} }}"
	return model_from_text(text, w=w, b=normal(32, seed=3))


CALLS = [
	"MatMul(x, w)",
	"Gemm(x, w, b)",
	"Gemm<alpha=0.5, beta=2.0>(x, w, b)",
	"Gemm<transB=1>(x, w)",
]


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("precision", ["int8", "fp8", "int4"])
def test_quantized_weights_lie_by_row_and_keep_their_values(precision, call):
	w = normal(128, 32, seed=1) * np.geomspace(1e-4, 1, 32, dtype="f")
	model, feeds = product(call, w.T.copy() if "transB" in call else w), {"x": normal(64, 128)}
	plan = plan_of(model, precision, feeds)
	assert [one.shape for one in weights(typed(plan)).values() if one.size > 1000] == [(32, 128)]
	reference, got, simulated = exact(plan, feeds), oracle(plan, feeds), simulate(plan, feeds)
	for columns in (slice(None), slice(8)):  # the smallest channels hide in the whole
		gap = error(got[:, columns], simulated[:, columns])
		assert gap <= 0.3 * error(simulated[:, columns], reference[:, columns]) + 1e-3


def test_an_int8_product_has_one_fp16_scale_and_overflows_no_sooner_than_its_result():
	w = np.ones((128, 32), "f") * np.geomspace(1, 40, 32, dtype="f")
	w[1::2, 1:] *= -1  # only the channel with the smallest weights has a large sum
	feeds = {"x": np.full((4, 128), 400, "f")}
	plan = plan_of(product("MatMul(x, w)", w), "int8", feeds, rest="fp16")
	proto = typed(plan)
	turned = maker(proto, node(proto, "y").input[1])
	scale = weights(proto)[maker(proto, turned.input[0]).input[1]]
	assert (scale.dtype, scale.shape) == (np.float16, ())
	np.testing.assert_allclose(oracle(plan, feeds)[:, 0], 128 * 400, rtol=0.01)


@pytest.mark.parametrize("rest", ["fp16", "bf16"])
@pytest.mark.parametrize("precision", ["int8", "fp8"])
def test_products_of_one_input_never_share_a_scale(precision, rest):
	text = """g (float[N,64] x) => (float[N,64] y) {
        a = MatMul(x, u)
        b = MatMul(x, v)
        c = MatMul(x, w)
        y = Sum(a, b, c)
    }"""
	u, feeds = normal(64, 64, seed=1), {"x": normal(16, 64)}
	plan = plan_of(model_from_text(text, u=u, v=u[::-1], w=-u), precision, feeds, rest=rest)
	proto = typed(plan)
	readers = [maker(proto, maker(proto, node(proto, name).input[1]).input[0]) for name in "abc"]
	assert len({weights(proto)[one.input[1]].item() for one in readers}) == 3
	assert error(oracle(plan, feeds), simulate(plan, feeds)) < 0.01


@pytest.mark.parametrize("precision", ["int8", "fp8"])
@pytest.mark.parametrize(("first", "others", "inputs"), [(0, 0.02, 12_000), (1e-9, 1000, 0.01), (25, 0.05, 30)])
def test_one_odd_channel_spoils_no_other(precision, first, others, inputs):
	w = normal(128, 32, seed=1) * np.array([first, *[others] * 31], "f")
	feeds = {"x": normal(32, 128) * np.float32(inputs)}
	plan = plan_of(product("MatMul(x, w)", w), precision, feeds)
	reference = exact(plan, feeds)
	assert error(oracle(plan, feeds), reference) < 1.05 * error(simulate(plan, feeds), reference)


def test_a_weight_that_two_layers_share_is_stored_once():
	text = "g (float[N,64] x) => (float[N,64] y) { h = MatMul(x, w)\n y = Gemm(h, w) }"
	feeds = {"x": normal(16, 64)}
	plan = plan_of(model_from_text(text, w=normal(64, 64, seed=1, deviation=0.1)), "int8", feeds)
	assert [one.ndim for one in weights(typed(plan)).values()].count(2) == 1
	assert error(oracle(plan, feeds), exact(plan, feeds)) < 0.03


def test_a_models_own_casts_go_where_they_change_nothing():
	text = """g (float[N,4] x) => (float[N,4] y) {
        a = Relu(x)
        wide = Cast<to=1>(a)
        y = Softmax(wide)
    }"""
	proto = typed(plan_of(model_from_text(text), "fp16"))
	assert [one.op_type for one in proto.graph.node] == ["Cast", "Relu", "Softmax", "Cast"]


def test_a_file_that_another_tool_quantized_is_not_rewritten():
	feeds = {"x": normal(64, 128)}
	theirs = typed(plan_of(product("MatMul(x, w)", normal(128, 32)), "int8", feeds, target=Target()))
	plan = plan_of(theirs, "fp32")
	assert typed(plan).graph.node == checked(plan.model.graph()).graph.node
