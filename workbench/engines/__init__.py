"""Back ends behind one contract."""

from workbench.engines.session import open_graph

__all__ = ["open_graph"]
