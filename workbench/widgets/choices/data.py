"""Where the samples come from."""

from dataclasses import dataclass, replace

import workbench as wb
from workbench.data.files import TABLE_SUFFIXES
from workbench.widgets import code, notebook
from workbench.widgets.code import Argument, Arguments, Passed

from . import typed
from .typed import PASSED

OWN, SYNTHETIC, FILE = "The example's own", "Synthetic", "File"
FOLDER, VARIABLE = "Folder", "Notebook variable"


@dataclass(frozen=True)
class DataChoice:
	passed: Passed
	#: None until there is a model to fit it to.
	source: str | None = None
	path: str = ""
	labels_path: str = ""
	input_column: str = ""
	label_column: str = ""
	variable: str | None = None
	labels_variable: str | None = None
	folder: str = ""
	mean: str = ""
	std: str = ""
	size: str = ""
	crop: float | None = 1.0

	@classmethod
	def of(cls, passed: Passed) -> "DataChoice":
		return cls(passed, PASSED if passed else None)

	@property
	def key(self) -> object:
		"""Equal for choices that differ only in what their source does not use."""
		labels = typed.path(self.labels_path)
		used = {
			FILE: (typed.path(self.path), labels),
			VARIABLE: (self.variable, self.labels_variable),
			FOLDER: (typed.path(self.folder), labels, self.mean, self.std, self.size, self.crop),
		}
		return self.source, used.get(self.source or ""), self._columns

	@property
	def has_columns(self) -> bool:
		if self.source == VARIABLE:
			held = notebook.variables().get(self.variable or "")
			return hasattr(held, "columns") or hasattr(held, "column_names")
		return self.source == FILE and typed.path(self.path).lower().endswith(TABLE_SUFFIXES)

	@property
	def _columns(self) -> tuple[str, str]:
		return (self.input_column.strip(), self.label_column.strip()) if self.has_columns else ("", "")

	@property
	def is_automatic(self) -> bool:
		"""Whether a folder is read as its bare path would be."""
		return not (self.mean + self.std + self.size).strip() and self.crop == 1.0

	@property
	def is_complete(self) -> bool:
		needed = {FILE: self.path.strip(), VARIABLE: self.variable, FOLDER: self.folder.strip()}
		return bool(needed.get(self.source or "", True))

	def sources(self, model: wb.Model) -> list[str]:
		first = [PASSED] * bool(self.passed) + [OWN] * bool(model.samples)
		return [*first, SYNTHETIC, FILE, FOLDER, VARIABLE]

	def fitted(self, model: wb.Model) -> "DataChoice":
		if self.source in self.sources(model):
			return self
		return replace(self, source=OWN if model.samples else SYNTHETIC)

	def arguments(self) -> Arguments:
		"""`data=` and `labels=`."""
		if not self.is_complete:
			raise wb.WorkbenchError("There are no samples to run. Choose them on the Data tab.")
		if self.source in (OWN, PASSED):
			return self.passed.arguments() if self.source == PASSED else {}
		if self.source == VARIABLE:
			names = {"data": self.variable, "labels": self.labels_variable}
			found = {role: code.variable(name) for role, name in names.items() if name}
		elif self.source in (FILE, FOLDER):
			paths = {
				"data": self.path if self.source == FILE else self.folder,
				"labels": self.labels_path,
			}
			found = {role: code.literal(typed.path(one)) for role, one in paths.items() if one.strip()}
		else:
			return {"data": code.literal("synthetic")}
		inputs, label = self._columns
		if self.source == FOLDER and not self.is_automatic:
			found["data"] = code.literal(self._pictures())
		if inputs:
			data, columns = found["data"], [name.strip() for name in inputs.split(",")]
			written = code.call("wb.Table", data.code, repr(columns))
			found["data"] = Argument(wb.Table(data.value, columns), written)
		if label and "labels" in found:
			raise wb.WorkbenchError("Both a label column and other labels are chosen. Clear one.")
		return found | {"labels": code.literal(label)} if label else found

	def _pictures(self) -> wb.ImageFolder:
		mean, std = typed.numbers(self.mean, "Mean", 0.0), typed.numbers(self.std, "Deviation", 1.0)
		size = self.size.strip() or None
		return wb.ImageFolder(typed.path(self.folder), size, mean, std, crop=self.crop)
