"""A piece of HTML that a notebook displays, with no kernel and no script."""

from dataclasses import dataclass

from . import markup
from .style import styles


@dataclass(frozen=True)
class View:
	content: str
	#: What it says, for a terminal.
	text: str

	def show(self) -> None:
		from IPython.display import display

		display(self)

	def to_html(self) -> str:
		"""A fragment that holds its own styles and pictures."""
		return f"<style>{styles('theme', 'changes')}</style>{markup.block(self.content)}"

	def _repr_html_(self) -> str:
		return self.to_html()

	def __repr__(self) -> str:
		return self.text
