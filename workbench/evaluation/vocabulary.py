"""Class numbers and tokens, as a person reads them."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from workbench.errors import TaskError
from workbench.files import user_path

#: What stands for the class of scores that hold a NaN.
NO_ANSWER = -1


@dataclass(frozen=True)
class Vocabulary:
	class_names: Sequence[str] = ()
	#: The content of a tokenizer.json.
	tokenizer: str | None = None
	#: The text of each token, for a model that reads a character at a time.
	characters: Sequence[str] = ()

	def name(self, number: int) -> str | int:
		"""A class's name if it has one, and otherwise its number."""
		return self.class_names[number] if 0 <= number < len(self.class_names) else int(number)

	def token(self, number: int) -> str | int:
		if 0 <= number < len(self.characters):
			return self.characters[number]
		reader = self.tokenizer and read_tokenizer(self.tokenizer)
		if not reader or number < 0:
			return int(number)
		# A decoder drops the space before the first token, so give it one to begin with.
		lead = reader.encode("a", add_special_tokens=False).ids[:1]
		text = reader.decode([*lead, int(number)], skip_special_tokens=False)
		return text.removeprefix(reader.decode(lead, skip_special_tokens=False)) or int(number)

	def text(self, numbers: Iterable[int]) -> str:
		if self.characters:
			return "".join(str(self.token(number)) for number in numbers)
		reader, listed = (
			self.tokenizer and read_tokenizer(self.tokenizer),
			[int(n) for n in numbers],
		)
		return reader.decode(listed) if reader else " ".join(map(str, listed))


def tokenizer_json(given: Any) -> str:
	"""Read a tokenizer of `transformers` or `tokenizers`, or the path of a tokenizer.json."""
	if isinstance(given, str | os.PathLike):
		file = user_path(given)
		try:
			text = (file / "tokenizer.json" if file.is_dir() else file).read_text("utf-8-sig")
		except (OSError, UnicodeError) as error:
			raise TaskError(f"Cannot read a tokenizer.json at '{file}': {error}.") from error
	else:
		fast = getattr(given, "tokenizer", given)  # a processor holds one
		fast = getattr(fast, "backend_tokenizer", fast)
		text = fast.to_str() if hasattr(fast, "to_str") else ""
	if read_tokenizer(text) is None:
		raise TaskError(
			"tokenizer= takes a fast tokenizer of transformers, or the path of a tokenizer.json, "
			"and needs the package `tokenizers`."
		)
	return text


@lru_cache(maxsize=1)
def read_tokenizer(content: str) -> Any:
	try:
		from tokenizers import Tokenizer

		return Tokenizer.from_str(content)
	except Exception:  # it raises nothing narrower; numbers are shown instead
		return None
