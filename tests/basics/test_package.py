import subprocess
import sys

import pytest

import workbench as wb

HEAVY = ["torch", "tensorrt", "tensorrt_rtx", "plotly", "ipywidgets", "IPython"]


def test_the_public_names_are_exactly_these():
	assert set(wb.__all__) == {
		*("load", "build", "compare", "combine", "start", "load_study", "load_engine"),
		*("available", "default_variants", "list_examples", "preview_data", "clear_cache"),
		*("Engine", "ImageFolder", "Job", "Model", "Profile", "Study", "Task", "Variant"),
		*("Table", "Workbench", "WorkbenchError"),
	}
	assert all(callable(getattr(wb, name)) for name in wb.__all__)


def test_a_study_has_exactly_these_public_members():
	assert {name for name in dir(wb.Study) if not name.startswith("_")} == {
		*("table", "latency", "outputs", "worst_samples", "sample_indices", "verdict", "notes"),
		*("variants", "live", "plot", "assert_close", "add", "start", "cancel"),
		*("layers", "blame", "inspect", "tune", "export", "save", "report"),
		*("task", "layout", "changes", "why_slow", "record", "optimize", "candidates"),
		"generate",
	}


@pytest.mark.parametrize(
	"work",
	["pass", "repr(wb.compare('example:fashion', ['ort:int8', 'sim:fp16'], runs=2))"],
)
def test_nothing_heavy_is_imported_by_a_script_with_no_main_guard(work, tmp_path):
	script = tmp_path / "script.py"
	script.write_text(f"import sys, workbench as wb\n{work}\nprint([m for m in {HEAVY} if m in sys.modules])")
	done = subprocess.run([sys.executable, script], capture_output=True, text=True, check=True)
	assert done.stdout.strip() == "[]"
