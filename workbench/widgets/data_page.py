"""Choosing the samples to measure on."""

import re
from html import escape

import ipywidgets as ui
import numpy as np

import workbench as wb
from workbench.data import Samples
from workbench.plots import markup
from workbench.plots.planes import as_picture
from workbench.plots.style import counted, first_values, label_text, number
from workbench.plots.summary import thumbnail
from workbench.widgets import code
from workbench.widgets.code import Chosen
from workbench.widgets.controls import Words, choice, field, hint, offer, reveal, row
from workbench.widgets.page import Desk, Page
from workbench.widgets.path_picker import PathPicker

_OWN, _SYNTHETIC, _FILE = "The example's own", "Synthetic", "File"
_FOLDER, _VARIABLE, _PASSED = "Image folder", "Notebook variable", "As passed in"
_PREVIEWED = 11
_SCALINGS = {
    "0 to 1": ("0", "1"),
    "-1 to 1": ("0.5", "0.5"),
    "ImageNet": ("0.485, 0.456, 0.406", "0.229, 0.224, 0.225"),
}
_CROPS = [("crop", 1.0), ("ImageNet crop", 0.875), ("stretch", None)]


class DataPage(Page):
    title = "Data"

    def __init__(self, desk: Desk, passed: dict[str, Chosen]) -> None:
        super().__init__(desk)
        self._passed = passed
        activity, arrays = desk.activity, (".npy", ".npz")
        self._source = choice([])
        self._file = PathPicker(activity, "Data file", "an .npy or .npz file", arrays, self.read)
        self._labels_file = PathPicker(activity, "Labels file", "optional", (".npy",), self.read)
        self._folder = PathPicker(
            activity, "Folder", "pictures, with a subfolder for each class", (), self.read
        )
        settled = {"continuous_update": False}
        self._scaling = field(ui.Dropdown, "Pixels", options=list(_SCALINGS))
        self._mean = field(ui.Text, "Mean", 180, value="0", **settled)
        self._std = field(ui.Text, "Deviation", 205, value="1", **settled)
        self._size = field(ui.Text, "Size", 130, placeholder="the model's", **settled)
        self._crop = field(ui.Dropdown, "Fit", options=_CROPS)
        self._variable, self._labels = field(ui.Dropdown, "Data"), field(ui.Dropdown, "Labels")
        preparing = row(self._scaling, self._mean, self._std, self._size, self._crop)
        self._controls = {
            _FILE: ui.VBox([self._file, self._labels_file]),
            _FOLDER: ui.VBox([self._folder, preparing]),
            _VARIABLE: row(self._variable, self._labels),
        }
        self._preview = Words()
        self.watch(self._scaling, then=self._apply_scaling)
        self.watch(self._source, self._variable, self._labels, then=self.read)
        self.watch(self._mean, self._std, self._size, self._crop, then=self.read)
        self.children = [self._source, *self._controls.values(), self._preview]

    def draw(self) -> None:
        names = [(name, name) for name in code.variables(code.is_data)]
        offer(self._variable, [("choose", None), *names])
        offer(self._labels, [("none", None), *names])
        for source, controls in self._controls.items():
            reveal(controls, self._source.value == source)
        samples = self.desk.samples
        asking = hint("Choose the samples to measure on. A preview appears here.")
        self._preview.show(asking if samples is None else _preview(samples))

    def start_over(self, model: wb.Model) -> None:
        """For a new model: what was passed in with it, its own samples, or synthetic ones."""
        if self.desk.data is self._passed:
            self._passed = {}
        first = [_PASSED] * bool(self._passed) + [_OWN] * bool(model.samples)
        with self.quietly():
            self._source.options = [*first, _SYNTHETIC, _FILE, _FOLDER, _VARIABLE]
            self._source.index = 0
        self._load(self._chosen() or {})

    def _apply_scaling(self) -> None:
        with self.quietly():
            self._mean.value, self._std.value = _SCALINGS[self._scaling.value]
        self.read()

    def read(self) -> None:
        self.desk.samples = None
        self.desk.activity.say("")
        self.desk.changed()
        if (chosen := self._chosen()) is not None:
            self.desk.activity.submit("Reading the data", lambda: self._load(chosen))

    def _load(self, chosen: dict[str, Chosen]) -> None:
        desk = self.desk
        desk.data, desk.samples = chosen, None
        if desk.model:
            task = desk.task and desk.task.value
            # A function needs a budget, which may not have been typed yet.
            task = wb.Task(task, budget=0) if callable(task) else task
            desk.samples = wb.preview_data(desk.model.value, **code.values(chosen), task=task)
        desk.changed()

    def _chosen(self) -> dict[str, Chosen] | None:
        """The arguments for `compare`; None while the choice is incomplete."""
        source, labels = self._source.value, None
        if source in (_OWN, _PASSED):
            return self._passed if source == _PASSED else {}
        if source == _VARIABLE:
            data, labels = map(code.variable, (self._variable.value, self._labels.value))
        elif source == _FILE:
            data, labels = (
                code.literal(picker.path) if picker.path else None
                for picker in (self._file, self._labels_file)
            )
        elif source == _FOLDER:
            data = code.literal(self._image_folder()) if self._folder.path else None
        else:
            data = code.literal("synthetic")
        if data is None:
            return None
        return {"data": data, "labels": labels} if labels else {"data": data}

    def _image_folder(self) -> wb.ImageFolder:
        size = self._size.value.strip() or None
        mean, std = _numbers(self._mean, 0.0), _numbers(self._std, 1.0)
        return wb.ImageFolder(self._folder.path, size, mean, std, crop=self._crop.value)


def _numbers(box: ui.Text, default: float) -> float | list[float]:
    try:
        found = [float(word) for word in re.findall(r"[^\s,;()\[\]]+", box.value)] or [default]
    except ValueError as error:
        raise wb.WorkbenchError(
            f"{box.description} is {box.value!r}. Type one number, or one for each channel."
        ) from error
    return found if len(found) > 1 else found[0]


def describe(samples: Samples) -> str:
    kind = "synthetic " if samples.synthetic else "" if samples.labels is None else "labelled "
    return counted(len(samples), f"{kind}sample")


def _preview(samples: Samples) -> str:
    batch = next(samples.batches(_PREVIEWED))
    feeds = {
        name: batch.feeds[name] if name in batch.inputs.whole else array
        for name, array in batch.inputs.items()
    }
    labels, names = samples.take(slice(_PREVIEWED)).labels, samples.class_names or ()
    gallery = ""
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
        + markup.facts({name: _values(array) for name, array in feeds.items()})
        + markup.bullet_list(map(markup.prose, samples.notes))
    )


def _values(array: np.ndarray) -> str:
    text = f"{array.dtype} {array.shape}"
    if not array.size:
        return text
    spread = f"from {number(float(array.min()))} to {number(float(array.max()))}"
    listed = np.atleast_2d(array)[:3] if array.ndim < 4 else ()
    lines = "".join(f"<br><code>{first_values(sample, 16)}</code>" for sample in listed)
    return f"{text}, {spread}{lines}"
