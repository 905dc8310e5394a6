"""Fallback: a row of engines, some in TensorRT and some in ONNX Runtime, run as one."""

import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from workbench.engines.backend import Destination, Layer, Route, Runner, Values
from workbench.engines.routing import Router
from workbench.engines.values import as_array, deliver, is_tensor
from workbench.models import TensorSpec


class Link(NamedTuple):
	runner: Runner
	inputs: Sequence[TensorSpec]


class Chain(Runner):
	def __init__(self, links: Sequence[Link], outputs: Sequence[str], device: str) -> None:
		self.device = device
		self.size_bytes = sum(link.runner.size_bytes for link in links)
		self._links = list(links)
		self._routers = [Router(inputs, runner.profiles, runner.shape_inputs) for runner, inputs in links]
		self._outputs = outputs
		self._last_ms: float | None = None

	def run(self, feeds: Values, route: Route, destination: Destination) -> Values:
		start = time.perf_counter()
		values = dict(feeds)
		for _ in self._advance(values, route):
			pass
		for name in feeds.keys() & self._outputs:
			values[name] = values[name].clone() if is_tensor(values[name]) else values[name].copy()
		outputs = {name: deliver(values[name], destination) for name in self._outputs}
		self._last_ms = (time.perf_counter() - start) * 1e3
		return outputs

	@property
	def last_ms(self) -> float | None:
		return self._last_ms

	def layers(self, feeds: Values, route: Route) -> list[Layer]:
		layers = []
		for runner, own_feeds, own_route in self._advance(dict(feeds), route):
			where = "ONNX Runtime " if runner.device == "cpu" else ""
			for layer in runner.layers(own_feeds, own_route):
				layers.append(layer._replace(type=where + layer.type))
		return layers

	def files(self) -> dict[str, Path]:
		each = enumerate(link.runner.files() for link in self._links)
		return {f"{index}-{name}": file for index, files in each for name, file in files.items()}

	def close(self) -> None:
		while self._links:
			self._links.pop().runner.close()

	def _advance(self, values: Values, route: Route) -> Iterator[tuple[Runner, Values, Route]]:
		"""Run each link, adding its outputs to `values`, and yield what it was given."""
		for (runner, inputs), router in zip(self._links, self._routers, strict=True):
			on_gpu = runner.device != "cpu"
			given = {s.name: values[s.name] if on_gpu else as_array(values[s.name]) for s in inputs}
			feeds, course = router.route(given, route.profile if runner.profiles else None)
			values |= runner.run(feeds, course.route, "cuda" if on_gpu else "numpy")
			yield runner, feeds, course.route
