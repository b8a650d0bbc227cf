"""Checks on the values of a normal map: its encoding, and its frame."""

from typing import Literal

import torch
from torch import Tensor

from geomrecon._checks import as_float, check_tensor, check_type, common_batch
from geomrecon.geometry.camera import Camera
from geomrecon.geometry.normal_frames import NORMAL_FRAMES

_MAX_SAMPLE_COUNT = 20_000
MIN_SAMPLE_COUNT = 32  # Fewer vectors can share a direction by chance.
_GRAZING_COSINE = 0.1  # Noise tips a surface that is seen edge-on to either side.
_LENGTH_TOLERANCE = 0.003  # The error in length that rounding to 8 bits causes.


def check_normal_map(
    normal_map: Tensor,
    camera: Camera,
    masks: Tensor | None = None,
    *,
    name: str = "normal_map",
    hint: str = "",
) -> None:
    """Raise `ValueError` if an item of `normal_map` cannot be outward normals in OpenCV's frame.

    That is so if it holds colours, or if too many of its normals face away from `camera`. The
    check reads values, so it synchronizes with a GPU.

    Args:
        normal_map: (B, 3, H, W), covering the camera's image at any resolution.
        camera: B cameras, or one.
        masks: (B, H, W) booleans at any resolution: the pixels to check.
        name: The subject of the error message.
        hint: The remedy that ends the message about a wrong frame, instead of `convert_normals`.

    Example:
        >>> wall = torch.tensor([0.0, 0.0, -1.0]).view(1, 3, 1, 1)
        >>> check_normal_map(wall, Camera.from_fov(60, (48, 64)))
    """
    normal_map = as_float(name, normal_map, ("B", 3, "H", "W")).detach()
    check_type("camera", camera, Camera)
    if masks is not None:
        check_tensor("masks", masks, ("B", "H", "W"))
    batch_size = common_batch(**{name: normal_map}, camera=camera, masks=masks)
    for index in range(batch_size):
        image = normal_map[index % len(normal_map)]
        vectors, positions = sample_known_vectors(
            image, None if masks is None else masks[index % len(masks)]
        )
        if not len(vectors):
            continue
        subject = name if batch_size == 1 else f"item {index} of {name}"
        white = estimate_white_level(vectors)
        if classify_encoding(vectors, white) == "colours":
            raise ValueError(
                f"{subject} holds colours from 0 to {white}, but normals have components from -1 "
                f"to 1; decode it as 2 * colours / {white} - 1 and convert its frame with "
                "convert_normals, or read the file with io.load_normal_map(path, frame=...)"
            )
        rays = _compute_view_rays(camera, index % len(camera), positions)
        _check_orientation(subject, vectors, rays, hint)


