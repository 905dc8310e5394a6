"""A large module is tried on a few rows of its example, where those show the same."""

import pytest
import torch
from torch import nn

from workbench.models import load_model
from workbench.models.pytorch import rehearsal
from workbench.models.pytorch.flat import FlatModule


class Net(nn.Module):
	def __init__(self, finish):
		super().__init__()
		self.layer, self.finish = nn.Linear(4, 4), finish

	def forward(self, x):
		return self.finish(self.layer(x))


@pytest.mark.parametrize(
	("finish", "few", "outputs"),
	[(torch.relu, True, 1), (lambda y: y.view(12, 2, 2), False, 1), (torch.unbind, False, 12)],
)
def test_few_rows_serve_unless_the_module_needs_them_all(monkeypatch, finish, few, outputs):
	rows, call = [], FlatModule.call

	def watched(self, x):
		rows.extend([len(x)] if type(x) is torch.Tensor else [])  # the exporter's are fakes
		return call(self, x)

	monkeypatch.setattr(FlatModule, "call", watched)
	monkeypatch.setattr(rehearsal, "_COSTLY_WEIGHTS", 0)
	model = load_model(Net(finish), torch.randn(12, 4))
	model.torch_source.check()
	assert (12 not in rows) == few
	assert (len(model.outputs), len(model.example["x"])) == (outputs, 12)
	assert model.inputs[0].shape == ("batch" if few else 12, 4)
