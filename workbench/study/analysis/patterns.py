"""A set of nodes as `keep` patterns that a person can read."""

import glob
import re
from collections.abc import Collection, Mapping

import onnx_ir as ir

from workbench.models import module_path
from workbench.precision.recipe import select_each


def keep_patterns(
    graph: ir.Model, wanted: Mapping[str, str], chosen: Collection[str]
) -> dict[str, str]:
    """Patterns that give each `wanted` node its format, and match no other of the `chosen` nodes.

    A whole module is named by its path, and the same module of every block by one glob.
    """
    nodes = [node for node in graph.graph.all_nodes() if node.name in wanted]
    candidates: dict[str, None] = {}
    for node in nodes:
        parts = module_path(node).split(".") if module_path(node) else []
        for depth in range(len(parts)):
            path = ".".join(parts[: depth + 1])
            candidates[f"module:{path}"] = None
            candidates["module:" + re.sub(r"(?<![^.])\d+(?![^.])", "*", glob.escape(path))] = None
    choosable = set(chosen)
    matches = [found & choosable for found in select_each(graph, candidates)]
    patterns, covered = {}, set()
    # Of two patterns that match as much, the one without a glob comes first.
    for pattern, found in sorted(
        zip(candidates, matches, strict=True), key=lambda pair: (-len(pair[1]), "*" in pair[0])
    ):
        formats = {wanted.get(name) for name in found}
        if len(formats) == 1 and None not in formats and not found <= covered:
            patterns[pattern] = str(formats.pop())
            covered |= found
    names = (str(node.name) for node in nodes)
    return patterns | {f"node:{name}": wanted[name] for name in names if name not in covered}
