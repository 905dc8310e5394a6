import re
from pathlib import Path

import ipywidgets as ui
import numpy as np
import onnx
import pytest
from PIL import Image

import workbench as wb
from tests.graphs import mlp, model_from_text, root_of_square
from tests.widgets.driver import User, stuck_on_the_second_row
from tests.widgets.models import ROWS

RESULT_TABS = [
	"Task",
	"Summary",
	"Changes",
	"Latency",
	"Errors",
	"Worst samples",
	"Layers",
	"Graph",
	"Tune",
	"Optimize",
	"Export",
]


def test_show_code_reproduces_a_whole_visit(monkeypatch, folder):
	user = User(wb.Workbench("mlp.onnx"))
	user.click("Data")
	user.choose("File")
	user.set("Data file", ' "rows.npy" ')
	user.click("Open")
	user.tick_only("sim:fp16", "sim:int8")
	user.click("Variants")
	user.set("Method", "max")
	user.click("Run")
	user.click("Layers")
	user.click_layer("sim:int8 (calibrator max)", "hidden")
	assert user.titles == ["Values going into hidden", "Errors after hidden"]
	user.click("Keep this layer in higher precision")
	user.click("Run")
	user.click("Tune")
	user.set("Tune", "sim:int8 (calibrator max)")
	user.set("Budget", "max_error")
	user.click("Start tuning")
	user.click("Export")
	user.set("Variant", "sim:int8 (calibrator max) tuned")
	user.click("Export ONNX")
	(exported,) = folder.glob("*tuned.onnx")
	onnx.checker.check_model(exported, full_check=True)
	errors = user.bench.study.table()["rel_error"]
	assert len(errors) == 5 and errors["sim:int8, 1 kept"] < errors["sim:int8 (calibrator max)"]
	monkeypatch.setenv("WORKBENCH_CACHE", str(folder / "empty cache"))
	user.assert_code_gives_the_table()


def test_running_again_adds_to_the_study_unless_the_data_has_changed(notebook):
	notebook["rows"] = rows = ROWS.copy()
	user = User(wb.Workbench("mlp.onnx", data=rows))
	user.tick_only("sim:fp16")
	user.click("Run")
	first, row = user.bench.study, user.bench.study.record.rows["sim:fp16"]
	user.tick_only("sim:fp16", "sim:bf16")
	user.click("Run")
	assert user.bench.study is first and first.record.rows["sim:fp16"] is row
	assert "data=rows" in user.bench.code and "study.add(['sim:bf16'])" in user.bench.code
	rows *= 3
	user.tick_only("sim:fp16", "sim:bf16")
	user.click("Run")
	assert user.bench.study is not first
	user.assert_code_gives_the_table(rows=rows)
	user.tick_only("sim:bf16")
	user.click("Run")
	assert list(user.bench.study.table().index) == ["reference", "sim:bf16"]


def test_a_model_and_its_data_can_be_notebook_variables(notebook):
	notebook |= {"graph": mlp(), "rows": ROWS, "answers": np.zeros(40, int), "count": 3}
	user = User(wb.Workbench("mlp.onnx"))
	user.choose("Notebook variable")
	assert user.find(ui.Dropdown, "Module")[0].options[1:] == (("graph", "graph"),)
	user.set("Module", "graph")
	assert "x: float32 (N, 16)" in user.text and "1,728" in user.text and "1 Gemm" in user.text
	user.click("Data")
	user.choose("Notebook variable")
	user.set("Data", "rows")
	user.set("Labels", "answers")
	assert "40 labelled samples" in user.text
	assert "wb.load(graph)" in user.bench.code and "labels=answers" in user.bench.code


def test_an_example_can_take_synthetic_data_or_a_folder_of_pictures(folder):
	for name in ("Coat", "Bag"):
		(folder / "pictures" / name).mkdir(parents=True)
		Image.new("RGB", (40, 30), "white").save(folder / "pictures" / name / "one.png")
	user = User(wb.Workbench())
	user.click("Data")
	user.choose("Synthetic")
	assert "32 synthetic samples" in user.text
	user.choose("Folder")
	user.click("Run")
	assert "There are no samples" in user.text
	user.set("Folder", "pictures")
	user.set("Mean", "0.25")
	assert "2 labelled samples" in user.text and "from 0.75 to 0.75" in user.text
	assert "wb.ImageFolder('pictures', mean=0.25)" in user.bench.code
	user.set("Mean", "half")
	assert "Mean is 'half'" in user.text


