"""Text files, and NumPy's, which are read without pickle."""

import zipfile
import zlib
from pathlib import Path

import numpy as np

from workbench.errors import DataError
from workbench.models import Arrays

ARRAY_SUFFIXES = (".npy", ".npz")
TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".jsonl", ".ndjson", ".json")
#: An .npz is unpacked into memory, where an .npy is only mapped.
MAX_NPZ_BYTES = 8 * 2**30
MAX_TEXT_BYTES = 128 * 2**20


def read_text(path: Path) -> str:
	try:
		if not path.is_file():
			raise DataError(f"There is no file '{path}'.")
		if path.stat().st_size > MAX_TEXT_BYTES:
			raise DataError(f"'{path}' is over the limit of 128 MiB. Pass a part of it.")
		text = path.read_text("utf-8-sig")
	except OSError as error:
		raise DataError(f"Cannot read '{path}': {error.strerror or error}.") from error
	except UnicodeDecodeError:
		text = "\0"
	if "\0" in text:
		raise DataError(f"'{path}' is not UTF-8 text. Save it as UTF-8: in Excel, as CSV UTF-8.")
	if not text.strip():
		raise DataError(f"'{path}' is empty.")
	return text


def read_arrays(path: Path) -> np.ndarray | Arrays:
	try:
		with path.open("rb") as file:
			start = file.read(64)
		if start.startswith(b"\x93NUMPY"):
			return np.load(path, mmap_mode="r")
		if start.startswith(b"PK"):
			return _read_npz(path)
	except OSError as error:
		raise DataError(f"Cannot read '{path}': {error.strerror or error}.") from error
	except (ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
		if "object" in str(error).lower():
			raise DataError(
				f"'{path}' holds pickled Python objects, which could run code. Save plain arrays: "
				"`np.savez(path, name=array)`."
			) from error
		raise DataError(f"'{path}' is cut off or damaged ({error}). Save it again.") from error
	if start.startswith(b"version https://git-lfs"):
		raise DataError(f"'{path}' is a Git LFS pointer, not the data. Run `git lfs pull`.")
	raise DataError(
		f"'{path}' is {'not an .npy or .npz file' if start else 'empty'}. "
		"Read the data yourself, and pass the array or the DataFrame."
	)


def _read_npz(path: Path) -> Arrays:
	with np.load(path) as archive:
		members = archive.zip.infolist()
		if not all(member.filename.endswith(".npy") for member in members):
			raise DataError(
				f"'{path}' is a zip archive, but not an .npz. Unpack a folder, save a workbook as "
				"CSV UTF-8, and pass a PyTorch file as `torch.load(path)`."
			)
		size = sum(member.file_size for member in members)
		if size > MAX_NPZ_BYTES:
			raise DataError(
				f"'{path}' unpacks to {size / 2**30:.0f} GiB; the limit for an .npz is "
				f"{MAX_NPZ_BYTES // 2**30} GiB. Save a part of it, or an .npy."
			)
		return dict(archive)
