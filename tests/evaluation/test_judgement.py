"""Intervals cover the truth, and the four words follow from them."""

import re

import numpy as np
import pytest
import scipy.special
import scipy.stats

import workbench as wb
from tests.evaluation.cases import answers, looked_up, normal, scores_with
from tests.graphs import mlp, model_from_text


def population(task, seed=0):
	"""Some samples are far more fragile than others, and their tokens suffer together."""
	rng = np.random.default_rng(seed)
	shape = {"samples": (4000, 6), "tokens": (4000, 12, 6), "language": (4000, 12, 20)}[task]
	exact = 2 * rng.normal(size=shape).astype("f")
	fragility = 0.1 * rng.lognormal(0, 0.5, (4000, *[1] * (len(shape) - 1)))
	return exact, (exact + fragility * rng.normal(size=shape)).astype("f")


@pytest.mark.parametrize(("kind", "count"), [("samples", 100), ("tokens", 30), ("language", 16)])
def test_the_interval_covers_the_truth_in_90_of_100_draws(kind, count):
	exact, got = population(kind)
	truth = np.mean(exact.argmax(-1) != got.argmax(-1))
	if kind == "language":
		chances = (scipy.special.softmax(one.astype("d"), -1) for one in (exact, got))
		truth = np.expm1(scipy.stats.entropy(*chances, axis=-1).mean())
	task, covered, widths = "language" if kind == "language" else "classification", 0, []
	for seed in range(100):
		rows = np.random.default_rng(seed).choice(4000, count)
		found = answers(got[rows], exact[rows], task)
		covered += found.harm_low <= truth <= found.harm_high
		widths.append(found.harm_high - found.harm_low)
	assert covered >= 90
	assert np.median(widths) < 2.5 * truth


def with_changes(count, changed):
	exact = np.tile(np.array([1, 0], "f"), (count, 1))
	return answers(np.where(np.arange(count)[:, None] < changed, 1 - exact, exact), exact, "classification")


@pytest.mark.parametrize(
	("count", "changed", "word"),
	[
		(1000, 5, "close"),
		(100, 1, "unsure"),
		(100, 3, "unsure"),
		(1000, 50, "drifts"),
		(100, 25, "breaks"),
	],
)
def test_the_judgement_follows_the_interval(count, changed, word):
	assert with_changes(count, changed).judgement == word


def test_the_samples_that_an_unsure_note_asks_for_do_settle_it():
	wanted = re.search(r"About ([\d,]+) samples", with_changes(100, 1).reason)[1]
	count = int(wanted.replace(",", ""))
	assert with_changes(count, count // 100).judgement == "close"
	assert with_changes(count // 10, count // 1000).judgement == "unsure"


@pytest.mark.parametrize("count", [1, 4, 16, 64])
def test_few_samples_with_no_change_are_close_only_if_none_comes_near(count):
	exact = np.tile(np.array([2, 1], "f"), (count, 1))
	evaluation, nudge = looked_up(exact, task="classification"), np.array([0, 1], "f")
	assert scores_with(evaluation, exact + 0.001 * nudge).answers.judgement == "close"
	assert scores_with(evaluation, exact + 0.5 * nudge).answers.judgement == "unsure"


def compare(model, variants, **options):
	return wb.compare(model, variants, latency=False, progress=False, **options)


def test_synthetic_data_shows_that_a_lossy_format_breaks_and_never_that_it_is_close():
	overflow = model_from_text("g (float[N,4] x) => (float[N,4] y) { y = Mul(x, w) }", w=np.full(4, 6e4, "f"))
	assert compare(overflow, "sim:fp16").table().judgement["sim:fp16"] == "breaks"
	words = compare(mlp(), "sim:fp16,ort:fp32").table().judgement
	assert (words["sim:fp16"], words["ort:fp32"]) == ("unsure", "close")


def test_a_random_model_has_its_noise_floor_reported_and_is_not_called_broken():
	model = model_from_text("g (float[N,4] x) => (float[N,4] y) { noise = RandomNormalLike(x)\n y = Add(x, noise) }")
	study = compare(model, "ort:fp32", data=normal(64, 4))
	assert any("noise floor" in note and "RandomNormalLike" in note for note in study.notes)
	assert study.table().judgement["ort:fp32"] in ("close", "unsure")


def test_a_module_whose_buffer_changes_has_its_noise_floor_reported():
	torch = pytest.importorskip("torch")

	class Counting(torch.nn.Module):
		def __init__(self):
			super().__init__()
			self.register_buffer("calls", torch.zeros(()))

		def forward(self, x):
			self.calls += 1
			return x + self.calls

	study = compare(Counting().eval(), "ort:fp32", data=normal(64, 4))
	assert any("noise floor" in note for note in study.notes)
	assert study.table().judgement["ort:fp32"] == "unsure"
