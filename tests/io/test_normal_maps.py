import cv2
import numpy as np
import pytest
import tifffile
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image

from geomrecon import convert_normals
from geomrecon.io import load_mask, load_normal_map, save_normal_map
from tests.normal_maps import make_constant_normals, make_room_normals, make_sphere_normals

SPHERE = make_sphere_normals()
INSIDE = SPHERE.any(1)[0].numpy()


def encode_colours(normals, white, background=0.5):
    """(H, W, 3) float64, with `background` as a fraction of `white`."""
    colours = ((normals.double() + 1) / 2).where(normals.any(1), background) * white
    return colours[0].permute(1, 2, 0).numpy()


def save_colours(path, normals, background=0.5, **options):
    Image.fromarray(np.uint8(encode_colours(normals, 255, background).round())).save(
        path, **options
    )


def assert_normals_close(actual, expected, tolerance=0.005):
    torch.testing.assert_close(actual.float(), expected, rtol=0, atol=tolerance)
    assert torch.equal(actual.any(1), expected.any(1))


def random_normals(height, width):
    normals = torch.nn.functional.normalize(torch.randn(1, 3, height, width), dim=1)
    return normals * (torch.rand(height, width) > 0.3)


@pytest.mark.parametrize(("suffix", "bits"), [(".png", 8), (".png", 16), (".npy", 16)])
@given(st.integers(1, 6), st.integers(1, 6), st.sampled_from(["opencv", "opengl", "pytorch3d"]))
def test_save_normal_map_round_trips(tmp_path, suffix, bits, height, width, frame):
    normals, path = random_normals(height, width), tmp_path / f"normals{suffix}"
    save_normal_map(path, normals, bits=bits, frame=frame)
    back = load_normal_map(path, frame=frame)
    half_step = 1 / (2**bits - 1) + 2e-7 if suffix == ".png" else 0
    torch.testing.assert_close(back, normals, rtol=0, atol=half_step)
    assert torch.equal(back.any(1), normals.any(1))


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("channels", [3, 4])
def test_load_normal_map_reads_every_bit(tmp_path, dtype, channels):
    white = np.iinfo(dtype).max
    bgra = np.random.default_rng(0).integers(1, white, (20, 30, channels), dtype)
    cv2.imwrite(str(tmp_path / "normals.png"), bgra, [cv2.IMWRITE_PNG_COMPRESSION, 9])
    normals = load_normal_map(tmp_path / "normals.png")[0].permute(1, 2, 0)
    np.testing.assert_allclose(normals, bgra[..., 2::-1] / white * 2 - 1, atol=3e-7)


def test_save_normal_map_writes_every_bit(tmp_path):
    normals = random_normals(20, 30)
    save_normal_map(tmp_path / "normals.png", normals)
    rgb = cv2.imread(str(tmp_path / "normals.png"), cv2.IMREAD_UNCHANGED)[..., ::-1]
    np.testing.assert_allclose(rgb / 65535 * 2 - 1, normals[0].permute(1, 2, 0), atol=1.6e-5)


def test_load_normal_map_zeroes_backgrounds(tmp_path):
    greys = [[grey] * 3 + [255] for grey in (0, 127, 128, 255)]
    pixels = np.uint8([[*greys, [128, 128, 0, 0], [128, 128, 0, 255]]])
    Image.fromarray(pixels).save(tmp_path / "normals.png")
    assert load_normal_map(tmp_path / "normals.png").any(1).tolist() == [[[False] * 5 + [True]]]


@pytest.mark.parametrize("shape", [(3, 4, 5), (1, 3, 4, 5), (4, 5, 3), (1, 4, 5, 3)])
def test_load_normal_map_reads_npy_layouts(tmp_path, shape):
    normals = random_normals(4, 5)
    stored = normals.masked_fill(~normals.any(1), torch.nan)
    stored = stored.permute(0, 2, 3, 1) if shape[-1] == 3 else stored
    np.save(tmp_path / "normals.npy", stored.reshape(shape))
    assert torch.equal(load_normal_map(tmp_path / "normals.npy"), normals)


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        (np.zeros((3, 5, 3)), "either end"),
        (np.zeros((4, 5)), "shape must be"),
        (np.full((4, 5, 3), -255.0), "from -1 to 1"),
        (np.full((4, 5, 3), np.inf), "infinity"),
    ],
)
def test_load_normal_map_rejects_invalid_array(tmp_path, values, cause):
    np.save(tmp_path / "bad.npy", values)
    with pytest.raises(ValueError, match=rf"bad\.npy: .*{cause}"):
        load_normal_map(tmp_path / "bad.npy")


def test_load_normal_map_rejects_invalid_png(tmp_path):
    path = tmp_path / "bad.png"
    save_normal_map(path, random_normals(20, 30))
    for content, cause in ((path.read_bytes()[:500], "truncated"), (b"text", "not PNG")):
        path.write_bytes(content)
        with pytest.raises(ValueError, match=rf"bad\.png: .*{cause}"):
            load_normal_map(path)
    Image.new("L", (4, 4)).save(path)
    with pytest.raises(ValueError, match="grey"):
        load_normal_map(path)


