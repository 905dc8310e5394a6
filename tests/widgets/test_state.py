"""The results on show, the choices and Show code must never disagree in silence."""

import threading

import ipywidgets as ui
import numpy as np
import onnx
import pytest
from PIL import Image

import workbench as wb
from tests.graphs import mlp, model_from_text
from tests.widgets.driver import User, stuck_on_the_second_row
from tests.widgets.models import ROWS, any_size, two_faults, two_outputs
from workbench.errors import Cancelled
from workbench.study.rows import RowMaker
from workbench.widgets.activity import Activity
from workbench.widgets.views import Plot


def ran(*variants, source="mlp.onnx", **options):
	user = User(wb.Workbench(source, **options))
	user.tick_only(*variants)
	user.click("Run")
	return user


def logits(user):
	return user.bench.study.outputs("reference")["logits"]


def ticked(user):
	user.click("Variants")
	return [one.description for one in user.find(ui.ToggleButton) if one.value]


def test_a_run_reads_a_module_as_it_stands_now(notebook):
	torch = pytest.importorskip("torch")
	notebook |= {"net": torch.nn.Linear(16, 3, bias=False), "rows": torch.from_numpy(ROWS)}
	user = User(wb.Workbench("mlp.onnx"))
	user.choose("Notebook variable")
	user.set("Module", "net")
	user.set("Example input", "rows")
	user.tick_only("sim:fp16")
	user.click("Run")
	(before,) = user.bench.study.outputs("reference").values()
	notebook["net"].weight.data *= 2
	user.click("Run")
	(after,) = user.bench.study.outputs("reference").values()
	np.testing.assert_allclose(after, 2 * before, rtol=1e-5)
	assert list(user.bench.study.table().index) == ["reference", "sim:fp16"]


def test_a_run_reads_a_file_as_it_stands_now():
	user = ran("sim:fp16", data=ROWS)
	before = logits(user)
	onnx.save(mlp(seed=1), "mlp.onnx")
	user.click("Run")
	assert not np.allclose(logits(user), before)


def test_a_module_that_takes_its_example_from_the_data_keeps_it_for_other_data(notebook):
	torch = pytest.importorskip("torch")
	notebook |= {"net": torch.nn.Linear(16, 3), "rows": ROWS}
	user = User(wb.Workbench(notebook["net"], data=ROWS))
	user.click("Data")
	user.choose("Synthetic")
	user.tick_only("sim:fp16")
	user.click("Run")
	user.assert_code_gives_the_table(**notebook)


def test_a_task_function_that_has_changed_starts_a_new_study():
	scale = [0.0]
	user = ran("sim:fp16", data=ROWS, task=wb.Task(lambda outputs: scale[0], budget=0.5))
	scale[0] = 0.25
	user.click("Run")
	assert user.bench.study.table()["harm"]["sim:fp16"] == 0.25


@pytest.mark.parametrize("path", ["mlp.onnx", "retrained.onnx"])
def test_loading_a_model_with_new_weights_keeps_the_choices(path):
	user = User(wb.Workbench("mlp.onnx"))
	user.click("Data")
	user.choose("File")
	user.set("Data file", "rows.npy")
	user.click("Task")
	user.set("Budget", "5%")
	user.tick_only("sim:bf16", timed=True)
	user.set("Batch sizes", "2")
	before = user.bench.code
	onnx.save(mlp(seed=1), path)
	user.click("Model")
	user.set("Model file", path)
	user.click("Open")
	assert user.bench.code == before.replace("mlp.onnx", path)


def test_a_model_with_other_inputs_drops_the_data_and_keeps_the_ticks():
	user = User(wb.Workbench("mlp.onnx", data="rows.npy"))
	user.tick_only("sim:bf16")
	onnx.save(mlp(width=5), "narrow.onnx")
	user.click("Model")
	user.set("Model file", "narrow.onnx")
	assert "32 synthetic samples" in user.text and ticked(user) == ["sim:bf16"]


def test_a_typed_path_is_used_without_open():
	onnx.save(mlp(classes=7), "other.onnx")
	user = User(wb.Workbench("mlp.onnx"))
	user.tick_only("sim:fp16")
	user.click("Data")
	user.choose("File")
	user.find(ui.Text, "Data file")[0].value = "rows.npy"
	user.click("Model", wait=False)
	user.find(ui.Text, "Model file")[0].value = "other.onnx"
	user.click("Run")
	assert logits(user).shape == (40, 7)


