"""The samples that a search sees, and those that confirm its result."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from workbench.analysis.statistics import has_rows
from workbench.analysis.subject import Subject
from workbench.data import Batch
from workbench.evaluation.evaluation import Evaluation
from workbench.models import Arrays

#: A search runs its samples some dozens of times, and holds their outputs twice.
_SEARCH_EFFORT, _SEARCH_OUTPUT_BYTES = 1e11, 2**26
_FEWEST_SEARCHED = 4


@dataclass(frozen=True)
class Part:
    """Some samples of one of the study's batches, as a batch of their own."""

    batch: Batch
    #: Their rows in the study's batch; None where that batch is taken whole.
    rows: np.ndarray | None

    def pick(self, arrays: Arrays) -> Arrays:
        return arrays if self.rows is None else {name: a[self.rows] for name, a in arrays.items()}


class Holdout:
    def __init__(self, subject: Subject) -> None:
        self._evaluation = evaluation = subject.evaluation
        #: Where an output has no row for each sample, only whole batches can be told apart.
        self._by_row = True
        starts = [0]
        for batch, expected in evaluation.expected():
            self._by_row &= has_rows(batch, expected)
            starts.append(starts[-1] + batch.count)
        if self._by_row:
            starts = list(range(len(evaluation.samples) + 1))
        self._units = [range(a, b) for a, b in pairwise(starts)]
        work = subject.workload
        affordable = min(_SEARCH_EFFORT / work.effort, _SEARCH_OUTPUT_BYTES / work.output_bytes)
        wanted = min(max(affordable, _FEWEST_SEARCHED), len(evaluation.samples) / 2)
        self.searched: list[int] = []
        order = np.random.default_rng(evaluation.seed).permutation(len(self._units))
        for unit in order[: max(len(order) - 1, 1)]:
            if len(self.searched) < wanted:
                self.searched += self._units[unit]
        self.searched.sort()

    @property
    def unseen(self) -> list[int]:
        return sorted(set(range(len(self._evaluation.samples))) - set(self.searched))

    def reveal(self, position: int) -> bool:
        """Let the search see one more sample, if others remain to confirm its result."""
        unit = next(unit for unit in self._units if position in unit)
        if len(unit) >= len(self.unseen):
            return False
        self.searched = sorted({*self.searched, *unit})
        return True

    def labels(self, positions: Sequence[int]) -> np.ndarray | None:
        return self._evaluation.samples.take(positions).labels

    def parts(
        self, positions: Collection[int], size: int
    ) -> Iterator[tuple[Batch, Arrays, list[Part]]]:
        """Each of the study's batches, its expected outputs, and its share of `positions`."""
        wanted, start = set(positions), 0
        for batch, expected in self._evaluation.expected():
            rows = [row for row in range(batch.count) if start + row in wanted]
            parts = [Part(batch, None)] if rows else []
            if self._by_row and rows:
                parts = list(_parts(self._evaluation, start, rows, size))
            yield batch, expected, parts
            start += batch.count


def _parts(evaluation: Evaluation, start: int, rows: list[int], size: int) -> Iterator[Part]:
    done = 0
    for batch in evaluation.samples.take(start + row for row in rows).batches(size):
        yield Part(batch, np.resize(rows[done : done + batch.count], batch.rows or 1))
        done += batch.count
