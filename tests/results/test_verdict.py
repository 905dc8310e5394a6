"""Which row the verdict recommends, and what it claims of its speed and size."""

import numpy as np
import pytest

import workbench as wb
from tests.graphs import mlp
from tests.plots.records import noisy_record
from tests.precision.helpers import normal
from workbench.results.verdict import verdict
from workbench.timing.rounds import Timing, speedup


@pytest.fixture
def study():
	"""Three close rows, of which a test makes what it needs."""
	variants = ["sim:fp16", wb.Variant("ort", "fp16", name="real"), "ort:fp32"]
	task = wb.Task("regression", budget=0.1)
	return wb.compare(mlp(), variants, data=normal(64, 16), task=task, latency=False, progress=False)


def time_rows(study, **rounds):
	timings = {name: Timing(np.array(ms), np.array(ms), "once") for name, ms in rounds.items()}
	for name, timing in timings.items():
		timing.speedup = list(speedup(timing, timings["reference"]))
		study.record.rows[name].timings = [timing]


def test_a_simulation_is_never_recommended_over_a_gpu(study):
	rows = study.record.rows
	del rows["ort:fp32"]
	rows["real"].size_mb *= 3
	assert study.verdict.startswith("sim:fp16")
	rows["real"].device = "cuda:0"
	assert study.verdict.startswith("'real'")
	rows["real"].scores.answers.judgement = "drifts"
	assert study.verdict.startswith("Only in simulation does sim:fp16 stay close")
	rows["sim:fp16"].variant["keep"] = ["node:logits"]  # a plan that no GPU has run
	assert study.verdict.startswith("sim:fp16")


@pytest.mark.parametrize(
	("rounds", "claim", "same"),
	[
		([1.0] * 20, "'real' is the fastest", ""),
		([2.0] * 20, "ort:fp32 is as fast as 'real'", "reference, ort:fp32"),
		([1.0] * 5, "speed against 'real' is not known", ""),
		([1.4] * 14 + [1.99] * 6, "speed against 'real' is not known", ""),
		([1.0, 4.0] * 10, "speed against 'real' is not known", ""),
	],
	ids=["faster", "equal", "few runs", "lopsided", "noisy"],
)
def test_a_difference_that_the_runs_leave_open_is_not_called_none(study, rounds, claim, same):
	steady = [2.0] * len(rounds)
	time_rows(study, **{"reference": steady, "real": rounds, "ort:fp32": steady})
	assert claim in study.verdict
	assert study.latency().set_index("variant").same_speed_as["real"] == same


def test_a_close_row_on_a_gpu_comes_before_a_smaller_simulation_of_another_plan(study):
	study.record.rows["ort:fp32"].device = "cuda:0"
	del study.record.rows["real"]
	assert study.verdict.startswith("ort:fp32")


@pytest.mark.parametrize(("runs", "claim"), [(5, "too few or too noisy"), (20, "gains no speed")])
def test_a_row_is_called_slower_than_the_reference_only_on_enough_runs(study, runs, claim):
	time_rows(study, reference=[1.0] * runs, real=[2.0] * runs)
	assert claim in study.verdict
	assert ("gains no speed" in study.verdict) == ("slower than" in study.verdict) == (runs == 20)


def test_sizes_within_a_tenth_count_as_equal_and_no_gain_is_said():
	record = noisy_record((8, 4), {"sim:fp16": 1e-4, "sim:bf16": 1e-5, "sim:tf32": 1e-6})
	for row, size in zip(record.rows.values(), (4, 2, 2.1, 3), strict=True):
		row.size_mb = size
	assert verdict(record)[0].startswith("sim:bf16 stays close to the reference, and is the most accurate of the 2 ")
	record.rows["sim:bf16"].size_mb, record.rows["reference"].size_mb = 2.5, 2
	assert verdict(record)[0].startswith("sim:fp16 is the smallest")
	assert "2 MB (no smaller than the reference)" in verdict(record)[0]
