"""Choosing a model, or opening a saved study."""

from collections import Counter
from functools import partial
from html import escape
from typing import Any

import ipywidgets as ui

import workbench as wb
from workbench.models import is_pretrained
from workbench.plots import markup
from workbench.plots.report import port_text

from . import notebook
from .choices.model import EXAMPLE, FILE, HUB, VARIABLE
from .choices.typed import PASSED
from .controls import (
	Words,
	choice,
	field,
	hint,
	offer_variables,
	reveal,
	row,
	text_box,
)
from .page import ChoicePage
from .path_picker import PathPicker
from .state import WidgetState

_SUFFIXES = (".onnx", ".pt2", ".pt", ".pth", ".ts", ".torchscript", ".study")
_MOST_PORTS = 8
_HUB_HELP = (
	"Such as `microsoft/resnet-50`, or `Xenova/all-MiniLM-L6-v2/onnx/model_quantized.onnx` for one "
	"ONNX file. It is downloaded once, with its processor. None of its code is run."
)


class ModelPage(ChoicePage):
	title, part = "Model", "model"
	shows_variables = True

	def __init__(self, state: WidgetState) -> None:
		super().__init__(state)
		reload = partial(state.reload, "model")
		source = choice([*[PASSED] * bool(state.choices.model.passed), EXAMPLE, HUB, FILE, VARIABLE])
		self._bundled = field(ui.Dropdown, "Example", options=list(wb.list_examples()))
		kinds = "an .onnx, .pt2 or TorchScript file, a transformers folder, or a saved .study"
		self._file = PathPicker(state.activity, "Model file", kinds, _SUFFIXES, reload, is_pretrained)
		self._hub = text_box("Hub name", placeholder="owner/name", _dom_classes=["pwb-grow"])
		self._variable = field(ui.Dropdown, "Module")
		self._example = field(ui.Dropdown, "Example input")
		self._load = self.button("Load", reload)
		self._help, self._about = Words(), Words()
		self.bind(source=source, bundled=self._bundled, path=self._file.text)
		self.bind(hub=self._hub, variable=self._variable, example=self._example)
		self.children = [
			row(source, self._bundled),
			self._file,
			row(self._hub, self._variable, self._example, self._load),
			self._help,
			self._about,
		]

	def draw(self) -> None:
		state, chosen = self.state, self.state.choices.model
		offer_variables(self._variable, notebook.is_model, "choose", chosen.variable)
		offer_variables(self._example, notebook.is_data, "none", chosen.example)
		has_modules = chosen.source == VARIABLE and len(self._variable.options) > 1
		reveal(self._bundled, chosen.source == EXAMPLE)
		reveal(self._hub, chosen.source == HUB)
		reveal(self._file, chosen.source == FILE)
		reveal(self._variable, has_modules)
		reveal(self._load, has_modules or chosen.source in (HUB, PASSED))
		reveal(self._example, chosen.takes_example and len(self._example.options) > 1)
		if chosen.source == HUB and not state.model:
			self._help.show(hint(_HUB_HELP))
		elif chosen.source != VARIABLE or state.model:
			self._help.show("")
		elif has_modules:
			self._help.show(hint("A PyTorch module or function needs an example input."))
		else:
			self._help.show(hint("Define a PyTorch module in a cell, and it appears here."))
		model = self.study.record.model if state.is_opened else state.model
		self._about.show(_about(model) if model else "")


def _about(model: Any) -> str:
	"""For a `Model`, or what a study records of one."""
	operators = Counter(model.operators)
	counts = ", ".join(f"{count:,} {name}" for name, count in operators.most_common())
	facts = {
		"Inputs": _ports(model.inputs),
		"Outputs": _ports(model.outputs),
		"Parameters": f"{model.parameters:,}",
		"Nodes": escape(f"{operators.total():,} in the whole graph: {counts}"),
	}
	return (
		f'<p class="pwb-heading"><b>{escape(model.name)}</b></p>'
		f"<p>{markup.prose(model.description)}</p>{markup.facts(facts)}"
		+ markup.bullet_list(map(markup.prose, getattr(model, "notes", ())))
	)


def _ports(ports: Any) -> str:
	lines = [f"<code>{escape(port_text(port))}</code>" for port in ports[:_MOST_PORTS]]
	if len(ports) > _MOST_PORTS:
		lines.append(f"and {len(ports) - _MOST_PORTS} more")
	return "<br>".join(lines)
