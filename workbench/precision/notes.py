"""A plan in words: what it really does, and where that departs from what was asked."""

from collections import Counter
from collections.abc import Collection, Mapping

from workbench.names import some_of

from .constants import clamp_limit
from .formats import FORMATS, HALVES
from .operators import QUANTIZED
from .placement import Placement
from .recipe import Recipe
from .schemes import CALIBRATED, DYNAMIC, INT8_WEIGHTS, SCHEMES
from .survey import Peak, Role, Survey

_CONTROL_FLOW = ("If", "Loop", "Scan")


def summarise(survey: Survey, recipe: Recipe, formats: dict[str, str], rest: str) -> str:
	if survey.wide and all(facts.op_type == "Cast" for facts in survey.nodes.values()):
		return "float64 as in the file"
	counts = Counter(formats.values())
	floats = [name for name, _ in counts.most_common() if not FORMATS[name].quantized]
	if survey.file_quantized:
		stored = " and ".join(survey.file_quantized)
		low = [name for name in floats if name in HALVES]
		return f"{stored} as in the file, rest {low[0] if low else 'fp32'}"
	if quantized := [name for name in counts if FORMATS[name].quantized]:
		shares = (f"{name} ({counts[name]} of {len(survey.layers)} layers)" for name in quantized)
		return f"{', '.join(shares)}, rest {rest}"
	low = [name for name in floats if name in HALVES]
	if not low:
		text = "tf32" if "tf32" in counts else "fp32"
	elif len(floats) == 1:
		text = low[0]
	else:
		text = ", ".join(f"{name} ({counts[name]} of {len(formats)} nodes)" for name in low)
	if low and all(survey.nodes[node].native == name for node, name in formats.items()):
		text += " as in the file"
	return f"{text}, no layer quantized" if FORMATS[recipe.precision].quantized else text


def on_structure(survey: Survey, recipe: Recipe, formats: dict[str, str], chosen: Collection[str]) -> list[str]:
	found = []
	precision, base = recipe.precision, recipe.base
	if survey.file_quantized:
		found.append(
			f"The file is already quantized to {' and '.join(survey.file_quantized)}. Its "
			"quantized layers and their scales are used as they are."
		)
	elif FORMATS[precision].quantized:
		found += _on_layers(survey, precision, base)
	for name in sorted(survey.file_halves):
		if base == name or base not in HALVES:
			found.append(f"The file already computes in {name}, and its types are left as they are.")
	if base in HALVES and base not in survey.file_halves and not survey.file_quantized:
		stuck = [
			facts.op_type
			for node, facts in survey.nodes.items()
			if node not in chosen
			and formats.get(node, "fp32" if facts.role is Role.FIXED else base) == "fp32"
			and facts.op_type not in (*QUANTIZED, "Range")
		]
		if flow := sorted(set(stuck).intersection(_CONTROL_FLOW)):
			found.append(
				f"The nodes inside {some_of(flow)} run in {base}; the values that a branch or an "
				"iteration hands on stay in fp32."
			)
		if others := sorted(set(stuck).difference(_CONTROL_FLOW)):
			found.append(f"Left in fp32, with no {base} form to convert to: {some_of(others)}.")
	if survey.wide:
		found.append(f"Left in float64, as in the file: {some_of(map(repr, survey.wide))}.")
	if survey.untyped and precision not in ("fp32", "tf32"):
		found.append(
			"Left as they are, since they follow an operator whose result type ONNX does not "
			f"know: {some_of(map(repr, survey.untyped))}."
		)
	return found


def _on_layers(survey: Survey, precision: str, base: str) -> list[str]:
	found = []
	if not survey.layers:
		found.append(
			f"Nothing is quantized in {precision}: this model has no convolution with a constant "
			"weight, and no product with a constant matrix."
		)
	products = ("Conv", "ConvTranspose", "Gemm", "MatMul")
	if nested := [n for n, f in survey.nodes.items() if f.nested and f.op_type in products]:
		found.append(f"Layers inside If, Loop or Scan are not quantized. Left in {base}: {some_of(map(repr, nested))}.")
	return found


def on_refusals(refused: Mapping[str, str], rest: str) -> list[str]:
	nodes: dict[str, list[str]] = {}
	for node, rule in refused.items():
		nodes.setdefault(rule, []).append(repr(node))
	return [f"{rule} Left in {rest}: {some_of(names)}." for rule, names in nodes.items()]


UNGUARDED = "Its fp16 nodes were not checked for overflow, which takes samples, and a model that ONNX Runtime can run."


