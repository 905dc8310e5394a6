from pathlib import Path

import pytest

import workbench as wb
from tests.basics.test_cli import run

OLD, NEW = (Path(__file__).with_name(f"version_{number}.study") for number in (1, 2))


@pytest.mark.parametrize(
	("change", "named"),
	[("data.indices += 1", "data"), ("custom_reference = True", "reference")],
)
def test_studies_that_differ_are_named_and_drawn_apart(change, named):
	other = wb.load_study(OLD)
	exec(f"record.{change}", {"record": other.record})
	both = wb.combine([OLD, OLD, other])
	assert both.table()["group"].xs("sim:fp16", level=1).tolist() == [1, 1, 2]
	assert f"differ in {named}" in both.notes[1]
	assert both.plot().layout.xaxis2


def test_machines_are_shown_at_the_shape_that_they_share():
	other = wb.load_study(OLD)
	for row in other.record.rows.values():
		row.timings = row.timings[1:]
	both = wb.combine({"<i>a": OLD, "b": other})
	expected = other.latency()[["median_ms", "speedup"]].values.tolist()
	assert both.table().loc["<i>a"][["latency_ms", "speedup"]].dropna().values.tolist() == expected
	assert "<i>" not in both._repr_html_() + str(both.plot().layout)


def test_another_model_is_refused_unless_overruled(tmp_path):
	studies = OLD, NEW, OLD.parents[2] / "notebooks/resnet50_on_a_gpu.study"
	assert "models differ" in run("combine", *studies).stderr
	done = run("combine", *studies, "--same-model", "--json", "-", "--report", tmp_path / "r")
	assert "differ in task" in done.stdout
	assert "NVIDIA H200" in (tmp_path / "r").read_text()
