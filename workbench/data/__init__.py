"""What users hold, as `Samples`; synthetic inputs; shapes and profiles."""

from workbench.data.batch import Batch, BySample
from workbench.data.columns import Table
from workbench.data.first_batch import example_from
from workbench.data.graph_layout import batch_inputs, layout_of, shape_inputs
from workbench.data.images import ImageFolder
from workbench.data.layout import Layout, TensorLayout
from workbench.data.profiles import Profile, batch_limits, derive_profile, shapes_of
from workbench.data.reading import to_samples
from workbench.data.samples import Glimpse, Samples, split_calibration
from workbench.data.synthetic import synthetic_samples
from workbench.models.shapes import parse_shape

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
