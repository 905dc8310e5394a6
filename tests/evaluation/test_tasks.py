"""Each task's harm and score, against a figure worked out another way."""

import math

import numpy as np
import pytest
import scipy.spatial
import scipy.special
import scipy.stats

import workbench as wb
from tests.evaluation.cases import (
	answers,
	bigram_model,
	evaluation_of,
	looked_up,
	normal,
	scores_with,
)
from workbench.errors import TaskError


def noisy(values, size, seed=1):
	return values + size * normal(*values.shape, seed=seed)


def test_classification_lists_each_changed_answer_by_name():
	exact = normal(60, 3)
	got, labels, names = noisy(exact, 0.7), np.arange(60) % 3, np.array(["ant", "bee", "cow"])
	found = answers(got, exact, wb.Task("classification", class_names=names), labels=labels)
	changed = np.flatnonzero(got.argmax(1) != exact.argmax(1))
	assert (found.harm, found.score) == (len(changed) / 60, np.mean(got.argmax(1) == labels))
	assert found.changes[["sample", "before", "after"]].values.tolist() == [
		[at, names[exact[at].argmax()], names[got[at].argmax()]] for at in changed
	]
	interval = scipy.stats.binomtest(len(changed), 60).proportion_ci()
	assert (found.harm_low, found.harm_high) == pytest.approx(interval)


@pytest.mark.parametrize(("width", "threshold"), [(1, 0.5), (1, 0.9), (4, 0.3)])
def test_yes_or_no_answers_are_cut_at_the_threshold(width, threshold):
	exact = 2 * normal(200, width)
	got = noisy(exact, 0.5)
	before, after = (scipy.special.expit(one) > threshold for one in (exact, got))
	task = wb.Task("classification", threshold=threshold)
	found = answers(got, exact, task, name="logits", labels=before.astype(int))
	assert 0 < found.harm == (before != after).any(1).mean() == pytest.approx(1 - found.score)


def test_labels_of_minus_100_are_not_counted_for_tokens():
	exact = normal(6, 5, 3)
	labels = np.where(np.arange(5) < 2, exact.argmax(-1), -100)
	assert answers(exact, exact, "classification", labels=labels).score == 1


TABLE = 2 * normal(30, 30)
IDS = np.random.default_rng(0).integers(0, 30, (20, 9))


def perplexity(logits, targets):
	logs = scipy.special.log_softmax(logits.astype("d"), -1)
	chosen = np.take_along_axis(logs, targets.clip(0)[..., None], -1)[..., 0]
	return math.exp(-chosen[targets >= 0].mean())


def test_language_harm_is_the_expected_rise_in_perplexity_and_labels_are_shifted():
	got = noisy(TABLE[IDS], 0.3)
	evaluation = evaluation_of(bigram_model(TABLE), IDS, labels=IDS)
	found = scores_with(evaluation, got - 70).answers
	chances = (scipy.special.softmax(one.astype("d"), -1) for one in (TABLE[IDS], got))
	divergence = scipy.stats.entropy(*chances, axis=-1).mean()
	assert evaluation.jury.info.name == "language"
	assert found.harm == pytest.approx(math.expm1(divergence), rel=1e-3)
	assert found.score == pytest.approx(perplexity(got[:, :-1], IDS[:, 1:]), rel=1e-4)
	changed = np.argwhere(got.argmax(-1) != TABLE[IDS].argmax(-1))
	assert found.changes[["sample", "position"]].values.tolist() == changed.tolist()


def test_labels_that_are_shifted_already_stay_and_minus_100_is_ignored():
	labels = np.where(np.arange(9) % 3 == 1, -100, np.roll(IDS, -1, 1))
	evaluation = evaluation_of(bigram_model(TABLE), IDS, labels=labels)
	found = scores_with(evaluation, TABLE[IDS]).answers
	assert found.score == pytest.approx(perplexity(TABLE[IDS], labels), rel=1e-4)


def test_a_model_that_echoes_its_tokens_is_not_scored_on_the_next_ones():
	echo = 9 * np.eye(30, dtype="f")
	found = scores_with(evaluation_of(bigram_model(echo), IDS, labels=IDS), echo[IDS]).answers
	assert found.score == pytest.approx(perplexity(echo[IDS], IDS), rel=1e-4)


def mean_iou(first, second, classes):
	overlaps = [((first == c) & (second == c)).sum() / ((first == c) | (second == c)).sum() for c in classes]
	return np.mean(overlaps)


def test_segmentation_is_judged_by_mean_iou_and_void_pixels_are_not_scored():
	exact = normal(10, 4, 12, 12)
	got, labels = noisy(exact, 0.3), noisy(exact, 1, seed=2).argmax(1)
	labels[:, :3] = 255
	found = answers(got, exact, labels=labels)
	assert found.harm == pytest.approx(1 - mean_iou(got.argmax(1), exact.argmax(1), range(4)))
	assert found.score == pytest.approx(mean_iou(got.argmax(1)[:, 3:], labels[:, 3:], range(4)))
	assert found.changes.pixels.sum() == (got.argmax(1) != exact.argmax(1)).sum()
	assert found.harm_low < found.harm < found.harm_high


def test_one_stray_pixel_of_an_absent_class_is_not_a_lost_class():
	exact = normal(8, 3, 64, 64) - np.array([0, 0, 99], "f").reshape(3, 1, 1)
	got = exact.copy()
	got[0, 2, 0, 0] = 99
	assert 0 < answers(got, exact, "segmentation").harm < 0.02


