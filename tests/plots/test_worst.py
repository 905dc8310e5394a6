"""The worst sample is kept wherever it lies, and every view names the same one."""

import html
import re
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import workbench as wb
from tests.graphs import model_from_text
from tests.plots.records import add_layers, noisy_record, record_of
from tests.plots.studies import LATE, late_study, two_output_study
from tests.plots.test_figures import cells, traces
from workbench.data import Batch, BySample, Layout
from workbench.evaluation.pair import Pair
from workbench.plots import StudyPlots, heatmaps
from workbench.plots.picture_marks import png_source
from workbench.plots.planes import as_picture
from workbench.plots.style import number
from workbench.plots.summary import worst_samples_table
from workbench.results.worst import WorstKeeper
from workbench.study.workers import WorkerPool


def subtitle(figure):
	return html.unescape(figure.layout.annotations[0].text).replace("<br>", "")


def picks(record, variant):
	pattern = r'data-pick="(\d+)" data-variant="([^"]*)" data-output="([^"]*)"'
	return re.findall(pattern, worst_samples_table(record, variant))


@pytest.fixture(scope="module")
def late():
	return late_study()


@pytest.fixture(scope="module")
def two():
	return two_output_study()


@pytest.mark.parametrize("reopen", [False, True])
def test_the_worst_sample_is_shown_though_it_lies_past_the_first_ones(late, reopen, tmp_path):
	study, x = late
	study = wb.load_study(study.save(tmp_path / "late.study")) if reopen else study
	assert len(study.record.data.inputs["x"]) < len(study.outputs("sim:fp16")["y"]) == 64 < LATE
	assert study.worst_samples("sim:fp16")["position"][0] == LATE
	figure = study.plot.errors("sim:fp16")
	assert f"The worst is sample {LATE}." in subtitle(figure)
	assert np.nanmax(cells(figure, "reference")) == 300**2 and traces(figure, "NaN or ∞")
	(picture,) = (trace for trace in figure.data if trace.type == "image")
	assert picture.source == png_source(as_picture(x[LATE], 160))
	assert picks(study.record, "sim:fp16")[0] == (str(LATE), "sim:fp16", "y")
	page = study.report(tmp_path / "report.html").read_text("utf-8")
	assert f"The worst is sample {LATE}." in page and png_source(as_picture(x[LATE], 56)) in page


def test_a_variant_that_did_not_keep_anothers_worst_sample_says_so(late):
	figure = late[0].plot.errors()
	assert "not<br>kept" in [note.text for note in figure.layout.annotations]
	assert "keeps only its own worst" in subtitle(figure)
	with pytest.raises(wb.WorkbenchError, match=f"0 to 63, and for the worst of the rest: {LATE}"):
		late[0].plot.errors("sim:fp16", sample=LATE - 1)


def test_a_repeated_study_takes_the_worst_samples_from_the_cache(late, monkeypatch):
	call, asked = WorkerPool.call, []

	def noted(pool, environment, task, *arguments, **options):
		asked.append(task.__name__)
		return call(pool, environment, task, *arguments, **options)

	monkeypatch.setattr(WorkerPool, "call", noted)
	assert f"The worst is sample {LATE}." in subtitle(late_study()[0].plot.errors("sim:fp16"))
	assert asked == []


def test_class_scores_past_the_first_ones_have_their_row_and_their_answers():
	model = model_from_text(
		"g (float[N,2] x) => (float[N,500000] y) { s = Mul(x, x)\n y = Pad(s, pads) }",
		pads=np.array([0, 0, 0, 499_998]),
	)
	x = np.tile(np.float32([2, 1]), (40, 1))
	x[37] = 1, 1.0002  # a tie in fp16
	study = wb.compare(model, ["sim:fp16"], data=x, task="classification", latency=False)
	worst = study.worst_samples("sim:fp16").iloc[0]
	assert worst[["sample", "reference_top1", "top1"]].tolist() == [37, 1, 0]
	(trace,) = traces(study.plot.errors(), "sim:fp16")
	assert len(trace.z) == 34 and trace.y[-1] == "37" and trace.z[-1].max() > 0


def test_a_late_samples_padding_is_blank():
	model = model_from_text(
		"""g (float[N,T,1] x, int64[N,T] attention_mask) => (float[N,T,50000] y) {
            real = Cast<to=1>(attention_mask)
            column = Unsqueeze(real, last)
            masked = Mul(x, column)
            y = Expand(masked, size)
        }""",
		last=np.array([2]),
		size=np.array([1, 1, 50_000]),
	)
	data = {"x": np.ones((72, 5, 1), "f"), "attention_mask": np.ones((72, 5), np.int64)}
	data["x"][70], data["attention_mask"][70, 3:] = 1.0004, 0
	study = wb.compare(model, ["sim:fp16"], data=data, task="regression", latency=False)
	assert len(study.outputs("sim:fp16")["y"]) < 70
	blank = np.isnan(cells(study.plot.errors(), "sim:fp16"))
	assert np.flatnonzero(blank.any(1)).tolist() == [3, 4]


