"""Blame and tuning go by the answers, where the tensors' error would mislead."""

import numpy as np
import pytest
import scipy.special
import scipy.stats

import workbench as wb
from tests.analysis import cases
from tests.graphs import mlp, model_from_text
from workbench import engines
from workbench.analysis import Budget, find_blame, search_plan
from workbench.analysis.confirming import confirm
from workbench.engines import Variant
from workbench.errors import Cancelled, StudyError
from workbench.evaluation.holdout import Holdout
from workbench.progress import ignore

#: The first recipes quantize a language model's head, which gives a search something to find.
INT8 = Variant("sim", "int8", version=1)


def tokens(seed, count=48):
	return np.random.default_rng(seed).integers(0, 40, (count, 12))


def compare(model, variants, **options):
	return wb.compare(model, variants, latency=False, progress=False, **options)


def test_blame_puts_first_the_layer_that_changes_answers_and_not_the_largest_error():
	graph = model_from_text(
		"""g (float[N,128] x, float[N,128] z) => (float[N,8] logits) {
            common = MatMul(z, same)\n own = MatMul(x, w)\n logits = Add(common, own)
        }""",
		same=np.repeat(cases.normal(128, 1, deviation=5), 8, axis=1),
		w=cases.normal(128, 8, seed=1),
	)
	data = {"x": cases.normal(64, 128, seed=2), "z": cases.normal(64, 128, seed=3)}
	causes = find_blame(cases.evaluation_of(graph, data), Variant("sim", "int4"))
	causes = causes[causes.cause == "weight rounding"].set_index("node")
	assert causes.index[0] == "own"
	assert causes.harm["own"] > 0.03 > causes.harm["common"]
	assert causes.effect["own"] < causes.effect["common"]


def test_a_plan_for_harm_holds_on_fresh_text():
	evaluation = cases.evaluation_of(cases.offset_head(), tokens(0))
	assert cases.scores_of(evaluation, INT8)["rel_error"] < 0.01
	search = search_plan(evaluation, INT8, Budget(max_harm=0.002))
	assert (search.outcome, search.measure) == ("met", "harm")
	assert "neither the search nor calibration saw" in search.notes[1]
	fresh = {"ids": tokens(1, 200)}
	exact = engines.open_graph(evaluation.model.graph())(fresh)["logits"]

	def harm(variant):
		with engines.build_engine(evaluation.model, variant, calibration=evaluation.calibration) as engine:
			sides = exact, engine.run(fresh)["logits"]
		chances = (scipy.special.softmax(side.astype("d"), -1) for side in sides)
		return np.expm1(scipy.stats.entropy(*chances, axis=-1).mean())

	assert harm(Variant.from_dict(search.variant)) <= 0.002 < harm(INT8)


@pytest.mark.parametrize("calibration", [None, slice(None, None, -1), slice(20)])
def test_no_sample_that_confirms_a_plan_was_searched_or_calibrated_on(calibration):
	x = cases.normal(64, 16)
	evaluation = cases.evaluation_of(mlp(), x, calibration=calibration and x[calibration])
	holdout = Holdout(evaluation, calibrates=True)
	holdout.choose(affordable=8)
	calibrating = np.concatenate([b.feeds["x"] for b in holdout.evaluation.calibration.batches()])
	assert len(holdout.unseen) >= 32 and len(calibrating) >= 20
	assert not set(holdout.unseen) & set(holdout.searched)
	assert not np.isin(x[holdout.unseen, 0], calibrating[:, 0]).any()


def test_too_few_samples_to_confirm_harm_are_refused():
	with pytest.raises(StudyError, match="more data"):
		search_plan(cases.evaluation_of(mlp(), cases.normal(2, 16)), INT8, Budget(max_harm=0.1))


def test_a_search_that_has_no_time_to_meet_its_budget_says_that_it_ran_out():
	evaluation = cases.evaluation_of(cases.chain(4), cases.normal(32, 8))
	search = search_plan(evaluation, INT8, Budget(max_harm=1e-9), time_limit=1e-3)
	assert search.outcome == "out of time"
	assert "ran out of time" in search.notes[0]


