"""Every lesson runs as a student gets it. Each ends by asserting its own conclusion."""

import sys
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient
from nbconvert import HTMLExporter

from workbench.cli import copy_lessons

LESSONS = sorted((Path(__file__).parents[2] / "notebooks").glob("*.ipynb"))


def test_there_are_nine_lessons_and_none_is_committed_with_outputs():
	assert [path.name[:2] for path in LESSONS] == [f"0{number}" for number in range(1, 10)]
	for path in LESSONS:
		assert not any(cell.get("outputs") for cell in nbformat.read(path, 4).cells), path.name


@pytest.mark.parametrize("path", LESSONS, ids=lambda path: path.stem)
def test_a_lesson_runs_and_its_pictures_survive_nbconvert(path, tmp_path):
	copy_lessons(tmp_path)
	notebook = nbformat.read(tmp_path / path.name, 4)
	NotebookClient(notebook, timeout=300, resources={"metadata": {"path": tmp_path}}).execute()
	assert len(nbformat.writes(notebook)) < 2_000_000
	page, _ = HTMLExporter().from_notebook_node(notebook)
	assert "data:image/svg+xml;base64" in page.partition("<body")[2]


def test_lesson_6_first_says_what_to_install(monkeypatch):
	first = next(cell for cell in nbformat.read(LESSONS[5], 4).cells if cell.cell_type == "code")
	monkeypatch.setitem(sys.modules, "transformers", None)
	with pytest.raises(ImportError, match="pip install transformers`"):
		exec(first.source, {})
