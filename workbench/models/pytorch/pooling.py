"""How sentence-transformers makes one vector of a text's tokens."""

from pathlib import Path
from typing import Any

import torch

from workbench.models.config import read_json


class Pooling(torch.nn.Module):
	def __init__(self, mode: str, normalises: bool) -> None:
		super().__init__()
		self.mode, self.normalises = mode, normalises

	def forward(self, tokens: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
		real = mask[..., None].to(tokens.dtype)
		if self.mode == "cls":
			vectors = tokens[:, 0]
		else:
			vectors = (tokens * real).sum(1) / real.sum(1).clamp(min=1)
		return torch.nn.functional.normalize(vectors) if self.normalises else vectors

	def after(self, network: Any, args: Any, kwargs: Any, output: Any) -> dict[str, torch.Tensor]:
		mask = kwargs.get("attention_mask", torch.ones_like(output[0][..., 0]))
		return {"sentence_embedding": self(output[0], mask)}


def pooling_steps(folder: Path) -> list[str]:
	"""Such as ["mean", "Normalize"]. Empty for a model that does not pool."""
	steps = list(read_json(folder / "modules.json"))[1:]
	kinds = [step["type"].rpartition(".")[2] for step in steps]
	if kinds[:1] != ["Pooling"]:
		return []
	config = read_json(folder / steps[0]["path"] / "config.json")
	flags = [key[13:] for key, on in config.items() if on and key.startswith("pooling_mode_")]
	mode = str(config.get("pooling_mode") or " and ".join(flags))
	return [{"cls_token": "cls", "mean_tokens": "mean"}.get(mode, mode), *kinds[1:]]


def add_pooling(network: Any, steps: list[str]) -> str:
	"""As a hook, so that the layers keep the names that transformers gives them. Returns a note."""
	said = f"Its pooling in sentence-transformers ({', '.join(steps)})"
	if steps[0] not in ("cls", "mean") or steps[1:] not in ([], ["Normalize"]):
		return f"{said} is left out, so the vectors of its tokens are studied."
	network.pooling = Pooling(steps[0], "Normalize" in steps)
	network.register_forward_hook(network.pooling.after, with_kwargs=True)
	return f"{said} is part of the model."
