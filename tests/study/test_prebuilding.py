"""Several real TensorRT builds at once, with no GPU."""

import threading
from dataclasses import replace

import psutil
import pytest

import workbench as wb
from tests.graphs import mlp
from tests.study import no_card
from tests.study.no_card import noted, wait_for
from workbench import cache
from workbench.engines import BACKENDS, machine, worker_environment
from workbench.engines.tensorrt import library
from workbench.errors import Cancelled, EngineError
from workbench.study import build_times, comparing, prebuilding, tasks, workers

pytest.importorskip("tensorrt_rtx")


@pytest.fixture(autouse=True)
def ask(monkeypatch, tmp_path):
	"""A large machine. The result tells builds what to do, as `no_card` describes."""
	monkeypatch.setenv("WORKBENCH_CACHE", str(tmp_path / "cache"))
	monkeypatch.setenv(no_card.FOLDER, str(tmp_path))
	patched = "from tests.study.no_card import in_worker; in_worker(); from workbench."
	monkeypatch.setattr(workers, "_PROGRAM", workers._PROGRAM.replace("from workbench.", patched))
	monkeypatch.setitem(BACKENDS, "trt", no_card.WithoutCard())
	monkeypatch.setattr(machine, "usable_cores", lambda: 16)
	monkeypatch.setattr(machine, "gpu_bytes", lambda device: 2**40)
	monkeypatch.setattr(prebuilding, "available_memory", lambda: 2**40)
	yield lambda *actions: [(tmp_path / action).touch() for action in actions]
	workers.stop_workers()


def after(builds):
	"""A reference that keeps the job's own worker from the builds until so many have begun."""
	engine = wb.build(mlp(), "ort:fp32")

	def reference(x):
		wait_for(lambda: len(noted("build")) >= builds)
		return engine(x)

	return reference


def built():
	return sorted(precision for precision, _ in noted("build"))


def extra_workers():
	return [pid for _, pid in noted("started") if psutil.pid_exists(pid)]


def test_builds_overlap_happen_once_and_are_over_before_timing(model, x, ask):
	ask("int8.meet", "fp8.meet")
	stages, left, threads = set(), [], set()

	def watch(stage, fraction):
		stages.add(stage)
		threads.add(threading.current_thread())
		left.extend(extra_workers() if stage.endswith(("warming up", "timing")) else [])

	copy = wb.Variant("trt", "fp8", name="copy")
	variants = ["trt:int8", "trt:fp8", copy, "sim:int8"]
	table = wb.compare(model, variants, data=x, runs=2, progress=watch).table()
	assert list(table.index) == ["reference", *map(str, variants)]
	assert set(table["status"]) == {"ok"}, table["note"].tolist()
	assert built() == ["fp8", "int8"]
	assert len({pid for _, pid in noted("build")}) == 2
	assert len(noted("calibration")) == 1
	assert (table.loc[["trt:int8", "trt:fp8", "copy"], "build_s"] > no_card.BUILD_S).all()
	assert {"trt:int8: building", "trt:int8: timing"} <= stages
	assert (left, threads) == ([], {threading.main_thread()})

	started = noted("started")
	wb.compare(model, variants, data=x, runs=2)
	assert (noted("started"), built()) == (started, ["fp8", "int8"])


def test_a_large_quantized_models_profiles_get_workers_of_their_own(model, x, ask, monkeypatch):
	monkeypatch.setattr(prebuilding, "_SLOW_KERNELS_BYTES", 0)
	variants = ["trt:fp16", "trt:int8", "sim:fp16"]
	table = wb.compare(model, variants, data=x, runs=2, reference=after(4)).table()
	assert set(table["status"]) == {"ok"} and not extra_workers()
	assert built() == ["fp16", "int8", "int8", "int8"]
	assert len({pid for precision, pid in noted("build") if precision == "int8"}) == 3


