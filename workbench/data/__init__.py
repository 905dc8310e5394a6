"""What users hold, as `Samples`; synthetic inputs; shapes and profiles."""

from workbench.models.shapes import parse_shape

from .batch import Batch, BySample
from .columns import Table
from .first_batch import example_from
from .graph_layout import batch_inputs, layout_of, shape_inputs
from .images import ImageFolder
from .layout import Layout, TensorLayout
from .profiles import Profile, batch_limits, derive_profile, shapes_of
from .reading import to_samples
from .samples import Glimpse, Samples, split_calibration
from .synthetic import synthetic_samples

__all__ = [
	"Batch",
	"BySample",
	"Glimpse",
	"ImageFolder",
	"Layout",
	"Profile",
	"Samples",
	"Table",
	"TensorLayout",
	"batch_inputs",
	"batch_limits",
	"derive_profile",
	"example_from",
	"layout_of",
	"parse_shape",
	"shape_inputs",
	"shapes_of",
	"split_calibration",
	"synthetic_samples",
	"to_samples",
]
