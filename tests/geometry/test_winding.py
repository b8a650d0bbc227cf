import pytest
import torch
from pytorch3d import renderer
from pytorch3d.structures import Meshes
from pytorch3d.utils import ico_sphere
from torch.testing import assert_close

from geomrecon import Camera, Pose, RoIFrame, project_voxels
from geomrecon.geometry.meshes import from_lists
from tests.shapes import as_meshes, bumpy_sphere, random_pose


def compute_signed_volumes(meshes):
    pairs = zip(meshes.verts_list(), meshes.faces_list(), strict=True)
    return torch.stack([verts[faces].det().sum() / 6 for verts, faces in pairs])


def mirror_pose(pose, signs):
    return Pose(pose.rotation, pose.translation, pose.scale * torch.tensor(signs))


@pytest.mark.parametrize(("mesh_count", "pose_count"), [(4, 4), (1, 4), (4, 1)])
def test_transform_meshes_keeps_faces_outward(mesh_count, pose_count):
    meshes = as_meshes(*[bumpy_sphere(level) for level in (0, 1, 2, 1)][:mesh_count])
    signs = [[-1, 1, 1], [1, 1, 1], [-1, 1, -1], [-1, -1, -1]]
    pose, faces = mirror_pose(random_pose(4), signs)[:pose_count], torch.cat(meshes.faces_list())
    posed = pose.transform_meshes(meshes)
    expected = compute_signed_volumes(meshes) * pose.scale.prod(1).abs()
    assert_close(compute_signed_volumes(posed), expected)
    assert torch.equal(torch.cat(meshes.faces_list()), faces)


def test_transform_normals_matches_mirrored_faces():
    mesh, pose = ico_sphere(1), mirror_pose(random_pose(1, torch.float32), [1, -1, 1])
    expected = pose.transform_meshes(mesh).faces_normals_packed()
    assert_close(pose.transform_normals(mesh.faces_normals_packed()[None])[0], expected)


def build_textures(kind, meshes):
    counts = meshes.num_faces_per_mesh().tolist()
    if kind == "vertex":
        return renderer.TexturesVertex([torch.rand_like(verts) for verts in meshes.verts_list()])
    if kind == "atlas":
        return renderer.TexturesAtlas([torch.rand(count, 4, 4, 3) for count in counts])
    shapes = {
        "uv": [(8, 8), (8, 8)],
        "ragged uv": [(8, 8), (5, 6)],
        "multiple maps": [(2, 8, 8)] * 2,
    }
    return renderer.TexturesUV(
        [torch.rand(*shape, 3) for shape in shapes[kind]],
        [torch.arange(3 * count).view(-1, 3) for count in counts],
        [torch.rand(3 * count, 2) for count in counts],
        maps_ids=[torch.arange(count) % 2 for count in counts] if kind == "multiple maps" else None,
        align_corners=False,
    )


@pytest.mark.parametrize("kind", ["vertex", "atlas", "uv", "ragged uv", "multiple maps"])
def test_transform_meshes_preserves_textures_under_mirroring(kind):
    meshes = as_meshes(*(bumpy_sphere(level, dtype=torch.float32) for level in (1, 0)))
    meshes.textures = build_textures(kind, meshes)
    pose = mirror_pose(random_pose(2, torch.float32), [[-1, 1, 1], [1, 1, 1]])
    verts = [pose[i].transform_points(v[None])[0] for i, v in enumerate(meshes.verts_list())]
    inside_out = Meshes(verts, meshes.faces_list(), meshes.textures)
    rasterizer = renderer.MeshRasterizer(
        renderer.FoVPerspectiveCameras(znear=0.1), renderer.RasterizationSettings(image_size=24)
    )
    actual, expected = (
        batch.sample_textures(rasterizer(batch))
        for batch in (pose.transform_meshes(meshes), inside_out)
    )
    assert_close(actual, expected, atol=1e-3, rtol=0)


def test_transform_meshes_mirrors_batch_with_empty_item():
    verts, faces = bumpy_sphere(0)
    meshes = Meshes([verts[:0], verts], [torch.tensor([]), faces])
    posed = mirror_pose(random_pose(2), [-1, 1, 1]).transform_meshes(meshes)
    assert posed.num_faces_per_mesh().tolist() == [0, 20]
    assert compute_signed_volumes(posed)[1] > 0


def test_transform_meshes_reads_no_device_values():
    verts, faces = (part.to("meta") for part in bumpy_sphere(0))
    meshes = from_lists([verts, verts], [faces, faces[:7]])
    posed = random_pose(2).to("meta").transform_meshes(meshes)
    assert [part.shape for part in posed.faces_list()] == [(20, 3), (7, 3)]


def test_project_voxels_under_mirroring_matches_flipped_grid():
    voxels, pose, camera = torch.rand(1, 4, 5, 6), random_pose(1), Camera.from_fov(40, (16, 16))
    expected = project_voxels(voxels.flip(3), pose, camera)
    assert_close(project_voxels(voxels, mirror_pose(pose, [-1, 1, 1]), camera), expected)


def test_roi_frame_keeps_faces_outward_under_negative_focal_length():
    camera = Camera.from_fov(60, (40, 40)).crop(
        torch.tensor([[0, 0, 40, 40], [0, 40, 40, 0]]), (40, 40)
    )
    frame = RoIFrame(camera, torch.tensor([[5, 5, 35, 35]]), torch.tensor([[2.0, 4]]))
    in_world = frame.meshes_to_world(ico_sphere(1))
    assert (compute_signed_volumes(in_world) > 0).all()
    assert (compute_signed_volumes(frame.meshes_to_roi(in_world)) > 0).all()
    assert_close(*frame.depth_extent())
