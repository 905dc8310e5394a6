"""Each quantized format, against implementations that share no code with ours."""

import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from onnx.reference import ReferenceEvaluator

import workbench as wb
from tests.graphs import model_from_text
from tests.precision.helpers import (
	error,
	exact,
	normal,
	operators,
	oracle,
	plan_of,
	simulate,
	typed,
)
from tests.runtimes import needs_recent_ort
from workbench.data import to_samples
from workbench.engines import machine, parse_variant, plan_for, why_unavailable
from workbench.engines.onnx_target import IntegerKernels
from workbench.engines.session import session_options
from workbench.errors import VariantError
from workbench.precision import FORMATS, SCHEMES
from workbench.precision.schemes.scheme import Step

F = np.float32
E4M3, E2M1 = ml_dtypes.float8_e4m3fn, ml_dtypes.float4_e2m1fn


def through(values, dtype, largest):
	return np.clip(values, -largest, largest).astype(dtype).astype(F)


def by_peak(rows, largest, size, rounded):
	blocks = rows.reshape(-1, size)
	step = np.abs(blocks).max(1, keepdims=True) / F(largest)
	return (rounded(blocks / step) * step).reshape(rows.shape)


def nvfp4(rows, top):
	overall, blocks = F(float(top) / (6 * 448)), rows.reshape(-1, 16)
	wanted = np.abs(blocks).max(1, keepdims=True) / F(6) / overall
	step = through(np.maximum(wanted, 2**-9), E4M3, 448) * overall
	return (through(blocks / step, E2M1, 6) * step).reshape(rows.shape)


def mxfp8(rows):
	torch = pytest.importorskip("torch")
	from torchao.prototype.mx_formats.config import ScaleCalculationMode
	from torchao.prototype.mx_formats.mx_tensor import to_mx

	rows = torch.from_numpy(rows.copy())
	scales, codes = to_mx(rows, torch.float8_e4m3fn, 32, ScaleCalculationMode.RCEIL)
	return (codes.float().reshape(-1, 32) * scales.float().reshape(-1, 1)).reshape(rows.shape).numpy()


def dynamic(x):
	text = """g (float[N,M] x) => (float[N,M] y) {
        q, s, z = DynamicQuantizeLinear(x)
        y = DequantizeLinear(q, s, z)
    }"""
	return ReferenceEvaluator(model_from_text(text, 21)).run(None, {"x": x})[0]


#: Of a weight with a row for each output.
WEIGHTS = {
	"int8": lambda w: by_peak(w, 127, w.shape[1], np.rint),
	"w8": lambda w: by_peak(w, 127, w.shape[1], np.rint),
	"int8-dynamic": lambda w: by_peak(w, 127, w.shape[1], np.rint),
	"fp8": lambda w: by_peak(w, 448, w.shape[1], lambda v: through(v, E4M3, 448)),
	"int4": lambda w: by_peak(w, 7, 64, np.rint),
	"nvfp4": lambda w: nvfp4(w, np.abs(w).max()),
	"mxfp8": mxfp8,
}
INPUTS = {
	"int8": lambda x: by_peak(x, 127, x.size, np.rint),
	"fp8": lambda x: by_peak(x, 448, x.size, lambda v: through(v, E4M3, 448)),
	"int8-dynamic": dynamic,
	"nvfp4": lambda x: nvfp4(x, 4 * np.abs(x).max()),
	"mxfp8": mxfp8,
}


def uneven(seed, rows=24):
	"""Sizes that span some decades, between blocks and within them."""
	rng = np.random.default_rng(seed)
	sizes = np.repeat(10 ** rng.uniform(-3, 1, (rows, 8)), 16, 1) * 10 ** rng.uniform(-2, 2)
	return (rng.standard_t(3, (rows, 128)) * sizes).astype(F)


def product(w, by_row=False):
	call = "Gemm<transB=1>(x, w)" if by_row else "MatMul(x, w)"
	text = f"g (float[N,128] x) => (float[N,{len(w)}] y) {{ y = {call} }}"
	return model_from_text(text, w=w if by_row else w.T.copy())


def plain_plan(model, name, x, **options):
	options = {"rest": "fp32", "calibrator": "max", "smooth": False, **options}
	return plan_of(model, name, {"x": x}, **options)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("name", SCHEMES)
def test_weights_round_bit_for_bit_as_another_implementation_has_it(name, seed):
	w = uneven(seed)
	plan = plain_plan(product(w, by_row=seed % 2), name, normal(4, 128))
	proto = typed(plan)
	stored = w if seed % 2 else w.T
	rounding = plan.rounding("y")
	simulated = rounding.values(stored, rounding.scales(stored))
	np.testing.assert_array_equal(simulated if seed % 2 else simulated.T, WEIGHTS[name](w))
	if name != "int8-dynamic":  # whose product reads the codes themselves
		(layer,) = (one for one in proto.graph.node if one.op_type in ("Gemm", "MatMul"))
		(in_file,) = ReferenceEvaluator(proto).run([layer.input[1]], {"x": normal(4, 128)})
		np.testing.assert_array_equal(in_file, simulated)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("name", INPUTS)
