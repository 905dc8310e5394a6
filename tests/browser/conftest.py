import pytest

from tests.browser.lab import running_lab


@pytest.fixture(scope="package")
def lab(tmp_path_factory):
	with running_lab(tmp_path_factory.mktemp("lab")) as running:
		yield running
