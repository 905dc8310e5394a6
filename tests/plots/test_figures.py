import base64
import copy
import io
import json
import math
import re
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import plotly.graph_objects as go
import pytest
from PIL import Image

import workbench as wb
from tests.plots.records import add_layers, add_timings, noisy_record, record_of, reopened
from workbench.errors import StudyError
from workbench.plots import Figure, StudyPlots, summary_bundle, write_report
from workbench.plots.heatmaps import describe_sample
from workbench.plots.style import BROKEN
from workbench.plots.tradeoff import pareto_front
from workbench.results.tensors import KeptTensor

HOSTILE = "<script>alert(1)</script>$x$%{z}"
SVG = "{http://www.w3.org/2000/svg}"


def traces(figure, name):
	return [trace for trace in figure.data if trace.name == name]


def cells(figure, name):
	return np.asarray(traces(figure, name)[0].z)


def still_picture(figure):
	source = re.search('base64,([^"]+)"', figure._repr_mimebundle_()["text/html"])[1]
	return ElementTree.fromstring(base64.b64decode(source))


def every_figure(record):
	plot, name = StudyPlots(record), record.measured[-1].name
	(node,) = record.layer_samples[name]
	return [
		*(plot.tradeoff(), plot.latency(), plot.throughput(), plot.errors()),
		*(plot.errors(sample=1), plot.layers(), plot.propagation(), plot.layer_times(name)),
		*(plot.blame(name), plot.histogram(name, node), plot.layer_errors(name, node)),
	]


@pytest.fixture(scope="module")
def full():
	medians = {"reference": 2.0, "ort:fp32": 1.5, "ort:int8": 0.5}
	return add_layers(add_timings(noisy_record((40, 10)), medians, (1, 8)), 12)


def test_the_pareto_front_holds_exactly_the_points_that_nothing_beats():
	random = np.random.default_rng(0)
	for _ in range(50):
		points = {str(at): tuple(random.random(2)) for at in range(12)}
		unbeaten = {
			name
			for name, (cost, error) in points.items()
			if not any(c < cost and e < error for c, e in points.values())
		}
		assert set(pareto_front(points)) == unbeaten


def test_a_simulated_variant_is_drawn_against_size_and_never_against_latency(full):
	figure = StudyPlots(full).tradeoff()
	assert "(ms)" in figure.layout.xaxis.title.text and "(MB)" in figure.layout.xaxis2.title.text
	assert [trace.xaxis for trace in traces(figure, "sim:fp16")] == ["x2"]
	point = traces(figure, "ort:int8")[0]
	assert point.x[0] == pytest.approx(0.5, rel=0.05)
	assert point.y[0] == full.rows["ort:int8"].scores.error


def test_a_search_shows_as_a_path(full):
	(path,) = traces(StudyPlots(full).tradeoff(), "search for sim:int8")
	assert list(path.y) == [0.08, 0.04, 0.02, 0.01]


def test_exact_and_broken_variants_keep_a_place_on_the_error_axis():
	ones = np.ones((4, 3), "f")
	figure = StudyPlots(record_of(ones, {"a:x": ones * np.inf, "b:x": ones * 1.01})).tradeoff()
	axis = figure.layout.yaxis
	places = dict(zip(axis.ticktext, axis.tickvals, strict=True))
	assert traces(figure, "a:x")[0].y[0] == places["NaN, ∞"]
	assert traces(figure, "reference")[0].y[0] == places["exact"]
	assert axis.range[0] < math.log10(places["exact"]) < math.log10(places["NaN, ∞"]) < axis.range[1]


def test_a_variant_has_one_colour_in_every_plot(full):
	plot = StudyPlots(full)
	figures = [plot.tradeoff(), plot.latency(), plot.throughput(), plot.propagation("ort:int8")]
	assert len({t.marker.color for f in figures for t in traces(f, "ort:int8")}) == 1
	assert len({traces(figures[0], name)[0].marker.color for name in full.rows}) == len(full.rows)


