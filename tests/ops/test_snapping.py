import itertools
import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pytorch3d.renderer import TexturesUV
from pytorch3d.structures import Meshes
from torch.autograd import gradcheck, gradgradcheck
from torch.testing import assert_close

from geomrecon import (
    Camera,
    SurfaceSnapping,
    convert_normals,
    rasterize,
    snap_meshes,
    snap_vertices,
    testing,
)
from tests.references import direct_snap, snapping_energy
from tests.shapes import (
    as_meshes,
    bumpy_sphere,
    load_chair,
    noisy_normals,
    random_camera,
    random_motion,
)

alphas = st.sampled_from([0.01, 1.0, 7.0, 100.0])


@st.composite
def problems(draw):
    """Any vertices and faces, with random targets."""
    mesh = draw(testing.meshes().filter(lambda mesh: len(mesh.verts_list()[0])))
    verts, faces = mesh.verts_list()[0], mesh.faces_list()[0]
    torch.manual_seed(draw(st.integers(0, 2**16)))
    return verts, faces, noisy_normals(len(faces))


def problem(level=1):
    verts, faces = bumpy_sphere(level)
    return verts, faces, noisy_normals(len(faces))


@given(problems(), alphas)
def test_the_result_is_the_minimiser_and_never_raises_the_energy(body, drawn, alpha):
    snapped = snap_vertices(*drawn, alpha)
    assert_close(snapped, direct_snap(*drawn, alpha), atol=1e-9, rtol=0)
    assert snapping_energy(snapped, *drawn, alpha) <= snapping_energy(drawn[0], *drawn, alpha)


@given(problems(), alphas, st.sampled_from([1e-200, 1e-3, 1.0, 1e200]))
def test_snapping_commutes_with_rigid_motion_and_scaling(body, drawn, alpha, scale):
    verts, faces, normals = drawn
    motion = random_motion(1)[0]
    turn, shift = motion[:3, :3], motion[:3, 3]
    moved = snap_vertices(scale * (verts @ turn.T + shift), faces, normals @ turn.T, alpha)
    assert_close(moved / scale, snap_vertices(*drawn, alpha) @ turn.T + shift)


@given(problems(), alphas)
def test_a_mesh_that_fits_is_left_alone(body, drawn, alpha):
    verts, faces, _ = drawn
    a, b, c = verts[faces].unbind(1)
    assert_close(snap_vertices(verts, faces, torch.linalg.cross(b - a, c - a), alpha), verts)


@given(st.lists(st.tuples(problems(), alphas), min_size=1, max_size=4))
def test_a_batch_equals_its_items(body, items):
    meshes = as_meshes(*(drawn[:2] for drawn, _ in items))
    normals = torch.cat([drawn[2] for drawn, _ in items])
    weights = torch.tensor([alpha for _, alpha in items], dtype=torch.float64)
    snapped = snap_meshes(meshes, normals, weights, weld=False)
    tolerance = 0 if body == "tuned" else 1e-10
    for found, (drawn, alpha) in zip(snapped.verts_list(), items, strict=True):
        assert_close(found, snap_vertices(*drawn, alpha), atol=tolerance, rtol=0)


@pytest.mark.parametrize("alpha", [1.0, 100.0])
@pytest.mark.parametrize(("unit", "offset"), [(1, 0), (1e-6, 0), (1e6, 0), (1, 1e3)])
def test_float32_is_within_the_stated_error_of_a_direct_solve(body, alpha, unit, offset):
    verts, faces, normals = problem(3)
    verts, normals = (verts * unit + offset).float(), normals.float()
    error = (
        snap_vertices(verts, faces, normals, alpha) - direct_snap(verts, faces, normals, alpha)
    ).abs()
    assert error.max() <= 1e-5 * 2 * unit + 6e-8 * offset


def test_a_vertex_with_a_thousand_neighbours(body):
    rim = torch.arange(1, 1025)
    faces = torch.stack([torch.zeros_like(rim), rim, rim + 1], 1)
    fan = torch.randn(1026, 3).double(), faces, noisy_normals(len(faces), hidden=0)
    assert_close(snap_vertices(*fan, 100.0), direct_snap(*fan, 100.0))


