"""What one sample is, for a given model."""

import re
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from workbench.models import Model, TensorSpec, uses

_BATCH_NAME = re.compile(r"(?!.*[*+]).*batch.*|bs|b", re.IGNORECASE)


@dataclass(frozen=True)
class Layout:
    inputs: tuple[TensorSpec, ...]
    #: The inputs whose first axis counts samples. The others are shared by a whole batch.
    #: With none, a whole feed is one sample.
    batched: tuple[str, ...]
    shape_tensors: frozenset[str]

    @property
    def fixed_batch(self) -> int | None:
        for spec in self.inputs:
            if spec.name in self.batched and spec.shape and isinstance(spec.shape[0], int):
                return spec.shape[0]
        return None

    @property
    def mask(self) -> str | None:
        """The input that marks the padding in the tokens that the outputs follow."""
        decoder = [spec for spec in self.inputs if spec.name.startswith("decoder_")]
        for spec in decoder or self.inputs:
            if spec.name in self.batched and is_mask(spec.name) and len(spec.shape or ()) == 2:
                return spec.name
        return None


_known: WeakKeyDictionary[Model, Layout] = WeakKeyDictionary()


def layout_of(model: Model) -> Layout:
    if model not in _known:
        _known[model] = _find_layout(model)
    return _known[model]


def shape_inputs(model: Model) -> set[str]:
    """The integer inputs whose values set a shape, and which take values in a profile."""
    return set(layout_of(model).shape_tensors)


def batch_inputs(model: Model) -> tuple[str, ...]:
    """The inputs whose first axis counts samples; none if the model has no batch axis."""
    return layout_of(model).batched


def is_mask(name: str) -> bool:
    return "mask" in name.lower()


def marks_padding(name: str) -> bool:
    """As in PyTorch's `key_padding_mask`, true means padding. In other masks it means a token."""
    return "pad" in name.lower()


def _find_layout(model: Model) -> Layout:
    values = dict(zip(model.inputs, model.graph().graph.inputs, strict=True))
    shaping = {spec: found for spec, value in values.items() if (found := uses.shape_uses(value))}
    shape_tensors = frozenset(spec.name for spec in shaping if spec.dtype.kind == "i")
    # A shape given as values was written for the whole feed, which therefore cannot be cut up.
    whole = any(node.op_type != "TopK" for found in shaping.values() for node, _ in found)
    candidates = {
        spec.name: spec.shape
        for spec, value in values.items()
        if spec.shape and spec not in shaping and not uses.is_weight(value)
    }
    return Layout(model.inputs, () if whole else _batched(model, candidates), shape_tensors)


def _batched(model: Model, shapes: dict[str, tuple[int | str, ...]]) -> tuple[str, ...]:
    leads = [s[0] for s in shapes.values() if len(s) > 1 or _BATCH_NAME.fullmatch(str(s[0]))]
    if not leads or any(spec.shape is None for spec in model.inputs):
        return ()
    lead = next((size for size in leads if isinstance(size, str)), leads[0])
    later = [size for spec in model.inputs for size in (spec.shape or ())[1:]]
    named_elsewhere = any(_BATCH_NAME.fullmatch(str(size)) for size in later)
    if lead == 0 or (named_elsewhere and not _BATCH_NAME.fullmatch(str(lead))):
        return ()
    if lead != 1 and not any(_may_carry(spec, lead) for spec in model.outputs):
        return ()
    if isinstance(lead, int):
        return tuple(name for name, shape in shapes.items() if shape[0] == lead)
    if lead in later:
        return ()
    return tuple(
        name
        for name, shape in shapes.items()
        if isinstance(shape[0], str) and shape[0] not in later
    )


def _may_carry(output: TensorSpec, batch: int | str) -> bool:
    if output.shape is None:
        return True
    return bool(output.shape) and (isinstance(output.shape[0], str) or output.shape[0] == batch)
