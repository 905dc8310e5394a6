"""What each input of a model is for when it writes, and which output scores the next token."""

import re
from dataclasses import dataclass

from workbench.data import Layout
from workbench.data.graph_layout import is_mask, sense_by_name
from workbench.data.layout import MASK, SHAPE, SHARED, STATE
from workbench.data.valid_values import known_table_length
from workbench.errors import StudyError
from workbench.evaluation.scores import TaskInfo
from workbench.models import Model, TensorSpec

_DECODER, _ENCODER = re.compile("dec|tgt|trg|target", re.I), re.compile("enc|src|source", re.I)
_WRITERS = re.compile("LMHead|CausalLM|ConditionalGeneration|EncoderDecoder")
_ZEROS = re.compile("token_type|segment|use_cache")


@dataclass(frozen=True)
class Roles:
	layout: Layout
	#: The input that grows by each new token.
	tokens: str
	logits: str
	#: What an encoder reads: tokens, or the features of a sound or a picture.
	source: str | None
	#: The input that each mask goes with, and its sense.
	masks: dict[str, tuple[str, str]]
	positions: tuple[str, ...]
	#: Caches, recurrent states and token types: zeros, and none at all along an open axis.
	blanks: tuple[str, ...]
	#: Inputs that all samples share. They keep the data's values.
	shared: tuple[str, ...]
	#: The rows of the table that each input of tokens indexes, where the graph tells.
	tables: dict[str, int]

	@property
	def prompted(self) -> str:
		"""The input that a prompt goes to."""
		return self.source or self.tokens

	@property
	def takes_features(self) -> bool:
		return self.layout.spec(self.prompted).dtype.kind not in "iu"

	def batch_axis(self, name: str) -> int:
		return self.layout.of_input[name].batch_axis or 0

	def sample_shape(self, name: str) -> tuple[int | str, ...]:
		shape, axis = self.layout.spec(name).shape or (), self.batch_axis(name)
		return shape[:axis] + shape[axis + 1 :]

	def fixed_length(self, name: str) -> int | None:
		(size,) = self.sample_shape(name)
		return size if isinstance(size, int) else None

	def mask_of(self, name: str) -> str | None:
		return next((mask for mask, (owner, _) in self.masks.items() if owner == name), None)


def find_roles(model: Model, layout: Layout, task: TaskInfo | None) -> Roles:
	"""Raise StudyError, with the reason, for a model that cannot write."""
	kinds: dict[str, list[str]] = {}
	for spec in model.inputs:
		kinds.setdefault(_kind(spec, layout), []).append(spec.name)
	read = sorted(kinds.get("tokens", ()), key=lambda name: not _DECODER.search(name))
	if model.config.get("is_encoder_decoder") and len(read + kinds.get("features", [])) < 2:
		raise StudyError(
			f"'{model.name}' was exported without its decoder's input, so it cannot write past "
			"its first token. Give `decoder_input_ids` in its example and its data."
		)
	if not read:
		raise StudyError(f"'{model.name}' cannot generate text: it has no input of token ids.")
	tokens, *sources = read + kinds.get("features", [])
	unknown = kinds.get("unknown", []) + sources[1:]
	if len(read) > 1 and not _DECODER.search(tokens):
		unknown.append(read[1])
	tables = {
		str(value.name): rows
		for value in model.graph().graph.inputs
		if value.name in read and (rows := known_table_length(value))
	}
	logits = _logits(model, task, tables.get(tokens))
	if unknown:
		raise StudyError(
			f"generate cannot tell what to give input {unknown[0]!r} as the text grows. Load the "
			"model with only tokens, masks, positions, a cache and one input for an encoder."
		)
	source = next(iter(sources), None)
	roles = Roles(
		layout,
		tokens,
		logits,
		source,
		{
			name: (_owner(name, tokens, source), layout.of_input[name].sense or sense_by_name(name))
			for name in kinds.get("mask", ())
		},
		positions=tuple(kinds.get("position", ())),
		blanks=tuple(kinds.get("blank", ())),
		shared=tuple(kinds.get("shared", ())),
		tables=tables,
	)
	_check_can_grow(roles)
	return roles


def _kind(spec: TensorSpec, layout: Layout) -> str:
	role, name, rank = layout.of_input[spec.name].role, spec.name.lower(), len(spec.shape or ())
	whole = spec.dtype.kind in "iu"
	if role == MASK or (is_mask(name) and rank == 2):
		return "mask"
	if role == STATE or name.startswith("past") or _ZEROS.search(name):
		return "blank"
	if "position" in name and whole and rank in (1, 2):
		return "position"
	if is_mask(name) or "label" in name or role == SHAPE:
		return "unknown"
	if role == SHARED:
		return "shared"
	if whole:
		return "tokens" if rank == 2 else "unknown"
	return "features" if rank > 1 else "unknown"


def _owner(mask: str, tokens: str, source: str | None) -> str:
	if source is None or (_DECODER.search(mask) and not _ENCODER.search(mask)):
		return tokens
	return source if _ENCODER.search(mask) or _DECODER.search(tokens) else tokens


def _logits(model: Model, task: TaskInfo | None, rows: int | None) -> str:
	if "MaskedLM" in model.architecture:
		raise StudyError(
			f"'{model.name}' cannot generate text: it is a {model.architecture.split()[0]}, which "
			"fills in masked tokens. study.changes() lists the tokens that change."
		)
	if task and task.name == "language" and not task.is_function:
		return task.outputs[0]
	for spec in model.outputs:
		named = "logit" in spec.name.lower() and _WRITERS.search(model.architecture)
		if named or (spec.shape and len(spec.shape) == 3 and spec.shape[-1] == rows):
			return spec.name
	raise StudyError(
		f"'{model.name}' cannot generate text: no output is known to score the next token. If one "
		"does, run the study with task=wb.Task('language', output=...)."
	)


def _check_can_grow(roles: Roles) -> None:
	for name in roles.blanks:
		shape = roles.sample_shape(name)
		if len(shape) > 2 and all(isinstance(size, int) and size for size in shape):
			raise StudyError(
				f"Input {name!r} is a cache of the fixed shape {shape}, and generate gives caches "
				"empty. Export the model without its cache, or with a dynamic length for it."
			)
	(axis,) = roles.sample_shape(roles.tokens)
	if roles.source and isinstance(axis, str) and axis in roles.sample_shape(roles.source):
		raise StudyError(
			f"Inputs {roles.source!r} and {roles.tokens!r} share the axis {axis!r}, so one cannot "
			f"grow alone. Load the model with dynamic={{{roles.tokens!r}: "
			f"{{{1 - roles.batch_axis(roles.tokens)}: 'target'}}}}."
		)
