"""A result follows the code, the variables and the files as they are when the study is made."""

import importlib
import os
import subprocess
import sys
import textwrap

import onnx
import pytest

import workbench as wb
from tests.graphs import mlp
from tests.precision.helpers import error, normal

X = normal(8, 16)
LAYER = """
    import torch

    GAIN = 1.0

    class Net(torch.nn.Linear):
        def forward(self, x):
            return super().forward(x) * GAIN
    """


@pytest.fixture
def write_module(tmp_path, monkeypatch):
	"""Writes a file to a folder on the import path, and returns its name."""
	monkeypatch.setattr(sys, "dont_write_bytecode", True)
	monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
	names = set()

	def write(name, code, folder="project"):
		(tmp_path / folder).mkdir(exist_ok=True)
		(tmp_path / folder / f"{name}.py").write_text(textwrap.dedent(code))
		monkeypatch.syspath_prepend(tmp_path / folder)
		names.add(name)
		return name

	yield write
	for name in names:
		sys.modules.pop(name, None)


def compare(model, variants="ort:fp32", **options):
	return wb.compare(model, variants, data=X, latency=False, progress=False, **options)


def value_of(metric):
	return compare(mlp(), metrics={"mine": metric}).table().mine["ort:fp32"]


def test_a_metric_is_the_function_that_this_process_holds(write_module):
	code = "VALUE = {}\ndef score(output, reference): return VALUE"
	scores = importlib.import_module(write_module("scores", code.format(1)))
	assert value_of(scores.score) == 1
	write_module("scores", code.format(22))
	assert value_of(scores.score) == 1
	assert value_of(importlib.reload(scores).score) == 22
	scores.VALUE = 3
	assert value_of(scores.score) == 3


def test_what_a_metric_imports_is_read_anew_from_a_folder_that_was_added_later(write_module):
	def metric(output, reference):
		import later_setting

		return later_setting.VALUE

	compare(mlp(), metrics={"warm": lambda output, reference: 0})
	for value in (1, 22):
		write_module("later_setting", f"VALUE = {value}")
		assert value_of(metric) == value


def test_a_metric_sees_the_environment_variables_of_the_moment(monkeypatch):
	def metric(output, reference):
		return os.environ.get("MY_SETTING", 0)

	monkeypatch.setenv("MY_SETTING", "5")
	assert value_of(metric) == 5
	monkeypatch.delenv("MY_SETTING")
	assert value_of(metric) == 0


def test_rows_that_are_added_later_get_the_same_metric_and_task_as_the_first():
	setting = {"value": 0.25}
	task = wb.Task(lambda outputs: setting["value"], budget=1)
	study = compare(mlp(), metrics={"mine": lambda output, reference: setting["value"]}, task=task)
	setting["value"] = 0.5
	row = study.add("sim:bf16", progress=False).table().loc["sim:bf16"]
	assert (row.mine, row.harm) == (0.25, 0.25)


def test_a_patched_library_is_exported_anew_and_is_no_silent_reference(write_module):
	torch = pytest.importorskip("torch")
	library = importlib.import_module(write_module("layers_lib", LAYER, "site-packages"))
	net, x = library.Net(16, 4).eval(), torch.tensor(X)
	assert compare(net).table().rel_error["ort:fp32"] < 1e-5
	library.GAIN = 2.0
	model = wb.load(net, x)
	assert error(wb.build(model, "ort:fp32")(X), net(x).detach()) < 1e-5
	with pytest.raises(wb.WorkbenchError, match=r"In a new process.*reference='ort:fp32'"):
		compare(model)
	study = compare(model, "sim:fp16", reference="ort:fp32")
	assert error(study.outputs("sim:fp16")["output"], net(x).detach()) < 2e-3


def test_an_export_follows_a_file_that_forward_reads(tmp_path):
	torch = pytest.importorskip("torch")
	file = str(tmp_path / "gain.pt")

	def scaled(x):
		return x * torch.load(file)

	for gain in (2.0, 3.0):
		torch.save(gain, file)
		assert error(wb.build(scaled, "ort:fp32", example=torch.tensor(X))(X), gain * X) < 1e-6


def test_a_worker_that_dies_leaves_no_folder(tmp_path):
	(temporary := tmp_path / "temporary").mkdir()
	onnx.save(mlp(), tmp_path / "net.onnx")
	script = """if True:
        import os, workbench as wb
        crash = lambda output, reference: 0 if (output == reference).all() else os._exit(3)
        study = wb.compare("net.onnx", "ort:int8", metrics={"crash": crash}, latency=False)
        assert "exit code 3" in study.table().note["ort:int8"]
        """
	environment = os.environ | {"TMPDIR": str(temporary)}
	subprocess.run([sys.executable, "-c", script], env=environment, cwd=tmp_path, check=True)
	assert [path for path in temporary.iterdir() if path.is_dir()] == []


HELPERS = {
	"lock": "guard = threading.Lock()\ndef helper():\n with guard: return VALUE",
	"cache": "@functools.cache\ndef helper(n=2): return helper(n - 1) if n else VALUE",
	"enum": "class Kind(enum.Enum):\n A = 0\n def __init__(self, n): self.n = n\ndef helper(): return VALUE + Kind.A.n",
	"file": "log = open(__file__)\nlog.close()\ndef helper(): return VALUE * bool(log)",
	"hook": "class A:\n def __init_subclass__(cls, key): pass\nclass B(A, key=1): pass\n"
	"def helper(): return VALUE * bool(B)",
}


@pytest.mark.parametrize("kind", HELPERS)
def test_a_metric_is_copied_with_its_helpers_or_says_that_it_is_read_from_disk(kind, write_module):
	code = f"import enum, functools, threading\nVALUE = 1\n{HELPERS[kind]}\n"
	scores = importlib.import_module(write_module("helped", code + "def score(a, b): return helper()"))
	scores.VALUE = 9
	if kind in ("file", "hook"):
		with pytest.warns(UserWarning, match="as it lies on disk"):
			assert value_of(scores.score) == 1
	else:
		assert value_of(scores.score) == 9
