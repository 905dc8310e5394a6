"""The networks that the speed benchmarks share, as (module, data), with seeded weights."""

import numpy as np
import torch

from benchmarks.peers.networks import images, timm_module

Net = tuple[torch.nn.Module, np.ndarray]
SAMPLES = 32


class FirstOutput(torch.nn.Module):
	def __init__(self, network: torch.nn.Module) -> None:
		super().__init__()
		self.network = network

	def forward(self, x: torch.Tensor) -> torch.Tensor:
		return self.network(x)[0]


def vit(depth: int = 12, samples: int = SAMPLES) -> Net:
	"""ViT-B/16."""
	import timm

	torch.manual_seed(0)
	return timm.create_model("vit_base_patch16_224", depth=depth).eval(), images(samples)


def bert(depth: int = 12, samples: int = SAMPLES) -> Net:
	"""BERT-base at 128 tokens, with a small vocabulary."""
	import transformers

	torch.manual_seed(0)
	config = transformers.BertConfig(num_hidden_layers=depth, vocab_size=1000)
	return FirstOutput(transformers.BertModel(config)).eval(), _tokens(samples, 128)


def resnet50(samples: int = SAMPLES) -> Net:
	return timm_module("resnet50"), images(samples)


def llama(depth: int = 2, samples: int = SAMPLES, width: int = 2048) -> Net:
	"""A Llama-shaped decoder without its head. Eight samples are 4,096 tokens."""
	import transformers

	torch.manual_seed(0)
	config = transformers.LlamaConfig(
		hidden_size=width,
		intermediate_size=4 * width,
		num_hidden_layers=depth,
		num_attention_heads=width // 64,
		num_key_value_heads=width // 256,
		vocab_size=1000,
		use_cache=False,
	)
	return FirstOutput(transformers.LlamaModel(config)).eval(), _tokens(samples, 512)


def _tokens(samples: int, length: int) -> np.ndarray:
	return np.random.default_rng(0).integers(1, 1000, (samples, length))
