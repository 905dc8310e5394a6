"""Figures, tables and the HTML report, as pure functions of a study's record."""

from .figure import Figure
from .report import write_report
from .study_plots import StudyPlots
from .summary import summary_bundle
from .view import View

__all__ = ["Figure", "StudyPlots", "View", "summary_bundle", "write_report"]
