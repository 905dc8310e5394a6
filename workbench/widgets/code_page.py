"""The Python that does what was clicked."""

from html import escape

from workbench.errors import WorkbenchError
from workbench.results.analyses import CANCELLED

from .controls import hint, message
from .page import Page
from .results import script
from .running import compare_call
from .state import WidgetState
from .views import Markup


def shown_code(state: WidgetState) -> str:
	if results := state.results:
		return script(results.origin, results.steps)
	model, samples = state.loaded_model, state.samples
	if model is None or samples is None:
		return script(None)
	return script(compare_call(model, samples, state.choices))


class CodePage(Page):
	title = "Show code"
	shows_variables = True

	def __init__(self, state: WidgetState) -> None:
		super().__init__(state)
		self._text = Markup()
		self.children = [self._text]

	def draw(self) -> None:
		about = (
			"This does in Python what you did by clicking. Paste it into a cell. It reads your "
			"files and variables as they are then, and overwrites no variable."
		)
		if (results := self.state.results) and not isinstance(results.origin, str):
			rows = results.study.record.rows
			if any(rows[variant.name].status == CANCELLED for variant in results.variants):
				about += " It also measures the rows that you cancelled."
		try:
			written = shown_code(self.state)
		except WorkbenchError as error:
			self._text.show(message(str(error), tone="problem"))
			return
		self._text.show(
			hint(about) + f'<pre class="pwb-code">{escape(written)}</pre>'
			'<button class="jupyter-button pwb-copy">Copy</button>'
		)
