import numpy as np
import pytest

from tests.graphs import mlp, model_from_text
from tests.precision.helpers import error, exact, normal, oracle, plan_of, simulate
from workbench.data import to_samples
from workbench.engines import open_graph
from workbench.models import load_model
from workbench.precision import FORMATS, Recipe, calibrate, make_plan
from workbench.precision.ranges import Histogram

INT8 = FORMATS["int8"]


#: With scales that are exact, and are the range over 127.
PLAIN = {"rest": "fp32", "smooth": False}


def dense(w):
	text = f"g (float[N,{len(w)}] x) => (float[N,{w.shape[1]}] y) {{ y = MatMul(x, w) }}"
	return load_model(model_from_text(text, w=w))


def limit_of(x, calibrator):
	plan = plan_of(dense(np.eye(x.shape[1], dtype="f")), "int8", {"x": x}, calibrator=calibrator, **PLAIN)
	return plan.scale("x") * 127


@pytest.fixture(scope="module")
def heavy_tails():
	return np.random.default_rng(0).laplace(size=(2000, 128)).astype("f")


def test_max_clips_nothing(heavy_tails):
	assert limit_of(heavy_tails, "max") == pytest.approx(np.abs(heavy_tails).max(), rel=1e-6)


@pytest.mark.parametrize(("calibrator", "share"), [("percentile", 99.99), ("percentile:99", 99)])
def test_percentile_agrees_with_numpy(heavy_tails, calibrator, share):
	expected = np.percentile(np.abs(heavy_tails), share)
	assert limit_of(heavy_tails, calibrator) == pytest.approx(expected, rel=0.07)


def test_mse_is_as_good_as_trying_every_limit(heavy_tails):
	def loss(limit):
		return error(INT8.round(heavy_tails, limit / 127), heavy_tails)

	best = min(map(loss, np.linspace(4, np.abs(heavy_tails).max(), 40)))
	assert loss(limit_of(heavy_tails, "mse")) < 1.02 * best


def test_mse_lets_a_channel_clip_if_no_weight_reads_it():
	w, x = normal(8, 8), normal(256, 8, seed=1)
	w[0], x[:, 0] = 0, 100
	assert plan_of(dense(w), "int8", {"x": x}, calibrator="mse").scale("x") * 127 < 6


def test_the_statistics_do_not_depend_on_how_the_samples_are_batched():
	values = normal(60, 5, 7) * np.geomspace(1e-3, 1e3, 60, dtype="f")[:, None, None]
	whole, streamed = Histogram.empty(5), Histogram.empty(5)
	whole.add(values)
	for batch in np.array_split(values, 7):
		streamed.add(batch)
	np.testing.assert_array_equal(streamed.counts, whole.counts)
	np.testing.assert_array_equal(streamed.peaks, np.abs(values).max((0, 2)))
	np.testing.assert_allclose(streamed.means, values.mean((0, 2), dtype=float))


def test_padding_is_left_out():
	text = """g (int64[N,T] input_ids, int64[N,T] attention_mask) => (float[N,T,8] y) {
        embedded = Gather(table, input_ids)
        y = MatMul(embedded, w)
    }"""
	table = normal(10, 8)
	table[0] = 1000
	ids = np.array([[1, 2, 3, 0, 0], [4, 5, 6, 7, 0], [8, 9, 0, 0, 0]])
	feeds = {"input_ids": ids, "attention_mask": (ids > 0).astype(np.int64)}
	plan = plan_of(
		model_from_text(text, table=table, w=normal(8, 8)),
		"int8",
		feeds,
		calibrator="max",
		**PLAIN,
	)
	assert plan.scale("embedded") * 127 == pytest.approx(np.abs(table[1:]).max(), rel=1e-6)


@pytest.mark.parametrize("precision", ["int8", "fp8"])
@pytest.mark.parametrize("smooth", [None, 0.5])
def test_dead_inputs_and_weights_still_get_usable_scales(precision, smooth):
	w = normal(8, 8)
	w[:, 0] = w[1] = 0
	plan = plan_of(dense(w), precision, {"x": np.zeros((4, 8), "f")}, smooth=smooth)
	assert plan.scale("x") > 0
	assert np.isfinite(oracle(plan, {"x": normal(4, 8)})).all()


