import numpy as np
import pytest
import torch
import trimesh
from numpy.testing import assert_allclose
from PIL import Image
from pytorch3d.ops import SubdivideMeshes
from pytorch3d.structures import Meshes
from pytorch3d.utils import ico_sphere

from geomrecon import io
from geomrecon.io.deformation import deform_surface
from geomrecon.io.surfaces import Attribute, Surface

BALL = ico_sphere(1)
VERTS, FACES = BALL.verts_packed(), BALL.faces_packed()


@pytest.mark.parametrize("suffix", io.MESH_SUFFIXES)
def test_load_asset_has_geometry_of_load_mesh(tmp_path, suffix):
    io.save_mesh(path := tmp_path / f"ball{suffix}", BALL)
    asset = io.load_asset(path, dtype=torch.float64)
    asset.mesh.verts_list()[0].zero_()
    expected = io.load_mesh(path, dtype=torch.float64)
    torch.testing.assert_close(asset.mesh.verts_packed(), expected.verts_packed(), rtol=0, atol=0)
    assert torch.equal(asset.mesh.faces_packed(), expected.faces_packed())
    assert io.find_discarded_data(path, asset) == []


@pytest.mark.parametrize(
    ("mesh", "cause"),
    [
        (BALL.extend(2), "one mesh, got 2"),
        (Meshes([VERTS], [FACES.flip(0)]), "neither the original"),
        (Meshes([VERTS], [FACES.repeat(4, 1)]), "neither the original"),
        (Meshes([VERTS.repeat(2, 1)], [FACES]), "84 vertices, expected 42"),
        (BALL.scale_verts(float("nan")), "not finite"),
    ],
)
def test_with_mesh_rejects_unrelated_mesh(tmp_path, mesh, cause):
    io.save_mesh(tmp_path / "ball.glb", BALL)
    with pytest.raises(ValueError, match=cause):
        io.load_asset(tmp_path / "ball.glb").with_mesh(mesh)


def test_load_asset_warns_of_missing_side_file(tmp_path):
    (path := tmp_path / "mesh.obj").write_text("mtllib a.mtl\nv 0 0 0\nv 1 0 0\nv 0 1 0\nf 1 2 3\n")
    with pytest.warns(UserWarning, match=r"mesh\.obj.*a\.mtl"):
        asset = io.load_asset(path)
    assert io.find_discarded_data(path, asset) == []
    for other_path in (path.with_suffix(".ply"), tmp_path / "other" / path.name):
        assert "a.mtl" in io.find_discarded_data(other_path, asset)[0]


def test_deform_surface_subdivides_every_domain():
    verts, faces = VERTS.numpy(), FACES.numpy()
    face_ids = np.arange(len(faces))
    corner_values = (verts[faces] + face_ids[:, None, None]).reshape(-1, 3)
    attributes = {
        "per_vertex": Attribute(verts),
        "per_corner": Attribute(corner_values, "corner", np.arange(faces.size).reshape(-1, 3)),
        "per_face": Attribute(face_ids[:, None], "face"),
    }
    fine = SubdivideMeshes()(SubdivideMeshes()(BALL))
    fine_verts, fine_faces = fine.verts_packed().numpy(), fine.faces_packed().numpy()
    surface = Surface(verts, faces, attributes, face_parts=face_ids)
    result = deform_surface(surface, 2 * fine_verts, fine_faces)
    centroids = fine_verts[fine_faces].mean(1)
    parents = (
        centroids
        @ BALL.faces_normals_packed().numpy().T
        / np.einsum("fi,fi->f", verts[faces[:, 0]], BALL.faces_normals_packed().numpy())
    ).argmax(1)
    assert_allclose(result.attributes["per_vertex"].values, fine_verts, atol=1e-6)
    values, _, indices = result.attributes["per_corner"]
    assert_allclose(values[indices], fine_verts[fine_faces] + parents[:, None, None], atol=1e-5)
    assert_allclose(result.attributes["per_face"].values[:, 0], parents)
    assert_allclose(result.face_parts, parents)


@pytest.mark.parametrize(
    "suffixes", [(".obj", ".glb"), (".glb", ".obj"), (".glb", ".ply", ".gltf")]
)
def test_save_asset_keeps_texture_across_formats(tmp_path, suffixes):
    pixels = np.random.default_rng(0).integers(0, 256, (8, 8, 3), np.uint8)
    expected = trimesh.creation.icosphere(1)
    uvs = (expected.vertices[:, :2] + 1.1) / 2.3
    expected.visual = trimesh.visual.TextureVisuals(uvs, image=Image.fromarray(pixels))
    expected.export(path := tmp_path / f"input{suffixes[0]}")
    for suffix in suffixes[1:]:
        asset = io.load_asset(path)
        (tmp_path / suffix).mkdir()
        path = tmp_path / suffix / f"output{suffix}"
        io.save_asset(path, asset.with_mesh(SubdivideMeshes()(asset.mesh)))
    actual = trimesh.load_mesh(path, process=False)
    assert len(actual.faces) == 20 * 4 ** len(suffixes)
    assert_allclose(actual.visual.uv, (actual.vertices[:, :2] + 1.1) / 2.3, atol=1e-6)
    material = actual.visual.material
    assert_allclose(getattr(material, "image", None) or material.baseColorTexture, pixels)
