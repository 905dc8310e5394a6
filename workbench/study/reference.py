"""A Python callable as the reference. It runs here: a TensorFlow model cannot go to a worker."""

import sys
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from workbench.data import Batch, BySample
from workbench.errors import StudyError
from workbench.evaluation.evaluation import Evaluation
from workbench.models import Arrays, Model
from workbench.progress import Progress
from workbench.results.record import Row

from .tasks import score_reference


def measure_callable(evaluation: Evaluation, function: Callable[..., Any], progress: Progress) -> Row:
	evaluation.set_reference(partial(_outputs, evaluation.model, function), progress)
	row = score_reference(evaluation)
	row.backend, row.device, row.effective = "python", "unknown", "unknown"
	name = getattr(function, "__name__", type(function).__name__)
	row.notes = [f"The reference is the callable '{name}'. It is not timed."]
	return row


def _outputs(model: Model, function: Callable[..., Any], batch: Batch) -> BySample:
	return batch.read(call_reference(model, function, batch.feeds))


def call_reference(model: Model, function: Callable[..., Any], feeds: Arrays) -> Arrays:
	inputs = [np.array(feeds[spec.name]) for spec in model.inputs]
	try:
		result = _call(function, inputs)
	except Exception as error:
		raise StudyError(
			f"The reference callable raised {type(error).__name__}: {error}. It is called "
			"with one NumPy array for each of the model's inputs, in order."
		) from error
	return _by_name(result, [spec.name for spec in model.outputs])


def _call(function: Callable[..., Any], inputs: list[np.ndarray]) -> Any:
	torch = sys.modules.get("torch")
	if torch is None or not isinstance(function, torch.nn.Module):
		return function(*inputs)
	device = next(function.parameters(), torch.empty(0)).device
	modes = {module: module.training for module in function.modules()}
	try:
		for module in modes:
			module.training = False
		with torch.no_grad():
			return function(*(torch.from_numpy(array).to(device) for array in inputs))
	finally:
		for module, training in modes.items():
			module.training = training


def _by_name(result: Any, names: list[str]) -> Arrays:
	if isinstance(result, Mapping):
		if not set(names) <= set(result) and not len(names) == len(result) == 1:
			raise StudyError(
				f"The reference callable returned {list(result)}, but the model's outputs are "
				f"{names}. Return those names, or a tuple in that order."
			)
		result = [result[name] for name in names] if len(result) > 1 else list(result.values())
	values = list(result) if isinstance(result, list | tuple) else [result]
	values = [value for value in values if value is not None]
	if len(values) != len(names):
		raise StudyError(
			f"The reference callable returned {len(values)} values, but the model has "
			f"{len(names)} outputs: {', '.join(names)}."
		)
	return {
		name: np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)
		for name, value in zip(names, values, strict=True)
	}
