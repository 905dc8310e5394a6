"""Real studies whose worst samples are known."""

import numpy as np

import workbench as wb
from tests.graphs import model_from_text

#: The position of the one sample that overflows fp16.
LATE = 69


def late_study():
	"""With its inputs. A sample is 1 MiB in and out, so the first 16 and 64 are kept."""
	model = model_from_text("g (float[N,1,512,512] x) => (float[N,1,512,512] y) { y = Mul(x, x) }")
	x = np.ones((72, 1, 512, 512), "f")
	x[:12] = 1.0004
	x[LATE], x[LATE, 0, 100:200, 300:340] = 2, 300
	variants = ["sim:fp16", "sim:tf32"]
	return wb.compare(model, variants, data=x, task="regression", latency=False), x


def two_output_study():
	"""In fp16, sample 5 is the worst, in output b; sample 2 is next, in output a."""
	model = model_from_text(
		"g (float[N,2,6,6] x) => (float[N,1,6,6] a, float[N,1,6,6] b) "
		"{ s = Mul(x, x)\n a, b = Split<axis=1, num_outputs=2>(s) }"
	)
	x = np.ones((8, 2, 6, 6), "f")
	x[2, 0], x[5, 1] = 1.0002, 1.0004
	return wb.compare(model, ["sim:bf16", "sim:fp16"], data=x, task="regression", latency=False)
