"""AWQ and GPTQ."""

import numpy as np
import pytest

import workbench as wb
from tests.graphs import model_from_text
from tests.precision.helpers import conv_net, error, exact, normal, oracle, plan_of, simulate
from workbench.errors import VariantError
from workbench.precision.fitting import fitter

TEXT = """g (float[N,128] x) => (float[N,64] y) {
    left = MatMul(x, w)
    right = Gemm<transB=1>(x, v)
    both = Add(left, right)
    y = MatMul(both, u)
}"""
WEIGHTS = {"w": normal(128, 64, seed=1), "v": normal(64, 128, seed=2), "u": normal(64, 64, seed=3)}


def inputs(seed, rows=512):
	"""Channels that go together, a few of them far larger than the rest."""
	sizes = np.where(np.arange(128) % 40 == 7, 30, 1)
	shared = normal(rows, 16, seed=seed) @ normal(16, 128, seed=99) / 4
	return {"x": ((shared + 0.3 * normal(rows, 128, seed=seed + 1)) * sizes).astype("f")}


@pytest.fixture(scope="module")
def model():
	return wb.load(model_from_text(TEXT, **WEIGHTS))


def held_out_error(plan, run=simulate):
	return error(run(plan, inputs(50)), exact(plan, inputs(50)))


@pytest.mark.parametrize(
	("precision", "weights", "share"),
	[("int4", "awq", 0.8), ("int4", "gptq", 0.5), ("w8", "gptq", 0.5), ("nvfp4", "gptq", 0.9)],
)
def test_a_recipe_errs_less_on_new_inputs_and_its_file_agrees(model, precision, weights, share):
	plain, fitted = (plan_of(model, precision, inputs(0), rest="fp32", weights=how) for how in (None, weights))
	assert held_out_error(fitted) < share * held_out_error(plain)
	assert held_out_error(fitted, oracle) == pytest.approx(held_out_error(fitted), rel=1e-2)
	assert fitted.summary.endswith(f"weights by {weights.upper()}")


def test_gptq_gives_the_codes_of_solving_for_the_other_columns_after_each_one(model):
	plan = plan_of(model, "int4", inputs(0), rest="fp32", weights="gptq")
	rounding, x = plan.rounding("right"), inputs(0)["x"].astype(float)
	steps = np.repeat(rounding.fit.scales.steps, 64, 1)
	moments = x.T @ x
	order = list(np.argsort(-np.diag(moments)))
	moments += 0.01 * np.diag(moments).mean() * np.eye(128)
	w, codes = WEIGHTS["v"].astype(float), np.zeros((64, 128))
	while order:
		at = order.pop(0)
		codes[:, at] = np.clip(np.rint(w[:, at] / steps[:, at]), -8, 7)
		lost = w[:, at] - codes[:, at] * steps[:, at]
		w[:, order] += np.outer(lost, np.linalg.solve(moments[np.ix_(order, order)], moments[order, at]))
	ours = rounding.codes(WEIGHTS["v"], rounding.fit.scales).astype(float)
	# A tie that float32 breaks the other way changes the rest of its row.
	assert (ours == codes).all(1).mean() > 0.9


def test_awq_shrinks_the_large_channels_whatever_is_kept(model):
	whole, partly = (plan_of(model, "int4", inputs(0), weights="awq", keep=keep) for keep in ((), ["right"]))
	factors = whole.smoothing("left")
	assert sorted(np.argsort(factors)[:4]) == [7, 47, 87, 127] and factors.max() <= 1
	np.testing.assert_array_equal(whole.smoothing("right"), factors)
	np.testing.assert_array_equal(partly.smoothing("left"), factors)


def test_a_fit_is_the_same_in_many_passes_and_is_cached_by_its_samples(model, monkeypatch):
	def fitted(seed):
		stages = []
		variant = wb.Variant("sim", "int4", weights="gptq")
		with wb.build(model, variant, calibration=inputs(seed), progress=lambda *s: stages.append(s)) as e:
			shares = [share for stage, share in stages if "GPTQ" in stage]
			return e.run(inputs(50))["y"], shares

	first, shares = fitted(10)
	assert len(shares) > 2 and shares == sorted(shares) and shares[-1] < 1
	again, shares = fitted(10)
	assert np.array_equal(again, first) and not shares
	assert not np.array_equal(fitted(20)[0], first)
	wb.clear_cache()
	passes, gather = [], fitter._gather
	monkeypatch.setattr(fitter, "_MOMENT_BYTES", 1)
	monkeypatch.setattr(fitter, "_gather", lambda *given: passes.append(1) or gather(*given))
	assert np.array_equal(fitted(10)[0], first) and len(passes) == 2


@pytest.mark.parametrize("weights", ["awq", "gptq"])
@pytest.mark.parametrize("x", [np.zeros((4, 128), "f"), normal(1, 128)], ids=["zeros", "one row"])
def test_poor_samples_still_give_usable_weights(model, weights, x):
	assert held_out_error(plan_of(model, "int4", {"x": x}, weights=weights)) < 0.4


