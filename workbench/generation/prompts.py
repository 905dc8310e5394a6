"""From what the user gave, or from the study's data, to one array for each prompt."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from workbench.data import Samples
from workbench.data.layout import real_positions
from workbench.errors import DataError

from . import audio
from .roles import Roles
from .tokenizer import Tokenizer

_FROM_DATA = 4


@dataclass(frozen=True)
class Prompt:
	#: Tokens without padding, or one sample's features.
	values: np.ndarray
	#: How the table names it; empty for tokens, which speak for themselves.
	label: str = ""
	note: str = ""


def from_data(samples: Samples, roles: Roles) -> list[Prompt]:
	"""The first samples. A causal model gets the first half of each, to go on from."""

	def prompts() -> Iterator[Prompt]:
		for batch in samples.batches(1):
			for index, values in zip(batch.indices, _rows(batch.feeds, roles), strict=False):
				if roles.takes_features:
					yield Prompt(values, f"sample {index}")
				elif len(values):
					yield Prompt(values if roles.source else values[: (len(values) + 1) // 2])

	return list(islice(prompts(), _FROM_DATA))


def from_user(given: Any, roles: Roles, tokenizer: Tokenizer, extractor: Callable[[], Any]) -> list[Prompt]:
	prompts = []
	for at, one in enumerate(_listed(given, roles)):
		if roles.takes_features:
			prompts.append(_features(one, at, roles, extractor))
		elif isinstance(one, str):
			prompts.append(Prompt(_tokens(tokenizer.encode(one), at, roles), one))
		else:
			prompts.append(Prompt(_tokens(one, at, roles)))
	if not prompts:
		raise DataError("The list of prompts is empty. Leave it out to take them from the data.")
	return prompts


def _listed(given: Any, roles: Roles) -> list[Any]:
	"""One prompt alone stands for a list of one."""
	if isinstance(given, str | os.PathLike):
		return [given]
	if isinstance(given, Mapping):
		return [given] if audio.is_recording(given) else _rows(given, roles)
	if not isinstance(given, Iterable):
		raise DataError(f"prompts is {given!r:.60}, but must be a list of prompts.")
	listed = [_plain(one) for one in _plain(given)]
	if not listed or not isinstance(listed[0], int | float | np.number | np.ndarray):
		return listed
	rank = len(roles.sample_shape(roles.prompted))
	return [np.asarray(listed)] if np.ndim(listed[0]) == 0 or _is_one(given, rank, roles) else listed


def _is_one(given: Any, rank: int, roles: Roles) -> bool:
	"""Whether it is one sample's features, rather than a batch of waveforms."""
	shape, declared = getattr(given, "shape", ()), roles.sample_shape(roles.prompted)
	return len(shape) == rank and _fits(shape, declared)


def _rows(inputs: Mapping[str, Any], roles: Roles) -> list[np.ndarray]:
	"""Each sample's prompt in a batch of inputs by name, less the tokens that a mask hides."""
	name = roles.prompted
	if name not in inputs:
		raise DataError(f"The prompts have {list(inputs)}, but not the model's input {name!r}.")

	def rows(key: str) -> list[np.ndarray]:
		held = _plain(inputs[key])
		if isinstance(held, np.ndarray) and held.ndim > 1:
			held = np.moveaxis(held, roles.batch_axis(key), 0)
		alone = key == name and len(held) and np.ndim(held[0]) == 0
		return [np.asarray(one) for one in ([held] if alone else held)]

	found, mask = rows(name), roles.mask_of(name)
	if roles.takes_features or mask is None or mask not in inputs:
		return found
	marks = rows(mask)
	if len(marks) != len(found):  # one sample, with no batch axis
		marks = [np.asarray(marks)]
	sense = roles.masks[mask][1]
	real = (real_positions(sense, m[None], len(one)) for one, m in zip(found, marks, strict=False))
	return [one if at is None else one[at[0]] for one, at in zip(found, real, strict=True)]


def _plain(value: Any) -> Any:
	return value.numpy(force=True) if hasattr(value, "detach") else value


def _array(given: Any) -> np.ndarray:
	try:
		return np.asarray(given)
	except ValueError:  # its rows differ in length
		return np.array(None)


def _tokens(given: Any, at: int, roles: Roles) -> np.ndarray:
	tokens = _array(given)
	tokens = tokens[0] if tokens.ndim == 2 and len(tokens) == 1 else tokens
	if tokens.ndim != 1 or (tokens.size and tokens.dtype.kind not in "iu"):
		raise DataError(f"Prompt {at} is {given!r:.60}, but must be text or a list of token ids.")
	rows = roles.tables.get(roles.prompted, 2**31)
	if (outside := tokens[(tokens < 0) | (tokens >= rows)]).size:
		raise DataError(
			f"Prompt {at} holds token {outside[0]}, but the model's tokens go from 0 to "
			f"{rows - 1:,}. Use the model's own tokenizer."
		)
	return tokens.astype(np.int64)


def _features(given: Any, at: int, roles: Roles, extractor: Callable[[], Any]) -> Prompt:
	declared, note = roles.sample_shape(roles.prompted), ""
	label = os.fspath(given) if isinstance(given, str | os.PathLike) else f"prompt {at}"
	if not isinstance(given, str | os.PathLike | Mapping):
		given = _array(given)
	takes_waves = len(declared) == 1 and isinstance(given, np.ndarray) and extractor() is None
	if audio.is_recording(given) and not takes_waves:
		given, note = audio.features_of(given, extractor())
	values = np.asarray(given)
	values = values[0] if values.ndim == len(declared) + 1 and len(values) == 1 else values
	if values.dtype.kind not in "iuf" or not _fits(values.shape, declared):
		raise DataError(
			f"Prompt {at} has shape {values.shape}, but a sample of {roles.prompted!r} has "
			f"{declared}. Give such features, a waveform, or the path of a recording."
		)
	return Prompt(values, label, note)


def _fits(shape: tuple[int, ...], declared: tuple[int | str, ...]) -> bool:
	return len(shape) == len(declared) and all(
		isinstance(wanted, str) or wanted == size for size, wanted in zip(shape, declared, strict=True)
	)
