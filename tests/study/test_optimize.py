import time

import numpy as np
import pytest

import workbench as wb
from tests.analysis.cases import normal
from tests.graphs import mlp, model_from_text
from tests.study.optimizing_cases import let_int8_win, rows, wide_and_narrow
from workbench.analysis.optimizing.search import CAREFUL, GLANCE, USUAL
from workbench.errors import BuildError, Cancelled, StudyError, TaskError
from workbench.study import optimizing, tasks
from workbench.study.timing import Timekeeper

QUICK = {"time_budget": 0.05, "progress": False}
BOTH = {"variants": ["ort:fp32", "ort:int8"], "progress": False}


def study_of(model=None, variants="ort:fp32", count=40, **options):
	options = {"data": normal(count, 16), "task": "regression"} | options
	return wb.compare(model or mlp(), variants, **QUICK, **options)


@pytest.fixture
def int8_wins(monkeypatch):
	let_int8_win(monkeypatch)


def test_the_choice_is_a_real_timed_row_and_its_reasons_are_saved_and_reported(tmp_path):
	study = study_of(wide_and_narrow(256), ["sim:int8", "sim:fp16"], data=rows())
	best = study.optimize(max_error=0.1, progress=False)
	row, tried = study.table().loc[best.name], study.candidates()
	assert best in study.variants and row.backend == "ort"
	assert row.rel_error <= 0.1 and row.latency_ms > 0
	assert {"ort:fp32", "ort:int8"} <= set(tried.index) and "sim:int8" not in tried.index
	assert tried.index[tried.result == "chosen"].tolist() == [best.name]
	assert tried.attrs["notes"][0] in study.verdict and "search's own" in study.verdict

	again = wb.load_study(study.save(tmp_path / "a.study"))
	assert again.candidates().equals(tried) and again.verdict == study.verdict
	page = again.report(tmp_path / "a.html").read_text("utf-8")
	assert "Every engine that was tried" in page and "256 to 256" in page


def test_a_budget_that_the_task_cannot_take_is_refused_before_any_build(monkeypatch):
	study = study_of(task="classification")
	monkeypatch.setattr(optimizing._InWorkers, "build", None)
	with pytest.raises(TaskError, match=r"write 0\.02 for 2%"):
		study.optimize(max_harm=2, progress=False)


def test_a_lone_engine_is_not_the_answer_and_a_shift_in_its_time_is_told():
	study = study_of()
	timing = study.record.rows["ort:fp32"].timing
	timing.device_ms = timing.device_ms * 50
	study.optimize(max_error=0.1, variants="ort:fp32", time_limit=1e-3, progress=False)
	notes = " ".join(study.candidates().attrs["notes"])
	assert "With no rival timed, plain fp32 is within the budget" in notes
	assert "The machine's load has changed" in notes and "no search stops before" in notes
	assert "`ort:fp32` gives an error" in notes


def test_a_winner_that_is_a_row_already_keeps_its_name(int8_wins):
	study = study_of(variants=["fp32", wb.Variant("ort", "int8", device="cpu", name="mine")])
	assert study.optimize(max_error=0.1, progress=False).name == "mine"
	assert list(study.table().index) == ["reference", "fp32", "mine"]


@pytest.mark.parametrize(("count", "unseen"), [(40, 20), (200, 150)])
def test_harm_is_confirmed_on_samples_that_did_not_calibrate(int8_wins, count, unseen):
	study = study_of(count=count)
	assert study.optimize(max_harm=0.4, **BOTH).name == "ort:int8"
	text = " ".join(study.candidates().attrs["notes"])
	assert f"On {unseen} samples that did not calibrate it" in text
	assert ("calibrated without them" in text) == (count == 40)
	assert 0 < study.table().harm["ort:int8"] <= 0.4


def test_a_search_that_floats_win_leaves_the_studys_samples_alone(int8_wins):
	study = study_of(count=200)
	assert study.optimize(max_harm=1e-4, **BOTH).name == "ort:fp32"
	assert study.candidates().result["ort:int8"] == "over budget"
	assert len(study.sample_indices) == 200 and "plain fp32 is the answer" in study.verdict


