"""A peer's figures, kept in a file so that a benchmark can run one side at a time."""

import argparse
import hashlib
import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.claims import Claims, all_hold

Arrays = dict[str, np.ndarray]


@dataclass
class Peers:
	file: Path | None = None
	#: Whether to leave our side out, and so every claim.
	only: bool = False

	def figures(self, key: str, data: Iterable[Arrays], measure: Callable[[], Any]) -> Any:
		"""What the file holds for this very data, or else what `measure` gives."""
		arrays = (array.tobytes() for split in data for array in split.values())
		digest = hashlib.sha256(b"".join(arrays)).hexdigest()
		entry = self._saved().get(key, {})
		if entry.get("data") == digest:
			print(f"The peer's figures are from {self.file}.")
			return entry["figures"]
		entry = {"data": digest, "figures": measure()}
		if self.file:
			self.file.write_text(json.dumps(self._saved() | {key: entry}, indent=1))
		return entry["figures"]

	def _saved(self) -> dict[str, Any]:
		return json.loads(self.file.read_text()) if self.file and self.file.exists() else {}


def main(cases: Mapping[str, Callable[[Peers], Claims]]) -> int:
	parser = argparse.ArgumentParser()
	parser.add_argument("cases", nargs="*", help=f"of {', '.join(cases)}; by default, all")
	parser.add_argument("--peers", type=Path, metavar="FILE", help="keeps the peer's figures")
	parser.add_argument("--peers-only", action="store_true", help="measure only the peer")
	given = parser.parse_args()
	peers = Peers(given.peers, given.peers_only)
	return not all_hold({name: partial(case, peers) for name, case in cases.items()}, given.cases)
