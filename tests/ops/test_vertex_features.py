import pytest
import torch
from pytorch3d.ops import vert_align
from pytorch3d.structures import Meshes, join_meshes_as_batch
from pytorch3d.utils import ico_sphere

from geomrecon.geometry.meshes import with_verts
from geomrecon.ops import VertexGraph, sample_at_vertices


def ragged():
    """Two spheres, and a triangle with a vertex that no face uses."""
    triangle = Meshes([torch.randn(4, 3)], [torch.tensor([[0, 1, 3]])])
    device = triangle.device
    return join_meshes_as_batch([ico_sphere(1, device), triangle, ico_sphere(0, device)])


def test_the_sum_over_neighbours_is_a_product_with_the_adjacency_matrix(body):
    meshes = ragged()
    count = len(meshes.verts_packed()) + 2  # Two rows of padding.
    adjacency = torch.zeros(count, count, dtype=torch.float64)
    for first, second in meshes.edges_packed():
        adjacency[first, second] = adjacency[second, first] = 1
    graph = VertexGraph(meshes)
    features = torch.randn(count, 2, dtype=torch.float64, requires_grad=True)
    torch.testing.assert_close(graph.sum_neighbours(features), adjacency @ features)
    assert torch.autograd.gradcheck(graph.sum_neighbours, features)
    assert torch.autograd.gradgradcheck(graph.sum_neighbours, features)


@pytest.mark.parametrize("size", [(5, 7), (1, 1)])
def test_samples_equal_vert_align(body, size):
    meshes, maps = ragged().scale_verts(1.2), torch.randn(3, 19, *size)
    expected = vert_align(maps, meshes, True, padding_mode="border", align_corners=False)
    torch.testing.assert_close(sample_at_vertices(maps, meshes), expected)
    shared = sample_at_vertices(maps[:1].expand(3, -1, -1, -1), meshes)
    torch.testing.assert_close(sample_at_vertices(maps[:1], meshes), shared)


def test_samples_have_exact_first_and_second_derivatives(body):
    meshes = ragged()[1:]
    verts = torch.randn(16, 3, dtype=torch.float64, requires_grad=True)
    maps = torch.randn(2, 2, 3, 4, dtype=torch.float64, requires_grad=True)

    def sample(maps, verts):
        return sample_at_vertices(maps, with_verts(meshes, verts))

    assert torch.autograd.gradcheck(sample, (maps, verts), nondet_tol=1e-12)
    assert torch.autograd.gradgradcheck(sample, (maps, verts), nondet_tol=1e-12)


def test_a_vertex_that_is_not_a_number_spoils_only_its_row(body):
    meshes = ragged()
    verts = meshes.verts_packed().clone()
    verts[3, 0] = torch.nan
    sampled = sample_at_vertices(torch.randn(3, 2, 4, 4), with_verts(meshes, verts))
    assert sampled.isnan().any(1).nonzero().tolist() == [[3]]


def test_no_meshes_give_no_rows():
    assert sample_at_vertices(torch.zeros(0, 2, 4, 4), Meshes([], [])).shape == (0, 2)
    assert VertexGraph(Meshes([], [])).sum_neighbours(torch.zeros(0, 2)).shape == (0, 2)


def test_bad_input_is_named():
    with pytest.raises(ValueError, match="features must have 58 rows"):
        VertexGraph(ragged()).sum_neighbours(torch.zeros(5, 2))
    with pytest.raises(ValueError, match="one mesh for each of 2 maps"):
        sample_at_vertices(torch.zeros(2, 1, 4, 4), ico_sphere(0))
    with pytest.raises(ValueError, match="rows must index"):
        torch.ops.geomrecon.blend_rows(torch.zeros(2, 1), torch.ones(1, 1), torch.tensor([[2]]))