def test_the_chair_matches_the_authors_vertices_and_gradients(body, shared_data):
    chair = load_chair(shared_data)
    for dtype, share in ((torch.float64, 1e-6), (torch.float32, 1e-4)):
        verts, normals = (chair[name].to(dtype, copy=True) for name in ("verts", "face_normals"))
        for alpha in (0.5, 1.0, 2.0):
            found = snap_vertices(verts, chair["faces"], normals, alpha).double()
            assert_close(found, chair[f"snapped_alpha_{alpha}"], atol=share / 10, rtol=0)
        leaves = [x.requires_grad_() for x in (verts, normals, torch.ones((), dtype=dtype))]
        loss = (snap_vertices(verts, chair["faces"], *leaves[1:]) * chair["upstream"]).sum()
        for name, found in zip(
            ("verts", "face_normals", "alpha"), torch.autograd.grad(loss, leaves), strict=True
        ):
            expected = chair[f"grad_{name}"]
            assert (found - expected).abs().max() <= share * expected.abs().max()


def test_the_layer_on_the_chair_matches_the_authors(body, shared_data):
    chair = load_chair(shared_data)
    normal_map = convert_normals(chair["normal_map"], "pytorch3d")
    snapped = SurfaceSnapping()(
        as_meshes((chair["verts"], chair["faces"])), normal_map, chair["camera"]
    )
    expected = chair["snapped_alpha_1.0"]
    # Their raster differs from ours at a few occlusion edges.
    assert (snapped.verts_packed() - expected).norm() < 0.1 * (expected - chair["verts"]).norm()


@pytest.mark.parametrize("wanted", list(itertools.product([False, True], repeat=3))[1:])
def test_gradcheck_for_any_subset_of_inputs(body, wanted):
    verts, faces, normals = problem(0)
    inputs = verts, normals, torch.tensor(1.5).double()
    leaves = [x.requires_grad_(flag) for x, flag in zip(inputs, wanted, strict=True)]
    fast = body != "tuned"
    assert gradcheck(
        lambda v, *rest: snap_vertices(v, faces, *rest), leaves, fast_mode=fast, nondet_tol=1e-10
    )


def test_first_and_second_derivatives_of_a_ragged_batch(body):
    (small, small_faces, _), (large, large_faces, _) = problem(0), problem(1)

    def snap(small, large, normals, alpha):
        meshes = Meshes([small, large], [small_faces, large_faces])
        return snap_meshes(meshes, normals, alpha).verts_packed()

    inputs = small, large, noisy_normals(100), torch.tensor([0.5, 3]).double()
    leaves = [x.requires_grad_() for x in inputs]
    assert gradcheck(snap, leaves, fast_mode=True, nondet_tol=1e-10)
    assert gradgradcheck(snap, leaves, fast_mode=True, nondet_tol=1e-10)


def test_zero_alpha_is_the_identity_and_has_a_gradient(body):
    verts, faces, normals = problem()
    alpha = torch.zeros((), dtype=torch.float64, requires_grad=True)
    snapped, upstream = snap_vertices(verts, faces, normals, alpha), torch.randn_like(verts)
    assert torch.equal(snapped, verts)
    slope = ((direct_snap(verts, faces, normals, 1e-7) - verts) * upstream).sum() / 1e-7
    assert_close(torch.autograd.grad(snapped, alpha, upstream)[0], slope, rtol=1e-4, atol=0)


@pytest.mark.parametrize(
    ("alpha", "options"), [(100.0, {"max_iterations": 3}), (1e18, {}), (1e308, {})]
)
def test_a_solve_that_fails_raises(body, alpha, options):
    with pytest.raises(RuntimeError, match="did not converge for mesh 0"):
        snap_vertices(*problem(0), alpha, **options)


@pytest.mark.parametrize("bad", [math.nan, math.inf])
@pytest.mark.parametrize("where", ["verts", "normals", "alpha", "upstream"])
def test_a_non_finite_number_spoils_its_own_mesh_only(body, bad, where):
    verts, faces, normals = problem()
    inputs = {"verts": verts, "normals": normals, "alpha": torch.ones(()), "upstream": verts}
    inputs = {name: torch.stack([value, value]) for name, value in inputs.items()}
    inputs[where].view(-1)[0] = bad
    leaves = [inputs[name].requires_grad_() for name in ("verts", "normals", "alpha")]
    meshes = Meshes(leaves[0], faces.repeat(2, 1, 1))
    snapped = snap_meshes(meshes, leaves[1].flatten(0, 1), leaves[2]).verts_padded()
    assert snapped[0].isnan().all() == (where != "upstream")
    assert_close(snapped[1], direct_snap(verts, faces, normals, 1.0))
    for gradient in torch.autograd.grad(snapped, leaves, inputs["upstream"]):
        assert gradient[0].isnan().all()
        assert gradient[1].isfinite().all()


