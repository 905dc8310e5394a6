"""Where in a tensor the errors lie, in the view that suits the tensor."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from workbench.errors import StudyError, did_you_mean
from workbench.plots import planes
from workbench.plots.figure import Figure
from workbench.plots.style import counted, label_text, plain, shorten
from workbench.plots.tiles import Dimension, Tile, tile_figure
from workbench.results.analyses import LayerSample
from workbench.results.record import REFERENCE, Record

_PICTURE_SIDE = 160


@dataclass
class Tensors:
    """The kept samples of one tensor, exact and as each variant computes it."""

    title: str
    reference: list[np.ndarray]
    variants: dict[str, list[np.ndarray]]
    is_logits: bool = False
    class_names: Sequence[str] = ()
    #: For each sample, True at each value that is not padding. Left out, none is padding.
    real: list[np.ndarray] = field(default_factory=list)

    @property
    def count(self) -> int:
        return min(map(len, [self.reference, *self.variants.values()]))

    def padding(self, sample: int) -> np.ndarray:
        real = self.real[sample] if sample < len(self.real) else True
        return ~np.broadcast_to(real, self.reference[sample].shape)

    @property
    def are_vectors(self) -> bool:
        """Whether all samples fit one heatmap, a row each."""
        return all(map(planes.is_vector, self.reference))

    @property
    def channels(self) -> int:
        return 1 if self.are_vectors else len(planes.channel_planes(self.reference[0]))


def worst_output(record: Record, variants: Sequence[str]) -> str:
    def error(output: str) -> float:
        figures = (record.rows[name].scores.by_output.get(output, {}) for name in variants)
        return max(found.get("rel_error", 0) for found in figures)

    return max(record.rows[REFERENCE].outputs, key=error)


def output_tensors(record: Record, variants: Sequence[str], output: str | None) -> Tensors:
    reference = record.measured_row(REFERENCE)
    rows = [record.measured_row(name) for name in variants]
    if output is None:
        output = worst_output(record, variants)
    if output not in reference.outputs:
        raise StudyError(
            f"The model has no output {output!r}.{did_you_mean(output, reference.outputs)} "
            f"It has: {', '.join(reference.outputs)}."
        )
    kept = reference.outputs[output]
    return Tensors(
        f"Errors in output {plain(shorten(output, 50))}",
        kept.samples(),
        {row.name: row.outputs[output].samples() for row in rows},
        rows[0].scores.kinds.get(output) == "logits",
        record.data.class_names,
        kept.real_samples(),
    )


def layer_tensors(record: Record, variant: str, layer: LayerSample) -> Tensors:
    exact = list(np.atleast_1d(layer.reference)) or [layer.reference]
    return Tensors(
        f"Errors after {plain(shorten(layer.node, 60))}",
        exact,
        {variant: list(np.atleast_1d(layer.values)) or [layer.values]},
        real=_real_tokens(record, exact),
    )


def _real_tokens(record: Record, samples: list[np.ndarray]) -> list[np.ndarray]:
    """The inputs' mask, for each sample that has the shape (tokens, channels)."""
    masks = record.data.mask.samples() if record.data.mask else []
    return [
        mask[:, None] if sample.ndim == 2 and mask.shape == sample.shape[:1] else np.array(True)
        for mask, sample in zip(masks, samples, strict=False)
    ]


def worst_position(record: Record, tensors: Tensors) -> int:
    """The kept sample that the variants get most wrong."""
    errors = [record.rows[name].scores.sample_errors[: tensors.count] for name in tensors.variants]
    return int(np.max(errors, 0).argmax()) if errors[0].size else 0


def heatmaps(
    record: Record, tensors: Tensors, sample: int | None, channel: int | None, relative: bool
) -> Figure:
    if sample is not None and not 0 <= sample < tensors.count:
        raise StudyError(
            f"There is no sample {sample}: the study keeps this tensor for positions 0 to "
            f"{tensors.count - 1}."
        )
    if channel is not None and not 0 <= channel < tensors.channels:
        raise StudyError(f"There is no channel {channel}: the last is {tensors.channels - 1}.")
    if tensors.are_vectors:
        return _by_sample(record, tensors, sample, relative)
    if sample is None:
        sample = worst_position(record, tensors)
    return _by_position(record, tensors, sample, channel, relative)


def describe_sample(record: Record, position: int) -> str:
    """Such as "sample 17 (Coat)", numbered as in the user's data."""
    data = record.data
    text = f"sample {data.indices[position] if position < len(data.indices) else position}"
    if name := label_text(data.labels, position, data.class_names):
        text += f" (label {name})" if name.lstrip("-")[:1].isdigit() else f" ({name})"
    return text


