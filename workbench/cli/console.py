"""Output that any console or pipe can take, and arguments as they were typed."""

import codecs
import io
import sys
from typing import Any

from typer.core import TyperGroup

_HANDLER = "workbench"
_SPELLED = {"≤": "<=", "→": "->", "±": "+/-", "…": "...", "³": "^3"} | dict(zip("−–×·µ“”", '--x*u""', strict=True))


class Commands(TyperGroup):
	def main(self, *args: Any, **options: Any) -> Any:
		for stream in (sys.stdout, sys.stderr):
			if isinstance(stream, io.TextIOWrapper):
				stream.reconfigure(errors=_HANDLER, line_buffering=True)
		# On Windows, typer would turn even a quoted `--keep "model*"` into the names of files.
		options["windows_expand_args"] = False
		return super().main(*args, **options)


def tell(text: str) -> None:
	"""Print what is no part of the result."""
	print(text, file=sys.stderr)


def _spell(error: Any) -> tuple[str, int]:
	"""Our symbols in ASCII, and any other character as its escape."""
	lacking = error.object[error.start : error.end]
	return "".join(_SPELLED.get(one, ascii(one)[1:-1]) for one in lacking), error.end


codecs.register_error(_HANDLER, _spell)
