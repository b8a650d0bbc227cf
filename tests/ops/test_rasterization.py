import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pytorch3d.renderer import MeshRasterizer, RasterizationSettings
from pytorch3d.structures import Meshes
from torch.autograd import gradcheck, gradgradcheck
from torch.testing import assert_close

from geomrecon import Camera, rasterize
from tests.references import cast_rays, pixel_rays
from tests.shapes import as_meshes, bumpy_sphere, grid_faces, load_chair, random_camera

both_kinds = pytest.mark.parametrize("orthographic", [False, True])


@both_kinds
@given(st.integers(0, 2**16), st.sampled_from([0.0, 1.0, 4.0]), st.sampled_from([(9, 7), (11, 90)]))
def test_a_soup_across_the_camera_plane_matches_ray_casting(
    body, orthographic, seed, distance, size
):
    torch.manual_seed(seed)
    verts = torch.randn(24, 3).double() + torch.tensor([0, 0, distance])
    faces, camera = torch.arange(24).view(8, 3), random_camera(1, size, orthographic, placed=True)
    seen = camera.to_camera_frame(verts[None])[0]
    index, depth = cast_rays(seen, faces, camera)
    raster = rasterize(as_meshes((verts, faces)), camera)
    assert torch.equal(raster.face_index[0], index)
    assert torch.equal(raster.mask[0], index >= 0)
    assert_close(raster.depth[0], depth)
    assert torch.equal(raster.face_pixels, torch.bincount(index[index >= 0], minlength=8))

    a, b, c = seen[faces].unbind(1)
    normals = torch.nn.functional.normalize(torch.linalg.cross(b - a, c - a))[index]
    toward = -(normals * pixel_rays(camera.K, size, orthographic)[1][0]).sum(2).sign() * (
        index >= 0
    )
    assert_close(raster.normals[0].movedim(0, 2), normals * toward[..., None])


@both_kinds
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("spacing", [1 / 8, 1, 2, 41])
def test_no_crack_where_vertices_and_edges_lie_on_pixel_centres(body, orthographic, dtype, spacing):
    camera = random_camera(1, (40, 81), orthographic, dtype, placed=True)
    rows, columns = (torch.arange(-1, side / spacing + 2) * spacing + 0.5 for side in (40, 81))
    pixels = torch.cartesian_prod(rows, columns).flip(1).to(dtype)[None]
    verts = camera.unproject(pixels, 2 + torch.rand_like(pixels[..., 0]))[0]
    raster = rasterize(as_meshes((verts, grid_faces(len(rows), len(columns)))), camera)
    assert raster.mask.all()
    assert raster.face_pixels.sum() == 40 * 81


@pytest.mark.parametrize("unit", [1e-12, 1e12])
def test_units_do_not_matter(body, unit):
    (verts, faces), camera = bumpy_sphere(2, distance=3), random_camera()
    plain, scaled = (rasterize(as_meshes((verts * k, faces)), camera) for k in (1, unit))
    assert torch.equal(plain.face_index, scaled.face_index)
    assert_close((scaled.depth / unit, scaled.normals), (plain.depth, plain.normals))


def test_a_floor_that_passes_under_the_camera_reaches_the_bottom_row(body):
    verts = torch.tensor([[-1e3, 1, -5], [1e3, 1, -5], [0, 1, 1e3]])
    raster = rasterize(as_meshes((verts, torch.tensor([[0, 1, 2]]))), Camera.from_fov(90, (8, 60)))
    assert not raster.mask[0, :4].any()
    assert_close(raster.depth[0, 4:], (4 / torch.arange(0.5, 4))[:, None].expand(4, 60))
    assert_close(raster.normals[0, :, 7, 0], torch.tensor([0.0, -1, 0]))


def test_faces_without_area_are_not_drawn_and_the_first_of_two_twins_wins(body):
    verts = torch.tensor([[-9.0, -9, 2], [9, -9, 2], [0, 9, 2], [0, 0, 1], [0.5, 0.5, 1]])
    faces = torch.tensor([[3, 3, 3], [3, 4, 4], [0, 1, 2], [0, 1, 2]])
    raster = rasterize(as_meshes((verts, faces)), Camera.from_fov(90, (5, 5)))
    assert raster.face_pixels.tolist() == [0, 0, 25, 0]


@pytest.mark.parametrize("size", [(48, 80), (75, 31)])
def test_pytorch3d_draws_the_same_picture(size):
    meshes = as_meshes(*(bumpy_sphere(level, dtype=torch.float32, distance=4) for level in (1, 2)))
    camera = random_camera(2, size, dtype=torch.float32, placed=True)
    theirs = MeshRasterizer(camera.to_pytorch3d(), RasterizationSettings(size))(meshes)
    raster = rasterize(meshes, camera)
    same = raster.face_index == theirs.pix_to_face[..., 0]
    assert same.float().mean() > 0.999
    assert_close(raster.depth[same], theirs.zbuf[..., 0].clamp_min(0)[same], atol=1e-4, rtol=0)


def test_the_chair_shows_the_authors_faces(shared_data):
    chair = load_chair(shared_data)
    pixels = rasterize(as_meshes((chair["verts"], chair["faces"])), chair["camera"]).face_pixels
    assert abs(pixels.sum() - chair["face_pixels"].sum()) <= 2
    assert (pixels == chair["face_pixels"]).float().mean() > 0.98


