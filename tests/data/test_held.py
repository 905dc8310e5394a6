"""Data as people hold it."""

import json
from dataclasses import replace

import numpy as np
import onnx
import pandas as pd
import pytest
import soundfile
from PIL import Image
from tokenizers import Tokenizer, models

import workbench as wb
from tests.data.test_reading import gathered, model_of
from tests.graphs import model_from_text
from workbench.data import audio, example_from, files, to_samples
from workbench.data.labels import class_numbers
from workbench.errors import DataError
from workbench.study.loading import load_for

PAIR = replace(model_of("float[N,2] x", output="float[N,2] y"), class_names=("no", "yes"))
TEXTS = ["NA", "007", '<script>a, "b";\nnull']
FRAME = pd.DataFrame({"id": ["a", "b", "c"], "Review": TEXTS, "Label": ["Yes", "NO", "yes"]})


def exported(folder, graph, **configs):
	onnx.save(model_from_text(graph), folder / "m.onnx")
	configs["config"] = {"model_type": "vit", "id2label": {0: "no", 1: "yes"}}
	for name, content in configs.items():
		(folder / f"{name}.json").write_text(json.dumps(content))
	return wb.load(folder / "m.onnx")


def saved(file, text):
	file.write_bytes(text.encode())
	return file


@pytest.mark.parametrize(
	"text",
	[
		"\ufeffWeek 3;;\r\n\r\nA;B;LABEL\r\n1,5;-1.200,25;YES\r\n;;\r\n3;4;no\r\n",
		',a,b,label\n0,1.5,"-1,200.25",1\n1,3,4,0',
		"e1,e2,y\n1.5,-1200.25,1\n3,4,0",
		"Run,2024,x\na,b,y\n1.5,-1200.25,1\n3,4,0",
		"1.5\t-1200.25\tyes\n3\t4\tno",
		'{"a": 1.5, "b": -1200.25, "y": 1}\n\n{"y": 0, "b": 4, "a": 3}',
	],
)
def test_an_untidy_table_reads_as_a_clean_one(text, tmp_path):
	samples = to_samples(PAIR, saved(tmp_path / ("a.jsonl" if "{" in text else "a.csv"), text))
	assert gathered(samples).tolist() == [[1.5, -1200.25], [3, 4]]
	assert samples.labels.tolist() == [1, 0]


def test_a_doubtful_table_is_refused_until_the_user_decides(tmp_path, monkeypatch):
	file = tmp_path / "a.csv"
	for text, said in {
		"a,b\n1,2\n3,4\n5,?": "'\\?' in line 4",
		"a,b\n1,2\n3,4\n5,6,7": "Line 4 .* 3 cells",
		"a,b\n1,2\nTotal,2": "holds totals",
		"1,2\n" * 1_000_001: "lines, the limit",
		"a,b,Outcome\n1,5%,1\n2,6%,0": "'b' holds '5%'",
		"1," * 10_000_001: "cells, the limit",
		"a;b;c\n1.200;2;0": "3 columns of numbers",
	}.items():
		with pytest.raises(DataError, match=said):
			to_samples(PAIR, saved(file, text))
	with pytest.raises(DataError, match="decimals or thousands"):
		to_samples(PAIR, file, "c")
	assert gathered(to_samples(PAIR, wb.Table(file, ["b", "a"], decimal=","))).tolist() == [[2, 1200]]
	monkeypatch.setattr(files, "MAX_TEXT_BYTES", 9)
	with pytest.raises(DataError, match="limit"):
		to_samples(PAIR, file)


@pytest.fixture
def reader(tmp_path):
	words = Tokenizer(models.WordLevel({w: at for at, w in enumerate(["?", *TEXTS])}, "?"))
	graph = """g (int64[N,T] input_ids) => (float[N,2] y) { c = Cast<to=1>(input_ids)
		a = Constant<value_ints=[1]>()  m = ReduceMax(c, a)
		n = Neg(m)  y = Concat<axis=1>(m, n) }"""
	return exported(tmp_path, graph, tokenizer=json.loads(words.to_str()))


def test_texts_stay_as_typed(reader, tmp_path):
	FRAME.to_csv(tmp_path / "a.csv", sep=";")
	FRAME.to_json(tmp_path / "a.jsonl", orient="records", lines=True)
	pairs = list(zip(TEXTS, [1, 0, 1], strict=True))
	for data in (FRAME, tmp_path / "a.csv", tmp_path / "a.jsonl", pairs):
		samples = to_samples(reader, data)
		assert [batch.feeds["input_ids"].tolist() for batch in samples.batches()] == [[[1], [2], [3]]]
		assert [one.label for one in samples.glimpses] == ["yes", "no", "yes"]
	lines = to_samples(reader, saved(tmp_path / "a.txt", "007\r\n\r\nNA"), ["NO", "Yes"])
	assert gathered(lines, "input_ids").tolist() == [[2], [1]] and lines.labels.tolist() == [0, 1]
	with pytest.raises(DataError, match="unclear which column"):
		to_samples(reader, pd.DataFrame({"a": TEXTS, "b": TEXTS}))
	with pytest.raises(DataError, match="characters, the limit"):
		to_samples(reader, ["a" * 1_000_001])
	with pytest.raises(DataError, match="no tokenizer"):
		example_from(TEXTS)
	data = FRAME.rename(columns={"Review": "<img src=x>"})
	wb.compare(reader, "sim:fp16", data=data, latency=False).report(tmp_path / "a.html")
	page = (tmp_path / "a.html").read_text()
	assert "&lt;img src=x&gt;" in page and "<img src=x>" not in page


