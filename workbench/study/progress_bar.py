"""The progress bar of the calls that block."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from tqdm import tqdm

from workbench.progress import Progress


@contextmanager
def watch(progress: bool | Progress) -> Iterator[Progress]:
	"""Turn a `progress=` argument (True, False or a callback) into a callback."""
	if callable(progress):
		yield progress
		return
	# Text rather than a widget, which would leave "Loading widget…" in a saved notebook.
	shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
	in_notebook = hasattr(shell, "kernel")
	with tqdm(
		total=1.0,
		file=sys.stdout if in_notebook else sys.stderr,
		disable=not progress or (False if in_notebook else None),
		bar_format="{percentage:3.0f}% {bar:20} {elapsed} {desc}",
		leave=False,
		delay=0.3,
		mininterval=0.2,
		miniters=0,
	) as bar:

		def show(stage: str, fraction: float | None) -> None:
			bar.set_description_str(stage, refresh=False)
			bar.update(0 if fraction is None else min(fraction, 1.0) - bar.n)

		yield show