def test_throughput_is_the_batch_over_the_median(full):
	(line,) = traces(StudyPlots(full).throughput(), "ort:int8")
	medians = [np.median(timing.device_ms) for timing in full.rows["ort:int8"].timings]
	assert list(line.y) == pytest.approx([1000 / medians[0], 8000 / medians[1]])


def test_heatmaps_hold_the_true_errors_on_one_colour_scale():
	reference = np.array([[1, 2], [4, 8]], "f")
	plot = StudyPlots(record_of(reference, {"a:x": reference + 0.5, "b:x": reference * 2}))
	figure = plot.errors()
	np.testing.assert_array_equal(cells(figure, "b:x"), reference)
	assert {traces(figure, name)[0].coloraxis for name in ("a:x", "b:x")} == {"coloraxis"}
	assert figure.layout.coloraxis.cmax == 8
	np.testing.assert_array_equal(cells(plot.errors(relative=True), "a:x"), 0.5 / reference)


def test_one_bad_element_of_four_million_survives_pooling():
	reference = np.zeros((1, 2000, 2000), "f")
	values = reference.copy()
	values[0, 1234, 567], values[0, 3, 1999] = 7, np.nan
	figure = StudyPlots(record_of(reference, {"a:x": values})).errors()
	(trace,), pooled = traces(figure, "a:x"), cells(figure, "a:x")
	row, column = np.unravel_index(np.nanargmax(pooled), pooled.shape)
	assert np.nanmax(pooled) == 7 and max(pooled.shape) <= 256
	assert abs(trace.y0 + row * trace.dy - 1234) <= trace.dy / 2
	assert abs(trace.x0 + column * trace.dx - 567) <= trace.dx / 2
	assert np.argwhere(cells(figure, "NaN or ∞") == 1).tolist() == [[0, pooled.shape[1] - 1]]
	assert traces(figure, "NaN or ∞")[0].colorscale[0][1] == BROKEN
	assert len(json.dumps(figure._repr_mimebundle_())) < 600_000


def test_an_infinity_that_the_reference_shares_is_no_error():
	reference = np.array([[1, -np.inf], [np.nan, 2]], "f")
	figure = StudyPlots(record_of(reference, {"a:x": reference.copy()})).errors()
	assert not cells(figure, "a:x").any() and not traces(figure, "NaN or ∞")


def test_an_image_shows_its_worst_sample_and_channel_unless_one_is_chosen():
	reference = np.ones((3, 2, 6, 6), "f")
	values = reference.copy()
	values[2, 1, 4, 5] = 4
	plot = StudyPlots(record_of(reference, {"a:x": values}))
	assert cells(plot.errors(), "a:x")[4, 5] == 3
	assert not cells(plot.errors(channel=0), "a:x").any()
	assert not cells(plot.errors(sample=1), "a:x").any()


@pytest.mark.parametrize(("shape", "axis"), [((2, 5, 8), 1), ((2, 8, 5), 2), ((2, 5), 1)])
def test_an_outputs_own_padding_is_left_blank_on_whichever_axis_it_lies(shape, axis):
	record = noisy_record(shape)
	real = (np.arange(5) < 3).reshape([5 if at == axis else 1 for at in range(len(shape))])
	record.rows["reference"].outputs["y"].real = [real]
	record.data.mask = KeptTensor([np.zeros((2, 5), bool)])
	blank = np.isnan(cells(StudyPlots(record).errors(), "sim:int8"))
	padding = ~np.broadcast_to(real, shape)
	np.testing.assert_array_equal(blank, padding if len(shape) == 2 else padding[0])


def test_a_layers_padding_comes_from_the_inputs_mask():
	record = add_layers(noisy_record((2, 3)), 4)
	layer = record.layer_samples["sim:int8"]["block_2"]
	layer.reference, layer.values = layer.reference[:, 0], layer.values[:, 0]
	record.data.mask = KeptTensor([np.array([np.arange(12) < 9] * 2)])
	blank = np.isnan(cells(StudyPlots(record).layer_errors("sim:int8", "block_2"), "sim:int8"))
	assert np.flatnonzero(blank.any(1)).tolist() == [9, 10, 11]


