"""Where in a tensor the errors lie, in the view that suits the tensor."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from workbench.data.distance import is_discrete
from workbench.errors import StudyError, did_you_mean
from workbench.results import kept
from workbench.results.analyses import LayerSample
from workbench.results.record import REFERENCE, Record

from . import planes
from .figure import Figure
from .style import counted, label_text, number, shorten
from .tiles import Dimension, Tile, tile_figure

_PICTURE_SIDE = 160
_OTHER_SIZE, _NOT_KEPT = "size<br>differs", "not<br>kept"


@dataclass
class Tensors:
	"""The kept samples of one tensor, and how to draw them."""

	title: str
	values: kept.KeptValues
	#: None for a layer's tensor.
	output: str | None = None
	is_logits: bool = False
	class_names: Sequence[str] = ()
	#: False where the samples of a batch share one array.
	batched: bool = True

	@property
	def positions(self) -> list[int]:
		"""What `sample=` can be: the first samples, then the worst of the rest."""
		return self.values.positions

	@cached_property
	def count(self) -> int:
		"""How many samples are kept from the first on, with none left out."""
		return sum(at == position for at, position in enumerate(self.positions))

	@cached_property
	def are_vectors(self) -> bool:
		"""Whether all samples fit one heatmap, a row each."""
		return all(map(planes.is_vector, self.values.reference.values()))

	@property
	def channels(self) -> int:
		samples = self.values.reference.values()
		return 1 if self.are_vectors else max(len(planes.channel_planes(one)) for one in samples)


def worst_output(record: Record, variants: Sequence[str], sample: int | None = None) -> str:
	"""The one that this sample is worst in; with none, the float one with the worst sample."""
	rows = [record.rows[name] for name in variants]
	if sample is None:
		found = [
			(output, max((one.errors[output] for one in row.worst), default=own["rel_error"]))
			for row in rows
			for output, own in row.scores.by_output.items()
			if "rel_error" in own
		]
	else:
		found = [one for row in rows for one in kept.sample_errors(record, row.name, sample).items()]
	first = next(iter(record.rows[REFERENCE].outputs))
	return max(found, key=lambda one: one[1], default=(first, 0))[0]


def output_tensors(record: Record, variants: Sequence[str], output: str | None, sample: int | None = None) -> Tensors:
	outputs, first = record.measured_row(REFERENCE).outputs, record.measured_row(variants[0])
	if output is None:
		output = worst_output(record, variants, sample)
	if output not in outputs:
		raise StudyError(
			f"The model has no output {output!r}.{did_you_mean(output, outputs)} It has: {', '.join(outputs)}."
		)
	return Tensors(
		f"Errors in output {output}",
		kept.output_values(record, variants, output),
		output,
		first.scores.kinds.get(output) == "logits",
		record.data.class_names,
		outputs[output].batched or max(outputs[output].counts, default=1) == 1,
	)


def layer_tensors(record: Record, variant: str, layer: LayerSample) -> Tensors:
	exact, values = (
		dict(enumerate(list(np.atleast_1d(array)) or [array])) for array in (layer.reference, layer.values)
	)
	return Tensors(
		f"Errors after {layer.node}",
		kept.KeptValues(exact, {variant: values}, _real_tokens(record, exact)),
	)


def _real_tokens(record: Record, samples: kept.ByPosition) -> kept.ByPosition:
	"""The inputs' mask, for each sample that has the shape (tokens, channels)."""
	masks = {at: record.data.mask.at(at) for at in samples} if record.data.mask else {}
	return {
		at: mask[:, None]
		for at, mask in masks.items()
		if mask is not None and samples[at].ndim == 2 and mask.shape == samples[at].shape[:1]
	}


def worst_position(tensors: Tensors) -> int:
	"""The kept sample that the variants get most wrong in this tensor."""
	return tensors.values.worst()[1]


