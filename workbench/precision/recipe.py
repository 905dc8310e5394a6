"""What a user asks for: a precision, the nodes to keep out of it, and how to quantize."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from numbers import Real
from typing import Any

import onnx_ir as ir

from workbench.errors import VariantError, did_you_mean
from workbench.models import module_path

from .formats import FORMATS, HALVES, parse_precision
from .schemes import CALIBRATED, SCHEMES

CALIBRATORS = ("auto", "max", "percentile", "mse")
DEFAULT_CALIBRATOR = "auto"
WEIGHTS = ("round", "awq", "gptq")
#: Rises when a recipe's defaults change. Those of 1 spare no head, let the rest overflow, and have
#: neither zero points nor smoothing.
VERSION = 2
_DEFAULT_SMOOTHING = 0.75
_KINDS = ("node", "module", "op")
_PERCENTILE = re.compile(r"percentile[:= ]\s*(\d+(?:\.\d*)?)")


@dataclass(frozen=True)
class Recipe:
	"""A precision and its options, before they meet a model.

	Attributes:
	    keep: Patterns for the nodes to hold at fp32, or `{pattern: format}`. Later ones win.
	    rest: The format of the nodes that a quantized precision leaves.
	    calibrator: One of `CALIBRATORS`, or a share such as "percentile:99.9".
	    smooth: How much of the activations' outliers to move into the weights, from 0 to 1.
	        None smooths where that is found to help.
	    accumulate: "fp32" has fp16 products add up their terms in fp32; None leaves it open.
	    weights: "awq" or "gptq" fits the weights to the samples; None rounds them plainly.
	    block: How many int4 weights share a scale; None is the format's own.
	    symmetric: Gives int8 inputs no zero point, even where the target takes one.
	    open_rest: `rest` is only a default, and gives way to fp32 where it would overflow.
	    version: Whose defaults hold for what the others leave open.
	"""

	precision: str
	keep: Any = ()
	rest: str = "fp16"
	calibrator: str | None = None
	smooth: float | None = None
	accumulate: str | None = None
	weights: str | None = None
	block: int | None = None
	symmetric: bool = False
	open_rest: bool = False
	version: int = VERSION

	def __post_init__(self) -> None:
		object.__setattr__(self, "precision", parse_precision(self.precision))
		object.__setattr__(self, "keep", _parse_keep(self.keep))
		object.__setattr__(self, "rest", _parse_rest(self.rest))
		object.__setattr__(self, "calibrator", _parse_calibrator(self.calibrator))
		object.__setattr__(self, "smooth", _parse_smooth(self.smooth))
		object.__setattr__(self, "accumulate", _parse_accumulate(self.accumulate))
		object.__setattr__(self, "weights", _parse_weights(self.weights))
		object.__setattr__(self, "block", _parse_block(self.block, self.formats))
		self._check()

	def _check(self) -> None:
		if self.weights and self.formats.isdisjoint(SCHEMES):
			raise VariantError(
				f"weights={self.weights!r} chooses how weights are quantized, and {self.precision} "
				"quantizes none. Use it with a precision such as int4."
			)
		if self.weights == "awq" and self.smooth:
			raise VariantError("AWQ and smooth= both rescale a layer's input. Use one of them.")
		if self.version not in range(1, VERSION + 1):
			raise VariantError(
				f"This release knows the recipes 1 to {VERSION}, and not {self.version!r}. "
				"If a later release saved it, upgrade precision-workbench."
			)

	def __hash__(self) -> int:
		return hash(repr(self))

	@property
	def kept(self) -> dict[str, str]:
		"""`keep` as `{pattern: format}`."""
		return dict(self.keep) if isinstance(self.keep, dict) else dict.fromkeys(self.keep, "fp32")

	@property
	def formats(self) -> set[str]:
		"""Those that it asks any node to take, but for `rest`."""
		return {self.precision, *self.kept.values()}

	@property
	def calibrates(self) -> bool:
		"""Whether it is fitted to samples, which then cannot judge it."""
		return bool(self.weights) or not self.formats.isdisjoint(CALIBRATED)

	@property
	def reads_samples(self) -> bool:
		return self.calibrates or self.guards_rest

	@property
	def guards_rest(self) -> bool:
		is_quantized = self.precision in SCHEMES
		return is_quantized and self.open_rest and self.rest == "fp16" and self.version > 1

	@property
	def spares_heads(self) -> bool:
		return self.precision in SCHEMES and self.version > 1

	@property
	def smooths_itself(self) -> bool:
		return self.smooth is None and self.weights != "awq" and self.version > 1

	@property
	def may_be_asymmetric(self) -> bool:
		return not self.symmetric and self.version > 1

	def block_of(self, name: str) -> int | None:
		scheme = SCHEMES[name]
		return self.block if self.block in scheme.other_blocks else scheme.block

	@property
	def base(self) -> str:
		"""The format of a node that is neither kept nor quantized."""
		return self.rest if FORMATS[self.precision].quantized else self.precision


def select_nodes(graph: ir.Model | ir.Graph, patterns: str | Iterable[str]) -> set[str]:
	"""Return the names of the nodes that any pattern matches.

	A pattern is a glob over node names, operators and module paths, and a module holds the
	modules inside it. `node:`, `op:` or `module:` narrows it.
	"""
	return set().union(*select_each(graph, [patterns] if isinstance(patterns, str) else patterns))


def select_each(graph: ir.Model | ir.Graph, patterns: Iterable[str]) -> list[set[str]]:
	"""Return the nodes of each pattern in turn."""
	nodes = (graph.graph if isinstance(graph, ir.Model) else graph).all_nodes()
	labels: dict[str, dict[str, set[str]]] = {kind: {} for kind in _KINDS}
	for node in nodes:
		parts = module_path(node).split(".")
		modules = [".".join(parts[: depth + 1]) for depth in range(len(parts)) if parts[0]]
		named = [node.name or ""], modules, [node.op_type]
		for kind, texts in zip(_KINDS, named, strict=True):
			for text in texts:
				labels[kind].setdefault(text, set()).add(node.name or "")
	return [_select(labels, pattern) for pattern in patterns]


def _select(labels: dict[str, dict[str, set[str]]], pattern: str) -> set[str]:
	prefix, colon, rest = pattern.partition(":")
	kinds, glob = ((prefix,), rest) if colon and prefix in _KINDS else (_KINDS, pattern)
	found: set[str] = set()
	for kind in kinds:
		if glob in labels[kind]:  # a name as it stands, even if it holds brackets
			found |= labels[kind][glob]
		else:
			found = found.union(*(labels[kind][t] for t in labels[kind] if fnmatchcase(t, glob)))
	if not found:
		known = [text for kind in kinds for text in labels[kind]]
		hint = did_you_mean(glob.strip("*"), known)
		if any(glob in text for text in known):
			hint = f" Did you mean '*{glob}*'?"
		raise VariantError(f"The keep pattern {pattern!r} matches no {' or '.join(kinds)} in this model.{hint}")
	return found


def _parse_keep(keep: Any) -> tuple[str, ...] | dict[str, str]:
	if keep is None:
		return ()
	if isinstance(keep, str) or not isinstance(keep, Iterable):
		keep = [keep]
	patterns = tuple(keep)
	for pattern in patterns:
		if not isinstance(pattern, str):
			raise VariantError(
				f"keep= holds {pattern!r}, which is not text. Give node names, operators or "
				"module paths, such as keep=['Softmax', '*.layer_norm']."
			)
	if isinstance(keep, Mapping) and keep:
		return {pattern: parse_precision(name) for pattern, name in keep.items()}
	return tuple(sorted(patterns)) if isinstance(keep, set | frozenset) else patterns


def _parse_rest(rest: str | None) -> str:
	name = parse_precision("fp16" if rest is None else rest)
	if name not in ("fp32", *HALVES):
		raise VariantError(f"rest={rest!r} cannot hold the nodes that are not quantized. Use fp16, bf16 or fp32.")
	return name


def _parse_accumulate(accumulate: object) -> str | None:
	if isinstance(accumulate, bool) or (accumulate and parse_precision(accumulate) != "fp32"):
		raise VariantError(
			f"accumulate={accumulate!r} cannot be asked for. Use 'fp32', or leave it out and the "
			"back end chooses: TensorRT adds up fp16 products in fp16."
		)
	return "fp32" if accumulate else None


def _parse_calibrator(calibrator: str | None) -> str | None:
	if calibrator is None:
		return None
	name = str(calibrator).strip().lower()
	name = {"minmax": "max", "absmax": "max"}.get(name, name)
	if (share := _PERCENTILE.fullmatch(name)) and 0 < float(share[1]) <= 100:
		return f"percentile:{share[1]}"
	if name not in CALIBRATORS:
		raise VariantError(
			f"Unknown calibrator {calibrator!r}.{did_you_mean(name, CALIBRATORS)} Choose from "
			f"{', '.join(CALIBRATORS)}, or give a share up to 100, such as 'percentile:99.9'."
		)
	return name


def _parse_smooth(smooth: object) -> float | None:
	if smooth is None:
		return None
	if smooth is True:
		return _DEFAULT_SMOOTHING
	if not isinstance(smooth, Real) or not 0 <= float(smooth) <= 1:
		raise VariantError(f"smooth={smooth!r} is not a strength from 0 to 1. Try smooth=0.75.")
	return float(smooth)


def _parse_weights(weights: object) -> str | None:
	name = "round" if weights is None else str(weights).strip().lower()
	if name not in (*WEIGHTS, "rtn"):
		raise VariantError(
			f"Unknown weights={weights!r}.{did_you_mean(name, WEIGHTS)} Choose from {', '.join(WEIGHTS)}."
		)
	return None if name in ("round", "rtn") else name


def _parse_block(block: Any, formats: set[str]) -> int | None:
	choosing = [scheme for name, scheme in SCHEMES.items() if scheme.other_blocks]
	sizes = sorted({s.block or 0 for s in choosing}.union(*(s.other_blocks for s in choosing)))
	if block is not None and formats.isdisjoint(scheme.grid.name for scheme in choosing):
		names = " and ".join(scheme.grid.name for scheme in choosing)
		raise VariantError(f"block= is an option of {names}. Other formats fix their own blocks.")
	if block is not None and block not in sizes:
		raise VariantError(f"block={block!r} is not one of {', '.join(map(str, sizes))}.")
	return None if block is None else int(block)