def test_browsing_lists_models_and_folders_and_loads_what_is_picked(folder):
	(folder / "inner").mkdir()
	onnx.save(mlp(classes=7), folder / "inner" / "OTHER.ONNX")
	user = User(wb.Workbench())
	user.choose("File")
	user.click("Browse")
	(entries,) = user.find(ui.Select)
	assert [label for label, _ in entries.options[1:]] == ["mlp.onnx", "inner/"]
	entries.label = "inner/"
	entries.label = "OTHER.ONNX"
	assert user.bench.wait(240) and "(N, 7)" in user.text


def test_a_bad_path_is_a_sentence_and_the_next_one_loads():
	user = User(wb.Workbench("missing.onnx"))
	assert "missing.onnx" in user.text and "Traceback" not in user.text
	user.click("Run")
	assert "missing.onnx" in user.text and user.bench.study is None
	user.set("Model file", "mlp.onnx")
	user.click("Open")
	assert "missing.onnx" not in user.text and not user.find(ui.Button, "Run")[0].disabled


def test_what_cannot_run_is_greyed_with_its_reason():
	user = User(wb.Workbench("mlp.onnx"))
	user.click("Variants")
	for row in wb.available("mlp.onnx").itertuples():
		(cell,) = user.find(ui.ToggleButton, f"{row.backend}:{row.precision}")
		assert (cell.disabled, cell.tooltip) == (not row.available, row.reason)
	assert "PyTorch cannot run" in user.text


@pytest.mark.parametrize(
	("label", "typed", "finding"),
	[
		("opt", "64", "min <= opt <= max"),
		("max", "many", "The max of N is 'many'"),
		("Batch sizes", "1, 64", "64x16, lies outside every profile"),
		("Batch sizes", "0", "whole number from 1 up"),
		("Other shapes", "2x17", "17"),
		("Other shapes", "z=2x16", "'z'"),
	],
)
def test_shapes_are_checked_before_a_run(label, typed, finding):
	user = User(wb.Workbench("mlp.onnx"))
	user.click("Shapes")
	user.click("Add a profile")
	assert "shapes fit the model" in user.text
	user.set(label, typed)
	assert finding in user.text and "shapes fit the model" not in user.text
	user.click("Run")
	assert user.bench.study is None


def test_profiles_and_shapes_reach_the_study():
	graph = model_from_text("g (float[N,T] a, float[N,T] b) => (float[N,T] y) { y = Add(a, b) }")
	user = User(wb.Workbench(graph, data={"a": ROWS, "b": ROWS}))
	user.tick_only("ort:fp32", timed=True)
	user.click("Add a profile")
	user.click("Add a profile")
	user.find(ui.Text, "max")[3].value = "64"
	user.set("Other shapes", "a=2x16; a=(2 64), b=2×64")
	user.click("Run")
	assert user.bench.study.latency()["shape"].unique().tolist() == ["2×16, 2×16", "2×64, 2×64"]
	limits = [profile["ranges"]["b"][2] for profile in user.bench.study.record.profiles]
	assert limits == [[32, 16], [32, 64]]


def test_cancel_keeps_the_finished_rows(folder):
	user = stuck_on_the_second_row(folder)
	user.click("Cancel")
	assert user.bench.study.table()["status"].tolist() == ["ok", "ok", "cancelled"]
	assert "Cancelled" in user.text


def test_a_saved_study_opens_with_every_tab_and_no_model(folder):
	user = User(wb.Workbench("mlp.onnx"))
	user.tick_only("sim:int8")
	for label in ("Run", "Layers", "Export", "Save study", "Write report"):
		user.click(label)
	(saved,), (report,) = folder.glob("*.study"), folder.glob("*.html")
	assert "sim:int8" in report.read_text("utf-8")
	user, titles = User(wb.Workbench(saved)), []
	for tab in RESULT_TABS:
		user.click(tab)
		titles += user.titles
		assert "unexpected" not in user.text
	assert titles == ["Harm against cost", "Errors in output logits", "Errors in 3 layers"]
	user.click("Export ONNX")
	assert "needs the model and the data" in user.text
	user.assert_code_gives_the_table()


