from types import SimpleNamespace

import numpy as np
import pytest
import torch
import trimesh
from numpy.testing import assert_allclose
from pytorch3d.io import load_objs_as_meshes
from pytorch3d.renderer import TexturesAtlas, TexturesUV, TexturesVertex
from pytorch3d.structures import Meshes
from pytorch3d.utils import ico_sphere

from geomrecon import io

BALL = ico_sphere(0)
VERTS, FACES = BALL.verts_packed(), BALL.faces_packed()
COLORS = (VERTS + 1) / 2


def build_ball(textures):
    return Meshes([VERTS], [FACES], textures)


def draw_levels(*shape):
    return torch.randint(256, shape, generator=torch.Generator().manual_seed(0)) / 255


def sample_faces(textures, weights):
    """Return PyTorch3D's (F, N, C) colors at (N, 3) barycentric weights in every face."""
    faces = torch.arange(len(FACES))[None, :, None, None].expand(1, -1, len(weights), 1)
    weights = weights[None, None, :, None].expand(1, len(FACES), -1, 1, 3)
    fragments = SimpleNamespace(pix_to_face=faces.contiguous(), bary_coords=weights.contiguous())
    return textures.sample_textures(fragments)[0, :, :, 0]


@pytest.mark.parametrize("suffix", [".ply", ".obj", ".glb", ".gltf"])
@pytest.mark.parametrize(
    "colors", [COLORS, (COLORS * 255).round(), COLORS * 255], ids=["fractions", "levels", "scaled"]
)
def test_save_mesh_writes_vertex_colors(tmp_path, suffix, colors):
    io.save_mesh(tmp_path / f"ball{suffix}", build_ball(TexturesVertex([colors])))
    actual = trimesh.load_mesh(tmp_path / f"ball{suffix}", process=False)
    assert_allclose(actual.visual.vertex_colors[:, :3], (actual.vertices + 1) * 127.5, atol=1)


def test_save_mesh_keeps_features_that_are_not_colors(tmp_path):
    io.save_mesh(tmp_path / "ball.glb", build_ball(TexturesVertex([VERTS])))
    actual = trimesh.load_mesh(tmp_path / "ball.glb", process=False)
    assert_allclose(actual.vertex_attributes["_FEATURES"], VERTS)


@pytest.mark.parametrize("suffix", [".obj", ".glb"])
def test_save_mesh_writes_uv_map(tmp_path, suffix):
    image, uvs = draw_levels(4, 6, 3), draw_levels(60, 2)
    textures = TexturesUV([image], [torch.arange(60).view(20, 3)], [uvs])
    io.save_mesh(tmp_path / f"ball{suffix}", build_ball(textures))
    actual = trimesh.load_mesh(tmp_path / f"ball{suffix}", process=False)
    assert_allclose(actual.triangles, VERTS[FACES], atol=1e-7)
    assert_allclose(actual.visual.uv[actual.faces].reshape(-1, 2), uvs, atol=1e-6)
    material = actual.visual.material
    pixels = getattr(material, "image", None) or material.baseColorTexture
    assert_allclose(pixels, image * 255, atol=1e-4)


def test_save_mesh_writes_material_per_map(tmp_path):
    maps = torch.eye(3)[:2, None, None].expand(2, 2, 2, 3)
    map_ids = (torch.arange(20) < 5).long()
    textures = TexturesUV([maps], [FACES], [COLORS[:, :2]], maps_ids=[map_ids])
    io.save_mesh(tmp_path / "ball.glb", build_ball(textures))
    parts = trimesh.load_scene(tmp_path / "ball.glb").geometry.values()
    colors = {len(x.faces): x.visual.material.baseColorTexture.getpixel((0, 0)) for x in parts}
    assert colors == {15: (255, 0, 0), 5: (0, 255, 0)}


@pytest.mark.parametrize("resolution", [1, 3])
def test_save_mesh_draws_atlas_as_pytorch3d_samples_it(tmp_path, resolution):
    atlas = TexturesAtlas([draw_levels(20, resolution, resolution, 3)])
    io.save_mesh(tmp_path / "ball.obj", build_ball(atlas))
    saved = load_objs_as_meshes([tmp_path / "ball.obj"]).textures
    saved.align_corners, saved.sampling_mode = False, "nearest"
    cells = torch.cartesian_prod(*[torch.arange(resolution)] * 2)
    points = torch.cat([cells + 0.3, cells + 0.7]) / resolution
    points = points[points.sum(1) < 1]
    assert len(points) == resolution**2
    weights = torch.cat([points, 1 - points.sum(1, keepdim=True)], 1)
    assert_allclose(sample_faces(saved, weights), sample_faces(atlas, weights), atol=1e-6)


def test_save_scene_writes_textures_of_each_mesh(tmp_path):
    meshes = Meshes([VERTS] * 2, [FACES] * 2, TexturesVertex([COLORS, 1 - COLORS]))
    io.save_scene(tmp_path / "scene.gltf", meshes, ["first", "second"])
    second = trimesh.load_scene(tmp_path / "scene.gltf", process=False).geometry["second"]
    assert_allclose(second.visual.vertex_colors[:, :3], (1 - COLORS) * 255, atol=1)


def test_save_mesh_warns_of_map_that_is_not_an_image(tmp_path):
    textures = TexturesUV([draw_levels(2, 2, 8)], [FACES], [COLORS[:, :2]])
    with pytest.warns(UserWarning, match="not saved"):
        io.save_mesh(tmp_path / "ball.glb", build_ball(textures))
    assert_allclose(io.load_mesh(tmp_path / "ball.glb").verts_packed(), VERTS)


def test_save_mesh_rejects_non_finite_colors(tmp_path):
    with pytest.raises(ValueError, match="not finite"):
        io.save_mesh(tmp_path / "ball.glb", build_ball(TexturesVertex([COLORS * np.nan])))
    assert not list(tmp_path.iterdir())


def test_save_mesh_accepts_obj_face_without_texture_coordinates(tmp_path):
    path, uvs = tmp_path / "ball.obj", draw_levels(12, 2)
    io.save_mesh(path, build_ball(TexturesUV([draw_levels(4, 4, 3)], [FACES], [uvs])))
    path.write_text(path.read_text() + "f 1 2 3\n")
    expected = load_objs_as_meshes([path])
    io.save_mesh(tmp_path / "copy.obj", expected)
    actual = load_objs_as_meshes([tmp_path / "copy.obj"])
    assert_allclose(*(x.textures.faces_verts_textures_packed() for x in (actual, expected)))
