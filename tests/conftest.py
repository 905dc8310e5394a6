import os
import shutil
import tempfile

import pytest


def pytest_configure(config):
	# Set before collection, so that workers and module-level fixtures never use the user's cache.
	folder = tempfile.mkdtemp(prefix="workbench-test-cache-")
	os.environ["WORKBENCH_CACHE"] = folder
	config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))


def pytest_runtest_setup(item):
	if item.get_closest_marker("gpu"):
		torch = pytest.importorskip("torch")
		if not torch.cuda.is_available():
			pytest.skip("needs an NVIDIA GPU")
