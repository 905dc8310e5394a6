import hashlib
import json
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import workbench as wb
from workbench import examples
from workbench.data import to_samples
from workbench.engines import open_graph
from workbench.errors import ModelError
from workbench.examples import list_examples, load_example
from workbench.models import module_path


@pytest.mark.parametrize("name", list_examples())
def test_an_example_is_valid_and_brings_samples_that_fit(name):
	model = load_example(name)
	onnx.checker.check_model(model.path, full_check=True)
	assert isinstance(model.inputs[0].shape[0], str)
	assert all(module_path(node) for node in model.graph().graph if node.op_type == "Conv")
	assert len(to_samples(model, model.samples, model.labels)) >= 128


def test_the_fashion_model_is_accurate_and_has_depthwise_layers():
	model = load_example("example:fashion")
	logits = open_graph(model.graph())(model.samples)["logits"]
	assert np.mean(logits.argmax(axis=1) == model.labels) >= 0.88
	assert model.graph().graph.node("block1.depthwise.conv/Conv").attributes["group"].value > 1
	assert len(model.class_names) == 10 and "Zalando" in model.description


def test_the_denoisers_samples_are_those_that_saved_studies_were_measured_on():
	noisy = load_example("denoise").samples["noisy"]
	assert hashlib.sha256(noisy).hexdigest()[:16] == "e4c9a12d439a4846"


def test_the_denoiser_removes_most_of_the_noise():
	# Both examples hold the first images of the same test set.
	model, clean = load_example("denoise"), load_example("fashion").samples["image"][:128]
	denoised = open_graph(model.graph())(model.samples)["clean"]
	assert np.mean((denoised - clean) ** 2) < np.mean((model.samples["noisy"] - clean) ** 2) / 3


@pytest.mark.parametrize(
	("start", "end"),
	[
		("Ben has 12 black kites. Ivan gives him 5 more.", " Now Ben has 17 black kites.  "),
		("Eva buys 10 bags with 8 coins in each.", " So Eva has 80 coins in all.  "),
		("Hugo flies to Latvia with a goat.", " The capital is Riga, and the goat likes it.  "),
	],
)
def test_the_language_model_ends_stories_rightly_whatever_pads_them(start, end):
	about = Path(examples.__file__).parent / "language" / "about.json"
	characters = json.loads(about.read_text())["vocabulary"]
	run, text = open_graph(load_example("language").graph()), start
	for _ in end:
		ids = np.array([[characters.index(one) for one in "Zoe" + text]])
		mask = (np.arange(ids.size) >= 3).astype(np.int64)[None]
		logits = run({"input_ids": ids, "attention_mask": mask})["logits"]
		text += characters[logits[0, -1].argmax()]
	assert text == start + end


def test_plain_int4_harms_the_language_model_and_int8_does_not():
	study = wb.compare("example:language", ["sim:int8", "sim:int4"], latency=False, progress=False)
	table = study.table()
	assert study.task.name == "language" and 1 < table["score"]["reference"] < 1.2
	assert table["judgement"]["sim:int8"] == "close" and table["harm_low"]["sim:int4"] > 0.05


def test_the_examples_fit_in_two_mebibytes():
	files = [f for f in Path(examples.__file__).parent.glob("*/*") if f.suffix != ".pyc"]
	assert sum(file.stat().st_size for file in files) < 2 * 2**20


def test_a_python_without_lzma_is_told_what_it_lacks(monkeypatch):
	monkeypatch.setitem(sys.modules, "lzma", None)
	with pytest.raises(ModelError, match="without its `lzma` module"):
		load_example("fashion")


def test_a_misspelt_example_suggests_the_nearest():
	with pytest.raises(ModelError, match="Did you mean 'fashion'"):
		load_example("example:fasion")
