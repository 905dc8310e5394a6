"""Choosing what to compare: a grid of back end by precision."""

from html import escape
from typing import Any

import ipywidgets as ui

import workbench as wb
from workbench.plots import markup
from workbench.widgets import code
from workbench.widgets.code import Chosen
from workbench.widgets.controls import Words, checkbox, field, hint, offer, reveal, row
from workbench.widgets.page import Desk, Page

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
    "int8": "8-bit integer",
    "fp8": "8-bit float",
    "int4": "4-bit weights",
}
_CALIBRATORS = [
    ("automatic", None),
    ("max: clip nothing", "max"),
    ("percentile: clip the rarest values", "percentile"),
    ("mse: least squared error", "mse"),
]


class VariantsPage(Page):
    title = "Variants"

    def __init__(self, desk: Desk) -> None:
        super().__init__(desk)
        self._cells: dict[wb.Variant, ui.ToggleButton] = {}
        self._extras: dict[wb.Variant, ui.Checkbox] = {}
        self._grid = ui.GridBox(_dom_classes=["pwb-grid"])
        self._extras_row, self._reasons = row(), Words()
        self._calibrator = field(ui.Dropdown, "Method", options=_CALIBRATORS)
        self._calibration = field(ui.Dropdown, "Samples")
        self._smooth = checkbox("Move outliers into the weights")
        rests = [("automatic", None), *((name, name) for name in ("fp32", "fp16", "bf16"))]
        self._rest = field(ui.Dropdown, "Layers that are not quantized", options=rests)
        self._keep = field(
            ui.Text,
            "Keep in fp32",
            placeholder="layers or operators, such as: Softmax, *.norm",
            continuous_update=False,
            _dom_classes=["pwb-grow"],
        )
        calibrating = hint(
            "int8 and fp8 hold few values, so each layer's range is first measured on some "
            "samples. That is calibration."
        )
        options = [
            Words(calibrating),
            row(self._calibrator, self._calibration, self._smooth),
            row(self._keep, self._rest),
        ]
        self.watch(self._calibrator, self._smooth, self._rest, self._keep, then=desk.changed)
        self.children = [
            Words(
                hint(
                    "Tick what to compare with the fp32 original. Fewer bits: smaller, less exact."
                )
            ),
            self._grid,
            self._extras_row,
            ui.Accordion([ui.VBox(options)], titles=["Calibration and kept layers"]),
            self._reasons,
        ]

    def start_over(self, model: wb.Model) -> None:
        table, defaults = wb.available(model), wb.default_variants(model)
        precisions = list(dict.fromkeys(table["precision"]))
        cells: list[ui.Widget] = [ui.Box()]
        cells += [_heading(name, _PRECISIONS.get(name, ""), "pwb-centre") for name in precisions]
        reasons: dict[str, str] = {}
        self._cells = {}
        for backend, rows in table.groupby("backend", sort=False):
            cells.append(_heading(*_BACKENDS.get(str(backend), (str(backend), ""))))
            for precision, reason in zip(rows["precision"], rows["reason"], strict=True):
                variant = wb.Variant(backend, precision)
                self._cells[variant] = ui.ToggleButton(
                    variant in defaults,
                    description=variant.name,
                    disabled=bool(reason),
                    tooltip=reason,
                )
                cells.append(self._cells[variant])
            reasons |= _reasons(str(backend), rows["precision"].tolist(), rows["reason"].tolist())
        self.watch(*self._cells.values(), then=self.desk.changed)
        self._grid.layout.grid_template_columns = f"auto repeat({len(precisions)}, minmax(0, 1fr))"
        self._grid.children = cells
        self._reasons.show(
            markup.bullet_list(
                f"<b>{escape(names)}</b>: {markup.prose(reason)}"
                for names, reason in reasons.items()
            )
        )
        self.desk.extras = {variant: True for variant in defaults if variant not in self._cells}
        with self.quietly():
            self._keep.value = ""

    def draw(self) -> None:
        names = [(name, name) for name in code.variables(code.is_data)]
        offer(self._calibration, [("part of the data", None), *names])
        for cell in self._cells.values():
            cell.icon = "check" if cell.value else ""
        for variant, ticked in self.desk.extras.items():
            if variant not in self._extras:
                self._extras[variant] = checkbox(variant.name, ticked)
                self.watch(self._extras[variant], then=self._tick_extras)
            self._extras[variant].value = ticked
        self._extras_row.children = [self._extras[variant] for variant in self.desk.extras]
        reveal(self._extras_row, bool(self.desk.extras))

    def variants(self) -> list[wb.Variant]:
        ticked = [
            self._with_options(variant) for variant, cell in self._cells.items() if cell.value
        ]
        extras = [variant for variant, wanted in self.desk.extras.items() if wanted]
        return [*ticked, *extras] if self.desk.model else extras

    def options(self) -> dict[str, Chosen]:
        calibration = code.variable(self._calibration.value)
        return {"calibration": calibration} if calibration else {}

    def _tick_extras(self) -> None:
        self.desk.extras = {variant: self._extras[variant].value for variant in self.desk.extras}
        self.desk.changed()

    def _with_options(self, variant: wb.Variant) -> wb.Variant:
        """Each option goes to the variants that it can change."""
        options: dict[str, Any] = {}
        if variant.precision not in ("fp32", "tf32"):
            options["keep"] = [word.strip() for word in self._keep.value.split(",") if word.strip()]
        if variant.backend != "torch" and variant.precision in ("int8", "fp8", "int4"):
            options["rest"] = self._rest.value
            if variant.recipe.calibrates:
                options |= {"calibrator": self._calibrator.value, "smooth": self._smooth.value}
        return variant.replace(**options)


def _heading(name: str, meaning: str, *styles: str) -> Words:
    return Words(f'<b>{escape(name)}</b><br><small class="pwb-quiet">{meaning}</small>', *styles)


def _reasons(backend: str, precisions: list[str], reasons: list[str]) -> dict[str, str]:
    """Why cells are grey. One reason speaks for a back end that cannot run at all."""
    found = dict(zip(precisions, reasons, strict=True))
    if all(reasons):
        return {backend: found["fp16"]}
    return {f"{backend}:{precision}": reason for precision, reason in found.items() if reason}
