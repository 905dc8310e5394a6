"""A folder that transformers saved, as a module. Only this file needs that library."""

from pathlib import Path
from typing import Any

import torch
import transformers

from workbench.models.config import read_json
from workbench.models.pretrained import refusal

from .export import quietly
from .pooling import add_pooling, pooling_steps


def read_folder(folder: Path, what: str, trusted: bool) -> tuple[Any, list[str]]:
	"""The module in float32, and notes."""
	config, steps = read_json(folder / "config.json"), pooling_steps(folder)
	with quietly():
		torch.manual_seed(0)  # for weights that the files lack
		try:
			network, report = _class_of(config, bool(steps), trusted).from_pretrained(
				folder,
				dtype=torch.float32,
				trust_remote_code=trusted,
				weights_only=True,
				output_loading_info=True,
			)
		except Exception as error:
			raise refusal(f"'{what}'", error) from error
		notes = [add_pooling(network, steps)] if steps else []
	if missing := [key for key in report["missing_keys"] if "masked_spec_embed" not in key]:
		notes.append(f"Weights that its files lack are random, such as {min(missing)!r}.")
	if (stored := config.get("dtype") or config.get("torch_dtype")) not in (None, "float32"):
		notes.append(f"Its weights are stored in {stored}, and the reference runs in float32.")
	# A saved study must know the model again wherever its files then lie.
	for part in network.modules():
		if isinstance(part, transformers.PreTrainedModel):
			part.name_or_path, part.config.name_or_path, part.config._commit_hash = "", "", None
	return network, notes


def _class_of(config: dict[str, Any], pooled: bool, trusted: bool) -> Any:
	name = str((config.get("architectures") or [""])[0])
	if pooled and not name.endswith("EncoderModel"):  # whatever head it was first trained with
		return transformers.AutoModel
	own = [auto for auto, code in config.get("auto_map", {}).items() if f".{name}" in str(code)]
	known: Any = getattr(transformers, name, None)
	if isinstance(known, type) and not (own and trusted):
		return known
	return getattr(transformers, own[0] if own else "AutoModel")
