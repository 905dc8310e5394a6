"""Figures, tables and the HTML report, as pure functions of a study's record."""

from workbench.plots.figure import Figure
from workbench.plots.report import write_report
from workbench.plots.study_plots import StudyPlots
from workbench.plots.summary import summary_bundle
from workbench.plots.view import View

__all__ = ["Figure", "StudyPlots", "View", "summary_bundle", "write_report"]
