import pytest
import torch
from pytorch3d.ops import SubdivideMeshes
from pytorch3d.utils import torus
from torch.testing import assert_close

from geomrecon.geometry.subdivision import append_midpoints, find_parent_faces, subdivide_faces


def test_subdivide_faces_matches_pytorch3d():
    mesh = torus(1, 3, 5, 7)
    expected = SubdivideMeshes()(mesh)
    faces, edges = subdivide_faces(mesh.faces_packed(), len(mesh.verts_packed()))
    assert torch.equal(faces, expected.faces_packed())
    assert_close(append_midpoints(mesh.verts_packed(), edges), expected.verts_packed())


@pytest.mark.parametrize("level_count", [0, 1, 3])
def test_find_parent_faces_reproduces_fine_corners(level_count):
    coarse = fine = torus(1, 3, 4, 5)
    for _ in range(level_count):
        fine = SubdivideMeshes()(fine)
    parent_index, weights = find_parent_faces(coarse.faces_packed(), fine.faces_packed())
    parent_corners = coarse.verts_packed()[coarse.faces_packed()[parent_index]]
    assert_close(weights.float() @ parent_corners, fine.verts_packed()[fine.faces_packed()])


def test_find_parent_faces_rejects_other_topology():
    mesh = torus(1, 3, 4, 5)
    faces, fine_faces = mesh.faces_packed(), SubdivideMeshes()(mesh).faces_packed()
    for other in (faces.flip(0), faces[:-1], faces.repeat(4, 1), fine_faces.flip(1), faces[:0]):
        with pytest.raises(ValueError, match="subdivision"):
            find_parent_faces(faces, other)
