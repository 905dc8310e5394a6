"""The manual's examples run, a page at a time, and its links lead somewhere."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def examples(page):
	return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path, monkeypatch):
	monkeypatch.chdir(tmp_path)
	names = {"__name__": "__main__"}
	for code in examples(page):
		exec(compile(code, page.name, "exec"), names)
	if "bench" in names:
		assert names["bench"].wait(120)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_to_a_file_and_a_heading(page):
	for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
		target = page.parent / file if file else page
		assert target.exists(), file
		if anchor:
			headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
			assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
