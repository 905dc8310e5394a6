"""Another model's engine, behind the inputs and outputs of the study's model."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from workbench.data import Profile
from workbench.errors import EngineError

from .backend import Destination, Launch, Layer, Route, Runner, Values
from .engine import Engine, Timer
from .matching import Match
from .values import as_array, deliver


class Adapter(Runner):
	def __init__(self, engine: Engine, match: Match, wanted: Sequence[Profile], notes: Sequence[str]) -> None:
		"""`wanted` are the study's profiles."""
		self._engine, self._match, info = engine, match, engine.info
		self.device, self.effective, self.timed = info.device, info.effective, info.timed
		self.size_bytes, self.cached = info.size_bytes, info.cached
		fitting = engine.profiles or match.its_profiles(wanted)
		self.profiles = tuple(dict.fromkeys(map(match.our_profile, fitting)))
		self.notes = (*match.notes, *notes, *info.notes)
		if (most := _largest_batch(self.profiles)) < _largest_batch(wanted):
			self.notes += (f"Its largest batch is {most}, so a larger one runs, and is timed, in slices.",)

	def run(self, feeds: Values, route: Route, destination: Destination) -> Values:
		outputs = self._match.results(self._engine.run(self._its(feeds)))
		return {name: deliver(array, destination) for name, array in outputs.items()}

	def layers(self, feeds: Values, route: Route) -> list[Layer]:
		return [Layer(*row) for row in self._engine.layers(self._its(feeds)).itertuples(False)]

	def close(self) -> None:
		self._engine.close()

	@property
	def last_ms(self) -> float | None:
		return self._engine.last_ms

	def launcher(self, feeds: Values, route: Route) -> Launch:
		return _Timed(self._engine.timer(self._its(feeds)))

	def measure(self, launch: Launch, count: int) -> tuple[list[float], bool]:
		assert isinstance(launch, _Timed)
		return launch.timer.device(count), launch.timer.launch_bound

	def files(self) -> dict[str, Path]:
		raise EngineError("This engine stands in for another model. Build from that one to save it.")

	def _its(self, feeds: Values) -> Values:
		return self._match.feeds({name: as_array(value) for name, value in feeds.items()})


@dataclass(frozen=True)
class _Timed:
	"""The inner engine times itself, so that no conversion is counted."""

	timer: Timer

	def __call__(self) -> object:
		return self.timer.device(1)


def _largest_batch(profiles: Sequence[Profile]) -> int:
	firsts = (next(iter(profile.ranges.values()))[2] for profile in profiles)
	return max((shape[0] for shape in firsts if shape), default=0)
