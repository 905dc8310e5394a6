"""Choosing what to compare: a grid of back end by precision."""

from functools import partial
from html import escape

import ipywidgets as ui

import workbench as wb
from workbench.engines.choosing import as_it_is
from workbench.engines.other_model import SUFFIXES
from workbench.plots import markup
from workbench.precision import SCHEMES

from . import notebook
from .choices.variants import GRID
from .controls import (
	Words,
	checkbox,
	field,
	folded,
	hint,
	offer_variables,
	reveal,
	row,
	text_box,
)
from .page import ChoicePage
from .path_picker import PathPicker
from .state import WidgetState

_BACKENDS = {
	"trt": ("TensorRT", "on an NVIDIA GPU"),
	"ort": ("ONNX Runtime", "runs anywhere"),
	"torch": ("PyTorch", "the source module"),
	"sim": ("Simulation", "errors only, no timing"),
}
_PRECISIONS = {
	"fp32": "32-bit float",
	"tf32": "fewer digits",
	"fp16": "16-bit float",
	"bf16": "16-bit, wide",
} | {name: scheme.meaning for name, scheme in SCHEMES.items()}
#: These have a grid of their own, as one of all would not fit a small window.
_NEWER = tuple(name for name in SCHEMES if name not in ("int8", "fp8", "int4"))
_ABOUT = "Tick what to compare with the fp32 original. Fewer bits: smaller, less exact."
_OPENED = "Variants that you make on the Layers and Tune tabs appear here, and Run measures them."
_ABOUT_OTHERS = (
	"Is a file that someone converted or quantized still your model? It becomes a row, and the "
	"Layers tab says where the two part."
)
_CALIBRATORS = [
	("automatic", None),
	("max: clip nothing", "max"),
	("percentile: clip the rarest values", "percentile"),
	("mse: least squared error", "mse"),
]
_SMOOTHING = [("where it helps", None), ("in every layer", True), ("never", False)]
_WEIGHTS = [
	("to the nearest value", None),
	("AWQ: finer for large inputs", "awq"),
	("GPTQ: errors cancel out", "gptq"),
]
_BLOCKS = [
	(str(size), size if size != SCHEMES["int4"].block else None)
	for size in sorted({SCHEMES["int4"].block or 0, *SCHEMES["int4"].other_blocks})
]


