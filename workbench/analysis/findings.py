"""What blame says about one cause."""

import math
from dataclasses import dataclass

import pandas as pd

_COLUMNS = [
	"node",
	"module",
	"op",
	"cause",
	"harm",
	"effect",
	"if_fixed",
	"explanation",
	"nodes",
]
HARMLESS = "harmless overflow"
#: A mechanism is the cause if the effect is this many times larger with it than without.
DECISIVE = 3.0
#: Errors add as squares, so a part with this share of an effect is half of it.
MOSTLY = math.sqrt(0.5)


@dataclass
class Finding:
	#: The step that it is filed under, and all that must be held in fp32 to remove it.
	at: int
	positions: tuple[int, ...]
	cause: str
	effect: float
	explanation: str
	harm: float = 0.0
	#: It ranks the causes whose harm is equal.
	signal: float = 0.0

	@property
	def rank(self) -> tuple[float, ...]:
		harm = 0.0 if math.isnan(self.harm) else self.harm
		return self.cause == HARMLESS, -harm, -self.signal, -self.effect


def table_of_causes(rows: list[list[object]], notes: list[str]) -> pd.DataFrame:
	figures = dict.fromkeys(["harm", "effect", "if_fixed"], float)
	table = pd.DataFrame(rows, columns=_COLUMNS).astype(figures)
	table.attrs["notes"] = notes
	return table


def notes_on_the_left_out(effects: list[float]) -> list[str]:
	largest = figure(max(effects, default=0))
	note = f"{len(effects):,} smaller causes are left out. Their largest effect is {largest}."
	return [note] * bool(effects)


def figure(value: float) -> str:
	"""95,671 or 2.1e7 or 0.0031"""
	if 100 <= abs(value) < 1e6:
		return f"{value:,.0f}"
	return f"{value:.2g}".replace("e+0", "e").replace("e+", "e").replace("e-0", "e-")
