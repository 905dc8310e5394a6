"""A container's limits count, where they are below the machine's."""

from workbench.engines import machine
from workbench.models import memory


def test_a_quota_of_processor_time_bounds_the_cores(monkeypatch, tmp_path):
	monkeypatch.setattr(machine.os, "sched_getaffinity", lambda pid: range(64))
	monkeypatch.setattr(machine, "_CPU_LIMIT", tmp_path / "cpu.max")
	assert machine.usable_cores() == 64
	for limit, cores in {"max 100000": 64, "150000 100000": 2, "9900000 100000": 64}.items():
		(tmp_path / "cpu.max").write_text(limit)
		assert machine.usable_cores() == cores


def test_cached_files_leave_a_containers_memory_available(monkeypatch, tmp_path):
	monkeypatch.setattr(memory, "_CONTROL_GROUP", tmp_path)
	(tmp_path / "memory.stat").write_text("anon 300\nfile 600\nshmem 100\n")
	(tmp_path / "memory.max").write_text("1000\n")
	assert memory.available_memory() == 600
	(tmp_path / "memory.max").write_text("max\n")
	assert memory.available_memory() > 1000
