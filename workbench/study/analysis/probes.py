"""The inner tensors of a real engine."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack

import numpy as np

from workbench import engines
from workbench.data import Batch, derive_profile
from workbench.engines import Engine
from workbench.measure import exposing
from workbench.measure.program import is_float
from workbench.measure.statistics import output_error
from workbench.models import Arrays
from workbench.precision import lower_typed
from workbench.study.analysis.subject import Subject

#: An engine returns all its tensors at once, and a batch is as many samples as fit in this.
_BATCH_BYTES = 96 * 2**20
#: Exposing has changed an output if it moves by this share of the variant's error.
_CHANGED_FROM = 0.1
_FLOAT32_NOISE = 1e-6


def build_exposed(subject: Subject, names: Iterable[str], batches: Iterable[Batch]) -> Engine:
    """The variant's engine, with an `exposing.seen` output for each of these float values."""
    model = subject.source.model
    graph = lower_typed(model, subject.mixer.plan)
    exposing.expose(graph, names)
    profile = derive_profile(model, (batch.feeds for batch in batches))
    subject.progress("building an engine that shows its tensors", None)
    variant = subject.variant.replace(profiles=None)
    return engines.build_from_graph(graph, variant, [profile] if profile else [])


class EngineProbe(ExitStack):
    """Two more engines: one shows every tensor, and in the other every node gets exact inputs."""

    def __init__(self, subject: Subject, plain: Engine) -> None:
        super().__init__()
        self._subject, self._plain = subject, plain
        fitting = int(_BATCH_BYTES / subject.workload.total_bytes)
        self._size = max(1, min(fitting, subject.source.batch_size))
        self._apart: Engine | None = None
        self._fed_exactly = 0
        self._notes: list[str] = []

    def readers(self) -> Iterator[tuple[Batch, Callable[[int, Arrays], tuple[Arrays, Arrays]]]]:
        subject, samples = self._subject, self._subject.source.samples
        exposed = build_exposed(subject, subject.program.producer, samples.batches(self._size))
        self.enter_context(exposed)
        # The study's engine may take only the study's batches, so the two meet on the first.
        first = next(subject.source.batches())
        shown: list[Arrays] = []
        done = 0
        for batch in samples.batches(self._size):
            subject.progress("comparing layers", done / len(samples))
            tensors, own = exposed.run(batch.feeds), self._run_apart(batch)
            if done < first.count:
                shown.append({name: batch.trim(tensors[name]) for name in subject.program.outputs})

            def read(at: int, _: Arrays, sides: tuple = (tensors, own)) -> tuple[Arrays, Arrays]:
                names = {name: exposing.seen(name) for name in subject.exact[at].outputs}
                one, other = ({n: s.pop(k) for n, k in names.items() if k in s} for s in sides)
                return one, other

            yield batch, read
            done += batch.count
        self._compare_with_plain(first, shown)

    def notes(self) -> list[str]:
        count = len(self._subject.source.samples)
        if self._fed_exactly == count:
            return self._notes
        return [
            *self._notes,
            f"own_error comes from the {self._fed_exactly:,} of {count:,} samples whose batches "
            "have the shapes of the first.",
        ]

    def _run_apart(self, batch: Batch) -> Arrays:
        subject, exact = self._subject, dict(batch.feeds)
        for step in subject.exact:
            exact.update(step(exact))
        if self._apart is None:
            graph = lower_typed(subject.source.model, subject.mixer.plan)
            shapes = {n: a.shape for n, a in exact.items() if is_float(a) or n in batch.feeds}
            exposing.disconnect(graph, shapes)
            variant = subject.variant.replace(profiles=None)
            values = derive_profile(subject.source.model, [batch.feeds])
            subject.progress("building an engine that feeds each layer exactly", None)
            self._apart = engines.build_from_graph(graph, variant, [values] if values else [])
            self.enter_context(self._apart)
        given = batch.feeds | {exposing.fed(name): array for name, array in exact.items()}
        if any(given[spec.name].shape != spec.shape for spec in self._apart.inputs):
            return {}
        self._fed_exactly += batch.count
        feeds = {s.name: given[s.name].astype(s.dtype, copy=False) for s in self._apart.inputs}
        return self._apart.run(feeds)

    def _compare_with_plain(self, batch: Batch, shown: list[Arrays]) -> None:
        program = self._subject.program
        plain, exact = self._plain.run(batch.feeds), program.run(self._subject.exact, batch.feeds)
        exposed = _joined(shown, plain)
        if exposed is None:
            return
        moved, before, after = (
            output_error([(batch, got, expected)], program.shapes)
            for got, expected in ((exposed, plain), (plain, exact), (exposed, exact))
        )
        if math.isinf(before) and math.isinf(after):
            return
        if math.isinf(before) or moved > max(_CHANGED_FROM * before, _FLOAT32_NOISE):
            self._notes.append(
                "Showing every tensor stops layers from being fused, and changed this engine's "
                f"output by {moved:.2g}. Its error on the first batch is {after:.2g} here, and "
                f"{before:.2g} in the engine of the study."
            )


def _joined(parts: list[Arrays], like: Arrays) -> Arrays | None:
    """The outputs of small batches as those of one large one; None where they have no rows."""
    joined = {}
    for name, whole in like.items():
        if len(parts) == 1 and parts[0][name].shape == whole.shape:
            joined[name] = parts[0][name]
        elif whole.ndim and all(part[name].shape[1:] == whole.shape[1:] for part in parts):
            rows = np.concatenate([part[name] for part in parts])[: len(whole)]
            joined[name] = np.concatenate([rows, whole[len(rows) :]])
    return joined if joined and len(joined) == len(like) else None
