"""Rejects images that would silently damage the mesh that is fitted to them."""

import math

from torch import Tensor

from geomrecon.geometry import Camera
from geomrecon.geometry.normal_checks import MIN_SAMPLE_COUNT
from geomrecon.geometry.normal_frames import NORMAL_FRAMES

# An axis is mirrored if its component varies at least this much in both the map and the mesh, with
# a correlation below this. A flat mesh, or an unrelated one, is no evidence.
_MIN_DEVIATION, _MAX_CORRELATION = 0.12, -0.5
_MAX_TRANSPOSED_LOG_RATIO = 0.02


def check_not_transposed(name: str, image: Tensor, camera: Camera) -> None:
    """Raise if `image` has the aspect ratio of the camera's image rotated by 90 degrees.

    Any other ratio is accepted, because estimators stretch their input to a fixed size.
    """
    height, width = camera.image_size
    camera_ratio, ratio = math.log(width / height), math.log(image.shape[-1] / image.shape[-2])
    if abs(ratio + camera_ratio) < _MAX_TRANSPOSED_LOG_RATIO < abs(camera_ratio) / 2:
        raise ValueError(
            f"{name} has (height, width) {tuple(image.shape[-2:])}, which is the transposed aspect "
            f"ratio of camera.image_size={camera.image_size}; image_size is (height, width)"
        )


def check_axes_not_mirrored(
    name: str, normal_map: Tensor, mesh_normals: Tensor, mask: Tensor, frame: str, hint: str
) -> None:
    """Raise if the map's x or y varies opposite to the mesh's, which exchanges convex and concave.

    Such a map faces the camera, so only the mesh can reveal that its frame is wrong.

    Args:
        name: The subject of the error message.
        normal_map: (1, 3, H, W), converted from `frame` to the camera frame.
        mesh_normals: (1, 3, H, W), as `rasterize` gives them.
        mask: (1, H, W) booleans: the pixels where both are known.
        frame: The frame that the map was assumed to be in.
        hint: The last sentence of the error message.
    """
    actual, expected = (image[0, :2, mask[0]].double() for image in (normal_map, mesh_normals))
    if actual.shape[1] < MIN_SAMPLE_COUNT:
        return
    actual, expected = (values - values.mean(1, keepdim=True) for values in (actual, expected))
    first, second = actual.std(1), expected.std(1)
    correlations = (actual * expected).mean(1) / (first * second)
    is_varied = first.minimum(second) > _MIN_DEVIATION
    is_mirrored = (is_varied & (correlations < _MAX_CORRELATION)).tolist()
    if not any(is_mirrored):
        return
    axes = [axis for axis, mirrored in zip("xy", is_mirrored, strict=True) if mirrored]
    is_confirmed = (is_varied & (correlations > -_MAX_CORRELATION)).tolist()
    candidates = [
        repr(other)
        for other, signs in NORMAL_FRAMES.items()
        if signs[2] == NORMAL_FRAMES[frame][2]
        and all(
            not (is_confirmed if signs[axis] != NORMAL_FRAMES[frame][axis] else is_mirrored)[axis]
            for axis in (0, 1)
        )
    ]
    suggestion = f"; it matches in the frame {' or '.join(candidates)}" if candidates else ""
    raise ValueError(
        f"in the frame {frame!r}, {name} is mirrored in {' and '.join(axes)} against the mesh's "
        f"own normals{suggestion}. {hint}"
    )