def test_a_study_from_a_cell_can_be_taken_further(notebook):
	notebook["found"] = study = wb.compare("mlp.onnx", ["sim:int8"], latency=False)
	user = User(wb.Workbench(study))
	user.click("Layers")
	for node in ("hidden", "logits"):
		user.click_layer("sim:int8", node)
		user.click("Keep this layer in higher precision")
		user.click("All layers")
	user.click("Run")
	assert list(study.table().index) == ["reference", "sim:int8", "sim:int8, 2 kept"]
	assert "study = found" in user.bench.code


def test_an_overflow_is_kept_together_with_the_layers_that_read_it():
	study = wb.compare(root_of_square(), ["sim:fp16"], data=np.full((2, 4), 300, "f"), latency=False)
	user = User(wb.Workbench(study))
	user.click("Layers")
	assert "overflows" in user.text
	user.click_layer("sim:fp16", "square")
	user.click("Keep this layer in higher precision")
	user.click("Run")
	assert study.table()["rel_error"].tolist() == [0, np.inf, 0]


def test_only_replace_replaces_a_file(folder):
	user = User(wb.Workbench(wb.compare(mlp(), ["sim:fp16"], latency=False)))
	user.click("Export")
	user.find(ui.Text)[0].value = "mlp"
	before = (folder / "mlp.onnx").read_bytes()
	user.click("Export ONNX")
	user.click("Export ONNX")
	assert "exists" in user.text and (folder / "mlp.onnx").read_bytes() == before
	user.click("Replace")
	assert (folder / "mlp.onnx").read_bytes() != before


def test_an_unexpected_error_is_shown_and_the_widget_goes_on(monkeypatch):
	user = User(wb.Workbench("mlp.onnx"))
	monkeypatch.setattr(wb, "start", lambda *_, **__: 1 / 0, raising=False)
	user.click("Run")
	assert "ZeroDivisionError" in user.text and not user.find(ui.Button, "Run")[0].disabled


def identity(ports="float[N,4] x", outputs="float[N,4] y"):
	return model_from_text(f"g ({ports}) => ({outputs}) {{ y = Identity(x) }}")


def test_the_task_and_its_budget_can_be_changed_and_show_code_follows():
	user = User(wb.Workbench("mlp.onnx", data="rows.npy"))
	user.tick_only("sim:int8")
	user.click("Run")
	user.click("Task")
	inferred = user.bench.study.record.task
	assert f"classification, inferred, as {inferred.evidence}" in user.text
	assert all(evidence in user.text for evidence in user.bench.study.layout()["evidence"])
	assert "Press Run to judge" not in user.text and "guess" not in user.text
	user.set("Task", "regression")
	user.set("Budget", "0.7%")
	assert "Press Run to judge" in user.text
	user.click("Run")
	assert (user.bench.study.task.name, user.bench.study.task.budget) == ("regression", 0.007)
	assert "task=wb.Task('regression', budget=0.007)" in user.bench.code
	user.assert_code_gives_the_table()
	user.click("Changes")
	assert f"{len(user.bench.study.changes('sim:int8'))} samples are over" in user.text


def test_a_task_that_is_a_guess_says_so_on_every_tab():
	user = User(wb.Workbench(identity(), data=ROWS[:, :4]))
	user.tick_only("sim:fp16")
	user.click("Run")
	assert "(a guess)" in user.text and "check the task" in user.text
	user.click("Task")
	assert "This task is a guess" in user.text


@pytest.mark.parametrize(("typed", "finding"), [("lots", "Type a number"), ("-1", "from 0 up")])
def test_a_bad_budget_is_a_sentence_and_nothing_runs(typed, finding):
	user = User(wb.Workbench("mlp.onnx"))
	user.click("Task")
	user.set("Budget", typed)
	assert finding in user.text
	user.click("Run")
	assert user.bench.study is None


def test_a_task_that_is_passed_in_keeps_its_options_and_stays_with_its_model(notebook):
	notebook["mine"] = mine = wb.Task("classification", class_names=list("abcdefghij"))
	user = User(wb.Workbench("mlp.onnx", data="rows.npy", task=mine))
	user.tick_only("sim:int8")
	user.click("Task")
	user.set("Budget", "0.5")
	user.click("Run")
	assert user.bench.study.task.class_names == mine.class_names
	user.assert_code_gives_the_table(mine=mine)
	user.click("Model")
	user.choose("Bundled example")
	user.set("Example", "example:denoise")
	user.click("Task")
	assert user.find(ui.Dropdown, "Task")[0].value == "inferred from the model"
	assert user.find(ui.Text, "Budget")[0].value == ""


