"""What a quantized variant chooses when it is not told, how it says so, and how to overrule it."""

import numpy as np
import onnx
import pytest

import workbench as wb
from tests.graphs import model_from_text
from tests.precision.helpers import error, exact, normal, oracle, plan_of, simulate
from workbench.data import to_samples
from workbench.engines import open_graph
from workbench.precision.trials import Trial

X = {"x": normal(32, 64)}


def normed(gain):
	"""A root-mean-square norm squares what the first layer gives."""
	text = """g (float[N,64] x) => (float[N,64] y) {
        big = MatMul(x, w)
        moved = Identity(big)
        square = Mul(moved, moved)
        mean = ReduceMean<axes=[1]>(square)
        root = Sqrt(mean)
        unit = Div(moved, root)
        y = MatMul(unit, v)
    }"""
	return model_from_text(text, 17, w=normal(64, 64, seed=1) * gain, v=normal(64, 64, seed=2))


@pytest.mark.parametrize("precision", ["int8", "fp8", "w8", "mxfp8"])
@pytest.mark.parametrize(
	("gain", "wide"),
	[
		(1, set()),
		(100, {"square", "mean", "root"}),
		(10_000, {"big", "square", "mean", "root", "unit"}),
	],
)
def test_the_nodes_that_would_overflow_fp16_work_in_fp32(precision, gain, wide):
	plan = plan_of(normed(gain), precision, X)
	assert set(plan.widened) == wide and plan.formats["big"] == precision
	for run in (simulate, oracle):
		assert error(run(plan, X), exact(plan, X)) < 0.08
	assert (f"with {len(wide)} nodes in fp32" in plan.summary) == bool(wide)
	assert ("in 'square', and fp16 ends at 65,504" in " ".join(plan.notes)) == bool(wide)


@pytest.mark.parametrize("options", [{"rest": "fp16"}, {"version": 1}])
def test_fp16_overflows_where_it_is_asked_for(options):
	plan = plan_of(normed(100), "w8", X, **options)
	assert error(simulate(plan, X), exact(plan, X)) > 0.5


def test_a_node_that_is_named_takes_its_format_and_an_engine_with_no_samples_says_so():
	assert plan_of(normed(100), "w8", X, keep={"square": "fp16"}).formats["square"] == "fp16"
	assert "not checked for overflow" in " ".join(wb.build(normed(100), "sim:w8").info.notes)
	assert "not checked" not in " ".join(wb.build(normed(1), "sim:w8", calibration=X).info.notes)


@pytest.mark.parametrize(
	("call", "constant", "wide"),
	[
		("Sub(p, c)", 40_000, True),  # within fp16, past its half, and negative
		("Sub(p, c)", 30_000, False),
		("Mul(p, c)", 2e5, True),  # as large as a mask
		("Div(p, c)", 2e5, True),  # the result is small, and the constant too large
		("Min(p, c)", 2e5, False),
	],
)
def test_large_results_and_large_constants_are_both_guarded(call, constant, wide):
	text = f"g (float[N,64] x) => (float[N,64] y) {{ p = MatMul(x, w)\n y = {call} }}"
	plan = plan_of(model_from_text(text, w=normal(64, 64), c=np.float32(constant)), "w8", X)
	assert set(plan.widened) == ({"y"} if wide else set())
	assert error(simulate(plan, X), exact(plan, X)) < 0.02


def test_the_last_sample_counts_too():
	x = normal(200, 64)
	x[-1] *= 100
	assert "square" in plan_of(normed(1), "w8", {"x": x}).widened


def test_weights_alone_are_quantized_in_a_model_that_onnx_runtime_cannot_run():
	text = "g (float[N,64] x) => (float[N,64] y) { p = my.Plugin(x)\n y = MatMul(p, w) }"
	model = model_from_text(text, w=normal(64, 64))
	model.opset_import.add(domain="my", version=1)
	plan = plan_of(model, "int4", X)
	assert plan.formats["y"] == "int4" and "not checked for overflow" in " ".join(plan.notes)


