"""What users hold, as `Samples`; synthetic inputs; shapes and profiles."""

from workbench.data.batch import Batch
from workbench.data.first_batch import example_from
from workbench.data.images import ImageFolder
from workbench.data.layout import batch_inputs, shape_inputs
from workbench.data.profiles import Profile, derive_profile, shapes_of
from workbench.data.reading import to_samples
from workbench.data.samples import Samples, split_calibration
from workbench.data.synthetic import synthetic_samples
from workbench.models.shapes import parse_shape

__all__ = [
    "Batch",
    "ImageFolder",
    "Profile",
    "Samples",
    "batch_inputs",
    "derive_profile",
    "example_from",
    "parse_shape",
    "shape_inputs",
    "shapes_of",
    "split_calibration",
    "synthetic_samples",
    "to_samples",
]
