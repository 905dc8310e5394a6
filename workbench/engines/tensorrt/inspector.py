"""Reading the engine inspector's JSON."""

import json
import math
import re
from collections.abc import Mapping

from workbench.engines.backend import Layer

# Entries are joined by control characters, and a node's name may itself hold brackets.
_ONNX_NODE = re.compile(r"\[ONNX Layer: (.*?)\](?=$|[\x1e\x1f]|\s*\[ONNX Layer: )")


def read_layers(information: str, times: Mapping[str, float]) -> list[Layer]:
	"""Join the inspector's layers to the profiler's times, by name.

	Only keys that releases 10 and 11 share are read. A plan built without detailed profiling
	lists bare names.
	"""
	described = json.loads(information, strict=False).get("Layers", [])
	details = [{"Name": layer} if isinstance(layer, str) else layer for layer in described]
	by_name = {layer["Name"]: layer for layer in details}
	by_name |= {name: {} for name in times if name not in by_name}
	return [
		Layer(
			name,
			layer.get("LayerType", ""),
			times.get(name, math.nan),
			tuple(dict.fromkeys(_ONNX_NODE.findall(layer.get("Metadata", "")))),
		)
		for name, layer in by_name.items()
	]
