"""What Windows and macOS do otherwise: consoles, names, open files and Ctrl-C."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import unicodedata
import urllib.parse
import urllib.request
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import psutil
import pytest

import workbench as wb
from tests.graphs import mlp
from workbench import cache, files
from workbench.cli.outcome import refuse_to_overwrite
from workbench.data.labels import class_numbers
from workbench.engines.tensorrt import builder
from workbench.models import hub
from workbench.study.workers import WorkerDied, WorkerPool


@pytest.fixture
def home(tmp_path):
	(tmp_path / "Zoë 李/temp").mkdir(parents=True)
	return tmp_path / "Zoë 李"


def start(home, *arguments, encoding="cp1252"):
	theirs = ("WORKBENCH_", "XDG_", "JUPYTER_")
	variables = {name: text for name, text in os.environ.items() if not name.startswith(theirs)}
	variables |= dict.fromkeys(["HOME", "USERPROFILE", "APPDATA"], str(home))
	variables |= {
		"TEMP" if files.WINDOWS else "TMPDIR": str(home / "temp"),
		"PYTHONIOENCODING": encoding,
		"PYTHONPATH": str(Path(wb.__file__).parents[1]),
	}
	return subprocess.Popen(
		[sys.executable, "-m", "workbench", *arguments],
		cwd=home,
		env=variables,
		stdout=subprocess.PIPE,
		stderr=subprocess.PIPE,
		encoding=encoding,
		# A shell's background job would pass on that it ignores Ctrl-C.
		preexec_fn=None if files.WINDOWS else lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
	)


def finish(process):
	out, err = process.communicate(timeout=180)
	assert process.returncode == 0, err
	return out, err


def test_compare_on_a_cp1252_console(home):
	onnx.save(mlp(), home / "模型.onnx", save_as_external_data=True, location="w", size_threshold=0)
	np.save(home / "数据.npy", np.random.default_rng(0).normal(size=(40, 16)).astype("f"))
	models = [str(home / "模型.onnx"), "sim:fp16", "模型.onnx"]
	options = ["--data", "数据.npy", "--runs", "2", "--json", "-", "--report", "报告.html"]
	out, err = finish(start(home, "compare", *models, *options))
	assert [(row["variant"], row["status"]) for row in json.loads(out)["table"]] == [
		(name, "ok") for name in ("reference", "sim:fp16", "模型.onnx")
	]
	assert "1×16" in err and r"\u6a21\u578b.onnx" in err
	assert "模型.onnx" in (home / "报告.html").read_text("utf-8")
	assert any((home / ".cache/precision-workbench").iterdir())


def test_our_own_texts_can_be_printed_in_cp1252():
	"""A script has no console of ours. Left out are the files that draw, or that read such symbols."""
	for file in Path(wb.__file__).parent.rglob("*.py"):
		if {"plots", "widgets", "console.py", "wiring.py", "delimited.py", "shapes.py"}.isdisjoint(file.parts):
			code = re.sub(r'(?s)""".*?"""|#[^\n]*', "", file.read_text("utf-8"))
			assert code.encode("cp1252", "ignore").decode("cp1252") == code, file


def test_doctor_on_a_cp1252_console(home):
	out, _ = finish(start(home, "doctor"))
	assert next(line for line in out.splitlines() if line.startswith("sim ")).split()[1] == "ok"
	assert r"Zoë \u674e" in out


def test_an_ascii_console_gets_our_symbols_spelled(home):
	err = start(home, "compare", "≤→−×ë", encoding="ascii").communicate()[1]
	assert r"<=->-x\xeb" in err


def test_lab_serves_its_first_lesson_and_ends_on_ctrl_c(home):
	with start(home, "lab", "--no-browser", "--port=0", "--folder", "my 课") as lab:
		try:
			address = next(line for line in lab.stderr if "http://127.0.0.1" in line).split()[-1]
			server, _, token = address.partition("/lab")
			lesson = urllib.parse.quote("my 课/01_five_minutes.ipynb")
			direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
			port = urllib.parse.urlsplit(server).port
			while socket.socket().connect_ex(("127.0.0.1", port)):  # it prints before it listens
				assert lab.poll() is None
				time.sleep(0.1)
			with direct.open(f"{server}/api/contents/{lesson}{token}") as answer:
				assert json.load(answer)["content"]["cells"]
			with pytest.raises(OSError, match="403"):
				direct.open(f"{server}/api/contents/{lesson}")
			if not files.WINDOWS:  # there, Ctrl-C would reach the whole console
				lab.send_signal(signal.SIGINT)
				finish(lab)
		finally:
			lab.kill()


def test_a_worker_prints_any_character_whatever_the_console():
	def last_words():
		print("李 ✓", flush=True)
		os._exit(7)

	with WorkerPool() as pool, pytest.raises(WorkerDied, match=r"exit code 7\). 李 ✓"):
		pool.call({"PYTHONIOENCODING": "cp1252"}, last_words)


def test_tensorrt_parses_in_a_temporary_folder_that_is_not_ascii(home, monkeypatch):
	monkeypatch.setattr(tempfile, "tempdir", str(home))
	assert builder.parse(wb.load(mlp()).graph()).rejected == {}


def test_a_folder_in_use_is_deleted_later_or_by_the_next_process(tmp_path, monkeypatch):
	monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
	kept = files.Scratch()
	for is_same_process in (True, False):
		with monkeypatch.context() as in_use:
			in_use.setattr(shutil, "rmtree", lambda *_, **__: None)
			folder = files.Scratch().path
		assert folder.exists()
		if not is_same_process:
			files._undeleted.clear()
			files._swept.cache_clear()
		files.Scratch()
		assert list(tmp_path.iterdir()) == [kept.path]


def test_a_loaded_model_holds_none_of_the_users_files(tmp_path):
	onnx.save(mlp(), tmp_path / "m.onnx", save_as_external_data=True, location="w")
	model = wb.load(tmp_path / "m.onnx")
	if psutil.LINUX:
		assert str(tmp_path / "w") not in {one.path for one in psutil.Process().memory_maps()}
	(tmp_path / "w").unlink()
	assert wb.build(model, "ort:fp32")(np.ones((1, 16), "f")).any()


def test_a_file_that_a_virus_scanner_holds_is_replaced_a_little_later(tmp_path, monkeypatch):
	refusals, replace = [PermissionError()] * 2, Path.replace

	def held(*paths):
		if refusals:
			raise refusals.pop()
		replace(*paths)

	monkeypatch.setattr(files, "_REPLACE_WAITS_S", (0, 0))
	monkeypatch.setattr(Path, "replace", held)
	with files.atomic_write(tmp_path / "a") as new:
		new.write_bytes(b"new")
	assert (tmp_path / "a").read_bytes() == b"new"


@pytest.mark.skipif(not files.WINDOWS, reason="other systems replace a file that is open")
def test_an_open_file_is_kept_with_the_reason():
	cache.write("kind", "key", b"first")
	with (entry := cache.folder() / "kind/key.entry").open("rb"):
		cache.write("kind", "key", b"first")
		with pytest.raises(wb.WorkbenchError, match="open in a"), files.atomic_write(entry) as new:
			new.touch()
	assert list(entry.parent.iterdir()) == [entry]


def test_an_input_is_not_overwritten_under_another_name(tmp_path):
	(tmp_path / "a").touch()
	if not (other := tmp_path / "A").exists():
		other.hardlink_to(tmp_path / "a")
	with pytest.raises(wb.WorkbenchError, match="overwritten"):
		refuse_to_overwrite([tmp_path / "a"], [other])


def test_names_as_macos_leaves_them(tmp_path):
	for name in ("net.onnx", "._net.onnx", ".DS_Store"):
		(tmp_path / name).touch()
	assert hub.files_in(tmp_path) == ["net.onnx"]
	folder, model = unicodedata.normalize("NFD", "café"), SimpleNamespace(class_names=["a", "café"])
	assert class_numbers(model, [folder]) == {folder: 1}
