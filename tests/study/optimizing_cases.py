"""A model whose wide layers gain from int8, and whose narrow ones lose."""

import re

import numpy as np

from tests.graphs import model_from_text
from workbench.timing.rounds import Timing

NARROW = 4


def wide_and_narrow(wide=1024, blocks=6):
	rng = np.random.default_rng(0)

	def weight(inputs, outputs):
		return rng.normal(0, inputs**-0.5, (inputs, outputs)).astype("f")

	narrow = "\n".join(
		f"narrow{at} = MatMul(v{at}, n{at})\n v{at + 1} = Add(v{at}, narrow{at})" for at in range(blocks)
	)
	return model_from_text(
		f"""g (float[N,32,16] x) => (float[N,32,{NARROW}] y) {{
            first = MatMul(x, w0)
            up = MatMul(first, w1)
            active = Relu(up)
            down = MatMul(active, w2)
            v0 = Reshape(down, short)
            {narrow}
            y = ReduceMean<keepdims=0>(v{blocks}, axis)
        }}""",
		w0=weight(16, wide),
		w1=weight(wide, wide),
		w2=weight(wide, wide),
		short=np.array([0, 0, -1, NARROW]),
		axis=np.array([2]),
		**{f"n{at}": weight(NARROW, NARROW) for at in range(blocks)},
	)


def rows(count=16, seed=1):
	return np.random.default_rng(seed).standard_normal((count, 32, 16), np.float32)


def let_int8_win(monkeypatch):
	"""Engines are built and run for real, but each takes 10 ms less 1 for each layer in int8."""

	def time(self, contenders, effort):
		for one in contenders:
			count = re.match(r"int8 \((\d+) of", one.effective)
			rounds = np.full(20, 10.0 - (int(count[1]) if count else 0))
			one.timing = Timing(rounds, rounds)

	monkeypatch.setattr("workbench.study.optimizing._InWorkers.time", time)
	monkeypatch.setattr("workbench.study.optimizing._InWorkers.time_groups", lambda *_: [])
