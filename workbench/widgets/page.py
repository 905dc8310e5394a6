"""What the pages of the widget share."""

import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import ipywidgets as ui

import workbench as wb
from workbench.plots.summary import worst_first
from workbench.results.record import Row

from .activity import Activity
from .controls import offer, show_value
from .state import WidgetState


class Page(ui.VBox):
	"""One tab. Only the page in view is drawn."""

	title = ""
	#: Whether it names the notebook's variables, and so is drawn again after each cell.
	shows_variables = False

	def __init__(self, state: WidgetState) -> None:
		super().__init__(_dom_classes=["pwb-page", f"pwb-{self.title.lower().replace(' ', '-')}"])
		self.state = state
		self._lock = threading.RLock()
		self._quiet = False

	@property
	def study(self) -> wb.Study:
		if (study := self.state.study) is None:
			raise wb.WorkbenchError("There are no results yet. Press Run.")
		return study

	@property
	def applies(self) -> bool:
		"""Whether it has a tab at all."""
		return True

	def draw(self) -> None:
		"""Bring the page up to date with the state and with its own pickers."""

	def opened(self) -> None:
		"""The user has just turned to this page, and it has been drawn."""

	def refresh(self) -> None:
		with self.quietly():
			self.draw()

	@contextmanager
	def quietly(self) -> Iterator[None]:
		"""Set pickers without that counting as the user's doing."""
		with self._lock:
			before, self._quiet = self._quiet, True
			try:
				yield
			finally:
				self._quiet = before

	def on_edit(self, control: ui.Widget, action: Callable[[Any], None]) -> None:
		"""Call `action` with each value that the user gives the control."""

		def respond(change: dict[str, Any]) -> None:
			with self._lock:
				by_user = not self._quiet
			if by_user:
				action(change["new"])

		control.observe(self.state.activity.guard(respond), "value")

	def watch(self, *pickers: ui.Widget) -> None:
		"""For pickers that only change what this page draws."""
		for picker in pickers:
			self.on_edit(picker, lambda _: self.refresh())

	def button(self, label: str, action: Callable[[], None], **options: Any) -> ui.Button:
		return button(self.state.activity, label, action, **options)

	def offer_variants(
		self,
		picker: ui.Dropdown,
		*,
		only: Callable[[Row], bool] = bool,
		prefer: Collection[str] = (),
	) -> None:
		"""List the variants that ran. The first choice is the worst, of `prefer` if possible."""
		record = self.study.record
		names = [row.name for row in record.measured if only(row)]
		first = [name for name in names if name in prefer] or names
		worst = next((row.name for row in worst_first(record) if row.name in first), None)
		offer(picker, names, worst)


class ChoicePage(Page):
	"""A tab that edits one part of the choices. Its controls hold nothing of their own."""

	#: The name of that part in `Choices`.
	part = ""

	def __init__(self, state: WidgetState) -> None:
		super().__init__(state)
		self._bound: dict[str, ui.Widget] = {}

	def bind(self, **controls: ui.Widget) -> None:
		"""Let each control show and set the field of that name."""
		self._bound |= controls
		for name, control in controls.items():
			self.on_edit(control, partial(self._set, name))

	def choose(self, **fields: Any) -> None:
		self.state.choose(self.part, lambda part: replace(part, **fields))

	def _set(self, name: str, value: Any) -> None:
		self.choose(**{name: value})

	def refresh(self) -> None:
		with self.quietly():
			self.draw()
			part = getattr(self.state.choices, self.part)
			for name, control in self._bound.items():
				show_value(control, getattr(part, name))


def button(activity: Activity, label: str, action: Callable[[], None], **options: Any) -> ui.Button:
	made = ui.Button(description=label, **options)
	made.on_click(activity.guard(lambda _: action()))
	return made
