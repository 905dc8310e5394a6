"""Where the model comes from."""

import os
import re
from dataclasses import dataclass
from typing import Any

import workbench as wb
from workbench.data import example_from
from workbench.files import user_path
from workbench.models import is_pretrained, is_transformer, needs_example
from workbench.models.hub import is_hub_name
from workbench.progress import Progress, ignore
from workbench.study.loading import example_is_in
from workbench.widgets import code
from workbench.widgets.code import NOTHING_PASSED, Argument, Arguments, Passed

from . import typed
from .typed import PASSED

EXAMPLE, HUB, FILE, VARIABLE = "Bundled example", "Hugging Face Hub", "File", "Notebook variable"


@dataclass(frozen=True)
class ModelChoice:
	source: str = EXAMPLE
	bundled: str = "example:fashion"
	hub: str = ""
	path: str = ""
	variable: str | None = None
	#: The variable that holds an input to export a PyTorch source with.
	example: str | None = None
	#: `model`, the options of `load`, and `data` if the example is to come from it.
	passed: Passed = NOTHING_PASSED

	@classmethod
	def of(cls, source: Any, options: dict[str, Any], data: Any) -> "ModelChoice":
		"""For the arguments of `Workbench`."""
		source = cls.bundled if source is None else source
		if options.get("example") is None and example_is_in(data, source):
			options = options | {"data": data}
		if Passed(**options) or not isinstance(source, str | os.PathLike):
			return cls(PASSED, passed=Passed(model=source, **options))
		text = os.fspath(source)
		if is_hub_name(text):
			return cls(HUB, hub=text.strip()[3:])
		return cls(bundled=text) if text in list(wb.list_examples()) else cls(FILE, path=text)

	@property
	def key(self) -> object:
		"""Equal for choices that differ only in what their source does not use."""
		used = {
			EXAMPLE: self.bundled,
			HUB: self._hub_name,
			FILE: (typed.path(self.path), self.takes_example and self.example),
			VARIABLE: (self.variable, self.example),
		}
		return self.source, used.get(self.source)

	@property
	def _hub_name(self) -> str:
		"""The address of its page will do."""
		name = re.sub(r"(?i)^(hf:|(https://)?huggingface\.co/)", "", self.hub.strip("\"' "))
		return name and "hf:" + re.sub("/(?:tree|blob|resolve)/", "@", name)

	@property
	def is_slow(self) -> bool:
		"""Whether it may have to be downloaded, and exported."""
		source = self.passed.arguments()["model"].value if self.source == PASSED else self.path
		return self.source == HUB or (self.source in (FILE, PASSED) and is_pretrained(source))

	@property
	def takes_example(self) -> bool:
		is_graph = typed.path(self.path).lower().endswith((".onnx", ".study"))
		return self.source == VARIABLE or (self.source == FILE and not (is_graph or self.is_slow))

	@property
	def is_complete(self) -> bool:
		if self.source == VARIABLE and self.variable:
			held = code.variable(self.variable).value
			return bool(self.example) or not needs_example(held) or is_transformer(held)
		named = {FILE: self.path.strip(), HUB: self._hub_name}
		return self.source in (EXAMPLE, PASSED) or bool(named.get(self.source))

	def load(self, progress: Progress = ignore) -> Argument:
		"""The `Model` or the `Study`, as its source stands now."""
		options = self._arguments()
		source = options.pop("model")
		if isinstance(source.value, wb.Study):
			return source
		if isinstance(source.value, str) and user_path(source.value).suffix.lower() == ".study":
			return Argument(wb.load_study(source.value), code.call("wb.load_study", source.code))
		if data := options.pop("data", None):
			written = f"wb.data.example_from({data.code})"
			options["example"] = Argument(example_from(data.value), written)
		model = wb.load(source.value, progress=progress, **code.values(options))
		return Argument(model, code.call("wb.load", source.code, **options))

	def _arguments(self) -> Arguments:
		if self.source == PASSED:
			return self.passed.arguments()
		if self.source == EXAMPLE:
			return {"model": code.literal(self.bundled)}
		if self.source == HUB and self._hub_name:
			found = {"model": code.literal(self._hub_name)}
		elif self.source == FILE and self.path.strip():
			found = {"model": code.literal(typed.path(self.path))}
		elif self.source == VARIABLE and self.variable:
			found = {"model": code.variable(self.variable)}
		else:
			raise wb.WorkbenchError("No model is chosen. Choose one on the Model tab.")
		if self.example and self.takes_example:
			found["example"] = code.variable(self.example)
		return found
