import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.autograd import gradcheck
from torch.testing import assert_close

from geomrecon import Camera, Pose, VoxelProjector, project_voxels
from geomrecon.testing import cameras, check_batching, check_invariance, poses, voxel_grids
from tests.references import dense_projection, pixel_rays
from tests.shapes import random_camera, random_motion, random_pose

both_reductions = pytest.mark.parametrize("reduce", ["max", "alpha"])
both_kinds = pytest.mark.parametrize("orthographic", [False, True])
SCENE_VOLUME = {"depth_range": (1.0, 4.0), "num_samples": 23}
both_samplings = pytest.mark.parametrize("sampling", [{}, SCENE_VOLUME], ids=["default", "volume"])
seeds = st.integers(0, 2**16)


def leaves_of(voxels, pose, camera):
    tensors = voxels, pose.rotation, pose.translation, pose.scale, camera.K, camera.extrinsics()
    return [tensor.clone().requires_grad_() for tensor in tensors]


def on_leaves(project, camera, **options):
    def call(voxels, rotation, translation, scale, K, extrinsics):
        # The last row is constant, and the dense version inverts a rotation by transposing it.
        fixed = camera.extrinsics()
        extrinsics = torch.cat(
            [torch.cat([fixed[:, :3, :3], extrinsics[:, :3, 3:]], 2), fixed[:, 3:]], 1
        )
        view = Camera(K, camera.image_size, extrinsics, camera.orthographic)
        return project(voxels, Pose(rotation, translation, scale), view, **options)

    return call


def with_gradients(project, voxels, pose, camera, upstream, **options):
    leaves = leaves_of(voxels, pose, camera)
    silhouettes = on_leaves(project, camera, **options)(*leaves)
    return silhouettes, *torch.autograd.grad(silhouettes, leaves, upstream)


def facing_view(side, distance=2.0):
    """An orthographic camera with one pixel for each cell, and an unturned pose."""
    K = torch.tensor([[[side, 0, side / 2], [0, side, side / 2], [0, 0, 1]]])
    pose = Pose(torch.eye(1, 4), torch.tensor([[0, 0, distance]]))
    return pose, Camera(K, (side, side), orthographic=True)


@both_reductions
@both_kinds
@given(seeds, st.sampled_from([(1, 1, 1), (3, 5, 4), (2, 9, 17)]), st.sampled_from([0.2, 2.5]))
def test_values_and_gradients_match_the_dense_volume(
    body, reduce, orthographic, seed, shape, distance
):
    torch.manual_seed(seed)
    scene = (
        torch.rand(2, *shape).double(),
        random_pose(2, distance=distance),
        random_camera(2, (6, 9), orthographic, placed=True),
        torch.randn(2, 6, 9).double(),
    )
    options = {"reduce": reduce, "depth_range": (0, 3), "num_samples": 19}
    assert_close(
        with_gradients(project_voxels, *scene, **options),
        with_gradients(dense_projection, *scene, **options),
    )


@both_reductions
@both_kinds
@pytest.mark.parametrize("distance", [2.5, 0.1])
def test_gradcheck_of_default_sampling(body, reduce, orthographic, distance):
    camera = random_camera(2, (4, 5), orthographic, placed=True)
    leaves = leaves_of(
        torch.rand(1, 3, 2, 4).double() / 4, random_pose(2, distance=distance), camera
    )

    def project(voxels, rotation, translation, scale, K, extrinsics):
        view = Camera(K, camera.image_size, extrinsics, orthographic)
        return project_voxels(voxels, Pose(rotation, translation, scale), view, reduce=reduce)

    assert project(*leaves).count_nonzero() > 5
    assert gradcheck(project, leaves, fast_mode=body != "tuned", nondet_tol=1e-12)


@both_reductions
@both_kinds
@given(seeds, st.sampled_from([-0.3, 0.4, 2.5]), st.sampled_from([1, 3]))
def test_tuned_and_portable_bodies_agree(monkeypatch, reduce, orthographic, seed, distance, grids):
    torch.manual_seed(seed)
    scene = (
        torch.randn(grids, 5, 3, 11).double() / 4,
        random_pose(3, distance=distance),
        random_camera(3, (7, 10), orthographic),
        torch.randn(3, 7, 10).double(),
    )
    results = []
    for portable in "01":
        monkeypatch.setenv("GEOMRECON_PORTABLE", portable)
        results.append(with_gradients(project_voxels, *scene, reduce=reduce))
    assert_close(*results)


