import torch
from pytorch3d.structures import Meshes

from geomrecon.models.mesh_targets import depth_ranges


def test_depth_ranges_ignores_unreferenced_vertex():
    verts = torch.tensor([[0.0, 0, 2], [1, 0, 3], [0, 1, 4], [0, 0, 100]])
    assert depth_ranges(Meshes([verts], [torch.tensor([[0, 1, 2]])])).tolist() == [[2, 4]]
    assert depth_ranges(Meshes([], [])).shape == (0, 2)
