import json
import re
import time
from pathlib import Path

import numpy as np
import onnx
import pytest
from typer.testing import CliRunner

import workbench as wb
from tests.graphs import mlp, model_from_text, root_of_square
from tests.runtimes import torchscript
from workbench.cli import app
from workbench.study.progress_bar import watch


def run(*arguments):
	return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture
def files(tmp_path, monkeypatch):
	monkeypatch.chdir(tmp_path)
	onnx.save(root_of_square(), tmp_path / "root.onnx")
	np.save(tmp_path / "x.npy", np.full((3, 4), 300, np.float32))
	return tmp_path / "root.onnx", "--data", tmp_path / "x.npy", "--runs", 2


def test_compare_prints_the_table_and_writes_strict_json(files, tmp_path):
	result = run("compare", *files, "sim:fp16,ort:fp32", "--json", tmp_path / "out.json")
	assert result.exit_code == 0
	assert "rel_error" in result.stdout
	assert "sim:fp16 breaks the model" in result.stdout
	found = json.loads((tmp_path / "out.json").read_text(), parse_constant=pytest.fail)
	errors = {row["variant"]: row["rel_error"] for row in found["table"]}
	assert errors == {"reference": 0, "sim:fp16": "inf", "ort:fp32": 0}


@pytest.mark.parametrize(
	("arguments", "exit_code"),
	[
		(["sim:bf16"], 0),
		(["sim:bf16", "sim:fp16"], 1),
		(["sim:fp16", "--keep", "Mul", "--keep", "Sqrt"], 0),
		(["sim:bf16", "torch:fp16"], 1),  # what did not run was not shown to be within
		(["sim:fp61"], 2),
	],
)
def test_the_exit_code_follows_max_error(files, arguments, exit_code):
	assert run("compare", *files, *arguments, "--max-error", 0.01).exit_code == exit_code


def test_a_typed_shape_sets_the_synthetic_data_and_the_timing(tmp_path):
	model = model_from_text("g (float[N,T] x) => (float[N,T] y) { y = Neg(x) }")
	onnx.save(model, tmp_path / "m.onnx")
	options = ["--shape", "(1 7)", "--batch-size", 1, "--batch-size", 3, "--runs", 2]
	saving = ["--json", "-", "--save", tmp_path / "s.study", "--engines", tmp_path]
	result = run("compare", tmp_path / "m.onnx", "ort:fp32", *options, *saving)
	assert [row["shape"] for row in json.loads(result.stdout)["latency"]] == ["1×7", "3×7"] * 2
	study = wb.load_study(tmp_path / "s.study", model=model)
	assert study.outputs("ort:fp32")["y"].shape[1] == 7
	assert wb.load_engine(tmp_path / "ort-fp32.engine")(np.ones((1, 7), "f")).sum() == -7


def test_a_torchscript_file_needs_only_a_shape(tmp_path):
	import torch

	torchscript().trace(torch.nn.Linear(5, 2), torch.ones(1, 5)).save(tmp_path / "net.ts")
	options = ["--shape", "(1 5)", "--no-latency", "--max-error", 1e-5]
	assert run("compare", tmp_path / "net.ts", "ort:fp32", *options).exit_code == 0


def test_the_model_is_never_overwritten_by_a_result(files):
	before = files[0].read_bytes()
	result = run("compare", *files, "--json", files[0])
	assert (result.exit_code, files[0].read_bytes()) == (2, before)


def test_doctor_runs_what_it_can_and_explains_the_rest():
	lines = run("doctor").stdout.splitlines()
	grid = {line.split()[0]: line.split()[1:] for line in lines if line[:4] in ("sim ", "trt ")}
	assert set(grid["sim"]) == {"ok"}
	if not wb.available().query("backend == 'trt'")["available"].any():
		assert set(grid["trt"]) == {"-"}
		assert "No NVIDIA GPU" in " ".join(" ".join(lines).split())


def test_lab_copies_the_lessons_once_and_listens_on_loopback(tmp_path, monkeypatch):
	commands = []
	monkeypatch.setattr("jupyterlab.labapp.LabApp.launch_instance", commands.append)
	monkeypatch.chdir(tmp_path)
	run("lab", "--no-browser")
	first, second, *_ = sorted((tmp_path / "workbench-notebooks").glob("*.ipynb"))
	first.write_text("my edits")
	second.unlink()
	run("lab")
	assert (first.read_text(), second.exists()) == ("my edits", True)
	assert {str(first), "--ServerApp.ip=127.0.0.1", "--no-browser"} <= set(commands[0])
	assert not any("token=" in part for part in commands[0])


def test_check_passes_only_variants_that_are_close(files):
	assert run("compare", *files, "ort:fp32", "--check").exit_code == 0
	failed = run("compare", *files, "ort:fp32", "sim:fp16", "torch:fp32", "--check")
	assert failed.exit_code == 1
	assert "Not close: sim:fp16 (breaks), torch:fp32 (unavailable)." in failed.stderr


def test_the_task_its_budget_and_the_layout_are_options(files):
	options = "--task", "regression", "--budget", 0.5, "--layout", "x=feature batch"
	found = json.loads(run("compare", *files, "ort:fp32", *options, "--json", "-").stdout)
	assert (found["task"]["name"], found["task"]["budget"]) == ("regression", 0.5)
	assert found["latency"][0]["shape"] == "3×4"
	assert run("compare", *files, "--task", "regresion").exit_code == 2


def ask(line, *more):
	result = run(*line.split(), *more, "--runs", 2, "--json", "-")
	return result.exit_code, json.loads(result.stdout or "{}")


@pytest.mark.parametrize("fails", [0, 1])
def test_the_manuals_gates(files, fails):
	page = (Path(__file__).parents[2] / "docs/jobs/export-and-gate.md").read_text()
	onnx.save(mlp(), "model.onnx")
	onnx.save(mlp(fails), "converted.onnx")
	np.save("x.npy", np.random.default_rng(0).normal(size=(2 if fails else 999, 16)) * 1e5**fails)
	assert [ask(line)[0] for line in re.findall("workbench (.* --.*)", page)] == [fails] * 3
	assert Path("fp16.onnx").exists() != fails


def test_a_file_as_a_variant_is_taken_whole_and_keeps_its_weights(files):
	onnx.save(mlp(), "m.onnx")
	onnx.save(mlp(), "a, b.onnx", save_as_external_data=True, location="w")
	assert ask("compare m.onnx --keep none --max-error 0", "a, b.onnx")[0] == 0
	assert ask("compare m.onnx --save w", "a, b.onnx")[0] == 2


def test_blame_names_an_overflow(files):
	assert ask("blame root.onnx sim:fp16 --data x.npy")[1]["blame"]["causes"][0]["node"] == "square"


@pytest.mark.parametrize(
	("line", "code"),
	[
		("optimize root.onnx -v ort:fp32", 0),
		("optimize root.onnx -v ort:fp32 --reference sim:bf16 --max-error 0", 1),
		("tune root.onnx sim:fp16 --max-error 0.1", 0),
		("tune root.onnx sim:fp16", 1),  # on synthetic data
		("export root.onnx sim:fp16 --data x.npy", 3),
	],
)
def test_a_search_writes_a_model_only_within_its_budget(files, line, code):
	assert ask(f"{line} --output o.onnx")[0] == code
	assert Path("o.onnx").exists() == (code != 1)


def test_importing_ipykernel_does_not_send_the_bar_to_stdout(capsys):
	pytest.importorskip("ipykernel")
	with watch(True) as report:
		time.sleep(0.4)
		report("working", 0.5)
	assert not capsys.readouterr().out