def test_workers_that_start_early_do_the_builds_and_none_is_left(model, x, ask):
	def started(variants):
		before = set(psutil.Process().children())
		prebuilding.start_early(variants)
		return set(psutil.Process().children()) - before

	assert not started(["sim:fp16", "ort:int8"]) and not started(["trt:fp16", "no such"])
	early = started(["trt:fp16", "trt:int8"])
	wb.compare(model, ["trt:fp16", "trt:int8"], data=x, latency=False, reference=after(1))
	assert len(early) == 4 and {pid for _, pid in noted("started")} <= {one.pid for one in early}
	assert not any(one.is_running() for one in early)

	early = started(["trt:fp16", "trt:int8"])
	with pytest.raises(wb.WorkbenchError, match="shape"):
		wb.compare(model, ["trt:fp16", "trt:int8"], data=x[..., :1])
	assert early and not any(one.is_running() for one in early)


def test_a_crash_costs_one_row(model, x, ask):
	ask("fp16.crash")
	variants = ["trt:fp16", "trt:bf16", "sim:fp16"]
	table = wb.compare(model, variants, data=x, latency=False, reference=after(2)).table()
	assert "crashed" in table.loc["trt:fp16", "note"]
	assert built() == ["bf16", "fp16"]
	assert table.loc["sim:fp16", "status"] == "ok"


def test_a_build_that_runs_out_of_memory_gets_a_turn_alone(model, x, ask):
	ask("int4.crowded", "int4.meet", "fp16.stall")
	variants = ["trt:int4", "trt:fp16", "sim:fp16"]
	table = wb.compare(model, variants, data=x, latency=False, reference=after(2)).table()
	assert set(table["status"]) == {"ok"}, table["note"].tolist()
	assert built() == ["fp16", "fp16", "int4", "int4"]
	assert len({pid for _, pid in noted("build")[2:]}) == 1


def test_extra_workers_give_way_to_a_reference_that_runs_out_of_memory(model, x, ask):
	ask("fp16.stall")
	exact = after(1)

	def reference(x):
		y = exact(x)
		if extra_workers():
			raise RuntimeError("CUDA out of memory")
		return y

	study = wb.compare(model, ["trt:fp16", "sim:fp16"], data=x, latency=False, reference=reference)
	assert set(study.table()["status"]) == {"ok"}


def test_extra_workers_give_way_to_a_row_that_runs_out_of_memory(model, x, ask, monkeypatch):
	ask("fp16.stall")

	def measure(evaluation, variant, *arguments, progress):
		if any(psutil.pid_exists(pid) for _, pid in no_card.noted("started")):
			raise EngineError("CUDA out of memory")
		really(evaluation, variant, *arguments, progress)

	really = tasks.measure
	monkeypatch.setattr(tasks, "measure", measure)
	job = wb.start(model, ["trt:fp16", "sim:fp16"], data=x, latency=False, reference=after(1))
	wait_for(lambda: job.progress["sim:fp16"].stage == "done")
	job.cancel()
	assert job.result().table()["status"]["sim:fp16"] == "ok"


def test_rows_appear_while_others_build_and_cancel_ends_every_worker(model, x, ask):
	ask("fp16.hang", "int4.hang")
	job = wb.start(model, ["trt:fp16", "trt:int4", "sim:fp16"], data=x, reference=after(2))
	wait_for(lambda: job.progress["sim:fp16"].stage == "done")
	wait_for(lambda: {job.progress[name].stage for name in ("trt:fp16", "trt:int4")} == {"building"})
	assert len(extra_workers()) == 2
	job.cancel()
	table = job.result().table()
	assert list(table["status"]) == ["ok", "cancelled", "cancelled", "ok"]
	assert extra_workers() == []


def prepared(model, x):
	return comparing._prepare(model, ["sim:fp16"], data=x)[0]._state.evaluation