def test_a_masks_huge_constant_is_not_taken_for_an_overflow():
	text = """g (float[N,64] x) => (float[N,64] y) {
        scores = MatMul(x, w)
        hidden = Less(x, zero)
        mask = Where(hidden, lowest, zero)
        masked = Add(scores, mask)
        y = Softmax(masked)
    }"""
	numbers = {"zero": np.float32(0), "lowest": np.finfo("f").min}
	assert not plan_of(model_from_text(text, w=normal(64, 64), **numbers), "int8", X).widened


def test_a_row_is_not_reused_for_samples_that_overflow_elsewhere():
	def effective(calibration):
		study = wb.compare(normed(1), "sim:w8", data=X, calibration=calibration, progress=False)
		return study.table().effective["sim:w8"]

	assert "fp32" not in effective(X["x"]) and "3 nodes in fp32" in effective(X["x"] * 100)


def language(tokens=40, scores=40):
	text = f"""g (int64[N,T] ids) => (float[N,T,{scores}] logits) {{
        embedded = Gather(table, ids)
        inner = MatMul(embedded, w)
        head = MatMul(inner, v)
        logits = Add(head, bias)
    }}"""
	weights = {"table": normal(tokens, 64), "w": normal(64, 64), "v": normal(64, scores)}
	return model_from_text(text, bias=normal(scores), **weights), {"ids": np.eye(4, 6, dtype=int)}


def test_a_language_models_head_is_spared_unless_it_is_named():
	model, feeds = language()
	plan = plan_of(model, "int4", feeds)
	assert (plan.formats["inner"], plan.formats["head"]) == ("int4", "fp16")
	assert "pass keep={'node:head': 'int4'}" in " ".join(plan.notes)
	for options in ({"keep": {"node:head": "int4"}}, {"version": 1}):
		overruled = plan_of(model, "int4", feeds, **options)
		assert overruled.formats["head"] == "int4" and "head" not in " ".join(overruled.notes)


@pytest.mark.parametrize(("tokens", "scores"), [(40, 30), (2, 2)])
def test_a_classifier_is_no_language_models_head(tokens, scores):
	model, feeds = language(tokens, scores)
	assert plan_of(model, "int4", feeds).formats["head"] == "int4"


def with_outliers(size):
	"""Two channels of the input are `size` times the others, and their weights so much smaller."""
	sizes = np.where(np.arange(64) % 32 == 3, size, 1).astype("f")
	text = "g (float[N,64] x) => (float[N,64] y) { y = MatMul(x, w) }"
	model = model_from_text(text, w=normal(64, 64, seed=1) / sizes[:, None])
	return model, {"x": normal(256, 64) * sizes}, {"x": normal(256, 64, seed=5) * sizes}


@pytest.mark.parametrize(("precision", "size"), [("int8", 50), ("fp8", 3e5)])
def test_an_input_is_smoothed_where_that_helps(precision, size):
	model, seen, new = with_outliers(size)
	auto, off, old = (
		plan_of(model, precision, seen, rest="fp32", **options) for options in ({}, {"smooth": False}, {"version": 1})
	)
	assert error(simulate(auto, new), exact(auto, new)) < 0.3 * error(simulate(off, new), exact(off, new))
	assert "1 of the 1 layers are smoothed" in " ".join(auto.notes)
	assert off.smoothing("y") is None and old.smoothing("y") is None


@pytest.mark.parametrize(("precision", "size"), [("int8", 1), ("fp8", 50)])
def test_an_input_is_left_alone_where_smoothing_gains_nothing(precision, size):
	model, seen, _ = with_outliers(size)
	assert plan_of(model, precision, seen).smoothing("y") is None


def test_a_few_samples_are_not_trusted_to_show_each_channels_range():
	model, seen, _ = with_outliers(50)
	assert plan_of(model, "int8", {"x": seen["x"][:32]}).smoothing("y") is None


