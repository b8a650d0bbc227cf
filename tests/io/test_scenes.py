import pytest
import torch
import trimesh
from pytorch3d.structures import Meshes

from geomrecon import io


def test_save_scene_keeps_names_as_text_and_skips_empty_meshes(tmp_path):
    verts, faces = torch.eye(3), torch.tensor([[0, 1, 2]])
    meshes = Meshes([verts, verts[:0], verts + 2], [faces, faces[:0], faces])
    names = ['caf\u00e9 "1"', "nothing", "<b>"]
    io.save_scene(tmp_path / "scene.glb", meshes, names, [(255, 0, 0)] * 3)
    scene = trimesh.load(tmp_path / "scene.glb")
    assert {name: mesh.vertices.max() for name, mesh in scene.geometry.items()} == {
        names[0]: 1,
        names[2]: 3,
    }
    with pytest.raises(ValueError, match="one item per mesh"):
        io.save_scene(tmp_path / "scene.glb", meshes, names[:2])
    assert len(io.load_mesh(tmp_path / "scene.glb").faces_packed()) == 2
