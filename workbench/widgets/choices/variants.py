"""What to compare: cells of the grid with their options, and variants that it cannot express."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import workbench as wb
from workbench.engines import BACKENDS, why_unavailable
from workbench.names import unused_name
from workbench.precision import FORMATS, SCHEMES
from workbench.widgets import code
from workbench.widgets.code import Arguments

GRID = tuple(wb.Variant(backend, precision) for backend in BACKENDS for precision in FORMATS)


@dataclass(frozen=True)
class Extra:
	"""A variant outside the grid, such as a tuned one."""

	variant: wb.Variant
	ticked: bool = True
	#: The name of the variant in which layers were kept to make this one.
	kept_from: str | None = None


@dataclass(frozen=True)
class VariantsChoice:
	ticked: frozenset[wb.Variant] = frozenset()
	extras: tuple[Extra, ...] = ()
	calibrator: str | None = None
	#: The variable that holds the samples to calibrate on.
	calibration: str | None = None
	smooth: bool | None = None
	weights: str | None = None
	block: int | None = None
	symmetric: bool = False
	rest: str | None = None
	keep: str = ""
	fp32_sums: bool = False

	def fitted(self, model: wb.Model, before: wb.Model | None) -> "VariantsChoice":
		"""The user's own ticks outlast a model, and what names nodes lasts as long as the graph."""
		usual = wb.default_variants(model)
		ticked = frozenset(usual).intersection(GRID)
		if before and self.ticked != frozenset(wb.default_variants(before)).intersection(GRID):
			ticked = frozenset(one for one in self.ticked if not why_unavailable(one, model))
		if before and (before.name, before.operators) == (model.name, model.operators):
			return replace(self, ticked=ticked)
		extras = tuple(Extra(variant) for variant in usual if variant not in GRID)
		return replace(self, ticked=ticked, extras=extras, keep="")

	def listed(self, *, with_grid: bool = True) -> list[wb.Variant]:
		cells = [self._with_options(cell) for cell in GRID if with_grid and cell in self.ticked]
		return [*cells, *(extra.variant for extra in self.extras if extra.ticked)]

	def arguments(self) -> Arguments:
		return {"calibration": code.variable(self.calibration)} if self.calibration else {}

	def ticking(self, variant: wb.Variant, ticked: bool = True) -> "VariantsChoice":
		"""A variant that is new becomes an extra."""
		if variant in GRID:
			cells = self.ticked | {variant} if ticked else self.ticked - {variant}
			return replace(self, ticked=cells)
		if all(extra.variant != variant for extra in self.extras):
			others = (extra for extra in self.extras if extra.variant.name != variant.name)
			return replace(self, extras=(*others, Extra(variant, ticked)))
		extras = (replace(e, ticked=ticked) if e.variant == variant else e for e in self.extras)
		return replace(self, extras=tuple(extras))

	def keeping(
		self, base: wb.Variant, nodes: Iterable[str], rows: Collection[str]
	) -> tuple["VariantsChoice", wb.Variant]:
		"""Add a variant that keeps these nodes in fp32, with all that were kept in `base` so far.

		The one that it grows from makes way for it, unless that is among the study's `rows`.
		"""
		origin = next((e.kept_from for e in self.extras if e.variant == base), None) or base.name
		grown = [extra.variant for extra in self.extras if extra.kept_from == origin]
		last = grown[-1] if grown else base
		patterns = [f"node:{node}" for node in nodes]
		keep: dict[str, str] | tuple[str, ...]
		if isinstance(last.keep, Mapping):
			keep = {**last.keep, **dict.fromkeys(patterns, "fp32")}
		else:
			keep = tuple(dict.fromkeys([*last.keep, *patterns]))
		if keep == last.keep:
			return (self.ticking(last) if grown else self), last
		extras = [e for e in self.extras if e.variant != last or last.name in rows]
		taken = {*rows, *(extra.variant.name for extra in extras)}
		stem = f"{last.backend}:{last.precision}, {len(keep)} kept"
		kept = last.replace(keep=keep, name=unused_name(stem, taken, " ({})"))
		return replace(self, extras=(*extras, Extra(kept, kept_from=origin))), kept

	def _with_options(self, variant: wb.Variant) -> wb.Variant:
		"""Each option goes to the variants that it can change."""
		options: dict[str, Any] = {}
		if variant.precision not in ("fp32", "tf32"):
			options["keep"] = [word.strip() for word in self.keep.split(",") if word.strip()]
		if variant.backend != "torch" and (scheme := SCHEMES.get(variant.precision)):
			options |= {"rest": self.rest, "weights": self.weights}
			if scheme.inputs == "static":
				options["calibrator"] = self.calibrator
			if scheme.needs_ranges and self.weights != "awq":
				options["smooth"] = self.smooth
			if scheme.other_blocks:
				options["block"] = self.block
			if variant.precision == "int8" and "symmetric" in BACKENDS[variant.backend].options:
				options["symmetric"] = self.symmetric
		in_fp16 = variant.replace(**options).recipe.base == "fp16"
		if self.fp32_sums and in_fp16 and "accumulate" in BACKENDS[variant.backend].options:
			options["accumulate"] = "fp32"
		return variant.replace(**options)