@pytest.mark.parametrize("value", [2.0, torch.nan])
def test_save_normal_map_rejects_out_of_range_values(tmp_path, value):
    with pytest.raises(ValueError, match="from -1 to 1"):
        save_normal_map(tmp_path / "normals.png", torch.full((1, 3, 2, 2), value))


@pytest.mark.parametrize(
    "normals", [SPHERE, make_room_normals(), make_constant_normals([0, 0, -1])], ids=range(3)
)
@pytest.mark.parametrize(
    ("stored", "claimed"),
    [("opengl", None), ("dsine", None), ("opengl", "omnidata"), ("opencv", "marigold")],
)
def test_load_normal_map_rejects_frame_that_faces_away(tmp_path, normals, stored, claimed):
    save_normal_map(path := tmp_path / "normals.png", normals, frame=stored)
    with pytest.raises(ValueError, match=rf"normals\.png: .*face away.* one of .*'{stored}'"):
        load_normal_map(path, frame=claimed)
    assert_normals_close(load_normal_map(path, frame=stored), normals)
    unchanged = convert_normals(normals, "opencv", stored)
    assert_normals_close(load_normal_map(path, frame="opencv"), unchanged)


def test_load_normal_map_accepts_floor_seen_by_tilted_camera(tmp_path):
    floor = make_constant_normals([0, -0.966, 0.259])
    save_normal_map(tmp_path / "floor.npy", floor)
    assert torch.equal(load_normal_map(tmp_path / "floor.npy"), floor)


@pytest.mark.parametrize(
    ("white", "dtype"),
    [(1, "f2"), (1, "f4"), (255, "f2"), (255, "f8"), (65535, "f4")],
)
@pytest.mark.parametrize("background", [0, 0.5, 128 / 255, 1, np.nan])
@pytest.mark.parametrize("frame", ["opencv", "opengl"])
def test_load_normal_map_decodes_float_colours(tmp_path, white, dtype, background, frame):
    colours = encode_colours(convert_normals(SPHERE, "opencv", frame), white, background)
    np.save(tmp_path / "normals.npy", colours.astype(dtype))
    assert_normals_close(load_normal_map(tmp_path / "normals.npy", frame=frame), SPHERE)


@pytest.mark.parametrize(
    ("white", "dtype"), [(255, "i2"), (255, "u2"), (255, "i8"), (65535, "i4"), (65535, "u4")]
)
def test_load_normal_map_decodes_integer_colours(tmp_path, white, dtype):
    np.save(tmp_path / "normals.npy", encode_colours(SPHERE, white).round().astype(dtype))
    assert_normals_close(load_normal_map(tmp_path / "normals.npy"), SPHERE)


def test_load_normal_map_zeroes_grey_widened_to_16_bits(tmp_path):
    np.save(tmp_path / "normals.npy", np.uint16(encode_colours(SPHERE, 255).round()) * 257)
    assert_normals_close(load_normal_map(tmp_path / "normals.npy"), SPHERE)


@pytest.mark.parametrize("background", [0, 0.5, 1])
def test_load_normal_map_zeroes_background_of_decoded_image(tmp_path, background):
    np.save(tmp_path / "normals.npy", encode_colours(SPHERE, 255, background).round() / 127.5 - 1)
    assert_normals_close(load_normal_map(tmp_path / "normals.npy"), SPHERE)


@pytest.mark.parametrize(
    "vectors",
    [SPHERE.abs(), make_constant_normals([0, 0, 0.5]), make_constant_normals([0.6, 0, 0.8])],
    ids=["octant", "short", "constant"],
)
def test_load_normal_map_keeps_positive_vectors(tmp_path, vectors):
    np.save(tmp_path / "normals.npy", vectors)
    expected = convert_normals(vectors, "opengl")
    assert torch.equal(load_normal_map(tmp_path / "normals.npy", frame="opengl"), expected)


def test_load_normal_map_requires_encoding_if_ambiguous(tmp_path):
    values = make_constant_normals([0.7041, 0.7041, 0.0918])  # Of unit length either way.
    np.save(path := tmp_path / "normals.npy", values)
    with pytest.raises(ValueError, match=r"components or colours.*encoding"):
        load_normal_map(path)
    assert torch.equal(load_normal_map(path, encoding="vectors"), values)
    assert_normals_close(load_normal_map(path, encoding="0-1"), 2 * values - 1, 1e-6)
    np.save(path, values * 255)
    with pytest.raises(ValueError, match="colours must run from 0 to 1, but"):
        load_normal_map(path, encoding="0-1")


@pytest.mark.parametrize("background", [0, 0.5, 1])
@pytest.mark.parametrize("suffix", ["jpg", "webp"])
def test_load_normal_map_removes_lossy_background(tmp_path, background, suffix):
    expected = make_sphere_normals(96, 128)
    save_colours(tmp_path / f"normals.{suffix}", expected, background, quality=75)
    actual = load_normal_map(tmp_path / f"normals.{suffix}")
    assert (actual.any(1) != expected.any(1)).sum() < 0.01 * expected.any(1).sum()
    cosines = torch.cosine_similarity(actual, expected)[expected.any(1)]
    assert cosines.clamp(max=1).acos().rad2deg().mean() < 4


