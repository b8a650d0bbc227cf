import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pytorch3d.ops import SubdivideMeshes
from pytorch3d.structures import Meshes
from torch.autograd import gradcheck
from torch.nn.functional import avg_pool2d, conv2d
from torch.testing import assert_close

from geomrecon import Camera, rasterize, soft_silhouette
from tests.shapes import as_meshes, bumpy_sphere, random_camera

both_kinds = pytest.mark.parametrize("orthographic", [False, True])


@pytest.mark.parametrize("sigma", [1.0, 2.5])
@given(st.floats(0, 2 * math.pi), st.floats(-1, 1))
def test_a_straight_edge_follows_the_normal_distribution(body, sigma, angle, offset):
    normal = torch.tensor([math.cos(angle), math.sin(angle)]).double()
    tangent = normal.flip(0) * torch.tensor([1, -1])
    flat = offset * normal + 300 * torch.stack([tangent, -tangent, -normal])
    wall = as_meshes((torch.column_stack([flat, torch.ones(3)]), torch.tensor([[0, 1, 2]])))
    K = torch.tensor([[[1, 0, 12.01], [0, 1, 12.02], [0, 0, 1]]]).double()
    steps = torch.arange(24).double() + 0.5
    beyond = (steps - 12.01) * normal[0] + (steps[:, None] - 12.02) * normal[1] - offset
    found = soft_silhouette(wall, Camera(K, (24, 24), orthographic=True), sigma)[0]
    assert (found - torch.special.ndtr(-beyond / sigma)).abs().max() < 0.025


@both_kinds
@pytest.mark.parametrize("distance", [3.5, 0.5])
def test_it_is_the_blur_of_a_much_finer_mask(body, orthographic, distance):
    verts, faces = bumpy_sphere(2, distance=distance)
    meshes = as_meshes((0.8 * verts + torch.tensor([0.3 if distance > 1 else 1, 0, 0]), faces))
    camera = random_camera(1, (36, 44), orthographic, placed=True)
    cover = avg_pool2d(rasterize(meshes, camera.resize((288, 352))).mask.double(), 8)
    bell = (-torch.arange(-6, 7).double().square() / (2 * (4 - 1 / 12))).exp()
    expected = conv2d(cover[None], (bell * bell[:, None] / bell.sum() ** 2)[None, None])[0]
    assert expected.min() < 0.1 and expected.max() > 0.9
    assert_close(soft_silhouette(meshes, camera, 2)[:, 6:-6, 6:-6], expected, atol=0.03, rtol=0)


@pytest.mark.parametrize("left", [4.5, 5.0, 0.5])
def test_edges_on_pixel_centres_and_borders_have_the_right_gradient(body, left):
    sides = torch.tensor([left, 11.5], dtype=torch.float64, requires_grad=True)
    corners = torch.cartesian_prod(sides, sides.new_tensor([-40, 40]), sides.new_ones(1))
    strip = as_meshes((corners, torch.tensor([[0, 1, 2], [1, 3, 2]])))
    camera = Camera(torch.eye(3)[None], (1, 18), orthographic=True)
    found = soft_silhouette(strip, camera, 2.0)[0, 0]
    beyond = torch.arange(18) + 0.5 - sides[:, None]
    expected = torch.special.ndtr(beyond[0] / 2) - torch.special.ndtr(beyond[1] / 2)
    assert_close(found, expected, atol=0.01, rtol=0)
    slopes = [torch.autograd.grad(image.sum(), sides)[0] for image in (found, expected)]
    assert_close(*slopes, atol=0.11, rtol=0)


def test_it_tends_to_the_hard_mask(body):
    meshes, camera = as_meshes(bumpy_sphere(2, distance=4)), random_camera(2, (30, 40))
    mask = rasterize(meshes, camera).mask.double()
    errors = [(soft_silhouette(meshes, camera, s) - mask).abs().sum() for s in (2, 0.5, 0.1, 1e-7)]
    assert errors[0] > errors[1] > errors[2] > errors[3] == 0


def test_splitting_faces_changes_nothing(body):
    meshes, camera = as_meshes(bumpy_sphere(1, distance=4)), random_camera(1, (30, 40))
    with torch.device("cpu"):
        finer = SubdivideMeshes()(meshes.to("cpu")).to(meshes.device)
    assert_close(soft_silhouette(finer, camera), soft_silhouette(meshes, camera))


@both_kinds
@pytest.mark.parametrize("sigma", [0.2, 1.3])
def test_gradcheck_in_vertices_and_camera(body, orthographic, sigma):
    camera = random_camera(2, (9, 11), orthographic, placed=True)
    (small, small_faces), (large, large_faces) = (bumpy_sphere(n, distance=6) for n in (0, 1))

    def render(small, large, K, extrinsics):
        meshes = Meshes([0.7 * small, 0.6 * large], [small_faces, large_faces])
        return soft_silhouette(meshes, Camera(K, (9, 11), extrinsics, orthographic), sigma)

    leaves = [x.clone().requires_grad_() for x in (small, large, camera.K, camera.world_to_camera)]
    assert all(x.any() for x in torch.autograd.grad(render(*leaves).sum(), leaves))
    assert gradcheck(render, leaves, fast_mode=True, nondet_tol=1e-12)


def test_the_area_grows_as_geometry_says(body):
    verts, faces = bumpy_sphere(3, 0, distance=3)
    camera, scale = random_camera(1, (60, 60), True), torch.tensor(0.7).double().requires_grad_()
    area = soft_silhouette(as_meshes((scale * verts, faces)), camera).sum()
    assert_close(torch.autograd.grad(area, scale)[0], 2 * area / scale, rtol=0.02, atol=0)


def test_a_batch_equals_its_items_and_a_nan_stays_in_its_own(body):
    parts = [bumpy_sphere(level, distance=4) for level in (1, 0, 2)]
    parts.insert(1, (parts[0][0], parts[0][1][:0]))
    parts[2][0][0, 0] = math.nan
    camera = random_camera(4)
    found = soft_silhouette(as_meshes(*parts), camera)
    assert not found[1].any() and found[2].isnan().all()
    for item in (0, 3):
        assert_close(found[item], soft_silhouette(as_meshes(parts[item]), camera[item])[0])
    assert soft_silhouette(as_meshes(parts[0]), camera[:0]).shape == (0, 13, 18)


@pytest.mark.parametrize("sigma", [0, -1.0, math.nan, 65, "1"])
def test_a_bad_sigma_is_named(sigma):
    with pytest.raises((TypeError, ValueError), match="sigma must"):
        soft_silhouette(as_meshes(bumpy_sphere(0)), random_camera(), sigma)
