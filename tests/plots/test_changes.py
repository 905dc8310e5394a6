import base64
import html
import io
import re
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image, ImageColor

import workbench as wb
from tests.plots import exhibits
from tests.plots.exhibits import VARIANT, logits
from tests.plots.records import record_of, reopened
from workbench.plots import StudyPlots, write_report
from workbench.plots.exhibit_pictures import CHANGED, class_colours, marked

HOSTILE = "<script>a()</script>&lt;"
SVG = "{http://www.w3.org/2000/svg}"


def page(record):
	"""From the saved study, as that holds lists and arrays of its own making."""
	return StudyPlots(reopened(record)).changes(VARIANT).content


def cards(record):
	return re.search('<div class="pwb-cards.*?(?=<details|$)', page(record), re.DOTALL)[0]


def words(markup):
	return " ".join(html.unescape(re.sub("<[^>]*>", " ", markup)).split())


def inside(tag, markup):
	return [html.unescape(found) for found in re.findall(f"<{tag}>(.*?)</{tag}>", markup)]


def images(markup, alt):
	sources = re.findall(f'<img alt="{alt}"[^>]*base64,([^"]+)"', markup)
	return [base64.b64decode(source) for source in sources]


def pixels(markup, alt):
	return [np.asarray(Image.open(io.BytesIO(png))) for png in images(markup, alt)]


def test_classes_stand_beside_the_picture_with_their_probabilities():
	record = exhibits.classes()
	shown = cards(record)
	assert words(shown) == ("Sample 1 reference cat 70.0% dog 20.0% bird 10.0% a:x dog 60.0% cat 30.0% bird 10.0%")
	assert (inside("del", shown), inside("ins", shown)) == (["cat"], ["dog"])
	(picture,) = pixels(shown, "input")
	np.testing.assert_allclose(picture / 255, exhibits.pictures(2)[1].transpose(1, 2, 0), atol=0.01)
	assert "1 answer changes." in page(record)


def test_of_several_labels_those_that_cross_the_threshold_are_marked():
	before, after = np.array([[[3, 2, -1]], [[3, -2, 1]]], "f")
	task = wb.Task("classification", threshold=0.5, class_names=["cat", "dog", "bird"])
	shown = cards(record_of(before, {VARIANT: after}, task=task))
	assert (inside("del", shown), inside("ins", shown)) == (["dog"], ["bird"])


def test_only_the_changed_tokens_are_marked():
	shown = cards(exhibits.tokens())
	assert words(shown).endswith("5 bird 6 bird 7 cat dog 8 bird")
	assert (inside("del", shown), inside("ins", shown)) == (["cat"], ["dog"])


@pytest.mark.parametrize(("token", "written"), [(" dog", "␣dog"), ("\n", "↵"), ("  ", "␣␣")])
def test_a_change_of_white_space_can_be_seen(token, written):
	assert inside("del", cards(exhibits.tokens(token))) == [written]


def test_masks_match_their_legend_and_the_difference_is_where_they_differ():
	shown = cards(exhibits.masks())
	legend = {name: ink for ink, name in re.findall(r'color:(#\w+)">■</span> (\w+)', shown)}
	assert list(legend) == ["ground", "cat", "dog", "changed"] and len({*legend.values()}) == 4
	before, after = pixels(shown, "map")

	def where(picture, name):
		return np.argwhere((picture == ImageColor.getrgb(legend[name])).all(2)).tolist()

	assert "changes at 6 pixels of 1 sample." in page(exhibits.masks())
	row = [[3, column] for column in range(4, 10)]
	assert len(where(before, "cat")) == 36 and not where(before, "dog")
	assert where(after, "dog") == where(*pixels(shown, "changed pixels"), "changed") == row


def test_every_class_of_150_has_a_colour_of_its_own():
	assert len({CHANGED, *class_colours(range(-1, 150)).values()}) == 152