@pytest.mark.parametrize("precision", ["int4", "int8"])
def test_awq_does_not_sacrifice_channels_that_were_silent(model, precision):
	seen, new = normal(256, 128), {"x": normal(256, 128, seed=1)}
	seen[:, :16] = 0
	plans = (plan_of(model, precision, {"x": seen}, weights=how) for how in (None, "awq"))
	plain, fitted = (error(simulate(plan, new), exact(plan, new)) for plan in plans)
	assert fitted < 1.2 * plain


def test_a_fit_follows_the_block_and_the_smoothing(model):
	for block in (32, 128):
		plan = plan_of(model, "int4", inputs(0), weights="gptq", block=block)
		assert plan.rounding("right").fit.scales.steps.shape == (64, 128 // block)
	for smooth in (0.3, 0.8):
		options = {"smooth": smooth, "rest": "fp32"}
		plain, fitted = (plan_of(model, "int8", inputs(0), weights=how, **options) for how in (None, "gptq"))
		np.testing.assert_array_equal(fitted.smoothing("left"), plain.smoothing("left"))
		x, w = inputs(50)["x"], WEIGHTS["w"]
		rounded = (one.rounding("left") for one in (plain, fitted))
		lost = [error(x * r.factors @ r.values(w, r.scales(w)), x @ w) for r in rounded]
		assert lost[1] < 0.45 * lost[0]


def test_four_bits_end_a_blocks_range_short_of_its_peak_where_that_errs_less(model):
	plan = plan_of(model, "int4", inputs(0), rest="fp32", weights="gptq")
	shares = plan.rounding("y").fit.scales.steps[0] * 7 / np.abs(WEIGHTS["u"]).max(0)
	assert shares.max() < 1.001 and 0.6 < shares.mean() < 0.95


def test_a_shared_weight_is_fitted_to_each_of_its_inputs():
	text = "g (float[N,64] x) => (float[N,64] y) { a = MatMul(x, u)\n y = MatMul(a, u) }"
	plan = plan_of(
		model_from_text(text, u=WEIGHTS["u"]),
		"int4",
		{"x": normal(256, 64)},
		weights="gptq",
		rest="fp32",
	)
	first, second = (r.values(WEIGHTS["u"], r.fit.scales) for r in map(plan.rounding, "ay"))
	assert error(simulate(plan, {"x": np.eye(64, dtype="f")}), first @ second) < 1e-5


@pytest.mark.parametrize("precision", ["int4", "nvfp4"])
def test_tuning_tries_awq_in_place_of_a_smoothing(model, precision):
	variant, stages = wb.Variant("sim", precision, smooth=0.5), []
	study = wb.compare(model, variant, data=inputs(0, 128), progress=False)
	study.tune(variant.name, max_error=0.01, progress=lambda stage, _: stages.append(stage))
	assert "trying weights=awq" in stages


def test_tuning_can_give_up_the_only_fitted_layer(model):
	variant = wb.Variant("sim", "fp16", keep={"node:left": "int4"}, weights="gptq", block=32)
	study = wb.compare(model, variant, data=inputs(0), progress=False)
	tuned = study.tune(variant.name, max_error=0.002, progress=False)
	assert (tuned.weights, tuned.block) == (None, None)


def test_convolutions_are_said_to_be_rounded_plainly():
	model, feeds = conv_net()
	plan = plan_of(model, "int8", feeds, weights="gptq")
	assert list(plan.fitted_layers) == ["y"]
	assert "Rounded plainly: 'stem'" in " ".join(plan.notes)


def test_a_recipe_is_judged_on_samples_that_it_was_not_fitted_to(model):
	variant = "sim:int4+gptq"
	study = wb.compare(model, variant, data=inputs(0, 128), progress=False)
	assert "32 of the 128 samples calibrate" in " ".join(study.record.notes)
	with pytest.raises(VariantError, match="calibration="):
		wb.build(model, variant)


def test_tuning_fits_the_weights_before_it_gives_a_layer_up(model):
	study = wb.compare(model, "sim:int4", data=inputs(0), progress=False)
	limit = 0.6 * study.table().rel_error["sim:int4"]
	tuned = study.tune("sim:int4", max_error=limit, progress=False)
	assert (tuned.weights, tuned.keep) == ("gptq", ())
	assert study.table().rel_error[tuned.name] < limit


@pytest.mark.parametrize("variant", ["nvfp4", "mxfp8", "w8", "int8-dynamic", {"weights": "awq"}])
def test_blame_finds_the_one_layer_that_is_quantized(model, variant):
	precision, options = (variant, {}) if isinstance(variant, str) else ("int4", variant)
	chosen = wb.Variant("sim", precision, rest="fp32", keep=["left", "y"], **options)
	study = wb.compare(model, chosen, data=inputs(0, 64), progress=False)
	blamed = study.blame(chosen.name, progress=False)
	assert list(blamed.node) == ["right"]
	assert blamed.effect.iloc[0] == pytest.approx(study.table().rel_error[chosen.name], rel=0.2)
	layers = study.layers(chosen.name, progress=False)
	assert layers.error.iloc[-1] == pytest.approx(study.table().rel_error[chosen.name], rel=0.2)
