"""Between meshes and voxels, in the cube from -0.5 to 0.5."""

from collections.abc import Sequence

import torch
from torch import Tensor

from geomrecon._checks import (
    MAX_GRID_SIDE,
    as_count,
    as_float,
    check_grid_sides,
    check_tensor,
    check_type,
)
from geomrecon._kernels import voxelize as kernels
from geomrecon._kernels.occupancy import check_occupancies
from geomrecon._pytorch3d import Meshes
from geomrecon.geometry import Pose
from geomrecon.geometry.bounds import compute_surface_bounds, trim_to_surface
from geomrecon.geometry.meshes import from_lists, pack, per_row, with_verts


def voxelize(
    meshes: Meshes, resolution: int | Sequence[int], *, fill: bool = True, clip: bool = False
) -> Tensor:
    """The cells of the cube [-0.5, 0.5]³ that each mesh occupies. There is no gradient.

    Every cell that the surface passes through is set, so thin parts survive. The mesh need not be
    watertight or consistently wound: a solid with small holes is still filled, while an open
    shelf or a cup is not.

    Args:
        meshes: B meshes inside the cube. `fit_to_cube` puts them there.
        resolution: Cells a side, or (D, H, W) for z, y and x. At most 512 each.
        fill: Whether to set the inside as well as the surface.
        clip: Whether to cut off what lies outside the cube, instead of refusing it.

    Returns:
        (B, D, H, W) zeros and ones, indexed [z, y, x], of the vertices' type.

    Raises:
        ValueError: If the surface is not finite, or is over 0.01 outside the cube without `clip`.
            Unreferenced vertices and degenerate faces may lie anywhere.

    Example:
        >>> from pytorch3d.utils import ico_sphere
        >>> ball = ico_sphere(2).scale_verts(0.2)
        >>> voxelize(ball, (8, 8, 16))[0, 4, 4].int().tolist()
        [0, 0, 0, 0, 1, 1, 1, 1, 1, 1, 1, 1, 0, 0, 0, 0]
    """
    packed = pack(meshes)
    check_type("fill", fill, bool)
    check_type("clip", clip, bool)
    given = resolution.tolist() if hasattr(resolution, "tolist") else resolution
    sides = given if isinstance(given, Sequence) else [given] * 3
    if len(sides) != 3:
        raise ValueError(f"resolution must be an integer or (D, H, W), got {resolution!r}")
    shape = [as_count("resolution", side, MAX_GRID_SIDE) for side in sides]
    if packed.verts.numel() and not torch.compiler.is_compiling():
        limit = torch.inf if clip else 0.5 + kernels.OVERSHOOT
        if not packed.verts.detach().abs().max() < limit:
            packed = pack(trim_to_surface(meshes))
    return kernels.voxelize(packed.verts.detach(), *packed[1:], shape, fill, clip)


def fit_to_cube(meshes: Meshes, *, stretch: bool = False) -> tuple[Meshes, Pose]:
    """Centre each mesh's bounding box in the cube [-0.5, 0.5]³, and scale its longest side to 1.

    The box is that of the surface: unreferenced vertices and degenerate faces do not extend it.

    Args:
        meshes: B meshes, in any frame.
        stretch: Whether to scale each axis on its own, so that the box fills the cube.

    Returns:
        The meshes in the cube, and the B poses that move them, or their voxels, back.

    Example:
        >>> from pytorch3d.utils import ico_sphere
        >>> fitted, pose = fit_to_cube(ico_sphere(1).scale_verts(3.0))
        >>> pose.scale
        tensor([[6., 6., 6.]])
    """
    verts, _, offsets, _ = packed = pack(meshes)
    low, high = compute_surface_bounds(packed).unbind(1)
    longest = (high - low).amax(1, keepdim=True).expand(-1, 3)
    # A side that is flat but for rounding must not be blown up into noise.
    scale = torch.where(high - low > 1e-4 * longest, high - low, longest) if stretch else longest
    scale = torch.where(scale == 0, 1, scale)
    centre = (low + high) / 2
    fitted = (verts - per_row(centre, offsets, verts)) / per_row(scale, offsets, verts)
    rotation = torch.eye(1, 4, dtype=verts.dtype, device=verts.device)
    return with_verts(meshes, fitted), Pose(rotation, centre, scale)


def voxels_to_meshes(voxels: Tensor, threshold: float = 0.5) -> Meshes:
    """The walls between occupied and empty cells, as closed meshes in the cube [-0.5, 0.5]³.

    Faces share vertices and are wound so that normals point out. `voxelize` gives the same cells
    back. There is no gradient.

    Args:
        voxels: (B, D, H, W) of any real type, indexed [z, y, x].
        threshold: A cell is occupied if its value is above this. Between 0 and 1 it requires
            probabilities or binary values; pass 0 for logits.

    Example:
        >>> cube = voxels_to_meshes(torch.ones(1, 1, 1, 1))
        >>> len(cube.verts_packed()), len(cube.faces_packed())
        (8, 12)
    """
    check_tensor("voxels", voxels, ("B", "D", "H", "W"))
    check_grid_sides("voxels", voxels.shape[1:])
    if len(voxels) == 0:
        return Meshes([], []).to(voxels.device)
    check_occupancies("voxels", voxels, threshold)
    if voxels.is_floating_point():  # As in the metrics, the threshold is not rounded to half.
        voxels = as_float("voxels", voxels, voxels.shape)
    occupied = torch.nn.functional.pad(voxels > threshold, (1, 1) * 3)
    # A padded cell stands for its upper corner too, so that one index serves both.
    _, depth, height, width = occupied.shape
    steps, size = (1, width, height * width), depth * height * width
    cells = occupied.flatten()
    lower, axis = torch.stack([cells != cells.roll(-step) for step in steps], 1).nonzero().unbind(1)
    walls = []
    for u, v in ((steps[1], steps[2]), (steps[2], steps[0]), (steps[0], steps[1])):
        walls += [[0, -v, -u - v, 0, -u - v, -u], [0, -u - v, -v, 0, -u, -u - v]]
    corners = lower[:, None] + lower.new_tensor(walls)[2 * axis + cells[lower]]

    used = torch.zeros_like(cells).index_fill_(0, corners.flatten(), True).nonzero()[:, 0]
    vert_counts, wall_counts = (
        torch.bincount(index // size, minlength=len(voxels)) for index in (used, lower)
    )
    rank = torch.arange(len(used), device=used.device)
    rank -= (vert_counts.cumsum(0) - vert_counts).repeat_interleave(vert_counts)
    faces = used.new_empty(len(cells)).index_copy_(0, used, rank)[corners].view(-1, 3)
    place = torch.stack([used % width, used // width % height, used // steps[2] % depth], 1)
    sides = place.new_tensor(voxels.shape[:0:-1])
    verts = place.to(torch.promote_types(voxels.dtype, torch.float32)) / sides - 0.5
    return from_lists(
        list(verts.split(vert_counts.tolist())), list(faces.split((2 * wall_counts).tolist()))
    )
