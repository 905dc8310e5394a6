"""How long a study takes from a cold start, and when it is repeated.

python -m benchmarks.study_speed cpu     the bundled example
python -m benchmarks.study_speed gpu     ResNet-50 at four TensorRT precisions (timm)

Cold means a new Python process and an empty cache. The repeat follows in the same process.
"""

import os
import subprocess
import sys
import tempfile
import time

RESNET = """
from benchmarks.peers.networks import images, timm_module
module, x = timm_module("resnet50"), images(8)
study = lambda: wb.compare(module, ["trt:fp32", "trt:fp16", "trt:bf16", "trt:fp8"], data=x)
"""
TIMED = """
import time, workbench as wb
{setup}
for _ in range(2):
    started = time.perf_counter()
    table = study().table()
    print(time.perf_counter() - started)
    assert set(table["status"]) == {{"ok"}}, table["note"].tolist()
"""


def in_new_process(code: str, cache: str) -> tuple[float, list[float]]:
    """The seconds that the whole process took, and the figures that it printed."""
    started = time.perf_counter()
    environment = {**os.environ, "WORKBENCH_CACHE": cache}
    printed = subprocess.check_output([sys.executable, "-c", code], env=environment)
    return time.perf_counter() - started, [float(line) for line in printed.split()]


def cold_and_repeated(title: str, setup: str) -> None:
    with tempfile.TemporaryDirectory() as cache:
        _, (cold, again) = in_new_process(TIMED.format(setup=setup), cache)
    print(f"{title}: {cold:.2f} s cold, {again:.2f} s repeated ({cold / again:.1f}× quicker)")


def cpu() -> None:
    with tempfile.TemporaryDirectory() as cache:
        floor, _ = in_new_process("pass", cache)
        imported, _ = in_new_process("import workbench", cache)
        whole, _ = in_new_process("import workbench as wb; wb.compare('example:fashion')", cache)
    print(f"import workbench: {imported:.3f} s, where Python alone takes {floor:.3f} s")
    print(f"The example's default study, cold, with start-up and imports: {whole:.1f} s")
    untimed = "compare = wb.compare\nstudy = lambda: compare('example:fashion', latency=False)"
    cold_and_repeated("The same without timing", untimed)


def gpu() -> None:
    cold_and_repeated("ResNet-50 from a module, four TensorRT precisions", RESNET)


if __name__ == "__main__":
    {"cpu": cpu, "gpu": gpu}[sys.argv[1] if sys.argv[1:] else "cpu"]()
