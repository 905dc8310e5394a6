"""A study, with the choices that made it and the code that makes it again."""

from dataclasses import dataclass, field, replace

import workbench as wb
from workbench.names import unused_name
from workbench.results.analyses import CANCELLED

from . import code, notebook
from .choices import Choices
from .code import Arguments


@dataclass(frozen=True)
class Call:
	"""A call in Show code: of one of the study's methods, or the one that gives the study."""

	function: str
	arguments: tuple[str, ...] = ()
	keywords: Arguments = field(default_factory=dict)
	#: A line of comment to put above it.
	remark: str = ""
	printed: bool = False

	def written(self, opening: str) -> str:
		text = code.call(opening + self.function, *self.arguments, **self.keywords)
		text += ".show()" * self.function.startswith("plot.")
		text = f"print({text})" if self.printed else text
		return f"# {self.remark}\n{text}" if self.remark else text


@dataclass(frozen=True, eq=False)
class Results:
	study: wb.Study
	choices: Choices
	#: The call that made the study, or the code of one that was opened.
	origin: Call | str
	#: What was done with it since.
	steps: tuple[Call, ...] = ()
	#: What the chosen files and variables held. They are None for a study that was opened.
	samples_digest: object = None
	options_digest: object = None
	#: The model's `meaning`, likewise.
	meaning: object = None
	measuring: bool = False

	@property
	def variants(self) -> list[wb.Variant]:
		"""Those that it was asked to measure, which the plan of a cancelled search is not."""
		record, rows = self.study.record, self.study.record.rows
		found = {*record.searches, *(one.chosen for one in record.optimizations)}
		unasked = {name for name in found & rows.keys() if rows[name].status == CANCELLED}
		return [variant for variant in self.study.variants if variant.name not in unasked]

	def after(self, step: Call) -> "Results":
		return replace(self, steps=(*self.steps, step))


def script(origin: Call | str | None, steps: tuple[Call, ...] = ()) -> str:
	"""It sets one variable, under a name that the notebook does not use."""
	lines, name = ["import workbench as wb", ""], unused_name("study", notebook.variables(), "_{}")
	if origin is not None:
		made = f"{name} = {origin}" if isinstance(origin, str) else origin.written(f"{name} = ")
		lines += [made, *(step.written(f"{name}.") for step in steps), name]
	return "\n".join(lines)
