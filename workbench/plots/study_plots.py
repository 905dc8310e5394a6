"""`study.plot`: every figure of a study."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from workbench.errors import StudyError
from workbench.results.analyses import LayerSample
from workbench.results.record import Record

from . import changes, graph, heatmaps, histogram, latency, layers, slowness, tradeoff
from .figure import Figure
from .view import View

#: A variant's name or a `Variant`, or several of them. None stands for all that ran.
Variants = Any


class StudyPlots:
	"""Each method returns a plotly figure, except `changes` and `graph`, which return HTML.

	A live study passes the functions that add a missing analysis to the record.
	"""

	def __init__(
		self,
		record: Record,
		analyse: Callable[[str], object] | None = None,
		*,
		blame: Callable[[str], object] | None = None,
		inspect: Callable[[str, str], object] | None = None,
		why_slow: Callable[[str], object] | None = None,
	) -> None:
		self._record = record
		self._analyse, self._blame, self._inspect = analyse, blame, inspect
		self._why_slow = why_slow

	def tradeoff(self, measure: str | None = None) -> Figure:
		"""Harm against latency (or size), the Pareto front, and the plans that `tune` tried.

		`measure="rel_error"` draws the relative error, as a study with no task always does.
		"""
		return tradeoff.tradeoff(self._record, measure)

	def changes(self, variant: Variants = None) -> View:
		"""The samples whose answers change the most, with the answers before and after."""
		views = [changes.changes(self._record, name) for name in self._names(variant)]
		return View("".join(one.content for one in views), "\n".join(one.text for one in views))

	def latency(self, batch: int | None = None, shape: str | None = None) -> Figure:
		"""The spread of the calls at one timed shape, and throughput if several were timed."""
		return latency.latency(self._record, batch, shape)

	def throughput(self) -> Figure:
		"""Samples a second at each timed batch size or shape."""
		return latency.throughput(self._record)

	def errors(
		self,
		variant: Variants = None,
		output: str | None = None,
		sample: int | None = None,
		channel: int | None = None,
		relative: bool = False,
	) -> Figure:
		"""Heatmaps of one output's errors, the variants side by side on one colour scale.

		`sample` is a position, as in `study.outputs()` and `study.worst_samples()`. Left out, the
		output is the worst one, and so is the sample of an image or a sequence; class scores show
		every sample.
		"""
		tensors = heatmaps.output_tensors(self._record, self._names(variant), output, sample)
		return heatmaps.heatmaps(self._record, tensors, sample, channel, relative)

	def layers(self, variant: Variants = None, match: str | None = None) -> Figure:
		"""The layer-by-variant heatmap. `match` keeps the layers whose name contains that text."""
		return layers.layer_heatmap(self._record, self._analysed(variant), match)

	def propagation(self, variant: Variants = None) -> Figure:
		"""The accumulated error after each layer."""
		return layers.propagation(self._record, self._analysed(variant))

	def graph(self, variant: Any) -> View:
		"""The network, with modules that unfold, coloured by error, blame, precision or time."""
		return graph.graph(self._record, self._analysed(variant)[0])

	def layer_times(self, variant: Any) -> Figure:
		"""The slowest layers of an engine."""
		return layers.layer_times(self._record, self._analysed(variant)[0])

	def blame(self, variant: Any) -> Figure:
		"""The causes of a variant's error, the most harmful first."""
		name = self._names(variant)[0]
		_require(self._record.blame, name, self._blame, "blame", name)
		return layers.blame(self._record, name)

	def why_slow(self, variant: Any) -> Figure:
		"""The causes of a variant's extra time, as `study.why_slow` last found them."""
		name = self._names(variant)[0]
		_require(self._record.slowness, name, self._why_slow, "why_slow", name)
		return slowness.slowness(self._record, name)

	def histogram(self, variant: Any, node: str) -> Figure:
		"""One layer's values against the range and the grid of its format."""
		name = self._names(variant)[0]
		return histogram.histogram(self._record, name, self._layer(name, node))

	def layer_errors(
		self,
		variant: Any,
		node: str,
		sample: int | None = None,
		channel: int | None = None,
		relative: bool = False,
	) -> Figure:
		"""The heatmap of one layer's output."""
		name = self._names(variant)[0]
		tensors = heatmaps.layer_tensors(self._record, name, self._layer(name, node))
		return heatmaps.heatmaps(self._record, tensors, sample, channel, relative)

	def __repr__(self) -> str:
		methods = [name for name in vars(StudyPlots) if not name.startswith("_")]
		return f"<study.plot: {', '.join(f'{name}()' for name in methods)}>"

	def _names(self, variant: Variants) -> list[str]:
		if variant is None:
			variant = self._record.measured
		if isinstance(variant, str) or not isinstance(variant, Sequence):
			variant = [variant]
		if not variant:
			raise StudyError("No variant has run, so there is nothing to draw.")
		return [self._record.measured_row(getattr(one, "name", one)).name for one in variant]

	def _analysed(self, variant: Variants) -> list[str]:
		record, names = self._record, self._names(variant)
		if variant is None:
			possible = [name for name in names if self._analyse and record.rows[name].has_nodes]
			names = [name for name in names if name in record.layers or name in possible] or names
		for name in names:
			_require(record.layers, name, self._analyse, "layers", name)
		return names

	def _layer(self, name: str, node: str) -> LayerSample:
		made = self._record.layer_samples.get(name, {})
		_require(made, node, self._inspect, "inspect", name, node)
		return self._record.layer_samples[name][node]


def _require(
	made: Mapping[str, Any],
	key: str,
	make: Callable[..., object] | None,
	call: str,
	*arguments: str,
) -> None:
	if key in made:
		return
	if make is None:
		raise StudyError(
			f"This study does not hold that analysis yet. Call study.{call}"
			f"({', '.join(map(repr, arguments))}) first; a saved study needs "
			"wb.load_study(path, model=, data=) for that."
		)
	make(*arguments)
