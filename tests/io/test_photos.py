import numpy as np
import pytest
import torch
from PIL import ExifTags, Image

from geomrecon.io import load_image
from geomrecon.io.photos import load_photo


def picture(size=(80, 60)):
    noise = np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8)
    return Image.fromarray(noise).resize(size, Image.Resampling.BILINEAR)


def tagged(orientation=1, **camera):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    exif.get_ifd(ExifTags.IFD.Exif).update({ExifTags.Base[k]: v for k, v in camera.items()})
    return exif


def assert_same_as_load_image(path):
    photo, expected = load_photo(path, 1000), load_image(path)[0]
    assert photo.size == expected.shape[1:]
    found = torch.tensor(np.asarray(photo.preview)).movedim(2, 0) / 255
    torch.testing.assert_close(found, expected, atol=0.005, rtol=0)


@pytest.mark.parametrize("suffix", ["jpg", "png", "tiff", "webp"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_photo_is_turned_upright(tmp_path, suffix, orientation):
    picture().save(path := tmp_path / f"photo.{suffix}", exif=tagged(orientation))
    assert_same_as_load_image(path)


@pytest.mark.parametrize(
    ("mode", "suffix"),
    [("L", "jpg"), ("CMYK", "jpg"), ("P", "png"), ("LA", "png"), ("I;16", "png")],
)
def test_any_colour_mode_gives_rgb_over_white(tmp_path, mode, suffix):
    grey = picture().convert("L")
    special = {
        "LA": Image.merge("LA", [grey, grey.rotate(180)]),
        "I;16": Image.fromarray(np.asarray(grey).astype(np.uint16) * 257),
    }
    (special.get(mode) or picture().convert(mode)).save(path := tmp_path / f"photo.{suffix}")
    assert_same_as_load_image(path)


def test_a_large_photo_is_reduced_but_keeps_its_size(tmp_path):
    picture((4000, 3000)).save(tmp_path / "photo.jpg", exif=tagged(6))
    photo = load_photo(tmp_path / "photo.jpg", 80)
    assert photo.size == (4000, 3000) and photo.preview.size == (60, 80)
    expected = np.rot90(np.asarray(picture()), -1).astype(float)
    assert np.abs(np.asarray(photo.preview) - expected).mean() < 3