def test_one_changed_pixel_of_a_large_map_is_drawn_thicker():
	changed = np.zeros((320, 320), bool)
	changed[100, 200] = True
	assert (marked(changed, None) == ImageColor.getrgb(CHANGED)).all(2).sum() == 9


def test_lost_and_gained_boxes_lie_on_the_picture_and_differ_by_more_than_colour():
	shown = cards(exhibits.boxes())
	found = []
	for side in map(ElementTree.fromstring, images(shown, "boxes")):
		(box,) = (one for one in side.iter(f"{SVG}rect") if one.get("stroke-dasharray"))
		size = [float(side.get(name)) for name in ("width", "height")] * 2
		place = [float(box.get(name)) for name in ("x", "y", "width", "height")]
		(label,) = side.iter(f"{SVG}text")
		dashed = box.get("stroke-dasharray") != "none"
		found.append((np.divide(place, size).round(2).tolist(), label.text, dashed))
		assert side.find(f"{SVG}image") is not None
	assert found == [([0, 0, 0.25, 0.5], "− cat 80%", True), ([0.5] * 4, "+ dog 60%", False)]
	assert "lost: cat 80%" in words(shown) and "gained: dog 60%" in words(shown)


def test_the_difference_of_two_pictures_is_brightened_by_the_stated_factor():
	shown = cards(exhibits.images())
	(before, after), (difference,) = pixels(shown, "output"), pixels(shown, "difference")
	gain = int(re.search(r"difference × (\d+)", shown)[1])
	assert np.argwhere(difference.any(2)).tolist() == [[2, 5]]
	assert difference[2, 5, 0] == gain * (int(after[2, 5, 0]) - before[2, 5, 0]) > 200


def test_neighbours_show_their_text_and_which_came_and_went():
	assert "the query reference −#1 an old friend a:x +#2 cat" in words(cards(exhibits.neighbours()))


def test_a_regression_lists_its_largest_changes_and_counts_them_all():
	before = np.linspace(1000, 1001, 30, dtype="f")[:, None]
	after = before + np.linspace(0.01, 0.3, 30, dtype="f")[:, None]
	shown = page(record_of(before, {VARIANT: after}, task="regression"))
	assert "30 samples are over the budget" in shown and "<details open>" in shown
	assert "The largest 20 of 30 changes" in shown and shown.count("<tr>") == 1 + 20
	assert "harm 29 1001 1001.3 0" in words(shown)


def test_no_change_is_said_plainly():
	scores = logits([[0.7, 0.3]] * 4)
	view = StudyPlots(record_of(scores, {VARIANT: scores + 1}, task="classification")).changes()
	assert repr(view).startswith("a:x: No answer changes. On 4 samples")
	assert "No answer changes." in view.content and "<table" not in view.content


def test_answers_that_could_not_be_compared_are_not_called_unchanged():
	scores = logits([[0.6, 0.3, 0.1]] * 4)
	shown = page(record_of(scores, {VARIANT: scores[:, :2]}, task="classification"))
	assert "could not be compared" in shown and "No answer changes" not in shown


def test_a_function_has_no_answers_to_show():
	ones, task = np.ones((4, 2), "f"), wb.Task(lambda outputs: 0.5, budget=0.1)
	assert "gives one figure" in page(record_of(ones, {VARIANT: 2 * ones}, task=task))


@pytest.mark.parametrize("make", [one for one in exhibits.KINDS if one is not exhibits.images])
def test_names_tokens_and_texts_stay_text(make):
	shown = page(make(HOSTILE))
	assert "<script" not in shown and HOSTILE in words(shown)


def test_a_name_on_a_box_stays_text():
	before = ElementTree.fromstring(images(page(exhibits.boxes(HOSTILE)), "boxes")[0])
	assert [text.text for text in before.iter(f"{SVG}text")] == [f"− {HOSTILE} 80%"]


def test_the_report_holds_the_same_view_and_the_task(tmp_path):
	record = exhibits.boxes()
	report = write_report(record, tmp_path / "report.html").read_text("utf-8")
	assert page(record) in report and "<b>detection</b>, as you named it" in report