def test_naming_the_task_reads_the_labels_again():
	names = np.array(["even", "odd"] * 20)
	user = User(wb.Workbench("mlp.onnx", data=ROWS, labels=names))
	assert "no data yet" in user.text
	user.click("Task")
	user.set("Task", "embedding")
	assert "40 labelled samples" in user.text


def test_pictures_with_labels_that_are_no_classes_have_a_preview():
	model = identity("float[N,1,8,8] x", "float[N,1,8,8] y")
	pictures, ages = np.ones((2, 1, 8, 8), "f"), np.array([31.5, 7.25])
	user = User(wb.Workbench(model, data=pictures, labels=ages, task="regression"))
	user.click("Data")
	assert "31.5" in user.text and "7.25" in user.text


def test_changed_labels_start_a_new_study(notebook):
	notebook["answers"] = answers = np.zeros(40, int)
	user = User(wb.Workbench("mlp.onnx", data="rows.npy", labels=answers))
	user.tick_only("sim:fp16")
	user.click("Run")
	answers[:] = user.bench.study.outputs("reference")["logits"].argmax(1)
	user.click("Run")
	assert user.bench.study.table()["score"]["reference"] == 1


def test_a_profile_widens_the_batch_axis_wherever_it_lies():
	model = identity("float[time,batch,4] x", "float[time,batch,4] y")
	user = User(wb.Workbench(model, data=np.ones((5, 6, 4), "f")))
	user.click("Shapes")
	user.click("Add a profile")
	assert [box.value for box in user.find(ui.Text, "max")] == ["5", "32"]


@pytest.mark.parametrize(("typed", "outcome"), [("0.5", "budget met"), ("0", "cannot be met")])
def test_tuning_takes_a_harm_budget_and_shows_how_it_ended(typed, outcome, recwarn):
	study = wb.compare("mlp.onnx", ["sim:int8"], data=ROWS, task="regression", latency=False)
	user = User(wb.Workbench(study))
	user.click("Tune")
	(budget,) = user.find(ui.Text)
	assert (user.find(ui.Dropdown, "Budget")[0].value, budget.value) == ("max_harm", "0.01")
	budget.value = typed
	user.click("Start tuning")
	assert re.search(f"[✓✕] [a-z ]*{outcome}", user.text)
	assert f"max_harm={float(typed)}" in user.bench.code
	assert not [warning for warning in recwarn if "budget" in str(warning.message)]


def test_a_study_saved_with_no_task_says_so_and_offers_no_harm():
	user = User(wb.Workbench(Path(__file__).parents[1] / "results" / "version_1.study"))
	assert user.titles == ["Error against cost"]
	for tab in ("Task", "Changes"):
		user.click(tab)
		assert "saved with no task" in user.text and "unexpected" not in user.text
	user.click("Tune")
	assert user.find(ui.Dropdown, "Budget")[0].value == "max_error"


def test_a_click_says_why_a_variant_is_slower():
	user = User(wb.Workbench("mlp.onnx"))
	user.tick_only("ort:int8", timed=True)
	user.click("Run")
	user.click("Latency")
	user.click("Why is it slower?")
	assert "Where ort:int8 loses time to reference" in user.titles and "quantizing" in user.text


def test_another_model_becomes_a_row_by_clicks_and_is_read_again_on_each_run():
	onnx.save(mlp(seed=1), "other.onnx")
	user = User(wb.Workbench("mlp.onnx", data="rows.npy"))
	user.tick_only("sim:fp16")
	user.click("Variants")
	user.set("Other model", "other.onnx")
	user.click("Open")
	user.click("Run")
	assert not user.notice
	user.click("Layers")
	assert "The first divergence is at hidden" in user.text
	assert not user.find(ui.Button, "Keep all blamed layers")
	assert "['sim:fp16', 'other.onnx']" in user.bench.code
	user.assert_code_gives_the_table()
	onnx.save(mlp(), "other.onnx")
	user.click("Run")
	assert user.bench.study.table().rel_error["other.onnx"] == 0


def test_an_unknown_option_is_refused_with_the_known_ones():
	with pytest.raises(wb.WorkbenchError, match=r"no option `latency`.* data, dynamic"):
		wb.Workbench("mlp.onnx", latency=False)
