import json
import zipfile
from pathlib import Path

import numpy as np
import pytest

from tests.engines.models import dense, rows
from workbench.engines import build_engine, load_engine
from workbench.errors import EngineError, FileError

#: sqrt(x * x) as sim:fp16, with a profile of 1 to 8 rows.
VERSION_1 = Path(__file__).parent / "version_1.engine"


def edited(tmp_path, extra=(), **changes):
	path = tmp_path / "edited.engine"
	with zipfile.ZipFile(VERSION_1) as source, zipfile.ZipFile(path, "w") as copy:
		copy.writestr("engine.json", json.dumps(json.loads(source.read("engine.json")) | changes))
		copy.writestr("graph.onnx", source.read("graph.onnx"))
		for name in extra:
			copy.writestr(name, "x")
	return path


def test_a_file_of_the_first_format_still_loads():
	engine = load_engine(VERSION_1)
	assert engine.info.effective == "simulated fp16"
	x = np.tile(np.array([-3, 0.5, 255, 300], "f"), (20, 1))
	assert engine(x).tolist() == [[3, 0.5, 255, np.inf]] * 20


def test_a_newer_format_names_both_versions(tmp_path):
	with pytest.raises(EngineError, match=r"version 7.*up to 1"):
		load_engine(edited(tmp_path, version=7))


def test_an_engine_from_another_tensorrt_or_gpu_names_both_sides(tmp_path):
	there = "tensorrt 10.13.0 on NVIDIA T4"
	path = edited(tmp_path, backend="trt", device="cuda:9", built_with=there)
	with pytest.raises(EngineError, match=f"built with {there}, and this machine has tensorrt"):
		load_engine(path, device="cuda:9")


@pytest.mark.parametrize(
	("content", "message"),
	[
		(b"", "is empty"),
		(b"<html>", "neither a saved engine nor a TensorRT plan"),
		(VERSION_1.read_bytes()[:400], "cut off or damaged"),
		(VERSION_1.read_bytes().replace(b"Sqrt", b"Tanh"), "cut off or damaged"),
		(b"PK\x05\x06" + bytes(18), "not a saved engine"),
		(b"ftrt" + bytes(100), "Cannot load the TensorRT plan"),
	],
	ids=["empty", "page", "cut", "changed", "other zip", "bad plan"],
)
def test_a_file_that_is_no_engine_says_what_it_is(tmp_path, content, message):
	(tmp_path / "x.engine").write_bytes(content)
	with pytest.raises(EngineError, match=message):
		load_engine(tmp_path / "x.engine")


def test_a_missing_file_is_named(tmp_path):
	with pytest.raises(EngineError, match=r"absent\.engine.*No such file"):
		load_engine(tmp_path / "absent.engine")


def test_a_name_in_the_archive_cannot_reach_outside_its_folder(tmp_path):
	load_engine(edited(tmp_path, extra=[f"../../../..{tmp_path}/escaped"]))
	assert not (tmp_path / "escaped").exists()


def test_a_save_that_fails_says_so_and_the_engine_goes_on(tmp_path):
	(tmp_path / "file").write_text("mine")
	engine = build_engine(dense(), "ort:fp32")
	with pytest.raises(FileError):
		engine.save(tmp_path / "file" / "x.engine")
	with pytest.raises(EngineError, match="bare plan"):
		engine.save_plan(tmp_path / "file")
	assert (tmp_path / "file").read_text() == "mine"
	assert engine(rows(2)).shape == (2, 10)
