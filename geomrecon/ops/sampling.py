"""Points drawn uniformly from the surface of meshes."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from geomrecon._checks import as_count, check_type
from geomrecon._kernels.nearest import MAX_POINTS
from geomrecon._kernels.sampling import pick_faces
from geomrecon._pytorch3d import Meshes
from geomrecon.geometry.affine import cross, from_planes, to_planes, unit
from geomrecon.geometry.meshes import PackedMeshes, pack
from geomrecon.ops.point_sets import PointSets, take


class SurfaceSamples(NamedTuple):
    """What `sample_surface` returns. A mesh with no area has zeros, face -1 and length 0.

    Example:
        >>> from pytorch3d.utils import ico_sphere
        >>> sample_surface(ico_sphere(0), 5).lengths
        tensor([5])
    """

    points: Tensor
    """(B, S, 3), in the frame of the meshes."""
    normals: Tensor
    """(B, S, 3), the unit normal of each point's face, by its winding."""
    face_index: Tensor
    """(B, S), the packed face that each point lies on."""
    lengths: Tensor
    """(B,), the number of real points: S or 0."""


def sample_surface(
    meshes: Meshes, num_samples: int = 10_000, *, generator: torch.Generator | None = None
) -> SurfaceSamples:
    """Draw independent points, uniform over each mesh's area, with their normals.

    Points and normals are differentiable in the vertices. The choice of face is not.

    Args:
        meshes: B meshes.
        num_samples: S, the number of points for each mesh.
        generator: The source of randomness, on any device. By default, PyTorch's global one.

    Example:
        >>> from pytorch3d.utils import ico_sphere
        >>> samples = sample_surface(ico_sphere(3), 500)
        >>> samples.points.shape, round(samples.points.norm(dim=2).mean().item(), 2)
        (torch.Size([1, 500, 3]), 1.0)
    """
    packed = pack(meshes)
    sets, faces = place_samples(packed, draw(len(meshes), num_samples, generator, meshes.device))
    assert sets.normals is not None
    return SurfaceSamples(sets.points, from_planes(sets.normals), faces, sets.lengths)


def draw(
    batch: int, num_samples: int, generator: torch.Generator | None, device: torch.device
) -> Tensor:
    """(3, batch, S) uniform numbers. They are float64, so that both float types sample alike."""
    shape = 3, batch, as_count("num_samples", num_samples, MAX_POINTS)
    if generator is None:
        return torch.rand(shape, dtype=torch.float64, device=device)
    check_type("generator", generator, torch.Generator)
    draws = torch.rand(shape, dtype=torch.float64, device=generator.device, generator=generator)
    return draws.to(device)


def place_samples(meshes: PackedMeshes, draws: Tensor) -> tuple[PointSets, Tensor]:
    """Turn the numbers of `draw` into samples and their faces. One row may serve every mesh."""
    verts = meshes.verts
    face_index, areas = pick_faces(verts.detach(), *meshes[1:], draws[0])
    lengths, areas = (areas != 0) * face_index.shape[1], areas[:, None]

    # Face -1 becomes a face on one more vertex, at the origin.
    corners = take(pad(meshes.global_faces().T, (1, 0), value=len(verts)), face_index + 1)
    planes = pad(to_planes(verts), (0, 1))
    a, b, c = (take(planes, corner) for corner in corners.unbind())
    first_edge, second_edge = b - a, c - a

    reach, turn = draws[1:].to(verts.dtype).unbind()
    reach = reach.sqrt() + (0 * areas).to(verts.dtype)  # NaN for a mesh that is not finite
    second_weight = reach * turn
    points = a.addcmul(reach - second_weight, first_edge).addcmul(second_weight, second_edge)
    # Relative to the mesh's area, the cross product can be squared whatever the unit of length.
    relative = first_edge * areas.where(areas != 0, 1).reciprocal().to(verts.dtype)
    normals = unit(cross(relative, second_edge), 0)
    return PointSets(from_planes(points), normals, lengths), face_index
