from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import workbench as wb
from tests.data.test_reading import MLP, model_of
from workbench.data import ImageFolder, to_samples
from workbench.errors import DataError

GREY = np.random.default_rng(0).integers(256, size=(6, 8), dtype=np.uint8)
COLOUR = np.stack([GREY, GREY // 2, 255 - GREY], axis=-1)
MODEL = model_of("float[N,3,6,8] x", output="float[N,3,6,8] y")


def save(folder, name, pixels=COLOUR, **options):
	(folder / name).parent.mkdir(parents=True, exist_ok=True)
	Image.fromarray(pixels).save(folder / name, **options)


def test_an_untidy_folder_reads_as_a_clean_one(tmp_path):
	clean, untidy = tmp_path / "clean", tmp_path / "my pictures"
	for name in ("cat/1.png", "cat/2.png"):
		save(clean, name)
	for name in ("dog/1.png", "dog/2.png", "dog/3.png"):
		save(clean, name, np.stack([GREY] * 3, axis=-1))
	turned = Image.Exif()
	turned[0x0112] = 6
	save(untidy, "cat/1.PNG", np.dstack([COLOUR, np.full_like(GREY, 255)]))
	save(untidy, "cat/2.png", np.rot90(COLOUR), exif=turned)
	save(untidy, "dog/1.JPG", GREY, format="png")
	save(untidy, "dog/2.png", GREY.astype(np.uint16) * 257)
	save(untidy, "dog/more/3.bmp", GREY)
	save(untidy, ".ipynb_checkpoints/1.png")
	save(untidy, "__MACOSX/cat/1.png")
	for name in (".DS_Store", "cat/._1.PNG", "dog/Thumbs.db", "README.txt"):
		(untidy / name).write_text("not a picture")
	(untidy / "dog" / "loop").symlink_to(untidy)
	samples = to_samples(MODEL, untidy)
	assert samples.fingerprint == to_samples(MODEL, clean).fingerprint
	assert (samples.labels.tolist(), samples.class_names) == ([0, 0, 1, 1, 1], ("cat", "dog"))
	np.testing.assert_allclose(samples.feeds_at()["x"][0], COLOUR.transpose(2, 0, 1) / 255, 1e-6)


def test_pictures_take_the_models_layout_and_type(tmp_path):
	save(tmp_path, "1.png")
	model = model_of("uint8[N,6,8,3] x", output="uint8[N,6,8,3] y")
	np.testing.assert_array_equal(to_samples(model, tmp_path).feeds_at()["x"], COLOUR[None])
	folder = ImageFolder(tmp_path, mean=(0.1, 0.2, 0.3), std=0.5, bgr=True)
	expected = (COLOUR[..., ::-1] / 255 - (0.1, 0.2, 0.3)) / 0.5
	read = to_samples(MODEL, folder).feeds_at()["x"][0]
	np.testing.assert_allclose(read, expected.transpose(2, 0, 1), atol=1e-6)


def test_a_wide_picture_is_cropped_at_its_centre(tmp_path):
	save(tmp_path, "1.png", GREY)
	model = model_of("uint8[N,1,H,W] x", output="uint8[N,1,H,W] y")
	read = to_samples(model, ImageFolder(tmp_path, size=6)).feeds_at()["x"]
	np.testing.assert_array_equal(read[0, 0], GREY[:, 1:7])


def test_subfolders_are_matched_to_the_models_classes_by_name_or_number(tmp_path):
	for name in (
		"named/ankle_boot/1.png",
		"named/bag/1.png",
		"numbered/10/1.png",
		"numbered/2/1.png",
	):
		save(tmp_path, name)
	model = replace(MODEL, class_names=("Coat", "Bag", "Ankle boot"))
	assert to_samples(model, tmp_path / "named").labels.tolist() == [2, 1]
	assert to_samples(MODEL, tmp_path / "numbered").labels.tolist() == [2, 10]
	assert to_samples(model, ImageFolder(tmp_path / "named", limit=1)).labels.tolist() == [2]


def test_a_broken_picture_an_empty_folder_and_wrong_options_are_named(tmp_path):
	with pytest.raises(DataError, match="no JPEG"):
		to_samples(MODEL, tmp_path)
	save(tmp_path, "good.jpg")
	with pytest.raises(DataError, match="`mean` has 2 values"):
		to_samples(MODEL, ImageFolder(tmp_path, mean=(0, 0)))
	with pytest.raises(DataError, match="channels, height and width"):
		to_samples(MLP, tmp_path)
	(tmp_path / "cut.jpg").write_bytes((tmp_path / "good.jpg").read_bytes()[:-40])
	with pytest.raises(DataError, match=r"cut\.jpg"):
		to_samples(MODEL, tmp_path)


def test_an_image_folder_prints_as_code():
	folder = ImageFolder("my cats", size=(6, 8), mean=(0.5, 0.4, 0.3), crop=None)
	assert eval(repr(folder), {"wb": wb}) == folder
