"""Models of the usual sizes for the engine benchmarks. Speed does not depend on trained weights."""

import torch
import transformers

from workbench.models import Model, load_model


class _FirstOutput(torch.nn.Module):
    def __init__(self, network: torch.nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.network(x)[0]


def resnet50() -> Model:
    """Takes x of shape (batch, 3, 224, 224)."""
    torch.manual_seed(0)
    network = transformers.ResNetForImageClassification(transformers.ResNetConfig(num_labels=1000))
    return load_model(_FirstOutput(network).eval(), example=torch.zeros(2, 3, 224, 224))


def bert() -> Model:
    """Six layers of BERT-base. Takes x, token numbers of shape (batch, 128)."""
    torch.manual_seed(0)
    config = transformers.BertConfig(num_hidden_layers=6, vocab_size=1000)
    network = _FirstOutput(transformers.BertModel(config)).eval()
    return load_model(network, example=torch.ones(2, 128, dtype=torch.int64))
