"""`study.layers` on ResNet-18: its speed against Polygraphy, and its memory against the samples.

python -m benchmarks.layers
"""

import contextlib
import io
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil

import workbench as wb

VARIANT = "sim:fp16"
IMAGES, FEW, MANY = 8, 32, 320
LEAST_SPEEDUP, MOST_GROWTH = 10, 1.25


def study_of(model: Path, images: Path) -> "wb.Study":
    return wb.compare(model, [VARIANT], data=images, latency=False, progress=False)


def polygraphy_seconds(exact: Path, half: Path, images: np.ndarray) -> tuple[float, int]:
    """What `polygraphy run --onnx-outputs mark all` does for two models, and its lines of log."""
    from polygraphy import constants
    from polygraphy.backend.onnx import BytesFromOnnx, ModifyOutputs, OnnxFromPath
    from polygraphy.backend.onnxrt import OnnxrtRunner, SessionFromOnnx
    from polygraphy.comparator import Comparator

    def runner(path: Path) -> OnnxrtRunner:
        marked = ModifyOutputs(OnnxFromPath(str(path)), outputs=constants.MARK_ALL)
        return OnnxrtRunner(SessionFromOnnx(BytesFromOnnx(marked)), name=path.stem)

    start = time.perf_counter()
    with contextlib.redirect_stdout(log := io.StringIO()), contextlib.redirect_stderr(log):
        feeds = [{"pixel_values": image[None]} for image in images]
        Comparator.compare_accuracy(
            Comparator.run([runner(exact), runner(half)], data_loader=feeds)
        )
    return time.perf_counter() - start, log.getvalue().count("\n")


def peak_bytes(model: Path, images: Path) -> int:
    """The most that this process and its workers hold while `layers` runs."""
    study, me, peak = study_of(model, images), psutil.Process(), 0
    processes = [me, *me.children(recursive=True)]
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(study.layers, VARIANT, progress=False)
        while not running.done():
            peak = max(peak, sum(process.memory_info().rss for process in processes))
            time.sleep(0.01)
        running.result()
    return peak


def main(folder: Path) -> bool:
    import torch

    from benchmarks import assets

    photographs = assets.photographs(MANY)
    files = {count: folder / f"{count}.npy" for count in (IMAGES, FEW, MANY)}
    for count, file in files.items():
        np.save(file, photographs[:count])
    exact, half = folder / "fp32.onnx", folder / "fp16.onnx"
    module, example = assets.resnet18(), torch.from_numpy(photographs[:2])
    study = wb.compare(module, ["ort:fp32", VARIANT], data=example, latency=False, progress=False)
    study.export("ort:fp32", exact)
    study.export(VARIANT, half)

    study = study_of(exact, files[IMAGES])
    start = time.perf_counter()
    rows = len(study.layers(VARIANT, progress=False))
    ours = time.perf_counter() - start
    theirs, lines = polygraphy_seconds(exact, half, photographs[:IMAGES])
    print(f"{IMAGES} images: layers takes {ours:.2f} s for {rows} rows, and Polygraphy")
    print(f"  {theirs:.1f} s for {lines:,} lines: {theirs / ours:.1f}× (at least {LEAST_SPEEDUP}×)")

    command = [sys.executable, "-m", __spec__.name, str(exact)]
    few, many = (int(subprocess.check_output([*command, str(files[n])])) for n in (FEW, MANY))
    print(f"Peak memory: {few / 1e6:.0f} MB at {FEW} images, and {many / 1e6:.0f} MB at {MANY}:")
    print(f"  {many / few:.2f}× (at most {MOST_GROWTH}×)")
    return theirs / ours >= LEAST_SPEEDUP and many / few <= MOST_GROWTH


if __name__ == "__main__":
    if sys.argv[1:]:
        print(peak_bytes(*map(Path, sys.argv[1:])))
    else:
        with tempfile.TemporaryDirectory() as scratch:
            sys.exit(not main(Path(scratch)))
