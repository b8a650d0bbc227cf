import pytest
import torch
from pytorch3d.structures import Meshes
from scipy import stats

from geomrecon import sample_surface
from tests.shapes import as_meshes, bumpy_sphere


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


def steps(areas):
    """A right triangle of each area, the i-th in the plane z = i."""
    verts = [[[0, 0, i], [2 * area, 0, i], [0, 1, i]] for i, area in enumerate(areas)]
    return torch.tensor(verts).view(-1, 3).double(), torch.arange(3 * len(areas)).view(-1, 3)


def test_faces_are_drawn_by_area(body):
    areas = torch.tensor([0, 1, 0, 0, 5, 0.25, 2, 0])
    samples = sample_surface(as_meshes(steps(areas.tolist())), 40_000)
    counts = samples.face_index[0].bincount(minlength=8)
    assert not counts[areas == 0].any()
    expected = 40_000 * areas.double()[areas > 0] / areas.sum()
    assert stats.chisquare(counts[areas > 0].cpu(), expected.cpu()).pvalue > 1e-3
    torch.testing.assert_close(samples.points[0, :, 2], samples.face_index[0].double())


def test_points_are_uniform_within_a_face():
    x, y, _ = sample_surface(as_meshes(steps([0.5])), 20_000).points[0].T
    for weight in (x, y, 1 - x - y):
        assert stats.kstest(weight, stats.beta(1, 2).cdf).pvalue > 1e-3


def test_points_lie_on_their_faces_and_carry_their_normals(body):
    meshes = as_meshes(bumpy_sphere(1), bumpy_sphere(2, distance=5))
    samples = sample_surface(meshes, 300)
    assert torch.equal(meshes.faces_packed_to_mesh_idx()[samples.face_index][:, 0], torch.arange(2))
    corners = meshes.verts_packed()[meshes.faces_packed()][samples.face_index]
    weights = torch.linalg.solve(corners.mT, samples.points)
    assert (weights > -1e-9).all()
    torch.testing.assert_close(weights.sum(2), torch.ones(2, 300).double())
    expected = meshes.faces_normals_packed()[samples.face_index]
    torch.testing.assert_close(samples.normals, expected.double(), atol=1e-5, rtol=0)


def test_a_generator_fixes_the_samples_for_every_body_and_type(monkeypatch):
    meshes = as_meshes(bumpy_sphere(1), bumpy_sphere(2))
    state = torch.get_rng_state()
    samples = sample_surface(meshes, 500, generator=seeded())
    assert torch.equal(state, torch.get_rng_state())
    assert not torch.equal(samples.points, sample_surface(meshes, 500, generator=seeded(1)).points)
    monkeypatch.setenv("GEOMRECON_PORTABLE", "1")
    narrow = Meshes([verts.float() for verts in meshes.verts_list()], meshes.faces_list())
    again = sample_surface(narrow, 500, generator=seeded())
    torch.testing.assert_close(again, samples, check_dtype=False, atol=1e-5, rtol=0)


def test_gradients(body):
    verts, faces = bumpy_sphere(0)

    def sample(verts):
        return sample_surface(as_meshes((verts, faces)), 8, generator=seeded())[:2]

    assert torch.autograd.gradcheck(sample, verts.requires_grad_())


@pytest.mark.parametrize("size", [1e-12, 1e12])
def test_normals_do_not_depend_on_the_unit_of_length(size):
    verts, faces = bumpy_sphere(1, dtype=torch.float32)
    expected = sample_surface(as_meshes((verts, faces)), 50, generator=seeded()).normals
    verts = (verts * size).requires_grad_()
    normals = sample_surface(as_meshes((verts, faces)), 50, generator=seeded()).normals
    torch.testing.assert_close(normals, expected)
    assert torch.autograd.grad(normals.sum(), verts)[0].isfinite().all()


def test_empty_collapsed_and_broken_meshes_affect_only_themselves(body):
    verts, faces = bumpy_sphere(1)
    broken = verts.clone()
    broken[5, 0] = torch.inf
    parts = [(verts[:0], faces[:0]), (verts, faces[:0]), (0 * verts + 1, faces), (broken, faces)]
    samples = sample_surface(as_meshes(*parts, (verts, faces)), 20)
    assert samples.lengths.tolist() == [0, 0, 0, 20, 20]
    assert (samples.face_index[:3] == -1).all()
    for values in samples[:2]:
        assert not values[:3].any() and values[3].isnan().all() and values[4].isfinite().all()
    assert sample_surface(Meshes([], []), 20).points.shape == (0, 20, 3)


@pytest.mark.parametrize("index", [-1, 3, 2**40])
def test_a_bad_index_is_refused(body, index):
    meshes = as_meshes((torch.eye(3).double(), torch.tensor([[0, 1, 2]])), bumpy_sphere(0))
    meshes.faces_list()[0][0, 2] = index  # Meshes would drop a negative face as padding.
    with pytest.raises(ValueError, match="face 0 of mesh 0"):
        sample_surface(meshes)
