"""Lets a study's workers build real TensorRT plans with no GPU. ONNX Runtime runs in their place.

Each process notes its builds in the folder that WORKBENCH_TEST_FOLDER names. A file there called
`<precision>.<action>` makes that build wait for a second one (meet), hang or crash. Only the first
time, it may also hang (stall) or run out of memory (crowded).
"""

import os
import signal
import time
from pathlib import Path

from workbench.engines import BACKENDS, Variant
from workbench.engines.backend import Request
from workbench.engines.tensorrt import parts
from workbench.engines.tensorrt.backend import TensorRT
from workbench.precision import calibration
from workbench.study import tasks

FOLDER = "WORKBENCH_TEST_FOLDER"
BUILD_S = 1.0


def note(*words):
	with Path(os.environ[FOLDER], "log").open("a") as log:
		print(*words, os.getpid(), file=log)


def noted(event):
	"""The subject and the process of each such event."""
	log = Path(os.environ[FOLDER], "log")
	lines = map(str.split, log.read_text().splitlines() if log.exists() else [])
	return [(subject, int(pid)) for what, subject, pid in lines if what == event]


def wait_for(condition):
	deadline = time.monotonic() + 120
	while not condition():
		assert time.monotonic() < deadline
		time.sleep(0.02)


def asked(variant, action):
	return Path(os.environ[FOLDER], f"{variant.precision}.{action}").exists()


class WithoutCard(TensorRT):
	def why_unavailable(self, variant, model):
		return None

	def build(self, request):
		built = parts.build_parts(request)
		stand_in = Request(request.model, Variant("ort", "fp32"), request.plan, (), request.progress)
		runner = BACKENDS["ort"].build(stand_in)
		runner.cached = built.cached
		return runner


def start_up(variant):
	note("started", variant.precision)
	return 0 if asked(variant, "full") else 2**40


def in_worker():
	build_plan, measure = parts.build_plan, calibration.measure

	def watched_build(graph, variant, profiles, progress, *rest, **options):
		note("build", variant.precision)
		first = [one for one, _ in noted("build")].count(variant.precision) == 1
		progress("building", None)
		if asked(variant, "meet"):
			wait_for(lambda: len({pid for _, pid in noted("build")}) > 1)
			time.sleep(BUILD_S)
		if asked(variant, "hang") or (first and asked(variant, "stall")):
			time.sleep(600)
		if asked(variant, "crash"):
			os.kill(os.getpid(), signal.SIGSEGV)
		if first and asked(variant, "crowded"):
			raise MemoryError
		return build_plan(graph, variant, profiles, progress, *rest, **options)

	def watched_calibration(*arguments):
		note("calibration", "all")
		time.sleep(BUILD_S)
		return measure(*arguments)

	parts.build_plan, calibration.measure = watched_build, watched_calibration
	BACKENDS["trt"], tasks.start_up = WithoutCard(), start_up
