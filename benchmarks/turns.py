"""Timing contenders in turns, so that a drifting clock favours none."""

from collections.abc import Callable

import numpy as np

ROUNDS = 10
CALLS = 30


def in_turns(*contenders: Callable[[], float]) -> list[float]:
	rounds = [[measure() for measure in contenders] for _ in range(1 + ROUNDS)]
	return np.median(rounds[1:], axis=0).tolist()
