"""The shapes to build for and to time, checked as they are typed."""

from functools import partial
from html import escape

import ipywidgets as ui

import workbench as wb
from workbench.data import shapes_of

from .choices.shapes import ENDS, TypedProfile, profile_for, shapes_text
from .controls import Words, checkbox, hint, message, reveal, row, text_box
from .page import ChoicePage
from .state import WidgetState

_ABOUT = (
	"A profile is the range of sizes that an engine accepts, from min to max. It is fastest at "
	"opt. If you add none, one is taken from the data."
)
_STATIC = "Every axis of this model has a fixed size, so it needs no profile."


class ShapesPage(ChoicePage):
	title, part = "Shapes", "shapes"

	def __init__(self, state: WidgetState) -> None:
		super().__init__(state)
		timed = checkbox("Measure latency")
		self._batches = text_box("Batch sizes", 240, placeholder="1, or such as 1, 8, 32")
		self._shapes = text_box("Other shapes", _dom_classes=["pwb-grow"])
		self._editors, self._help, self._finding = ui.VBox(), Words(), Words()
		#: The axes of each profile that has an editor, and the boxes by profile, axis and end.
		self._axes: list[list[str]] = []
		self._boxes: dict[tuple[int, int, str], ui.Text] = {}
		self._add = self.button("Add a profile", self._add_profile, icon="plus")
		self.bind(timed=timed, batch_sizes=self._batches, shapes=self._shapes)
		self.children = [
			Words("<b>What to time</b>"),
			row(timed, self._batches, self._shapes),
			Words("<p><b>What to build for</b></p>"),
			self._help,
			self._editors,
			row(self._add),
			self._finding,
		]

	def draw(self) -> None:
		chosen, model, samples = self.state.choices.shapes, self.state.model, self.state.samples
		self._batches.disabled = self._shapes.disabled = not chosen.timed
		self._draw_profiles(chosen.profiles)
		if model is None or samples is None:
			reveal(self._add, False)
			self._help.show(hint("Choose the data first."))
			self._finding.show("")
			return
		is_dynamic = bool(profile_for(model, samples.take(slice(1))))
		reveal(self._add, is_dynamic)
		self._help.show(hint(_ABOUT if is_dynamic else _STATIC))
		first = shapes_text(shapes_of(model, next(samples.batches(1)).feeds))
		self._shapes.placeholder = f"such as {first}; more after a ;"
		try:
			given = chosen.arguments(model, samples).keys() - {"latency"}
			self._finding.show(message("These shapes fit the model's inputs.") if given else "")
		except wb.WorkbenchError as error:
			self._finding.show(message(str(error), tone="problem"))

	def _draw_profiles(self, profiles: tuple[TypedProfile, ...]) -> None:
		if (axes := [[one.axis for one in profile] for profile in profiles]) != self._axes:
			self._axes, self._boxes = axes, {}
			self._editors.children = [self._editor(at, names) for at, names in enumerate(axes)]
		for (profile, axis, end), box in self._boxes.items():
			box.value = getattr(profiles[profile][axis], end)

	def _editor(self, profile: int, axes: list[str]) -> ui.Widget:
		lines = []
		for axis, name in enumerate(axes):
			boxes = {(profile, axis, end): text_box(end, 120) for end in ENDS}
			for place, box in boxes.items():
				self.on_edit(box, partial(self._resize, *place))
			self._boxes |= boxes
			lines.append(row(Words(f"<code>{escape(name)}</code>", "pwb-axis"), *boxes.values()))
		remove = self.button("Remove", partial(self._remove_profile, profile))
		return row(ui.VBox(lines), remove).add_class("pwb-profile")

	def _resize(self, profile: int, axis: int, end: str, text: str) -> None:
		self.state.choose(self.part, lambda chosen: chosen.with_size(profile, axis, end, text))

	def _add_profile(self) -> None:
		model, samples = self.state.model, self.state.samples
		if model and samples:
			self.choose(profiles=(*self.state.choices.shapes.profiles, profile_for(model, samples)))

	def _remove_profile(self, at: int) -> None:
		profiles = self.state.choices.shapes.profiles
		self.choose(profiles=profiles[:at] + profiles[at + 1 :])