@pytest.mark.parametrize(
	("labels", "words"),
	[
		(np.array([0, 1]), " (Bag)"),
		(np.array([0, 7]), " (label 7)"),
		(np.array([0, 1.5]), " (label 1.5)"),
		(np.array([0, np.nan]), " (NaN)"),
		(np.array(["cat", "dog"]), " (dog)"),
		(np.array([{"boxes": []}] * 2), ""),
		(np.zeros((2, 4, 4), int), ""),
	],
)
def test_a_sample_is_described_by_its_label_of_any_kind(labels, words):
	record = noisy_record((2, 3))
	record.data.labels, record.data.class_names = labels, ["Coat", "Bag"]
	assert describe_sample(record, 1) == f"sample 1{words}"


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int64", "uint8", "bool"])
def test_outputs_of_any_rank_and_type_can_be_drawn(dtype):
	shapes = [(3,), (3, 1), (3, 0), (3, 4, 1, 1), (3, 0, 4), (2, 8, 8, 3), (2, 2, 3, 4, 5)]
	for shape in shapes:
		zeros, ones = np.zeros(shape, dtype), np.ones(shape, dtype)
		for sample in (None, 1):
			figure = StudyPlots(record_of(ones, {"a:x": zeros})).errors(sample=sample)
			assert np.nanmax(cells(figure, "a:x"), initial=0) == bool(ones.size)
			still_picture(figure)


@pytest.mark.parametrize("shape", [(2, 5), (2, 5, 3)])
def test_an_output_of_another_size_says_so(shape):
	reference = np.ones(shape, "f")
	figure = StudyPlots(record_of(reference, {"a:x": reference[:, :4]})).errors()
	assert "size<br>differs" in [note.text for note in figure.layout.annotations]


def test_the_worst_of_2000_layers_is_named_and_can_be_clicked():
	record = add_layers(noisy_record((4, 10)), 2000)
	figure = StudyPlots(record).layers()
	own = figure.data[0]
	row, column = np.unravel_index(np.argmax(own.z), own.z.shape)
	assert len(own.z) <= 32
	assert list(own.customdata[row][column]) == ["sim:int8", "block_1000"]
	assert figure.layout.yaxis.ticktext[row].startswith("block.250.dense0")
	assert len(StudyPlots(record).layers(match="block.250.").data[0].z) == 4


def test_a_live_study_makes_only_the_missing_analyses(full):
	record, asked = copy.deepcopy(full), []
	del record.layers["sim:fp16"]

	def analyse(name):
		asked.append(name)
		record.layers[name] = full.layers[name]

	assert StudyPlots(record).layers().data[0].z.shape[1] == 3
	assert StudyPlots(record, analyse).layers().data[0].z.shape[1] == 4
	assert asked == ["sim:fp16"]


def test_the_histogram_shows_the_grid_and_both_ends_of_the_range(full):
	figure = StudyPlots(full).histogram("sim:int8", "block_6")
	np.testing.assert_allclose(traces(figure, "grid")[0].x, 0.02 * np.arange(1, 128))
	assert (figure.layout.shapes[0].x1, figure.layout.shapes[1].x0) == (0.02, 2.54)


@pytest.mark.parametrize(
	("draw", "words"),
	[
		(lambda plot: plot.errors("sim:fp61"), "Did you mean 'sim:fp16'"),
		(lambda plot: plot.errors(output="z"), "It has: y"),
		(lambda plot: plot.errors(sample=4), "0 to 3"),
		(lambda plot: plot.errors(channel=1), "no channel 1"),
		(lambda plot: plot.tradeoff("harm"), "no task"),
		(lambda plot: plot.tradeoff("error"), "must be 'harm' or 'rel_error'"),
		(lambda plot: plot.changes("sim:int8"), "no task"),
		(lambda plot: plot.latency(), "Nothing in this study was timed"),
		(lambda plot: plot.layers("sim:fp16"), r"study.layers\('sim:fp16'\)"),
	],
)
def test_what_cannot_be_drawn_says_why(draw, words):
	with pytest.raises(StudyError, match=words):
		draw(StudyPlots(noisy_record((4, 10))))


