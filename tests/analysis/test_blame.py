import numpy as np
import pytest

from tests.analysis import cases
from tests.graphs import mlp, model_from_text, root_of_square
from workbench.analysis import find_blame, probes
from workbench.engines import Variant, onnx_runtime

FP16, INT8 = Variant("sim", "fp16"), Variant("sim", "int8")


def blame(graph, data, variant=FP16, **options):
	return find_blame(cases.evaluation_of(graph, data, **options), variant)


def test_the_square_of_a_decomposed_layer_norm_is_blamed_for_its_zeros():
	x = cases.normal(32, 32, deviation=300)
	first = blame(cases.layer_norm(), x).iloc[0]
	assert (first.node, first.cause, first.effect) == ("square", "overflow", 1)
	assert first.if_fixed < 2e-3
	assert "squares reach" in first.explanation
	assert "65,504" in first.explanation


def test_keeping_the_nodes_of_a_cause_gives_the_error_that_blame_promised():
	evaluation = cases.evaluation_of(cases.layer_norm(), cases.normal(32, 32, deviation=300))
	first = find_blame(evaluation, FP16).iloc[0]
	fixed = cases.scores_of(evaluation, FP16.replace(keep=[f"node:{name}" for name in first.nodes]))
	assert fixed["rel_error"] == pytest.approx(first.if_fixed, rel=0.02)


def test_discarded_infinities_are_listed_and_not_blamed():
	table = blame(cases.discarded_infinities(), cases.normal(32, 16))
	last = table.iloc[-1]
	assert (last.node, last.cause) == ("square", "harmless overflow")
	assert "overflow" not in set(table.cause)
	assert table.effect.max() < 1e-3
	assert any("`log` (Log)" in note and "harmless" in note for note in table.attrs["notes"])


def test_a_clamped_mask_is_not_blamed_even_where_a_row_is_all_padding():
	data = {"scores": cases.normal(8, 6), "attention_mask": np.tri(8, 6, -1, dtype=np.int64)}
	table = blame(cases.masked_attention(), data)
	assert table.effect.max() < 2e-3
	assert all("rounding" in cause for cause in table.cause)


@pytest.mark.parametrize("variant", [INT8, Variant("ort", "int8")], ids=str)
def test_a_depthwise_convolution_whose_channels_span_1000x_ranks_first(variant):
	first = blame(cases.depthwise(), cases.normal(32, 3, 8, 8), variant).iloc[0]
	assert (first.node, first.cause) == ("depthwise", "outliers")
	assert "from `expand`" in first.explanation


def test_causes_that_hide_each_other_are_all_found(transformer):
	table = find_blame(transformer, FP16)
	overflows = table[table.cause == "overflow"].set_index("module")
	assert overflows.loc["blocks.2.mlp.down", "effect"] == np.inf
	assert "residual path" in overflows.loc["blocks.2", "explanation"]
	assert overflows.loc["blocks.2.mlp_norm", "if_fixed"] == np.inf
	assert table.iloc[-1][["module", "cause"]].tolist() == [
		"blocks.0.mlp.gelu",
		"harmless overflow",
	]


def test_an_overflow_in_one_sample_of_many_is_found():
	x = cases.normal(500, 4)
	x[321, 2] = 300
	assert blame(root_of_square(), x).iloc[0][["node", "effect"]].tolist() == ["square", np.inf]


def test_an_underflow_is_named():
	first = blame(root_of_square(), cases.normal(16, 4, deviation=1e-4)).iloc[0]
	assert (first.node, first.cause) == ("square", "underflow")


def test_an_input_beyond_the_range_is_named():
	graph = model_from_text("g (float[N,4] x) => (float[N,4] y) { y = Sqrt(x) }")
	assert "reads input `x`" in blame(graph, np.full((4, 4), 1e6, "f")).explanation[0]


@pytest.mark.parametrize(("constant", "size"), [(1e6, 1e-3), (1e-9, 1e4)])
def test_a_constant_out_of_range_is_named(constant, size):
	graph = model_from_text(
		"g (float[N,4] x) => (float[N,4] y) { scaled = Mul(x, c)\n y = Neg(scaled) }",
		c=np.float32(constant),
	)
	first = blame(graph, cases.normal(8, 4, deviation=size)).iloc[0]
	assert (first.node, first.cause) == ("scaled", "constant out of range")


def test_int4_blames_the_weights():
	table = blame(mlp(width=64), cases.normal(16, 64), Variant("sim", "int4"))
	assert table.cause[:2].tolist() == ["weight rounding"] * 2


def test_calibration_on_too_narrow_samples_is_called_clipping():
	x = cases.normal(32, 16)
	assert blame(mlp(), x, INT8, calibration=x / 4).cause[0] == "clipping"


def test_an_overflow_inside_a_branch_is_filed_under_its_if():
	first = blame(cases.branching(), np.full((4, 4), 300, "f")).iloc[0]
	assert (first.node, first.cause, first.effect) == ("root", "overflow", np.inf)


def test_errors_that_matter_only_together_are_called_so():
	# Near 1024 fp16 counts in ones, so each sum rounds up. Only all three pass the threshold.
	graph = model_from_text(
		"""g (float[N,1] x) => (float[N,1] y) {
            a = Add(x, step)\n b = Add(a, step)\n c = Add(b, step)
            wide = Cast<to=11>(c)\n over = Greater(wide, threshold)
            flag = Cast<to=1>(over)\n y = Add(flag, one)
        }""",
		step=np.float32(0.6),
		threshold=np.float64(1026.7),
		one=np.float32(1),
	)
	first = blame(graph, np.full((4, 1), 1024, "f")).iloc[0]
	assert (first.node, first.cause, first.effect) == ("over", "accumulation", 1)


def test_fp32_has_nothing_to_blame():
	table = blame(mlp(), cases.normal(8, 16), Variant("sim", "fp32"))
	assert table.empty
	assert {"node", "module", "cause", "effect"} <= set(table.columns)


def test_an_engine_that_escapes_an_overflow_is_not_accused_of_it():
	table = blame(cases.layer_norm(), cases.normal(32, 32, deviation=300), Variant("ort", "fp16"))
	assert table.explanation[0].startswith("In simulation only")
	assert "wider format" in table.attrs["notes"][-1]


def test_integer_outputs_are_judged_by_agreement():
	graph = model_from_text("g (float[N,4] x) => (int64[N,1] y) { square = Mul(x, x)\n y = ArgMax<axis=1>(square) }")
	first = blame(graph, np.array([[300, 400, 1, 1], [2, 1, 1, 1]] * 4, "f")).iloc[0]
	assert (first.node, first.effect) == ("square", 0.5)


def test_an_error_that_the_formats_do_not_explain_is_put_down_to_the_back_end(monkeypatch):
	def with_a_faulty_relu(lower):
		def lowered(*args):
			graph = lower(*args)
			graph.graph.node("active").op_type = "Abs"
			return graph

		return lowered

	for module in (onnx_runtime, probes):
		monkeypatch.setattr(module, "lower_typed", with_a_faulty_relu(module.lower_typed))
	first = blame(mlp(), cases.normal(8, 16), Variant("ort", "fp16")).iloc[0]
	assert (first.node, first.cause) == ("active", "back end")
