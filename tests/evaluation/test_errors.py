import math

import numpy as np
import pytest
import scipy.spatial
import scipy.special
import scipy.stats

from tests.evaluation import cases
from workbench import WorkbenchError


def scores(got, expected, name="logits", step=32, **options):
	return cases.scores(got, expected, name, batch_size=step, **options)


@pytest.mark.parametrize("seed", range(10))
def test_streamed_figures_match_scipy_on_the_whole_array_for_any_batching(seed):
	rng = np.random.default_rng(seed)
	expected = rng.normal(0, 3, (rng.integers(1, 50), rng.integers(6, 20)))
	got = expected + rng.normal(0, 1, expected.shape)
	labels = rng.integers(0, 6, len(expected))
	found = scores(got, expected, labels=labels, step=int(rng.integers(1, 20)))
	probabilities = [scipy.special.softmax(one, axis=1) for one in (expected, got)]
	best = [np.argsort(one)[:, -5:] for one in (got, expected)]
	assert found.overall == pytest.approx(
		{
			"rel_error": np.linalg.norm(got - expected) / np.linalg.norm(expected),
			"max_abs_error": np.abs(got - expected).max(),
			"cosine": 1 - scipy.spatial.distance.cosine(got.ravel(), expected.ravel()),
			"nonfinite": 0,
			"top1_agreement": np.mean(got.argmax(1) == expected.argmax(1)),
			"top5_agreement": np.mean([len({*a} & {*b}) / 5 for a, b in zip(*best, strict=True)]),
			"kl_divergence": scipy.stats.entropy(*probabilities, axis=1).mean(),
			"accuracy": np.mean(got.argmax(1) == labels),
		}
	)
	by_sample = np.linalg.norm(got - expected, axis=1) / np.linalg.norm(expected, axis=1)
	np.testing.assert_allclose(found.sample_errors, by_sample)


def test_probabilities_are_not_put_through_a_second_softmax():
	expected, got = np.array([[0.9, 0.1]]), np.array([[0.5, 0.5]])
	divergence = scores(got, expected).overall["kl_divergence"]
	assert divergence == pytest.approx(0.9 * math.log(1.8) + 0.1 * math.log(0.2))


def test_psnr_uses_the_range_of_the_reference():
	expected = np.linspace(0, 1, 32).reshape(2, 1, 4, 4)
	assert scores(expected + 0.1, expected, "image").overall["psnr_db"] == pytest.approx(20)


@pytest.mark.parametrize("poison", [np.nan, np.inf, -np.inf])
def test_a_value_that_is_not_finite_makes_the_error_infinite(poison):
	expected = np.ones((3, 4))
	got = expected.copy()
	got[1, 2] = poison
	found = scores(got, expected)
	assert (found.overall["rel_error"], found.overall["nonfinite"]) == (math.inf, 1)
	assert found.sample_errors.tolist() == [0, math.inf, 0]


def test_a_nan_never_agrees_with_class_zero():
	found = scores(np.full((1, 2), np.nan), np.array([[1.0, 0.0]]), labels=np.array([0]))
	assert found.overall["top1_agreement"] == found.overall["accuracy"] == 0


def test_an_infinity_that_the_reference_shares_is_left_out_and_mentioned():
	found = scores(np.array([[-np.inf, 2.2]]), np.array([[-np.inf, 2.0]]))
	assert found.overall["rel_error"] == pytest.approx(0.1)
	assert "reference itself has 1 NaN" in found.findings[0]


def test_the_worst_output_sets_the_error():
	ones = np.ones((1, 2))
	assert scores({"a": ones, "b": 3 * ones}, {"a": ones, "b": 2 * ones}).error == 0.5


def test_the_gates_error_counts_integers_and_ignores_an_offset_in_the_logits():
	logits, ids = cases.normal(8, 4) - 1000, np.arange(8)
	noisy = scores(logits + cases.normal(8, 4, seed=1), logits)
	assert noisy.error < 0.002 < 0.5 < noisy.worst_error
	assert scores(logits + 10, logits).worst_error == pytest.approx(0.01, rel=0.01)
	other_ids = scores({"y": logits, "ids": ids // 2 * 2}, {"y": logits, "ids": ids})
	assert (other_ids.error, other_ids.worst_error) == (0, 0.5)


def test_an_output_with_nothing_to_measure_fails_the_gate():
	unknown = np.full((4, 3), np.nan)
	found = scores(unknown, unknown, "y")
	assert math.isnan(found.worst_error)
	assert found.answers.judgement == "unsure"


def test_integers_are_compared_by_agreement_and_a_change_of_order_is_named():
	expected = np.array([[1, 2, 3, 4]])
	swapped = scores(np.array([[2, 1, 3, 4]]), expected)
	changed = scores(np.array([[1, 2, 3, 9]]), expected)
	assert (swapped.overall, changed.overall) == ({"agreement": 0.5}, {"agreement": 0.75})
	assert "another order" in swapped.findings[0]
	assert "differs in 1 of 4" in changed.findings[0]


def test_a_users_metric_sees_all_samples_at_once():
	expected = np.arange(10.0).reshape(5, 2)
	metrics = {"median": lambda output, reference: np.median(output[:, 1] * reference[:, 0])}
	assert scores(expected + 1, expected, step=2, metrics=metrics).overall["median"] == 24


def test_labels_past_the_last_class_are_refused():
	with pytest.raises(WorkbenchError, match="are 0 to 2"):
		scores(np.ones((1, 3)), np.ones((1, 3)), labels=np.array([3]), task="classification")


def test_a_large_output_taken_in_pieces_gives_the_figures_of_the_whole():
	rng = np.random.default_rng(0)
	expected = rng.normal(size=(7, 100_000))
	got = expected + rng.normal(size=expected.shape) * np.arange(7)[:, None]
	found = scores(got, expected, labels=expected.argmax(1))
	errors = np.linalg.norm(got - expected, axis=1) / np.linalg.norm(expected, axis=1)
	np.testing.assert_allclose(found.sample_errors, errors)
	assert found.overall["accuracy"] == np.mean(got.argmax(1) == expected.argmax(1))
