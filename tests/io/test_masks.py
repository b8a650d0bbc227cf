import cv2
import numpy as np
import pytest
from PIL import Image
from scipy.ndimage import binary_dilation, gaussian_filter

from geomrecon.io import load_mask

INSIDE = np.hypot(*(np.indices((48, 64)) - np.reshape([22, 40], (2, 1, 1)))) < 14
OTHER = np.pad(np.ones((10, 10), bool), ((4, 34), (4, 50)))
BORDER = binary_dilation(INSIDE) & ~INSIDE
SOFT = gaussian_filter(INSIDE * 1.0, 2)
NOISE = np.random.default_rng(0).random((48, 64, 3))
PHOTO = np.uint8(gaussian_filter(NOISE, (2, 2, 0)).clip(0.4, 0.6) * 1275 - 510)
VOC_PALETTE = [0, 0, 0, 128, 0, 0, 0, 128, 0, *[0] * 756, 224, 224, 192]


def paint(inside, outside, mask=INSIDE):
    return np.uint8(np.where(mask[..., None], inside, outside))


def save_mask(directory, values, suffix="png", **options):
    path = directory / f"mask.{suffix}"
    if suffix in ("npy", "npz"):
        (np.save if suffix == "npy" else np.savez_compressed)(path, values)
    else:
        image = values if isinstance(values, Image.Image) else Image.fromarray(values)
        image.save(path, **options)
    return path


def make_palette_image(indices):
    image = Image.fromarray(np.uint8(indices))
    image.putpalette(VOC_PALETTE)
    return image


def assert_mask_equal(actual, expected):
    np.testing.assert_array_equal(actual, expected[None], strict=True)


TWO_VALUED_IMAGES = {
    "1_bit": INSIDE,
    "0_1": np.uint8(INSIDE),
    "6_250": np.uint8(np.where(INSIDE, 250, 6)),
    "noisy": np.uint8(np.where(INSIDE, 235, 0) + 20 * NOISE[..., 0]),
    **{f"16_bit_{level}": np.uint16(INSIDE) * level for level in (1, 255, 65535)},
    "blue": paint([0, 0, 128], 0),
    "viridis": paint([253, 231, 37], [68, 1, 84]),
    "palette": make_palette_image(2 * INSIDE),
    "no_palette": Image.frombytes("P", (64, 48), np.uint8(INSIDE).tobytes()),
    "black_on_transparent": paint([0, 0, 0, 255], [255, 255, 255, 0]),
    "translucent_overlay": paint([30, 144, 255, 100], 0),
    "opaque": paint(255, [0, 0, 0, 255]),
    "grey_alpha": paint([90, 255], [90, 0]),
    "cut_out": np.dstack([PHOTO, np.uint8(INSIDE) * 255]),
    "transparent_row": np.vstack([np.zeros((1, 64, 4), np.uint8), paint(255, [0, 0, 0, 255])[1:]]),
}


@pytest.mark.parametrize("name", TWO_VALUED_IMAGES)
@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_load_mask_reads_image(tmp_path, name, suffix):
    assert_mask_equal(load_mask(save_mask(tmp_path, TWO_VALUED_IMAGES[name], suffix)), INSIDE)


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_load_mask_reads_low_byte_of_16_bit_colour(tmp_path, suffix):
    cv2.imwrite(str(tmp_path / f"mask.{suffix}"), np.uint16(paint([1, 1, 1], 0)))
    assert_mask_equal(load_mask(tmp_path / f"mask.{suffix}"), INSIDE)


ARRAYS = {
    "bool": INSIDE,
    "label": INSIDE * 7,
    "probabilities": np.where(INSIDE, 0.51, 0.5)[None],
    "trailing_channel": np.int32(INSIDE)[None, ..., None],
    "channels_last": np.float16(paint([1, 1, 1], 0)),
    "channels_first": paint([255, 255, 255], 0).transpose(2, 0, 1),
    "signs": np.where(INSIDE, 1, -1),
    "logits": np.where(INSIDE, 30, -4) * (0.001 + NOISE[..., 0]),
    "nan": np.where(INSIDE, 1, np.nan),
    "cut_out": np.dstack([NOISE, INSIDE]),
}


@pytest.mark.parametrize("name", ARRAYS)
@pytest.mark.parametrize("suffix", ["npy", "npz"])
def test_load_mask_reads_array(tmp_path, name, suffix):
    assert_mask_equal(load_mask(save_mask(tmp_path, ARRAYS[name], suffix)), INSIDE)


@pytest.mark.parametrize(
    ("white", "dtype"), [(1, "f4"), (255, "f4"), (255, "u1"), (255, "i8"), (65535, "u2")]
)
def test_load_mask_thresholds_soft_matte_at_half(tmp_path, white, dtype):
    values = (SOFT * white).astype(dtype)
    assert_mask_equal(load_mask(save_mask(tmp_path, values, "npy")), values > white / 2)


@pytest.mark.parametrize("colour", [[255] * 3, [255, 0, 0]])
@pytest.mark.parametrize("suffix", ["jpg", "webp"])
def test_load_mask_reads_lossy_image(tmp_path, colour, suffix):
    mask = load_mask(save_mask(tmp_path, paint(colour, 0), suffix, quality=60))[0].numpy()
    assert (mask != INSIDE).sum() < 0.04 * INSIDE.sum()


@pytest.mark.parametrize("value", [0, 1, 255])
def test_load_mask_reads_uniform_image(tmp_path, value):
    path = save_mask(tmp_path, np.full((4, 5), value, np.uint8))
    assert_mask_equal(load_mask(path), np.full((4, 5), value > 0))


