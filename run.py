"""Set up this clone and run it: python run.py COMMAND [options to pass on]

lab     open the lessons in JupyterLab
doctor  say which back ends and precisions work here
test    run the linters and the tests
lint    run the linters
lowest  run the tests that need no browser, with each library at its lowest allowed version
newest  run the tests with each library at its newest version
"""

# Python 3.6 must be able to run this file, so that it can look for another.
import os
import re
import shutil
import signal
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).resolve().parent
PROJECT = (ROOT / "pyproject.toml").read_text("utf-8")
MINORS = range(*map(int, re.findall(r'requires-python = ">=3\.(\d+),<3\.(\d+)', PROJECT)[0]))
SCRIPTS = "Scripts" if os.name == "nt" else "bin"
LINTERS = [
	"ruff check .",
	"ruff format --check .",
	"ruff format --check --isolated --line-length 100 notebooks docs README.md",
	"mypy",
	"lint-imports",
]


def succeeds(*command: object, quiet: bool = False) -> bool:
	sink = subprocess.DEVNULL if quiet else None
	try:
		return subprocess.call(list(map(str, command)), stdout=sink, stderr=sink) == 0
	except OSError:
		return False


def become(*command: object) -> None:
	"""Hand Ctrl-C and the exit code over to `command`."""
	words = list(map(str, command))
	if os.name != "nt":
		os.execvp(words[0], words)
	signal.signal(signal.SIGINT, lambda *_: None)
	sys.exit(subprocess.call(words))


def is_python(minors: range, *command: object) -> bool:
	return succeeds(*command, "-c", f"import sys; assert sys.version_info[1] in {minors}", quiet=True)


def in_words(minors: range) -> str:
	return f"Python 3.{minors[0]}" + f" to 3.{minors[-1]}" * (len(minors) > 1)


def need_python(minors: range) -> None:
	"""Start again under the oldest Python that will do, for which the most wheels exist."""
	if sys.version_info[1] in minors:
		return
	named = [one for minor in minors for one in (f"python3.{minor}", f"py -3.{minor}")]
	for name in [*named, "python3"]:
		if is_python(minors, *name.split()):
			become(*name.split(), *sys.argv)
	sys.exit(
		f"This needs {in_words(minors)}, and found only Python {sys.version.split()[0]}. "
		"Get it from https://www.python.org/downloads/ or your package manager."
	)


def environment(folder: Path, minors: range) -> Path:
	"""The Python of the virtual environment in `folder`, which is made if there is none."""
	python = folder / SCRIPTS / "python"
	if not folder.exists():
		need_python(minors)
		if not (find_spec("venv") and find_spec("ensurepip")):
			sys.exit(
				f"{sys.executable} lacks the modules venv and ensurepip. On Debian or Ubuntu, "
				f"run `sudo apt install python3.{sys.version_info[1]}-venv`."
			)
		succeeds(sys.executable, "-m", "venv", folder)
	if not (is_python(minors, python) and succeeds(python, "-c", "import pip", quiet=True)):
		sys.exit(f"{folder} holds no {in_words(minors)} with pip. Delete that folder.")
	return python


def floors() -> str:
	"""Each `name>=version` of pyproject.toml, as a line of pip's constraints."""
	text = re.sub(r"\{env:\w+:([\w-]+)\}", r"\1", PROJECT)
	return "".join(f"{name}=={low}\n" for name, low in re.findall(r'"([\w-]+)>=([\d.]+)', text))


def install(python: Path, extras: str, constraints: str = "") -> None:
	folder, pip = python.parents[1], [python, "-m", "pip"]
	stamp, state = folder / f".installed-{extras}", f"{ROOT}\n{PROJECT}".encode()
	if stamp.exists() and stamp.read_bytes() == state:
		return
	print(f"Installing [{extras}] in {folder}. The first time takes some minutes.", flush=True)
	if succeeds(*pip, "show", "onnxruntime-gpu", quiet=True):  # onnxruntime would overwrite it
		os.environ.setdefault("WORKBENCH_ONNXRUNTIME", "onnxruntime-gpu")
	limits = folder / "constraints.txt"
	limits.write_text(constraints, "utf-8")
	options = ["--quiet", "--prefer-binary", "--constraint", limits]
	if not succeeds(*pip, "install", *options, "--editable", f"{ROOT}[{extras}]"):
		sys.exit("pip failed, for the reason above. docs/installing.md has other ways to install.")
	stamp.write_bytes(state)


def install_chromium(python: Path) -> None:
	"""The browser tests take the Chromium on PATH, or else Playwright's own."""
	if not shutil.which("chromium") and shutil.which("apt-get") and os.geteuid() == 0:
		succeeds("apt-get", "update", "-qq")
		succeeds("apt-get", "install", "-y", "-qq", "chromium")
	if not (shutil.which("chromium") or succeeds(python, "-m", "playwright", "install", "chromium")):
		sys.exit('There is no Chromium. Install it, or add -m "not browser" to this command.')


def test(python: Path, *options: str) -> None:
	if "not browser" not in options:
		install_chromium(python)
	os.chdir(ROOT)
	become(python, "-m", "pytest", "-n", "2", "--dist", "loadfile", *options)


def main(command: str = "", *options: str) -> None:
	if command in ("lab", "doctor"):
		python = environment(ROOT / ".venv", MINORS)
		install(python, "lessons,tensorrt-rtx" if shutil.which("nvidia-smi") else "lessons")
		become(python.with_name("workbench"), command, *options)
	if command == "lowest":  # old libraries have no wheels for a newer Python
		python = environment(ROOT / ".venv-lowest", MINORS[:1])
		install(python, "test", floors())
		test(python, "-m", "not browser", *options)
	if command == "newest":
		python = environment(ROOT / ".venv-newest", MINORS)
		install(python, "test")
		test(python, *options)
	if command not in ("test", "lint"):
		sys.exit(__doc__)
	# Apart from the lab's, whose TensorRT it would hold back.
	python = environment(ROOT / ".venv-dev", MINORS)
	install(python, "dev")
	os.chdir(ROOT)
	for tool, *words in map(str.split, LINTERS):
		if not succeeds(python.with_name(tool), *words):
			sys.exit(f"`{' '.join([tool, *words])}` failed.")
	if command == "test":
		test(python, *options)


if __name__ == "__main__":
	main(*sys.argv[1:])
