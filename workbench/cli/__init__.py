"""The command line. Libraries are imported inside the commands, so that `--help` is quick."""

import typer

import workbench as wb

from .comparing import combine, compare
from .console import Commands
from .local import copy_lessons, doctor, lab
from .one_variant import blame, export, optimize, tune
from .options import on_a_model

__all__ = ["app", "copy_lessons"]

app = typer.Typer(
	cls=Commands,
	help=wb.__doc__,
	no_args_is_help=True,
	add_completion=False,
	rich_markup_mode=None,
	pretty_exceptions_enable=False,
)
app.command(context_settings={"allow_extra_args": True, "ignore_unknown_options": True})(lab)
for work in (compare, blame, tune, optimize, export):
	app.command()(on_a_model(work))  # type: ignore[arg-type]
app.command()(combine)
app.command()(doctor)
