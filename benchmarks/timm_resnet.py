"""timm's ResNet-18 weights, loaded into the same architecture in `transformers`."""

import re
from pathlib import Path

import torch
import transformers
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file

from benchmarks import assets

NAME = "timm/resnet18.a1_in1k"
_FILE = "model.safetensors"
_RENAMES = [
	(r"^conv1", "resnet.embedder.embedder.convolution"),
	(r"^bn1", "resnet.embedder.embedder.normalization"),
	(r"^fc", "classifier.1"),
	(r"^layer(\d)", lambda found: f"resnet.encoder.stages.{int(found[1]) - 1}.layers"),
	(r"\.conv(\d)", lambda found: f".layer.{int(found[1]) - 1}.convolution"),
	(r"\.bn(\d)", lambda found: f".layer.{int(found[1]) - 1}.normalization"),
	(r"downsample\.0", "shortcut.convolution"),
	(r"downsample\.1", "shortcut.normalization"),
]


def resnet18() -> torch.nn.Module:
	"""pixel_values -> logits"""
	local = Path(assets.location(NAME), _FILE)
	weights = load_file(local if local.is_file() else hf_hub_download(NAME, _FILE))
	for old, new in _RENAMES:
		weights = {re.sub(old, new, name): tensor for name, tensor in weights.items()}
	config = transformers.ResNetConfig(
		depths=[2, 2, 2, 2], hidden_sizes=[64, 128, 256, 512], layer_type="basic", num_labels=1000
	)
	model = transformers.ResNetForImageClassification(config)
	model.load_state_dict(weights)
	return assets._Classifier(model).eval()
