import pytest

from tests.analysis.cases import evaluation_of
from workbench.examples import load_example


@pytest.fixture(scope="session")
def transformer():
	model = load_example("transformer")
	data = {name: array[:48] for name, array in model.samples.items()}
	return evaluation_of(model, data, model.labels[:48])
