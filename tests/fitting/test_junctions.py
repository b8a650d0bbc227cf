import pytest
import torch

from geomrecon import Camera, io, rasterize, refine_meshes
from geomrecon.cli import main
from geomrecon.fitting.junctions import find_t_junctions
from tests.shapes import as_meshes, bumpy_sphere

HEIGHTS = [-1.0, -0.93, -0.5, -0.49, 0.1, 0.8, 1.0]


def build_t_seam():
    """A quad beside a strip of quads. Vertices 5 to 9 of the strip lie inside the edge (1, 2)."""
    verts = [[-1, -1, 0], [0, -1, 0], [0, 1, 0], [-1, 1, 0]]
    verts += [[x, y, 0] for x in (0, 1) for y in HEIGHTS]
    faces = [[0, 1, 2], [0, 2, 3]]
    for index in range(4, 10):
        faces += [[index, index + 7, index + 8], [index, index + 8, index + 1]]
    return torch.tensor(verts, dtype=torch.float64), torch.tensor(faces)


def test_find_t_junctions_finds_every_vertex_on_edge(body):
    verts, faces = build_t_seam()
    faces = torch.where(faces == 4, 1, torch.where(faces == 10, 2, faces))
    junctions = find_t_junctions(verts, faces)
    assert junctions.vertices.tolist() == [[vertex, 1, 2] for vertex in range(5, 10)]
    assert (verts[junctions.vertices] * junctions.weights).sum(1).abs().max() < 1e-12
    verts[5:10, 2] = 1e-3
    assert not len(find_t_junctions(verts, faces).vertices)
    assert not len(find_t_junctions(*bumpy_sphere(1)).vertices)


@pytest.mark.parametrize("method", ["snap", "refine_meshes"])
def test_fitting_keeps_t_junctions_on_edge(tmp_path, monkeypatch, method):
    monkeypatch.chdir(tmp_path)
    mesh, camera = as_meshes(build_t_seam()), Camera.from_fov(40, (64, 64)).look_at((0, 0, 4))
    sphere_verts, sphere_faces = bumpy_sphere(4, 0)
    normal_map = rasterize(as_meshes((1.5 * sphere_verts, sphere_faces)), camera).normals
    if method == "snap":
        io.save_mesh("input.ply", mesh)
        io.save_normal_map("normals.npy", normal_map)
        io.save_camera("camera.json", camera)
        assert main(["snap", "input.ply", "normals.npy", "camera.json", "-o", "output.ply"]) == 0
        verts = io.load_mesh("output.ply", dtype=torch.float64).verts_packed()
    else:
        verts = refine_meshes(mesh, normal_map, camera, subdivide=False).verts_packed()
    assert (verts - mesh.verts_packed()).abs().max() > 0.05
    expected = verts[1].lerp(verts[2], (verts.new_tensor(HEIGHTS)[:, None] + 1) / 2)
    assert (verts[4:11] - expected).abs().max() < 1e-3