def test_a_facing_view_is_the_maximum_or_sum_along_z(body):
    voxels = torch.rand(2, 7, 6, 6) / 7
    assert_close(project_voxels(voxels, *facing_view(6)), voxels.amax(1))
    found = project_voxels(voxels, *facing_view(6), reduce="alpha", density=1.5)
    assert_close(found, 1 - torch.exp(-1.5 * voxels.sum(1)))


def test_one_full_cell_is_opaque_from_any_side(body):
    voxels = torch.zeros(1, 5, 5, 5)
    voxels[0, 2, 2, 2] = 1
    pose = Pose(torch.randn(200, 4), torch.tensor([[0, 0, 2.0]]))
    assert project_voxels(voxels, pose, facing_view(1)[1], reduce="alpha").min() >= 0.95


def test_alpha_reaches_every_voxel_and_max_reaches_an_empty_grid(body):
    voxels = torch.zeros(1, 4, 4, 4, requires_grad=True)
    through_alpha, through_max = (
        torch.autograd.grad(project_voxels(voxels, *facing_view(4), reduce=reduce).sum(), voxels)[0]
        for reduce in ("alpha", "max")
    )
    assert (through_alpha > 0).all()
    assert (through_max.sum(1) > 0).all()


@both_kinds
@pytest.mark.parametrize("distance", [-3.0, -0.2, 0.3, 2.0])
def test_a_full_cube_covers_the_rays_that_meet_it_ahead_of_the_camera(body, orthographic, distance):
    camera = random_camera(1, (20, 28), orthographic)
    pose = Pose(torch.randn(1, 4).double(), torch.tensor([[0.75, 0.1, distance]]))
    origins, directions = pixel_rays(camera.K, camera.image_size, orthographic)
    start = pose.inverse_transform_points(origins.flatten(1, 2))
    step = pose.inverse_transform_points((origins + directions).flatten(1, 2)) - start

    def meets(half):
        near, far = torch.stack([(-half - start) / step, (half - start) / step]).aminmax(dim=0)
        return (near.amax(2).clamp_min(0) < far.amin(2)).view(1, 20, 28)

    silhouette = project_voxels(torch.ones(1, 32, 32, 32).double(), pose, camera)
    assert (silhouette[meets(0.5 - 1 / 32)] > 0.999).all()
    assert (silhouette[~meets(0.5 + 0.5 / 32)] == 0).all()
    assert silhouette.any() == meets(0.5).any()


@both_reductions
def test_a_distant_object_keeps_its_detail_in_float32(body, reduce):
    voxels, rotation = torch.rand(1, 8, 8, 8) / 4, torch.randn(1, 4)
    camera = facing_view(12)[1]
    near, far = (
        project_voxels(voxels, Pose(rotation, torch.tensor([[0, 0, z]])), camera, reduce=reduce)
        for z in (3.0, 1e6)
    )
    assert_close(far, near)


@both_reductions
@both_samplings
def test_moving_camera_and_object_together_changes_nothing(reduce, sampling):
    scene = (draw(2, awkward=False) for draw in (voxel_grids, poses, cameras))
    project = VoxelProjector(reduce=reduce, **sampling)
    check_invariance(project, *scene, kinds=["fixed", "points", "points"])


@both_reductions
def test_a_batch_equals_its_items_and_one_item_broadcasts(body, reduce):
    scene = (draw(st.sampled_from([1, 3])) for draw in (voxel_grids, poses, cameras))
    check_batching(VoxelProjector(reduce=reduce), *scene)


@both_reductions
@pytest.mark.parametrize("bad", [math.nan, math.inf])
@pytest.mark.parametrize("where", ["voxels", "rotation", "translation", "scale", "K", "upstream"])
def test_a_non_finite_number_spoils_its_own_item_only(body, reduce, bad, where):
    voxels, pose, camera = torch.rand(3, 4, 4, 4).double(), random_pose(3), random_camera(3)
    upstream = torch.randn(3, 13, 18).double()
    clean = with_gradients(project_voxels, voxels, pose, camera, upstream, reduce=reduce)
    {"voxels": voxels, "K": camera.K, "upstream": upstream, **vars(pose)}[where][1].view(-1)[0] = (
        bad
    )
    found = with_gradients(project_voxels, voxels, pose, camera, upstream, reduce=reduce)
    assert_close([x[::2] for x in found], [x[::2] for x in clean])
    assert found[0][1].isnan().all() == (where != "upstream")
    assert all(gradient[1].isnan().all() for gradient in found[1:5])


