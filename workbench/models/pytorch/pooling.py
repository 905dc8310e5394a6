"""The steps by which sentence-transformers makes one vector of a text's tokens."""

from pathlib import Path
from typing import Any

import torch

from workbench.errors import ModelError
from workbench.models.config import read_json

#: By the name in a config, in the order in which several are joined.
_MODES = {"cls": "cls_token", "max": "max_tokens", "mean": "mean_tokens", "lasttoken": "lasttoken"}
Steps = list[tuple[str, str]]


class Pooling(torch.nn.Module):
	def __init__(self, modes: list[str]) -> None:
		super().__init__()
		self.modes, self.normalises, self.dense = modes, False, torch.nn.Sequential()

	def forward(self, tokens: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
		real = mask[..., None].to(tokens.dtype)
		ways = {
			"cls": lambda: tokens[:, 0],
			"max": lambda: tokens.masked_fill(real == 0, -1e4).amax(1),
			"mean": lambda: (tokens * real).sum(1) / real.sum(1).clamp(min=1),
			"lasttoken": lambda: (tokens * real * (real.cumsum(1) == real.sum(1, True))).sum(1),
		}
		vectors = self.dense(torch.cat([ways[mode]() for mode in self.modes], 1))
		return torch.nn.functional.normalize(vectors) if self.normalises else vectors

	def after(self, network: Any, args: Any, kwargs: Any, output: Any) -> dict[str, torch.Tensor]:
		mask = kwargs.get("attention_mask", torch.ones_like(output[0][..., 0]))
		return {"sentence_embedding": self(output[0], mask)}


def pooling_steps(folder: Path) -> Steps:
	"""The kind and the folder of each step that follows the transformer, if the first one pools."""
	listed = list(read_json(folder / "modules.json"))[1:]
	steps = [(step["type"].rpartition(".")[2], step["path"]) for step in listed]
	return steps if steps and steps[0][0] == "Pooling" else []


def add_pooling(network: Any, folder: Path, steps: Steps) -> str:
	"""As a hook, so that the layers keep the names that transformers gives them. Returns a note."""
	from safetensors.torch import load_file

	config = read_json(folder / steps[0][1] / "config.json")
	flags = [key.removeprefix("pooling_mode_") for key, on in config.items() if on is True]
	modes = config.get("pooling_mode") or [mode for mode, key in _MODES.items() if key in flags]
	head = Pooling([modes] if isinstance(modes, str) else modes)
	known = bool(modes) and set(head.modes) <= set(_MODES)
	for kind, path in steps[1:]:
		if kind == "Dense" and (file := folder / path / "model.safetensors").is_file():
			weights, config = load_file(file), read_json(folder / path / "config.json")
			linear = torch.nn.Linear(config["in_features"], config["out_features"], config["bias"])
			linear.load_state_dict({key.partition(".")[2]: one for key, one in weights.items()})
			activation = getattr(torch.nn, config["activation_function"].rpartition(".")[2])
			head.dense.extend([linear, activation()])
		else:
			head.normalises, known = True, known and kind == "Normalize"
	described = ", ".join([f"{' and '.join(head.modes)} pooling", *(kind for kind, _ in steps[1:])])
	if not known:
		raise ModelError(
			f"The steps of this sentence-transformers model ({described}) are not all known. "
			"Load it with that library, and pass a function of its tensors."
		)
	network.pooling = head
	network.register_forward_hook(head.after, with_kwargs=True)
	return f"The output is that of sentence-transformers: {described}."
