import os
import re
import shutil
import subprocess
import sys
import tomllib
import zipfile

from packaging.requirements import Requirement

import run


def python(*words, cwd, **env):
	return subprocess.run([sys.executable, *words], cwd=cwd, env=os.environ | env, capture_output=True, text=True)


def test_a_wheel_holds_every_file_and_works_outside_the_checkout(tmp_path):
	build = "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path
	python(*build, cwd=run.ROOT, WORKBENCH_ONNXRUNTIME="onnxruntime-gpu").check_returncode()
	zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(site := tmp_path / "site")
	for file in (run.ROOT / "workbench").rglob("*.*"):
		assert "__pycache__" in file.parts or (site / file.relative_to(run.ROOT)).exists()
	needs = next(site.glob("*/METADATA")).read_text("utf-8")
	assert re.findall(r"Requires-Dist: (onnxruntime[\w-]*)", needs) == ["onnxruntime-gpu"]
	job = """import pathlib, workbench as wb, workbench.cli as cli
wb.compare("example:fashion", ["sim:fp16"], latency=False).report("report.html")
print(wb.__file__, len(cli.copy_lessons(pathlib.Path())))"""
	done = python("-c", job, cwd=tmp_path, PYTHONPATH=str(site))
	assert done.stdout == f"{site / 'workbench/__init__.py'} 9\n", done.stderr


def test_every_dependency_has_a_floor_that_lowest_installs():
	floors = {one.name: one.specifier for one in map(Requirement, run.floors().split())}
	for line in tomllib.loads(run.PROJECT)["project"]["dependencies"]:
		one = Requirement(re.sub(r"\{.*\}", "onnxruntime", line))
		assert str(floors[one.name]).replace("==", ">=") in map(str, one.specifier)


def test_another_python_is_looked_for_and_a_broken_venv_is_named(tmp_path):
	shutil.copy(run.__file__, tmp_path)
	(tmp_path / "pyproject.toml").write_text('requires-python = ">=3.90,<3.93"')
	assert "needs Python 3.90 to 3.92" in python("run.py", "lab", cwd=tmp_path).stderr
	if os.name != "nt":
		(other := tmp_path / "python3.91").write_text('#!/bin/sh\necho "3.91 runs $*"')
		other.chmod(0o700)
		found = python("run.py", "lab", cwd=tmp_path, PATH=str(tmp_path))
		assert found.stdout == "3.91 runs run.py lab\n"
	shutil.copy(run.ROOT / "pyproject.toml", tmp_path)
	python("-m", "venv", "--without-pip", ".venv", cwd=tmp_path)
	assert "Delete that folder" in python("run.py", "lab", cwd=tmp_path).stderr