def test_a_small_object_that_vanishes_breaks_a_mask():
	exact = np.full((8, 1, 64, 64), -5, "f")
	exact[:, :, :4, :4] = 5
	assert answers(np.full_like(exact, -5), exact, "segmentation").judgement == "breaks"


def test_embedding_harm_is_the_share_of_neighbours_that_change():
	exact, labels = normal(80, 12), np.arange(80) % 2
	got = 3 * noisy(exact, 0.2)

	def nearest(vectors):
		return scipy.spatial.distance.cdist(vectors, vectors, "cosine").argsort(1)[:, 1:11]

	kept = [len({*old} & {*new}) for old, new in zip(nearest(exact), nearest(got), strict=True)]
	found = answers(got, exact, "embedding", labels=labels)
	assert found.harm == pytest.approx(1 - np.mean(kept) / 10)
	assert found.score == np.mean(labels[nearest(got)[:, 0]] == labels)
	assert len(found.changes) == 800 - sum(kept)


def test_copies_of_a_sample_are_equally_near_whatever_their_order():
	exact = np.repeat(normal(2, 12), 20, axis=0)
	assert answers(noisy(exact, 1e-4), exact, "embedding").harm == 0


def test_image_harm_and_score_are_peak_signal_to_noise_ratios():
	exact = np.linspace(0, 2, 8 * 3 * 25, dtype="f").reshape(8, 3, 5, 5)
	found = answers(exact + 0.02, exact, labels=exact - 0.18)
	assert (found.harm, found.score) == pytest.approx((0.01, 20), rel=1e-4)


def test_regression_is_judged_by_its_worst_column_however_small():
	exact = normal(100, 3) * np.array([1000, 1, 0.001], "f") + np.array([0, 300, 0], "f")
	got = noisy(exact, 1e-4)
	found = answers(got, exact, "regression", labels=exact + 2)
	errors = np.sqrt(np.square(got.astype("d") - exact).mean(0))
	assert found.harm == pytest.approx((errors / exact.std(0)).max(), rel=1e-4)
	assert found.score == pytest.approx(2, rel=1e-3)
	assert set(found.changes.position) == {2}


def test_a_function_sees_the_whole_data_with_labels_and_inputs():
	exact = normal(70, 2)

	def worst(outputs, reference, labels, inputs):
		assert len(inputs) == 70 and (labels == inputs + 0.5).all()
		assert (reference == exact[inputs]).all()
		return np.abs(outputs - reference).mean()

	got = noisy(exact, 0.1)
	found = answers(got, exact, wb.Task(worst, budget=0.02), labels=np.arange(70) + 0.5)
	assert found.harm == pytest.approx(np.abs(got - exact).mean())
	error = np.abs(got - exact).mean(1).std() / math.sqrt(70)
	assert found.harm_high - found.harm_low == pytest.approx(2 * 1.96 * error, rel=0.25)
	assert found.judgement == "drifts"


@pytest.mark.parametrize(
	("function", "message"),
	[
		(lambda a, b: 0, "takes `a`"),
		(lambda reference: 0, "must take `outputs`"),
		(lambda outputs, labels: 0, "there are none"),
		(lambda outputs: outputs, "must return one number"),
	],
)
def test_a_function_that_cannot_be_a_task_is_refused(function, message):
	with pytest.raises(TaskError, match=message):
		answers(normal(4, 2), normal(4, 2), wb.Task(function, budget=0.1))


SHAPES = {
	"classification": [(), (1,), (5,), (5, 1, 1), (4, 5), (1, 5)],
	"segmentation": [(6, 6), (1, 6, 6), (3, 6, 6), (2, 3, 4, 4)],
	"embedding": [(8,), (3, 8), (8, 2, 2)],
	"language": [(9,), (4, 9)],
	"image": [(6, 6), (3, 6, 6), (6, 6, 3), (1, 3, 4, 4)],
	"regression": [(), (1,), (3,), (4, 3), (2, 3, 3), (1100,)],
}
CASES = [(task, shape) for task, shapes in SHAPES.items() for shape in shapes]


@pytest.mark.parametrize(("task", "shape"), CASES, ids=str)
def test_harm_is_the_same_at_any_batch_size(task, shape):
	exact = normal(45, *shape)
	found = [answers(noisy(exact, 0.4), exact, task, batch_size=size) for size in (1, 7, 32)]
	assert found[0].harm > 0
	for other in found[1:]:
		for figure in ("harm", "harm_low", "harm_high", "change_count"):
			assert getattr(other, figure) == pytest.approx(getattr(found[0], figure), rel=1e-6)
		assert [one.sample for one in other.exhibits] == [one.sample for one in found[0].exhibits]


@pytest.mark.parametrize(("task", "shape"), CASES, ids=str)
def test_equal_outputs_are_close_and_one_nan_or_another_shape_breaks(task, shape):
	exact = normal(12, *shape)
	evaluation, poisoned = looked_up(exact, task=task), exact.copy()
	poisoned.flat[-1] = np.nan
	equal = scores_with(evaluation, exact.copy()).answers
	assert (equal.harm, equal.judgement, equal.change_count) == (0, "close", 0)
	assert scores_with(evaluation, poisoned).answers.judgement == "breaks"
	assert scores_with(evaluation, np.stack([exact] * 2, -1)).answers.judgement == "breaks"


@pytest.mark.parametrize("task", SHAPES)
def test_labels_that_a_task_cannot_use_are_refused(task):
	with pytest.raises(TaskError, match="labels cannot be used"):
		looked_up(normal(6, *SHAPES[task][-1]), task=task, labels=normal(6, 7))
