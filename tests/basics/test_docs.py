"""The manual's examples run, a page at a time, and its links lead somewhere."""

import ast
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
README, DOCS = ROOT / "README.md", ROOT / "docs"
PAGES = sorted(DOCS.rglob("*.md"))
ARCHITECTURE = DOCS / "architecture.md"


def found(pattern, page):
	return re.findall(pattern, page.read_text("utf-8"), re.MULTILINE | re.DOTALL)


def examples(page, language="python"):
	return found(rf"^```{language}\n(.*?)^```", page)


def links(page):
	pairs = found(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page)
	return [((page.parent / file).resolve() if file else page, anchor) for file, anchor in pairs]


def each(pages):
	return pytest.mark.parametrize("page", list(pages), ids=lambda page: page.name)


@each(page for page in PAGES if examples(page) and page != ARCHITECTURE)
def test_the_examples_run(page, tmp_path, monkeypatch):
	monkeypatch.chdir(tmp_path)
	names = {"__name__": "__main__"}
	for code in examples(page):
		exec(compile(code, page.name, "exec"), names)
	if "bench" in names:
		assert names["bench"].wait(120)


def test_the_readmes_example_is_the_start_of_the_tutorial():
	short, long = (
		[ast.dump(step) for step in ast.parse("".join(examples(page))).body] for page in (README, DOCS / "tutorial.md")
	)
	assert short and short == [step for step in long if step in short]


def test_a_task_a_format_and_a_back_end_can_be_added(tmp_path):
	"""To a copy of the package, so that workers see them and other tests do not."""
	shutil.copytree(ROOT / "workbench", tmp_path / "workbench")
	uses = ""
	for code in examples(ARCHITECTURE):
		if named := re.match(r"# (workbench/.*)", code):
			(tmp_path / named[1]).write_text(code, "utf-8")
		else:
			uses += code
	for edit in re.split(r"(?m)^--- ", "".join(examples(ARCHITECTURE, "diff")))[1:]:
		name, hunks = edit.split("\n", 1)
		for hunk in hunks.split("@@\n"):
			old, new = (re.sub(rf"(?m)^([{sign}].*\n|.)", "", hunk) for sign in "+-")
			text = (tmp_path / name).read_text("utf-8")
			assert text.count(old) == 1, old
			(tmp_path / name).write_text(text.replace(old, new), "utf-8")
	environment = os.environ | {"PYTHONPATH": str(tmp_path)}
	subprocess.run([sys.executable, "-c", uses], cwd=tmp_path, env=environment, check=True)


@each([README, *PAGES])
def test_the_links_lead_to_a_file_and_a_heading(page):
	for target, anchor in links(page):
		assert target.exists(), target
		if anchor:
			headings = found(r"^#+ ([^\n]*)", target)
			assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


@each(sorted(DOCS.glob("jobs/*.md")))
def test_a_job_has_an_example_and_then_its_picture(page):
	assert found(rf"^```python\n.*^!\[[^]]+\]\(../pictures/{page.stem}.webp\)", page)


def test_the_contents_list_every_page():
	contents = DOCS / "README.md"
	assert set(PAGES) - {target for target, _ in links(contents)} == {contents}
