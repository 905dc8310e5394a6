"""A crash, Cancel, an interrupt or a bad disk costs a row at most."""

import os
import signal
import subprocess
import sys
import textwrap
import time

import numpy as np
import psutil
import pytest

import workbench as wb
from workbench.study import tasks, timing, workers

VARIANTS = ["ort:fp32", "sim:bf16", "sim:fp16"]

SIGKILL = 9  # Windows has no such name


def on_bf16(action):
	"""A metric, which runs in the worker, that acts once it sees bf16's error."""
	return {"trap": lambda got, want: action() if np.abs(got - want).max() > 5e-3 else 0.0}


def wait_for(condition):
	deadline = time.monotonic() + 120
	while not condition():
		assert time.monotonic() < deadline
		time.sleep(0.02)


def hang(marker):
	def action():
		marker.with_suffix(".new").write_text(str(os.getpid()))
		marker.with_suffix(".new").rename(marker)
		time.sleep(600)

	return on_bf16(action)


def is_gone(pid):
	try:
		return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
	except psutil.NoSuchProcess:
		return True


@pytest.mark.parametrize(
	("action", "words"),
	[
		(lambda: os.kill(os.getpid(), SIGKILL), "crashed" if os.name == "nt" else "killed"),
		(lambda: os.kill(os.getpid(), signal.SIGSEGV), "crashed"),
		(lambda: np.ones(2**50), "out of memory"),
		(lambda: 1 / 0, "ZeroDivisionError"),
	],
)
def test_a_worker_that_breaks_costs_one_row(model, x, action, words):
	table = wb.compare(model, VARIANTS, data=x, metrics=on_bf16(action), runs=2).table()
	assert list(table["status"]) == ["ok", "ok", "failed", "ok"]
	assert words in table.loc["sim:bf16", "note"]
	assert table.loc["ort:fp32", "latency_ms"] > 0


@pytest.mark.parametrize("step", ["timing", "warming up"])
def test_a_worker_killed_while_timing_costs_one_latency_and_no_error(model, x, step):
	killed = []

	def kill_once(stage, fraction):
		if step in stage and not killed:
			killed.extend(workers._running)
			for worker in killed:
				worker._process.kill()
				worker._process.wait()

	table = wb.compare(model, ["ort:fp32", "ort:int8"], data=x, runs=4, progress=kill_once).table()
	assert table["rel_error"].notna().all()
	(untimed,) = table.index[table["latency_ms"].isna()]
	assert "killed" in table.loc[untimed, "note"]


def test_rows_that_do_not_fit_memory_together_are_each_timed_beside_the_reference(model, x, monkeypatch, tmp_path):
	log = tmp_path / "open"

	def open_and_report_no_room(*arguments, progress):
		from workbench.study import tasks

		tasks.open_engine(*arguments, progress)
		log.write_text(" ".join(sorted(tasks._open)))
		return False

	groups, time_in_turns = [], timing.time_in_turns

	def spy(clocks, *arguments):
		groups.extend([list(clocks)] * bool(clocks))
		return time_in_turns(clocks, *arguments)

	monkeypatch.setattr(tasks, "open_engine", open_and_report_no_room)
	monkeypatch.setattr(timing, "time_in_turns", spy)
	rows = wb.compare(model, ["ort:fp32", "ort:int8"], data=x, runs=8).record.rows
	assert groups == [["reference", "ort:fp32"], ["reference", "ort:int8"]]
	assert log.read_text() == "ort:int8 reference"
	last, reference = rows["ort:int8"].timing, rows["reference"].timing
	assert last.speedup[1] == np.median(reference.device_ms) / np.median(last.device_ms)


def test_cancel_keeps_finished_rows_and_ends_the_worker(model, x, tmp_path):
	marker = tmp_path / "pid"
	job = wb.start(model, VARIANTS, data=x, metrics=hang(marker))
	wait_for(marker.exists)
	assert not job.done()
	assert job.progress["sim:bf16"].stage == "running"
	assert list(job.study.table().index) == ["reference", "ort:fp32"]
	job.cancel()
	table = job.result().table()
	assert list(table["status"]) == ["ok", "ok", "cancelled", "cancelled"]
	assert "Cancelled: " in job.study.verdict and "Failed" not in job.study.verdict
	assert is_gone(int(marker.read_text()))
	assert job.study.add("sim:fp16").table().loc["sim:fp16", "status"] == "ok"


@pytest.mark.parametrize("blow", [signal.SIGINT, SIGKILL])
@pytest.mark.skipif(os.name == "nt", reason="sends signals")
def test_no_worker_outlives_an_interrupted_or_killed_script(blow, tmp_path):
	marker = tmp_path / "pid"
	script = f"""
        import pathlib, signal, numpy as np, workbench as wb
        from tests.graphs import mlp
        from tests.study.test_faults import hang
        signal.signal(signal.SIGINT, signal.default_int_handler)
        wb.compare(mlp(), ["sim:bf16"], metrics=hang(pathlib.Path({str(marker)!r})))
    """
	command = [sys.executable, "-c", textwrap.dedent(script)]
	with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
		wait_for(lambda: marker.exists() or process.poll() is not None)
		process.send_signal(blow)
		said = process.communicate(timeout=120)[1]
	wait_for(lambda: is_gone(int(marker.read_text())))
	assert ("The workers have stopped" in said) == (blow == signal.SIGINT)


def test_a_cache_folder_that_cannot_be_written_costs_only_a_warning(model, x, tmp_path, monkeypatch):
	(tmp_path / "file").touch()
	monkeypatch.setenv("WORKBENCH_CACHE", str(tmp_path / "file" / "cache"))
	with pytest.warns(UserWarning, match="cannot be written.*WORKBENCH_CACHE"):
		study = wb.compare(model, ["sim:int8"], data=x, latency=False)
	assert set(study.table()["status"]) == {"ok"}


def test_two_kernels_share_one_cache(tmp_path):
	script = (
		"import workbench as wb; from tests.graphs import mlp\n"
		"print(wb.compare(mlp(), ['sim:int8', 'ort:int8'], latency=False).table().rel_error.sum())"
	)
	environment = {**os.environ, "WORKBENCH_CACHE": str(tmp_path)}
	kernels = [
		subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, env=environment) for _ in range(2)
	]
	first, second = (float(kernel.communicate()[0]) for kernel in kernels)
	assert 0 < first == second


@pytest.mark.parametrize(
	("fault", "exit_code"),
	[
		("numpy.save = lambda *a, **k: os._exit(9)", 9),
		# A limit on file size fails a write just as a full disk does.
		("resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))", 1),
	],
)
@pytest.mark.skipif(os.name == "nt", reason="limits a resource")
def test_a_save_that_is_cut_short_leaves_the_earlier_file(model, x, tmp_path, fault, exit_code):
	path = wb.compare(model, ["sim:fp16"], data=x, latency=False).save(tmp_path / "a.study")
	before = path.read_bytes()
	script = (
		"import os, resource, signal, sys, numpy, workbench as wb\n"
		f"study = wb.load_study(sys.argv[1])\n{fault}\nstudy.save(sys.argv[1])"
	)
	done = subprocess.run([sys.executable, "-c", script, path], capture_output=True, text=True)
	assert (done.returncode, path.read_bytes()) == (exit_code, before)
	assert ("earlier file is unchanged" in done.stderr) == (exit_code == 1)


def test_a_reference_that_fails_is_a_clear_error(model, x):
	with pytest.raises(wb.WorkbenchError, match="returned 2 values, but the model has 1"):
		wb.compare(model, ["sim:fp16"], data=x, reference=lambda x: (x, x))
