from itertools import combinations

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pytorch3d.loss import chamfer_distance, mesh_edge_loss
from pytorch3d.structures import Meshes

from geomrecon import losses
from geomrecon.geometry.meshes import pack
from tests.shapes import as_meshes, bumpy_sphere


def assert_same_with_gradients(ours, theirs, inputs):
    torch.testing.assert_close(ours, theirs)
    weights = torch.rand_like(ours)
    gradients = [torch.autograd.grad(x, inputs, weights, retain_graph=True) for x in (ours, theirs)]
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
def test_chamfer_and_normal_losses_match_pytorch3d_on_ragged_sets(body, reduction):
    inputs = [torch.randn(3, size, 3, requires_grad=True) for size in (130, 75, 130, 75)]
    lengths = torch.tensor([130, 1, 60]), torch.tensor([20, 75, 33])
    chamfer, normal = chamfer_distance(
        *inputs[:2],
        *lengths,
        *inputs[2:],
        batch_reduction=None if reduction == "none" else reduction,
    )
    options = {"pred_lengths": lengths[0], "target_lengths": lengths[1], "reduction": reduction}
    assert_same_with_gradients(losses.chamfer_loss(*inputs[:2], **options), chamfer, inputs[:2])
    assert_same_with_gradients(losses.normal_loss(*inputs, **options), normal, inputs[2:])
    lists = [
        [item[:count] for item, count in zip(values, counts, strict=True)]
        for values, counts in zip(inputs, lengths * 2, strict=True)
    ]
    both = losses.chamfer_loss(*lists, normal_weight=0.1, reduction=reduction)
    assert_same_with_gradients(both, chamfer + 0.1 * normal, inputs)


def test_a_perfect_prediction_has_no_gradient(body):
    points, normals = (torch.randn(2, 40, 3, requires_grad=True) for _ in range(2))
    loss = losses.chamfer_loss(points, points.detach(), normals, normals.detach())
    loss.backward()
    assert abs(loss) < 1e-6 and not points.grad.any() and normals.grad.abs().max() < 1e-6


def test_the_mean_leaves_out_a_pair_with_an_empty_set():
    pred, target = torch.randn(2, 1, 9, 3)
    alone = losses.chamfer_loss(pred, target, pred, target)
    ragged = [pred[0], pred[0, :0]]
    torch.testing.assert_close(losses.chamfer_loss(ragged, target, ragged, target), alone)


@pytest.mark.parametrize("shape", [(0, 5, 3), (2, 0, 3)])
def test_no_points_keep_the_graph(body, shape):
    pred, target = torch.zeros(shape, requires_grad=True), torch.randn(1, 4, 3)
    for loss in (losses.chamfer_loss, losses.normal_loss):
        result = loss(pred, target, pred, target)
        assert result == 0 and torch.autograd.grad(result, pred)[0].shape == shape


def test_a_non_finite_target_spoils_only_its_item(body):
    pred, target = torch.randn(2, 9, 3, requires_grad=True), torch.randn(2, 7, 3)
    target[0, 3, 0] = torch.inf
    losses.chamfer_loss(pred, target).backward()
    assert pred.grad[0].isnan().all() and pred.grad[1].isfinite().all()


def test_normals_must_match_their_points():
    points = [torch.zeros(2, 3), torch.zeros(3, 3)]
    with pytest.raises(ValueError, match="give both pred_normals and target_normals"):
        losses.chamfer_loss(points, points, points)
    with pytest.raises(ValueError, match="target_normals must have the sizes of target"):
        losses.chamfer_loss(points, points, points, points[::-1])


def test_edge_loss_matches_pytorch3d_on_open_doubled_and_empty_meshes(body):
    verts, faces = bumpy_sphere(2, dtype=torch.float32)
    verts.requires_grad_()
    doubled = torch.cat([faces[:50], faces[:20].flip(1)])
    meshes = as_meshes((verts, faces), (verts[:0], faces[:0]), (2 * verts, doubled))
    assert_same_with_gradients(losses.edge_loss(meshes), mesh_edge_loss(meshes), verts)
    with pytest.raises(ValueError, match="faces must index"):
        losses.edge_loss(as_meshes((verts[:5], faces)))


