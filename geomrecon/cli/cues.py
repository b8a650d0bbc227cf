"""Reads and checks the inputs of `snap` and `refine`, and writes their output."""

import re
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from geomrecon import io
from geomrecon._checks import check_choice
from geomrecon._files import check_output_path, check_writable
from geomrecon._pytorch3d import Meshes
from geomrecon.cli.messages import printable, report
from geomrecon.fitting.input_checks import check_axes_not_mirrored
from geomrecon.geometry import Camera
from geomrecon.geometry.normal_checks import check_normal_map
from geomrecon.geometry.normal_frames import NORMAL_FRAMES, convert_normals
from geomrecon.ops import rasterize

# How much better another frame must fit, in mean absolute cosine, to warn about the chosen one.
_FRAME_MARGIN = 0.1
# For each image: its loader's keyword arguments, and the options that set them.
_IMAGE_OPTIONS = {
    "normal_map": {"frame": "normal_frame", "encoding": "normal_encoding", "key": "normal_key"},
    "mask": {"label": "mask_label", "key": "mask_key"},
    "unknown": {"label": "unknown_label"},
}


def load_input_asset(arguments: Namespace) -> io.Asset:
    """Load the mesh file, and check that the output does not replace an input with less."""
    images = [getattr(arguments, name, None) for name in _IMAGE_OPTIONS]
    check_output_path(arguments.output, [arguments.camera, *images])
    check_writable(arguments.output)
    asset = io.load_asset(arguments.mesh, dtype=torch.float64)
    _check_discarded_data(arguments, asset)
    return asset


def _check_discarded_data(arguments: Namespace, asset: io.Asset) -> list[str]:
    """Return what the output lacks of `asset`. Raise if it lacks any and is the input mesh."""
    if discarded := io.find_discarded_data(arguments.output, asset):
        try:
            check_output_path(arguments.output, [arguments.mesh])
        except ValueError as error:
            raise ValueError(f"{error}. It would lose: {', '.join(discarded)}") from None
    return discarded


def load_image_argument(
    arguments: Namespace, name: str, load: Callable[..., Tensor]
) -> Tensor | None:
    """Call `load` on the path in the argument `name`, if given, with that image's options."""
    keywords, flags = {}, {}
    for keyword, option in _IMAGE_OPTIONS[name].items():
        flags[keyword] = f"--{option.replace('_', '-')}"
        if (value := getattr(arguments, option)) is not None:
            keywords[keyword] = value
    if (path := getattr(arguments, name)) is None:
        if keywords:
            raise ValueError(f"{flags[next(iter(keywords))]} was given, but no {name} file")
        return None
    try:
        return load(path, **keywords)
    except ValueError as error:
        cause = str(error).replace(str(path), "")
        mentioned = [flag for keyword, flag in flags.items() if re.search(rf"\b{keyword}\b", cause)]
        raise ValueError(f"{error} (see {', '.join(mentioned)})" if mentioned else error) from None


def load_view(
    arguments: Namespace, mesh: Meshes, unknown: Tensor | None = None
) -> tuple[Tensor | None, Camera, Tensor | None]:
    """Load the normal map, camera and mask, and check them against `mesh` outside `unknown`."""
    normal_map = load_image_argument(arguments, "normal_map", _load_normal_map)
    camera = io.load_camera(arguments.camera, dtype=torch.float64)
    mask = load_image_argument(arguments, "mask", io.load_mask)
    for path, batch in ((arguments.normal_map, normal_map), (arguments.camera, camera)):
        if batch is not None and len(batch) != 1:
            raise ValueError(f"{path} holds a batch of {len(batch)}, and must hold one view")
    for name, image in {"normal_map": normal_map, "mask": mask, "unknown": unknown}.items():
        if image is not None and image.shape[-2:] != camera.image_size:
            raise ValueError(
                f"{getattr(arguments, name)} has (height, width) {tuple(image.shape[-2:])}, "
                f"but the image_size in {arguments.camera} is {camera.image_size}"
            )

    raster = rasterize(mesh, camera)
    if not raster.mask.any():
        raise ValueError(
            f"{arguments.camera} does not see {arguments.mesh}; "
            "a camera looks along +z, with x right and y down"
        )
    used = raster.mask if mask is None else raster.mask & mask
    if not used.any():
        raise ValueError("no pixel of the mesh is inside the mask")
    if normal_map is None:
        return None, camera, mask
    normal_map, frame = normal_map.double(), arguments.normal_frame or "opencv"
    used = used & normal_map.any(1)
    if not used.any():
        raise ValueError("no pixel of the mesh is both inside the mask and has a known normal")
    used = used if unknown is None else used & ~unknown
    if not arguments.no_frame_check:
        name = str(arguments.normal_map)
        hint = f"It was read as {frame}; pass its frame, such as --normal-frame opengl"
        check_normal_map(normal_map, camera, used, name=name, hint=hint)
        hint = "Pass its --normal-frame, or --no-frame-check if the mesh is what is wrong"
        check_axes_not_mirrored(name, normal_map, raster.normals, used, frame, hint)
        if warning := _get_frame_warning(normal_map, raster.normals * used[:, None], frame):
            report("warning", warning)
    return normal_map, camera, mask


def save_output(arguments: Namespace, asset: io.Asset, fitted: Meshes) -> None:
    """Write `asset` on the `fitted` geometry, and print how far its vertices moved."""
    result = asset.with_mesh(fitted)
    discarded = _check_discarded_data(arguments, result)  # Subdivision can add to them.
    io.save_asset(arguments.output, result)
    if discarded:
        report("warning", f"{arguments.output} omits: {', '.join(discarded)}")
    original, verts = asset.mesh.verts_packed(), fitted.verts_packed()
    distances = (verts[: len(original)] - original).norm(dim=1)
    print(
        f"{printable(str(arguments.output))}: {len(verts):,} vertices, "
        f"moved by {distances.mean():.3g} on average and {distances.max():.3g} at most"
    )


def _load_normal_map(path: Path, frame: str = "opencv", **options: Any) -> Tensor:
    """Skip the loader's frame check: `load_view` has the camera and mask for a better one."""
    check_choice("frame", frame, tuple(NORMAL_FRAMES))
    return convert_normals(io.load_normal_map(path, frame="opencv", **options), frame)


def _get_frame_warning(normal_map: Tensor, mesh_normals: Tensor, chosen: str) -> str | None:
    """Only a hint: a mesh that is too rough, or bulges where it should dip, misfits a right map."""
    as_stored = convert_normals(normal_map, "opencv", chosen)
    total = (normal_map.norm(dim=1) * mesh_normals.norm(dim=1)).sum()
    # Snapping ignores a normal's sign, so frames that differ only in that fit alike.
    fits = {
        frame: float((convert_normals(as_stored, frame) * mesh_normals).sum(1).abs().sum() / total)
        for frame in NORMAL_FRAMES
    }
    best = max(fits.values())
    if not best > fits[chosen] + _FRAME_MARGIN:
        return None
    better = " or ".join(frame for frame, fit in fits.items() if fit == best)
    return (
        f"the normal map fits the mesh better with --normal-frame {better} "
        f"(agreement {best:.2f}, against {fits[chosen]:.2f} for {chosen})"
    )
