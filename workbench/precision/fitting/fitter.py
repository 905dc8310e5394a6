"""Fit a plan's weights an input at a time, in bounded memory and through the disk cache.

Each layer sees the inputs that the exact model gives it, so one fit serves every keep list.
"""

import io
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from workbench import cache
from workbench.data import Samples
from workbench.errors import VariantError
from workbench.files import Scratch
from workbench.models import release_memory
from workbench.precision.constants import readers_by_name
from workbench.precision.placement import Site
from workbench.precision.plan import Plan
from workbench.precision.rounding import Fit, Rounding
from workbench.precision.schemes.scheme import Scales
from workbench.precision.watching import OpenGraph, Watch
from workbench.progress import Progress

from .awq import choose_factors
from .gptq import Compensation
from .matrix import Matrix, moments_after

_KIND = "fits"
#: One pass over the samples gathers this much of second moments, or half the model's size.
_MOMENT_BYTES = 2**28


class _Group(NamedTuple):
	"""The layers that read one input, and so share its moments and its factors."""

	site: Site
	roundings: dict[str, Rounding]
	#: Each layer's `Plan.rounding_key`.
	keys: list[tuple[object, ...]]
	key: str

	@property
	def width(self) -> int:
		return next(iter(self.roundings.values())).layer.inputs


def fit_weights(plan: Plan, samples: Samples, open_graph: OpenGraph, progress: Progress) -> None:
	"""Leave in the plan's calibration a `Fit` for each of its layers that lacks one."""
	groups, files = list(_groups(plan, samples)), Scratch()
	stage, missing = f"fitting weights by {str(plan.recipe.weights).upper()}", []
	for group in groups:
		if stored := cache.read(_KIND, group.key):
			_keep(plan, group, stored, files)
		else:
			missing.append(group)
	readers, done = readers_by_name(plan.model.graph().graph), 0.0
	for part in _passes(missing, max(_MOMENT_BYTES, plan.model.size_bytes // 2)):
		moments: dict[Site, np.ndarray] = {}
		for share in _gather(moments, plan, part, samples, open_graph):
			progress(stage, (done + share * len(part) / 2) / len(missing))
		release_memory()
		for at, group in enumerate(part):
			progress(stage, (done + (len(part) + at) / 2) / len(missing))
			matrices = {node: _matrix(one, readers[one.layer.weight]()) for node, one in group.roundings.items()}
			packed = _fit(matrices, moments[group.site], str(plan.recipe.weights))
			cache.write(_KIND, group.key, packed)
			_keep(plan, group, packed, files)
		done += len(part)


def _groups(plan: Plan, samples: Samples) -> Iterator[_Group]:
	assert plan.calibration is not None
	layers = plan.survey.layers
	unfitted = (n for n in plan.fitted_layers if plan.rounding_key(n) not in plan.calibration.fits)
	for site, name in dict.fromkeys((layers[node].site, plan.formats[node]) for node in unfitted):
		# Kept layers are fitted too, or keeping one would change its siblings' factors.
		together = plan.with_formats({n: name for n, x in layers.items() if x.site == site})
		nodes = [n for n in together.fitted_layers if layers[n].site == site]
		roundings = {node: together.plain_rounding(node) for node in nodes}
		keys = list(map(together.rounding_key, nodes))
		key = cache.key(plan.model.fingerprint, samples.fingerprint, keys)
		yield _Group(site, roundings, keys, key)


def _passes(groups: list[_Group], room: int) -> Iterator[list[_Group]]:
	part: list[_Group] = []
	for group in groups:
		if part and 4 * sum(one.width**2 for one in (*part, group)) > room:
			yield part
			part = []
		part.append(group)
	if part:
		yield part


def _gather(
	moments: dict[Site, np.ndarray],
	plan: Plan,
	groups: list[_Group],
	samples: Samples,
	open_graph: OpenGraph,
) -> Iterator[float]:
	"""Add up the products of each input's channels, and yield the share of samples done."""
	moments |= {group.site: np.zeros((group.width,) * 2, np.float32) for group in groups}
	watch, done = Watch(plan.model.graph(), [name for name, _ in moments], samples, open_graph), 0
	for batch, tensors in watch:
		for site, total in moments.items():
			rows = watch.by_channel(batch, tensors, site).swapaxes(1, 2).reshape(-1, len(total))
			rows = np.nan_to_num(rows, posinf=0, neginf=0)
			total += rows.T @ rows
		done += batch.count
		yield done / len(samples)


def _matrix(rounding: Rounding, weight: np.ndarray) -> Matrix:
	if not np.isfinite(weight).all():
		raise VariantError(
			f"The weight {rounding.layer.weight!r} holds NaN or infinity, so nothing can be fitted "
			"to it. Use weights='round'."
		)
	by_row = weight.T if rounding.layer.output_axis else weight
	return Matrix(rounding, np.ascontiguousarray(by_row, np.float32))


def _fit(matrices: dict[str, Matrix], moments: np.ndarray, method: str) -> bytes:
	moments = moments / (np.diag(moments).max() or 1)
	factors = next(iter(matrices.values())).rounding.factors
	if method == "awq":
		factors = choose_factors(list(matrices.values()), moments)
	moments = moments_after(factors, moments)
	compensation = Compensation(moments) if method == "gptq" else None
	arrays: dict[str, Any] = {} if factors is None else {"factors": factors}
	for at, matrix in enumerate(one.divided(factors) for one in matrices.values()):
		scales = matrix.best_scales(moments)
		steps = matrix.in_own_layout(scales.steps) if matrix.rounding.block else scales.steps[:, 0]
		arrays |= {f"steps{at}": steps, f"overall{at}": scales.overall}
		if compensation:
			codes = compensation.codes(matrix, scales).view(np.uint8)
			arrays[f"codes{at}"] = matrix.in_own_layout(codes)
	np.savez(buffer := io.BytesIO(), **arrays)
	return buffer.getvalue()


def _keep(plan: Plan, group: _Group, packed: bytes, files: Scratch) -> None:
	"""Codes are as many as the weights, so they wait on disk."""
	assert plan.calibration is not None
	arrays = np.load(io.BytesIO(packed))
	(files.path / group.key).write_bytes(packed)
	for at, key in enumerate(group.keys):
		scales = Scales(arrays[f"steps{at}"], float(arrays[f"overall{at}"]))
		read = partial(_read, files, group.key, f"codes{at}") if f"codes{at}" in arrays else None
		plan.calibration.fits[key] = Fit(scales, arrays.get("factors"), read)


def _read(files: Scratch, file: str, name: str) -> np.ndarray:
	with np.load(files.path / file) as arrays:
		return arrays[name]
