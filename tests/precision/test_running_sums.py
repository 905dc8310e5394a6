"""fp16 running sums, against sums that are really rounded after every 16 terms."""

import numpy as np
import pytest

import workbench as wb
from tests.graphs import model_from_text
from tests.precision.helpers import (
	error,
	exact,
	maker,
	node,
	normal,
	oracle,
	plan_of,
	simulate,
	typed,
)
from workbench.errors import VariantError


def product(call, w, end="Neg"):
	text = f"g (float[N,{len(w)}] x) => (float[N,A] y) {{ p = {call}\n y = {end}(p) }}"
	return model_from_text(text, w=w, turned=w.T.copy(), b=np.zeros(w.shape[1], "f"))


def halves(*shape, seed):
	return normal(*shape, seed=seed).astype("e").astype("f")


def added_up_in_fp16(x, w):
	total = np.zeros((len(x), w.shape[1]), "e")
	for start in range(0, len(w), 16):
		total = (total + x[:, start : start + 16].astype("d") @ w[start : start + 16]).astype("e")
	return total


@pytest.mark.parametrize("terms", [16, 32, 64, 144, 768, 4096])
@pytest.mark.parametrize("call", ["MatMul(x, w)", "Gemm<transB=1>(x, turned, b)"])
def test_the_simulated_error_is_that_of_a_running_sum(call, terms):
	x, w = halves(128, terms, seed=1), halves(terms, 96, seed=2)
	reference, model = x.astype("d") @ w, product(call, w)
	found = error(-simulate(plan_of(model, "fp16"), {"x": x}), reference)
	assert found == pytest.approx(error(added_up_in_fp16(x, w), reference), rel=0.06)
	wide = error(-simulate(plan_of(model, "fp16", accumulate="fp32"), {"x": x}), reference)
	assert wide == pytest.approx(error(reference.astype("e"), reference), rel=0.02)


