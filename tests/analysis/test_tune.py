from dataclasses import replace

import numpy as np
import pytest

import workbench as wb
from tests.analysis import cases
from tests.graphs import mlp, model_from_text, root_of_square
from workbench.analysis import Budget, search_plan
from workbench.analysis.patterns import keep_patterns
from workbench.engines import BACKENDS, Variant
from workbench.engines.simulated import Simulation
from workbench.errors import Cancelled, StudyError
from workbench.evaluation.holdout import Holdout
from workbench.precision import select_nodes

FP16, INT8 = Variant("sim", "fp16"), Variant("sim", "int8")


def tune(evaluation, variant, *budget, **options):
	search = search_plan(evaluation, variant, Budget(*budget), **options)
	return search, Variant.from_dict(search.variant)


def kept(evaluation, variant):
	return select_nodes(evaluation.model.graph(), variant.keep)


def test_a_decomposed_layer_norm_is_repaired_and_its_dense_layer_stays_fp16():
	evaluation = cases.evaluation_of(cases.layer_norm(), cases.normal(64, 32, deviation=300))
	search, tuned = tune(evaluation, FP16, 0.002)
	assert search.met
	assert search.confirmed <= 0.002
	assert cases.scores_of(evaluation, tuned)["rel_error"] <= 0.002
	assert kept(evaluation, tuned) == {"square", "variance", "padded", "deviation"}


def test_both_faults_of_the_transformer_are_repaired_and_the_harmless_one_is_left(transformer):
	assert cases.scores_of(transformer, FP16)["accuracy"] < 0.3
	assert cases.scores_of(transformer, FP16.replace(keep="*norm"))["nonfinite"] > 0
	search, tuned = tune(transformer, FP16, 0.01)
	assert cases.scores_of(transformer, tuned)["accuracy"] == 1
	assert search.low_share > 0.9
	assert not any("gelu" in name for name in kept(transformer, tuned))


def test_smoothing_is_preferred_to_giving_a_layer_up():
	evaluation = cases.evaluation_of(cases.depthwise(), cases.normal(64, 3, 8, 8))
	assert cases.scores_of(evaluation, INT8)["rel_error"] > 0.1
	_, tuned = tune(evaluation, INT8, 0.05)
	assert tuned.smooth
	assert not tuned.keep
	assert cases.scores_of(evaluation, tuned)["rel_error"] <= 0.05


def test_of_two_equal_causes_the_cheaper_layer_is_kept():
	graph = model_from_text(
		"""g (float[N,1024] x, float[N,64] z) => (float[N,64] y) {
            dear = MatMul(x, w1)\n cheap = MatMul(z, w2)\n y = Add(dear, cheap)
        }""",
		w1=cases.normal(1024, 64, seed=1) / 4,
		w2=cases.normal(64, 64, seed=2),
	)
	evaluation = cases.evaluation_of(graph, {"x": cases.normal(64, 1024), "z": cases.normal(64, 64)})
	int4 = Variant("sim", "int4")
	_, tuned = tune(evaluation, int4, 0.85 * cases.scores_of(evaluation, int4)["rel_error"])
	assert tuned.keep == {"node:cheap": "fp16"}


@pytest.mark.parametrize("seed", range(4))
def test_a_budget_under_a_variants_error_is_met_with_some_work_left_low(seed):
	evaluation = cases.evaluation_of(cases.chain(5, 16, seed), cases.normal(48, 16, seed=seed))
	variant = [Variant("ort", "int8"), Variant("sim", "bf16"), Variant("sim", "fp8"), INT8][seed]
	budget = 0.6 * cases.scores_of(evaluation, variant)["rel_error"]
	search, tuned = tune(evaluation, variant, budget)
	assert search.met
	assert 0 < search.low_share < 1
	assert cases.scores_of(evaluation, tuned)["rel_error"] <= budget


class Coarse(Simulation):
	"""A back end whose kernels err more than their format: its fp16 has the digits of bf16."""

	name, aliases = "coarse", ()

	def build(self, request):
		plan = request.plan()
		halves = {node: "bf16" for node, name in plan.formats.items() if name == "fp16"}
		return super().build(replace(request, plan=lambda: plan.with_formats(halves)))


def test_a_budget_that_is_called_met_holds_on_the_real_engine(monkeypatch):
	monkeypatch.setitem(BACKENDS, "coarse", Coarse())
	evaluation = cases.evaluation_of(cases.chain(5, 16, 0), cases.normal(48, 16))
	variant = Variant("coarse", "fp16")
	budget = 0.7 * cases.scores_of(evaluation, variant)["rel_error"]
	assert cases.scores_of(evaluation, FP16)["rel_error"] < budget / 2
	search, tuned = tune(evaluation, variant, budget)
	assert search.met
	assert 0 < cases.scores_of(evaluation, tuned)["rel_error"] <= budget


def test_an_overflow_that_only_an_unseen_sample_has_tightens_the_plan():
	x = cases.normal(64, 32)
	probe = cases.evaluation_of(cases.layer_norm(), x)
	holdout = Holdout(probe, calibrates=False)
	holdout.choose(affordable=64)
	x[holdout.unseen[3]] *= 300
	evaluation = cases.evaluation_of(cases.layer_norm(), x)
	search, tuned = tune(evaluation, FP16, 0.002)
	assert search.met
	assert "square" in kept(evaluation, tuned)
	assert "y" not in kept(evaluation, tuned)
	assert "Others were checked on them and missed" in search.notes[1]


def test_a_variant_within_its_budget_is_unchanged():
	search, tuned = tune(cases.evaluation_of(mlp(), cases.normal(16, 16)), FP16, 0.01)
	assert tuned == FP16
	assert "already meets" in search.notes[0]


