import pytest

from tests.browser.lab import running_lab


def pytest_addoption(parser):
	parser.addoption("--front-end", choices=["lab", "notebook"], default="lab")


@pytest.fixture(scope="package")
def lab(tmp_path_factory, pytestconfig):
	with running_lab(tmp_path_factory.mktemp("lab"), pytestconfig.option.front_end) as running:
		yield running
