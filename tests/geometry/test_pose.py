import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pytorch3d.renderer import TexturesVertex
from pytorch3d.structures import Meshes
from scipy.spatial.transform import Rotation
from torch.autograd import gradcheck
from torch.testing import assert_close

from geomrecon import Pose, testing
from tests.shapes import as_meshes, bumpy_sphere, random_pose


def mirrored(pose, signs):
    return Pose(pose.rotation, pose.translation, pose.scale * torch.tensor(signs))


any_poses = st.builds(mirrored, testing.poses(), st.tuples(*[st.sampled_from([1, -1])] * 3))


@given(any_poses, testing.point_sets())
def test_points_scale_then_turn_then_move(pose, points):
    turn = Rotation.from_quat(pose.rotation[0], scalar_first=True)
    turned = turn.apply((points[0] * pose.scale).numpy())
    moved = pose.transform_points(points)
    assert_close(moved[0], torch.tensor(turned) + pose.translation)
    assert_close(pose.inverse_transform_points(moved), points)
    assert_close(pose.inverse_matrix(), pose.matrix().inverse())


@given(any_poses)
def test_a_matrix_survives_half_turns_and_mirrors(pose):
    matrix = pose.matrix()
    assert_close(Pose.from_matrix(matrix).matrix(), matrix)


def test_a_matrix_that_is_no_pose_is_refused():
    sheared, flat = torch.eye(4).repeat(2, 1, 1, 1)
    sheared[0, 0, 1], flat[0, 2, 2] = 0.5, 0
    for matrix, cause in ((sheared, "shears"), (flat, "flattens")):
        with pytest.raises(ValueError, match=cause):
            Pose.from_matrix(matrix)
    with pytest.raises(ValueError, match="transpose"):
        Pose.from_matrix(random_pose(1).matrix().mT)
    with pytest.raises(ValueError, match="flattens"):  # Its square overflows.
        Pose.from_matrix(torch.tensor([1, 1e20, 1, 1]).diag()[None])


def test_normals_follow_the_surface_under_unequal_scale():
    pose, corners = random_pose(2), torch.randn(2, 3, 3).double()

    def normal(points):
        cross = torch.linalg.cross(points[:, 1] - points[:, 0], points[:, 2] - points[:, 0])
        return torch.nn.functional.normalize(cross)[:, None]

    assert_close(pose.transform_normals(normal(corners)), normal(pose.transform_points(corners)))
    assert not pose.transform_normals(torch.zeros(1, 1, 3)).any()


def test_ragged_meshes_move_like_their_points_and_keep_textures():
    parts = [bumpy_sphere(0), bumpy_sphere(1)]
    meshes, pose = as_meshes(*parts), random_pose(2)
    meshes = Meshes(
        meshes.verts_list(), meshes.faces_list(), TexturesVertex([v.float() for v, _ in parts])
    )
    moved = pose.transform_meshes(meshes)
    for item, (verts, _) in enumerate(parts):
        assert_close(moved.verts_list()[item], pose[item].transform_points(verts[None])[0])
    assert_close(moved.textures.verts_features_packed(), meshes.verts_packed().float())
    copies = pose.transform_meshes(meshes[0])
    assert_close(copies.verts_padded(), pose.transform_points(parts[0][0][None]))
    assert len(copies.textures.verts_features_list()) == 2


def test_gradients():
    pose = random_pose(2)
    leaves = [x.requires_grad_() for x in (pose.rotation, pose.translation, pose.scale)]
    points = torch.randn(1, 3, 3).double().requires_grad_()
    for method in (Pose.transform_points, Pose.inverse_transform_points, Pose.transform_normals):
        assert gradcheck(lambda x, *parts, f=method: f(Pose(*parts), x), [points, *leaves])
    assert gradcheck(lambda *parts: Pose.from_matrix(Pose(*parts).matrix()).matrix(), leaves)


def test_indexing_joining_and_casting():
    pose = random_pose(4)
    assert_close(Pose.cat(list(pose)).matrix(), pose.matrix())
    assert_close(pose[-1].matrix(), pose.matrix()[3:])
    assert_close(pose[torch.tensor([True, False, True, False])].matrix(), pose[::2].matrix())
    assert pose.to(torch.float32).scale.dtype == torch.float32
    assert pose[:0].transform_points(torch.zeros(1, 5, 3)).shape == (0, 5, 3)
    assert len(pose[:0].transform_meshes(as_meshes(bumpy_sphere(0)))) == 0
    assert len(Pose.cat([])) == 0


def test_autocast_and_half_types_compute_in_float32():
    pose, points = random_pose(2, torch.float32), torch.randn(2, 5, 3).bfloat16()
    with torch.autocast("cpu"):
        found = pose.transform_points(points)
    assert_close(found, pose.transform_points(points.float()))


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((torch.ones(4), torch.ones(1, 3)), ValueError, r"rotation .* \(B, 4\), got \(4,\)"),
        ((torch.ones(2, 4), torch.ones(3, 3)), ValueError, "rotation has 2, translation has 3"),
        ((torch.ones(1, 4), torch.ones(1, 3).long()), TypeError, "translation .* torch.int64"),
        (([[1, 0, 0, 0]], torch.ones(1, 3)), TypeError, "rotation must be a Tensor, got list"),
        ((torch.ones(1, 4), torch.ones(1, 3, device="meta")), ValueError, "translation is on meta"),
    ],
)
def test_bad_arguments_are_named(arguments, error, message):
    with pytest.raises(error, match=message):
        Pose(*arguments)


def test_pose_does_not_round_float64_translation_for_float32_points():
    points = torch.tensor([[[500_000.25, 4_649_776.5, 100]]])
    origin = torch.tensor([[500_000.3, 4_649_776.2, 100]], dtype=torch.float64)
    expected, identity = torch.tensor([[[-0.05, 0.3, 0]]]), torch.eye(1, 4)
    assert_close(Pose(identity, origin).inverse_transform_points(points), expected)
    assert_close(Pose(identity, -origin).transform_points(points), expected)
    mesh = Meshes(points, torch.zeros(1, 1, 3, dtype=torch.int64))
    assert_close(Pose(identity, -origin).transform_meshes(mesh).verts_padded(), expected)


def test_pose_normalizes_quaternions_and_isolates_zero():
    rotation = torch.tensor([[1.0, 0, 0, 1]]) * torch.tensor([[1e-12], [1e12], [0]])
    moved = Pose(rotation, torch.zeros(1, 3)).transform_points(torch.eye(1, 3)[None])
    assert_close(moved[:2], torch.tensor([0.0, 1, 0]).expand(2, 1, 3))
    assert moved[2].isnan().all()
