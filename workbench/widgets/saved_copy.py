"""The results as an ordinary output under the widget, which is what a saved notebook holds."""

import threading
import uuid
from contextlib import suppress

import anywidget
import traitlets
from IPython.display import DisplayHandle, display

import workbench as wb
from workbench.errors import StudyError
from workbench.plots import StudyPlots, markup, summary, summary_bundle
from workbench.plots.picture import picture_html
from workbench.results.record import Record

from .views import widget_file

# With no kernel, the widget's own output is only an error message.
_WITHOUT_KERNEL = (
	"<style>.jp-OutputArea:not(:has(.pwb-app)) "
	".jp-OutputArea-child:has(+ .jp-OutputArea-child .pwb-saved) { display: none; }</style>"
)


class SavedCopy(anywidget.AnyWidget):
	"""A reloaded page forgets which output a display updates, so a script finds it by `key`."""

	_esm = widget_file("saved_copy.js")
	key = traitlets.Unicode().tag(sync=True)
	bundle = traitlets.Dict().tag(sync=True)

	def __init__(self) -> None:
		super().__init__(key=f"pwb-copy-{uuid.uuid4().hex}", layout={"display": "none"})
		self._outputs: list[DisplayHandle] = []
		self._copied: list[object] = []
		self._copying = threading.Lock()

	def display(self, study: wb.Study | None) -> None:
		with self._copying:
			self._copy(study)
			self._outputs.append(display(self.bundle, raw=True, display_id=True))

	def update(self, study: wb.Study | None) -> None:
		with self._copying:
			if self._outputs and self._copy(study):
				for output in self._outputs:
					output.update(self.bundle, raw=True)

	def _copy(self, study: wb.Study | None) -> bool:
		"""Say whether there was anything new. A record replaces these parts when they change."""
		parts: list[object] = [study.record.rows, study.record.layers] if study else [None]
		if list(map(id, parts)) == list(map(id, self._copied)):
			return False
		bundle = _lasting_form(study.record) if study else {"text/html": ""}
		page = markup.block(bundle["text/html"], f"pwb-saved {self.key}")
		self._copied, self.bundle = parts, bundle | {"text/html": page}
		return True


def _lasting_form(record: Record) -> dict[str, str]:
	bundle, plot = summary_bundle(record), StudyPlots(record)
	page = _WITHOUT_KERNEL + "<p><i>Run this cell to use the workbench. Its last results:</i></p>"
	page += bundle["text/html"]
	if record.task and record.measured:
		page += plot.changes(summary.worst_first(record)[0].name).to_html()
	for draw in (plot.errors, plot.latency, plot.layers):
		with suppress(StudyError):
			page += f"<div>{picture_html(draw())}</div>"
	return bundle | {"text/html": page}
