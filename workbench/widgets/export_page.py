"""Writing the model, the engine, the study or the report."""

import re
import warnings
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import ipywidgets as ui

import workbench as wb
from workbench.files import user_path
from workbench.plots.summary import worst_first
from workbench.results.verdict import recommended

from .controls import Words, field, hint, message, offer, reveal, row, text_box
from .page import Page
from .results import Call
from .state import WidgetState

#: By suffix: the button, the method of `Study`, and what the file is for.
_FILES = {
	".onnx": ("Export ONNX", "export", "The model at this precision, checked against its row."),
	".engine": ("Export engine", "export", "Ready to run here, with `wb.load_engine`."),
	".study": ("Save study", "save", "Every table and plot. Opens on any machine."),
	".html": ("Write report", "report", "One page to share. It works offline."),
}


@dataclass(frozen=True)
class _File:
	"""One that is to be written."""

	study: wb.Study
	method: str
	variant: str | None
	path: Path


class ExportPage(Page):
	title = "Export"

	def __init__(self, state: WidgetState) -> None:
		super().__init__(state)
		self._variant = field(ui.Dropdown, "Variant")
		self._paths = {suffix: text_box("", 260, placeholder=f"{suffix} file") for suffix in _FILES}
		self._suggested = dict.fromkeys(_FILES, "")
		#: The user's own pick, which holds for that study. Until then the verdict's is shown.
		self._picked: tuple[wb.Study, str] | None = None
		#: The file that Replace would write, and the last one that was written.
		self._to_replace: _File | None = None
		self._written: _File | None = None
		self._outcome = Words()
		#: The study that the outcome is about.
		self._spoke_of: wb.Study | None = None
		self._replace = self.button("Replace", self._confirm, button_style="danger")
		self.on_edit(self._variant, self._pick)
		for box in self._paths.values():
			self.on_edit(box, lambda _: self.opened())
		lines = [
			row(
				self._paths[suffix],
				self.button(label, partial(self._ask, suffix), layout={"width": "120px"}),
				Words(hint(purpose), "pwb-grow"),
			)
			for suffix, (label, _, purpose) in _FILES.items()
		]
		self.children = [
			row(Words("<b>One variant</b>"), self._variant),
			*lines[:2],
			Words("<p><b>The whole study</b></p>"),
			*lines[2:],
			self._outcome,
			row(self._replace),
		]

	def opened(self) -> None:
		# What was said of a file stays, as the user may have been on another tab by then.
		if self._to_replace:
			self._outcome.show("")
		self._to_replace = self._written = None
		self.refresh()

	def draw(self) -> None:
		record = self.study.record
		if self._spoke_of not in (None, self.study):
			self._outcome.show("")
		self._spoke_of = self.study
		names = [one.name for one in record.measured if not one.other_model]
		best = best if (best := recommended(record)) and best.name in names else None
		mark = {best.name: " (recommended)"} if best else {}
		offer(self._variant, [(name + mark.get(name, ""), name) for name in names])
		if self._picked and self._picked[0] is self.study and self._picked[1] in names:
			self._variant.value = self._picked[1]
		elif names:
			self._variant.value = (best or [r for r in worst_first(record) if r.name in names][-1]).name
		for suffix, (_, method, _) in _FILES.items():
			parts = [record.model.name, *[self._variant.value or ""] * (method == "export")]
			suggestion = re.sub(r"\W+", "-", " ".join(parts)).strip("-") + suffix
			if self._paths[suffix].value == self._suggested[suffix]:
				self._paths[suffix].value = suggestion
			self._suggested[suffix] = suggestion
		reveal(self._replace, self._to_replace is not None)

	def _pick(self, name: str) -> None:
		self._picked = self.study, name
		self.opened()

	def _ask(self, suffix: str) -> None:
		"""Only Replace replaces a file, so that a double click cannot."""
		file = self._file(suffix)
		if self.state.activity.has(_label(file)) or (file == self._written and file.path.exists()):
			return
		self._to_replace = file if file.path.exists() else None
		if self._to_replace:
			self._outcome.show(message(f"`{file.path}` exists already.", tone="problem"))
		else:
			self._submit(file)
		self.refresh()

	def _confirm(self) -> None:
		file, self._to_replace = self._to_replace, None
		if file:
			self._submit(file)
		self.refresh()

	def _file(self, suffix: str) -> _File:
		method, path = _FILES[suffix][1], user_path(self._paths[suffix].value)
		if not path.name:
			raise wb.WorkbenchError("Type a name for the file.")
		if path.suffix.lower() not in (suffix, *[".plan"] * (suffix == ".engine")):
			path = path.with_name(path.name + suffix)
		if method == "export" and self._variant.value is None:
			raise wb.WorkbenchError("No variant has run, so there is none to export.")
		return _File(self.study, method, self._variant.value if method == "export" else None, path)

	def _submit(self, file: _File) -> None:
		self._outcome.show("")
		self.state.activity.submit_once(_label(file), partial(self._write, file))

	def _write(self, file: _File) -> None:
		study, path, activity, doubt = file.study, file.path, self.state.activity, ""
		if file.variant is None:
			getattr(study, file.method)(path)
		else:
			activity.stoppable(study.cancel)
			# It comes once the file is written. Recording warnings would take other threads' too.
			warnings.filterwarnings("error", category=UserWarning, module=__name__)
			try:
				study.export(file.variant, path, progress=activity.report)
			except UserWarning as warning:
				doubt = message(str(warning), tone="problem")
		self._written = file
		arguments = filter(None, [file.variant, str(path)])
		self.state.note_down(study, Call(file.method, tuple(map(repr, arguments))))
		wrote = f"Wrote `{path.absolute()}` ({path.stat().st_size / 1e6:,.2f} MB)."
		self._outcome.show(message(wrote, tone="plain" if doubt else "good") + doubt)


def _label(file: _File) -> str:
	return f"Writing {file.path}"
