"""What a transformers config tells of a model: its class, its classes' names, how it writes."""

import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from workbench.errors import ModelError

from .model import Model

TOKENIZER_FILE = "tokenizer.json"
_LARGEST_CONFIG_BYTES = 2**24
_OF_THE_NETWORK = (
	*("is_encoder_decoder", "max_position_embeddings", "max_target_positions", "n_positions"),
	"forced_decoder_ids",
)


def with_config(
	model: Model,
	config: Mapping[str, Any],
	tokenizer: Path | None,
	generation: Mapping[str, Any] | None,
	pretrained: str,
) -> Model:
	"""Without a `generation` config, its settings are among those of the `config`."""
	settings = {key: config.get(key) for key in _OF_THE_NETWORK}
	settings |= {key: one for key, one in (generation or config).items() if one is not None}
	kinds = [*(config.get("architectures") or ()), config.get("problem_type")]
	return replace(
		model,
		architecture=" ".join(filter(None, kinds)),
		class_names=_class_names(model, config.get("id2label") or {}),
		tokenizer=tokenizer if tokenizer and tokenizer.is_file() else None,
		pretrained=pretrained,
		config={
			key: one
			for key, one in settings.items()
			if one is not None and key != "transformers_version" and not key.startswith("_")
		},
	)


def with_files_beside(model: Model, file: Path) -> Model:
	"""An export lies beside its config, or in a folder named onnx beside it."""
	here = file.absolute().parent
	for folder in (here, here.parent) if here.name == "onnx" else (here,):
		try:
			if "model_type" in (config := read_json(folder / "config.json")):
				model = with_config(model, config, folder / TOKENIZER_FILE, None, str(folder))
				generation = read_json(folder / "generation_config.json")
				return with_config(model, config, model.tokenizer, generation, str(folder))
		except (ModelError, ValueError, TypeError, AttributeError) as error:
			note = f"The config in '{folder}' was not used: {error}"
			return replace(model, notes=(*model.notes, note))
	return model


def read_json(path: Path) -> Any:
	"""An empty dict if there is no such file."""
	if not path.is_file():
		return {}
	if path.stat().st_size > _LARGEST_CONFIG_BYTES:
		raise ModelError(f"'{path}' is over the {_LARGEST_CONFIG_BYTES >> 20} MiB that a config may hold.")
	try:
		return json.loads(path.read_bytes())
	except (OSError, ValueError) as error:
		raise ModelError(f"'{path}' cannot be read ({error}). Save or download it again.") from error


def _class_names(model: Model, by_number: Mapping[Any, Any]) -> tuple[str, ...] | None:
	"""Only if an output has that many classes, or one more for "no object"."""
	names = {int(number): str(name) for number, name in by_number.items()}
	sizes = {size for spec in model.outputs for size in (spec.shape or ())[1:]}
	unnamed = all(name == f"LABEL_{number}" for number, name in names.items())
	if unnamed or sizes.isdisjoint({len(names), len(names) + 1}):
		return None
	return tuple(names.get(number, str(number)) for number in range(len(names)))