def test_a_cancelled_search_says_so():
	def progress(stage, fraction):
		if stage == "trying plans":
			raise Cancelled

	study = compare(mlp(), "sim:int8", data=cases.normal(32, 16))
	tuned = study.tune("sim:int8", max_harm=0.01, progress=progress)
	assert study.record.searches[tuned.name].outcome == "cancelled"
	assert "cancelled" in study.table().note[tuned.name]


def test_max_error_holds_integer_outputs_too():
	graph = model_from_text(
		"""g (float[N,10] x) => (float[N,10] y, int64[N] ids) {
            y = Add(x, one)\n ids = ArgMax<axis=1, keepdims=0>(y)
        }""",
		one=np.float32(1),
	)
	evaluation = cases.evaluation_of(graph, cases.normal(64, 10, deviation=1e-3))
	search = search_plan(evaluation, Variant("sim", "bf16"), Budget(0.01))
	assert cases.scores_of(evaluation, Variant.from_dict(search.variant))["agreement"] == 1


def test_rows_that_mix_are_searched_in_whole_batches():
	graph = model_from_text(
		"""g (float[N,16] x) => (float[N,16] y) {
            mean = ReduceMean(x, rows)\n centred = Sub(x, mean)\n y = MatMul(centred, w)
        }""",
		rows=np.array([0]),
		w=cases.normal(16, 16),
	)
	study = compare(graph, "sim:fp16", data=cases.normal(600, 16))
	tuned = study.tune("sim:fp16", max_harm=0.005, progress=False)
	assert not tuned.keep
	assert study.record.searches[tuned.name].confirmed < 0.001


def test_a_search_fills_its_batches_up_to_the_profile():
	profile = wb.Profile({"x": "8x16"})
	study = compare(mlp(), "ort:int8", data=cases.normal(61, 16), profiles=profile)
	tuned = study.tune("ort:int8", 0.1, progress=False)
	assert study.record.searches[tuned.name].outcome == "met"


def confirmed(evaluation, variant, budget, unseen):
	holdout = Holdout(budget.prepared(evaluation), calibrates=False)
	holdout.searched = sorted(set(range(len(evaluation.samples))) - set(unseen))
	return confirm(variant, budget, holdout, True, ignore)


def test_a_plan_is_confirmed_by_its_interval_and_on_every_sample():
	graph = model_from_text("g (float[N,2] x) => (float[N,2] logits) { logits = Add(x, x) }")
	x = np.tile(np.float32([0, 1]), (40, 1))
	x[0] = 1, 1.001  # equal in bf16
	evaluation, bf16 = cases.evaluation_of(graph, x), Variant("sim", "bf16")
	spanning = confirmed(evaluation, bf16, Budget(max_harm=0.06), list(range(20)))
	assert spanning.unseen == 0.05 and not spanning.passed
	elsewhere = confirmed(evaluation, bf16, Budget(max_harm=0.02), list(range(20, 40)))
	assert (elsewhere.unseen, elsewhere.overall, elsewhere.passed) == (0, 0.025, False)
	assert confirmed(evaluation, bf16, Budget(max_harm=0.03), list(range(20, 40))).passed


def test_a_search_says_what_else_it_held_and_that_its_task_is_a_guess():
	graph = model_from_text(
		"""g (float[N,8] x) => (float[N,4] y, float[N,1] size) {
            y = MatMul(x, w)\n size = MatMul(x, v)
        }""",
		w=cases.normal(8, 4),
		v=cases.normal(8, 1),
	)
	evaluation = cases.evaluation_of(graph, cases.normal(64, 8))
	notes = " ".join(search_plan(evaluation, Variant("sim", "fp16"), Budget(max_harm=0.5)).notes)
	assert "'size' was also held to 0.01" in notes and "only if the task is classification" in notes
