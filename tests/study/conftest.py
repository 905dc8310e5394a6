import numpy as np
import pytest

import workbench as wb
from tests.graphs import mlp


@pytest.fixture(scope="package")
def model():
	return wb.load(mlp())


@pytest.fixture(scope="package")
def x():
	return np.random.default_rng(0).normal(size=(50, 16)).astype(np.float32)
