"""The notebook widget. It holds no logic of its own: every click is a call of the public API."""

from .app import Workbench

__all__ = ["Workbench"]
