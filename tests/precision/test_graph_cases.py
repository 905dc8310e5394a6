"""Kinds of graph that trip converters up."""

import numpy as np
import onnx
import onnx.parser
import pytest
from onnxruntime import quantization

from tests.graphs import mlp, model_from_text
from tests.precision.helpers import (
	conv_net,
	error,
	exact,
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
from workbench.precision import lower_simulated

LOW = ["fp16", "bf16", "int8"]


def assert_lowers_faithfully(plan, feeds, tolerance=0.03):
	reference = exact(plan, feeds)
	for values in (simulate(plan, feeds), oracle(plan, feeds)):
		assert (values.dtype, values.shape) == (reference.dtype, reference.shape)
		assert error(values, reference) < tolerance


def test_a_decomposed_layer_norm_gives_zeros_in_fp16_until_its_variance_is_kept():
	text = """g (float[N,64] x) => (float[N,64] y) {
        mean = ReduceMean<axes=[-1]>(x)
        centred = Sub(x, mean)
        square = Pow(centred, two)
        variance = ReduceMean<axes=[-1]>(square)
        padded = Add(variance, tiny)
        deviation = Sqrt(padded)
        y = Div(centred, deviation)
    }"""
	model = model_from_text(text, 13, two=np.float32(2), tiny=np.float32(1e-12))
	plan, feeds = plan_of(model, "fp16"), {"x": normal(4, 64, deviation=300)}
	assert not simulate(plan, feeds).any()
	assert not oracle(plan, feeds).any()
	assert "'tiny' of 'padded' is 1e-12, which fp16 rounds to zero" in plan.notes[0]
	kept = plan.with_formats(dict.fromkeys(["square", "variance", "padded", "deviation"], "fp32"))
	assert_lowers_faithfully(kept, feeds, 1e-3)


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
@pytest.mark.parametrize(
	"masking",
	[
		"off = Sub(one, mask)\n bias = Mul(off, lowest)\n masked = Add(x, bias)",
		"on = Cast<to=9>(mask)\n masked = Where(on, x, lowest)",
		"""off = Sub(one, mask)\n bias = Mul(off, lowest)\n sum = Add(x, bias)
           masked = Max(sum, lowest)""",
		"""size = Shape(x)\n on = Cast<to=9>(mask)
           fill = ConstantOfShape<value=float[1] {-3.4e38}>(size)\n masked = Where(on, x, fill)""",
	],
)
def test_a_row_of_padding_under_a_huge_mask_constant_stays_finite(precision, masking):
	text = f"g (float[N,4] x, float[N,4] mask) => (float[N,4] y) {{ {masking}\n y = Softmax(masked) }}"
	model = model_from_text(text, one=np.float32(1), lowest=np.float32(-3.4e38))
	feeds = {"x": normal(2, 4), "mask": np.array([[1, 1, 0, 0], [0, 0, 0, 0]], "f")}
	plan = plan_of(model, precision)
	assert_lowers_faithfully(plan, feeds)
	assert np.isfinite(simulate(plan, {**feeds, "x": feeds["x"] - 500})).all()
	assert "clamped" in plan.notes[0]


def test_the_bound_of_a_clip_is_clamped_to_the_very_end_of_the_range():
	text = "g (float[2] x) => (float[2] y) { y = Clip(x, low, high) }"
	plan = plan_of(model_from_text(text, low=np.float32(0), high=np.float32(3e38)), "fp16")
	assert simulate(plan, {"x": np.array([-1, 60000], "f")}).tolist() == [0, 60000]


def test_an_infinity_that_a_later_node_discards_does_no_harm():
	text = """g (float[3] x) => (float[3] y) {
        log = Log(x)
        positive = Greater(x, zero)
        y = Where(positive, log, zero)
    }"""
	plan = plan_of(model_from_text(text, zero=np.float32(0)), "fp16")
	assert_lowers_faithfully(plan, {"x": np.array([0, 2, 3], "f")}, 1e-3)


@pytest.mark.parametrize("precision", LOW)
def test_resize_scales_and_shape_arithmetic_stay_exact(precision):
	text = """g (float[1,1,1,W] x, float[4] half) => (float[1,1,1,V] y) {
        scales = Mul(half, two)
        wide = Resize(x, , scales)
        size = Shape(wide)
        float_size = Cast<to=1>(size)
        scaled = Mul(float_size, third)
        sizes = Cast<to=7>(scaled)
        resized = Resize(wide, , , sizes)
        y = Add(resized, two)
    }"""
	model = model_from_text(text, two=np.float32(2), third=np.array([1, 1, 1, 3], "f"))
	feeds = {"x": normal(1, 1, 1, 4099), "half": np.array([0.5, 0.5, 0.5, 1.5], "f")}
	plan = plan_of(model, precision, [feeds])
	assert simulate(plan, feeds).shape == (1, 1, 1, 4099 * 9)
	assert not {"scales", "float_size", "scaled"} & plan.formats.keys()
	assert node(typed(plan), "wide").input[2] == "scales"


def test_indices_that_pass_through_floats_stay_exact():
	text = """g (int64[N] ids) => (float[N] y) {
        real = Cast<to=1>(ids)
        halved = Mul(real, half)
        rows = Cast<to=7>(halved)
        y = Gather(table, rows)
    }"""
	plan = plan_of(model_from_text(text, half=np.float32(0.5), table=normal(4000)), "bf16")
	assert_lowers_faithfully(plan, {"ids": np.arange(7000, 7020)}, 0.01)


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
def test_casts_and_constant_nodes_take_the_format_of_their_readers(precision):
	text = """g (int32[N,4] x) => (float[N,4] y) {
        real = Cast<to=1>(x)
        again = Cast<to=1>(real)
        third = Constant<value_float=0.3333>()
        row = Constant<value=float[4] {1.1, 2.2, 3.3, 4.4}>()
        size = Shape(x)
        zeros = ConstantOfShape(size)
        scaled = Mul(again, third)
        y = Sum(scaled, row, zeros)
    }"""
	plan = plan_of(model_from_text(text), precision)
	assert_lowers_faithfully(plan, {"x": np.arange(8, dtype="i").reshape(2, 4)})
	proto = typed(plan)
	assert operators(proto)["Cast"] == 2  # one of the model's two, and one back to fp32
	assert all(array.itemsize == 2 for array in weights(proto).values())


CONTROL_FLOW = {
	"If": """y = If(flag) <
        then_branch = a () => (float[2,4] p) { p = MatMul(outer, w) },
        else_branch = b () => (float[2,4] q) { q = Neg(outer) }>""",
	"Loop": """y = Loop(count, flag, x) <body = a (int64 i, bool go, float[2,4] state)
        => (bool on, float[2,4] next) {
            on = Identity(go)\n turned = MatMul(state, w)\n next = Add(turned, outer) }>""",
	"Scan": """last, y = Scan(start, x) <num_scan_inputs = 1, body = a (float[4] state, float[4] r)
        => (float[4] next, float[4] seen) {
            turned = MatMul(state, w)\n next = Add(turned, r)
            top = ReduceMax<keepdims=0>(outer)\n seen = Mul(next, top) }>""",
}


@pytest.mark.parametrize("precision", LOW)
@pytest.mark.parametrize("kind", CONTROL_FLOW)
def test_subgraphs_that_read_outer_tensors_are_converted_too(kind, precision):
	text = f"""g (float[2,4] x) => (float[2,4] y) {{ outer = MatMul(x, w)\n {CONTROL_FLOW[kind]} }}"""
	constants = {"flag": np.array(True), "count": np.int64(3), "start": normal(4, seed=3)}
	feeds = {"x": normal(2, 4, seed=1)}
	model = model_from_text(text, 17, w=normal(4, 4, deviation=0.5), **constants)
	plan = plan_of(model, precision, [feeds])
	assert_lowers_faithfully(plan, feeds)
	inner = [n for n, facts in plan.survey.nodes.items() if facts.nested]
	assert {plan.formats[name] for name in inner} == {plan.rest}
	assert any(kind in note for note in plan.notes)


def test_a_local_function_is_converted_like_any_other_nodes():
	model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["": 17, "local": 1]>
        g (float[1] x) => (float[1] y) { y = local.Length(x) }
        <domain: "local", opset_import: ["": 17]>
        Length (a) => (b) { square = Mul(a, a)\n b = Sqrt(square) }""")
	assert simulate(plan_of(model, "fp16"), {"x": np.array([300], "f")}) == np.inf


@pytest.mark.parametrize("precision", LOW)
def test_an_operator_from_another_domain_stays_fp32_and_what_follows_it_converts(precision):
	text = """g (float[N,4] x) => (float[N,4] y) {
        a = Neg(x)\n b = com.microsoft.Gelu(a)\n c = MatMul(b, w)\n d = Neg(c)\n y = Add(d, a) }"""
	model = model_from_text(text, w=normal(4, 4, seed=1))
	model.opset_import.add(domain="com.microsoft", version=1)
	feeds = {"x": normal(16, 4)}
	plan = plan_of(model, precision, feeds)
	assert plan.formats == {"a": plan.rest, "c": precision, "d": plan.rest, "y": plan.rest}
	assert 0 < error(simulate(plan, feeds), exact(plan, feeds)) < 0.03
	assert "Gelu" in plan.notes[0]
	typed(plan)


@pytest.mark.parametrize("precision", [*LOW, "fp8", "int4"])
def test_an_opset_9_model_with_weights_as_inputs_and_clashing_names_converts(precision):
	model, feeds = conv_net(opset=9)
	model.ir_version = 3
	for tensor in model.graph.initializer:
		model.graph.input.append(onnx.helper.make_tensor_value_info(tensor.name, 1, tensor.dims))
	for position, entry in enumerate(model.graph.node):
		entry.name = "twice" if position % 2 else ""
	plan = plan_of(model, precision, feeds)
	assert [value.name for value in typed(plan).graph.input] == ["x"]
	assert_lowers_faithfully(plan, feeds, 0.2)


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_a_file_already_in_fp16_is_compared_as_it_is(precision):
	first_plan, feeds = plan_of(mlp(), "fp16", keep=["Relu"]), {"x": normal(8, 16)}
	exported = typed(first_plan)
	plan = plan_of(exported, precision)
	assert operators(typed(plan)) == operators(exported)
	assert plan.formats["active"] == "fp32"
	assert "as in the file" in plan.summary
	np.testing.assert_array_equal(simulate(plan, feeds), simulate(first_plan, feeds))


def test_keep_repairs_a_file_that_is_already_in_fp16():
	text = "g (float16[1] x) => (float16[1] y) { square = Mul(x, x)\n y = Sqrt(square) }"
	model, feeds = load_model(model_from_text(text)), {"x": np.array([300], "e")}
	assert simulate(plan_of(model, "fp16"), feeds) == np.inf
	for repaired in (plan_of(model, "fp16", keep=["*"]), plan_of(model, "bf16")):
		np.testing.assert_array_equal(simulate(repaired, feeds), feeds["x"], strict=True)
		np.testing.assert_array_equal(oracle(repaired, feeds), feeds["x"], strict=True)


@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
def test_a_file_that_another_tool_quantized_is_compared_as_it_is(form, precision, tmp_path):
	model, feeds = conv_net()
	onnx.save(model, tmp_path / "fp32.onnx")
	batches = iter([feeds])
	reader = type("Reader", (), {"get_next": lambda self: next(batches, None)})()
	quantization.quantize_static(
		tmp_path / "fp32.onnx",
		tmp_path / "int8.onnx",
		reader,
		quant_format=quantization.QuantFormat[form],
		activation_type=quantization.QuantType.QUInt8,
	)
	plan = plan_of(tmp_path / "int8.onnx", precision, feeds)
	assert plan.summary.startswith("int8 as in the file")
	assert operators(typed(plan)) == operators(onnx.load(tmp_path / "int8.onnx"))
	np.testing.assert_array_equal(simulate(plan, feeds), exact(plan, feeds))


def test_the_integer_sums_of_a_dynamically_quantized_file_do_not_pass_through_fp16(tmp_path):
	text = "g (float[N,256] x) => (float[N,4] y) { z = MatMul(x, w)\n y = Sqrt(z) }"
	source = model_from_text(text, w=np.abs(normal(256, 4)))
	quantization.quantize_dynamic(source, tmp_path / "int8.onnx")
	plan = plan_of(tmp_path / "int8.onnx", "fp16")
	assert plan.formats == {"y": "fp16"}
	assert_lowers_faithfully(plan, {"x": np.abs(normal(2, 256))}, 1e-3)


def test_a_depthwise_layer_with_uneven_channels_suffers_in_int8_and_smoothing_cures_it():
	text = "g (float[N,8,6,6] x) => (float[N,8,4,4] y) { y = Conv<group=8>(x, w) }"
	ranges = np.geomspace(1, 1000, 8, dtype="f").reshape(8, 1, 1)
	model = model_from_text(text, w=normal(8, 1, 3, 3) / ranges[:, None])
	feeds = {"x": normal(16, 8, 6, 6) * ranges}
	plain, smoothed = (plan_of(model, "int8", feeds, smooth=smooth) for smooth in (None, 0.5))
	assert error(simulate(plain, feeds), exact(plain, feeds)) > 0.2
	assert_lowers_faithfully(smoothed, feeds)


@pytest.mark.parametrize("precision", LOW)
def test_integer_boolean_scalar_and_empty_tensors_keep_their_types(precision):
	text = """g (uint8[N,4] image, bool flag, float gain, float[0,4] none)
        => (int64[N,2] order, bool[N,4] bright, int64[2,M] hits, float[N,2] top) {
        real = Cast<to=1>(image)
        scaled = Mul(real, gain)
        joined = Concat<axis=0>(scaled, none)
        top, order = TopK(joined, two)
        large = Greater(joined, gain)
        bright = And(large, flag)
        hits = NonZero(joined)
    }"""
	feeds = {
		"image": np.array([[0, 9, 4, 1]], "B"),
		"flag": np.array(True),
		"gain": np.array(2, "f"),
		"none": np.zeros((0, 4), "f"),
	}
	model = load_model(model_from_text(text, two=np.array([2])))
	plan = plan_of(model, precision, [feeds])
	typed(plan)
	outputs = open_graph(lower_simulated(model, plan))(feeds)
	for name, expected in open_graph(model.graph())(feeds).items():
		np.testing.assert_array_equal(outputs[name], expected, strict=True)
