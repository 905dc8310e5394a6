"""What works on this machine, found by really running two tiny models."""

import textwrap
from collections import defaultdict

import numpy as np
import onnx
import onnx.parser
import pandas as pd

from workbench import engines
from workbench.engines.onnx_runtime import clash
from workbench.precision import SCHEMES
from workbench.results.record import Row

from .comparing import compare
from .loading import available

# Far above the error of any format on these models, and far below that of a broken engine.
_WORKING_ERROR = 0.3
_PROBES = {
	"matrix products": ("float[8,128] x", "float[8,128] y", "MatMul", (128, 128)),
	"convolutions": ("float[8,32,8,8] x", "float[8,32,6,6] y", "Conv", (32, 32, 3, 3)),
}


def diagnosis() -> str:
	offers = available()
	offers.index = pd.Index(offers["backend"] + ":" + offers["precision"])
	names = list(offers.index[offers["available"]])
	trials = {kind: compare(_probe(*parts), names, latency=False).record.rows for kind, parts in _PROBES.items()}
	cells, reasons = {}, defaultdict(list)
	for name, offer in offers.iterrows():
		cells[name], reason = "-", offer["reason"]
		if offer["available"]:
			scheme = SCHEMES.get(offer["precision"])
			kinds = list(trials)[: 1 if scheme and not scheme.takes_convolutions else None]
			cells[name], reason = _judge({kind: trials[kind][name] for kind in kinds})
		if reason:
			reasons[reason.replace(offer["precision"], "")].append((name, reason))
	grid = offers.assign(cell=pd.Series(cells)).pivot(index="backend", columns="precision", values="cell")
	grid = grid.loc[offers["backend"].unique(), offers["precision"].unique()]
	lines = [f"{name}: {value}" for name, value in engines.describe_machine().items()]
	lines += ["", grid.rename_axis(index=None, columns=None).to_string(), ""]
	lines.append("ok: ran here. ok*: ran, but see below. ready: needs a PyTorch model to try.")
	for (name, reason), *alike in reasons.values():
		text = f"- {name}: {reason}" + f" Likewise {', '.join(name for name, _ in alike)}." * bool(alike)
		lines.append(textwrap.fill(text, 100, subsequent_indent="  "))
	if clashing := clash():
		lines.append(textwrap.fill(f"- {clashing}", 100, subsequent_indent="  "))
	return "\n".join(lines)


def _judge(trials: dict[str, Row]) -> tuple[str, str]:
	rows = list(trials.values())
	if all(row.status == "unavailable" for row in rows):
		return "ready", ""
	broken = {k: row for k, row in trials.items() if not row.ok or row.scores.error > _WORKING_ERROR}
	if not broken:
		asked = rows[0].name.partition(":")[2]
		exact = asked in rows[0].effective.split()[:2]
		return ("ok", "") if exact else ("ok*", f"really runs as {rows[0].effective}.")
	row = next(iter(broken.values()))
	cause = f"the error is {row.scores.error:.2g}." if row.ok else row.note
	return "partly" if len(broken) < len(rows) else "fails", f"{' and '.join(broken)}: {cause}"


def _probe(takes: str, gives: str, operator: str, shape: tuple[int, ...]) -> onnx.ModelProto:
	model = onnx.parser.parse_model(
		f'<ir_version: 10, opset_import: ["": 21]> probe ({takes}) => ({gives}) {{ y = {operator}(x, w) }}'
	)
	weights = np.random.default_rng(0).normal(0, 0.1, shape).astype(np.float32)
	model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
	return model
