"""Where the samples come from."""

from dataclasses import dataclass, replace

import workbench as wb
from workbench.widgets import code
from workbench.widgets.choices import typed
from workbench.widgets.choices.typed import PASSED
from workbench.widgets.code import Arguments, Passed

OWN, SYNTHETIC, FILE = "The example's own", "Synthetic", "File"
FOLDER, VARIABLE = "Image folder", "Notebook variable"


@dataclass(frozen=True)
class DataChoice:
	passed: Passed
	#: None until there is a model to fit it to.
	source: str | None = None
	path: str = ""
	labels_path: str = ""
	variable: str | None = None
	labels_variable: str | None = None
	folder: str = ""
	mean: str = "0"
	std: str = "1"
	size: str = ""
	crop: float | None = 1.0

	@classmethod
	def of(cls, passed: Passed) -> "DataChoice":
		return cls(passed, PASSED if passed else None)

	@property
	def key(self) -> object:
		"""Equal for choices that differ only in what their source does not use."""
		used = {
			FILE: (typed.path(self.path), typed.path(self.labels_path)),
			VARIABLE: (self.variable, self.labels_variable),
			FOLDER: (typed.path(self.folder), self.mean, self.std, self.size, self.crop),
		}
		return self.source, used.get(self.source or "")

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
			return {role: code.variable(name) for role, name in names.items() if name}
		if self.source == FILE:
			paths = {"data": typed.path(self.path), "labels": typed.path(self.labels_path)}
			return {role: code.literal(path) for role, path in paths.items() if path}
		return {"data": code.literal(self._pictures() if self.source == FOLDER else "synthetic")}

	def _pictures(self) -> wb.ImageFolder:
		mean, std = typed.numbers(self.mean, "Mean", 0.0), typed.numbers(self.std, "Deviation", 1.0)
		size = self.size.strip() or None
		return wb.ImageFolder(typed.path(self.folder), size, mean, std, crop=self.crop)
