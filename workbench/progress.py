"""How long-running work says where it is."""

from collections.abc import Callable

#: Called with what is being done and, where known, the share of it that is finished.
#: It may raise `Cancelled` to stop the work.
Progress = Callable[[str, float | None], None]


def ignore(stage: str, fraction: float | None) -> None:
	"""The `Progress` of a caller that is not watching."""