def test_a_path_that_does_not_load_never_runs_the_model_before_it():
	user = User(wb.Workbench("mlp.onnx"))
	user.set("Model file", "typo.onnx")
	user.click("Run")
	assert "typo.onnx" in user.text and user.bench.study is None


def test_a_folder_is_read_only_once_it_is_chosen(folder):
	(folder / "pictures" / "Bag").mkdir(parents=True)
	Image.new("L", (28, 28)).save(folder / "pictures" / "Bag" / "one.png")
	user = User(wb.Workbench())
	user.click("Data")
	user.choose("Folder")
	user.click("Browse")
	user.find(ui.Select)[0].label = "pictures/"
	assert user.bench.wait(240) and "no data yet" in user.text
	user.find(ui.Select)[0].label = "✓ use this folder"
	assert user.bench.wait(240) and "1 labelled sample of pictures" in user.text


def test_results_say_that_they_are_of_the_earlier_data_until_it_is_chosen_again():
	user = ran("sim:fp16", data=ROWS)
	assert user.notice == ""
	user.click("Data")
	user.choose("Synthetic")
	user.click("Summary")
	assert "of the earlier data" in user.notice
	assert "measured on 40 samples" in user.text and "32 synthetic" not in user.text
	user.click("Data")
	user.choose("As passed in")
	user.click("Summary")
	assert user.notice == ""


@pytest.mark.parametrize(
	("tab", "label", "value", "notice"),
	[
		("Task", "Budget", "0.3", "earlier task"),
		("Shapes", "Measure latency", True, "earlier shapes"),
		("Variants", "sim:bf16", True, "Not measured yet: sim:bf16"),
		("Variants", "sim:fp16", False, "no longer ticked"),
		("Model", "Model file", "gone.onnx", "earlier model"),
	],
)
def test_every_choice_marks_the_results(tab, label, value, notice):
	user = ran("sim:fp16", data=ROWS)
	user.click(tab)
	user.set(label, value)
	user.click("Errors")
	assert notice in user.notice


def test_a_run_that_fails_leaves_the_earlier_results():
	user = ran("sim:fp16", data=ROWS, labels=np.zeros(40, int))
	earlier = user.bench.study
	user.click("Task")
	user.set("Task", "regression")
	user.click("Run")
	assert "The labels cannot be used" in user.text and "earlier task" in user.notice
	assert user.bench.study is earlier and "simulated fp16" in user.text


def test_show_code_leaves_the_variables_of_the_notebook_alone(shell, notebook):
	notebook |= {"model": mlp(), "tuned": 1, "causes": 2}
	user = ran("sim:fp16", source=notebook["model"])
	for label in ("Layers", "Tune", "Start tuning", "Show code"):
		user.click(label)
	notebook["study"] = 3
	shell.events.trigger("post_run_cell", None)
	assert user.bench.code in user.text
	after = dict(notebook)
	exec(user.bench.code, after)
	assert all(after[name] is value for name, value in notebook.items())
	assert list(after["study_2"].table().index) == list(user.bench.study.table().index)


def test_cancel_keeps_the_choices_and_those_made_during_the_run(folder):
	user = stuck_on_the_second_row(folder)
	user.click("Data", wait=False)
	user.find(ui.ToggleButtons)[0].value = "Synthetic"
	user.click("Cancel")
	assert "32 synthetic samples" in user.text and ticked(user) == ["sim:fp16", "sim:bf16"]
	user.click("Summary")
	assert "Cancelled: sim:bf16" in user.text and "failed" not in user.text.lower()


def test_a_double_click_starts_one_run_and_writes_one_file(monkeypatch):
	calls, clicked = [], threading.Event()

	def counting(name):
		original = getattr(wb.Study, name)

		def counted(*arguments, **options):
			calls.append(name)
			assert clicked.wait(240)
			return original(*arguments, **options)

		monkeypatch.setattr(wb.Study, name, counted)

	user = User(wb.Workbench("mlp.onnx"))
	user.tick_only("sim:fp16")
	for name, label in (("start", "Run"), ("export", "Export ONNX")):
		counting(name)
		clicked.clear()
		(button,) = user.find(ui.Button, label)
		button.click()
		while name not in calls:
			assert not user.bench.wait(0.01), user.text
		button.click()
		clicked.set()
		assert user.bench.wait(240)
		user.click("Export")
	assert calls == ["start", "export"]


