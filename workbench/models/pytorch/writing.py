"""What an encoder-decoder writes by itself, which its decoder is then given to read."""

from functools import cached_property
from typing import Any

import numpy as np
import torch

from workbench.errors import DataError
from workbench.models.model import Arrays
from workbench.models.pytorch.export import quietly
from workbench.models.torch_source import TorchSource

_MOST_TOKENS, _ROWS_AT_ONCE = 128, 8
_POSITIONS = ("max_target_positions", "max_position_embeddings")
_READS = (
	"The decoder reads the text that the original model writes greedily for each sample, and is "
	"judged on each next token of it. study.generate() lets a variant write its own."
)


class Writer:
	def __init__(self, source: TorchSource) -> None:
		self._source = source

	@cached_property
	def _network(self) -> Any:
		return self._source.module().source

	def __call__(self, feeds: Arrays) -> tuple[list[list[int]], list[str]]:
		"""Each sample's tokens, from the start token up to the end token, and notes."""
		rows, count = [], len(next(iter(feeds.values())))
		for start in range(0, count, _ROWS_AT_ONCE):
			rows += self._write(
				{name: one[start : start + _ROWS_AT_ONCE] for name, one in feeds.items()}
			)
		cut = f"Only the first {_MOST_TOKENS} tokens that it writes are judged."
		return rows, [_READS, *[cut] * (max(map(len, rows)) >= _MOST_TOKENS)]

	def _write(self, feeds: Arrays) -> list[list[int]]:
		network = self._network
		if not network.can_generate():
			raise DataError(
				f"A {type(network).__name__} writes no text for its decoder to read. Load the "
				"model with its head, or load `model.get_encoder()`."
			)
		tensors = {name: torch.tensor(one) for name, one in feeds.items()}
		positions = (getattr(network.config, key, None) for key in _POSITIONS)
		with quietly():
			written = network.generate(
				**{
					n: t.to(network.dtype) if t.is_floating_point() else t
					for n, t in tensors.items()
				},
				max_length=min(_MOST_TOKENS, next(filter(None, positions), _MOST_TOKENS)),
				max_new_tokens=None,
				do_sample=False,
				num_beams=1,
				use_cache=True,
				return_dict_in_generate=True,
			).sequences.numpy()
		ended = np.isin(written, network.generation_config.eos_token_id)
		ended[:, 0] = False  # BART starts with its end token
		return [
			row[: end.argmax() or None].tolist() for row, end in zip(written, ended, strict=True)
		]
