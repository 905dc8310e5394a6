from tests.plots.records import noisy_record
from workbench.results.verdict import verdict


def test_sizes_within_a_tenth_count_as_equal_and_no_gain_is_said():
	record = noisy_record((8, 4), {"sim:fp16": 1e-4, "sim:bf16": 1e-5, "sim:tf32": 1e-6})
	for row, size in zip(record.rows.values(), (4, 2, 2.1, 3), strict=True):
		row.size_mb = size
	assert verdict(record)[0].startswith("sim:bf16 stays close to the reference, and is the most accurate of the 2 ")
	record.rows["sim:bf16"].size_mb, record.rows["reference"].size_mb = 2.5, 2
	assert verdict(record)[0].startswith("sim:fp16 is the smallest")
	assert "2 MB (no smaller than the reference)" in verdict(record)[0]
