"""Precision Workbench."""