def test_every_figure_is_private_transparent_and_leaves_a_picture(full):
	for figure in every_figure(reopened(full)):
		shown = figure._repr_mimebundle_()["application/vnd.plotly.v1+json"]
		assert isinstance(figure, go.Figure)
		assert shown["config"]["showSendToCloud"] is False
		assert shown["layout"]["template"]["layout"]["paper_bgcolor"] == "rgba(0,0,0,0)"
		words = [text.text for text in still_picture(figure).iter(f"{SVG}text")]
		assert figure.layout.title.text in words


def test_the_still_picture_puts_the_marks_where_the_data_is():
	figure = Figure(go.Scatter(x=[1, 10, 100], y=[0, 5, 10], mode="markers"))
	figure.update_xaxes(type="log")
	marks = [mark.get("transform") for mark in still_picture(figure).iter(f"{SVG}rect")]
	x, y = np.array([re.findall(r"[\d.]+", mark)[:2] for mark in marks], float).T
	assert x[1] - x[0] == pytest.approx(x[2] - x[1], abs=0.2) and x[2] > x[0]
	assert y[1] - y[0] == pytest.approx(y[2] - y[1], abs=0.2) and y[2] < y[0]


def test_the_still_picture_colours_a_heatmap_by_its_scale():
	figure = Figure(go.Heatmap(z=[[0, 1, None]], colorscale=[(0, "black"), (1, "red")]))
	(image,) = still_picture(figure).iter(f"{SVG}image")
	pixels = np.asarray(Image.open(io.BytesIO(base64.b64decode(image.get("href").split(",")[1]))))
	assert pixels[0, :2].tolist() == [[0, 0, 0, 255], [255, 0, 0, 255]] and pixels[0, 2, 3] == 0


def test_a_study_shows_its_verdict_table_and_plot_with_no_script(full):
	page = summary_bundle(full)["text/html"]
	assert "stays close" in page and "<table" in page and '<img src="data:image/svg' in page
	assert "<script" not in page


@pytest.mark.parametrize("task", [None, wb.Task("classification", class_names=[HOSTILE] * 3)])
def test_names_stay_text_in_every_figure_table_and_report(tmp_path, task):
	record = noisy_record((6, 3), {HOSTILE: 2}, output=HOSTILE, name=HOSTILE, task=task)
	record.data.class_names, record.data.labels = [HOSTILE] * 3, np.zeros(6, int)
	record.notes, record.machine = [HOSTILE], {HOSTILE: HOSTILE}
	add_layers(add_timings(record, {HOSTILE: 1.0}), 4, HOSTILE)
	for figure in every_figure(record):
		assert not re.search(r"</?script|\$x|%\{z\}", json.dumps(json.loads(figure.to_json())))
		assert not list(still_picture(figure).iter(f"{SVG}script"))
	report = write_report(record, tmp_path / "report.html").read_text("utf-8")
	for page in (summary_bundle(record)["text/html"], report):
		assert "<script>alert" not in page and "&lt;script&gt;alert" in page


def test_throughput_shows_the_interval_that_the_latency_table_gives():
	study = wb.load_study(Path(__file__).parents[1] / "results" / "version_1.study")
	rows = study.latency().query("variant == 'ort:int8'")
	(trace,) = (one for one in study.plot.throughput().data if one.name == "ort:int8")
	rates = np.array(trace.y)
	np.testing.assert_allclose(rates + trace.error_y.array, 1000 * rows.batch / rows.ci_low_ms)
	np.testing.assert_allclose(rates - trace.error_y.arrayminus, 1000 * rows.batch / rows.ci_high_ms)
