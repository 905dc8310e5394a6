import inspect
import math

import numpy as np
import onnx
import pytest
import scipy.stats
from onnx.reference import ReferenceEvaluator

import workbench as wb
from tests.graphs import mlp, model_from_text, root_of_square
from workbench.study import tasks
from workbench.study.workers import WorkerPool


def exact(x):
	return ReferenceEvaluator(mlp()).run(None, {"x": x})[0]


@pytest.fixture(scope="module")
def study(model, x):
	variants = ["ort:fp32", "sim:FP16", "ort:int8", "torch:fp16"]
	return wb.compare(model, variants, data=x, labels=exact(x).argmax(1), batch_sizes=[2, 64], runs=24)


def test_rows_are_named_as_typed_and_one_that_cannot_run_says_why(study):
	table = study.table()
	assert list(table.index) == ["reference", "ort:fp32", "sim:FP16", "ort:int8", "torch:fp16"]
	assert list(table["status"]) == ["ok"] * 4 + ["unavailable"]
	assert "PyTorch" in table.loc["torch:fp16", "note"]
	assert "torch:fp16" in study.verdict


def test_the_errors_are_those_of_the_outputs_against_an_independent_run(study, x):
	expected, got = exact(x), study.outputs("ort:int8")["logits"]
	np.testing.assert_allclose(study.outputs("reference")["logits"], expected, atol=1e-5)
	row = study.table().loc["ort:int8"]
	error = np.linalg.norm(got - expected) / np.linalg.norm(expected)
	assert 1e-3 < row["rel_error"] == pytest.approx(error, rel=1e-3)
	assert row["accuracy"] == row["top1_agreement"] == np.mean(got.argmax(1) == expected.argmax(1))


def test_only_real_engines_are_timed_and_at_every_batch_size(study):
	latency = study.latency().set_index(["variant", "batch"])
	timed = ["reference", "ort:fp32", "ort:int8"]
	assert list(latency.index) == [(name, batch) for name in timed for batch in (2, 64)]
	assert (latency["runs"] == 24).all()
	first, timing = latency.loc[("ort:int8", 2)], study.record.rows["ort:int8"].timing
	interval = scipy.stats.quantile_test(timing.rounds_ms).confidence_interval(0.99)
	assert (first["ci_low_ms"], first["ci_high_ms"]) == tuple(interval)
	assert study.table().loc["ort:int8", "latency_ms"] == first["median_ms"]
	assert first["throughput"] == pytest.approx(2000 / first["median_ms"])
	assert math.isnan(study.table().loc["sim:FP16", "latency_ms"])


def test_the_exported_graph_gives_the_simulated_outputs(study, x, tmp_path):
	path = study.export("sim:FP16", tmp_path / "half.onnx")
	onnx.checker.check_model(path, full_check=True)
	(got,) = ReferenceEvaluator(str(path)).run(None, {"x": x})
	np.testing.assert_allclose(got, study.outputs("sim:FP16")["logits"], atol=5e-3)
	engine = wb.load_engine(study.export("ort:int8", tmp_path / "int8.engine"))
	np.testing.assert_allclose(engine(x), study.outputs("ort:int8")["logits"], atol=1e-6)


def test_assert_close_passes_and_fails_with_the_figures(study):
	study.assert_close("ort:fp32", rtol=1e-4, atol=1e-5)
	with pytest.raises(AssertionError, match=r"'logits' has \d+ of 500 values outside"):
		study.assert_close("ort:int8")
	with pytest.raises(AssertionError, match="did not run"):
		study.assert_close("torch:fp16")


def test_assert_close_checks_the_samples_that_were_too_many_to_keep():
	wide = model_from_text(
		"g (float[N,1] x) => (float[N,1000000] y) { s = Mul(x, x)\n y = Expand(s, size) }",
		size=np.array([1, 1_000_000]),
	)
	x = np.ones((18, 1), np.float32)
	x[-1] = 300
	study = wb.compare(wide, ["sim:fp16"], data=x, latency=False)
	assert len(study.outputs("sim:fp16")["y"]) == tasks.KEPT_OUTPUT_BYTES // 4_000_000
	with pytest.raises(AssertionError, match="1,000,000 of 18,000,000"):
		study.assert_close("sim:fp16")


def test_an_overflow_is_an_infinite_error_and_the_worst_sample():
	x = np.ones((5, 4), np.float32)
	x[3] = 300
	study = wb.compare(root_of_square(), ["sim:fp16", "sim:bf16"], data=x, latency=False)
	assert study.table().loc["sim:fp16", ["rel_error", "nonfinite"]].tolist() == [math.inf, 4]
	assert "sim:fp16 breaks the model" in study.verdict
	assert study.verdict.startswith("sim:bf16 stays close")
	assert study.worst_samples("sim:fp16")["sample"][0] == 3


