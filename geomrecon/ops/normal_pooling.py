"""From a normal map to one target normal for each face."""

import torch
from torch import Tensor
from torch.nn.functional import interpolate, pad

from geomrecon._checks import as_image_size, check_tensor, check_type, common_batch, widen_half
from geomrecon._kernels.face_pixels import sum_over_faces
from geomrecon._kernels.raster import find_faces
from geomrecon._kernels.registry import refuse_tangents
from geomrecon._pytorch3d import Meshes
from geomrecon.geometry import Camera
from geomrecon.geometry.meshes import (
    PackedMeshes,
    expand_meshes,
    move_rows,
    pack,
    per_row,
    vertex_taint,
)
from geomrecon.ops.rasterization import view_matrices


def pool_face_normals(
    meshes: Meshes, normal_map: Tensor, camera: Camera, masks: Tensor | None = None
) -> Tensor:
    """The mean of a normal map over each face's visible pixels, as `snap_meshes` takes it.

    The mean is not renormalised, so pixels that disagree weaken it. A hidden face gets zero.

    Args:
        meshes: In the world frame.
        normal_map: (B, 3, H, W) in the camera frame; zero means unknown. It covers the camera's
            whole image, at any resolution.
        camera: The view of the normal map.
        masks: (B, H, W) of any resolution: where the object is visible. Pixels at 0.5 or below
            are not used, which keeps an occluder's normals out.

    Returns:
        (F, 3) for the packed faces, in the world frame. A single mesh is repeated B times.

    Example:
        >>> verts = torch.tensor([[-9.0, -9, 2], [9, -9, 2], [0, 9, 2]])
        >>> wall = Meshes([verts], [torch.tensor([[0, 1, 2]])])
        >>> normal_map = torch.tensor([[0.6, 0, -0.8], [0, 0, -1]]).T.reshape(1, 3, 1, 2)
        >>> pool_face_normals(wall, normal_map, Camera.from_fov(60, (4, 6)))
        tensor([[ 0.3000,  0.0000, -0.9000]])
    """
    meshes, normal_map = check_normal_inputs(meshes, normal_map, camera, masks)
    return pool_packed(pack(meshes), normal_map, camera, masks)


def check_normal_inputs(
    meshes: Meshes, normal_map: Tensor, camera: Camera, masks: Tensor | None
) -> tuple[Meshes, Tensor]:
    """Gives one mesh for each item, and the normal map in a full-width type."""
    check_type("meshes", meshes, Meshes)
    check_type("camera", camera, Camera)
    check_tensor("normal_map", normal_map, ("B", 3, "H", "W"), "float")
    as_image_size("normal_map", normal_map.shape[2:])
    if masks is not None:
        check_tensor("masks", masks, ("B", "H", "W"))
        as_image_size("masks", masks.shape[1:])
    batch = common_batch(meshes=meshes, normal_map=normal_map, camera=camera, masks=masks)
    return expand_meshes(meshes, batch), widen_half(normal_map)


def pool_packed(
    packed: PackedMeshes, normal_map: Tensor, camera: Camera, masks: Tensor | None
) -> Tensor:
    """`pool_face_normals` on checked inputs."""
    refuse_tangents("pool_face_normals", normal_map)
    # The finer of the two grids: a coarse map must not leave small faces without a pixel.
    size = tuple(map(max, camera.image_size, normal_map.shape[2:]))
    batch = len(packed.vert_offsets) - 1
    with torch.no_grad():
        view = camera if size == camera.image_size else camera.to(torch.float64).resize(size)
        matrices = view_matrices(view, batch)
        face_index, *_ = find_faces(*packed, *matrices, *size, camera.orthographic, False)
        # Zero for each item, but NaN where an input is not finite.
        taint = matrices[0].sum((1, 2)) * 0 + vertex_taint(packed)
        if masks is not None:
            if masks.is_floating_point():
                taint += masks.sum((1, 2), dtype=torch.float32) * 0
            masks = masks if masks.dtype == torch.bool else masks > 0.5
            if masks.shape[1:] != size:
                # `interpolate` has no boolean kernel, and Inductor cannot compile a view to bool.
                masks = resample(masks[:, None].to(torch.uint8), size)[:, 0] != 0

    # In the graph, so that a NaN reaches the map's gradient even where no pixel shows a face.
    taint = taint + normal_map.sum((1, 2, 3)) * 0
    normal_map = resample(normal_map, size)
    sums, counts = sum_over_faces(
        normal_map, face_index, masks, normal_map.detach(), len(packed.faces)
    )
    taint = per_row(taint.to(sums.dtype), packed.face_offsets, sums)
    means = sums / (counts.clamp_min(1) + taint)[:, None]
    if camera.world_to_camera is None:
        return means
    # A learnable matrix may have a scale, which must not change the length of the normals.
    linear = camera.world_to_camera[:, :3, :3].mT
    to_world = pad(linear * (linear.square().sum((1, 2), keepdim=True) / 3).rsqrt(), (0, 1))
    return move_rows(to_world, packed.face_offsets, means)


def resample(images: Tensor, size: tuple[int, ...]) -> Tensor:
    """By nearest pixel, so that unknown normals and depth edges do not bleed."""
    return images if images.shape[2:] == size else interpolate(images, size, mode="nearest-exact")