def test_inputs_round_bit_for_bit_in_numpy_in_the_simulation_and_in_the_file(name, seed):
	# With this weight, each format's own rounding of it is exact.
	x, size = uneven(seed), F({"nvfp4": 6 * 448}.get(name, FORMATS[name].max))
	plan = plain_plan(product(np.eye(128, dtype=F) * size), name, x)
	expected = INPUTS[name](x)
	step = plan.step(plan.placement.inputs["y"]["x"])
	np.testing.assert_array_equal(SCHEMES[name].round_input(x, step), expected)
	np.testing.assert_array_equal(simulate(plan, {"x": x}), expected * size)
	np.testing.assert_allclose(oracle(plan, {"x": x}), expected * size, rtol=3e-7)


@pytest.mark.parametrize(("name", "dtype"), [("fp8", E4M3), ("nvfp4", E2M1)])
def test_a_floating_grid_rounds_as_ml_dtypes_does_at_and_beside_every_tie(name, dtype):
	number = FORMATS[name]
	grid = number.grid(-np.inf, np.inf).astype(F)
	ties = (grid[1:] + grid[:-1]) / 2
	values = np.concatenate([grid, ties, np.nextafter(ties, 999), np.nextafter(ties, -999)])
	assert number.codes(values).tobytes() == values.astype(dtype).tobytes()
	np.testing.assert_array_equal(number.round([1e9, -np.inf, np.nan]), [grid[-1], grid[0], np.nan])


def test_the_simulated_nvfp4_breaks_ties_to_even():
	row = [6, 0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5, -0.25, -0.75, -1.25, -1.75, -2.5, -3.5, -5, 0]
	x = np.tile(np.array(row, F) * 112, (2, 8))  # so that each step is 112
	plan = plain_plan(product(np.eye(128, dtype=F) * 2688), "nvfp4", x)
	np.testing.assert_array_equal(simulate(plan, {"x": x}), through(x / 112, E2M1, 6) * 112 * 2688)


@pytest.mark.parametrize("name", SCHEMES)
def test_zeros_and_an_empty_batch_pass_through(name):
	w = uneven(0)
	w[0] = w[:, :32] = 0
	plan = plain_plan(product(w), name, np.zeros((4, 128), F))
	for run in (simulate, oracle):
		assert not run(plan, {"x": np.zeros((2, 128), F)}).any()
	assert simulate(plan, {"x": np.zeros((0, 128), F)}).shape == (0, 24)


@pytest.mark.parametrize("block", [16, 32, 128])
def test_int4_takes_another_block_size(block):
	w = uneven(1)
	plan = plain_plan(product(w), "int4", normal(4, 128), block=block)
	identity = {"x": np.eye(128, dtype=F)}
	for run in (simulate, oracle):
		np.testing.assert_array_equal(run(plan, identity).T, by_peak(w, 7, block, np.rint))
	assert plan.summary.endswith(f"blocks of {block}")


@pytest.mark.parametrize(
	("precision", "options", "message"),
	[
		("int4", {"block": 48}, "not one of 16, 32, 64, 128, 256"),
		("nvfp4", {"block": 32}, "option of int4"),
		("int4", {"weights": "gtpq"}, "Did you mean 'gptq'"),
		("fp16", {"weights": "awq"}, "quantizes none"),
		("int8", {"weights": "awq", "smooth": 0.5}, "Use one of them"),
		("int8", {"version": 99}, "upgrade"),
	],
)
def test_options_that_cannot_hold_are_refused(precision, options, message):
	with pytest.raises(VariantError, match=message):
		wb.Variant("sim", precision, **options)


def test_a_zero_point_halves_the_step_of_an_input_that_is_never_negative():
	x, model = np.abs(normal(64, 128)), product(np.eye(128, dtype=F) * 127)
	plan = plain_plan(model, "int8", x, target=IntegerKernels(True))
	step = plan.step(plan.placement.inputs["y"]["x"])
	assert step == Step(pytest.approx(x.max() / 255), -128)
	expected = np.rint(x / F(step.scale)) * F(step.scale)
	np.testing.assert_array_equal(SCHEMES["int8"].round_input(x, step), expected)
	np.testing.assert_array_equal(simulate(plan, {"x": x}), expected * 127)
	assert "symmetric=True" in " ".join(plan.notes)
	for variant, zero in [
		("ort:int8", -128),
		(wb.Variant("ort", "int8", symmetric=True), 0),
		(wb.Variant("sim", "int8", rest="fp32"), 0),
	]:
		plan = plan_for(plan.model, parse_variant(variant), to_samples(plan.model, x))
		assert plan.step(plan.placement.inputs["y"]["x"]).zero == zero