@pytest.mark.parametrize(("groups", "on_tensorrt"), [(1, 8.96e-4), (64, 2.1e-4)])
def test_a_convolution_adds_up_its_own_groups_terms(groups, on_tensorrt):
	text = f"g (float[N,64,9,9] x) => (float[N,64,7,7] y) {{ y = Conv<group={groups}>(x, w) }}"
	plan = plan_of(model_from_text(text, w=halves(64, 64 // groups, 3, 3, seed=2)), "fp16")
	feeds = {"x": halves(4, 64, 9, 9, seed=1)}
	assert error(simulate(plan, feeds), exact(plan, feeds)) == pytest.approx(on_tensorrt, rel=0.06)


def test_a_last_product_with_no_bias_is_added_up_in_fp32():
	x, w = halves(64, 1024, seed=1), halves(1024, 32, seed=2)
	model = model_from_text("g (float[N,1024] x) => (float[N,32] y) { y = MatMul(x, w) }", w=w)
	assert error(simulate(plan_of(model, "fp16"), {"x": x}), x.astype("d") @ w) < 2.2e-4


def test_attentions_sums_grow_no_further_past_one_block():
	def found(terms):
		text = f"""g (float[64,{terms}] a, float[{terms},64] b) => (float[64,64] y) {{
            p = MatMul(a, b)
            y = Neg(p)
        }}"""
		plan = plan_of(model_from_text(text), "fp16")
		feeds = {"a": halves(64, terms, seed=1), "b": halves(terms, 64, seed=2)}
		return error(simulate(plan, feeds), exact(plan, feeds))

	assert found(2048) == pytest.approx(found(256), rel=0.1) and found(256) > 1.5 * found(64)


def test_exact_sums_stay_exact_and_an_overflow_stays_infinite():
	x = np.zeros((3, 256), "f")
	x[0, :7], x[1], x[2] = 1, 300, -300
	got = simulate(plan_of(product("MatMul(x, w)", np.ones((256, 1), "f")), "fp16"), {"x": x})
	assert got.ravel().tolist() == [-7, -np.inf, np.inf]


@pytest.mark.parametrize("precision", ["bf16", "tf32", "int8", "fp8"])
def test_other_formats_add_up_in_fp32(precision):
	feeds, model = {"x": normal(8, 512)}, product("MatMul(x, w)", normal(512, 8, seed=1))
	plain, wide = (plan_of(model, precision, feeds, accumulate=sums) for sums in (None, "fp32"))
	np.testing.assert_array_equal(simulate(plain, feeds), simulate(wide, feeds))
	assert (typed(plain), plain.summary) == (typed(wide), wide.summary)


@pytest.mark.parametrize("call", ["MatMul(x, w)", "Gemm(x, w, b)"])
def test_fp32_sums_are_asked_for_with_casts_and_no_bias_is_among_them(call):
	plan = plan_of(product(call, normal(64, 8)), "fp16", accumulate="fp32")
	proto = typed(plan)
	(result,) = node(proto, "p").output
	casts = [maker(proto, name) for name in node(proto, "p").input]
	casts += [one for one in proto.graph.node if result in one.input]
	assert [(one.op_type, one.attribute[0].i) for one in casts] == [("Cast", 1)] * 2 + [("Cast", 10)]
	assert plan.summary == "fp16, sums in fp32"


@pytest.mark.parametrize("half", [False, True], ids=["read by a Relu", "an fp16 output"])
def test_a_wide_sum_is_never_cast_down_and_straight_back(half):
	kind, dtype, other = ("float16", "e", "a") if half else ("float", "f", "z")
	text = f"""g ({kind}[N,16,4,4] x) => ({kind}[N,16,4,4] y, {kind}[N,16,4,4] {other}) {{
        a = Conv(x, w)
        y = Conv(a, w)
        {"" if half else "z = Relu(a)"}
    }}"""
	model = model_from_text(text, w=normal(16, 16, 1, 1).astype(dtype))
	feeds = {"x": normal(2, 16, 4, 4).astype(dtype)}
	plan = plan_of(model, "fp16", accumulate="fp32")
	proto = typed(plan)
	first, second = (one for one in proto.graph.node if one.op_type == "Conv")
	assert second.input[0] == first.output[0]
	assert maker(proto, "a").op_type == "Cast"
	assert error(oracle(plan, feeds), exact(plan, feeds)) < (3e-3 if half else 1e-3)


def test_the_option_is_checked_named_and_saved():
	variant = wb.Variant("trt", "fp16", accumulate="float32")
	assert variant.name == "trt:fp16 (accumulate fp32)"
	assert wb.Variant.from_dict(variant.to_dict()) == variant
	with pytest.raises(VariantError, match="Use 'fp32', or leave it out"):
		wb.Variant("trt", "fp16", accumulate="fp16")
	with pytest.raises(VariantError, match=r"use .*trt"):
		wb.Variant("ort", "fp16", accumulate="fp32")


@pytest.fixture(scope="module")
def long_sums():
	x, w = normal(256, 4096, seed=1), normal(4096, 16, seed=2)
	model = product("MatMul(x, w)", w)
	return wb.compare(model, ["sim:fp16"], data=x, latency=False, progress=False)


def test_blame_names_a_long_sum_and_what_fp32_sums_would_leave(long_sums):
	blame = long_sums.blame("sim:fp16", progress=False)
	assert (blame.node[0], blame.cause[0]) == ("p", "fp16 sums")
	assert "4,096 terms" in blame.explanation[0]
	assert any("accumulate='fp32'" in note and "0.0003" in note for note in blame.attrs["notes"])


def test_tuning_widens_the_sums_before_it_gives_up_fp16(long_sums):
	tuned = long_sums.tune("sim:fp16", max_error=1e-3, progress=False)
	assert (tuned.accumulate, tuned.keep) == ("fp32", ())
	assert long_sums.table().rel_error[tuned.name] < 1e-3 < long_sums.table().rel_error["sim:fp16"]
