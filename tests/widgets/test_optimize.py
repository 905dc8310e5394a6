import ipywidgets as ui
import pytest

import workbench as wb
from tests.study.optimizing_cases import let_int8_win
from tests.widgets.driver import User
from tests.widgets.models import ROWS
from tests.widgets.test_wording import SPEAKS_OF_CODE
from workbench.widgets.activity import Activity

START = "Find the fastest engine"


@pytest.fixture
def user(monkeypatch):
	let_int8_win(monkeypatch)
	user = User(wb.Workbench("mlp.onnx", data=ROWS, task="regression"))
	user.tick_only("sim:fp16", timed=True)
	user.click("Run")
	user.pick("Optimize")
	user.find(ui.Text)[0].value = "0.4"
	return user


def test_one_click_adds_the_fastest_engine_and_show_code_gives_its_table(user):
	user.click(START)
	assert "✓ fastest found" in user.text and "Its row is ort:int8" in user.text
	assert user.notice == "" and not SPEAKS_OF_CODE.search(user.text_without_code)
	assert "optimize(max_harm=0.4, time_limit=180)" in user.bench.code
	user.assert_code_gives_the_table(your_data=ROWS)
	user.click("Run")
	assert "uniform int8 is the answer" in user.text


def test_cancel_shows_the_leader_so_far_and_a_link_measures_it(user, monkeypatch):
	def cancel_late(activity, stage, fraction):
		if stage.startswith("ort:int4"):
			user.click("Cancel", wait=False)

	with monkeypatch.context() as patch:
		patch.setattr(Activity, "report", cancel_late)
		user.click(START)
	assert "■ cancelled" in user.text and user.notice == "" and "optimize" not in user.bench.code
	user.click("Summary")
	assert not SPEAKS_OF_CODE.search(user.text_without_code)
	user.click("Optimize")
	user.pick("ort:int8")
	assert user.bench.study.table().status["ort:int8"] == "ok"


def test_without_latency_the_button_is_off_and_the_page_says_what_to_click():
	user = User(wb.Workbench("mlp.onnx", data=ROWS))
	user.tick_only("ort:fp32")
	user.click("Run")
	user.click("Optimize")
	assert user.find(ui.Button, START)[0].disabled and "“Measure latency”" in user.text
