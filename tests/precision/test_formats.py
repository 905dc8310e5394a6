import ml_dtypes
import numpy as np
import pytest

from workbench.errors import VariantError
from workbench.precision import FORMATS, parse_precision


def every_value(dtype):
	width = np.dtype(dtype).itemsize
	with np.errstate(invalid="ignore"):
		values = np.arange(256**width, dtype=f"u{width}").view(dtype).astype(float)
	return np.unique(values[np.isfinite(values)])


@pytest.mark.parametrize(
	("name", "dtype"),
	[("fp16", np.float16), ("bf16", ml_dtypes.bfloat16), ("fp8", ml_dtypes.float8_e4m3fn)],
)
def test_the_grid_lists_exactly_the_values_that_the_bits_can_spell(name, dtype):
	values = every_value(dtype)
	np.testing.assert_array_equal(FORMATS[name].grid(-np.inf, np.inf), values)
	for low, high in np.sort(np.random.default_rng(0).normal(0, 3, (20, 2)) ** 3):
		inside = values[(values >= low) & (values <= high)]
		np.testing.assert_array_equal(FORMATS[name].grid(low, high), inside)


def test_an_integer_grid_is_the_multiples_of_its_scale_up_to_its_ends():
	np.testing.assert_array_equal(FORMATS["int4"].grid(-99, 99, 0.5), np.arange(-8, 8) / 2)
	assert FORMATS["int8"].grid(200, 300).size == 0


def test_a_grid_of_millions_is_refused():
	with pytest.raises(VariantError, match="narrower range"):
		FORMATS["fp32"].grid(0, 1)


@pytest.mark.parametrize("name", ["tf32", "fp16", "bf16", "fp8", "int8", "int4"])
def test_rounding_picks_the_nearest_value_of_the_grid(name):
	values = np.random.default_rng(1).uniform(1, 6, 200).astype("f")
	grid = FORMATS[name].grid(0.5, 7)
	nearest = grid[np.abs(values[:, None] - grid).argmin(1)]
	np.testing.assert_array_equal(FORMATS[name].round(values), nearest)
	np.testing.assert_array_equal(FORMATS[name].round(-values), -nearest)


def test_floats_overflow_and_quantized_formats_saturate():
	assert FORMATS["fp16"].round(65520) == np.inf
	assert FORMATS["fp8"].round(1e4) == 448
	assert FORMATS["int8"].round([-1e4, 1e4], 0.5).tolist() == [-64, 63.5]
	assert FORMATS["tf32"].round(1e30) == pytest.approx(1e30, rel=2**-11)
	assert np.isnan(FORMATS["tf32"].round(np.nan))


@pytest.mark.parametrize("text", ["FP16", " half ", "float16", "torch.float16", np.float16])
def test_a_precision_is_understood_however_it_is_spelt(text):
	assert parse_precision(text) == "fp16"


def test_a_misspelt_precision_suggests_the_nearest():
	with pytest.raises(VariantError, match="Did you mean 'int8'"):
		parse_precision("itn8")
