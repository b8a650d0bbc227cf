import pytest
import torch
from pytorch3d.utils import ico_sphere
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map

from geomrecon import Camera, Pose, pool_face_normals, project_voxels, rasterize, soft_silhouette
from tests.shapes import random_camera, random_motion, random_pose

SIZE = (48, 64)
K = torch.tensor([[[60.0, 0, 32], [0, 70, 24], [0, 0, 1]]])
EXTRINSICS = Camera(K, SIZE).look_at((1, 2, 4)).world_to_camera


def replace_entry(matrices, row, column, value):
    changed = matrices.clone()
    changed[:, row, column] = value
    return changed


def scale_rows(matrices, *factors):
    return matrices * torch.tensor(factors)[:, None]


@pytest.mark.parametrize("requires_grad", [False, True])
@pytest.mark.parametrize("construct", [Camera, Camera.from_opencv])
@pytest.mark.parametrize(
    ("invalid", "message"),
    [
        (K.mT, r"last row of K\[1\] must be \(0, 0, 1\), got \(32, 24, 1\).* transposed"),
        (K / 2, "not normalised; divide it by 0.5"),
        (-K, "divide it by -1"),
        (K * 0, "singular"),
        (replace_entry(K, 2, 0, 0.1), "projective"),
        (replace_entry(K, 1, 1, 0), "focal length of zero"),
        (scale_rows(K, 1 / 64, 1 / 48, 1), "must be in pixels"),
        (torch.tensor([[[2.4, 0, -0.1], [0, 2.4, 0], [0, 0, 1]]]), "must be in pixels"),
    ],
)
def test_camera_rejects_invalid_intrinsics(construct, invalid, message, requires_grad):
    with pytest.raises(ValueError, match=message):
        construct(torch.cat([K, invalid]).requires_grad_(requires_grad), SIZE)


@pytest.mark.parametrize(
    ("invalid", "message"),
    [
        (EXTRINSICS.mT, "transposed"),
        (EXTRINSICS.mT.clone().requires_grad_(), "transposed"),
        (EXTRINSICS * 2, "not normalised"),
        (replace_entry(EXTRINSICS, 3, 2, -1), "projective"),
        (scale_rows(EXTRINSICS, 1000, 1000, 1000, 1), r"scales the axes by \(1000, 1000, 1000\)"),
        (scale_rows(EXTRINSICS, 1.02, 1.02, 1.02, 1), "scales"),
        (replace_entry(torch.eye(4)[None], 0, 1, 0.05), "shears"),
        (scale_rows(EXTRINSICS, 1, 1, -1, 1), "mirrors"),
        (scale_rows(EXTRINSICS, 1, 1, -1, 1).requires_grad_(), "mirrors"),
    ],
)
def test_camera_rejects_invalid_extrinsics(invalid, message):
    with pytest.raises(ValueError, match=f"world_to_camera .*{message}"):
        Camera(K, SIZE, invalid)


@pytest.mark.parametrize(
    "quantize",
    [torch.Tensor.half, torch.Tensor.bfloat16, lambda matrices: matrices.round(decimals=2)],
)
def test_camera_accepts_rounded_matrices(quantize):
    extrinsics = random_motion(2000, torch.float32)
    camera = Camera(quantize(K), SIZE, quantize(extrinsics))
    assert_close(camera.world_to_camera, extrinsics, atol=0.02, rtol=0)


@pytest.mark.parametrize(
    ("diagonal", "orthographic", "expected"),
    [
        ((1.0, 1, 1), False, [2, 3]),
        ((50.0, 50, 1), False, [100, 150]),
        ((2.0, 2, 1), True, [8, 12]),
    ],
)
def test_camera_accepts_principal_point_at_origin(diagonal, orthographic, expected):
    camera = Camera(torch.tensor(diagonal).diag()[None], SIZE, orthographic=orthographic)
    assert camera.project(torch.tensor([[[4.0, 6, 2]]])).flatten().tolist() == expected


def test_camera_with_negative_focal_length_flips_every_image():
    camera = Camera(K, SIZE, EXTRINSICS).to(torch.float64)
    flipped = Camera(replace_entry(camera.K, 0, 0, -60), SIZE, EXTRINSICS)
    pose, voxels = random_pose(1, distance=0), torch.rand(1, 4, 4, 4)
    meshes = pose.transform_meshes(ico_sphere(1))
    for render in (
        lambda view: rasterize(meshes, view).normals,
        lambda view: soft_silhouette(meshes, view),
        lambda view: project_voxels(voxels, pose, view),
    ):
        assert render(camera).any()
        assert_close(render(flipped), render(camera).flip(-1))
    normal_map = rasterize(meshes, camera).normals
    expected = pool_face_normals(meshes, normal_map, camera)
    assert_close(pool_face_normals(meshes, normal_map.flip(-1), flipped), expected)


@pytest.mark.parametrize("value", [torch.nan, torch.inf])
@pytest.mark.parametrize("argument", ["K", "world_to_camera"])
def test_camera_isolates_non_finite_item(argument, value):
    matrices = {"K": K.repeat(2, 1, 1), "world_to_camera": EXTRINSICS.repeat(2, 1, 1)}
    matrices[argument][1, 0, 0] = value
    pixels = Camera(image_size=SIZE, **matrices).project(torch.rand(1, 1, 3))
    assert pixels.isfinite().flatten(1).all(1).tolist() == [True, False]


