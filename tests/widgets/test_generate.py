import re
from html import escape

import ipywidgets as ui

import workbench as wb
from tests.generation.writers import DATA, by_hand, spelling, writer
from tests.widgets.driver import User
from tests.widgets.test_wording import SPEAKS_OF_CODE
from workbench.widgets.views import Markup

START = "Write the texts"


def after_a_run(model, variant="sim:int4", **options):
	user = User(wb.Workbench(model, **options))
	user.tick_only(variant)
	user.click("Run")
	return user


def test_the_first_difference_is_marked_and_show_code_writes_the_same(capsys):
	model = spelling(writer())
	user = after_a_run(model, data=DATA, task="language")
	user.click("Generate")
	user.set("Prompts", "c\n\nbig <b>")
	user.set("New tokens", 12)
	user.click(START)
	pair = user.bench.study.record.generations["sim:int4"].pairs[0]
	shown, at = user.find(Markup)[0].value.replace("↵", ""), pair.first_difference
	for text, tag in [(by_hand("c", 12), "del"), (pair.variant.text, "ins")]:
		assert f"{escape(text[:at])}<{tag}>{escape(text[at])}</{tag}>" in shown.replace("␣", " ")
	assert "big <b>" in user.text and not SPEAKS_OF_CODE.search(user.text_without_code)

	variables = {"your_model": model, "your_data": DATA}
	exec(user.bench.code, variables)
	assert variables["study"].record.generations == user.bench.study.record.generations
	assert "first_difference" in capsys.readouterr().out

	reopened = User(wb.Workbench(user.bench.study.save("a.study")))
	reopened.click("Generate")
	assert "big <b>" in reopened.text and reopened.find(ui.Button, START)[0].disabled


def test_text_without_a_tokenizer_is_answered_with_what_to_click():
	user = after_a_run(writer(), data=DATA, task="language")
	user.click("Generate")
	user.set("Prompts", "hello")
	user.click(START)
	assert "Name one under Tokenizer" in user.text and user.find(ui.Text, "Tokenizer")
	user.set("Prompts", "")
	user.click(START)
	assert re.search(r"\d+ \d+ \d+", user.text) and not SPEAKS_OF_CODE.search(user.text)


def test_a_model_that_cannot_write_has_no_such_tab():
	assert not after_a_run("mlp.onnx", "sim:fp16").find(ui.Button, "Generate")
