"""The clocks here are made up, so nothing depends on the speed of the machine."""

import numpy as np
import pytest
import scipy.stats

from workbench.timing.rounds import (
	Schedule,
	is_known,
	median_interval,
	same_speed,
	speedup,
	time_in_turns,
)


def clock(milliseconds, rng, noise=0.03, log=None):
	def times(count):
		if log is not None:
			log.append((milliseconds, count))
		mood = rng.lognormal(0, noise)  # shared by a block, as on a real machine
		return list(milliseconds * mood * rng.lognormal(0, noise, count))

	return times


@pytest.mark.parametrize("count", [8, 9, 20, 57, 400])
def test_the_interval_is_the_narrowest_that_the_binomial_law_allows(count):
	rank = int(median_interval(np.arange(count)).low)
	coverage = [1 - 2 * scipy.stats.binom.cdf(k, count, 0.5) for k in (rank, rank + 1)]
	assert coverage[0] >= 0.99 > coverage[1]


@pytest.mark.parametrize(("slower", "equal"), [(1.0, True), (1.05, False)])
def test_copies_are_called_equal_and_five_percent_is_found(slower, equal):
	for seed in range(20):
		rng = np.random.default_rng(seed)
		clocks = {"a": clock(1, rng, 0.01), "b": clock(slower, rng, 0.01)}
		timings = time_in_turns(clocks, Schedule(time_budget=60))
		assert same_speed(timings["a"], timings["b"]) is equal
		assert speedup(timings["a"], timings["b"]).middle == pytest.approx(slower, rel=0.02)


def test_fixed_counts_are_kept_and_the_variants_take_turns():
	rng, log = np.random.default_rng(0), []
	clocks = {"a": clock(1, rng, log=log), "b": clock(2, rng, log=log)}
	timings = time_in_turns(clocks, Schedule(warmup=20, runs=103))
	assert log[:2] == [(1, 20), (2, 20)]
	assert [len(timing.device_ms) for timing in timings.values()] == [103, 103]
	assert all({log[at][0], log[at + 1][0]} == {1, 2} for at in range(0, len(log), 2))


def test_warm_up_outlasts_compilation():
	slow_calls = [900.0, 300.0, 50.0, 9.0]
	timing = time_in_turns(
		{"a": lambda count: [slow_calls.pop(0) if slow_calls else 1.0 for _ in range(count)]},
		Schedule(),
	)["a"]
	assert timing.device_ms.max() == 1.0


def test_noise_and_too_few_runs_are_put_in_words():
	rng = np.random.default_rng(0)
	assert "Noisy" in time_in_turns({"a": clock(1, rng, 0.5)}, Schedule(runs=40))["a"].note
	few = time_in_turns({"a": clock(1, rng), "b": clock(2, rng)}, Schedule(runs=2))
	assert "Too few runs" in few["a"].note
	assert not is_known(speedup(few["a"], few["b"]), *few.values())
	assert not same_speed(few["a"], few["a"])