@pytest.mark.parametrize("seed", range(6))
def test_channels_that_seldom_fire_are_not_smoothed_into_clipping(seed):
	text = "g (float[N,256] x) => (float[N,64] y) { r = Relu(x)\n y = MatMul(r, w) }"
	model = model_from_text(text, w=normal(256, 64, seed=seed))
	seen, new = ({"x": normal(n, 256, seed=seed + n) - np.linspace(0, 3.5, 256, dtype="f")} for n in (128, 2048))
	auto, off = (plan_of(model, "int8", seen, smooth=smooth) for smooth in (None, False))
	found = [error(simulate(plan, new), exact(plan, new)) for plan in (auto, off)]
	assert found[0] < 1.1 * found[1]


def test_an_option_that_changes_nothing_says_so():
	assert "'smooth' applies to int8" in " ".join(plan_of(normed(1), "mxfp8", X, smooth=0.5).notes)
	assert "'smooth'" not in " ".join(plan_of(normed(1), "fp8", X, smooth=0.5).notes)


def test_a_shared_weight_is_not_smoothed_unasked():
	text = "g (float[N,64] x) => (float[N,64] y) { a = MatMul(x, w)\n y = MatMul(a, w) }"
	model, seen, _ = with_outliers(50)
	(w,) = map(onnx.numpy_helper.to_array, model.graph.initializer)
	assert plan_of(model_from_text(text, w=w), "int8", seen).smoothing("a") is None


def test_a_trial_ignores_a_shift_of_all_of_a_tokens_scores():
	model, feeds = language()
	model = wb.load(model)
	batch, run = next(to_samples(model, feeds).batches()), open_graph(model.graph())
	errors = [
		Trial(model, batch, open_graph, by_chances).error(lambda x: {"logits": run(x)["logits"] + 9})
		for by_chances in (True, False)
	]
	assert errors[0] < 1e-4 < 0.05 < errors[1]


def test_smoothing_that_helps_a_layer_and_not_the_output_is_dropped():
	text = """g (float[N,64] x, float[N,64] z) => (float[N,64] y) {
        faint = MatMul(x, w)
        loud = MatMul(z, v)
        y = Add(faint, loud)
    }"""
	sizes = np.where(np.arange(64) == 3, 50, 1).astype("f")
	feeds = {"x": normal(256, 64) * sizes, "z": normal(256, 64, seed=1)}
	for gain, helps in ((1, True), (1e-4, False)):
		w = normal(64, 64, seed=2) / sizes[:, None] * gain
		plan = plan_of(model_from_text(text, w=w, v=normal(64, 64, seed=3)), "int8", feeds)
		assert bool(plan.strength("faint")) == helps


def test_a_variant_keeps_the_defaults_of_the_release_that_saved_it():
	today = wb.Variant("ort", "int8")
	assert today.to_dict()["version"] == 2 and wb.Variant.from_dict(today.to_dict()) == today
	old = wb.Variant.from_dict({"backend": "ort", "precision": "int8", "name": "ort:int8"})
	assert old.version == 1 and not old.recipe.may_be_asymmetric
	assert wb.Variant.from_dict(old.replace(keep=["a"]).to_dict()).version == 1
	assert wb.Variant("torch", "int8", smooth=False).name == "torch:int8"
	assert wb.Variant("sim", "int8", smooth=False).name == "sim:int8"
	unquantized = {"backend": "sim", "precision": "fp16", "name": "sim:fp16"}
	assert wb.Variant.from_dict(unquantized).to_dict() == unquantized


def test_a_row_from_an_earlier_release_can_be_asked_for_again():
	old = wb.Variant("sim", "w8", version=1, name="sim:w8")
	study = wb.compare(normed(100), old, data=X, progress=False)
	del study.record.rows["sim:w8"].variant["version"]  # as that release saved it
	assert study.add(["sim:w8", "sim:int4"], progress=False).table().rel_error["sim:w8"] > 0.5