class VariantsPage(ChoicePage):
	title, part = "Variants", "variants"
	shows_variables = True

	def __init__(self, state: WidgetState) -> None:
		super().__init__(state)
		self._cells = {variant: self._cell(variant) for variant in GRID}
		self._greyed_for: wb.Model | None = None
		self._extras: dict[wb.Variant, ui.ToggleButton] = {}
		self._help, self._reasons = Words(), Words()
		self._extras_row = row().add_class("pwb-choice")
		calibrator = field(ui.Dropdown, "Method", options=_CALIBRATORS)
		self._calibration = field(ui.Dropdown, "Samples")
		smooth = field(ui.Dropdown, "Move outliers into the weights", options=_SMOOTHING)
		weights = field(ui.Dropdown, "Round the weights", options=_WEIGHTS)
		block = field(ui.Dropdown, "int4 weights to a scale", options=_BLOCKS)
		symmetric = checkbox("No zero points in ort:int8")
		rests = [("automatic", None), *((name, name) for name in ("fp32", "fp16", "bf16"))]
		rest = field(ui.Dropdown, "Layers that are not quantized", options=rests)
		examples = "layers or operators, such as: Softmax, *.norm"
		keep = text_box("Keep in fp32", placeholder=examples, _dom_classes=["pwb-grow"])
		calibrating = hint(
			"int8 and fp8 hold few values, so each layer's range is first measured on some "
			"samples. That is calibration."
		)
		options = [Words(calibrating), row(calibrator, self._calibration, smooth), row(keep, rest)]
		fp32_sums = checkbox("Add up fp16 products in fp32")
		options += [row(weights, block), row(fp32_sums, symmetric)]
		self.bind(calibrator=calibrator, calibration=self._calibration, smooth=smooth)
		self.bind(rest=rest, keep=keep, fp32_sums=fp32_sums)
		self.bind(weights=weights, block=block, symmetric=symmetric)
		newer = {variant: cell for variant, cell in self._cells.items() if variant.precision in _NEWER}
		usual = {variant: cell for variant, cell in self._cells.items() if variant not in newer}
		self._more = folded(f"More formats: {', '.join(_NEWER)}", _grid(newer))
		self._grid = ui.VBox([_grid(usual), self._more])
		self._options = folded("Calibration and kept layers", *options)
		kinds = "an .onnx, .engine or .plan file, or hf:owner/name"
		self._other = PathPicker(state.activity, "Other model", kinds, SUFFIXES, self._add_other)
		self.on_edit(self._other.text, lambda typed: self._add_other() if typed.strip() else None)
		self._others = folded("Compare with another model", Words(hint(_ABOUT_OTHERS)), self._other)
		self._for_a_model = [self._grid, self._others, self._options, self._reasons]
		self.children = [self._help, self._grid, self._extras_row, *self._for_a_model[1:]]

	def draw(self) -> None:
		chosen, model = self.state.choices.variants, self.state.model
		if model and model is not self._greyed_for:
			self._grey_out(model)
		self._help.show(hint(_OPENED if self.state.is_opened else _ABOUT))
		for part in self._for_a_model:
			reveal(part, model is not None)
		offer_variables(self._calibration, notebook.is_data, "part of the data", chosen.calibration)
		for variant, cell in self._cells.items():
			cell.value = variant in chosen.ticked
		for extra in chosen.extras:
			if extra.variant not in self._extras:
				self._extras[extra.variant] = self._cell(extra.variant)
			self._extras[extra.variant].value = extra.ticked
		for cell in (*self._cells.values(), *self._extras.values()):
			cell.icon = "check" if cell.value else ""
		self._extras_row.children = [self._extras[extra.variant] for extra in chosen.extras]
		reveal(self._extras_row, bool(chosen.extras))

	def _cell(self, variant: wb.Variant) -> ui.ToggleButton:
		cell = ui.ToggleButton(description=variant.name)
		self.on_edit(cell, partial(self._tick, variant))
		return cell

	def _tick(self, variant: wb.Variant, ticked: bool) -> None:
		self.state.choose(self.part, lambda chosen: chosen.ticking(variant, ticked))

	def _add_other(self) -> None:
		state, typed = self.state, self._other.text.value.strip()
		if not typed:
			raise wb.WorkbenchError("Type the other model's path, or press Browse.")

		def add() -> None:
			assert state.model is not None
			variant = as_it_is(typed, state.model)
			# Run reads the file again, as it does the model's.
			self._tick(variant.replace(model=typed, name=variant.name), True)
			state.activity.say(f"`{variant.name}` is ticked. Press Run to compare it.")

		state.activity.submit("Loading the other model", add)

	def _grey_out(self, model: wb.Model) -> None:
		reasons: dict[str, str] = {}
		for backend, rows in wb.available(model).groupby("backend", sort=False):
			for precision, reason in zip(rows["precision"], rows["reason"], strict=True):
				cell = self._cells[wb.Variant(backend, precision)]
				cell.disabled, cell.tooltip = bool(reason), reason
			reasons |= _reasons(str(backend), rows["precision"].tolist(), rows["reason"].tolist())
		listed = (f"<b>{escape(names)}</b>: {markup.prose(why)}" for names, why in reasons.items())
		self._reasons.show(markup.bullet_list(listed))
		self._greyed_for = model


def _grid(cells: dict[wb.Variant, ui.ToggleButton]) -> ui.GridBox:
	precisions = list(dict.fromkeys(variant.precision for variant in cells))
	parts: list[ui.Widget] = [ui.Box()]
	parts += [_heading(name, _PRECISIONS.get(name, ""), "pwb-centre") for name in precisions]
	for variant, cell in cells.items():
		if variant.precision == precisions[0]:
			parts.append(_heading(*_BACKENDS.get(variant.backend, (variant.backend, ""))))
		parts.append(cell)
	columns = f"auto repeat({len(precisions)}, minmax(min-content, 1fr))"
	return ui.GridBox(parts, layout={"grid_template_columns": columns}, _dom_classes=["pwb-grid"])


def _heading(name: str, meaning: str, *styles: str) -> Words:
	return Words(f'<b>{escape(name)}</b><br><small class="pwb-quiet">{meaning}</small>', *styles)


def _reasons(backend: str, precisions: list[str], reasons: list[str]) -> dict[str, str]:
	"""Why cells are grey. One reason speaks for a back end that cannot run at all."""
	found = dict(zip(precisions, reasons, strict=True))
	if all(reasons):
		return {backend: found["fp16"]}
	return {f"{backend}:{precision}": reason for precision, reason in found.items() if reason}