def pairs(errors, size=4):
	"""Batches of 8 with these errors, by output."""
	for start in range(0, len(errors["a"]), 8):
		exact = {name: np.ones((8, size), "f") for name in errors}
		got = {n: exact[n] + np.float32(errors[n][start : start + 8, None]) for n in errors}
		batch = Batch({}, Layout((), ()), np.arange(start, start + 8), 8)
		yield Pair(batch, BySample(got), BySample(exact))


def test_with_no_room_the_worst_sample_and_each_outputs_worst_are_still_kept():
	random = np.random.default_rng(0)
	errors = {"a": 1 + random.random(80), "b": random.random(80)}
	keeper = WorstKeeper(0, 0)
	for pair in pairs(errors):
		keeper.add(pair, kept=0)
	assert [one.position for one in keeper.samples[:10]] == np.argsort(-errors["a"])[:10].tolist()
	held = {one.position: sorted(one.outputs) for one in keeper.samples if one.outputs}
	assert held == {errors["a"].argmax(): ["a", "b"], errors["b"].argmax(): ["b"]}


def test_what_is_held_does_not_grow_with_the_samples():
	keeper = WorstKeeper(0, 2**20)
	tracemalloc.start()
	for pair in pairs({"a": np.arange(400.0)}, size=2**15):
		keeper.add(pair, kept=0)
	del pair
	held = tracemalloc.get_traced_memory()[0]
	tracemalloc.stop()
	assert 2**20 <= held < 1.2 * 2**20


def test_each_output_shows_its_own_worst_sample_and_a_row_names_its_output(two):
	table = two.worst_samples("sim:fp16")
	assert picks(two.record, "sim:fp16")[:2] == [("5", "sim:fp16", "b"), ("2", "sim:fp16", "a")]
	for output, row in (("b", 0), ("a", 1), (None, 0)):
		sample, error = table["sample"][row], number(table["rel_error"][row])
		words = f"The worst is sample {sample}. In sim:fp16 its relative error is {error}."
		assert subtitle(two.plot.errors("sim:fp16", output)).startswith(words)
	assert two.plot.errors("sim:fp16", sample=2).layout.title.text == "Errors in output a"


def test_a_study_with_only_its_first_samples_does_not_call_one_of_them_the_worst():
	study = wb.load_study(Path(__file__).parents[2] / "notebooks" / "resnet50_on_a_gpu.study")
	assert subtitle(study.plot.errors()).startswith("Of the first 1 sample, the worst is sample 0.")
	assert "no heatmap of these samples" in worst_samples_table(study.record, "trt:fp16")


def test_a_layers_worst_sample_is_the_worst_in_that_layer():
	record = add_layers(noisy_record((2, 3)), 4)
	record.rows["sim:int8"].scores.sample_errors = np.array([1.0, 0.0])
	record.layer_samples["sim:int8"]["block_2"].values[1] += 9
	figure = StudyPlots(record).layer_errors("sim:int8", "block_2")
	assert "The worst is sample 1." in subtitle(figure) and cells(figure, "sim:int8").min() > 8


def test_an_output_of_a_whole_batch_is_found_by_any_of_its_samples():
	model = model_from_text(
		"g (float[N,4] x) => (float[N,4] y, float[4] most) { y = Identity(x)\n most = ReduceMax<keepdims=0>(x, axes) }",
		axes=np.array([0]),
	)
	x = np.ones((300, 4), "f")
	x[40] = 3.0007
	study = wb.compare(model, ["sim:fp16"], data=x, latency=False)
	figure = study.plot.errors(output="most", sample=41)
	assert "the batch with sample 41" in subtitle(figure)
	assert (cells(figure, "reference") == x[40, 0]).all()
	assert len(cells(study.plot.errors(output="most"), "sim:fp16")) == 2


def test_a_relative_error_is_the_same_whichever_channel_is_drawn():
	reference = np.zeros((1, 2, 6, 6), "f")
	reference[0, 0] = 1000
	plot = StudyPlots(record_of(reference, {"a:x": reference + 2}))
	drawn = [cells(plot.errors(channel=one, relative=True), "a:x") for one in (None, 1)]
	np.testing.assert_array_equal(*drawn)


def test_a_pooled_cell_names_the_element_whose_error_it_shows():
	record = noisy_record((1, 3, 300, 500))
	got, exact = (record.rows[name].outputs["y"].batches[0][0] for name in ("sim:int8", "reference"))
	(trace,) = traces(StudyPlots(record).errors(), "sim:int8")
	channel, row, column = np.moveaxis(trace.customdata, 2, 0)
	np.testing.assert_array_equal(trace.z, np.abs(got - exact)[channel, row, column])
	assert trace.dx > 1 and trace.z.max() == np.abs(got - exact).max()


def test_the_pickers_can_offer_every_sample_that_is_kept(late):
	tensors = heatmaps.output_tensors(late[0].record, ["sim:fp16"], "y")
	assert tensors.positions == [*range(64), LATE] and tensors.count == 64