def input_picture(record: Record, position: int, side: int) -> np.ndarray | None:
    for tensor in record.data.inputs.values():
        if position < len(tensor):
            picture = planes.as_picture(tensor.samples()[position], side)
            if picture is not None:
                return picture
    return None


def _input_tiles(record: Record, position: int) -> list[Tile]:
    picture = input_picture(record, position, _PICTURE_SIDE)
    return [] if picture is None else [Tile("input", "picture", picture)]


def _errors(values: np.ndarray, reference: np.ndarray, relative: bool) -> np.ndarray:
    if values.shape != reference.shape:
        return np.empty(0)
    return planes.element_errors(values, reference, relative)


def _by_sample(record: Record, tensors: Tensors, sample: int | None, relative: bool) -> Figure:
    positions = range(tensors.count) if sample is None else [sample]
    reference = [planes.as_float(tensors.reference[at]) for at in positions]
    padding = planes.stacked([tensors.padding(at) for at in positions]) == 1
    blank = " Padding is blank." * bool(padding.any())
    tiles = [Tile("reference", "values", np.where(padding, np.nan, planes.stacked(reference)))]
    for name, samples in tensors.variants.items():
        pairs = [(samples[at], tensors.reference[at]) for at in positions]
        if all(values.shape != exact.shape for values, exact in pairs):
            tiles.append(Tile(name, "errors", None, "size<br>differs"))
        else:
            errors = planes.stacked([_errors(*pair, relative) for pair in pairs])
            errors[padding[:, : errors.shape[1]]] = np.nan
            tiles.append(Tile(name, "errors", errors))
    noun = "class" if tensors.is_logits else "element"
    elements = Dimension(noun, tensors.class_names if tensors.is_logits else [])
    if sample is None:
        numbers = [str(index) for index in record.data.indices[: tensors.count]]
        subtitle = f"A row for each of {counted(tensors.count, 'sample')}. Brighter is more wrong."
        down = Dimension("sample", numbers)
        return tile_figure(
            tensors.title, subtitle + blank, tiles, down, elements, relative=relative
        )
    for tile in tiles:
        tile.plane = None if tile.plane is None else tile.plane.T
    subtitle = f"For {plain(describe_sample(record, sample))}. Brighter is more wrong.{blank}"
    tiles += _input_tiles(record, sample)
    return tile_figure(
        tensors.title, subtitle, tiles, elements, Dimension("", [""]), relative=relative
    )


def _by_position(
    record: Record, tensors: Tensors, sample: int, channel: int | None, relative: bool
) -> Figure:
    exact = tensors.reference[sample]
    chosen = slice(None) if channel is None else slice(channel, channel + 1)
    reference = planes.as_float(planes.channel_planes(exact)[chosen])
    is_sequence = exact.ndim == 2
    padding = planes.channel_planes(tensors.padding(sample))[chosen] == 1
    tiles = _input_tiles(record, sample)
    picture = planes.as_picture(exact, _PICTURE_SIDE) if len(reference) == 3 else None
    if picture is None:
        shown = np.fmax.reduce(np.where(padding, np.nan, reference))
        tiles.append(Tile("reference", "values", shown))
    else:
        tiles.append(Tile("reference", "picture", picture))
    for name, samples in tensors.variants.items():
        if samples[sample].shape != exact.shape:
            tiles.append(Tile(name, "errors", None, "size<br>differs"))
            continue
        values = planes.channel_planes(samples[sample])[chosen]
        errors = planes.element_errors(values, reference, relative)
        errors[padding] = np.nan
        tiles.append(Tile(name, "errors", np.fmax.reduce(errors)))
    subtitle = f"For {plain(describe_sample(record, sample))}"
    if channel is not None:
        subtitle += f", channel {channel}"
    elif len(reference) > 1:
        subtitle += f", the worst of {len(reference)} channels"
    subtitle += ". Brighter is more wrong." + (" Padding is blank." if padding.any() else "")
    titles = (
        ("token", "class" if tensors.is_logits else "channel") if is_sequence else ("row", "column")
    )
    rows, columns = reference.shape[1:]
    square = not is_sequence and 0.25 <= rows / columns <= 4
    down, across = map(Dimension, titles)
    return tile_figure(
        tensors.title, subtitle, tiles, down, across, relative=relative, square=square
    )