def on_overflow(widened: Mapping[str, float]) -> list[str]:
	if not widened:
		return []
	worst = max(widened, key=widened.__getitem__)
	return [
		f"Values reach {widened[worst]:.3g} in {worst!r}, and fp16 ends at 65,504. So the nodes "
		f"that pass half of that work in fp32: {some_of(map(repr, widened))}. "
		"rest='fp16' puts them in fp16 too."
	]


def on_heads(spared: list[str], recipe: Recipe) -> list[str]:
	return [
		f"{head!r} is a language model's head, whose errors go straight into the scores, so it is "
		f"not quantized. To quantize it, pass keep={ ({f'node:{head}': recipe.precision}) }."
		for head in spared[:1]
	]


def on_smoothing(smoothed: list[str], layers: list[str]) -> list[str]:
	note = (
		f"The inputs of {len(smoothed):,} of the {len(layers):,} layers are smoothed, since that "
		"lowered the error in a trial on the calibration samples. smooth=False turns it off."
	)
	return [note] * bool(smoothed)


def on_idle_options(recipe: Recipe) -> list[str]:
	"""Those that are set, and apply to none of its formats."""
	applies = {"smooth": CALIBRATED, "symmetric": ("int8",)}
	return [
		f"The option '{option}' applies to {some_of(names)} only, and changes nothing here."
		for option, names in applies.items()
		if getattr(recipe, option) and recipe.formats.isdisjoint(names)
	]


def on_fitting(formats: dict[str, str], fitted: Collection[str], method: str) -> list[str]:
	plain = [repr(n) for n, name in formats.items() if name in SCHEMES and n not in fitted]
	note = f"{method.upper()} fits matrix products only. Rounded plainly: {some_of(plain)}."
	return [note] * bool(plain)


def on_inputs(formats: Collection[str], asymmetric: bool) -> list[str]:
	zero_points = (
		"Its int8 inputs have zero points, which ONNX Runtime takes and TensorRT does not. "
		"symmetric=True leaves them out."
	)
	return [zero_points] * (asymmetric and "int8" in formats) + [
		f"{name} takes one range for a whole batch, padding included, so a sample's result "
		"depends on the others in its batch."
		for name in DYNAMIC
		if name in formats
	]


def on_integer_kernels(survey: Survey, formats: dict[str, str], placement: Placement) -> list[str]:
	convolutions = (n for n, layer in survey.layers.items() if layer.is_convolution)
	floating = [n for n in convolutions if formats[n] == "int8" and n not in placement.outputs]
	if not floating:
		return []
	return [
		"ONNX Runtime has no integer kernel for a convolution that is transposed, or that feeds a "
		f"kept or smoothed layer, and computes these in fp32 on INT8 values: "
		f"{some_of(map(repr, floating))}."
	]


def on_shared_weights(survey: Survey, formats: dict[str, str]) -> list[str]:
	readers = Counter(x.weight for name, x in survey.layers.items() if formats[name] in INT8_WEIGHTS)
	shared = [repr(weight) for weight, count in readers.items() if count > 1]
	note = (
		"ONNX Runtime's integer kernels need a weight for each layer, so these shared ones are "
		f"copied: {some_of(shared)}."
	)
	return [note] * bool(shared)


def on_constants(survey: Survey, peaks: dict[str, list[Peak]], held: dict[str, str]) -> list[str]:
	"""Name the constants that are too large, or too small, for the nodes that read them."""
	found = []
	for name in HALVES:
		number = FORMATS[name]
		read = [(node, peak) for node in peaks if held[node] == name for peak in peaks[node]]
		if large := [(node, peak) for node, peak in read if peak.size > number.max]:
			node, peak = large[0]
			limit = clamp_limit(name, peak.size, survey.nodes[node].op_type)
			reason = ", which leaves room to add to it" if limit < number.max else ""
			found.append(
				f"The constant {peak.constant!r} of {node!r} reaches {peak.size:.4g} and {name} "
				f"ends at {number.max:,.5g}, so it is clamped to ±{limit:,.5g}{reason}"
				f"{_and_more(large)}."
			)
		if small := [(node, peak) for node, peak in read if 0 < peak.size <= number.smallest / 2]:
			node, peak = small[0]
			found.append(
				f"The constant {peak.constant!r} of {node!r} is {peak.size:.3g}, which {name} "
				f"rounds to zero{_and_more(small)}."
			)
	return found


def _and_more(cases: list[tuple[str, Peak]]) -> str:
	others = len({peak.constant for _, peak in cases}) - 1
	return f" (and likewise {others} more)" if others else ""