@pytest.mark.parametrize("suffix", ["bmp", "tif", "webp"])
def test_load_normal_map_reads_lossless_formats(tmp_path, suffix):
    save_colours(tmp_path / f"normals.{suffix}", SPHERE, lossless=True)
    assert_normals_close(load_normal_map(tmp_path / f"normals.{suffix}"), SPHERE)


def test_load_normal_map_reads_deep_tiff(tmp_path):
    path = tmp_path / "normals.tiff"
    cv2.imwrite(str(path), np.uint16(encode_colours(SPHERE, 65535).round())[..., ::-1])
    assert_normals_close(load_normal_map(path), SPHERE, 2e-5)
    for photometric in ("rgb", "minisblack"):  # as planes, and as pages
        tifffile.imwrite(path, SPHERE[0].numpy(), photometric=photometric, compression="zlib")
        assert torch.equal(load_normal_map(path), SPHERE)


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_load_normal_map_rotates_vectors_with_pixels(tmp_path, suffix, orientation):
    """A sphere has the same normals in every orientation; a missing corner shows the pixels'."""
    exif, stored = Image.Exif(), SPHERE.clone()
    exif[ExifTags.Base.Orientation] = orientation
    stored[..., :20, :30] = 0
    save_colours(tmp_path / f"normals.{suffix}", stored, exif=exif)
    Image.fromarray(stored.any(1)[0].numpy()).save(tmp_path / "mask.png", exif=exif)
    mask = load_mask(tmp_path / "mask.png")
    expected = make_sphere_normals(*mask.shape[1:]) * mask
    assert_normals_close(load_normal_map(tmp_path / f"normals.{suffix}"), expected)


@pytest.mark.parametrize("channels_first", [False, True])
def test_load_normal_map_reads_fourth_channel(tmp_path, channels_first):
    vectors = SPHERE.where(SPHERE.any(1), make_constant_normals([1, 0, 0]))
    for fourth, expected in ((40.0 * SPHERE.any(1), SPHERE), (torch.zeros(1, 48, 64), vectors)):
        values = torch.cat([vectors[0], fourth])
        np.save(tmp_path / "normals.npy", values if channels_first else values.permute(1, 2, 0))
        assert torch.equal(load_normal_map(tmp_path / "normals.npy"), expected)


def test_load_normal_map_selects_npz_array(tmp_path):
    np.savez_compressed(path := tmp_path / "output.npz", SPHERE)
    assert torch.equal(load_normal_map(path), SPHERE)
    np.savez(path, depth=INSIDE, normal=SPHERE[0])
    assert torch.equal(load_normal_map(path, key="normal"), SPHERE)
    with pytest.raises(ValueError, match=r"key must name one of the arrays \['depth', 'normal'\]"):
        load_normal_map(path)
    np.savez(path, np.array([{}]))
    with pytest.raises(ValueError, match="real numbers"):
        load_normal_map(path)


@pytest.mark.parametrize(("suffix", "cause"), [("exr", "OpenEXR"), ("pt", "pickle")])
def test_load_normal_map_names_unsupported_format(tmp_path, suffix, cause):
    (tmp_path / f"normals.{suffix}").write_bytes(b"content")
    with pytest.raises(ValueError, match=rf"{cause}.*numpy\.save"):
        load_normal_map(tmp_path / f"normals.{suffix}")


def test_load_normal_map_reads_real_opengl_map(shared_data):
    directory = shared_data / "diligent/bear"
    normals = load_normal_map(directory / "normal_map.png", frame="opengl")
    assert torch.equal(normals.any(1), load_mask(directory / "mask.png"))
    with pytest.raises(ValueError, match="'opengl'"):
        load_normal_map(directory / "normal_map.png")


@pytest.mark.parametrize("suffix", ["npy", "png"])
def test_load_normal_map_accepts_few_vectors_that_point_away(tmp_path, suffix):
    normals = torch.tensor([[0.6, 0.0, 0.8], [0.0, -0.8, 0.6]]).T.reshape(1, 3, 1, 2)
    save_normal_map(tmp_path / f"normals.{suffix}", normals)
    assert_normals_close(load_normal_map(tmp_path / f"normals.{suffix}"), normals)


def test_load_normal_map_rejects_blue_room_with_receding_wall(tmp_path):
    """With a wide lens, a side wall is visible although its normal has a positive z."""
    back_wall, side_wall, floor = [0.34, 0, -0.94], [0.94, 0, 0.34], [0, -1, 0]
    normals = torch.tensor([back_wall] * 3 + [side_wall] * 2 + [floor] * 3).T.reshape(1, 3, 1, 8)
    normals = normals.repeat(1, 1, 64, 8) + 0.01 * torch.randn(1, 3, 64, 64)
    save_normal_map(tmp_path / "room.png", normals, frame="opengl")
    with pytest.raises(ValueError, match="'opengl'"):
        load_normal_map(tmp_path / "room.png")
    assert_normals_close(
        load_normal_map(tmp_path / "room.png", frame="opengl"), normals.clamp(-1, 1)
    )
