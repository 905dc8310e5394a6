"""What an encoder-decoder writes by itself, which its decoder is then given to read."""

from typing import Any

import numpy as np
import torch

from workbench.models.model import Arrays

from .export import quietly

_MOST_TOKENS = 128
_READS = (
	"The decoder reads what the original model writes greedily for each sample, up to "
	f"{_MOST_TOKENS} tokens, and is judged on each next token."
)


def written(network: Any, feeds: Arrays) -> tuple[list[list[int]], str]:
	"""Each sample's tokens, from the start token up to the end token, and a note."""
	tensors = {
		name: torch.tensor(one, dtype=network.dtype if one.dtype.kind == "f" else None) for name, one in feeds.items()
	}
	limits = map(network.config.to_dict().get, ("max_target_positions", "max_position_embeddings"))
	with quietly():
		rows = network.generate(
			**tensors,
			max_length=min([_MOST_TOKENS, *filter(None, limits)]),
			max_new_tokens=None,
			do_sample=False,
			num_beams=1,
			use_cache=True,
			return_dict_in_generate=True,
		).sequences.numpy()
	ended = np.isin(rows, network.generation_config.eos_token_id)
	ended[:, 0] = False  # BART starts with its end token
	return [row[: end.argmax() or None].tolist() for row, end in zip(rows, ended, strict=True)], _READS
