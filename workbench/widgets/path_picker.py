"""A path that is typed, or found by browsing the kernel's folders."""

from collections.abc import Callable
from pathlib import Path

import ipywidgets as ui

from workbench.errors import WorkbenchError
from workbench.files import user_path

from .activity import Activity
from .controls import reveal, row, text_box
from .page import button

_MOST_ENTRIES = 500


class PathPicker(ui.VBox):
	"""It picks a file by `suffixes`, or a folder that it `takes`. `on_open` reads `text` again."""

	def __init__(
		self,
		activity: Activity,
		label: str,
		placeholder: str,
		suffixes: tuple[str, ...],
		on_open: Callable[[], None],
		takes: Callable[[Path], bool] = lambda folder: False,
	) -> None:
		self._suffixes, self._on_open, self._takes = suffixes, on_open, takes
		self.text = text_box(label, placeholder=placeholder, _dom_classes=["pwb-grow"])
		self._entries = ui.Select(rows=7, layout={"width": "auto", "display": "none"})
		self._entries.observe(activity.guard(self._picked), "value")
		self._listing, self._folder = False, Path()
		browse = button(activity, "Browse", self._browse, icon="folder-open")
		super().__init__([row(self.text, browse, button(activity, "Open", self._open)), self._entries])

	def _open(self) -> None:
		reveal(self._entries, False)
		self._on_open()

	def _browse(self) -> None:
		if self._entries.layout.display != "none":
			reveal(self._entries, False)
			return
		typed = user_path(self.text.value).resolve()
		self._list(next(folder for folder in (typed, *typed.parents) if folder.is_dir()))

	def _list(self, folder: Path) -> None:
		try:
			visible = [entry for entry in folder.iterdir() if not entry.name.startswith(".")]
			visible.sort(key=lambda entry: entry.name.lower())
			folders = [(f"{entry.name}/", entry) for entry in visible if entry.is_dir()]
		except OSError as error:
			raise WorkbenchError(f"Cannot list '{folder}': {error.strerror}.") from error
		files = [(file.name, file) for file in visible if file.suffix.lower() in self._suffixes]
		entries = [(f"↑ up from {folder}", folder.parent), *files, *folders]
		if self._takes(folder):
			entries.insert(0, ("✓ use this folder", folder))
		self._folder = folder
		self._listing = True
		self._entries.options = entries[:_MOST_ENTRIES]
		self._entries.index = None
		self._listing = False
		reveal(self._entries, True)

	def _picked(self, change: dict[str, Path | None]) -> None:
		if self._listing or (entry := change["new"]) is None:
			return
		if entry.is_dir() and not (entry == self._folder and self._takes(entry)):
			self._list(entry)
		else:
			reveal(self._entries, False)
			self.text.value = str(entry)
