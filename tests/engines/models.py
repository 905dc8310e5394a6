"""Small models and helpers for the engine tests."""

from functools import cache

import numpy as np
import onnxruntime
import pytest
from onnx.reference import ReferenceEvaluator

from tests.graphs import mlp, model_from_text
from workbench.data import Profile
from workbench.models import load_model

gpu = pytest.mark.gpu
ort_cuda = pytest.mark.skipif(
	"CUDAExecutionProvider" not in onnxruntime.get_available_providers(),
	reason="needs onnxruntime-gpu",
)
ONNX_BACKENDS = ["ort", "sim", pytest.param("trt", marks=gpu)]
ONE_TO_EIGHT = Profile({"x": ((1, 16), (4, 16), (8, 16))})


def rows(count, width=16, seed=0):
	return np.random.default_rng(seed).normal(size=(count, width)).astype("f")


def from_text(text, **weights):
	return load_model(model_from_text(text, **weights))


def expected(proto, **feeds):
	return ReferenceEvaluator(proto).run(None, feeds)


def rel_error(value, reference):
	value, reference = (np.asarray(getattr(v, "cpu", lambda v=v: v)(), "d") for v in (value, reference))
	return np.linalg.norm(value - reference) / np.linalg.norm(reference)


@cache
def dense():
	return load_model(mlp(width=16))


def cnn():
	rng = np.random.default_rng(0)
	return model_from_text(
		"""cnn (float[N,32,16,16] x) => (float[N,64] y) {
            first = Conv<pads=[1,1,1,1]>(x, w1)
            active = Relu(first)
            second = Conv<pads=[1,1,1,1]>(active, w2)
            pooled = GlobalAveragePool(second)
            flat = Flatten(pooled)
            y = MatMul(flat, w3)
        }""",
		w1=rng.normal(0, 0.1, (64, 32, 3, 3)).astype("f"),
		w2=rng.normal(0, 0.1, (64, 64, 3, 3)).astype("f"),
		w3=rng.normal(0, 0.1, (64, 64)).astype("f"),
	)


def images(count):
	return np.random.default_rng(1).normal(size=(count, 32, 16, 16)).astype("f")


def with_foreign_ends():
	"""TensorRT has neither Det nor Unique, which begin and end this graph."""
	return model_from_text(
		"""g (float[N,16,2,2] x) => (float[N,16] y, float[K] distinct) {
            first = Det(x)
            product = MatMul(first, w)
            y = Relu(product)
            signs = Sign(y)
            distinct = Unique(signs)
        }""",
		w=np.random.default_rng(0).normal(0, 0.3, (16, 16)).astype("f"),
	)


def non_zero():
	return model_from_text(
		"""g (float[N,16] x) => (int64[2,K] twice) {
            active = Relu(x)
            found = NonZero(active)
            twice = Add(found, found)
        }"""
	)


@cache
def module_and_model():
	"""A module with BatchNorm, two inputs and a dict of outputs, and its export."""
	import torch

	class Net(torch.nn.Module):
		def __init__(self):
			super().__init__()
			self.inner = torch.nn.Linear(16, 32)
			self.norm = torch.nn.BatchNorm1d(32)
			self.head = torch.nn.Linear(32, 10)

		def forward(self, x, shift):
			hidden = self.norm(self.inner(x + shift)).relu()
			return {"logits": self.head(hidden), "hidden": hidden}

	torch.manual_seed(0)
	net = Net().eval()
	net.norm.running_var.uniform_(0.5, 2)
	return net, load_model(net, example=(torch.randn(4, 16), torch.randn(4, 16)))