@pytest.mark.parametrize(
	("count", "variant", "measured"),
	[(128, "sim:int8", 96), (127, "sim:int8", 127), (128, "sim:fp16", 128)],
)
def test_a_quarter_calibrates_only_where_needed_and_affordable(model, count, variant, measured):
	x = np.random.default_rng(1).normal(size=(count, 16)).astype(np.float32)
	study = wb.compare(model, [variant], data=x, latency=False)
	assert len(study.sample_indices) == measured
	got = study.outputs("reference")["logits"]
	np.testing.assert_allclose(got, exact(x[study.sample_indices]), atol=1e-5)
	assert any("calibrate" in note for note in study.notes) == (variant == "sim:int8")


def test_adding_a_calibrated_variant_measures_every_row_on_the_same_samples(model):
	x = np.random.default_rng(1).normal(size=(200, 16)).astype(np.float32)
	stepwise = wb.compare(model, ["sim:fp16"], data=x, latency=False).add("sim:int8")
	at_once = wb.compare(model, ["sim:fp16", "sim:int8"], data=x, latency=False)
	assert len(stepwise.sample_indices) == 150
	assert stepwise.table()["rel_error"].equals(at_once.table()["rel_error"])


def test_with_only_a_model_it_picks_variants_and_data_and_says_so(model):
	study = wb.compare(model, runs=2)
	assert set(study.table()["status"]) == {"ok"}
	assert set(study.table()["data"]) == {"synthetic"}
	assert "synthetic" in study.verdict
	assert "No variants were named" in study.notes[0]


def test_a_repeated_study_runs_nothing_but_new_data_does(model, x, monkeypatch):
	first = wb.compare(model, ["sim:bf16", "ort:int8"], data=x, latency=False)
	monkeypatch.setattr(WorkerPool, "call", lambda *args, **kwargs: pytest.fail("a worker was called"))
	again = wb.compare(model, ["ort:int8", "sim:bf16"], data=x, latency=False)
	assert again.table().sort_index().equals(first.table().sort_index())
	with pytest.raises(pytest.fail.Exception):
		wb.compare(model, ["sim:bf16"], data=x + 1, latency=False)


def test_a_callable_can_be_the_reference_and_a_metric_a_column(model, x):
	study = wb.compare(
		model,
		["ort:fp32"],
		data=x,
		reference=lambda x: 2 * exact(x),
		metrics={"ratio": lambda output, reference: np.median(output / reference)},
		runs=2,
	)
	row = study.table().loc["ort:fp32"]
	assert row[["rel_error", "ratio"]].tolist() == pytest.approx([0.5, 0.5], rel=1e-5)
	assert row["latency_ms"] > 0
	assert math.isnan(row["speedup"])


def test_every_sample_counts_once_with_a_fixed_batch_or_a_narrow_profile(model, x):
	fixed = model_from_text("g (float[4,16] x) => (float[4,16] y) { y = Neg(x) }")
	study = wb.compare(fixed, ["ort:fp32"], data=x, latency=False)
	np.testing.assert_array_equal(study.outputs("ort:fp32")["y"], -x)
	narrow = wb.Profile({"x": ((4, 16), (6, 16), (8, 16))})
	study = wb.compare(model, ["ort:fp32"], data=x, profiles=narrow, runs=2)
	np.testing.assert_allclose(study.outputs("ort:fp32")["logits"], exact(x), atol=1e-5)
	assert set(study.latency()["batch"]) == {6}


def test_batches_of_different_lengths_come_back_sample_by_sample():
	ragged = model_from_text("g (float[N,T] x) => (float[N,T] y) { y = Neg(x) }")
	data = [np.ones((2, 3), np.float32), np.ones((1, 5), np.float32)]
	study = wb.compare(ragged, ["ort:fp32"], data=data, shapes=["1x4", "2x9"], runs=2)
	assert [row.tolist() for row in study.outputs("ort:fp32")["y"]] == [[-1] * n for n in (3, 3, 5)]
	assert list(study.latency()["shape"]) == ["1×4", "2×9"] * 2


