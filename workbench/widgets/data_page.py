"""Choosing the samples to measure on."""

from base64 import b64encode
from functools import partial
from html import escape
from pathlib import Path

import ipywidgets as ui
import numpy as np

from workbench.data import Glimpse, Samples
from workbench.data.files import TABLE_SUFFIXES
from workbench.plots import markup
from workbench.plots.planes import as_picture
from workbench.plots.style import first_values, label_text, number
from workbench.plots.summary import thumbnail

from . import notebook
from .choices.data import FILE, FOLDER, VARIABLE
from .controls import (
	Words,
	choice,
	field,
	hint,
	offer,
	offer_variables,
	reveal,
	row,
	text_box,
)
from .headings import describe
from .page import ChoicePage
from .path_picker import PathPicker
from .state import WidgetState

_AS_TYPED = "as typed"
_PREVIEWED = 11
_FILES = (*TABLE_SUFFIXES, ".npy", ".npz")
_SCALINGS = {
	"automatic": ("", ""),
	"0 to 1": ("0", "1"),
	"-1 to 1": ("0.5", "0.5"),
	"ImageNet": ("0.485, 0.456, 0.406", "0.229, 0.224, 0.225"),
}
_CROPS = [("crop", 1.0), ("ImageNet crop", 0.875), ("stretch", None)]


class DataPage(ChoicePage):
	title, part = "Data", "data"
	shows_variables = True

	def __init__(self, state: WidgetState) -> None:
		super().__init__(state)
		picker = partial(PathPicker, state.activity, on_open=partial(state.reload, "data"))
		file = picker("Data file", "a table, lines of text, or arrays", _FILES)
		kinds = "optional: an .npy file, COCO's .json, or a folder of masks"
		self._labels_file = picker("Labels file", kinds, _FILES, takes=Path.is_dir)
		kinds = "pictures or recordings; subfolders are classes"
		folder = picker("Folder", kinds, (), takes=Path.is_dir)
		inputs = text_box("Input column", placeholder="automatic")
		label = text_box("Label column", placeholder="automatic")
		self._source, self._scaling = choice([]), field(ui.Dropdown, "Pixels")
		mean, std = (
			text_box("Mean", 190, placeholder="0"),
			text_box("Deviation", 215, placeholder="1"),
		)
		size = text_box("Size", 130, placeholder="the model's")
		crop = field(ui.Dropdown, "Fit", options=_CROPS)
		self._variable, self._labels = field(ui.Dropdown, "Data"), field(ui.Dropdown, "Labels")
		self._controls = {FILE: file, FOLDER: folder, VARIABLE: row(self._variable, self._labels)}
		self._columns, self._pixels = row(inputs, label), row(self._scaling, mean, std, size, crop)
		self._preview = Words()
		self.bind(source=self._source, path=file.text, labels_path=self._labels_file.text)
		self.bind(input_column=inputs, label_column=label)
		self.bind(folder=folder.text, mean=mean, std=std, size=size, crop=crop)
		self.bind(variable=self._variable, labels_variable=self._labels)
		self.on_edit(self._scaling, self._scale)
		options = self._columns, self._pixels, self._labels_file
		self.children = [self._source, *self._controls.values(), *options, self._preview]

	def draw(self) -> None:
		chosen, samples = self.state.choices.data, self.state.samples
		if model := self.state.model:
			offer(self._source, chosen.sources(model))
		offer_variables(self._variable, notebook.is_data, "choose", chosen.variable)
		offer_variables(self._labels, notebook.is_data, "none", chosen.labels_variable)
		named = (name for name, pair in _SCALINGS.items() if pair == (chosen.mean, chosen.std))
		scaling = next(named, _AS_TYPED) if chosen.mean or chosen.is_automatic else _AS_TYPED
		offer(self._scaling, dict.fromkeys([*_SCALINGS, scaling]))
		self._scaling.value = scaling
		for source, controls in self._controls.items():
			reveal(controls, chosen.source == source)
		reveal(self._labels_file, chosen.source in (FILE, FOLDER))
		reveal(self._columns, chosen.has_columns)
		no_pictures = samples and not any(one.picture for one in samples.glimpses)
		reveal(self._pixels, chosen.source == FOLDER and not no_pictures)
		for control in self._pixels.children[1:]:  # the model's processor decides these
			reveal(control, not (chosen.is_automatic and model and model.pretrained))
		asking = hint("Choose the samples to measure on. A preview appears here.")
		self._preview.show(asking if samples is None else _preview(samples))

	def _scale(self, name: str) -> None:
		mean, std = _SCALINGS[name]
		self.choose(mean=mean, std=std, **({} if mean else {"size": "", "crop": 1.0}))


def _preview(samples: Samples) -> str:
	batch = next(samples.batches(_PREVIEWED))
	feeds = {name: batch.feeds[name] if name in batch.inputs.whole else array for name, array in batch.inputs.items()}
	labels, names = samples.take(slice(_PREVIEWED)).labels, samples.class_names or ()
	glimpses = samples.glimpses
	gallery = "".join(
		f'<div title="{escape(one.source)}"><img class="pwb-thumbnail" style="object-fit: contain" '
		f'alt="input" src="data:image/png;base64,{b64encode(one.picture).decode()}">'
		f"{escape(one.label[:40] or Path(one.source).stem[:40])}</div>"
		for one in glimpses
		if one.picture
	)
	for array in feeds.values():
		pictures = [as_picture(one, 64) for one in array[:_PREVIEWED]] if array.ndim == 4 else []
		gallery = gallery or "".join(
			f"<div>{thumbnail(picture)}{escape(label_text(labels, at, names))}</div>"
			for at, picture in enumerate(pictures)
			if picture is not None
		)
	return (
		f'<p class="pwb-heading"><b>{describe(samples)}</b> <span class="pwb-quiet">'
		f'The first of them:</span></p><div class="pwb-gallery">{gallery}</div>'
		+ (_listed(glimpses) if glimpses and not gallery else "")
		+ markup.facts({name: _values(array, not glimpses) for name, array in feeds.items()})
		+ markup.bullet_list(map(markup.prose, samples.notes))
	)


def _listed(glimpses: tuple[Glimpse, ...]) -> str:
	shown = ["source", "text", *["label"] * any(one.label for one in glimpses)]
	style = {"source": "pwb-name"}
	rows = [[markup.text_cell(getattr(one, n), style.get(n, "")) for n in shown] for one in glimpses]
	return markup.table(dict.fromkeys(["from", "sample", "label"][: len(shown)], ""), rows)


def _values(array: np.ndarray, with_rows: bool) -> str:
	text = f"{array.dtype} {array.shape}"
	if not array.size:
		return text
	spread = f"from {number(float(array.min()))} to {number(float(array.max()))}"
	listed = np.atleast_2d(array)[:3] if array.ndim < 4 and with_rows else ()
	lines = "".join(f"<br><code>{first_values(sample, 16)}</code>" for sample in listed)
	return f"{text}, {spread}{lines}"
