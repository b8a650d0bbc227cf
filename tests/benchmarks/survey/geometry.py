import kornia
import roma
import torch
from pytorch3d import transforms as t3d
from scipy.cluster.vq import kmeans2
from scipy.spatial.transform import Rotation
from torch.nn.functional import normalize

from geomrecon import Camera, Pose, RoIFrame, RotationBins, convert_normals
from tests.benchmarks.survey.cases import Race, case, fresh, race_gradients, real_batch
from tests.shapes import random_pose


def by_roma(quaternions):
    return roma.unitquat_to_rotmat(normalize(quaternions[:, [1, 2, 3, 0]]))


def by_kornia(quaternions):
    return kornia.geometry.quaternion_to_rotation_matrix(quaternions)


MATRICES = {"RoMa": by_roma, "Kornia": by_kornia, "PyTorch3D": t3d.quaternion_to_matrix}


@case("Pose.rotation_matrix", "1,000 poses, with backward")
def _(size):
    pose = random_pose(size(1, 1000), torch.float32)

    def ours(rotation):
        return Pose(rotation, pose.translation, pose.scale).rotation_matrix()

    return race_gradients(ours, MATRICES, pose.rotation)


@case("Pose.transform_points", "16 × 5,000, with backward")
def _(size):
    pose = random_pose(size(1, 16), torch.float32)
    points = torch.rand(len(pose), size(10, 5000, 5000), 3)

    def by(matrix):
        return lambda q: (points * pose.scale[:, None]) @ matrix(q).mT + pose.translation[:, None]

    def ours(rotation):
        return Pose(rotation, pose.translation, pose.scale).transform_points(points)

    return race_gradients(ours, {name: by(each) for name, each in MATRICES.items()}, pose.rotation)


@case("Pose.transform_meshes", "8 meshes")
def _(size):
    meshes = fresh(parts := real_batch(size))
    pose = random_pose(len(parts), torch.float32)

    def theirs():
        turn = t3d.Rotate(t3d.quaternion_to_matrix(pose.rotation).mT)
        move = t3d.Scale(pose.scale).compose(turn, t3d.Translate(pose.translation))
        return meshes.update_padded(move.transform_points(meshes.verts_padded()))

    return Race(lambda: pose.transform_meshes(meshes), {"PyTorch3D": theirs})


@case("Pose.from_matrix", "1,000 matrices")
def _(size):
    matrix = random_pose(size(1, 1000), torch.float32).matrix()

    def by(convert):
        return lambda: convert(matrix[:, :3, :3] / matrix[:, :3, :3].norm(dim=1, keepdim=True))

    def check(ours, theirs):
        assert ((ours.rotation * torch.as_tensor(theirs)).sum(1).abs() > 0.999).all()

    others = {
        "PyTorch3D": by(t3d.matrix_to_quaternion),
        "RoMa": by(lambda turn: roma.rotmat_to_unitquat(turn).roll(1, 1)),
        "SciPy": by(lambda turn: Rotation.from_matrix(turn.numpy()).as_quat(scalar_first=True)),
    }
    return Race(lambda: Pose.from_matrix(matrix), others, check)


def camera_and_points(size):
    camera = Camera.from_fov(torch.full((size(1, 16),), 50.0), (480, 640))
    return camera, torch.rand(len(camera), size(10, 5000, 5000), 3) + 1


@case("Camera.project", "16 × 5,000, with backward")
def _(size):
    camera, points = camera_and_points(size)
    theirs = camera.to_pytorch3d(in_ndc=False)
    others = {
        "Kornia": lambda points: kornia.geometry.project_points(points, camera.K[:, None]),
        "PyTorch3D": lambda points: theirs.transform_points_screen(points)[..., :2],
    }
    return race_gradients(camera.project, others, points)


@case("Camera.unproject", "16 × 5,000, with backward")
def _(size):
    camera, points = camera_and_points(size)
    pixels = camera.project(points)

    def theirs(depth):
        return kornia.geometry.unproject_points(pixels, depth[..., None], camera.K[:, None])

    return race_gradients(lambda z: camera.unproject(pixels, z), {"Kornia": theirs}, points[..., 2])


@case("Camera.crop", "64 boxes")
def _(size):
    camera = Camera.from_fov(50, (480, 640))
    boxes = torch.rand(size(1, 64), 4) + torch.tensor([0, 0, 50, 50])
    return Race(lambda: camera.crop(boxes, (28, 28)))


@case("RoIFrame.meshes_to_world", "8 meshes")
def _(size):
    meshes = fresh(real_batch(size))
    boxes = torch.rand(len(meshes), 4) + torch.tensor([0, 0, 50, 50])
    camera, depths = Camera.from_fov(50, (480, 640)), torch.tensor([[2.0, 3.0]])
    return Race(lambda: RoIFrame(camera, boxes, depths).meshes_to_world(meshes))


@case("RotationBins.fit", "2,000 rotations")
def _(size):
    rotations = torch.randn(size(50, 2000), 4)
    flat = t3d.quaternion_to_matrix(rotations).flatten(1).numpy()

    def check(ours, theirs):
        """Ours leaves the rotations no farther from their centres, in the other's own measure."""
        centres = t3d.quaternion_to_matrix(ours.centres).flatten(1), torch.tensor(theirs[0])
        near = [torch.cdist(torch.tensor(flat), normalize(c) * 3**0.5).amin(1) for c in centres]
        assert near[0].mean() < 1.2 * near[1].mean()

    theirs = {"SciPy": lambda: kmeans2(flat, 24, 100, minit="++", rng=0)}
    return Race(lambda: RotationBins.fit(rotations), theirs, check)


@case("RotationBins.encode, decode", "64 rotations")
def _(size):
    bins, rotations = RotationBins(torch.randn(24, 4)), torch.randn(size(1, 64), 4)
    return Race(lambda: bins.decode(*bins.encode(rotations)))


@case("convert_normals", "480×640")
def _(size):
    normals = torch.randn(size(1, 1), 3, *size((8, 8), (480, 640), (480, 640)))
    theirs = {"PyTorch": lambda: normals * torch.tensor([1.0, -1, -1])[:, None, None]}
    return Race(lambda: convert_normals(normals, "opengl"), theirs)