def test_mesh_losses_between_parallel_triangles():
    corners, face = (
        1e-2 * torch.tensor([[0.0, 0, 0], [1, 0, 0], [0, 1, 0]]),
        torch.tensor([[0, 1, 2]]),
    )
    pred = as_meshes((corners + torch.tensor([0, 0, 3]), face))
    found = losses.mesh_losses(pred, as_meshes((corners, face.flip(1))), num_samples=200)
    assert [float(loss) for loss in found] == pytest.approx([18, 0, 4e-4 / 3], rel=1e-4, abs=1e-7)


def test_mesh_losses_gradcheck(body):
    (verts, faces), target = bumpy_sphere(0), as_meshes(bumpy_sphere(1), bumpy_sphere(0))

    def three(verts):
        generator = torch.Generator().manual_seed(0)
        pred = as_meshes((verts, faces))
        return losses.mesh_losses(pred, target, num_samples=12, generator=generator)

    assert torch.autograd.gradcheck(three, verts.requires_grad_(), fast_mode=True)


def test_mesh_losses_have_finite_gradients_when_perfect_collapsed_or_empty(body):
    verts, faces = bumpy_sphere(1, dtype=torch.float32)
    target = as_meshes((verts.clone(), faces))
    verts.requires_grad_()
    for part in ((verts, faces), (0 * verts, faces), (verts, faces[:0]), (verts[:0], faces[:0])):
        for loss in losses.mesh_losses(as_meshes(part), target, num_samples=50):
            assert torch.autograd.grad(loss, verts, retain_graph=True)[0].isfinite().all()
    assert list(losses.mesh_losses(Meshes([], []), target, num_samples=50)) == [0, 0, 0]


def test_losses_on_tensors_compile_as_one_graph():
    def total(points, other, probabilities, logits, bins):
        return (
            losses.chamfer_loss(points, other, points, other, pred_lengths=bins + 5)
            + losses.bce_loss(probabilities, probabilities.flip(0))
            + losses.rotation_bin_loss(logits, bins)
            + losses.geodesic_loss(logits, logits.flip(0))
        )

    inputs = [torch.rand(2, *shape, requires_grad=True) for shape in ((9, 3), (7, 3), (4, 4), (4,))]
    compiled = torch.compile(total, fullgraph=True, backend="aot_eager")
    bins = torch.tensor([0, 3])
    assert_same_with_gradients(compiled(*inputs, bins), total(*inputs, bins), inputs)
    with pytest.raises(ValueError, match="target must be from 0 to 3"):
        compiled(*inputs, bins + 1)


@given(st.lists(st.tuples(st.integers(1, 9), st.integers(0, 30)), min_size=1, max_size=3))
def test_each_edge_of_a_triangle_soup_counts_once(body, sizes):
    parts = [(torch.randn(v, 3).double(), torch.randint(v, (f, 3))) for v, f in sizes]
    found = losses.edge_loss(as_meshes(*parts), reduction="none")
    for loss, (verts, faces) in zip(found, parts, strict=True):
        edges = {tuple(sorted(pair)) for face in faces.tolist() for pair in combinations(face, 2)}
        total = sum((verts[a] - verts[b]).square().sum().item() for a, b in edges)
        assert loss.item() == pytest.approx(total / max(len(edges), 1))


def test_opcheck_of_the_kernels(body):
    verts, *topology = pack(as_meshes(bumpy_sphere(0), bumpy_sphere(1)))
    points, lengths = torch.rand(2, 5, 3), torch.tensor([5, 2])
    for name, arguments in {
        "find_edges": topology,
        "pick_faces": (verts, *topology, torch.rand(1, 7).double()),
        "find_nearest": (points, points[:1, :4], lengths, lengths[1:]),
    }.items():
        operator = getattr(torch.ops.geomrecon, name)
        torch.library.opcheck(operator, arguments, test_utils=("test_schema", "test_faketensor"))
