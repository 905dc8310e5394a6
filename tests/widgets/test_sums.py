"""The choice of fp32 sums, on the Variants tab."""

from dataclasses import replace

import workbench as wb
from workbench.widgets.choices.variants import VariantsChoice


def test_it_goes_only_to_the_variants_that_it_can_change():
	names = ["sim:fp16", "sim:int8", "sim:bf16", "trt:fp16", "ort:fp16", "torch:fp16"]
	cells = frozenset(wb.Variant(*name.split(":")) for name in names)
	chosen = VariantsChoice(cells, fp32_sums=True)

	def widened(choice):
		return {f"{one.backend}:{one.precision}" for one in choice.listed() if one.accumulate}

	assert widened(chosen) == {"sim:fp16", "sim:int8", "trt:fp16"}
	assert widened(replace(chosen, rest="bf16")) == {"sim:fp16", "trt:fp16"}
	assert not widened(replace(chosen, fp32_sums=False))