def test_odd_strides_narrow_types_and_autocast(body):
    verts, faces, normals = problem()
    verts, normals = verts.half().T.contiguous().T, normals.bfloat16().repeat(1, 2)[:, 3:]
    with torch.autocast(verts.device.type):
        found = snap_vertices(verts, faces.int().T.contiguous().T, normals, torch.tensor(2))
    assert_close(found, snap_vertices(verts.float().contiguous(), faces, normals.float(), 2))


def test_empty_inputs_keep_the_graph(body):
    verts, nothing = torch.rand(4, 3, requires_grad=True), torch.zeros(0, 3)
    assert snap_vertices(nothing, nothing.long(), nothing).shape == (0, 3)
    assert len(snap_meshes(Meshes([], []).to(verts.device), nothing)) == 0
    snapped = snap_meshes(Meshes([verts], [nothing.long()]), nothing).verts_list()[0]
    assert torch.equal(torch.autograd.grad(snapped.sum(), verts)[0], torch.ones(4, 3))


def test_one_mesh_broadcasts_over_several_alphas(body):
    verts, faces, normals = problem()
    snapped = snap_meshes(as_meshes((verts, faces)), normals, torch.tensor([0.0, 2.0]))
    assert_close(snapped.verts_list(), [verts, direct_snap(verts, faces, normals, 2.0)])


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"faces": [[0, 1, 3]]}, ValueError, r"face 0 of mesh 0 is \[0, 1, 3\]"),
        ({"faces": [[0, -1, 2]]}, ValueError, "faces must index the 3 vertices"),
        ({"faces": [[0.0, 1, 2]]}, TypeError, "faces must have an integer type"),
        (
            {"face_normals": [[0.0, 0, 1]] * 2},
            ValueError,
            r"face_normals .* \(1, 3\), got \(2, 3\)",
        ),
        ({"alpha": -1.0}, ValueError, "alpha must not be negative"),
        ({"alpha": [1.0, 2.0]}, ValueError, "alpha must be one value"),
        ({"alpha": "1"}, TypeError, "alpha must be a number"),
        ({"tolerance": 0}, ValueError, "tolerance must lie"),
    ],
)
def test_bad_arguments_are_named(body, change, error, message):
    given = {"faces": [[0, 1, 2]], "face_normals": [[0.0, 0, 1]], **change}
    given = {name: torch.tensor(x) if isinstance(x, list) else x for name, x in given.items()}
    with pytest.raises(error, match=message):
        snap_vertices(torch.eye(3), **given)


def sphere_scene(size=(40, 56), placed=True):
    camera = random_camera(1, size, placed=placed)
    truth = rasterize(as_meshes(bumpy_sphere(4, 0, distance=3)), camera)
    return as_meshes(bumpy_sphere(2, distance=3)), truth.normals, camera


def test_the_layer_turns_faces_toward_the_map(body):
    rough, normal_map, camera = sphere_scene()

    def disagreement(meshes):
        raster = rasterize(meshes, camera)
        return (raster.normals - normal_map).norm(dim=1)[raster.mask & normal_map.any(1)].mean()

    assert disagreement(SurfaceSnapping(10)(rough, normal_map, camera)) < 0.6 * disagreement(rough)


def test_the_layer_snaps_in_the_frame_that_the_camera_sees(body):
    rough, normal_map, camera = sphere_scene(placed=False)
    placed = Camera(camera.K, camera.image_size, random_motion(1))
    to_world = placed.world_to_camera[0].inverse()
    moved = as_meshes(
        (rough.verts_packed() @ to_world[:3, :3].T + to_world[:3, 3], rough.faces_packed())
    )
    layer = SurfaceSnapping()
    found = placed.to_camera_frame(layer(moved, normal_map, placed).verts_padded())
    assert_close(found, layer(rough, normal_map, camera).verts_padded())


