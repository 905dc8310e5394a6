"""Whether `why_slow` accounts for a difference in speed, and whether its first cause is real.

    python -m benchmarks.why_slow [cpu] [gpu]

The first cause is undone by keeping its nodes in the precision of the faster row.
"""

import sys

import torch

import workbench as wb
from benchmarks.claims import Claims, all_hold

BATCH = 32


def claims(model: wb.Model, data: object, slow: str, fast: str) -> Claims:
    study = wb.compare(model, [fast, slow], data=data, batch_sizes=BATCH, progress=False)
    causes = study.why_slow(slow, against=fast, progress=False)
    for row in causes.itertuples():
        print(f"{row.extra_ms:+8.3f} {row.cause}: {row.explanation}")
    found, measured = causes.extra_ms.sum(), causes.attrs["difference_ms"]
    yield (
        f"the causes add up to {found:.3g} ms, and {slow} takes {measured:.3g} more (within 20%)",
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
    yield from claims(wb.load("example:fashion"), None, "ort:int8", "ort:fp32")


def gpu() -> Claims:
    import timm

    torch.manual_seed(0)
    network = timm.create_model("vit_base_patch16_224", depth=4).eval()
    images = torch.randn(BATCH, 3, 224, 224)
    yield from claims(wb.load(network, images[:2]), images, "trt:fp8", "trt:fp16")


if __name__ == "__main__":
    sys.exit(not all_hold({"cpu": cpu, "gpu": gpu}, sys.argv[1:] or ["cpu"]))
