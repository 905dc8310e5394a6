"""An example for a transformers module that was given none, made by its own processor."""

import copy
import inspect
from typing import Any

import numpy as np
from PIL import Image

from workbench.models.model import Arrays
from workbench.models.processing import DECODER_IDS, DECODER_MASK, Processor

from .axes import Axes

_TEXTS = ["A short text.", "Another text, which runs on for a few more words than that one."]
_SIZES = ((320, 240), (240, 320))


def processor_for(network: Any, pretrained: str, trusted: bool) -> Processor:
	accepted = list(inspect.signature(network.forward).parameters)
	return Processor(pretrained, network.config.to_dict(), None, accepted, trusted)


def make_example(network: Any, processor: Processor) -> tuple[Arrays | None, Axes]:
	"""With the axes, beyond the batch and tokens, whose length the processor leaves open."""
	example: Arrays = {}
	axes: Axes = {}
	takes, config, writes = processor.takes, network.config, network.can_generate()
	if "text" in takes:
		example |= processor.texts(_TEXTS).feeds
	elif network.main_input_name == "input_ids":
		example |= dict.fromkeys(("input_ids", "attention_mask"), np.ones((2, 8), np.int64))
	elif network.main_input_name == "pixel_values" and not takes:
		size = np.broadcast_to(getattr(config, "image_size", 224), 2)
		example["pixel_values"] = np.zeros((1, getattr(config, "num_channels", 3), *size), "f")
	# A chat model that can also see is studied on text.
	for kind in () if example and writes else takes - {"text"}:
		if kind == "pictures":
			made = [processor.pictures([Image.new("RGB", size, "grey")]) for size in _SIZES]
		else:
			tone = np.sin(np.arange(2 * processor.sampling_rate, dtype=np.float32) / 9)
			made = [processor.audio([wave]) for wave in (tone, tone[::2])]
		example |= made[0].feeds
		for name, array in made[0].feeds.items():
			for axis in np.flatnonzero(np.not_equal(array.shape, made[1].feeds[name].shape)):
				side = "width" if axis == array.ndim - 1 else "height"
				axes.setdefault(name, {})[int(axis)] = side if kind == "pictures" else "time"
	if example and writes and config.is_encoder_decoder:
		shape = len(next(iter(example.values()))), 5
		example |= dict.fromkeys((DECODER_IDS, DECODER_MASK), np.ones(shape, np.int64))
	return example or None, axes


def without_encoder_states(network: Any) -> Any:
	"""A shallow copy that returns only its scores, as every output would be judged."""
	network = copy.copy(network)
	network._forward_hooks = network._forward_hooks.copy()
	network.register_forward_hook(_scores_only)
	return network


def _scores_only(network: Any, inputs: Any, output: Any) -> Any:
	return type(output)(logits=output.logits, past_key_values=output.past_key_values)
