"""What a `transformers` model needs in order to export. The library itself is never imported."""

import inspect
import sys
from collections.abc import Collection
from pathlib import Path
from typing import Any

import torch

from workbench.models.config import TOKENIZER_FILE, with_config
from workbench.models.model import Model
from workbench.models.pretrained import is_transformer

DECODER_NOTE = (
	"No `decoder_input_ids` were given, so the decoder takes one step from its start token. "
	"Add them to `example` to study more steps, or load `model.get_encoder()`."
)


def adapt(network: Any, arguments: Collection[str]) -> int | None:
	"""Turn off our copy's key-value cache. Return the decoder's start token, if it needs one."""
	if not is_transformer(network):
		return None
	for config in _configs(network):
		if getattr(config, "use_cache", False):
			config.use_cache = False
	return decoder_start(network, arguments)


def decoder_start(network: Any, arguments: Collection[str]) -> int | None:
	if not (is_transformer(network) and getattr(network.config, "is_encoder_decoder", False)):
		return None
	if {"decoder_input_ids", "decoder_inputs_embeds", "labels"} & set(arguments):
		return None
	# BART and its like make the decoder's input from `input_ids` themselves.
	if "decoder_input_ids" not in inspect.signature(network.forward).parameters or (
		"bart" in network.config.model_type
	):
		return None
	return getattr(network.config, "decoder_start_token_id", None) or 0


def use_eager_attention(network: torch.nn.Module) -> None:
	"""Fused attention either fails to export (T5), or exports with extra guards against NaN."""
	for config in _configs(network):
		config._attn_implementation = "eager"


def found_by(network: Any) -> str:
	name = network.name_or_path
	return str(Path(name).absolute()) if name and Path(name).is_dir() else name


def with_its_config(model: Model, network: Any, pretrained: str) -> Model:
	config = network.config.to_dict() | {"architectures": [type(network).__name__]}
	generation = getattr(network, "generation_config", None)
	settings = generation.to_dict() if generation else None
	return with_config(model, config, _tokenizer_file(pretrained), settings, pretrained)


def _tokenizer_file(name: str) -> Path | None:
	"""In the model's folder, or among what was downloaded already."""
	if not name or Path(name).is_dir():
		return Path(name, TOKENIZER_FILE).absolute() if name else None
	try:
		cached = sys.modules["huggingface_hub"].try_to_load_from_cache(name, TOKENIZER_FILE)
	except ValueError:  # a folder that is gone is no name on the Hub
		return None
	return Path(cached) if isinstance(cached, str) else None


def _configs(network: torch.nn.Module) -> list[Any]:
	return [module.config for module in network.modules() if is_transformer(module)]
