"""Ways in which a damaged model could be called close, or a score could be wrong."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.special
import scipy.stats

from tests.evaluation.cases import (
	answers,
	bigram_model,
	evaluation_of,
	looked_up,
	normal,
	scores_with,
)
from tests.graphs import model_from_text
from workbench.errors import TaskError
from workbench.evaluation import intervals
from workbench.evaluation.judgement import Case
from workbench.evaluation.task import Task
from workbench.evaluation.tasks.judge import Outcome
from workbench.models import load_model

BATCH_SIZES = (1, 7, 32)


def accuracy_lost(outputs, reference, labels):
	return (reference.argmax(1) == labels).mean() - (outputs.argmax(1) == labels).mean()


def share_changed(outputs, reference):
	return (outputs.argmax(1) != reference.argmax(1)).mean()


def counting_model(size=50):
	"""Each token is followed by the next number. Returns its table, and text that it predicts."""
	table = normal(size, size) + 8 * np.roll(np.eye(size, dtype="f"), 1, 1)
	return table, (np.arange(16)[:, None] + np.arange(12)) % size


def masked_model(table, output="logits"):
	return model_from_text(
		f"""g (int64[N,T] ids, int64[N,T] attention_mask)
            => (float[N,T,{table.shape[1]}] {output}) {{ {output} = Gather(table, ids) }}""",
		table=table,
	)


# The task is in doubt


@pytest.mark.parametrize("labels", [None, np.arange(300) % 50 == 0])
def test_a_risk_that_never_reaches_its_threshold_is_also_held_as_a_quantity(labels):
	risk = scipy.special.expit(normal(300, 1) - 6)
	found = answers(risk[::-1], risk, name="probability", labels=labels)
	assert (found.harm, found.judgement) == (0, "unsure")
	assert "As regression" in found.reason


def test_a_guessed_embedding_is_also_held_as_quantities():
	values = normal(300, 128)
	assert answers(3 * values, values, name="forecast").judgement == "unsure"
	assert answers(3 * values, values, name="embedding").judgement == "close"


def test_three_class_scores_for_each_pixel_are_not_surely_a_picture():
	def study_of(weight):
		graph = "g (float[N,3,8,8] x) => (float[N,3,8,8] y) { y = Conv(x, w) }"
		return evaluation_of(model_from_text(graph, w=weight.reshape(3, 3, 1, 1)), x)

	x = normal(64, 3, 8, 8)
	assert not study_of(np.eye(3, dtype="f")).jury.info.guessed
	evaluation = study_of(0.01 * np.eye(3, dtype="f") - 1)
	assert evaluation.jury.info.guessed
	exact = np.concatenate([outputs["y"] for _, outputs in evaluation.expected()])
	found = scores_with(evaluation, exact + 0.02 * normal(*exact.shape, seed=1)).answers
	assert found.harm_high < 0.01 and found.judgement == "unsure"
	assert "As segmentation" in found.reason


# No answer changes


def test_a_saturated_softmax_does_not_hide_that_answers_come_near_to_changing():
	logits = np.tile(np.float32([40, 0, 0]), (16, 1))
	exact, got = (scipy.special.softmax(z, 1) for z in (logits, logits + np.float32([0, 10, 0])))
	assert answers(got, exact, "classification").judgement == "unsure"
	got = scipy.special.softmax(logits + np.float32([0, 0.01, 0]), 1)
	assert answers(got, exact, "classification").judgement == "close"


def test_changes_that_cancel_out_in_a_function_are_not_called_no_change():
	exact = np.float32([[0, 1]] * 4 + [[1, 0]] * 16)
	task = Task(accuracy_lost, budget=0.01)
	found = answers(np.roll(exact, 4, 0), exact, task, labels=np.zeros(20, int))
	assert (found.harm, found.judgement) == (0, "unsure")


@pytest.mark.parametrize("changed", [1, 2, 5])
def test_a_function_that_counts_rare_changes_gets_about_the_exact_upper_limit(changed):
	exact = normal(150, 4)
	got = np.concatenate([-exact[:changed], exact[changed:]])
	limit = scipy.stats.binomtest(changed, 150).proportion_ci().high
	found = answers(got, exact, Task(share_changed, budget=0.02))
	assert found.harm_high == pytest.approx(limit, rel=0.2)


# Intervals and the noise floor


def test_a_share_of_tokens_allows_for_one_more_sample_as_bad_as_the_worst():
	changed, counted = np.array([100, *[1] * 29]), np.full(30, 100)
	t, shares = scipy.stats.t.ppf(0.975, 30), np.append(changed, 100) / 100
	assert intervals.share(changed, counted).high > shares.mean() + t * scipy.stats.sem(shares)


def test_the_pixels_of_one_picture_change_together_and_widen_the_interval():
	exact = normal(20, 2, 32, 32)
	got = np.concatenate([-exact[:1], exact[1:]])
	found = answers(got, exact, "segmentation")
	assert found.harm_low < 0.02 < found.harm and found.judgement == "unsure"


@pytest.mark.parametrize(("harm", "word"), [(0.09, "unsure"), (0.11, "drifts")])
def test_only_harm_within_twice_the_noise_floor_is_excused(harm, word):
	outcome = Outcome(intervals.Estimate(harm, harm, harm), 100, harm)
	assert Case(outcome, 0.02, lossy=True, noise=0.05).judgement()[0] == word


# Outputs that were not measured, or hardly


@pytest.mark.parametrize("task", ["embedding", "segmentation", "classification"])
def test_an_answer_that_is_nan_in_the_reference_passes_nothing(task):
	exact = np.full((200, 4, 3, 3), np.nan, "f")
	found = answers(exact.copy(), exact, task)
	assert np.isnan(found.harm) and found.judgement == "unsure"


def test_a_second_output_that_was_not_measured_passes_nothing():
	outputs = {"logits": normal(300, 4), "aux_logits": np.full((300, 3), np.nan, "f")}
	found = scores_with(looked_up(outputs), outputs).answers
	assert (found.judgement, found.other_output) == ("unsure", "aux_logits")


def test_sparse_integers_do_not_agree_by_their_zeros():
	outputs = {"logits": normal(300, 4), "flags": np.eye(300, dtype="i8")}
	evaluation = looked_up(outputs)
	assert scores_with(evaluation, outputs).answers.judgement == "close"
	wiped = outputs | {"flags": 0 * outputs["flags"]}
	assert scores_with(evaluation, wiped).answers.judgement == "breaks"


# Padding


@pytest.mark.parametrize("noise", ["RandomUniformLike<high=1e-6>", "RandomNormalLike<scale=0.5>"])
def test_the_mask_of_a_random_model_is_still_probed(noise):
	graph = model_from_text(
		f"""g (float[N,T,4] x, bool[N,T] mask) => (float[N,T,4] y) {{
            real = Not(mask)\n weights = Cast<to=1>(real)\n wide = Unsqueeze(weights, two)
            kept = Mul(x, wide)\n total = ReduceSum(kept, one)\n noise = {noise}(x)
            y = Sum(x, total, noise)
        }}""",
		two=np.array([2]),
		one=np.array([1]),
	)
	data = {"x": normal(8, 8, 4), "mask": np.tile(np.arange(8) > 5, (8, 1))}
	assert evaluation_of(graph, data).layout.masks == {"mask": "1 is padding"}


def test_an_embedding_is_pooled_over_real_tokens_alone():
	table, ids = normal(50, 16), np.random.default_rng(0).integers(50, size=(40, 12))
	mask = np.tile(np.arange(12) < 6, (40, 1)).astype("i8")
	evaluation = evaluation_of(masked_model(table, "hidden"), {"ids": ids, "attention_mask": mask})
	got = np.where(mask[..., None], table[ids], 100 * normal(40, 12, 16))
	assert evaluation.jury.info.name == "embedding"
	assert scores_with(evaluation, got.astype("f")).answers.harm == 0


def test_the_padding_after_a_text_is_no_token_to_predict():
	table, ids = counting_model()
	mask = np.tile(np.arange(12) < 6, (16, 1)).astype("i8")
	evaluation = evaluation_of(masked_model(table), {"ids": ids * mask, "attention_mask": mask})
	chances = scipy.special.log_softmax(table, 1)[ids[:, :5], ids[:, 1:6]]
	score = scores_with(evaluation, table[ids * mask]).answers.score
	assert score == pytest.approx(np.exp(-chances.mean()), rel=1e-4)


@pytest.mark.parametrize("task", ["language", "classification"])
def test_positions_without_labels_are_padding_only_where_the_tokens_repeat(task):
	table, ids = counting_model()
	labels = np.where(np.arange(12) < 3, ids, -100)

	def harm(ids):
		got = table[ids].copy()
		got[:, 3:] *= -1
		return scores_with(evaluation_of(bigram_model(table), ids, labels, task), got).answers.harm

	assert harm(ids) > 0.5
	assert harm(np.where(labels < 0, 49, ids)) == 0


def test_padding_that_nothing_marks_is_pointed_out():
	table, ids = counting_model()
	for last, noted in ((6, True), (12, False)):
		evaluation = evaluation_of(bigram_model(table), np.where(np.arange(12) < last, ids, 0))
		assert ("looks like padding" in " ".join(evaluation.jury.info.notes)) == noted


# Labels


def test_labels_of_minus_one_and_one_are_refused_and_not_halved():
	with pytest.raises(TaskError, match="labels > 0"):
		looked_up(normal(20, 1), labels=np.resize([-1, 1], 20), task="classification")


@pytest.mark.parametrize("batch_size", BATCH_SIZES)
def test_a_first_text_without_labels_does_not_decide_the_shift(batch_size):
	table, ids = counting_model()
	labels = np.concatenate([np.full((1, 12), -100), ids[1:]])
	evaluation = evaluation_of(bigram_model(table), ids, labels, "language", batch_size)
	assert scores_with(evaluation, table[ids]).answers.score < 1.1


@pytest.mark.parametrize("batch_size", BATCH_SIZES)
def test_a_first_sample_with_one_label_does_not_rule_out_several(batch_size):
	logits = np.concatenate([np.float32([[1, -1, -1, -1]]), normal(63, 4)])
	labels = (logits > 0).astype(int)
	assert answers(logits + 0, logits, name="logits", labels=labels, batch_size=batch_size).score == 1


@pytest.mark.parametrize("batch_size", BATCH_SIZES)
def test_void_is_void_also_in_a_picture_with_no_object(batch_size):
	logits = -np.ones((8, 1, 8, 8), "f")
	logits[:4, :, 2:5, 2:5] = 1
	labels = np.where(np.arange(8)[:, None] == 0, 255, logits[:, 0] > 0)
	found = answers(logits + 0, logits, "segmentation", labels=labels, batch_size=batch_size)
	assert found.score == 1


def test_one_hot_masks_make_three_channels_a_segmentation():
	logits = normal(8, 3, 8, 8)
	evaluation = looked_up(logits, labels=(logits == logits.max(1, keepdims=True)).astype("f"))
	assert evaluation.jury.info.name == "segmentation"
	assert scores_with(evaluation, logits + 0).answers.score == 1


def test_targets_in_bytes_are_scaled_to_outputs_from_0_to_1():
	targets = np.random.default_rng(0).integers(256, size=(8, 1, 16, 16)).astype("u1")
	pictures = (targets / 255 + 0.01).astype("f")
	assert answers(pictures + 0, pictures, "image", labels=targets).score == pytest.approx(40, 1e-3)


@pytest.mark.parametrize("by_name", [False, True])
def test_a_span_changes_with_its_start_or_its_end(by_name):
	graph = model_from_text(
		"""g (int64[N,T] ids) => (float[N,T] start_logits, float[N,T] end_logits) {
            start_logits = Gather(starts, ids)\n end_logits = Gather(ends, ids)
        }""",
		starts=-np.arange(50, dtype="f"),
		ends=np.arange(50, dtype="f"),
	)
	ids = np.arange(10)[:, None] + np.arange(6)
	labels = {"start_positions": np.zeros(10, int), "end_positions": np.full(10, 5)}
	evaluation = evaluation_of(graph, ids, labels if by_name else np.stack([*labels.values()], 1))
	got = {"start_logits": -ids.astype("f"), "end_logits": ids.astype("f")}
	got["end_logits"][3, 1] = 99
	found = scores_with(evaluation, got).answers
	assert (found.harm, found.score) == (0.1, 0.9)
	assert found.changes.values.tolist() == [[3, "3 4 5 6 7 8 (0 to 5)", "3 4 (0 to 1)"]]


def test_an_embedding_with_class_labels_is_not_surely_a_classifier():
	labels = np.arange(64) % 4
	vectors = normal(64, 512) + 9 * np.eye(512, dtype="f")[100 + labels]
	assert looked_up(vectors, labels=labels).jury.info.name == "embedding"
	named = looked_up(vectors, name="logits", labels=labels).jury.info
	assert named.name == "classification" and "no better than chance" in named.notes[0]


# Harm within the budget


@pytest.mark.parametrize("width", [1, 2])
def test_a_rare_class_that_vanishes_is_not_close(width):
	exact = np.where(np.arange(2000) % 100 == 0, 3, -3).astype("f")[:, None] * np.float32([-1, 1])
	exact = exact[:, -width:]
	found = answers(exact[[1] * 2000], exact, "classification")
	assert (found.harm, found.judgement) == (0.01, "drifts")
	assert "20 of the 20" in found.reason
	assert answers(exact[[1, *range(1, 2000)]], exact, "classification").judgement == "close"


def test_the_first_step_of_a_decoder_does_not_show_that_its_text_holds():
	model = replace(load_model(bigram_model(normal(50, 50))), architecture="ForConditionalGeneration")
	for steps, word in ((1, "unsure"), (2, "close")):
		ids = np.arange(8 * steps).reshape(8, steps)
		assert scores_with(evaluation_of(model, ids), normal(50, 50)[ids]).answers.judgement == word


def test_a_budget_in_percent_is_refused():
	with pytest.raises(TaskError, match="for 2%"):
		looked_up(normal(8, 4), task=Task("classification", budget=2))