@pytest.mark.parametrize("blow", [KeyboardInterrupt, Cancelled])
def test_a_callback_that_raises_ends_every_worker(model, x, ask, blow):
	ask("fp16.hang", "int4.hang")
	variants = [wb.Variant("trt", "fp16"), wb.Variant("trt", "int4")]

	def stop(stage, fraction):
		wait_for(lambda: len(noted("build")) == 2 or not stage.endswith("building"))
		if len(noted("build")) == 2:
			raise blow

	with workers.WorkerPool() as pool, pytest.raises(blow):
		prebuilding.build_ahead(prepared(model, x), variants, pool, stop)
	assert not any(psutil.pid_exists(pid) for _, pid in noted("build"))


def test_build_ahead_returns_failures_and_leaves_the_rest_in_the_cache(model, x, ask):
	ask("fp16.meet", "int8.meet", "int8.crash")
	study = wb.compare(model, ["sim:fp8"], data=x, latency=False)
	variants = [wb.Variant("trt", "fp16"), wb.Variant("trt", "int8")]
	with workers.WorkerPool() as pool:
		failures = prebuilding.build_ahead(study._state.evaluation, variants, pool, lambda *_: None)
	assert (list(failures), extra_workers()) == ([variants[1].name], [])
	assert study.add(variants[0]).table().loc["trt:fp16", "build_s"] > no_card.BUILD_S
	assert built() == ["fp16", "int8"]


def test_a_worker_that_finds_the_gpu_full_builds_nothing(model, x, ask):
	ask("fp16.full")

	def reference(x):
		wait_for(lambda: noted("started") and not extra_workers())
		return after(0)(x)

	wb.compare(model, ["trt:fp16", "sim:fp16"], data=x, latency=False, reference=reference)
	assert noted("build")[0][1] != noted("started")[0][1]


@pytest.mark.parametrize(
	("limit", "expected"),
	[
		(lambda patch: None, 3),
		(lambda patch: patch.setattr(machine, "usable_cores", lambda: 2), 0),
		(lambda patch: patch.setattr(machine, "usable_cores", lambda: 4), 1),
		(lambda patch: patch.setattr(prebuilding, "available_memory", lambda: 5 * 2**30), 1),
		(lambda patch: patch.setattr(machine, "gpu_bytes", lambda device: 4 * 2**30), 2),
		(lambda patch: patch.setattr(cache, "LIMIT_BYTES", 100), 0),
		(lambda patch: patch.setenv("WORKBENCH_CACHE", f"{__file__}/cache"), 0),
	],
)
def test_cores_memory_and_the_cache_bound_the_workers(model, x, monkeypatch, limit, expected):
	evaluation = prepared(model, x)
	variants = [wb.Variant("trt", precision) for precision in ("fp16", "bf16", "int4")]
	variants += [wb.Variant("trt", "fp8", on_network=print), wb.Variant("ort", "int8")]
	limit(monkeypatch)
	builders = prebuilding.Builders(evaluation, variants, workers.WorkerPool(), None)
	assert len(builders._threads) == expected


def test_a_worker_takes_only_the_builds_of_its_own_environment(model, x):
	true, fast = wb.Variant("trt", "fp32"), wb.Variant("trt", "tf32")
	builders = prebuilding.Builders(prepared(model, x), [true, fast], workers.WorkerPool(), None)
	assert [builders._take({}), builders._take({})] == [fast, None]
	assert builders._take(worker_environment(true)) == true


def test_other_calibration_samples_make_another_build_only_where_they_are_used(model, x):
	evaluation = prepared(model, x)
	other = replace(evaluation, calibration=evaluation.calibration.take(range(5)))
	for precision, count in [("int8", 2), ("fp16", 1)]:
		variant = wb.Variant("trt", precision)
		assert len({build_times.key(one, variant) for one in (evaluation, other)}) == count


def test_a_tensorrt_that_times_its_kernels_builds_nothing_ahead(model, x, monkeypatch):
	monkeypatch.setattr(library.load(), "compiles_at_run_time", False)
	variants = [wb.Variant("trt", "fp16"), wb.Variant("trt", "bf16")]
	assert not prebuilding.Builders(prepared(model, x), variants, workers.WorkerPool(), None).started