AMBIGUOUS_IMAGES = {
    "void_border": (np.uint8(INSIDE + 255 * BORDER), 1, r"0 .*, 1 .*, 255 "),
    "instances": (np.uint8(3 * INSIDE + 5 * OTHER), 3, r"0 .*, 3 .*, 5 \(100 px\)"),
    "deep_instances": (np.uint16(26001 * INSIDE + 26002 * OTHER), 26001, "26001 .*, 26002"),
    "bright_instances": (np.uint8(200 * INSIDE + 255 * OTHER), 200, "200 .*, 255"),
    "trimap": (np.uint8(255 * INSIDE + 128 * OTHER), 255, "128 .*, 255"),
    "no_background": (np.uint8(2 - INSIDE), 1, "1 .*, 2"),
    "palette": (make_palette_image(INSIDE + 2 * OTHER + 255 * BORDER), 1, "1 .*, 2 .*, 255"),
    "palette_colour": (make_palette_image(INSIDE + 2 * OTHER), (128, 0, 0), "1 .*, 2"),
    "colours": (paint([255, 0, 0], paint([0, 255, 0], 0, OTHER)), (255, 0, 0), "#00ff00"),
    "red_on_white": (paint([255, 0, 0], 255), "#ff0000", "#ff0000 .*, #ffffff"),
    "alpha_and_colours": (
        paint(paint(255, [0, 0, 0, 255], SOFT > 0.99), 0),
        "alpha",
        "'alpha' selects",
    ),
}


@pytest.mark.parametrize("name", AMBIGUOUS_IMAGES)
def test_load_mask_requires_label_if_ambiguous(tmp_path, name):
    values, label, listing = AMBIGUOUS_IMAGES[name]
    path = save_mask(tmp_path, values)
    with pytest.raises(ValueError, match=rf"mask\.png: the mask is ambiguous.*{listing}.*label"):
        load_mask(path)
    assert_mask_equal(load_mask(path, label=label), INSIDE)


@pytest.mark.parametrize("label", [[1, 2], (1, 2, 9), range(1, 255), ["#800000", 2]])
def test_load_mask_unites_labels(tmp_path, label):
    path = save_mask(tmp_path, make_palette_image(INSIDE + 2 * OTHER + 255 * BORDER))
    assert_mask_equal(load_mask(path, label=label), INSIDE | OTHER)


@pytest.mark.parametrize(
    ("label", "error", "cause"),
    [
        (4, ValueError, r"no pixel has the label \[4\].* 255"),
        ("alpha", ValueError, "no alpha channel"),
        ("chair", ValueError, "chair"),
        (0.5, TypeError, "label must be"),
    ],
)
def test_load_mask_rejects_invalid_label(tmp_path, label, error, cause):
    with pytest.raises(error, match=cause):
        load_mask(save_mask(tmp_path, INSIDE), label=label)


@pytest.mark.parametrize(
    "photo", [PHOTO, PHOTO[..., 0], paint(PHOTO[..., :1], 255)[..., 0]], ids=range(3)
)
@pytest.mark.parametrize("suffix", ["png", "jpg"])
def test_load_mask_rejects_photo(tmp_path, photo, suffix):
    with pytest.raises(ValueError, match="photo"):
        load_mask(save_mask(tmp_path, photo, suffix))


def test_load_mask_rejects_stack(tmp_path):
    with pytest.raises(ValueError, match=r"\(2, 48, 64\)"):
        load_mask(save_mask(tmp_path, np.stack([INSIDE, OTHER]), "npy"))


def test_load_mask_distinguishes_real_cut_out_from_photo(shared_data):
    cut_out = shared_data / "image_to_3d/stable_fast_3d_chair/input.png"
    with Image.open(cut_out) as image:
        assert_mask_equal(load_mask(cut_out), np.asarray(image.getchannel("A")) > 127)
    with pytest.raises(ValueError, match="photo"):
        load_mask(shared_data / "image_to_3d/triposr_chair/input.png")


@pytest.mark.parametrize("quality", [20, 50])
@pytest.mark.parametrize("radius", [4, 172])  # a small object, and one that leaves only the corners
def test_load_mask_ignores_jpeg_ringing(tmp_path, radius, quality):
    expected = np.hypot(*(np.mgrid[:256, :256] - 127.5)) < radius
    path = save_mask(tmp_path, np.uint8(expected) * 255, "jpg", quality=quality)
    assert (load_mask(path)[0].numpy() != expected).sum() <= 2


def test_load_mask_rejects_thin_object_inside_void_border(tmp_path):
    labels = np.zeros((32, 32), np.uint8)
    labels[3:29, 9:13], labels[4:28, 10:12] = 255, 1
    with pytest.raises(ValueError, match="several labels"):
        load_mask(save_mask(tmp_path, labels))


@pytest.mark.parametrize("labels", [[-1, 0, 1, 2], [0, 1 / 255, 2 / 255]])
def test_load_mask_rejects_float_labels(tmp_path, labels):
    np.save(tmp_path / "labels.npy", np.float32([labels]).repeat(4, 0).repeat(4, 1))
    with pytest.raises(ValueError, match="several labels"):
        load_mask(tmp_path / "labels.npy")


def test_load_mask_reads_binary_labels_divided_by_255(tmp_path):
    np.save(tmp_path / "mask.npy", np.float32(INSIDE) / 255)
    assert_mask_equal(load_mask(tmp_path / "mask.npy"), INSIDE)


def test_load_mask_requires_label_for_black_cut_out_that_fills_image(tmp_path):
    pixels = np.zeros((32, 32, 4), np.uint8)
    pixels[1:, :, 3] = 255
    path = save_mask(tmp_path, pixels)
    with pytest.raises(ValueError, match="'alpha' selects"):
        load_mask(path)
    assert load_mask(path, label="alpha").sum() == 31 * 32
