import pytest
import torch
from pytorch3d.structures import Meshes

from geomrecon._kernels.bounds import find_surface_bounds
from geomrecon.geometry.bounds import compute_surface_bounds, trim_to_surface
from geomrecon.geometry.meshes import pack
from tests.shapes import as_meshes, bumpy_sphere
from tests.stray_geometry import STRAY_KINDS, add_stray_geometry


@pytest.mark.parametrize("kind", STRAY_KINDS)
def test_compute_surface_bounds_ignores_stray_geometry(body, kind):
    parts = [bumpy_sphere(1, dtype=torch.float32), bumpy_sphere(0, dtype=torch.float32)]
    meshes = as_meshes(*(add_stray_geometry(part, kind) for part in parts))
    expected = as_meshes(*parts)
    assert torch.equal(compute_surface_bounds(pack(meshes)), expected.get_bounding_boxes().mT)
    trimmed = trim_to_surface(meshes)
    assert torch.equal(trimmed.verts_packed(), expected.verts_packed())
    assert torch.equal(trimmed.faces_packed(), expected.faces_packed())


def test_compute_surface_bounds_handles_meshes_without_area(body):
    verts = torch.tensor([[1.0, 2, 3], [2, 2, 3], [9, 9, 9]])
    segment, triangle = torch.tensor([[0, 1, 1]]), torch.tensor([[0, 1, 2]])
    parts = [(verts, segment), (verts, segment[:0]), (verts[:0], segment[:0])]
    parts += [(verts.where(verts != 9, value), triangle) for value in (torch.nan, torch.inf)]
    bounds = compute_surface_bounds(pack(as_meshes(*parts)))
    assert bounds[:3].flatten(1).tolist() == [[1, 2, 3, 2, 2, 3], [1, 2, 3, 9, 9, 9], [0] * 6]
    assert bounds[3:].isnan().all()
    assert compute_surface_bounds(pack(Meshes([], []))).shape == (0, 2, 3)


def test_find_surface_bounds_passes_opcheck_and_checks_indices(body):
    packed = pack(as_meshes(bumpy_sphere(0)))
    torch.library.opcheck(
        find_surface_bounds, tuple(packed), test_utils=("test_schema", "test_faketensor")
    )
    with pytest.raises(ValueError, match="faces must index the 12 vertices"):
        find_surface_bounds(*packed._replace(faces=packed.faces + 1))
