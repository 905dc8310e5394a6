import tracemalloc

import numpy as np
import pytest

import workbench as wb
from tests.analysis import cases
from tests.graphs import mlp, model_from_text, root_of_square
from workbench.analysis import analyse_layers, group_by_module, inspect_layer, probes
from workbench.analysis.subject import Subject
from workbench.engines import Variant
from workbench.errors import StudyError
from workbench.progress import ignore

FP16, INT8 = Variant("sim", "fp16"), Variant("sim", "int8", rest="fp32")


def table_of(evaluation, variant):
	return analyse_layers(evaluation, variant).table.set_index("node")


def error(got, exact):
	return np.linalg.norm(got.astype(float) - exact) / np.linalg.norm(exact)


def test_accumulated_and_own_errors_match_numpy_in_half_precision():
	x = cases.normal(50, 4, deviation=10)
	table = table_of(cases.evaluation_of(root_of_square(), x), FP16)
	half = x.astype(np.float16)
	assert list(table.index) == ["square", "y"]
	assert table.loc["square", "error"] == pytest.approx(error(half * half, x * x), rel=1e-3)
	assert table.loc["y", "error"] == pytest.approx(error(np.sqrt(half * half), abs(x)), rel=1e-3)
	fed_exactly = np.sqrt((x * x).astype(np.float16))
	assert table.loc["y", "own_error"] == pytest.approx(error(fed_exactly, abs(x)), rel=1e-3)


def test_an_overflow_shows_its_peak_its_share_and_its_infinities():
	x = np.array([[300, 1, 1e-5, 0]] * 40, "f")
	square = table_of(cases.evaluation_of(root_of_square(), x), FP16).loc["square"]
	assert (square.peak, square.limit, square.own_error) == (90000, 65504, np.inf)
	assert (square.overflow, square.underflow, square.nonfinite) == (0.25, 0.25, 40)


def test_a_layer_after_a_fault_has_a_large_error_but_not_of_its_own():
	table = table_of(cases.evaluation_of(cases.layer_norm(), cases.normal(16, 32, deviation=300)), FP16)
	assert table.loc["y", "error"] == 1
	assert table.loc["y", "own_error"] < 1e-3


def test_the_last_layer_has_the_error_of_the_study(transformer):
	variant = Variant("sim", "int8", rest="bf16")
	last = analyse_layers(transformer, variant).table.iloc[-1]
	assert last.error == pytest.approx(cases.scores_of(transformer, variant)["rel_error"], rel=0.02)


def test_the_log_of_zero_is_listed_and_has_no_infinite_error():
	x = cases.normal(16, 16)
	log = table_of(cases.evaluation_of(cases.discarded_infinities(), x), FP16).loc["log"]
	assert log.nonfinite == (x <= 0).sum()
	assert log.error < 1e-3


def test_a_clamped_mask_is_neither_an_error_nor_a_peak():
	data = {"scores": cases.normal(8, 6), "attention_mask": np.tri(8, 6, dtype=np.int64)}
	masked = table_of(cases.evaluation_of(cases.masked_attention(), data), FP16).loc["masked"]
	assert masked.error < 1e-3
	assert (masked.peak < 5, masked.overflow) == (True, 0)


def test_a_quantized_layer_shows_the_share_of_its_input_that_is_clipped():
	x = cases.normal(64, 16)
	evaluation = cases.evaluation_of(mlp(), x, calibration=x.clip(-1, 1))
	first = table_of(evaluation, INT8.replace(calibrator="max")).loc["hidden"]
	assert (first.precision, first.input_peak) == ("int8", abs(x).max())
	assert first.input_limit == pytest.approx(1)
	assert first.clipped == pytest.approx((abs(x) > 1).mean(), abs=0.01)


def test_every_node_has_a_row_even_one_that_only_prepares_a_weight():
	graph = model_from_text(
		"g (float[N,4] x) => (float[N,4] y) { turned = Transpose(w)\n y = MatMul(x, turned) }",
		w=cases.normal(4, 4),
	)
	evaluation = cases.evaluation_of(graph, cases.normal(4, 4, seed=1))
	assert table_of(evaluation, FP16)["error"].isna().to_dict() == {"turned": True, "y": False}
	with pytest.raises(StudyError, match="prepares a constant"):
		inspect_layer(evaluation, FP16, "turned")


def test_a_fixed_batch_counts_every_sample_once():
	graph = model_from_text("g (float[4,4] x) => (float[4,4] y) { y = Mul(x, x) }")
	x = cases.normal(5, 4)
	half = x.astype(np.float16)
	row = table_of(cases.evaluation_of(graph, x), FP16).loc["y"]
	assert row.error == pytest.approx(error(half * half, x * x), rel=1e-3)


