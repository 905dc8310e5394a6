"""Models of the usual sizes for the engine benchmarks. Speed does not depend on trained weights."""

import torch
import transformers

from benchmarks import nets
from workbench.models import Model, load_model


def resnet50() -> Model:
	"""Takes x of shape (batch, 3, 224, 224)."""
	torch.manual_seed(0)
	network = transformers.ResNetForImageClassification(transformers.ResNetConfig(num_labels=1000))
	return load_model(nets.FirstOutput(network).eval(), example=torch.zeros(2, 3, 224, 224))


def bert() -> Model:
	"""Six layers of BERT-base. Takes x, token numbers of shape (batch, 128)."""
	network, _ = nets.bert(depth=6)
	return load_model(network, example=torch.ones(2, 128, dtype=torch.int64))