def test_a_click_just_after_a_quick_write_leaves_the_file_and_the_message():
	user = ran("sim:fp16")
	for label in ("Export", "Save study", "Save study"):
		user.click(label)
	assert "Wrote" in user.text and not user.find(ui.Button, "Replace")


PICTURES = np.ones((6, 1, 8, 8), "f")


@pytest.mark.parametrize(
	("data", "sides", "boxes", "finding"),
	[
		(PICTURES, ("16", "16", "32"), {}, "The data has samples of shape 1x1x8x8"),
		(None, ("300", "300", "400"), {"Batch sizes": "2"}, "shapes fit"),
		(PICTURES, ("0", "8", "8"), {}, "shapes fit"),
		(PICTURES, ("8", "8", "9"), {"Batch sizes": "2", "Other shapes": "64x1x9x9"}, "shapes fit"),
		(PICTURES, None, {"Other shapes": "0x1x8x8"}, "batch of 0"),
		([PICTURES, np.ones((2, 1, 5, 12), "f")], (), {}, "shapes fit"),
	],
)
def test_the_shapes_tab_agrees_with_the_run(data, sides, boxes, finding):
	user = User(wb.Workbench(any_size(), data=data))
	user.tick_only("ort:fp32", timed=True)
	if sides is not None:
		user.click("Add a profile")
	for end, size in zip(("min", "opt", "max"), sides or (), strict=False):
		for box in user.find(ui.Text, end)[1:]:
			box.value = size
	for label, value in boxes.items():
		user.set(label, value)
	assert finding in user.text
	user.click("Run")
	if finding == "shapes fit":
		assert user.bench.study.table()["latency_ms"].notna().all()
	else:
		assert user.bench.study is None


def test_a_worst_sample_opens_its_variant_and_its_output():
	model, data = two_outputs()
	user = ran("sim:fp16", "sim:bf16", source=model, data=data)
	user.click("Errors")
	user.set("Variant", "sim:bf16")
	user.set("Output", "second")
	user.click("Worst samples")
	user.set("Variant", "sim:fp16")
	user.pick(3)
	shown = [user.find(ui.Dropdown, label)[0].value for label in ("Variant", "Output", "Sample")]
	assert shown == ["sim:fp16", "first", 3] and user.titles == ["Errors in output first"]


def test_a_click_on_the_heatmap_opens_that_sample():
	model, data = two_outputs()
	user = ran("sim:fp16", "sim:bf16", source=model, data=data)
	user.click("Errors")
	user.find(Plot)[0]._handle_custom_msg({"clicked": ["sim:bf16", "first", "4"]}, [])
	shown = [user.find(ui.Dropdown, label)[0].value for label in ("Variant", "Output", "Sample")]
	assert shown == ["sim:bf16", "first", 4]


def test_export_opens_on_the_recommended_variant_until_another_is_picked():
	user = ran("sim:fp16", "sim:fp8", data=ROWS, task="regression")
	user.click("Export")
	(picker,) = user.find(ui.Dropdown, "Variant")
	assert user.bench.study.verdict.startswith("sim:fp16")
	assert picker.label == "sim:fp16 (recommended)"
	user.set("Variant", "sim:fp8")
	user.click("Summary")
	user.click("Export")
	assert picker.value == "sim:fp8"


def test_export_shows_that_a_file_does_not_match_its_row(folder):
	study = wb.compare(mlp(), ["sim:bf16"], data=ROWS, latency=False)
	study.record.rows["sim:bf16"].scores.sample_errors[:] = 0
	with pytest.warns(UserWarning) as caught:
		study.export("sim:bf16", "direct.onnx")
	user = User(wb.Workbench(study))
	for label in ("Export", "Export ONNX", "Summary", "Export"):
		user.click(label)
	assert str(caught[0].message).removeprefix("direct.onnx: ") in user.text
	assert "Wrote" in user.text and (folder / "mlp-sim-bf16.onnx").exists()


def test_layers_that_are_kept_one_after_another_add_up_across_runs():
	user = ran("sim:fp16", source=two_faults(), data=np.full((2, 4), 300, "f"))
	for node in ("square", "large"):
		user.click("Layers")
		user.click_layer("sim:fp16", node)
		user.click("Keep this layer in higher precision")
		user.click("Keep this layer in higher precision")
		user.click("Run")
	*broken, mended = user.bench.study.table()["rel_error"][1:]
	assert broken == [np.inf, np.inf] and mended < 0.01


