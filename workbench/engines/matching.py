"""Which input and output of another model stands for each of the study's."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from workbench.data import Profile, Samples, layout_of, shape_inputs, to_samples
from workbench.errors import BuildError, DataError
from workbench.models import Arrays, Model, TensorSpec

#: What transformers assumes for an input that is left out.
_ASSUMED = {"token_type_ids": 0, "attention_mask": 1}
_TOKENS = "input_ids"
#: Each of these has a meaning of its own, so none stands for another.
_KNOWN = {*_ASSUMED, _TOKENS, "position_ids"}


class Match:
	"""By name, and then by order and shape. `inputs` and `outputs` map its names to ours."""

	def __init__(self, model: Model, inputs: Sequence[TensorSpec], outputs: Sequence[TensorSpec]) -> None:
		self._model, self._specs = model, {spec.name: spec for spec in inputs}
		self._guessed: list[str] = []
		self.inputs = _paired(model.inputs, inputs, "input", self._guessed)
		self.outputs = _paired(model.outputs, outputs, "output", self._guessed)
		self._ignored = [spec.name for spec in outputs if spec.name not in self.outputs]
		self._assumed = [name for name in self._specs if name not in self.inputs]
		for name in self._assumed:
			if name not in _ASSUMED or _TOKENS not in self.inputs:
				raise BuildError(
					f"Its input `{self._specs[name]!r}` has no match among the study's inputs "
					f"({_listed(model.inputs)}), so nothing can be fed to it."
				)
		for spec in model.outputs:
			if spec.name not in self.outputs.values():
				raise BuildError(
					f"None of its outputs ({_listed(outputs)}) matches `{spec!r}`, and every "
					"output is judged. If that one was dropped on purpose, swap the two models: a "
					"row may have more outputs than the study's model."
				)

	@property
	def notes(self) -> list[str]:
		renamed = [
			f"its {kind} `{its}` is `{ours}`"
			for kind, pairs in (("input", self.inputs), ("output", self.outputs))
			for its, ours in pairs.items()
			if its != ours
		]
		found = ["Its inputs and outputs were matched by name."]
		if renamed:
			found = [f"Matched by order and shape: {', '.join(renamed)}."]
		if self._guessed:
			found.append("Several have one shape, so check that order. Equal names overrule it.")
		found += [f"Its input `{name}` is filled with {_ASSUMED[name]}." for name in self._assumed]
		for spec in self._model.inputs:
			its = next((its for its, ours in self.inputs.items() if ours == spec.name), None)
			if its is None:
				found.append(f"It does not take `{spec.name}`.")
			elif self._specs[its].dtype != spec.dtype:
				found.append(f"It gets `{spec.name}` as {self._specs[its].dtype}.")
		return found + [f"Its output `{name}` has no match, and is not judged." for name in self._ignored]

	def feeds(self, ours: Arrays) -> Arrays:
		found = {its: _cast(ours[name], self._specs[its]) for its, name in self.inputs.items()}
		for name in self._assumed:
			found[name] = np.full(found[_TOKENS].shape, _ASSUMED[name], self._specs[name].dtype)
		return found

	def results(self, its: Arrays) -> Arrays:
		"""Its outputs under our names, in our order, and no narrower than ours."""
		found = {ours: np.asarray(its[name]) for name, ours in self.outputs.items()}
		return {spec.name: _widened(found[spec.name], spec) for spec in self._model.outputs}

	def samples(self, ours: Samples, other: Model) -> Samples:
		"""The same samples as `other` takes them, with the same padding left out."""
		its = {name: its for its, name in self.inputs.items()}
		carried = [
			replace(one, name=its[name], masked=tuple((a, its[m]) for a, m in one.masked if m in its))
			for name, one in ours.layout.of_input.items()
			if name in its
		]
		return to_samples(other, map(self.feeds, ours.as_given()), None, layout_of(other).updated(carried))

	def its_profiles(self, ours: Sequence[Profile]) -> list[Profile]:
		return [self._its_profile(one) for one in ours or [Profile({})]]

	def _its_profile(self, ours: Profile) -> Profile:
		"""The range of each of its inputs: ours, but for a batch that it has fixed."""
		ranges: dict[str, Any] = {}
		static = {spec.name: [spec.shape] * 3 for spec in self._model.inputs}
		by_value = shape_inputs(self._model)
		for name, spec in self._specs.items():
			own = self.inputs.get(name, self.inputs.get(_TOKENS, ""))
			shapes, can_cut = ours.ranges.get(own) or static[own], own in ours.ranges
			ranges[name] = shapes if own in by_value else [_pinned(spec, one, can_cut) for one in shapes]
		return Profile(ranges, ours.name)

	def our_profile(self, its: Profile) -> Profile:
		ranges = {ours: its.ranges.get(name) or [self._specs[name].shape] * 3 for name, ours in self.inputs.items()}
		return Profile(ranges, its.name)  # type: ignore[arg-type]


def _paired(ours: Sequence[TensorSpec], its: Sequence[TensorSpec], kind: str, guessed: list[str]) -> dict[str, str]:
	"""Those of its names that had several to choose from are added to `guessed`."""
	by_name = {spec.name: spec for spec in ours}
	found = {spec.name: spec.name for spec in its if spec.name in by_name}
	for spec in its:
		if spec.name in found and not _alike(by_name[spec.name], spec):
			raise BuildError(
				f"Its {kind} is `{spec!r}`, and the study's is `{by_name[spec.name]!r}`. They "
				"differ in shape or in kind of number, so one cannot stand for the other."
			)
	left = [spec for spec in ours if spec.name not in found]
	# First `mask` takes `attention_mask`, and then the rest go in order.
	for needs_a_word in (True, False):
		for spec in (spec for spec in its if spec.name not in found):
			free = [one for one in left if _alike(one, spec) and not {one.name, spec.name} <= _KNOWN]
			if needs_a_word:
				free = [one for one in free if _words(spec) <= _words(one) or _words(one) <= _words(spec)]
			if len(free) == 1 or (free and not needs_a_word):
				found[spec.name] = free[0].name
				left.remove(free[0])
				guessed += [spec.name] * (len(free) > 1)
	return found


def _words(spec: TensorSpec) -> set[str]:
	return set(re.findall(r"[a-z]+|\d+", spec.name.lower()))


def _alike(ours: TensorSpec, its: TensorSpec) -> bool:
	"""The first axis may differ, as a batch can be cut or filled."""
	if _is_whole(ours.dtype) != _is_whole(its.dtype):
		return False
	if ours.shape is None or its.shape is None:
		return True
	sizes = zip(ours.shape[1:], its.shape[1:], strict=False)
	same = all(a == b or isinstance(a, str) or isinstance(b, str) for a, b in sizes)
	return same and len(ours.shape) == len(its.shape)


def _is_whole(dtype: np.dtype) -> bool:
	return dtype.kind in "biu"


def _pinned(spec: TensorSpec, shape: Sequence[int | str] | None, can_cut: bool) -> tuple[int, ...]:
	sizes = tuple(map(int, shape or ()))
	if not spec.shape or len(spec.shape) != len(sizes):
		return sizes
	if can_cut and isinstance(spec.shape[0], int):
		sizes = (spec.shape[0], *sizes[1:])
	if not spec.fits(sizes):
		raise BuildError(
			f"It takes only `{spec!r}`, and the study runs shapes such as {tuple(shape or ())}. "
			"Give data of that shape, or export one of the two with dynamic axes."
		)
	return sizes


def _cast(array: np.ndarray, spec: TensorSpec) -> np.ndarray:
	with np.errstate(over="ignore"):  # an overflow in fp16 is that model's own error
		cast = array.astype(spec.dtype, copy=False)
	if cast is not array and _is_whole(spec.dtype) and not np.array_equal(cast, array):
		raise DataError(f"Its input `{spec!r}` cannot hold the values in the data.")
	return cast


def _widened(array: np.ndarray, spec: TensorSpec) -> np.ndarray:
	return array.astype(spec.dtype) if array.itemsize < spec.dtype.itemsize else array


def _listed(specs: Sequence[TensorSpec]) -> str:
	return ", ".join(f"`{spec!r}`" for spec in specs)
