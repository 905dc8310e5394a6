import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from workbench import cache


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
	monkeypatch.setenv("WORKBENCH_CACHE", str(tmp_path))
	return tmp_path


@pytest.mark.parametrize("damage", [lambda b: b[:-1], lambda b: b[:-1] + b"!", lambda b: b""])
def test_a_damaged_entry_is_a_miss(folder, damage):
	cache.write("kind", "key", b"content")
	assert cache.read("kind", "key") == b"content"
	(entry,) = folder.glob("kind/*")
	entry.write_bytes(damage(entry.read_bytes()))
	assert cache.read("kind", "key") is None
	assert not cache.read_file("kind", "key", folder / "copy")


def test_the_entry_used_longest_ago_goes_first(folder, monkeypatch):
	monkeypatch.setattr(cache, "LIMIT_BYTES", 3500)
	for age, key in enumerate("abc"):
		cache.write("kind", key, bytes(1000))
		os.utime(next(folder.glob(f"kind/{key}.*")), (age, age))
	cache.read("kind", "a")
	cache.write("kind", "d", bytes(1000))
	assert [key for key in "abcd" if cache.read("kind", key)] == ["a", "c", "d"]


def test_clearing_spares_the_users_own_files(folder):
	cache.write("kind", "key", b"content")
	(folder / "kind" / "notes.txt").write_text("mine")
	assert cache.clear_cache() > 0
	assert [path.name for path in folder.glob("kind/*")] == ["notes.txt"]


def test_writers_that_race_never_leave_a_mixture():
	contents = [bytes([value]) * 200_000 for value in range(4)]

	allowed = contents + [None] * (os.name == "nt")  # there, an entry that is being replaced is a miss

	def write_then_read(content):
		cache.write("kind", "key", content)
		return cache.read("kind", "key")

	with ThreadPoolExecutor(4) as pool:
		assert all(found in allowed for found in pool.map(write_then_read, contents * 10))


def test_keys_keep_their_parts_apart():
	assert cache.key(b"ab", b"c") != cache.key(b"a", b"bc")
