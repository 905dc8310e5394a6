"""Between text and tokens, with whichever tokenizer can be had."""

import os
from collections.abc import Sequence
from typing import Any

from workbench.errors import DataError, TaskError
from workbench.evaluation.vocabulary import read_tokenizer, tokenizer_json
from workbench.files import user_path
from workbench.models import Model
from workbench.models.pretrained import find_part


class Tokenizer:
	"""With no vocabulary, a text is token ids with spaces between them."""

	#: The end token, for a model that has no config to name it.
	end: int | None = None

	def encode(self, text: str) -> list[int]:
		if not all(word.isdecimal() for word in text.split()):
			raise DataError(
				f"The prompt {text!r:.60} is text, but no tokenizer was found for this model. "
				"Pass tokenizer=, or prompts that are token ids."
			)
		return [int(word) for word in text.split()]

	def decode(self, tokens: Sequence[int], special: bool = False) -> str:
		return " ".join(map(str, tokens))


class _Characters(Tokenizer):
	def __init__(self, characters: Sequence[str]) -> None:
		self._characters = characters

	def encode(self, text: str) -> list[int]:
		if unknown := [one for one in text if one not in self._characters]:
			raise DataError(
				f"The prompt {text!r:.60} holds {unknown[0]!r}, and the model knows only these "
				f"characters: {''.join(self._characters)!r}."
			)
		return [self._characters.index(one) for one in text]

	def decode(self, tokens: Sequence[int], special: bool = False) -> str:
		known = self._characters
		return "".join(known[one] if one < len(known) else "\ufffd" for one in tokens)


class _OfTokenizers(Tokenizer):
	def __init__(self, content: str) -> None:
		reader = read_tokenizer(content)
		self._own = reader.from_str(content)  # the shared one must keep its settings
		self._own.no_padding()
		self._own.no_truncation()

	def encode(self, text: str) -> list[int]:
		return self._own.encode(text).ids

	def decode(self, tokens: Sequence[int], special: bool = False) -> str:
		return self._own.decode(list(tokens), skip_special_tokens=not special)


class _OfTransformers(Tokenizer):
	def __init__(self, tokenizer: Any) -> None:
		self._own, self.end = tokenizer, tokenizer.eos_token_id

	def encode(self, text: str) -> list[int]:
		return self._own.encode(text)

	def decode(self, tokens: Sequence[int], special: bool = False) -> str:
		return self._own.decode(list(tokens), skip_special_tokens=not special)


def find_tokenizer(model: Model, given: Any, of_task: str | None) -> Tokenizer:
	"""The one that was given, the task's, or the model's own."""
	if given is not None:
		return _given(given)
	if of_task:
		return _OfTokenizers(of_task)
	if model.characters:
		return _Characters(model.characters)
	file = model.tokenizer if model.tokenizer and model.tokenizer.is_file() else None
	content = file.read_text("utf-8-sig") if file else None
	# transformers takes seconds to import, which only a PyTorch source has spent already.
	if content and not model.torch_source and read_tokenizer(content):
		return _OfTokenizers(content)
	if found := _by_name(model.pretrained, model.trust_remote_code):
		return found
	return _OfTokenizers(content) if content and read_tokenizer(content) else Tokenizer()


def find_feature_extractor(model: Model, given: Any) -> Any:
	"""What turns a waveform into the model's input; None if there is none."""
	if hasattr(given, "feature_extractor"):
		return given.feature_extractor
	names = [_name(given)] if isinstance(given, str | os.PathLike) else []
	found = (find_part("feature extractor", name) for name in [*names, model.pretrained])
	return next((one for one in found if hasattr(one, "sampling_rate")), None)


def _given(given: Any) -> Tokenizer:
	inner = getattr(given, "tokenizer", given)  # a processor holds one
	if hasattr(inner, "eos_token_id") and hasattr(inner, "decode"):
		return _OfTransformers(inner)
	if isinstance(given, str | os.PathLike) and (found := _by_name(_name(given))):
		return found
	try:
		return _OfTokenizers(tokenizer_json(given))
	except TaskError as error:
		raise DataError(
			f"No tokenizer can be read from {given!r:.80}. Give a tokenizer or processor of "
			"transformers, its name or folder, or a tokenizer.json. None may need remote code."
		) from error


def _name(given: str | os.PathLike[str]) -> str:
	path = user_path(given)
	if path.is_file():
		return ""
	return str(path) if path.is_dir() else os.fspath(given)


def _by_name(name: str, trusted: bool = False) -> Tokenizer | None:
	found = find_part("tokenizer", name, trusted)
	return None if found is None else _OfTransformers(found)
