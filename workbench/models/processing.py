"""Texts, pictures and sounds as a model's inputs, by the processor that came with the model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from workbench.errors import DataError

from .config import TOKENIZER_FILE, read_json
from .model import Arrays, Model, TensorSpec
from .pretrained import Part, find_part, load_part, refusal
from .torch_source import TorchSource

DECODER_IDS, DECODER_MASK = "decoder_input_ids", "decoder_attention_mask"
_PREPROCESSOR_FILES = ("preprocessor_config.json", "processor_config.json")
#: A tokenizer that has no limit gives 1e30 as its own.
_MOST_TOKENS = 2**20


class _Kind(NamedTuple):
	part: Part
	inputs: tuple[str, ...]
	files: tuple[str, ...]


_KINDS = {
	"text": _Kind(
		"tokenizer",
		("input_ids",),
		(TOKENIZER_FILE, "tokenizer_config.json", "vocab.txt", "vocab.json", "spiece.model"),
	),
	"pictures": _Kind("image processor", ("pixel_values",), _PREPROCESSOR_FILES),
	"audio": _Kind("feature extractor", ("input_features", "input_values"), _PREPROCESSOR_FILES),
}


class Encoded(NamedTuple):
	#: One batch, for every input of the model.
	feeds: Arrays
	notes: tuple[str, ...] = ()


@dataclass(eq=False)
class Processor:
	#: A folder, or a name on the Hub.
	pretrained: str
	config: Mapping[str, Any]
	#: The inputs to fill. None, before the export, gives all that the processor makes.
	inputs: Sequence[TensorSpec] | None
	#: The names of those inputs, or before the export, of all that the module may be given.
	accepted: Sequence[str]
	trust_remote_code: bool = False
	#: A tokenizer.json to read without transformers, which takes seconds to import.
	tokenizer_file: Path | None = None
	torch_source: TorchSource | None = None
	_parts: dict[str, Any] = field(default_factory=dict)

	@cached_property
	def takes(self) -> frozenset[str]:
		"""Out of "text", "pictures" and "audio"."""
		return frozenset(filter(self._has, _KINDS))

	@property
	def sampling_rate(self) -> int:
		return int(self.part("audio").sampling_rate)

	@property
	def tokenizer_json(self) -> str:
		"""Empty unless a tokenizer that can be written so has been loaded."""
		fast = getattr(self._parts.get("text"), "backend_tokenizer", None)
		return fast.to_str() if fast else ""

	def part(self, kind: str) -> Any:
		"""The object of transformers that encodes this kind of sample."""
		if self._parts.get(kind) is None:
			self._parts[kind] = load_part(_KINDS[kind].part, self.pretrained, self.trust_remote_code)
		return self._parts[kind]

	def texts(self, texts: Sequence[str], pairs: Sequence[str] | None = None) -> Encoded:
		limit, notes = self._token_limit(), []
		ids, types = self._tokenize(texts, pairs, limit)
		if max(map(len, ids)) == limit:
			longer, _ = self._tokenize(texts, pairs, limit + 1)
			if max(map(len, longer)) > limit:
				notes.append(f"Texts are cut to {limit:,} tokens, the most that the model reads.")
		# GPT-2 adds no token of its own, so an empty text would leave nothing to read.
		ids = [row or [self._token("bos_token_id", "eos_token_id")] for row in ids]
		length = self._fixed_length("input_ids") or max(map(len, ids))
		tokens, mask = self._padded(ids, length)
		made = {"input_ids": tokens, "attention_mask": mask}
		if self.inputs is not None or types is not None:
			made["token_type_ids"] = self._padded(types or [[] for _ in ids], length, 0)[0]
		if self.inputs is not None:
			made["position_ids"] = np.tile(np.arange(length), (len(ids), 1))
		return self._encoded(made, *notes)

	def pictures(self, pictures: Sequence[Any]) -> Encoded:
		return self._encoded(self._call("pictures", [one.convert("RGB") for one in pictures]))

	def audio(self, waveforms: Sequence[np.ndarray]) -> Encoded:
		"""Each is one channel of float32, at `sampling_rate`."""
		rate, most = self.sampling_rate, getattr(self.part("audio"), "n_samples", None)
		options: dict[str, Any] = {} if most else {"padding": True}  # Whisper pads and cuts
		if not most and (most := self._fixed_length("input_values")):
			options = {"padding": "max_length", "max_length": most, "truncation": True}
		if "attention_mask" in self.accepted and self.inputs is not None:
			options["return_attention_mask"] = True
		made = self._call("audio", list(waveforms), sampling_rate=rate, **options)
		if most and max(map(len, waveforms)) > most:
			return self._encoded(made, f"Only the first {most / rate:g} s of each recording are heard.")
		return self._encoded(made)

	def _has(self, kind: str) -> bool:
		part, inputs, files = _KINDS[kind]
		if not self.pretrained or not set(inputs) & set(self.accepted):
			return False
		if Path(self.pretrained).is_dir():
			return any(Path(self.pretrained, name).is_file() for name in files)
		self._parts[kind] = find_part(part, self.pretrained, self.trust_remote_code)
		return self._parts[kind] is not None

	def _call(self, kind: str, samples: list[Any], **options: Any) -> Arrays:
		part = self.part(kind)
		try:
			return dict(part(samples, return_tensors="np", **options))
		except (ValueError, TypeError, RuntimeError) as error:
			raise DataError(f"The model's {_KINDS[kind].part} refuses the {kind}: {error}") from error

	@cached_property
	def _plain_tokenizer(self) -> Any:
		try:
			from tokenizers import Tokenizer

			return Tokenizer.from_file(str(self.tokenizer_file))
		except Exception as error:  # it raises nothing narrower
			raise refusal(f"The tokenizer '{self.tokenizer_file}'", error) from error

	def _tokenize(
		self, texts: Sequence[str], pairs: Sequence[str] | None, limit: int
	) -> tuple[list[list[int]], list[list[int]] | None]:
		"""The tokens, and their types if the tokenizer gives any."""
		if self.tokenizer_file is None:
			second = None if pairs is None else list(pairs)
			made = self.part("text")(list(texts), second, truncation=True, max_length=limit)
			return made["input_ids"], made.get("token_type_ids")
		tokenizer = self._plain_tokenizer
		tokenizer.no_padding()
		tokenizer.enable_truncation(limit)
		rows = tokenizer.encode_batch(list(texts if pairs is None else zip(texts, pairs, strict=True)))
		return [row.ids for row in rows], [row.type_ids for row in rows]

	def _token_limit(self) -> int:
		folder = Path(self.pretrained)
		if self.tokenizer_file is None:
			own = self.part("text").model_max_length
		else:
			own = read_json(folder / "tokenizer_config.json").get("model_max_length")
		limits = [
			own,
			read_json(folder / "sentence_bert_config.json").get("max_seq_length"),
			*map(self.config.get, ("max_position_embeddings", "n_positions")),
		]
		known = [limit for limit in limits if isinstance(limit, int) and limit > 0]
		return self._fixed_length("input_ids") or min([*known, _MOST_TOKENS])

	def _fixed_length(self, name: str) -> int | None:
		shape = next((spec.shape for spec in self.inputs or () if spec.name == name), None)
		return shape[1] if shape and len(shape) == 2 and isinstance(shape[1], int) else None

	def _token(self, *keys: str) -> int:
		known = [self.config[key] for key in keys if self.config.get(key) is not None]
		return max(int(np.ravel([*known, 0][0])[0]), 0)

	def _padded(
		self, rows: Sequence[Sequence[int]], length: int, fill: int | None = None
	) -> tuple[np.ndarray, np.ndarray]:
		"""On the right, where padding moves no real token's position. The mask comes second."""
		fill = self._token("pad_token_id", "eos_token_id") if fill is None else fill
		padded = np.full((len(rows), length), fill, np.int64)
		for target, row in zip(padded, rows, strict=True):
			target[: len(row)] = row[:length]
		return padded, (np.arange(length) < np.array([[len(row)] for row in rows])).astype(np.int64)

	@cached_property
	def _writer(self) -> Any:
		network = self.torch_source and self.torch_source.module().source
		return network if network and network.can_generate() else None

	def _encoded(self, made: Arrays, *notes: str) -> Encoded:
		made = {name: value for name, value in made.items() if name in self.accepted}
		if self.inputs is None:
			return Encoded(made, notes)
		count = len(next(iter(made.values())))
		if DECODER_IDS in self.accepted:
			rows = [[self._token("decoder_start_token_id", "bos_token_id")]] * count
			if self._writer is not None:
				from .pytorch.writing import written

				rows, note = written(self._writer, made)
				notes = (*notes, note)
			length = self._fixed_length(DECODER_IDS) or max(map(len, rows))
			made[DECODER_IDS], made[DECODER_MASK] = self._padded(rows, length)
		for spec in self.inputs:
			if spec.name.startswith("past") and spec.shape:  # a cache, as yet empty
				sizes = [size if isinstance(size, int) else 0 for size in spec.shape[1:]]
				made[spec.name] = np.zeros((count, *sizes))
			if spec.name not in made:
				raise DataError(
					f"The model also takes {spec.name!r}, which cannot be made from this data. "
					"Call its processor yourself, and pass the result as data=."
				)
		feeds = {spec.name: np.asarray(made[spec.name], spec.dtype) for spec in self.inputs}
		return Encoded(feeds, notes)


def processor_of(model: Model) -> Processor | None:
	"""None if the model came with nothing that makes its inputs."""
	processor = Processor(
		model.pretrained,
		model.config,
		model.inputs,
		[spec.name for spec in model.inputs],
		model.trust_remote_code,
		None if model.torch_source else model.tokenizer,
		model.torch_source,
	)
	return processor if processor.takes else None
