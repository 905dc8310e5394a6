import math
import re
from pathlib import Path

import numpy as np
import pytest

import workbench as wb
from tests.plots.records import add_layers, record_of
from tests.plots.test_changes import words
from tests.plots.test_figures import SVG, still_picture, traces
from workbench.plots import StudyPlots, summary, summary_bundle, write_report
from workbench.results.record import Row

#: Of 400 answers, how many each variant changes.
CHANGED = {"a:same": 0, "a:close": 1, "a:unsure": 8, "a:drifts": 40, "a:breaks": 200}


@pytest.fixture
def record():
	labels = np.arange(400) % 2
	scores = 5 * np.eye(2, dtype="f")[labels]
	outputs = {name: np.concatenate([scores[:count, ::-1], scores[count:]]) for name, count in CHANGED.items()}
	return record_of(scores, outputs, task="classification", labels=labels)


def answers(record, name):
	return record.rows[name].scores.answers


def ticks(figure):
	return dict(zip(figure.layout.yaxis.ticktext, figure.layout.yaxis.tickvals, strict=True))


def assert_in_view(figure):
	low, high = figure.layout.yaxis.range
	assert all(low < math.log10(y) < high for trace in figure.data for y in trace.y)


def table_rows(markup):
	return [words(row) for row in re.findall("<tr.*?</tr>", markup)]


def test_the_trade_off_draws_harm_its_interval_and_the_budget(record):
	figure, found = StudyPlots(record).tradeoff(), answers(record, "a:drifts")
	assert traces(figure, "a:drifts")[0].y == (0.1,)
	assert traces(figure, "interval of a:drifts")[0].y == (found.harm_low, found.harm_high)
	assert traces(figure, "budget")[0].y == (0.02, 0.02)
	assert ticks(figure)["1%"] == 0.01
	assert "budget 2%" in [text.text for text in still_picture(figure).iter(f"{SVG}text")]
	assert_in_view(figure)


def test_harms_near_the_budget_are_drawn_on_a_linear_axis(record):
	assert StudyPlots(record).tradeoff().layout.yaxis.type == "log"
	del record.rows["a:drifts"], record.rows["a:breaks"]
	figure = StudyPlots(record).tradeoff()
	assert figure.layout.yaxis.type != "log" and traces(figure, "a:same")[0].y == (0,)
	assert [note.y for note in figure.layout.annotations if note.text == "budget 2%"] == [0.02]
	assert figure.layout.yaxis.range[1] > answers(record, "a:unsure").harm_high


def test_no_harm_still_has_an_interval(record):
	figure, high = StudyPlots(record).tradeoff(), answers(record, "a:same").harm_high
	assert high > 0 and traces(figure, "interval of a:same")[0].y == (ticks(figure)["0"], high)


def test_infinite_unmeasured_and_hidden_harm_are_drawn_and_kept_off_the_front(record):
	for name, harm in (("a:breaks", math.inf), ("a:drifts", math.nan)):
		found = answers(record, name)
		found.harm = found.harm_low = found.harm_high = harm
	answers(record, "a:close").judgement = "breaks"  # as another output would make it
	figure = StudyPlots(record).tradeoff()
	points = {name: traces(figure, name)[0] for name in CHANGED}
	assert points["a:breaks"].y == points["a:drifts"].y == (ticks(figure)["NaN, ∞"],)
	assert points["a:drifts"].text == ("a:drifts (not measured)",)
	assert points["a:close"].text == ("a:close (breaks)",)
	assert traces(figure, "Pareto front")[0].x == points["a:unsure"].x + points["a:same"].x
	assert_in_view(figure)


@pytest.mark.parametrize("budget", [0, 1e-9, 50])
def test_the_budget_is_in_view_however_far_from_the_points(record, budget):
	record.task.budget = budget
	assert_in_view(StudyPlots(record).tradeoff())


def test_relative_error_is_one_argument_away(record):
	figure = StudyPlots(record).tradeoff("rel_error")
	assert traces(figure, "a:drifts")[0].y == (record.rows["a:drifts"].scores.error,)
	assert figure.layout.yaxis.title.text == "relative error" and not traces(figure, "budget")


def test_a_search_has_the_axis_of_what_its_budget_limits(record):
	plot = StudyPlots(add_layers(record, 4))
	apart = plot.tradeoff("rel_error").layout.yaxis2
	assert (apart.matches, apart.title.text) == (None, "harm") and "2%" in apart.ticktext
	record.searches["a:breaks"].measure = "rel_error"
	assert plot.tradeoff().layout.yaxis2.title.text == "relative error"


def test_the_summary_leads_with_the_judgement_harm_interval_and_score(record):
	record.rows["a:lost"] = Row("a:lost", {}, "failed")
	head, *rows = table_rows(summary_bundle(record)["text/html"])
	assert head.startswith("variant judgement harm 95% interval accuracy error")
	assert rows[4].startswith("● a:drifts ▲ drifts 10% 7.2% to 13% 90.0%")
	assert [row.split()[2] for row in rows[2:]] == ["✓", "?", "▲", "✕", "failed"]


def test_the_notes_say_what_would_settle_an_unsure_variant(record):
	assert answers(record, "a:unsure").reason in words(summary.notes_html(record))
	assert "a:unsure" in summary.notes_html(record)


def test_blame_shows_harm_unless_its_table_was_saved_without(record):
	plot = StudyPlots(add_layers(record, 4))
	assert traces(plot.blame("a:breaks"), "harm")[0].text == ("25%", "1%", "0%")
	head, first, *_ = table_rows(summary.blame_table(record, "a:breaks"))
	assert head == "layer to blame harm effect why" and " 25% " in first
	record.blame["a:breaks"].attrs["notes"] = ["Tried on 8 samples."]
	assert "Tried on 8 samples." in summary.blame_table(record, "a:breaks")
	del record.blame["a:breaks"]["harm"]
	assert [trace.name for trace in plot.blame("a:breaks").data] == ["effect"]
	assert table_rows(summary.blame_table(record, "a:breaks"))[0] == "layer to blame effect why"


def test_a_study_saved_with_no_task_is_drawn_by_its_error(tmp_path):
	study = wb.load_study(Path(__file__).parents[1] / "results" / "version_1.study")
	assert study.plot.tradeoff().layout.title.text == "Error against cost"
	head = table_rows(summary_bundle(study.record)["text/html"])[0]
	assert head.startswith("variant what ran error largest error")
	report = write_report(study.record, tmp_path / "old.html").read_text("utf-8")
	assert "Worst samples" in report and "What changed" not in report
