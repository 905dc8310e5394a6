"""A model's inputs for one prefix, and the scores of the token that follows it.

Prompts run one at a time, so that no text depends on the others or on their padding.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from workbench.data.layout import LENGTHS, mask_values
from workbench.errors import StudyError
from workbench.models import Arrays

from .roles import Roles

Run = Callable[[Arrays], Arrays]


@dataclass(frozen=True)
class Feeder:
	roles: Roles
	#: The values of `roles.shared`.
	shared: Arrays

	def feeds(self, source: np.ndarray | None, prefix: Sequence[int]) -> Arrays:
		"""A fixed length is padded on the right, which a causal model does not look at."""
		roles, given = self.roles, {self.roles.tokens: np.array(prefix)}
		if roles.source and source is not None:
			given[roles.source] = source
		one, real = {}, {}
		for name, values in given.items():
			if name == roles.source and roles.takes_features:
				one[name], real[name] = values, np.ones(self._frames(values), bool)
			else:
				length = roles.fixed_length(name) or len(values)
				one[name] = np.pad(values, (0, length - len(values)))
				real[name] = np.arange(length) < len(values)
		for name, (owner, sense) in roles.masks.items():
			one[name] = mask_values(sense, real[owner][None])[0]
			if sense == LENGTHS:
				one[name] = one[name].reshape([1] * len(roles.sample_shape(name)))
		length = len(one[roles.tokens])
		one |= {name: np.arange(length) for name in roles.positions}
		for name in roles.blanks:
			one[name] = self._blank(name, len(one[roles.prompted]))
		return self.shared | {name: self._batched(name, values) for name, values in one.items()}

	def scores(self, run: Run, source: np.ndarray | None, prefix: Sequence[int]) -> np.ndarray:
		feeds = self.feeds(source, prefix)
		scores = self.all_scores(run, feeds)
		fed = feeds[self.roles.tokens].shape[1 - self.roles.batch_axis(self.roles.tokens)]
		if len(scores) != fed and len(prefix) != fed:
			raise StudyError(
				f"The model takes exactly {fed} tokens and scores only the last, so it cannot go "
				f"on from {len(prefix)}. Export it with a dynamic length, or with all its logits."
			)
		return scores[len(prefix) - 1 if len(scores) == fed else -1].astype(np.float32)

	def all_scores(self, run: Run, feeds: Arrays) -> np.ndarray:
		"""(positions, vocabulary)"""
		roles = self.roles
		logits, layout = run(feeds)[roles.logits], roles.layout.of_output[roles.logits]
		rows = feeds[roles.tokens].shape[roles.batch_axis(roles.tokens)]
		logits = np.moveaxis(logits, layout.batch_axis or 0, 0)
		return logits.reshape(rows, -1, logits.shape[-1])[0]

	def _frames(self, features: np.ndarray) -> int:
		"""The length of the mask that goes with them."""
		roles = self.roles
		mask, axes = roles.mask_of(roles.prompted), roles.sample_shape(roles.prompted)
		size = next(iter(roles.sample_shape(mask)), None) if mask else None
		if isinstance(size, int) and size > 1:
			return size
		moving = [at for at, axis in enumerate(axes) if isinstance(axis, str)]
		named = [at for at in moving if axes[at] == size]
		return max(features.shape[at] for at in named or moving or range(len(axes)))

	def _blank(self, name: str, tokens: int) -> np.ndarray:
		shape = self.roles.sample_shape(name)
		is_types = self.roles.layout.spec(name).dtype.kind in "iu" and len(shape) == 1
		return np.zeros([size if isinstance(size, int) else tokens * is_types for size in shape])

	def _batched(self, name: str, values: np.ndarray) -> np.ndarray:
		"""A fixed batch is filled with copies."""
		spec, axis = self.roles.layout.spec(name), self.roles.batch_axis(name)
		if spec.shape and values.ndim < len(spec.shape):
			rows = spec.shape[axis]
			values = np.stack([values] * (rows if isinstance(rows, int) else 1), axis)
		return values.astype(spec.dtype)
