"""Builds that run side by side share one calibration."""

import threading
from concurrent.futures import ThreadPoolExecutor

from tests.graphs import mlp
from tests.precision.helpers import normal
from workbench.data import to_samples
from workbench.engines import open_graph
from workbench.models import load_model
from workbench.precision import Recipe, calibrate


def test_a_second_caller_waits_for_the_first_and_runs_nothing(monkeypatch, tmp_path):
	monkeypatch.setenv("WORKBENCH_CACHE", str(tmp_path))
	model, fp8 = load_model(mlp()), Recipe("fp8")
	samples, opened = to_samples(model, normal(8, 16)), []
	first_began, second_reported = threading.Event(), threading.Event()

	def held_up(graph):
		opened.append(graph)
		first_began.set()
		assert second_reported.wait(30)
		return open_graph(graph)

	with ThreadPoolExecutor(1) as pool:
		first = pool.submit(calibrate, model, fp8, samples, held_up)
		assert first_began.wait(30)
		second = calibrate(model, fp8, samples, held_up, lambda *_: second_reported.set())
	assert len(opened) == 1
	assert second.histograms.keys() == first.result().histograms.keys()
