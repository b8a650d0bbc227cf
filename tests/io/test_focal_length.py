import math

import pytest
from PIL import ExifTags, Image
from PIL.TiffImagePlugin import IFDRational

from geomrecon.io.photos import load_photo

RECORDED_SIZE = {"ExifImageWidth": 120, "ExifImageHeight": 80}
# Both describe an 18 mm lens on a 36 mm sensor: the focal length is half the width.
EQUIVALENT = RECORDED_SIZE | {"FocalLengthIn35mmFilm": 18}
PITCH = RECORDED_SIZE | {"FocalLength": 18.0, "FocalPlaneXResolution": 120 / 36 * 25.4}


def load_tagged_photo(directory, size, tags):
    exif = Image.Exif()
    for name, value in tags.items():
        is_image_tag = name in ("Make", "Software", "Orientation")
        (exif if is_image_tag else exif.get_ifd(ExifTags.IFD.Exif))[ExifTags.Base[name]] = value
    Image.new("RGB", size).save(directory / "photo.jpg", exif=exif)
    return load_photo(directory / "photo.jpg", 40)


@pytest.mark.parametrize(("unit", "millimetres"), [(2, 25.4), (3, 10), (4, 1), (5, 0.001)])
def test_load_photo_reads_resolution_unit(tmp_path, unit, millimetres):
    tags = {"FocalPlaneResolutionUnit": unit, "FocalPlaneXResolution": 120 / 36 * millimetres}
    assert load_tagged_photo(tmp_path, (120, 80), PITCH | tags).focal_pixels == pytest.approx(60)


@pytest.mark.parametrize("tags", [EQUIVALENT, PITCH], ids=["equivalent", "pitch"])
@pytest.mark.parametrize(
    ("size", "extra_tags", "expected"),
    [
        ((60, 40), {}, 30),
        ((50, 33), {}, 25),
        ((80, 120), {}, 60),
        ((80, 80), {"Orientation": 6}, 60),
        ((120, 50), {"Software": "editor"}, 60),
        ((120, 80), {"DigitalZoomRatio": IFDRational(0, 0)}, 60),
        ((120, 80), {"DigitalZoomRatio": 2.0, "Make": "Apple"}, 60),
    ],
)
def test_load_photo_scales_focal_length(tmp_path, tags, size, extra_tags, expected):
    photo = load_tagged_photo(tmp_path, size, tags | extra_tags)
    assert math.isclose(photo.focal_pixels, expected, rel_tol=0.01)


@pytest.mark.parametrize(
    ("size", "tags", "cause"),
    [
        ((40, 40), EQUIVALENT, "cropped"),
        ((120, 120), PITCH, "padded"),
        ((120, 80), EQUIVALENT | {"DigitalZoomRatio": 2.0}, "digital zoom of 2"),
        ((12, 8), PITCH | {"ExifImageWidth": 12, "ExifImageHeight": 8}, "3.6 mm"),
        ((30, 20), PITCH | {"ExifImageWidth": 30, "ExifImageHeight": 20, "Software": "x"}, "9 mm"),
    ],
)
def test_load_photo_reports_inconsistent_exif(tmp_path, size, tags, cause):
    photo = load_tagged_photo(tmp_path, size, tags)
    assert photo.focal_pixels is None and cause in photo.focal_error


@pytest.mark.parametrize(
    "tags",
    [
        {},
        {"FocalLengthIn35mmFilm": 0, "FocalLength": 4.2},
        {"FocalLengthIn35mmFilm": 65535},
        {"FocalLengthIn35mmFilm": "wide"},
        PITCH | {"FocalLength": IFDRational(0, 0)},
        PITCH | {"FocalPlaneResolutionUnit": 1},
    ],
)
def test_load_photo_ignores_unusable_tags(tmp_path, tags):
    photo = load_tagged_photo(tmp_path, (120, 80), tags)
    assert (photo.focal_pixels, photo.focal_error) == (None, None)


def test_load_photo_accepts_compact_camera_with_software_tag(tmp_path):
    tags = {"FocalLength": 5.0, "FocalPlaneXResolution": 120 / 6.17 * 25.4, "Software": "Ver1.00"}
    photo = load_tagged_photo(tmp_path, (120, 80), RECORDED_SIZE | tags)
    assert photo.focal_pixels == pytest.approx(120 * 5 / 6.17)
