"""Checking a call's inputs, and choosing the profile or the slices that will run them."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from workbench.data import Profile
from workbench.errors import DataError
from workbench.models import TensorSpec
from workbench.models.signature import check_names

from .backend import Destination, Route, Values
from .values import as_array, dtype_name, from_dlpack, is_tensor

Extents = dict[str, tuple[int, ...]]
_REMEMBERED_CALLS = 1024


class Slices(NamedTuple):
	"""A batch that runs `size` rows at a time. The last slice overlaps, to keep one shape."""

	inputs: tuple[str, ...]
	rows: int
	size: int

	def starts(self) -> list[int]:
		return [min(start, self.rows - self.size) for start in range(0, self.rows, self.size)]

	def cut(self, feeds: Values, start: int) -> Values:
		return feeds | {name: feeds[name][start : start + self.size] for name in self.inputs}


class Course(NamedTuple):
	route: Route
	destination: Destination
	slices: Slices | None


class Router:
	def __init__(
		self,
		inputs: Sequence[TensorSpec],
		profiles: Sequence[Profile],
		shape_inputs: frozenset[str],
		batch_inputs: tuple[str, ...] = (),
		why_not_sliced: Callable[[], str | None] = lambda: None,
	) -> None:
		self._specs = {spec.name: spec for spec in inputs}
		self._profiles = profiles
		self._shape_inputs = shape_inputs
		self._batch_inputs = batch_inputs
		self._why_not_sliced = why_not_sliced
		self._known: dict[tuple[Any, ...], Course] = {}

	def route(self, given: Mapping[str, Any], profile: int | str | None) -> tuple[Values, Course]:
		"""Return the inputs as arrays or tensors, and how to run them.

		This is on the path of every call, so each kind of call is checked only once.
		"""
		if type(given) is not dict and not isinstance(given, Mapping):
			raise DataError(
				f"run takes a dict of {list(self._specs)} by name, but got a "
				f"{type(given).__name__}. To pass inputs by position, call engine(...) instead."
			)
		if given.keys() != self._specs.keys():
			check_names(list(given), list(self._specs))
		feeds, key = {}, [profile]
		for name in self._specs:
			value = given[name]
			if is_tensor(value):
				value = value.detach() if value.requires_grad else value
				kind: Any = (value.shape, value.dtype, "cuda" if value.is_cuda else "cpu")
			elif type(value) is np.ndarray:
				kind = (value.shape, value.dtype, "numpy")
			else:
				return self.route({**given, name: self._adopt(name, value)}, profile)
			if name in self._shape_inputs:
				value = as_array(value)
				kind = (*kind, value.tobytes())
			feeds[name] = value
			key.append(kind)
		course = self._known.get(tuple(key))
		if course is None:
			course = self._choose(feeds, profile, {kind[2] for kind in key[1:]})  # type: ignore[index]
			if len(self._known) >= _REMEMBERED_CALLS:
				self._known.clear()
			self._known[tuple(key)] = course
		return feeds, course

	def describe(self, feeds: Values) -> str:
		return "; ".join(
			f"{name!r} has shape {tuple(feeds[name].shape)}, for {spec.shape_text}"
			for name, spec in self._specs.items()
		)

	def _adopt(self, name: str, value: Any) -> Any:
		if hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray):
			return from_dlpack(value)
		dtype = self._specs[name].dtype
		try:
			array = np.asarray(value)
			if hasattr(value, "dtype") or array.dtype.kind in "US":
				return array
			# Python's numbers have no width of their own, so they take the input's.
			typed = np.asarray(value, dtype)
			if array.dtype.kind != "O" and (dtype.kind not in "iub" or (typed == array).all()):
				return typed
		except (TypeError, ValueError, OverflowError):
			pass
		raise DataError(
			f"Input {name!r} is a {type(value).__name__} that does not read as {dtype} values. "
			"Pass a NumPy array or a tensor."
		)

	def _choose(self, feeds: Values, wanted: int | str | None, kinds: set[str]) -> Course:
		extents = {}
		for name, value in feeds.items():
			_check_value(self._specs[name], value)
			is_shape = name in self._shape_inputs
			extents[name] = tuple(value.ravel().tolist() if is_shape else value.shape)
		destination: Destination = "cuda" if "cuda" in kinds else "cpu" if "cpu" in kinds else "numpy"
		candidates = self._candidates(wanted)
		index = self._best_fit(candidates, extents) if self._profiles else 0
		if index is not None:
			return Course(Route(index, tuple(extents.values())), destination, None)
		batched = self._batch_inputs
		rows = {extents[name][0] for name in batched}
		refusal = None
		if len(rows) == 1:
			for size in self._slice_sizes(candidates, batched, min(rows)):
				sliced = extents | {name: (size, *extents[name][1:]) for name in batched}
				index = self._best_fit(candidates, sliced)
				if index is not None and not (refusal := self._why_not_sliced()):
					route = Route(index, tuple(sliced.values()))
					return Course(route, destination, Slices(batched, min(rows), size))
		raise DataError(self._explain_ranges(candidates, extents, refusal))

	def _candidates(self, wanted: int | str | None) -> list[int]:
		everyone = range(len(self._profiles))
		chosen = [i for i in everyone if wanted in (None, i, self._profiles[i].name)]
		if wanted is not None and not chosen:
			names = ", ".join(repr(self._profiles[index].name or index) for index in everyone)
			raise DataError(f"There is no profile {wanted!r}. The engine has {names or 'none'}.")
		return chosen

	def _best_fit(self, candidates: list[int], extents: Extents) -> int | None:
		"""Of the profiles that fit, the one that was tuned nearest to these shapes."""

		def distance(index: int) -> float:
			ranges = self._profiles[index].ranges.items()
			ratios = (
				(abs(size) + 1) / (abs(tuned) + 1)
				for name, (_, best, _) in ranges
				for size, tuned in zip(extents[name], best, strict=True)
			)
			return sum(abs(np.log(ratio)) for ratio in ratios)

		fitting = [i for i in candidates if not _misfits(self._profiles[i], extents)]
		return min(fitting, key=distance, default=None)

	def _slice_sizes(self, candidates: list[int], batched: Sequence[str], rows: int) -> list[int]:
		every = (self._profiles[index].ranges for index in candidates)
		sizes = {min((one[n][2][0] for n in batched if n in one), default=0) for one in every}
		return sorted((size for size in sizes if 0 < size < rows), reverse=True)

	def _explain_ranges(self, candidates: list[int], extents: Extents, refusal: str | None) -> str:
		faults = []
		for index in candidates:
			profile = self._profiles[index]
			label = "the profile"
			if profile.name or len(self._profiles) > 1:
				label = f"profile {profile.name or index!r}"
			for name in _misfits(profile, extents):
				low, _, high = map(tuple, profile.ranges[name])
				has = "holds" if name in self._shape_inputs else "has shape"
				faults.append(f"Input {name!r} {has} {extents[name]}, but {label} covers {low} to {high}.")
		if refusal:
			faults.append(f"The batch cannot run in slices: {refusal}.")
		return " ".join([*faults, "Build with a wider profile: profiles=[wb.Profile(...)]."])


def _misfits(profile: Profile, extents: Extents) -> list[str]:
	return [
		name
		for name, (low, _, high) in profile.ranges.items()
		if len(extents[name]) != len(low)
		or not all(a <= size <= b for a, size, b in zip(low, extents[name], high, strict=True))
	]


def _fits(shape: Sequence[int], wanted: Sequence[int | str]) -> bool:
	return len(shape) == len(wanted) and all(
		isinstance(axis, str) or size == axis for size, axis in zip(shape, wanted, strict=True)
	)


def _check_value(spec: TensorSpec, value: Any) -> None:
	arrived, wanted = dtype_name(value.dtype), spec.dtype.name
	if arrived != wanted:
		convert = f".to(torch.{wanted})" if is_tensor(value) else f".astype('{wanted}')"
		raise DataError(
			f"Input {spec.name!r} is {arrived}, but the engine takes {wanted}. Convert it with `{convert}`."
		)
	shape = tuple(value.shape)
	if spec.shape is None or _fits(shape, spec.shape):
		return
	hint = ""
	if len(shape) == 4 and _fits((shape[0], shape[3], shape[1], shape[2]), spec.shape):
		move = "permute" if is_tensor(value) else "transpose"
		hint = f" It looks channels-last: pass `x.{move}(0, 3, 1, 2)`."
	elif _fits((1, *shape), spec.shape):
		hint = " It looks like one sample with no batch axis: pass `x[None]`."
	raise DataError(f"Input {spec.name!r} has shape {shape}, but the engine takes {spec.shape_text}.{hint}")