def test_an_output_of_another_size_is_a_finding():
	hits = model_from_text("g (float[4] x) => (int64[1,K] y) { s = Mul(x, x)\n y = NonZero(s) }")
	study = wb.compare(hits, ["sim:fp16"], data=np.float32([1, 0, 1e-5, 2]), latency=False)
	row = study.table().loc["sim:fp16"]
	assert row["status"] == "ok"
	assert "has shape (1, 2); the reference's has (1, 3)" in row["note"]
	assert study.outputs("sim:fp16")["y"].tolist() == [[0, 3]]


def test_a_profile_as_a_variant_is_timed_only_where_it_fits(model, x):
	large = wb.Variant("ort", "fp32", profiles={"x": ((8, 16), (8, 16), (16, 16))}, name="large")
	study = wb.compare(model, [large], data=x, batch_sizes=[1, 8], runs=2)
	row = study.table().loc["large"]
	assert (row["status"], math.isnan(row["latency_ms"])) == ("ok", True)
	assert "One shape was not timed" in row["note"]
	assert study.latency().query("variant == 'large'")["batch"].tolist() == [8]


@pytest.mark.parametrize(
	("variants", "options", "message"),
	[
		(["sim:fp61"], {}, "Did you mean 'fp16'"),
		(["sim:fp16", "sim:fp16"], {}, "listed 2 times"),
		([], {}, "empty"),
		([wb.Variant("sim", "fp16", name="reference")], {}, "belongs to the reference"),
		([wb.Variant("sim", "fp16", keep=["nothing"])], {}, "nothing"),
		(None, {"data": np.empty((0, 16), np.float32)}, "no samples|empty"),
		(None, {"labels": [1]}, "without data"),
		(None, {"batch_sizes": [0]}, "batch_sizes"),
		(None, {"batch_sizes": [10**12]}, "limit"),
		(None, {"runs": 0}, "runs"),
		(None, {"seed": -1}, "seed"),
		(None, {"shapes": 5}, "as a shape"),
		(5, {}, "not a variant"),
		(None, {"metrics": {"cosine": max}}, "already has a column"),
		(None, {"reference": "torch:fp32"}, "cannot run here"),
	],
)
def test_bad_input_raises_before_anything_runs(model, variants, options, message, monkeypatch):
	monkeypatch.setattr(WorkerPool, "worker", lambda *args: pytest.fail("a worker was started"))
	with pytest.raises(wb.WorkbenchError, match=message):
		wb.start(model, variants, **options)


def test_a_misspelt_row_suggests_the_right_one(study):
	with pytest.raises(wb.WorkbenchError, match="Did you mean 'ort:int8'"):
		study.outputs("ort:int9")


def test_a_class_defined_on_the_spot_is_exported_from_the_data_and_left_unchanged(x):
	torch = pytest.importorskip("torch")

	class Net(torch.nn.Module):
		def __init__(self):
			super().__init__()
			self.layers = torch.nn.Sequential(torch.nn.Linear(16, 4), torch.nn.Dropout())

		def forward(self, x):
			return self.layers(x)

	net = Net()
	study = wb.compare(net, ["torch:bf16", "ort:fp32"], data=torch.from_numpy(x), runs=2)
	assert net.training
	expected = net.eval()(torch.from_numpy(x)).detach().numpy()
	(got,) = study.outputs("reference").values()
	np.testing.assert_allclose(got, expected, atol=1e-5)
	assert 1e-4 < study.table().loc["torch:bf16", "rel_error"] < 1e-2
	study.assert_close("ort:fp32")


def test_tables_display_whole_sentences_and_no_empty_column(study):
	table, blame = study.table(), study.blame("ort:int8")
	assert table["psnr_db"].isna().all()
	for text in (repr, lambda frame: frame._repr_html_()):
		assert "psnr_db" not in text(table)
		assert blame["explanation"][0][-30:] in text(blame)
		assert blame.attrs["notes"][0][:30] in text(blame)


def test_rows_that_depend_on_each_other_run_together(x):
	centred = model_from_text(
		"g (float[N,16] x) => (float[N,16] y) { mean = ReduceMean(x, axes)\n y = Sub(x, mean) }",
		axes=np.array([0]),
	)
	study = wb.compare(centred, "ort:fp32, sim:fp16", data=x, latency=False)
	np.testing.assert_allclose(study.outputs("ort:fp32")["y"], x - x.mean(0), atol=1e-6)
	assert "ran 50 at a time" in " ".join(study.notes)


def test_the_options_show_in_the_signature_and_a_misspelt_one_is_corrected(model):
	assert {"data", "batch_sizes", "progress"} <= set(inspect.signature(wb.compare).parameters)
	with pytest.raises(TypeError, match="Did you mean 'batch_sizes'"):
		wb.start(model, batch_size=4)