def heatmaps(record: Record, tensors: Tensors, sample: int | None, channel: int | None, relative: bool) -> Figure:
	if sample is not None and sample not in tensors.positions:
		later = ", ".join(map(str, tensors.positions[tensors.count :]))
		raise StudyError(
			f"There is no sample {sample}: the study keeps this tensor for positions 0 to "
			f"{tensors.count - 1}{later and f', and for the worst of the rest: {later}'}."
		)
	position = worst_position(tensors) if sample is None else sample
	exact = tensors.values.reference[position]
	channels = 1 if tensors.are_vectors else len(planes.channel_planes(exact))
	if channel is not None and not 0 <= channel < channels:
		raise StudyError(f"There is no channel {channel}: the last is {channels - 1}.")
	about = _about(record, tensors, position, is_worst=sample is None)
	if sample is None and tensors.are_vectors:
		return _all_vectors(record, tensors, about, relative)
	if tensors.are_vectors:
		return _one_vector(record, tensors, position, about, relative)
	return _one_map(record, tensors, position, about, channel, relative)


def describe_sample(record: Record, position: int) -> str:
	"""Such as "sample 17 (Coat)", numbered as in the user's data."""
	data = record.data
	text = f"sample {data.indices[position] if position < len(data.indices) else position}"
	if name := label_text(data.labels, position, data.class_names):
		text += f" (label {name})" if name.lstrip("-")[:1].isdigit() else f" ({name})"
	return text


def input_picture(record: Record, position: int, side: int) -> np.ndarray | None:
	pictures = (planes.as_picture(one, side) for one in kept.sample_inputs(record, position).values())
	return next((picture for picture in pictures if picture is not None), None)


def _about(record: Record, tensors: Tensors, position: int, *, is_worst: bool) -> str:
	"""The sample, and the figure that it is ranked by."""
	values, total = tensors.values, len(record.data.indices)
	errors = {name: values.error(name, position) for name in values.variants if values.holds(name, position)}
	name = max(errors, key=errors.__getitem__)
	sample = describe_sample(record, position)
	if not tensors.batched:
		sample = f"the batch with {sample}"
	if not is_worst:
		start = f"For {sample}."
	elif values.has_worst or tensors.count >= total:
		start = f"The worst is {sample}."
	else:
		start = f"Of the first {counted(tensors.count, 'sample')}, the worst is {sample}."
	start += f" In {shorten(name, 40)}"
	if is_discrete(values.reference[position]):
		return f"{start}, {number(100 * errors[name])}% of it differs."
	return f"{start} its relative error is {number(errors[name])}."


def _reading(tiles: list[Tile], padding: np.ndarray) -> str:
	text = " Brighter is more wrong." + " Padding is blank." * bool(padding.any())
	if any(tile.missing == _NOT_KEPT for tile in tiles):
		text += " This far into the data, each variant keeps only its own worst samples."
	return text


def _input_tiles(record: Record, position: int) -> list[Tile]:
	picture = input_picture(record, position, _PICTURE_SIDE)
	return [] if picture is None else [Tile("input", "picture", picture)]


def _obstacle(values: kept.KeptValues, name: str, position: int) -> str:
	"""Why this variant's errors cannot be drawn, if they cannot."""
	if not values.holds(name, position):
		return _NOT_KEPT
	same = values.variants[name][position].shape == values.reference[position].shape
	return "" if same else _OTHER_SIZE


def _floor(values: kept.KeptValues, position: int, relative: bool) -> float | None:
	"""Of the whole sample, so that an error is the same whichever channel is drawn."""
	if not relative:
		return None
	return planes.relative_floor(values.reference[position], values.padding(position))


def _vector_tiles(values: kept.KeptValues, positions: Sequence[int], relative: bool) -> tuple[list[Tile], np.ndarray]:
	"""Each with a row for each position, and where they have padding."""
	reference = planes.stacked([planes.as_float(values.reference[at]) for at in positions])
	padding = planes.stacked([values.padding(at) for at in positions]) == 1
	tiles = [Tile("reference", "values", np.where(padding, np.nan, reference))]
	floors = [_floor(values, at, relative) for at in positions]
	for name, samples in values.variants.items():
		obstacles = [_obstacle(values, name, at) for at in positions]
		if all(obstacles):
			tiles.append(Tile(name, "errors", None, obstacles[0]))
			continue
		errors = np.full_like(reference, np.nan)
		for row, at, floor, obstacle in zip(errors, positions, floors, obstacles, strict=True):
			if not obstacle:
				found = planes.element_errors(samples[at], values.reference[at], floor)
				row[: found.size] = found.ravel()
		errors[padding] = np.nan
		tiles.append(Tile(name, "errors", errors))
	return tiles, padding


