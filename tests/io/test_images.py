import struct
import zlib

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps

from geomrecon.io import load_image, load_mask, load_normal_map

INSIDE = np.pad(np.ones((8, 16), bool), ((8, 16), (24, 8)))


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tiff"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_photos_and_masks_are_turned_upright(tmp_path, suffix, orientation):
    path, exif = tmp_path / f"photo{suffix}", Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    Image.fromarray(INSIDE).convert("RGB").save(path, exif=exif)
    with Image.open(path) as image:
        upright = np.asarray(ImageOps.exif_transpose(image))
    np.testing.assert_allclose(load_image(path)[0].permute(1, 2, 0), upright / 255, atol=1e-7)
    assert np.array_equal(load_mask(path)[0], upright[..., 0] > 127)


@pytest.mark.filterwarnings("ignore:.*EXIF")
@pytest.mark.parametrize("suffix", [".jpg", ".png"])
@pytest.mark.parametrize("exif", [b"II*\0\xff\xff\xff\x7f", b"not a TIFF header"])
def test_corrupt_exif_does_not_stop_a_photo(tmp_path, suffix, exif):
    Image.new("RGB", (4, 2)).save(tmp_path / f"photo{suffix}", exif=b"Exif\0\0" + exif)
    assert load_image(tmp_path / f"photo{suffix}").shape == (1, 3, 2, 4)


@pytest.mark.parametrize(
    ("pixels", "expected"),
    [(np.uint16([[13107]]), [0.2] * 3), (np.uint8([[[255, 0, 0, 51]]]), [1, 0.8, 0.8])],
)
def test_deep_grey_and_transparency(tmp_path, pixels, expected):
    Image.fromarray(pixels).save(tmp_path / "photo.png")
    assert load_image(tmp_path / "photo.png").flatten().tolist() == pytest.approx(expected)


@pytest.mark.parametrize("load", [load_image, load_mask, load_normal_map])
@pytest.mark.parametrize(("height", "cause"), [(3, "claims 3 rows"), (2**30, "exceeds limit")])
def test_a_png_that_claims_more_rows_than_it_holds(tmp_path, load, height, cause):
    path = tmp_path / "tall.png"
    Image.new("RGB", (4, 2)).save(path)
    assert load(path).shape[-2:] == (2, 4)
    data = bytearray(path.read_bytes())
    struct.pack_into(">I", data, 20, height)
    struct.pack_into(">I", data, 29, zlib.crc32(data[12:29]))
    path.write_bytes(data)
    with pytest.raises(ValueError, match=rf"tall\.png: .*{cause}"):
        load(path)


@pytest.mark.parametrize("load", [load_image, load_mask])
def test_formats_that_need_an_outside_program_are_refused(tmp_path, load):
    Image.new("RGB", (4, 2)).save(tmp_path / "photo.png", format="EPS")
    with pytest.raises(ValueError, match=r"photo\.png: .*not PNG or JPEG"):
        load(tmp_path / "photo.png")


@pytest.mark.parametrize("load", [load_image, load_mask])
def test_a_phones_own_formats_are_refused_by_name(tmp_path, load):
    (tmp_path / "renamed.jpg").write_bytes(b"\0\0\0\x18ftypheic" + bytes(64))
    Image.new("RGB", (4, 4)).save(tmp_path / "raw.DNG", "TIFF")
    for name in ("renamed.jpg", "raw.DNG"):
        with pytest.raises(ValueError, match=f"{name}.*convert it to JPEG"):
            load(tmp_path / name)
