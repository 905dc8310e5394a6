"""A layout in words, as `layout=` takes it and `study.layout()` shows it."""

import re
from collections.abc import Mapping
from dataclasses import replace

from workbench.errors import DataError, did_you_mean
from workbench.models import Model, TensorSpec

from . import layout as roles
from .layout import TensorLayout

_BATCH = ("batch", "sample", "n")
_SEQUENCE = ("time", "sequence", "seq", "token", "frame", "step", "t")
_OTHER = (
	*("feature", "channel", "class", "classes", "height", "width", "depth", "head", "layer"),
	*("direction", "hidden", "vocabulary", "box", "boxes", "query", "queries", "other", "_"),
)
#: The words that name no axis, and the role and sense that each gives an input.
_ROLES = {
	"mask": (roles.MASK, roles.REAL),
	"padding": (roles.MASK, roles.PADDING),
	"additive": (roles.MASK, roles.ADDITIVE),
	"lengths": (roles.MASK, roles.LENGTHS),
	"state": (roles.STATE, ""),
	"shared": (roles.SHARED, ""),
	"data": (roles.DATA, ""),
}
_EVIDENCE = "Given by layout=."


def parse_layout(model: Model, given: Mapping[str, str] | None) -> list[TensorLayout]:
	"""The tensors that `layout=` describes. An input's role is "" where it is left open."""
	if given is None:
		return []
	if not isinstance(given, Mapping) or not all(isinstance(v, str) for v in given.values()):
		raise DataError("layout= takes words by tensor name: {'src': 'time batch feature'}.")
	specs = {spec.name: spec for spec in (*model.outputs, *model.inputs)}
	for name in given.keys() - specs.keys():
		raise DataError(
			f"layout= names {name!r}, which is no input or output."
			f"{did_you_mean(str(name), specs)} The model has {', '.join(specs)}."
		)
	return [_parse(specs[name], text, specs[name] in model.inputs) for name, text in given.items()]


def named_axes(given: object) -> dict[str, dict[int, str]]:
	"""For an export: the batch and time axes of each tensor whose batch axis is not its first."""
	found = {}
	for name, text in given.items() if isinstance(given, Mapping) else ():
		axes = [word for word in _words(str(text)) if word not in _ROLES]
		if set(axes[1:]) & set(_BATCH):
			found[name] = {
				axis: "batch" if word in _BATCH else "time"
				for axis, word in enumerate(axes)
				if word in _BATCH + _SEQUENCE
			}
	return found


def axis_words(tensor: TensorLayout, rank: int) -> str:
	words = ["time" if axis in tensor.sequence_axes else "feature" for axis in range(rank)]
	if tensor.batch_axis is not None and words:
		words[tensor.batch_axis] = "batch×time" if tensor.folded else "batch"
	return " ".join(words)


def _words(text: str) -> list[str]:
	known = (*_BATCH, *_SEQUENCE, *_OTHER, *_ROLES)
	typed = re.findall(r"\w+", text.lower())
	return [word[:-1] if word not in known and word[:-1] in known else word for word in typed]


def _parse(spec: TensorSpec, text: str, is_input: bool) -> TensorLayout:
	words, known = _words(text), (*_BATCH, *_SEQUENCE, *_OTHER, *_ROLES)
	for word in words:
		if word not in known:
			raise DataError(
				f"layout= has the word {word!r} for {spec.name!r}.{did_you_mean(word, known)} An "
				f"axis is batch, time or feature. An input may also be {', '.join(_ROLES)}."
			)
	said = [word for word in words if word in _ROLES]
	axes = [word for word in words if word not in _ROLES]
	role, sense = _ROLES[said[-1]] if said else ("", "")
	if said and not is_input:
		raise DataError(f"{spec.name!r} is an output, so layout= takes only its axes.")
	if not axes and role in (roles.MASK, roles.DATA, roles.STATE) and spec.shape:
		axes = ["batch", *["time" if role == roles.MASK else "feature"] * (len(spec.shape) - 1)]
	if spec.shape is not None and len(axes) != len(spec.shape) and (axes or not said):
		raise DataError(f"layout= names {len(axes)} axes for {spec.name!r}, whose shape is {spec.shape_text}.")
	batch = [axis for axis, word in enumerate(axes) if word in _BATCH]
	sequence = tuple(axis for axis, word in enumerate(axes) if word in _SEQUENCE)
	if len(batch) > (role != roles.SHARED):
		raise DataError(f"layout= gives {spec.name!r} a batch axis too many.")
	if batch and spec.shape is None:
		raise DataError(f"{spec.name!r} has no declared shape, so it cannot be cut into samples.")
	if role == roles.MASK and (not batch or len(axes) != (1 if sense == roles.LENGTHS else 2)):
		raise DataError(
			f"{spec.name!r} has shape {spec.shape_text}. A padding mask has a batch axis and a "
			"time axis, and lengths have only a batch axis."
		)
	found = TensorLayout(spec.name, role if is_input else roles.OUTPUT, next(iter(batch), None))
	return replace(found, sequence_axes=sequence, sense=sense, given=True, evidence=_EVIDENCE)