@both_kinds
@pytest.mark.parametrize(("num_meshes", "num_cameras"), [(1, 1), (1, 2), (2, 1)])
def test_first_and_second_derivatives(body, orthographic, num_meshes, num_cameras):
    camera = random_camera(num_cameras, (5, 6), orthographic, placed=True)
    parts = [bumpy_sphere(0, 0.1, distance=2.5) for _ in range(num_meshes)]

    def draw(K, extrinsics, *verts):
        view = Camera(K, (5, 6), extrinsics, orthographic)
        raster = rasterize(Meshes(list(verts), [faces for _, faces in parts]), view)
        return raster.depth, raster.normals

    leaves = [
        x.requires_grad_() for x in (camera.K, camera.world_to_camera, *(v for v, _ in parts))
    ]
    assert gradcheck(draw, leaves, fast_mode=True, nondet_tol=1e-12)
    assert gradgradcheck(draw, leaves, fast_mode=True, nondet_tol=1e-12)


def test_a_camera_that_follows_the_mesh_is_counted_once():
    verts, faces = bumpy_sphere(0, 0.1)
    camera = random_camera(1, (5, 6))

    def draw(verts):
        return rasterize(as_meshes((verts, faces)), camera.look_at(3 * verts[0])).depth

    assert gradcheck(draw, verts.requires_grad_(), fast_mode=True)


def test_a_ragged_batch_equals_its_items(body):
    empty = torch.zeros(0, 3).double(), torch.zeros(0, 3).long()
    parts = [bumpy_sphere(1, distance=3), empty, bumpy_sphere(2, distance=3)]
    camera = random_camera(3, (130, 170), placed=True)
    whole = rasterize(as_meshes(*parts), camera)
    alone = [rasterize(as_meshes(part), view) for part, view in zip(parts, camera, strict=True)]
    alone[2].face_index[alone[2].mask] += 80
    assert_close(list(whole), [torch.cat(field) for field in zip(*alone, strict=True)])

    shared = rasterize(as_meshes(parts[0]), camera)
    views = [rasterize(as_meshes(parts[0]), view) for view in camera]
    assert torch.equal(shared.face_index, torch.cat([view.face_index for view in views]))
    assert torch.equal(shared.face_pixels, sum(view.face_pixels for view in views))


def test_empty_inputs_keep_the_graph(body):
    verts = torch.rand(1, 4, 3, requires_grad=True)
    for meshes in (Meshes(verts, torch.zeros(1, 0, 3)), Meshes(list(verts), [torch.tensor([])])):
        raster = rasterize(meshes, random_camera())
        assert not raster.mask.any()
        assert not torch.autograd.grad(raster.depth.sum(), verts)[0].any()
    nothing = Meshes([], []).to(verts.device)
    assert rasterize(nothing, random_camera()).normals.shape == (0, 3, 13, 18)


@pytest.mark.parametrize("bad", [math.nan, math.inf])
@pytest.mark.parametrize("where", ["verts", "K", "upstream"])
def test_a_non_finite_number_spoils_its_own_item_only(body, bad, where):
    verts, faces = bumpy_sphere(1, distance=3)
    camera = random_camera(2)
    inputs = {"verts": verts.repeat(2, 1, 1), "K": camera.K, "upstream": torch.ones(2, 13, 18)}
    inputs[where][0, 0, 0] = bad
    raster = rasterize(Meshes(inputs["verts"].requires_grad_(), faces.repeat(2, 1, 1)), camera)
    (gradient,) = torch.autograd.grad(raster.depth, inputs["verts"], inputs["upstream"].double())
    assert raster.depth[0].isnan().all() == raster.normals[0].isnan().all() == (where != "upstream")
    assert gradient[0].isnan().all()
    assert raster.depth[1].isfinite().all()
    assert gradient[1].isfinite().all()


@both_kinds
@pytest.mark.parametrize("huge", [1e30, 1e300])
def test_a_huge_coordinate_leaves_the_other_faces_alone(body, orthographic, huge):
    verts, faces = bumpy_sphere(1, distance=3)
    camera = random_camera(1, (20, 70), orthographic)
    plain = rasterize(as_meshes((verts, faces)), camera)
    verts[0] = huge * torch.tensor([1, -1, 1]).double()
    raster = rasterize(as_meshes((verts, faces)), camera)
    assert (raster.face_index == plain.face_index)[plain.mask].float().mean() > 0.5


def test_a_bad_index_is_named(body):
    good, (verts, faces) = bumpy_sphere(1), bumpy_sphere(0)
    faces[5, 1] = 12
    with pytest.raises(ValueError, match="12 vertices of their mesh, but face 5 of mesh 0"):
        rasterize(as_meshes((verts, faces), good), random_camera())


@pytest.mark.parametrize("unit", [2.0**-80, 2.0**70])
def test_the_gradient_of_float32_depth_does_not_depend_on_the_units(unit):
    verts, faces = bumpy_sphere(0, dtype=torch.float32, distance=3)
    camera, leaves = random_camera(), [(verts * scale).requires_grad_() for scale in (1, unit)]
    for leaf in leaves:
        rasterize(Meshes([leaf], [faces]), camera).depth.sum().backward()
    assert_close(leaves[1].grad, leaves[0].grad)