def test_an_infinity_in_an_activation_does_not_set_its_range():
	text = "g (float[N,2] x) => (float[N,2] y) { log = Log(x)\n y = MatMul(log, w) }"
	feeds = {"x": np.array([[0, np.e**2]], "f")}
	plan = plan_of(model_from_text(text, w=normal(2, 2)), "int8", feeds, calibrator="max", **PLAIN)
	assert plan.scale("log") * 127 == pytest.approx(2, rel=1e-6)


@pytest.mark.parametrize("outliers_matter", [True, False])
def test_the_default_clips_outliers_only_if_the_output_does_not_need_them(outliers_matter):
	ending = "Identity" if outliers_matter else "Tanh"
	text = f"g (float[N,8,64] x) => (float[N,8,64] y) {{ z = MatMul(x, w)\n y = {ending}(z) }}"
	x = normal(64, 8, 64)
	x[0, 0, 0] = 400
	plan = plan_of(model_from_text(text, w=np.eye(64, dtype="f")), "int8", {"x": x})
	assert (plan.scale("x") * 127 > 100) == outliers_matter


@pytest.mark.parametrize(
	("layer", "shape", "weight"),
	[
		("Gemm(x, w, b)", (64,), (64, 8)),
		("Gemm<transB=1>(x, w, b)", (64,), (8, 64)),
		("Conv<group=2>(x, w, b)", (16, 5, 5), (8, 8, 3, 3)),
	],
)
@pytest.mark.parametrize("smooth", [None, 0.5])
def test_the_default_takes_the_mean_error_of_the_weights_out_of_the_bias(layer, shape, weight, smooth):
	sizes, unknown = ",".join(map(str, shape)), ",".join("?" * len(shape))
	text = f"g (float[N,{sizes}] x) => (float[N,{unknown}] y) {{ y = {layer} }}"
	model = load_model(model_from_text(text, w=normal(*weight), b=normal(8)))
	feeds = {"x": 5 + normal(512, *shape)}

	def drift(calibrator):
		plan = plan_of(model, "int8", feeds, calibrator=calibrator, smooth=smooth)
		return np.linalg.norm((simulate(plan, feeds) - exact(plan, feeds)).mean(0))

	assert drift(None) < drift("mse") / 5


@pytest.mark.parametrize(
	("layer", "shape", "axis", "weight"),
	[
		("MatMul(x, w)", (6, 8), 2, (8, 4)),
		("Gemm<transB=1>(x, w)", (8,), 1, (4, 8)),
		("Conv(x, w)", (8, 5), 1, (4, 8, 3)),
		("ConvTranspose(x, w)", (8, 5, 5), 1, (8, 4, 3, 3)),
	],
)
def test_smoothing_rescues_a_layer_from_one_huge_channel(layer, shape, axis, weight):
	x, w = normal(64, *shape), normal(*weight, seed=1)
	np.moveaxis(x, axis, 0)[3] *= 300
	np.moveaxis(w, weight.index(8), 0)[3] /= 300
	sizes, unknown = ",".join(map(str, shape)), ",".join("?" * len(shape))
	text = f"g (float[N,{sizes}] x) => (float[N,{unknown}] y) {{ y = {layer} }}"
	model, feeds = load_model(model_from_text(text, w=w)), {"x": x}
	plain, smoothed = (plan_of(model, "int8", feeds, smooth=strength) for strength in (False, True))
	assert error(simulate(plain, feeds), exact(plain, feeds)) > 0.2
	assert error(simulate(smoothed, feeds), exact(plain, feeds)) < 0.03


def test_one_calibration_is_read_back_from_the_disk_and_serves_any_options():
	model, x = load_model(mlp(seed=7)), normal(40, 16)
	samples, stages = to_samples(model, x), []
	first = calibrate(model, Recipe("int8"), samples, open_graph, lambda *step: stages.append(step))
	assert ("calibrating", 1.0) in stages

	def must_not_run(graph):
		raise AssertionError("the statistics were measured again")

	other = Recipe("fp8", keep=["Gemm"], rest="fp32", calibrator="percentile", smooth=0.3)
	again = calibrate(model, other, samples, must_not_run)
	scales = [make_plan(model, other, found).scale("active") for found in (first, again)]
	assert scales[0] == scales[1] > 0