def test_what_the_user_kept_stays_kept():
	evaluation = cases.evaluation_of(cases.layer_norm(), cases.normal(32, 32, deviation=300))
	_, tuned = tune(evaluation, FP16.replace(keep="MatMul"), 0.002)
	assert {"y", "square"} <= kept(evaluation, tuned)


def test_an_overflow_inside_a_branch_is_repaired():
	evaluation = cases.evaluation_of(cases.branching(), np.full((8, 4), 300, "f"))
	assert cases.scores_of(evaluation, tune(evaluation, FP16, 0.01)[1])["rel_error"] <= 0.01


def test_a_budget_on_accuracy(transformer):
	search, tuned = tune(transformer, FP16, None, 0.0)
	assert (search.met, search.measure) == (True, "accuracy_drop")
	assert cases.scores_of(transformer, tuned)["accuracy"] == 1


@pytest.mark.parametrize("output", ["y", "z"])
def test_a_budget_on_the_users_metric(output):
	graph = model_from_text(
		"g (float[N,16] x) => (float[N,8] y, float[N,8] z) { y = MatMul(x, w)\n z = MatMul(x, v) }",
		w=cases.normal(16, 8),
		v=cases.normal(16, 8, seed=1),
	)
	evaluation = cases.evaluation_of(graph, cases.normal(32, 16))

	def worst(outputs, reference):
		return abs(outputs[output] - reference[output]).max()

	search, tuned = tune(evaluation, Variant("sim", "fp8"), 0.05, None, worst)
	assert (search.outcome, search.measure) == ("met", "metric")
	assert kept(evaluation, tuned) == {output}


def test_a_budget_below_the_distance_to_a_custom_reference_cannot_be_met():
	evaluation = cases.evaluation_of(
		root_of_square(), cases.normal(16, 4), reference=lambda f: {"y": 1.1 * abs(f["x"])}
	)
	search, _ = tune(evaluation, FP16, 0.01)
	assert (search.met, search.outcome) == (False, "cannot be met")
	assert "cannot be met" in search.notes[0]
	assert "0.091" in search.notes[0]


def test_a_budget_that_only_fp32_meets_says_so():
	search, _ = tune(cases.evaluation_of(mlp(), cases.normal(16, 16)), FP16, 1e-6)
	assert (search.low_share, search.outcome) == (0, "cannot be met")
	assert "cannot be met with any node in fp16" in search.notes[0]


def test_one_sample_cannot_confirm_and_the_note_says_so():
	search, _ = tune(cases.evaluation_of(cases.layer_norm(), cases.normal(1, 32, deviation=300)), FP16, 0.01)
	assert search.met
	assert np.isnan(search.confirmed)
	assert "too few samples" in search.notes[1]


def test_outputs_without_a_sample_axis_are_held_out_by_batch():
	graph = model_from_text(
		"""g (float[N,4] x) => (float[N,4] small, float y) {
            small = Neg(x)\n square = Mul(small, small)\n y = ReduceMean<keepdims=0>(square)
        }"""
	)
	search, _ = tune(cases.evaluation_of(graph, cases.normal(96, 4, deviation=300)), FP16, 0.01)
	assert search.confirmed <= 0.01


def test_a_search_out_of_time_still_returns_a_plan_that_was_checked(transformer):
	search, tuned = tune(transformer, FP16, 0.01, time_limit=1e-3)
	assert search.met
	assert "time limit" in search.notes[-1]
	assert cases.scores_of(transformer, tuned)["rel_error"] <= 0.01


def test_an_interrupted_search_has_passed_on_its_best_plan(transformer):
	updates = []

	def progress(stage, fraction):
		if stage == "confirming the plan":
			raise Cancelled

	with pytest.raises(Cancelled):
		tune(transformer, FP16, 0.01, on_update=updates.append, progress=progress)
	assert cases.scores_of(transformer, Variant.from_dict(updates[-1].variant))["rel_error"] <= 0.01


def test_patterns_name_whole_modules_and_nothing_more(transformer):
	graph = transformer.model.graph()
	wanted = select_nodes(graph, ["*.mlp_norm", "blocks.1.mlp", "blocks.2.mlp", "node:final_norm/Pow"])
	patterns = keep_patterns(graph, dict.fromkeys(wanted, "fp32"), select_nodes(graph, "*"))
	assert list(patterns) == [
		"module:blocks.*.mlp_norm",
		"module:blocks.[12].mlp",
		"node:final_norm/Pow",
	]
	assert select_nodes(graph, patterns) == wanted


@pytest.mark.parametrize(
	("budget", "message"),
	[
		((), "needs one budget"),
		((0.1, 0.1), "needs one budget"),
		((-1,), "negative"),
		((float("nan"),), "finite number"),
		(("0.1",), "finite number"),
		((None, 5), "write 0.01"),
		((None, 0.01), "needs labels"),
		((0.1, None, "kl"), "no metric 'kl'"),
		((0.1, None, 3), "must be a function"),
	],
)
def test_a_bad_budget_is_refused(budget, message):
	with pytest.raises(StudyError, match=message):
		tune(cases.evaluation_of(mlp(), cases.normal(4, 16)), FP16, *budget)


def test_a_study_diagnoses_and_repairs_the_example_and_the_result_prints_as_code():
	study = wb.compare("example:transformer", ["sim:fp16"], latency=False, progress=False)
	assert study.table().loc["sim:fp16", "nonfinite"] == 0
	assert study.blame("sim:fp16", progress=False).cause[0] == "overflow"
	tuned = study.tune("sim:fp16", max_error=0.01, progress=False)
	assert study.table().loc[tuned.name, "rel_error"] <= 0.01
	assert eval(repr(tuned), {"wb": wb}) == tuned
