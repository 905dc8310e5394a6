"""Where activations are quantized, so that back ends can fuse the pairs into their kernels."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from .schemes import STATIC
from .survey import Role, Survey
from .target import Target

#: An activation's name and the axis of its channels; None where they need not be told apart.
Site = tuple[str, int | None]

#: Quantizing before these gives the same values as quantizing after them, at the same scale.
_COMMUTING = ("Clip", "MaxPool", "Relu")


@dataclass(frozen=True)
class Pair:
	"""How an activation is quantized and widened again, with the scale of `site`."""

	site: Site
	format: str
	within: str  # the float type on either side of it
	#: The layer whose factors multiply it first. Those that share them name the same one.
	smoothed_for: str | None = None


@dataclass
class Placement:
	#: For each node, the activations that it reads through a pair.
	inputs: dict[str, dict[str, Pair]] = field(default_factory=dict)
	#: The nodes whose result goes through a pair before anything reads it.
	outputs: dict[str, Pair] = field(default_factory=dict)
	#: Quantized convolutions and what a kernel does before it writes. No cast may part them.
	fused: set[str] = field(default_factory=set)


def place(
	survey: Survey,
	formats: dict[str, str],
	rest: str,
	reads: dict[str, Pair],
	target: Target,
	skips: bool,
) -> Placement:
	"""To what the layers read, add the skip of each residual sum, and what INT8 must write."""
	placement = Placement({name: {pair.site[0]: pair} for name, pair in reads.items()})
	layers = {n: layer for n, layer in survey.layers.items() if formats.get(n) in STATIC}
	for name, (convolution, skip) in _residual_sums(survey).items() if skips else ():
		if convolution in layers and formats.get(name) == rest and _is_low(survey, formats, skip):
			placement.inputs[name] = {skip: Pair(_site_of(survey, skip), formats[convolution], "fp32")}
	for name, layer in layers.items():
		if layer.is_convolution and rest != "fp32":
			placement.fused.update(_epilogue(survey, formats, rest, placement, name))
	if target.integer_kernels:
		for name, layer in layers.items():
			if layer.op_type != "Conv" or formats[name] != "int8":
				continue
			site = _site_after(survey, name)
			# Rounding here would undo keeping or smoothing the layer that reads the result.
			readers = survey.layers.keys() & survey.readers.get(site[0], ())
			if not any(reader not in layers or reads[reader].smoothed_for for reader in readers):
				placement.outputs[name] = Pair(site, "int8", rest)
	return placement


def possible_sites(survey: Survey) -> list[Site]:
	"""Every site that `place` may choose, whatever the formats."""
	if survey.file_quantized:
		return []
	sites: list[Site] = [layer.site for layer in survey.layers.values()]
	sites += [_site_of(survey, skip) for _, skip in _residual_sums(survey).values()]
	sites += [_site_after(survey, n) for n, x in survey.layers.items() if x.op_type == "Conv"]
	return list(dict.fromkeys(sites))


def _epilogue(survey: Survey, formats: dict[str, str], rest: str, placement: Placement, name: str) -> Iterator[str]:
	"""A convolution, and the normalisation, residual sum and activation that alone follow it."""
	yield name
	while len(readers := survey.readers.get(survey.nodes[name].output, [])) == 1:
		name, facts = readers[0], survey.nodes[readers[0]]
		joins = facts.op_type in (*_COMMUTING, "BatchNormalization") or name in placement.inputs
		if not joins or facts.nested or formats.get(name) != rest:
			return
		yield name


def _residual_sums(survey: Survey) -> dict[str, tuple[str, str]]:
	"""Find each `convolution + skip`, as {sum: (convolution, skip)}.

	TensorRT folds such a sum into the convolution if the skip is quantized and the other is not.
	"""
	found = {}
	for name, facts in survey.nodes.items():
		if facts.op_type not in ("Add", "Sum") or facts.role is not Role.COMPUTES or facts.nested:
			continue
		if len(facts.sources) != 2:
			continue
		for branch, skip in (facts.sources, facts.sources[::-1]):
			convolution = _convolution_behind(survey, branch.node)
			if convolution and survey.readers[branch.value] == [name]:
				found[name] = convolution, skip.value
				break
	return found


def _convolution_behind(survey: Survey, name: str | None) -> str | None:
	if name is not None and survey.nodes[name].op_type == "BatchNormalization":
		name = next((source.node for source in survey.nodes[name].sources), None)
	return name if name in survey.layers and survey.layers[name].op_type == "Conv" else None


def _is_low(survey: Survey, formats: dict[str, str], value: str) -> bool:
	"""Whether a quantized convolution reads or writes this value, so that it is 8-bit anyway."""
	readers = survey.readers[value]
	sources = (source for name in readers for source in survey.nodes[name].sources)
	maker = next(source.node for source in sources if source.value == value)
	neighbours = (*readers, _convolution_behind(survey, maker))
	return any(formats.get(name or "") in STATIC for name in neighbours)


def _site_of(survey: Survey, value: str) -> Site:
	readers = (survey.layers.get(name) for name in survey.readers.get(value, ()))
	return next((layer.site for layer in readers if layer and layer.data == value), (value, None))


def _site_after(survey: Survey, name: str) -> Site:
	"""The site whose scale suits a node's result: past any activation that only clips it."""
	value = survey.nodes[name].output
	while value not in survey.outputs and len(readers := survey.readers.get(value, [])) == 1:
		reader = survey.nodes[readers[0]]
		if reader.op_type not in _COMMUTING or reader.nested or len(reader.sources) != 1:
			break
		value = reader.output
	return value, _site_of(survey, value)[1] or 1  # where a convolution has its channels
