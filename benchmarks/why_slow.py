"""Whether `why_slow` accounts for a difference in speed, and whether its first cause is real.

    python -m benchmarks.why_slow [cpu] [fashion] [transformer] [resnet50]

The first cause is undone by keeping its nodes in the precision of the faster row. All cases
but `cpu` need a GPU, and `resnet50` needs timm.
"""

import sys
from functools import partial

import workbench as wb
from benchmarks.claims import Claims, all_hold


def claims(model: wb.Model, data: object, slow: str, fast: str, batch: int) -> Claims:
	study = wb.compare(model, [fast, slow], data=data, batch_sizes=batch, progress=False)
	causes = study.why_slow(slow, against=fast, progress=False)
	print(f"Batch {batch}.", *causes.attrs["notes"])
	for row in causes.itertuples():
		print(f"{row.extra_ms:+8.4f} {row.cause}: {row.explanation}")
	found, measured = causes.extra_ms.sum(), causes.attrs["difference_ms"]
	# Without a trace, the profiler's time is fitted to the whole calls, which favours this claim.
	how = "traced" if causes.attrs["traced"] else "fitted"
	yield (
		f"{how} causes add up to {found:.3g} ms, and {slow} takes {measured:.3g} more (±20%)",
		abs(found - measured) <= 0.2 * measured,
	)
	backend, precision = slow.split(":")
	keep = {f"node:{name}": fast.split(":")[1] for name in causes.nodes[0]}
	study.add(wb.Variant(backend, precision, keep=keep, name="undone"), progress=False)
	times, charged = study.table().latency_ms, causes.extra_ms[0]
	gained = times[slow] - times["undone"]
	yield (
		f"undoing '{causes.cause[0]}' gains {gained:.3g} ms of the {charged:.3g} ms charged (half)",
		gained >= charged / 2,
	)


def cpu() -> Claims:
	for batch in (1, 32):
		yield from claims(wb.load("example:fashion"), None, "ort:int8", "ort:fp32", batch)


def small(example: str) -> Claims:
	"""Each layer takes a few microseconds."""
	yield from claims(wb.load(f"example:{example}"), None, "trt:fp8", "trt:fp16", 1)


def resnet50() -> Claims:
	from benchmarks import nets

	network, images = nets.resnet50()
	yield from claims(wb.load(network, images[:2]), images, "trt:fp8", "trt:fp16", 32)


if __name__ == "__main__":
	examples = {name: partial(small, name) for name in ("fashion", "transformer")}
	sys.exit(not all_hold({"cpu": cpu, **examples, "resnet50": resnet50}, sys.argv[1:] or ["cpu"]))
