"""Samples as people hold them, before they are a model's inputs."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from PIL import Image

from .audio import AUDIO_SUFFIXES
from .images import IMAGE_SUFFIXES, ImageFolder

TEXT, PICTURES, AUDIO, NUMBERS = "text", "pictures", "audio", "numbers"


@dataclass
class Raw:
	kind: str
	rows: Sequence[int]
	#: By row: the sample (one text or two, a picture, a recording, numbers), and where it lies.
	item: Callable[[Any], Any]
	place: Callable[[int], str]
	#: Reads the labels that came with the samples.
	labels: Callable[[], Any] = lambda: None
	class_names: tuple[str, ...] | None = None
	notes: list[str] = field(default_factory=list)
	#: The user's own, which outrank the model's processor.
	settings: ImageFolder | None = None
	is_table: bool = False


def kind_of(cell: Any) -> str:
	if isinstance(cell, dict) and "bytes" in cell:  # as `datasets` stores a file
		is_sound = re.match(b"(?s)RIFF....WAVE|fLaC|OggS|ID3", cell["bytes"] or b"")
		return AUDIO if is_sound or kind_of(cell.get("path")) == AUDIO else PICTURES
	if not isinstance(cell, str | Path):
		return PICTURES if isinstance(cell, Image.Image) else NUMBERS
	suffix = "." + str(cell).strip().rpartition(".")[2].lower()
	return PICTURES if suffix in IMAGE_SUFFIXES else AUDIO if suffix in AUDIO_SUFFIXES else TEXT