@both_reductions
@both_samplings
@pytest.mark.parametrize("size", [0, 1e-300, 1e-30, 1e30, 1e300])
def test_extreme_poses_give_a_share_or_nan(body, reduce, sampling, size):
    pose = random_pose(2)
    pose.scale[0] *= size
    pose.translation[1] *= size
    scene = torch.rand(2, 4, 4, 4), pose, random_camera(), torch.ones(2, 13, 18)
    silhouettes, *_ = with_gradients(project_voxels, *scene, reduce=reduce, **sampling)
    assert not ((silhouettes < 0) | (silhouettes > 1)).any()


def test_odd_strides_half_types_and_empty_batches(body):
    voxels = torch.rand(2, 9, 12, 5).half().permute(0, 3, 1, 2)[..., ::2]
    pose, camera = random_pose(2, torch.float32), random_camera(dtype=torch.float32)
    expected = project_voxels(voxels.float().contiguous(), pose, camera)
    with torch.autocast(voxels.device.type):
        assert_close(project_voxels(voxels, pose, camera), expected)
    shared = voxels[:1].float().requires_grad_()
    nothing = project_voxels(shared, pose[:0], camera)
    assert nothing.shape == (0, 13, 18)
    assert not torch.autograd.grad(nothing.sum(), shared)[0].any()


@both_reductions
def test_threads_and_chunks_that_share_a_grid_add_up(body, reduce, monkeypatch):
    monkeypatch.setattr("geomrecon._kernels.march_portable._SAMPLES_AT_ONCE", 3000)
    scene = torch.rand(1, 16, 16, 16).double() / 9, random_pose(1), random_camera(1, (101, 135))
    options = {"upstream": torch.randn(1, 101, 135).double(), "reduce": reduce, **SCENE_VOLUME}
    assert_close(
        with_gradients(project_voxels, *scene, **options),
        with_gradients(dense_projection, *scene, **options),
    )


def test_a_second_derivative_raises():
    voxels = torch.rand(1, 4, 4, 4, requires_grad=True)
    loss = project_voxels(voxels, *facing_view(4)).square().sum()
    (gradient,) = torch.autograd.grad(loss, voxels, create_graph=True)
    with pytest.raises(RuntimeError, match="no second derivative"):
        gradient.sum().backward()


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ((4, 4, 4), {}, r"voxels must have shape \(B, D, H, W\)"),
        ((3, 4, 4, 4), {}, "voxels has 3, pose has 2"),
        ((2, 1, 1, 513), {}, "between 1 and 512, got 513"),
        ((2, 4, 4, 4), {"reduce": "sum"}, "reduce must be one of"),
        ((2, 4, 4, 4), {"num_samples": 8}, "given together"),
        ((2, 4, 4, 4), {"depth_range": (2, 1), "num_samples": 8}, "near < far"),
        ((2, 4, 4, 4), {"depth_range": (-1, 1), "num_samples": 8}, "behind a pinhole"),
        ((2, 4, 4, 4), {"depth_range": (1, 2), "num_samples": 0}, "num_samples must be between"),
        ((2, 4, 4, 4), {"density": -1}, "density must be positive"),
    ],
)
def test_bad_arguments_are_named(shape, options, message):
    with pytest.raises(ValueError, match=message):
        project_voxels(torch.zeros(shape), random_pose(2), random_camera(), **options)


@pytest.mark.parametrize(("distance", "dtype"), [(1e4, torch.float32), (1e8, torch.float64)])
def test_a_float32_lens_keeps_its_aim_far_from_the_origin(distance, dtype):
    pose = Pose(torch.randn(1, 4), torch.full((1, 3), distance, dtype=dtype))
    motion = random_motion(1, dtype)
    motion[0, :3, 3] = torch.tensor([0, 0, 2.5]) - motion[0, :3, :3] @ pose.translation[0]
    K, voxels = random_camera(dtype=torch.float32).K, torch.rand(1, 8, 8, 8)
    expected = project_voxels(voxels, pose, Camera(K.double(), (13, 18), motion.double()))
    assert expected.max() > 0.5
    assert_close(project_voxels(voxels, pose, Camera(K, (13, 18), motion)), expected)


@pytest.mark.parametrize("options", [{"density": "4"}, {"depth_range": 3.0, "num_samples": 4}])
def test_an_option_of_the_wrong_type_is_named(options):
    with pytest.raises((TypeError, ValueError), match=f"{next(iter(options))} must"):
        VoxelProjector(**options)
