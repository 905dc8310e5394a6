from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from IPython.core.events import EventManager, available_events

from tests.graphs import mlp
from tests.widgets.models import ROWS


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
	monkeypatch.chdir(tmp_path)
	monkeypatch.setattr("workbench.plots.Figure.show", lambda figure: None)
	onnx.save(mlp(), "mlp.onnx")
	np.save("rows.npy", ROWS)
	return tmp_path


@pytest.fixture
def shell(monkeypatch):
	events = EventManager(None, available_events, print_on_error=False)
	made = SimpleNamespace(user_ns={}, user_ns_hidden={}, events=events)
	monkeypatch.setattr("workbench.widgets.notebook.get_ipython", lambda: made)
	return made


@pytest.fixture
def notebook(shell):
	"""The notebook's variables."""
	return shell.user_ns