@pytest.mark.parametrize(("rows", "nearer_end"), [(16, -1.5), (10_000, -1.02)])
def test_a_range_with_a_zero_point_leaves_more_room_after_fewer_rows(rows, nearer_end):
	x = np.tile(np.linspace(-1, 6, 128, dtype=F), (rows, 1))
	plan = plain_plan(product(np.eye(128, dtype=F)), "int8", x, target=IntegerKernels(True))
	assert plan.scale("x") == pytest.approx((6 - nearer_end) / 255)


def test_layers_and_blame_see_clipping_at_the_nearer_end_of_a_range():
	x, options = normal(64, 128), {"latency": False, "progress": False}
	study = wb.compare(product(normal(24, 128)), "ort:int8", data=x, calibration=abs(x), **options)
	assert study.layers("ort:int8").clipped.iloc[0] == pytest.approx(0.5, abs=0.03)
	assert study.blame("ort:int8").cause[0] == "clipping"


@pytest.mark.parametrize("name", ["w8", "int8-dynamic"])
def test_onnx_runtime_takes_a_weight_that_two_layers_share(name):
	text = "g (float[N,64] x) => (float[N,64] y) { a = MatMul(x, w)\n y = MatMul(a, w) }"
	x, w = normal(4, 64), normal(64, 64, seed=1)
	assert error(wb.build(model_from_text(text, w=w), f"ort:{name}")(x), x @ w @ w) < 0.03


def test_an_integer_convolution_gives_its_small_channels_a_range_of_their_own(tmp_path):
	text = "g (float[N,8,6,6] x) => (float[N,8,6,6] y) { c = Conv(x, w, b)\n y = Neg(c) }"
	sizes = np.array([1, 0.02] * 4, F)
	model = model_from_text(text, w=normal(8, 8, 1, 1) * sizes[:, None, None, None], b=sizes)
	feeds, options = {"x": normal(32, 8, 6, 6, seed=1)}, session_options(optimise=True)
	plan, plain = (plan_of(model, "int8", feeds, IntegerKernels(z), rest="fp32") for z in (1, 0))
	options.optimized_model_filepath = str(tmp_path / "optimised.onnx")
	(y,) = onnxruntime.InferenceSession(typed(plan).SerializeToString(), options).run(None, feeds)
	assert operators(onnx.load(options.optimized_model_filepath))["QLinearConv"] == 1
	small = exact(plan, feeds)[:, 1::2]
	assert error(y[:, 1::2], small) < error(simulate(plain, feeds)[:, 1::2], small) / 5
	assert error(y, simulate(plan, feeds)) < 0.005


def two_layers():
	text = """g (float[N,8,128] x) => (float[A,128] y) {
        a = MatMul(x, w)
        r = Relu(a)
        shape = Constant<value_ints=[-1, 256]>()
        flat = Reshape(r, shape)
        y = Gemm<transB=1>(flat, v, b)
    }"""
	weights = {"w": normal(128, 256), "v": normal(128, 256, seed=1), "b": normal(128)}
	return model_from_text(text, **weights), {"x": normal(4, 8, 128, seed=2)}


@pytest.mark.parametrize(
	("name", "kernel"),
	[("int4", "MatMulNBits"), ("w8", "MatMulNBits"), ("int8-dynamic", "DynamicQuantizeMatMul")],
)
@needs_recent_ort
def test_onnx_runtime_uses_its_own_kernel_for_every_layer(name, kernel, tmp_path):
	model, feeds = two_layers()
	plan = plan_of(model, name, feeds, IntegerKernels(), rest="fp32")
	options = session_options(optimise=True)
	options.optimized_model_filepath = str(tmp_path / "optimised.onnx")
	(y,) = onnxruntime.InferenceSession(typed(plan).SerializeToString(), options).run(None, feeds)
	assert operators(onnx.load(options.optimized_model_filepath))[kernel] == 2
	assert error(y, simulate(plan, feeds)) < 1e-3


def test_tensorrt_builds_the_block_formats_for_blackwell(tmp_path):
	pytest.importorskip("tensorrt_rtx")
	model, feeds = two_layers()
	cases = [(name, rest) for name in ("nvfp4", "mxfp8") for rest in ("fp16", "bf16", "fp32")]
	paths = [tmp_path / f"{name}-{rest}.SM120.onnx" for name, rest in cases]
	for path, (name, rest) in zip(paths, cases, strict=True):
		onnx.save(typed(plan_of(model, name, feeds, rest=rest)), path)
	script = Path(__file__).with_name("build_with_tensorrt.py")
	subprocess.run([sys.executable, script, *paths], check=True)
	for path in paths:
		assert "parsed, built" in path.with_suffix(".txt").read_text(), path.name


def test_a_back_end_or_a_card_that_lacks_a_format_says_so(monkeypatch):
	assert "sim:nvfp4" in why_unavailable("ort:nvfp4")
	assert "ort:int8-dynamic" in why_unavailable("trt:int8-dynamic")
	monkeypatch.setattr(machine, "gpus", lambda: (machine.Gpu("H100", (9, 0)),))
	for variant in ("trt:mxfp8", wb.Variant("trt", "fp16", keep={"op:Gemm": "mxfp8"})):
		assert "no mxfp8 hardware" in why_unavailable(variant)