def test_one_click_keeps_all_blamed_layers():
	user = ran("sim:fp16", source=two_faults(), data=np.full((2, 4), 300, "f"))
	for label in ("Layers", "Keep all blamed layers", "Run"):
		user.click(label)
	broken, mended = user.bench.study.table()["rel_error"][1:]
	assert broken == np.inf and mended < 0.01


def test_a_cancelled_or_hopeless_search_says_so_and_the_earlier_one_stays(monkeypatch, folder):
	user = ran("sim:int8", data=ROWS, task="regression")
	user.click("Tune")

	def tune(budget):
		user.find(ui.Text)[0].value = budget
		user.click("Start tuning")

	tune("0.5")

	def cancel_mid_search(activity, stage, fraction):
		if stage == "trying layers one at a time":
			raise Cancelled("Cancelled.")

	with monkeypatch.context() as patch:
		patch.setattr(Activity, "report", cancel_mid_search)
		tune("0.011")
	assert "■ cancelled" in user.text and "✓ budget met" in user.text
	assert "tuned 2" not in user.text_without_code and user.notice == ""
	tune("0")
	assert all(words in user.text for words in ("✕ budget cannot", "■ cancelled", "✓ budget met"))
	user.pick("sim:int8 unfinished")
	assert user.bench.study.table()["status"].tolist() == ["ok"] * 5
	again = {"your_data": ROWS}
	with pytest.warns(UserWarning, match="cannot be met"):
		exec(user.bench.code, again)
	assert again["study"].table()["harm"].to_dict() == pytest.approx(
		user.bench.study.table()["harm"].to_dict(), nan_ok=True
	)


def test_a_search_near_its_time_limit_is_written_out_as_its_plan():
	user = ran("sim:int8", data=ROWS, task="regression")
	user.click("Tune")

	with pytest.MonkeyPatch.context() as patch:
		patch.setattr("workbench.widgets.tune_page._UNHURRIED", 0)
		user.click("Start tuning")
	assert "study.tune(" not in user.bench.code
	user.assert_code_gives_the_table(your_data=ROWS)


def test_counts_of_nodes_say_what_they_count():
	model = model_from_text(
		"""g (float[N,16] x) => (float[N,16] y) {
            product = MatMul(x, w)
            y = Loop(turns, always, product) <body = body (int64 i, bool go, float[N,16] value)
                => (bool again, float[N,16] next) { again = Not(go)\n next = Neg(value) }>
        }""",
		w=ROWS[:16],
		turns=np.int64(1),
		always=np.array(True),
	)
	user = ran("sim:int8", source=model, data=ROWS)
	user.click("Model")
	assert "4 in the whole graph" in user.text
	user.click("Layers")
	assert user.titles == ["Errors in 2 layers"] and "2 of the graph's 4 nodes" in user.text
	user.click("Tune")
	user.click("Start tuning")
	assert "1 of 1 layers" in user.text and "The whole graph has 4 nodes" in user.text


def test_a_run_reads_the_config_and_the_calibration_samples_as_they_stand_now(notebook, folder):
	notebook["some"] = ROWS.copy()
	user = User(wb.Workbench("mlp.onnx", data=ROWS))
	user.tick_only("sim:int8")
	user.click("Variants")
	user.find(ui.Accordion)[0].selected_index = 0
	user.set("Samples", "some")
	user.click("Run")
	before = user.bench.study.table().rel_error["sim:int8"]
	notebook["some"] /= 10
	user.click("Run")
	assert user.bench.study.table().rel_error["sim:int8"] > 5 * before
	(folder / "config.json").write_text('{"model_type": "a", "problem_type": "regression"}')
	user.click("Run")
	assert user.bench.study.task.name == "regression"


def test_what_was_said_of_an_export_goes_with_its_study():
	user = ran("sim:fp16", data=ROWS)
	user.click("Export")
	user.click("Export ONNX")
	assert "Wrote" in user.text
	user.tick_only("sim:bf16")
	user.click("Run")
	user.click("Export")
	assert "Wrote" not in user.text


def test_a_run_that_is_cancelled_before_any_row_leaves_the_last_results(monkeypatch):
	user = ran("sim:fp16", data=ROWS)
	earlier = user.bench.study

	def cancel(*arguments):
		raise Cancelled("Cancelled.")

	monkeypatch.setattr(RowMaker, "reference_row", cancel)
	user.tick_only("sim:bf16")
	user.click("Run")
	assert user.bench.study is earlier and "simulated fp16" in user.text