def sample_known_vectors(image: Tensor, mask: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """(N, 3) finite, non-zero pixels of a (3, H, W) `image`, and their (N, 2) xy from 0 to 1.

    Both are float64 on the CPU. A constant background, which is the value of an image corner, is
    omitted unless the image has almost nothing else.
    """
    _, height, width = image.shape
    if not image.numel() or (mask is not None and not mask.numel()):
        return torch.zeros(0, 3, dtype=torch.float64), torch.zeros(0, 2, dtype=torch.float64)
    magnitude = image.abs().amax(0)
    known = (magnitude > 0) & (magnitude < torch.inf)
    if mask is not None:
        resized = torch.nn.functional.interpolate(
            mask[None, None].byte(), (height, width), mode="nearest-exact"
        )
        known &= resized[0, 0].bool()
    indices = known.flatten().nonzero()[:, 0]
    if len(indices) > _MAX_SAMPLE_COUNT:
        generator = torch.Generator().manual_seed(0)  # A fixed stride would alias with the rows.
        choice = torch.randint(len(indices), (_MAX_SAMPLE_COUNT,), generator=generator)
        indices = indices[choice.to(indices.device)]
    rows, columns = indices // width, indices % width
    vectors = image[:, rows, columns].T
    corners = image[:, [0, 0, -1, -1], [0, -1, 0, -1]].T
    foreground = (vectors[:, None] != corners).any(2).all(1)
    if foreground.sum() >= MIN_SAMPLE_COUNT:
        vectors, rows, columns = vectors[foreground], rows[foreground], columns[foreground]
    positions = torch.stack([(columns + 0.5) / width, (rows + 0.5) / height], 1)
    return vectors.cpu().double(), positions.cpu().double()


def estimate_white_level(values: Tensor) -> int:
    """1, 255 or 65535: the value of white, if `values` are colours. Resampling can overshoot it."""
    maximum = float(values.max())
    return 1 if maximum < 1.5 else 255 if maximum < 1.5 * 255 else 65535


def classify_encoding(values: Tensor, white: int) -> Literal["vectors", "colours", "ambiguous"]:
    """Whether (N, 3) `values` have unit length as they are, or once decoded as colours."""
    if values.min() < -0.25 * values.max():
        return "vectors"
    decoded = values * (2 / white) - 1
    is_background = (decoded.abs().amax(1) < 0.01) | (decoded.amin(1) > 0.99)
    if is_background.all():
        return "ambiguous" if white == 1 else "colours"
    lengths, decoded_lengths = (
        values[~is_background].norm(dim=1),
        decoded[~is_background].norm(dim=1),
    )
    if decoded_lengths.median() > 1.2:  # Averaging shortens normals, but nothing lengthens them.
        return "vectors"
    vector_error, colour_error = (
        max(float((length - 1).abs().median()), _LENGTH_TOLERANCE)
        for length in (lengths, decoded_lengths)
    )
    if vector_error > 3 * colour_error:
        return "colours"
    return "vectors" if colour_error > 3 * vector_error else "ambiguous"


def _compute_view_rays(camera: Camera, index: int, positions: Tensor) -> Tensor:
    """(N, 3) unit rays of camera `index`, in its own frame, through (N, 2) xy from 0 to 1."""
    if camera.orthographic:
        return positions.new_tensor([0, 0, 1]).expand(len(positions), 3)
    pixels = positions * positions.new_tensor(camera.image_size[::-1])
    inverse_intrinsics = torch.linalg.inv_ex(camera.K[index].detach().cpu().double()).inverse
    rays = torch.nn.functional.pad(pixels, (0, 1), value=1) @ inverse_intrinsics.T
    return rays / rays.norm(dim=1, keepdim=True)


def _check_orientation(subject: str, vectors: Tensor, rays: Tensor, hint: str) -> None:
    """A visible surface faces the camera whatever its shape, so no mesh is needed."""
    signs = vectors.new_tensor(list(NORMAL_FRAMES.values()))
    cosines = (vectors / vectors.norm(dim=1, keepdim=True) * rays) @ signs.T
    away_fractions = (cosines > _GRAZING_COSINE).double().mean(0).tolist()
    fractions = dict(zip(NORMAL_FRAMES, away_fractions, strict=True))
    fraction = fractions["opencv"]
    likely_frames = [frame for frame, other in fractions.items() if other < fraction / 10]
    # In a room, a wrong frame can leave most of the walls facing the camera.
    if fraction <= (0.25 if likely_frames else 0.5):
        return
    likely_frames = sorted(likely_frames, key=fractions.__getitem__)
    cause = (
        f"they face it in the frame {' or '.join(map(repr, likely_frames))}"
        if likely_frames
        else "the usual cause is the frame 'opengl' or 'dsine', or normals that point inward"
    )
    raise ValueError(
        f"{fraction:.0%} of the normals in {subject} face away from the camera, so they are not "
        f"outward normals in OpenCV's frame; {cause}. "
        + (hint or "Use convert_normals(normal_map, frame) or io.load_normal_map(path, frame=...)")
    )