def test_a_fast_engine_with_one_bad_layer_is_tuned_into_the_budget(int8_wins):
	"""One input is huge and unused, which costs the others their digits in the first layer."""
	first, data = normal(16, 16, deviation=0.25), normal(64, 16, seed=1)
	first[0], data[:, 0] = 0, 1e4
	model = model_from_text(
		"""g (float[N,16] x) => (float[N,16] y) {
            bad = MatMul(x, first)
            bent = Tanh(bad)
            y = MatMul(bent, second)
        }""",
		first=first,
		second=normal(16, 16, deviation=0.25, seed=2),
	)
	study = study_of(model, data=data)
	best = study.optimize(max_error=0.05, **BOTH)
	assert best.name == "ort:int8 tuned" and study.table().rel_error[best.name] <= 0.05
	assert study.candidates().rel_error["ort:int8"] > 0.05


def test_one_sample_confirms_no_quantized_engine(int8_wins):
	study = study_of(count=1)
	assert study.optimize(max_error=0.5, **BOTH).name == "ort:fp32"
	assert study.candidates().result["ort:int8"] == "not confirmed"


def test_synthetic_data_is_named_in_the_conclusion(int8_wins):
	study = study_of(data=None)
	study.optimize(max_error=0.5, **BOTH)
	assert "(error <= 0.5) on synthetic data" in study.verdict


def test_with_nothing_within_the_budget_it_raises_and_keeps_its_measurements():
	study = study_of()
	with pytest.raises(StudyError, match=r"No engine is confirmed.*`ort:fp16` comes nearest"):
		study.optimize(max_error=1e-9, variants="ort:fp16", progress=False)
	assert study.candidates().result.tolist() == ["over budget"] and len(study.variants) == 1


def test_a_search_that_is_out_of_time_at_once_still_gives_a_confirmed_engine():
	study = study_of()
	assert study.optimize(time_limit=1e-3, progress=False).name == "ort:fp32"
	assert "reached its time limit" in repr(study.candidates())
	assert "plain fp32 is within" in study.verdict


def test_the_time_limit_stops_a_build_that_never_ends(monkeypatch):
	study = study_of()

	def endless_in_int8(evaluation, variant, progress):
		time.sleep(1e4 * (variant.precision == "int8"))
		return tasks.effective_precision(evaluation, variant, progress)  # a worker's is not patched

	monkeypatch.setattr(tasks, "effective_precision", endless_in_int8)
	assert study.optimize(time_limit=5, progress=False).precision != "int8"
	assert study.record.optimizations[0].outcome == "out of time"
	assert study.candidates().result["ort:int8"] == "not reached"


def test_the_time_limit_waits_for_another_answer_if_the_leader_has_failed(int8_wins, monkeypatch):
	scripted = optimizing._InWorkers.time

	def fails_as_the_alarm_rings(self, contenders, effort):
		scripted(self, contenders, effort)
		if effort == USUAL and len(contenders) > 1 and self._answer.name == "ort:fp32":
			self._answer.failure, self._seconds = "It crashed.", 1e-3
			self._expire()

	monkeypatch.setattr(optimizing._InWorkers, "time", fails_as_the_alarm_rings)
	study = study_of()
	assert study.optimize(max_error=0.1, progress=False).name == "ort:int8"
	assert study.candidates().result["ort:fp32"] == "failed"
	assert study.record.optimizations[0].outcome == "out of time"


def test_a_leader_that_fails_just_after_the_time_limit_loses_no_measurements(monkeypatch):
	def time_is_up(self, answer):
		really(self, answer)
		answer.failure = "It crashed."

	study, really = study_of(), optimizing._InWorkers.found_an_answer
	monkeypatch.setattr(optimizing._InWorkers, "found_an_answer", time_is_up)
	with pytest.raises(StudyError, match=r"`ort:fp32` failed. It crashed. .* its time limit"):
		study.optimize(time_limit=1e-3, progress=False)
	assert study.candidates().result["ort:fp32"] == "failed"


def test_the_studys_own_rows_take_part(int8_wins):
	mine = wb.Variant("ort", "int8", calibrator="max", keep=["node:hidden"], name="mine")
	study = study_of(variants=[mine])
	assert study.optimize(max_error=0.1, time_limit=1e-3, progress=False) == mine


