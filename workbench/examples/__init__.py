"""The bundled models. Each is a folder with model.onnx.xz, about.json and any samples.npz.xz."""

import io
import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from workbench.errors import ModelError, did_you_mean
from workbench.models import Model, load_model

from .noise import noisy_pictures

__all__ = ["PREFIX", "list_examples", "load_example"]

PREFIX = "example:"
_FOLDER = Path(__file__).parent


def list_examples() -> dict[str, str]:
	"""Each example's description, by the name that loads it."""
	names = sorted(about.parent.name for about in _FOLDER.glob("*/about.json"))
	return {PREFIX + name: _about(name)["description"] for name in names}


def load_example(name: str) -> Model:
	"""The model, with its samples and labels. `name` may leave out "example:"."""
	short = name.strip().lower().removeprefix(PREFIX).strip()
	known = list(list_examples())
	if PREFIX + short not in known:
		hint = did_you_mean(short, [example.removeprefix(PREFIX) for example in known])
		raise ModelError(f"There is no example {name!r}.{hint} There are {', '.join(known)}.")
	about = _about(short)
	samples = _samples(short)
	labels = samples.pop("labels", None)
	return replace(
		load_model(_unpacked(short, "model.onnx"), name=PREFIX + short),
		description=" ".join(filter(None, [about["description"], about.get("credit")])),
		samples=samples,
		labels=labels,
		class_names=tuple(about["class_names"]) if "class_names" in about else None,
		characters=tuple(about.get("vocabulary", ())),
	)


def _samples(name: str) -> dict[str, np.ndarray]:
	if name == "denoise":
		return {"noisy": _as_input(noisy_pictures(_samples("fashion")["image"]))}
	with np.load(_unpacked(name, "samples.npz")) as stored:
		return {key: _as_input(values) for key, values in stored.items()}


def _unpacked(name: str, file: str) -> io.BytesIO:
	try:
		import lzma
	except ImportError as error:
		raise ModelError(
			"The examples are packed with xz, and this Python was built without its `lzma` module. "
			"Install liblzma's headers and build it again, or use another Python."
		) from error
	return io.BytesIO(lzma.decompress((_FOLDER / name / f"{file}.xz").read_bytes()))


def _as_input(values: np.ndarray) -> np.ndarray:
	"""Pictures are stored as bytes, and read as floats from 0 to 1."""
	return values / np.float32(255) if values.dtype == np.uint8 else values


def _about(name: str) -> dict[str, Any]:
	return json.loads((_FOLDER / name / "about.json").read_text(encoding="utf-8"))
