"""The shapes to build for and to time, checked as they are typed."""

import re
from html import escape
from typing import Any

import ipywidgets as ui

import workbench as wb
from workbench.data import Samples, parse_shape, shapes_of
from workbench.widgets import code
from workbench.widgets.code import Chosen
from workbench.widgets.controls import Words, checkbox, field, hint, message, reveal, row
from workbench.widgets.page import Desk, Page

_ENDS = ("min", "opt", "max")
#: The min, opt and max boxes of each dynamic axis. An input whose rank is unknown, or whose values
#: are a shape, has boxes of its own that take a whole shape.
Boxes = dict[str, list[ui.Text]]


class ShapesPage(Page):
    title = "Shapes"

    def __init__(self, desk: Desk) -> None:
        super().__init__(desk)
        self._profiles: dict[ui.Widget, Boxes] = {}
        self._timed = checkbox("Measure latency", True)
        self._batches = field(ui.Text, "Batch sizes", 220, placeholder="1, or such as 1, 8, 32")
        self._shapes = field(ui.Text, "Other shapes", _dom_classes=["pwb-grow"])
        self._list, self._help, self._finding = ui.VBox(), Words(), Words()
        self._add = self.button("Add a profile", self._add_profile, icon="plus")
        self.watch(self._timed, self._batches, self._shapes)
        self.children = [
            Words("<b>What to time</b>"),
            row(self._timed, self._batches, self._shapes),
            Words("<p><b>What to build for</b></p>"),
            self._help,
            self._list,
            row(self._add),
            self._finding,
        ]

    def start_over(self) -> None:
        self._profiles = {}
        with self.quietly():
            self._batches.value = self._shapes.value = ""

    def draw(self) -> None:
        self._list.children = list(self._profiles)
        self._batches.disabled = self._shapes.disabled = not self._timed.value
        reveal(self._add, self.desk.samples is not None and bool(self._axes()))
        if self.desk.samples is None:
            self._help.show(hint("Choose the data first."))
            return
        name, shape = next(iter(self._first_shapes().items()), ("x", ()))
        named = f"{name}=" if len(self._model.inputs) > 1 else ""
        self._shapes.placeholder = f"such as {named}{'x'.join(map(str, shape))}; and more after a ;"
        self._help.show(
            hint(
                "A profile is the range of sizes that an engine accepts, from min to max. It is "
                "fastest at opt. If you add none, one is taken from the data."
                if self._axes()
                else "Every axis of this model has a fixed size, so it needs no profile."
            )
        )
        try:
            typed = self.options().keys() - {"latency"}
            self._finding.show(message("These shapes fit the model.") if typed else "")
        except wb.WorkbenchError as error:
            self._finding.show(message(str(error), problem=True))

    def options(self) -> dict[str, Chosen]:
        """The arguments for `compare`. Raises a sentence about whatever is wrong with them."""
        profiles = [self._profile(at, boxes) for at, boxes in enumerate(self._profiles.values(), 1)]
        options: dict[str, Any] = {"profiles": profiles}
        if not self._timed.value:
            options["latency"] = False
        else:
            words = re.findall(r"[^\s,;()\[\]]+", self._batches.value)
            batches = [_size(word, "A batch size") for word in words]
            shapes = [_shapes(text) for text in self._shapes.value.split(";") if text.strip()]
            for batch, shape in [*((one, None) for one in batches), *((None, s) for s in shapes)]:
                self._check_timed(batch, shape, profiles)
            options |= {"batch_sizes": batches, "shapes": shapes}
        return {name: code.literal(value) for name, value in options.items() if value != []}

    @property
    def _samples(self) -> Samples:
        if self.desk.samples is None:
            raise wb.WorkbenchError("There are no samples yet. Choose them on the Data tab.")
        return self.desk.samples

    @property
    def _model(self) -> wb.Model:
        assert self.desk.model is not None
        return self.desk.model.value

    def _first_shapes(self) -> dict[str, tuple[int, ...]]:
        return shapes_of(self._model, next(self._samples.batches(1)).feeds)

    def _is_typed_whole(self, spec: Any) -> bool:
        return spec.shape is None or spec.name in self._samples.layout.shape_tensors

    def _axes(self) -> dict[str, str]:
        """Each dynamic axis, and its size in the first sample."""
        axes, first = {}, self._first_shapes()
        for spec in self._model.inputs:
            if self._is_typed_whole(spec):
                axes[f"input {spec.name}"] = "x".join(map(str, first[spec.name]))
            else:
                sizes = zip(spec.shape or (), first[spec.name], strict=True)
                axes |= {axis: str(size) for axis, size in sizes if isinstance(axis, str)}
        return axes

    def _add_profile(self) -> None:
        batched = self._samples.layout.batched
        batch_axes = {
            spec.shape[batched[spec.name]]
            for spec in self._model.inputs
            if spec.shape and spec.name in batched
        }
        boxes: Boxes = {}
        for axis, size in self._axes().items():
            sizes = ("1", "8", "32") if axis in batch_axes else (size,) * 3
            boxes[axis] = [
                field(ui.Text, end, 120, value=text) for end, text in zip(_ENDS, sizes, strict=True)
            ]
            self.watch(*boxes[axis])
        lines = [
            row(Words(f"<code>{escape(axis)}</code>", "pwb-axis"), *boxes[axis]) for axis in boxes
        ]

        def remove() -> None:
            del self._profiles[editor]
            self.refresh()

        editor = row(ui.VBox(lines), self.button("Remove", remove)).add_class("pwb-profile")
        self._profiles[editor] = boxes
        self.refresh()

    def _profile(self, number: int, boxes: Boxes) -> wb.Profile:
        def shape(spec: Any, end: int) -> Any:
            if self._is_typed_whole(spec):
                return boxes[f"input {spec.name}"][end].value
            return tuple(
                _size(boxes[axis][end].value, f"The {_ENDS[end]} of `{axis}`")
                if axis in boxes
                else axis
                for axis in spec.shape
            )

        inputs = self._model.inputs
        dynamic = [
            s for s in inputs if self._is_typed_whole(s) or boxes.keys() & set(s.shape or ())
        ]
        try:
            profile = wb.Profile({s.name: [shape(s, end) for end in range(3)] for s in dynamic})
            profile.check(self._model)
        except wb.WorkbenchError as error:
            raise wb.WorkbenchError(f"Profile {number}: {error}") from error
        return profile

    def _check_timed(self, batch: int | None, shape: Any, profiles: list[wb.Profile]) -> None:
        shapes = shapes_of(self._model, self._samples.feeds_at(batch, shape))
        if profiles and not any(profile.fits(shapes) for profile in profiles):
            what = f"Batch size {batch}" if batch else f"The shape {shape}"
            raise wb.WorkbenchError(
                f"{what} lies outside every profile. Widen one, or leave it out."
            )


def _size(text: str, what: str) -> int:
    if not re.fullmatch(r"[1-9]\d{0,11}", text.strip()):
        raise wb.WorkbenchError(f"{what} is {text!r}, but must be a whole number from 1 up.")
    return int(text)


def _shapes(text: str) -> Any:
    """Read "1x3x8x8", or "ids=1x32 mask=1x32" for a model with several inputs."""
    before, *named = re.split(r"([^\s,=]+)\s*=", text)
    if not named or before.strip():
        return parse_shape(text.strip())
    pairs = zip(named[::2], named[1::2], strict=True)
    return {name: parse_shape(shape.strip(", ")) for name, shape in pairs}
