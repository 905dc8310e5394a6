"""The model and data behind a study: what a new row or a new analysis needs."""

import pickle
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from workbench.data import Batch, Profile, Samples
from workbench.evaluation.metrics import Metric
from workbench.files import Scratch, atomic_write
from workbench.models import Arrays, Model


@dataclass(frozen=True)
class Evaluation:
    """It pickles by path, so sending it to a worker costs little."""

    model: Model
    #: What every variant is measured on.
    samples: Samples
    #: The same object as `samples` where none were set apart.
    calibration: Samples
    profiles: tuple[Profile, ...] = ()
    batch_size: int = 32
    seed: int = 0
    metrics: Mapping[str, Metric] = field(default_factory=dict)
    #: True if `reference=` replaced the source model in strict fp32.
    custom_reference: bool = False
    _reference_outputs: Scratch = field(default_factory=Scratch)

    def batches(self) -> Iterator[Batch]:
        return self.samples.batches(self.batch_size)

    def expected(self) -> Iterator[tuple[Batch, Arrays]]:
        """Each batch with the reference row's outputs, which a study stores before any analysis."""
        for index, batch in enumerate(self.batches()):
            # Our own file, in a folder that only this user can write.
            yield batch, pickle.loads(self._path(index).read_bytes())

    def store_expected(self, outputs: Iterator[Arrays]) -> None:
        for index, arrays in enumerate(outputs):
            with atomic_write(self._path(index)) as partial:
                partial.write_bytes(pickle.dumps(arrays))
        self._path("done").touch()

    @property
    def has_expected(self) -> bool:
        return self._path("done").exists()

    def _path(self, name: int | str) -> Path:
        return self._reference_outputs.path / str(name)