def _elements(tensors: Tensors) -> Dimension:
	return Dimension("class", tensors.class_names) if tensors.is_logits else Dimension("element")


def _all_vectors(record: Record, tensors: Tensors, about: str, relative: bool) -> Figure:
	positions, exact, indices = tensors.positions, tensors.values.reference, record.data.indices
	rows = f"each of {counted(len(positions), 'sample')}"
	if not tensors.batched:
		positions = [at for at in positions if exact[at] is not exact.get(at - 1)]
		rows = "each batch, by its first sample"
	elif len(positions) > tensors.count:
		rows = f"each of the first {counted(tensors.count, 'sample')}, then for the worst of the rest"
	tiles, padding = _vector_tiles(tensors.values, positions, relative)
	for tile in tiles[1:]:
		tile.keys = [] if tensors.output is None else [tile.heading, tensors.output]
	numbers = [int(indices[at]) if at < len(indices) else at for at in positions]
	down = Dimension("sample", numbers=numbers, keys=positions)
	subtitle = f"{about} A row for {rows}.{_reading(tiles, padding)}"
	return tile_figure(tensors.title, subtitle, tiles, down, _elements(tensors), relative=relative)


def _one_vector(record: Record, tensors: Tensors, position: int, about: str, relative: bool) -> Figure:
	tiles, padding = _vector_tiles(tensors.values, [position], relative)
	for tile in tiles:
		tile.plane = None if tile.plane is None else tile.plane.T
	subtitle = about + _reading(tiles, padding)
	tiles += _input_tiles(record, position)
	return tile_figure(tensors.title, subtitle, tiles, _elements(tensors), Dimension(""), relative=relative)


def _one_map(
	record: Record, tensors: Tensors, position: int, about: str, channel: int | None, relative: bool
) -> Figure:
	values = tensors.values
	exact, floor = values.reference[position], _floor(values, position, relative)
	chosen = slice(None) if channel is None else slice(channel, channel + 1)
	reference = planes.as_float(planes.channel_planes(exact)[chosen])
	padding = planes.channel_planes(values.padding(position))[chosen] == 1
	tiles = _input_tiles(record, position)
	picture = planes.as_picture(exact, _PICTURE_SIDE) if len(reference) == 3 else None
	if picture is None:
		plane, channels = planes.over_channels(np.where(padding, np.nan, reference))
		tiles.append(Tile("reference", "values", plane, channels=channels))
	else:
		tiles.append(Tile("reference", "picture", picture))
	for name, samples in values.variants.items():
		if obstacle := _obstacle(values, name, position):
			tiles.append(Tile(name, "errors", None, obstacle))
			continue
		got = planes.channel_planes(samples[position])[chosen]
		errors = planes.element_errors(got, reference, floor)
		errors[padding] = np.nan
		plane, channels = planes.over_channels(errors)
		tiles.append(Tile(name, "errors", plane, channels=channels))
	if channel is not None:
		about += f" This is channel {channel}."
	elif len(reference) > 1:
		about += f" Each place shows the largest of {len(reference)} channels."
	is_sequence = exact.ndim == 2
	titles = ("token", "class" if tensors.is_logits else "channel") if is_sequence else ("row", "column")
	rows, columns = reference.shape[1:]
	square = not is_sequence and 0.25 <= rows / columns <= 4
	down, across = map(Dimension, titles)
	subtitle = about + _reading(tiles, padding)
	return tile_figure(tensors.title, subtitle, tiles, down, across, relative=relative, square=square)
