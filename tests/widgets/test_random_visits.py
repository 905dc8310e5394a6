"""Whatever was clicked, Show code gives the table on screen, and Run gives what is chosen."""

import random
import re

import ipywidgets as ui
import numpy as np
import onnx
import pytest

import workbench as wb
from tests.graphs import mlp
from tests.widgets.driver import User
from tests.widgets.models import ROWS
from workbench.plots.summary import summary_table
from workbench.widgets.choices.variants import GRID
from workbench.widgets.views import Markup

CELLS = ["sim:fp16", "sim:bf16", "sim:int8", "sim:fp8", "ort:fp32", "ort:int8"]


def choose_model(user, dice):
	user.click("Model")
	user.choose(source := dice.choice(["File", "Notebook variable"]))
	if source == "File":
		user.set("Model file", dice.choice(["mlp.onnx", "retrained.onnx"]))
	else:
		user.set("Module", "model")


def choose_data(user, dice):
	user.click("Data")
	user.choose(source := dice.choice(["Synthetic", "File", "Notebook variable"]))
	if source == "File":
		user.set("Data file", "rows.npy")
	elif source == "Notebook variable":
		user.set("Data", "many")
		user.set("Labels", dice.choice([None, "answers"]))


def choose_task(user, dice):
	user.click("Task")
	user.set("Task", dice.choice(["inferred from the model", "regression"]))
	user.set("Budget", dice.choice(["", "3%"]))


def tick(user, dice):
	user.click("Variants")
	extras = user.find(ui.ToggleButton)[len(GRID) :]
	box = dice.choice([*extras, *(user.find(ui.ToggleButton, name)[0] for name in CELLS)])
	box.value = not box.value or box.description == "sim:int8"


def set_option(user, dice):
	user.click("Variants")
	options = [("Method", "max"), ("Method", None), ("Keep in fp32", "Gemm"), ("Samples", "few")]
	user.set(*dice.choice([*options, ("Layers that are not quantized", "fp32")]))


def add_profile(user, dice):
	user.click("Shapes")
	user.click("Add a profile")
	user.find(ui.Text, "max")[-1].value = dice.choice(["8", "64"])


def keep_layer(user, dice):
	user.click("Layers")
	user.click_layer(user.find(ui.Dropdown, "Explain")[0].value, dice.choice(["hidden", "logits"]))
	(keep,) = user.find(ui.Button, "Keep this layer in higher precision")
	if not keep.disabled:
		keep.click()


def tune(user, dice):
	user.click("Tune")
	user.set("Budget", "max_error")
	user.find(ui.Text)[0].value = dice.choice(["0.01", "0.003"])
	user.click("Start tuning")


def run(user, dice):
	user.click("Run")
	assert user.notice == "" or "The labels cannot be used" in user.text, user.text


CHOOSING = [choose_model, choose_data, choose_task, set_option, add_profile]
EXTENDING = [tick, keep_layer, tune, run]


def visit(dice):
	"""Anything; then what builds on the last study; then choices that are never run."""
	anything = dice.choices(CHOOSING + EXTENDING, k=9)
	return [run, *anything, run, *dice.choices(EXTENDING, k=4), run, *dice.choices(CHOOSING, k=2)]


def figures(table):
	return re.sub("<[^>]*>", " ", table).split()


@pytest.mark.filterwarnings("ignore:The budget")
@pytest.mark.parametrize("seed", range(4))
def test_show_code_gives_the_table_on_screen(seed, notebook, monkeypatch, folder):
	many = np.random.default_rng(seed).standard_normal((140, 16), np.float32)
	notebook |= {"model": mlp(2), "many": many, "few": ROWS / 2, "answers": np.arange(140) % 10}
	onnx.save(mlp(1), "retrained.onnx")
	user, dice = User(wb.Workbench("mlp.onnx")), random.Random(seed)
	user.tick_only("sim:fp16", "sim:int8")
	for action in visit(dice):
		print(action.__name__)
		action(user, dice)
		assert "unexpected" not in user.text

	user.click("Summary")
	(on_screen,) = [view.value for view in user.find(Markup) if "<table" in view.value]
	monkeypatch.setenv("WORKBENCH_CACHE", str(folder / "empty cache"))
	pasted = dict(notebook)
	exec(user.bench.code, pasted)
	assert figures(summary_table(pasted["study"].record)) == figures(on_screen), user.bench.code
	assert all(pasted[name] is value for name, value in notebook.items())
