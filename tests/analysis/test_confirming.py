"""A check's figure comes from an engine that the unseen samples had no part in."""

import numpy as np
import pytest

from tests.analysis.cases import evaluation_of, normal, scores_of
from tests.graphs import model_from_text
from workbench.analysis import Budget, search_plan
from workbench.analysis.confirming import confirm
from workbench.engines import Variant
from workbench.evaluation.holdout import Holdout
from workbench.progress import ignore

INT8 = Variant("ort", "int8", calibrator="max")


def dense():
	text = "g (float[N,16] x) => (float[N,16] y) { y = MatMul(x, w) }"
	return model_from_text(text, w=normal(16, 16, seed=1))


def test_samples_that_only_their_own_calibration_would_cover_do_not_pass():
	data = normal(40, 16)
	data[Holdout(evaluation_of(dense(), data), True).unseen] *= 10
	evaluation = evaluation_of(dense(), data)
	assert scores_of(evaluation, INT8)["rel_error"] < 0.05
	check = confirm(INT8, Budget(0.05), Holdout(evaluation, True), True, ignore)
	assert check.recalibrates and check.samples == 20
	assert check.overall < 0.05 and check.unseen > 0.5 and not check.passed


def test_a_plan_that_misses_on_the_searched_samples_does_not_pass():
	data, calibration = normal(40, 16), normal(200, 16, seed=2)
	data[0] *= 100
	holdout = Holdout(evaluation_of(dense(), data, calibration=calibration), True)
	holdout.searched = [0]
	check = confirm(INT8, Budget(0.05), holdout, True, ignore)
	assert check.unseen < 0.05 < check.overall and not check.passed and not check.recalibrates


@pytest.mark.parametrize("count", [1, 40])
def test_tuning_hands_over_the_check_that_its_note_describes(count):
	search = search_plan(evaluation_of(dense(), normal(count, 16)), INT8, Budget(0.5))
	np.testing.assert_equal(search.check.unseen, search.confirmed)
	assert search.check.searched and search.check.samples == count // 2
	assert ("calibrated without them" in search.notes[1]) == (count > 1)
