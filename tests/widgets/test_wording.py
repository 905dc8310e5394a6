import ast
import re
from pathlib import Path

import numpy as np
import pytest

import workbench as wb
from tests.graphs import root_of_square
from tests.widgets.driver import User
from tests.widgets.models import ROWS
from workbench.widgets.wording import FOR_CLICKS

SPEAKS_OF_CODE = re.compile(r"\b(study|wb)\.\w+|\b(?!layout)\w+=|\bPass\b")


def test_every_phrase_in_the_table_is_one_that_the_library_says():
	files = Path(wb.__file__).parent.rglob("*.py")
	trees = (ast.parse(file.read_text("utf-8")) for file in files if "widgets" not in file.parts)
	nodes = (node for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Constant))
	said = "\0".join(str(node.value) for node in nodes)
	assert [phrase for phrase in FOR_CLICKS if phrase not in said] == []


@pytest.mark.parametrize(
	("source", "data", "advice"),
	[
		("mlp.onnx", None, "on the Data tab"),
		("mlp.onnx", ROWS, "on the Variants tab"),
		(root_of_square(), np.full((1, 4), 300, "f"), "on the Task tab"),
	],
	ids=["synthetic data", "few samples", "an overflow"],
)
def test_advice_speaks_of_clicks(source, data, advice):
	user = User(wb.Workbench(source, data=data))
	user.tick_only("sim:fp16", "sim:int8")
	user.click("Run")
	assert SPEAKS_OF_CODE.search(repr(user.bench.study)) and advice in user.text
	for tab in (
		"Summary",
		"Data",
		"Task",
		"Changes",
		"Latency",
		"Layers",
		"Tune",
		"Start tuning",
		"Optimize",
	):
		user.click(tab)
		assert not SPEAKS_OF_CODE.search(user.text_without_code), tab
