"""Chooses where to look from."""

import math
from collections.abc import Sequence
from typing import Literal

import torch

from geomrecon._checks import check_choice
from geomrecon._pytorch3d import Meshes
from geomrecon.geometry import Camera
from geomrecon.geometry.meshes import pack, surface_verts

Up = Literal["y", "-y", "z"]

# The directions to the right, to the top and to the front of an upright object.
_UPRIGHT = {
    "y": ((1, 0, 0), (0, 1, 0), (0, 0, 1)),
    "-y": ((1, 0, 0), (0, -1, 0), (0, 0, -1)),
    "z": ((1, 0, 0), (0, 0, 1), (0, -1, 0)),
}
_FIELD_OF_VIEW = 25
_FILLED_SHARE = 0.9


def upright_axes(up: Up) -> tuple[tuple[int, int, int], ...]:
    check_choice("up", up, tuple(_UPRIGHT))
    return _UPRIGHT[up]


def auto_camera(
    meshes: Meshes,
    image_size: Sequence[int] = (512, 512),
    *,
    azimuth: float = 35,
    elevation: float = 20,
    up: Up = "y",
) -> Camera:
    """One camera that shows all of `meshes`, whatever their place and size.

    Args:
        meshes: In the world frame.
        image_size: (H, W).
        azimuth: Degrees from the front toward +x.
        elevation: Degrees above the horizon.
        up: `"y"` for most files (seen from +z), `"-y"` for meshes in a camera's frame (seen from
            that camera's side), or `"z"` (seen from −y).

    Example:
        >>> from pytorch3d.utils import ico_sphere
        >>> auto_camera(ico_sphere(1), (240, 320), azimuth=90).image_size
        (240, 320)
    """
    packed = pack(meshes)
    verts = torch.cat(surface_verts(packed) or [packed.verts]).double()
    verts = verts[verts.isfinite().all(1)]
    verts = verts if len(verts) else verts.new_zeros(1, 3)
    right, top, front = verts.new_tensor(upright_axes(up))
    turn, tilt = math.radians(azimuth), math.radians(elevation)
    level = math.sin(turn) * right + math.cos(turn) * front
    back = math.cos(tilt) * level + math.sin(tilt) * top
    overhead = math.cos(tilt) * top - math.sin(tilt) * level
    centre = (verts.amin(0) + verts.amax(0)) / 2
    radius = float((verts - centre).norm(dim=1).max()) or 1.0
    eye = centre + back * radius / math.sin(math.radians(_FIELD_OF_VIEW / 2))
    camera = Camera.from_fov(_FIELD_OF_VIEW, image_size).to(verts).look_at(eye, centre, overhead)

    pixels = camera.project(verts[None])[0]
    low, high = pixels.amin(0), pixels.amax(0)
    sides = verts.new_tensor(camera.image_size[::-1])
    half = sides / 2 * (float(((high - low) / sides).max()) / _FILLED_SHARE or 1.0)
    middle = (low + high) / 2
    return camera.crop(torch.cat([middle - half, middle + half])[None], image_size)