def test_a_file_that_is_already_fp16_is_compared_with_its_weights_in_fp32():
	graph = model_from_text("g (float16[N,4] x) => (float16[N,4] y) { square = Mul(x, x)\n y = Sqrt(square) }")
	table = table_of(cases.evaluation_of(graph, np.full((4, 4), 300, np.float16)), FP16)
	assert (table.loc["square", "peak"], table.loc["square", "nonfinite"]) == (90000, 16)


def test_rows_group_by_module(transformer):
	table = analyse_layers(transformer, FP16).table
	modules = group_by_module(table).set_index("module")
	norm, nodes = modules.loc["final_norm"], table[table.module == "final_norm"]
	assert (norm.nodes, norm.op, norm.peak) == (len(nodes), "Pow", nodes.peak.max())
	assert norm.error == nodes.error.iloc[-1]
	assert modules["nodes"].sum() == len(table)


def test_memory_does_not_grow_with_the_samples():
	evaluation = cases.evaluation_of(cases.chain(1, width=1024), cases.normal(1024, 1024))
	tracemalloc.start()
	analyse_layers(evaluation, Variant("sim", "fp32"))
	peak = tracemalloc.get_traced_memory()[1]
	tracemalloc.stop()
	one_tensor_of_all_samples = 1024 * 1024 * 4
	assert peak < 0.75 * one_tensor_of_all_samples


def test_a_real_engine_agrees_with_its_simulation_and_has_times():
	evaluation = cases.evaluation_of(cases.depthwise(), cases.normal(32, 3, 8, 8))
	real = table_of(evaluation, Variant("ort", "int8", symmetric=True))
	simulated = table_of(evaluation, INT8)
	for column in ("error", "own_error"):
		np.testing.assert_allclose(real[column], simulated[column], rtol=0.05, atol=1e-6)
	assert real.time_ms.sum() > 0
	assert simulated.time_ms.isna().all()


def test_what_a_relu_drops_is_no_error_of_the_integer_convolution_before_it():
	table = wb.compare("example:fashion", "ort:int8", latency=False).layers("ort:int8")
	first, relu = table.iloc[0], table.iloc[1]
	assert (first.op, relu.op) == ("Conv", "Relu")
	assert [first.error, first.own_error] == pytest.approx([relu.error] * 2, rel=0.05)


@pytest.mark.parametrize(("factor", "changed"), [(1.5, True), (np.inf, True), (1.0, False)])
def test_a_note_says_when_the_engine_that_shows_its_tensors_has_other_outputs(factor, changed):
	evaluation = cases.evaluation_of(mlp(), cases.normal(8, 16))
	subject = Subject(evaluation, Variant("ort", "int8"), ignore)
	batch, tensors = next(probes.shown_tensors(subject))
	with subject.build(subject.variant) as engine:
		plain = {"logits": engine(batch.feeds["x"]) * np.float32(factor)}
	shown = batch.read({"logits": tensors["logits"]})
	notes = probes.note_on_change(subject, batch, batch.read(plain), [shown])
	assert any("changed this engine's output" in note for note in notes) == changed


def test_a_pytorch_variant_points_to_its_simulation():
	evaluation = cases.evaluation_of(mlp(), cases.normal(4, 16))
	with pytest.raises(StudyError, match="sim:bf16"):
		analyse_layers(evaluation, Variant("torch", "bf16"))


def test_a_custom_reference_is_noted():
	evaluation = cases.evaluation_of(root_of_square(), cases.normal(4, 4), reference=lambda f: {"y": abs(f["x"])})
	assert "own graph in fp32" in analyse_layers(evaluation, FP16).notes[0]


@pytest.mark.parametrize("backend", ["sim", "ort"])
def test_inspecting_a_node_gives_its_values_and_a_histogram_of_all_samples(backend):
	x = cases.normal(100, 4, deviation=50)
	layer = inspect_layer(cases.evaluation_of(root_of_square(), x), Variant(backend, "fp16"), "square")
	np.testing.assert_array_equal(layer.reference, (x * x)[: len(layer.reference)])
	np.testing.assert_allclose(layer.values, layer.reference, rtol=2e-3)
	# ONNX Runtime computes fp16 in fp32.
	assert np.array_equal(layer.values, layer.reference) == (backend == "ort")
	assert layer.counts.tolist() == np.histogram(x * x, layer.bin_edges)[0].tolist()
	assert (layer.counts.sum(), layer.limit, layer.scale) == (400, 65504, None)


def test_inspecting_a_quantized_layer_counts_its_input():
	x = cases.normal(20, 16)
	layer = inspect_layer(cases.evaluation_of(mlp(), x), INT8.replace(calibrator="max"), "hidden")
	assert (layer.counts.sum(), layer.precision) == (x.size, "int8")
	assert layer.limit == pytest.approx(abs(x).max())


def test_a_misspelt_node_gets_a_suggestion():
	with pytest.raises(StudyError, match="Did you mean 'square'"):
		inspect_layer(cases.evaluation_of(root_of_square(), cases.normal(2, 4)), FP16, "sqare")