@pytest.mark.parametrize("rebuild", [False, True])
def test_camera_matrices_can_be_optimized(rebuild):
    points = torch.rand(1, 30, 3) - 0.5
    expected = Camera(K, SIZE).look_at((2, 1, 3)).project(points)
    parameters = [torch.nn.Parameter(matrices.clone()) for matrices in (K, EXTRINSICS)]
    optimizer = torch.optim.AdamW(parameters, 0.03)
    camera = Camera(parameters[0], SIZE, parameters[1])
    for _ in range(150):
        camera = Camera(parameters[0], SIZE, parameters[1]) if rebuild else camera
        projected = torch.nn.functional.pad(points, (0, 1), value=1) @ camera.matrix().mT
        loss = (projected[..., :2] / projected[..., 2:3] / projected[..., 3:] - expected).square()
        optimizer.zero_grad()
        loss.mean().backward()
        optimizer.step()
    assert (camera.project(points) - expected).abs().max() < 0.5
    assert not camera.world_to_camera[0, 3, :3].any()
    with pytest.raises(ValueError, match="must be rigid"):
        camera.to_opencv()


def project_points(K, extrinsics, points):
    return Camera(K, SIZE, extrinsics).project(points)


class ProjectPoints(torch.nn.Module):
    def forward(self, K, extrinsics, points):
        return project_points(K, extrinsics, points)


@pytest.mark.parametrize("transform", ["compile", "export", "vmap"])
def test_camera_checks_values_under_transforms(transform):
    inputs = K, EXTRINSICS, torch.rand(1, 5, 3)
    if transform == "compile":
        function = torch.compile(project_points, fullgraph=True, backend="aot_eager")
    elif transform == "export":
        function = torch.export.export(ProjectPoints(), inputs).run_decompositions().module()
    else:

        def function(K, extrinsics, points):
            mapped = torch.vmap(project_points, (3, None, None))
            return mapped(torch.stack([K, K], 3), extrinsics, points)[1]

    assert_close(function(*inputs), project_points(*inputs))
    with pytest.raises(ValueError, match="not normalised"):
        function(K / 4, *inputs[1:])


@pytest.mark.parametrize(("device", "batch"), [("meta", 2), ("cpu", 0)])
def test_camera_accepts_tensors_without_values(device, batch):
    with torch.device(device):
        camera = Camera(torch.empty(batch, 3, 3), SIZE, torch.empty(batch, 4, 4))
        assert camera.project(torch.empty(1, 5, 3)).shape == (batch, 5, 2)
        assert Camera.from_fov(60, SIZE).look_at((0, 0, 4)).device.type == device


class ForbidHostReads(TorchDispatchMode):
    """Fails on each op that reads the values of a meta tensor, which stands in for a GPU's."""

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if "::check_" in function.name() or "_local_scalar_dense" in function.name():
            assert not args[0].is_meta, f"{function} would synchronise"
        return function(*args, **kwargs or {})


def test_derived_cameras_do_not_synchronize():
    camera, pose = random_camera(2, placed=True).to("meta"), random_pose(2).to("meta")
    with ForbidHostReads():
        derived = Camera.cat([camera[0], camera[1:]]).detach().to(torch.float32)
        derived = derived.crop(torch.empty(2, 4, device="meta"), (8, 8)).resize((4, 6))
        derived = tree_map(torch.clone, derived.look_at((1, 2, 3)))
        silhouettes = project_voxels(torch.empty(2, 4, 4, 4, device="meta"), pose, derived)
        assert silhouettes.shape == (2, 4, 6)
        assert len(Pose.cat(list(pose))) == 2
        with pytest.raises(AssertionError, match="would synchronise"):
            Camera(camera.K, SIZE)


@pytest.mark.parametrize("batch_size", [3, 100])  # Small and large batches take different paths.
@pytest.mark.parametrize(
    ("invalid_K", "invalid_extrinsics", "message"),
    [
        (K.mT, EXTRINSICS, r"K\[2\].*transposed"),
        (K * 2, EXTRINSICS, r"K\[2\].*not normalised"),
        (scale_rows(K, 1 / 64, 1 / 48, 1), EXTRINSICS, r"K\[2\] must be in pixels"),
        (K, scale_rows(EXTRINSICS, 2, 2, 2, 1), r"world_to_camera\[2\].*scales"),
        (K, scale_rows(EXTRINSICS, -1, 1, 1, 1), r"world_to_camera\[2\].*mirrors"),
    ],
)
def test_camera_names_first_invalid_item(batch_size, invalid_K, invalid_extrinsics, message):
    intrinsics, extrinsics = K.repeat(batch_size, 1, 1), EXTRINSICS.repeat(batch_size, 1, 1)
    intrinsics[0], extrinsics[1] = torch.inf, torch.inf
    intrinsics[2:], extrinsics[2:] = invalid_K, invalid_extrinsics
    with pytest.raises(ValueError, match=message):
        Camera(intrinsics, SIZE, extrinsics)