def test_gradcheck_through_the_layer(body):
    camera, layer = random_camera(2, (6, 7), placed=True), SurfaceSnapping(2.0).double()
    verts, faces = bumpy_sphere(0, distance=3)
    masks = torch.rand(2, 6, 7) > 0.2

    def snap(verts, normal_map, log_alpha, extrinsics):
        arguments = (
            as_meshes((verts, faces)),
            normal_map,
            Camera(camera.K, (6, 7), extrinsics),
            masks,
        )
        return torch.func.functional_call(layer, {"log_alpha": log_alpha}, arguments).verts_padded()

    inputs = verts, torch.randn(1, 3, 4, 5).double(), layer.log_alpha, camera.world_to_camera
    leaves = [x.detach().requires_grad_() for x in inputs]
    assert gradcheck(snap, leaves, fast_mode=True, nondet_tol=1e-10)
    assert gradgradcheck(snap, leaves, fast_mode=True, nondet_tol=1e-10)


def test_a_learned_alpha_stays_positive_and_is_saved():
    scene, layer = sphere_scene(), SurfaceSnapping(0.5)
    optimizer = torch.optim.Adam(layer.parameters(), lr=1)  # One step would take a bare α below 0.
    for _ in range(3):
        optimizer.zero_grad()
        (layer(*scene).verts_packed() - scene[0].verts_packed()).square().sum().backward()
        optimizer.step()
    assert 0 < layer.alpha < 0.25
    fixed = SurfaceSnapping(learnable=False)
    fixed.load_state_dict(layer.state_dict())
    assert fixed.alpha == layer.alpha
    assert not list(fixed.parameters())


@pytest.mark.parametrize("learnable", [False, True])
def test_a_layer_with_zero_alpha_is_the_identity(learnable):
    scene = sphere_scene()
    assert torch.equal(
        SurfaceSnapping(0, learnable)(*scene).verts_packed(), scene[0].verts_packed()
    )


def test_textures_survive():
    rough, normal_map, camera = sphere_scene()
    textures = TexturesUV(torch.rand(1, 4, 4, 3), rough.faces_padded(), torch.rand(1, 162, 2))
    textured = Meshes(rough.verts_list(), rough.faces_list(), textures)
    snapped = SurfaceSnapping()(textured, normal_map, camera)
    assert torch.equal(snapped[0].textures.maps_padded(), textures.maps_padded())
    assert torch.equal(snapped.faces_packed(), rough.faces_packed())


def test_the_layer_takes_an_empty_batch(body):
    _, normal_map, camera = sphere_scene()
    assert len(SurfaceSnapping()(Meshes([], []).to(camera.device), normal_map, camera)) == 0


def test_float32_gradients_are_right_far_from_the_origin(body):
    verts, faces = bumpy_sphere(1, dtype=torch.float32, distance=1e5)
    inputs = verts, noisy_normals(len(faces), torch.float32), torch.tensor(100.0)
    upstream, gradients = torch.randn_like(verts), []
    for dtype in (torch.float32, torch.float64):
        points, normals, alpha = leaves = [x.to(dtype, copy=True).requires_grad_() for x in inputs]
        snapped = snap_vertices(points, faces, normals, alpha)
        assert snapped.dtype == dtype
        gradients.append(torch.autograd.grad(snapped, leaves, upstream.to(dtype)))
    for found, expected in zip(*gradients, strict=True):
        assert (found - expected).abs().max() < 1e-3 * expected.abs().max()


def test_a_nan_vertex_reaches_the_gradient_of_its_own_normal_map():
    broken, whole = bumpy_sphere(0, distance=3), bumpy_sphere(0, distance=3)
    broken[0][0, 0] = math.nan
    normal_map = torch.randn(2, 3, 13, 18).double().requires_grad_()
    snapped = SurfaceSnapping()(as_meshes(broken, whole), normal_map, random_camera())
    snapped.verts_packed().square().sum().backward()
    assert normal_map.grad[0].isnan().all() and normal_map.grad[1].isfinite().all()


@pytest.mark.parametrize(
    ("call", "name"),
    [
        (lambda: SurfaceSnapping("1"), "alpha"),
        (lambda: SurfaceSnapping(torch.ones(2)), "alpha"),
        (lambda: SurfaceSnapping(tolerance="1e-5"), "tolerance"),
        (lambda: snap_vertices(*bumpy_sphere(0), noisy_normals(20), torch.tensor(1j)), "alpha"),
    ],
)
def test_an_option_of_the_wrong_type_is_named(call, name):
    with pytest.raises((TypeError, ValueError), match=f"{name} must"):
        call()