@pytest.mark.parametrize(
	("name", "text"),
	[
		("a.csv", "Tweet,Spam\nfirst one here,N\nbuy it now,Y\nthird one here,N"),
		("a.csv", "A great film\nA poor film\nSo so"),
		("a.tsv", 'text\tlabel\n"first\t0\nsecond\t1\nthird"\t0'),
		("a.jsonl", '["first", 0]\n["second", 1]\n["third", 0]'),
	],
)
def test_no_row_is_lost(reader, tmp_path, name, text):
	assert len(to_samples(reader, saved(tmp_path / name, text))) == 3


def test_no_label_or_list_is_fed_as_text(reader):
	def notes(data):
		return " ".join(to_samples(reader, data).notes)

	assert "labels from 'column 1'" in notes([("ham", "a b"), ("spam", "c d")])
	assert "from 'query', 'passage'" in notes({"query": ["a"], "passage": ["b c d e"]})
	assert "'title' was not read" in notes({"title": ["a"], "text": ["b"]})
	with pytest.raises(DataError, match="lists or dicts"):
		notes([{"text": ["a", "b"], "by": "me"}])
	with pytest.raises(DataError, match="Name one"):
		notes({"text": ["a"], "guess": ["no"], "gold": ["yes"]})
	stars = replace(reader, class_names=("1", "2"))
	frame = pd.DataFrame({"text": TEXTS, "label": [1, None, 2]})
	assert to_samples(stars, frame).labels.tolist() == [0, -100, 1]


def test_a_class_name_is_never_taken_for_a_similar_one():
	model = replace(PAIR, class_names=("C", "C++", "A", "ankle boot", "crane, bird", "crane, tool"))
	names = ["c++", "C#", "A-", "Ankle_Boot", "crane", "tool"]
	assert class_numbers(model, names) == {"c++": 1, "Ankle_Boot": 3, "tool": 5}


def test_what_the_first_release_read_is_still_read(tmp_path):
	torch = pytest.importorskip("torch")
	frame = pd.DataFrame({"age": [1.0, 2], "fare": 3.0, "Class": [1, 0]})
	for width in (2, 3):
		model = load_for(torch.nn.Linear(width, 2), None, frame)
		assert gathered(to_samples(model, frame), "input").shape == (2, width)
	graph = "g (float[N,3,4,4] pixel_values) => (float[N,3,4,4] y) {y = Neg(pixel_values)}"
	model = exported(tmp_path, graph, preprocessor_config={"image_processor_type": "Unknown"})
	assert "was not used" in " ".join(to_samples(model, [Image.new("RGB", (8, 8))]).notes)


def test_a_data_set_is_matched_by_its_class_names(reader):
	import datasets

	data = datasets.Dataset.from_dict({"text": TEXTS, "label": [0, 1, -1]})
	data = data.cast_column("label", datasets.ClassLabel(names=["YES", "NO"]))
	assert to_samples(reader, data).labels.tolist() == [1, 0, -100]
	with pytest.raises(DataError, match="splits 'test'"):
		to_samples(reader, datasets.DatasetDict(test=data))


def test_recordings_are_mixed_resampled_and_labelled(tmp_path, monkeypatch):
	def tone(rate):
		return np.sin(np.arange(rate) / rate * 600) / 2

	for name, rate in (("no/1.wav", 8000), ("yes/1.FLAC", 22050)):
		(tmp_path / name).parent.mkdir()
		soundfile.write(tmp_path / name, np.c_[2 * tone(rate), np.zeros(rate)], rate)
	model = replace(model_of("float[N,T] x"), class_names=("Yes", "No"))
	samples = to_samples(model, tmp_path)
	np.testing.assert_allclose(gathered(samples)[:, :-50], [tone(8000)[:-50]] * 2, atol=0.01)
	assert samples.labels.tolist() == [1, 0]
	monkeypatch.setattr(audio, "MAX_SECONDS", 0)
	with pytest.raises(DataError, match="limits"):
		to_samples(model, tmp_path)


@pytest.mark.parametrize("processor", [{}, {"size": 80, "crop_size": 64}])
def test_boxes_and_masks_follow_their_picture(processor, tmp_path):
	kind = {"image_processor_type": "CLIPImageProcessor"}
	graph = "g (float[N,3,64,64] pixel_values) => (float[N,3,64,64] y) {y = Neg(pixel_values)}"
	model = exported(tmp_path, graph, **{"preprocessor_config": kind | processor} if processor else {})
	model, mask = replace(model, class_names=("cat", "dog")), np.zeros((160, 320), np.uint8)
	mask[40:100, 60:180] = 1
	for name, pixels in (("images/a.bmp", mask * 255), ("masks/a_mask.png", mask)):
		(tmp_path / name).parent.mkdir()
		Image.fromarray(pixels).save(tmp_path / name)
	coco = {
		"images": [{"id": 5, "file_name": "a.bmp"}],
		"categories": [{"id": 7, "name": "Dog"}],
		"annotations": [{"image_id": 5, "category_id": 7, "bbox": [60, 40, 120, 60]}],
	}
	samples = to_samples(model, tmp_path / "images", tmp_path / "masks")
	white = gathered(samples, "pixel_values")[0, 0] > (0.1 if processor else 0.5)
	np.testing.assert_array_equal(samples.labels[0], white)
	assert samples.fingerprint == to_samples(model, [Image.fromarray(mask * 255)]).fingerprint
	(label,) = to_samples(model, saved(tmp_path / "a.json", json.dumps(coco))).labels
	np.testing.assert_allclose(label["boxes"], [Image.fromarray(white).getbbox()], atol=0.2)
	assert label["labels"].tolist() == [1]