def test_the_first_shape_is_timed_and_a_close_call_for_longer(monkeypatch):
	schedules, really = [], optimizing._InWorkers.time

	def keeper(setup, *rest):
		schedules.append(setup.schedule)
		return Timekeeper(setup, *rest)

	def at_every_effort(self, contenders, effort):
		for each in (GLANCE, USUAL, CAREFUL):
			really(self, contenders, each)

	monkeypatch.setattr(optimizing, "Timekeeper", keeper)
	monkeypatch.setattr(optimizing._InWorkers, "time", at_every_effort)
	study = study_of(batch_sizes=[2, 8])
	study.optimize(variants="ort:fp32", progress=False)
	assert "ms at batch 2" in study.candidates().attrs["notes"][0]
	assert schedules[CAREFUL].time_budget > schedules[USUAL].time_budget == QUICK["time_budget"]


def test_a_build_that_failed_ahead_is_not_tried_again(int8_wins, monkeypatch):
	monkeypatch.setattr(optimizing, "build_ahead", lambda *_: {"ort:int8": BuildError("No room.")})
	study = study_of()
	assert study.optimize(max_error=0.1, **BOTH).name == "ort:fp32"
	assert study.candidates().loc["ort:int8", ["result", "note"]].tolist() == ["failed", "No room."]


def test_the_conclusion_says_what_else_was_held_to_a_budget():
	model = model_from_text(
		"""g (float[N,16] x) => (float[N,10] logits, float[N,16] embedding) {
            embedding = Tanh(x)
            logits = MatMul(x, w)
        }""",
		w=normal(16, 10),
	)
	study = study_of(model, task="classification")
	study.optimize(variants="ort:fp32", progress=False)
	assert "Output 'embedding' was also held to" in " ".join(study.candidates().attrs["notes"])


def test_cancel_gives_the_leader_so_far_and_with_none_it_raises(int8_wins):
	study = study_of()

	def cancel_at(words):
		def watch(stage, fraction):
			if stage.startswith(words):
				study.cancel()

		return watch

	with pytest.raises(Cancelled):
		study.optimize(max_error=0.1, progress=cancel_at("ort:fp32"))
	assert not study.record.optimizations
	best = study.optimize(max_error=0.1, progress=cancel_at("ort:int4"))
	assert best.name == "ort:int8" and study.table().status[best.name] == "cancelled"
	assert "The search was cancelled" in repr(study.candidates())
	assert study.add(best, progress=False).table().status[best.name] == "ok"


def test_what_cannot_be_optimized_says_why(tmp_path):
	study = study_of()
	for options, words in [
		({"max_harm": 0.1, "max_error": 0.1}, "optimize takes one budget"),
		({"max_harm": -1}, "cannot be negative"),
		({"time_limit": 0}, "number of seconds"),
		({"variants": "sim:int8"}, "simulated, so it has no speed"),
		({"variants": "ort:bf16@cpu"}, "cannot run here"),
	]:
		with pytest.raises(wb.WorkbenchError, match=words):
			study.optimize(**options)
	with pytest.raises(StudyError, match="has not been optimized"):
		study.candidates()
	with pytest.raises(StudyError, match="goes by measured times"):
		study_of(latency=False).optimize()
	with pytest.raises(StudyError, match="needs the model and the data"):
		wb.load_study(study.save(tmp_path / "a.study")).optimize()


@pytest.mark.gpu
def test_on_tensorrt_the_layers_are_timed_and_the_choice_exports(tmp_path):
	study = study_of(wide_and_narrow(blocks=2), "trt:fp16", data=rows(), calibration=rows(seed=2), batch_sizes=64)
	best = study.optimize(max_error=0.1, variants="trt:fp16, trt:int8", progress=False)
	assert "failed" not in set(study.candidates().result), study.candidates()
	wide = next(one for one in study.record.optimizations[0].layers if "up" in one.nodes)
	assert wide.float_ms > 0 and wide.low_ms > 0
	engine = wb.load_engine(study.export(best, tmp_path / "best.engine", progress=False))
	expected = study.outputs("reference")["y"]
	assert np.linalg.norm(engine(rows()) - expected) <= 0.1 * np.linalg.norm(expected)
