"""The appearance of OBJ files: texture coordinates, normals, names and MTL libraries."""

import re
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
import trimesh
from PIL import Image
from pytorch3d.io import load_obj
from pytorch3d.ops import SubdivideMeshes

from geomrecon.io import Asset, find_discarded_data, load_asset, load_mesh, save_asset
from geomrecon.io.surfaces import Material, Surface, Texture
from tests import furniture

VERTS = "v 0 0 0\nv 1 0 0\nv 1 1 0\nv 0 1 0\n"
TRIANGLES = "usemtl a\nf 1 2 3\nusemtl b\nf 1 3 4\n"


@pytest.fixture(autouse=True)
def directories(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("input/Sub Directory", "output"):
        Path(name).mkdir(parents=True)


def convert(text, output="output/mesh.obj", subdivide=False):
    Path("input/mesh.obj").write_bytes(text.encode("latin-1"))
    asset = load_asset("input/mesh.obj")
    if subdivide:
        asset = asset.with_mesh(SubdivideMeshes()(asset.mesh))
    save_asset(output, asset)
    return find_discarded_data(output, asset)


def read_arguments(keyword, path="output/mesh.obj"):
    return re.findall(rf"^{keyword} (.*)", Path(path).read_text("latin-1"), re.MULTILINE)


def read_directory(name):
    return {path: path.read_bytes() for path in Path(name).rglob("*") if path.is_file()}


def test_save_asset_keeps_obj_uv_seam_through_subdivision():
    """The first triangle has uv = xy, and the second has uv = xy + 2."""
    uvs = "vt 0 0\nvt 1 0\nvt 1 1\nf 1/1 2/2 3/3\nvt 2 2\nvt 3 3\nvt 2 3\nf 1/-3 3/-2 4/-1\n"
    assert convert(VERTS + uvs, subdivide=True) == []
    verts, faces, aux = load_obj("output/mesh.obj", load_textures=False)
    corners = verts[faces.verts_idx, :2]
    is_second = (corners.mean(1).diff() > 0)[:, None]
    assert len(verts) == 9
    assert aux.verts_uvs[faces.textures_idx].equal(corners + 2 * is_second)


def test_save_asset_keeps_uvs_on_corners_of_concave_polygon():
    points = [(4, 0), (1, 1), (0, 4), (0, 0)]
    text = "".join(f"v {x} {y} 0\n" for x, y in points)
    convert(text + "".join(f"vt {x} {y}\n" for x, y in points[::-1]) + "f 1/4 2/3 3/2 4/1\n")
    mesh = trimesh.load_mesh("output/mesh.obj", process=False)
    assert mesh.area == 4 and np.array_equal(mesh.visual.uv, mesh.vertices[:, :2])


def test_save_asset_keeps_obj_statements_in_order():
    text = (
        "# CC BY\n" + VERTS + "vt 0 0\nvn 0 0 1\no caf\xe9\ng left top\ns 1\nusemtl Material #2\n"
    )
    text += "f 1/1/1 2/1/1 3/1/1\nl 1 -1\ns off\ng right\nf 1//1 3//1 4//1\np 2\nf 1 2 4\nf 2 4\n"
    assert convert(text, subdivide=True) == []
    lines = Path("output/mesh.obj").read_text("latin-1").splitlines()
    assert [re.sub(r"\d+", "i", x) if x[0] == "f" else x for x in lines if x[0] != "v"] == [
        *["# CC BY", "o caf\xe9", "g left top", "s 1", "usemtl Material #2"],
        *["f i/i/i i/i/i i/i/i"] * 4,
        *["l 1 4", "s off", "g right", *["f i//i i//i i//i"] * 4],
        *["p 2", *["f i i i"] * 4, "l 2 4"],
    ]
    assert "points and lines" in convert(text, "output/mesh.glb")


@pytest.mark.parametrize(
    ("colors", "comment"),
    [
        ([" 1 0 0", " 0 0.2 0", " 0 0 1", " 1 1 1"], ""),
        ([" 255 0 0", " 0 51 0", " 0 0 255", ""], ""),
        ([""] * 4, "#MRGB ffff0000ff003300\n#MRGB ff0000ffffffffff\n"),
    ],
)
def test_save_asset_keeps_obj_vertex_colors(colors, comment):
    text = VERTS.replace("\n", "{}\n").format(*colors) + comment + "f 1 2 3 4\n"
    assert convert(text) == []
    actual = trimesh.load_mesh("output/mesh.obj", process=False).visual.vertex_colors[:, :3]
    assert actual.tolist() == [[255, 0, 0], [0, 51, 0], [0, 0, 255], [255, 255, 255]]


def test_save_asset_copies_mtl_statements_and_images():
    output = "output/mesh.obj"
    Image.new("RGB", (2, 2), "red").save("input/Sub Directory/Wood 1.PNG")
    Image.new("RGB", (2, 2), "blue").save("input/Wood_1.PNG")
    Path("input/my library.mtl").write_text(
        "newmtl a\r\nTf 1 0.5 1\r\nmap_Kd -s 2 2 -clamp on sub directory\\wood 1.png", newline=""
    )
    Path("input/mesh.mtl").write_text("newmtl b\nillum 7\nbump C:\\art\\Wood_1.PNG -bm 0.5\n")
    side_files = read_directory("input")
    assert convert("mtllib my library.mtl mesh.mtl\n" + VERTS + TRIANGLES, output) == []
    assert side_files.items() <= read_directory("input").items()

    directory = Path(output).parent
    (library,) = read_arguments("mtllib", output)
    pattern = (
        r"newmtl a\nTf 1 0.5 1\nmap_Kd -s 2 2 -clamp on (\S+)\n+"
        r"newmtl b\nillum 7\nbump -bm 0.5 (\S+)\n"
    )
    names = re.fullmatch(pattern, (directory / library).read_text()).groups()
    assert [(directory / name).read_bytes() for name in names] == [
        side_files[Path("input", name)] for name in ("Sub Directory/Wood 1.PNG", "Wood_1.PNG")
    ]


def test_load_asset_names_side_files_that_it_does_not_read():
    Path("outside.mtl").write_text("newmtl b\n# private\n")
    Path("outside.png").write_text("private")
    Path("input/a.mtl").write_text("newmtl a\nmap_Kd ../outside.png\n")
    discarded = convert("mtllib a.mtl ../outside.mtl\nmtllib absent.mtl\n" + VERTS + TRIANGLES)
    names = [re.search("'(.*)'", description)[1] for description in discarded]
    assert names == ["../outside.mtl", "absent.mtl", "../outside.png"]
    assert read_arguments("usemtl") == ["a", "b"]
    assert not any(b"private" in data for data in read_directory("output").values())


@pytest.mark.parametrize(
    ("statements", "expected"),
    [
        ("vn 1,0 0 0\n", "OBJ vn statements (line 5 has '1,0' in place of a number)"),
        ("l 1 9\n", "OBJ l statements with invalid indices"),
        ("cstype bezier\ncurv 0 1 1 2\n", "free-form curves and surfaces"),
        ("call other.obj\n", "OBJ 'call' statements"),
    ],
)
def test_find_discarded_data_names_unsupported_obj_statement(statements, expected):
    assert convert(VERTS + statements + "f 1 2 3\n") == [expected]


def test_load_asset_converts_obj_names_and_materials_to_gltf():
    Path("input/a.mtl").write_text("newmtl a\nKd 1 0 0\nTr 0.8\nsharpness 9\nnewmtl b\nKd 0.2\n")
    faces = "o chair\ng seat\nusemtl a\nf 1 2 3\ng back\nusemtl b\nf 1 3 4\no lamp\nf 1 2 4\n"
    discarded = convert("mtllib a.mtl\n" + VERTS + faces, "output/mesh.glb")
    scene = trimesh.load_scene("output/mesh.glb")
    colors = {
        node: scene.geometry[scene.graph[node][1]].visual.material.baseColorFactor.tolist()
        for node in scene.graph.nodes_geometry
    }
    gray = [51, 51, 51, 255]
    assert colors == {"seat": [255, 0, 0, 51], "back": gray, "lamp": gray}
    assert discarded == ["nested object and group names", "MTL 'sharpness'"]


@pytest.mark.parametrize("suffix", [".obj", ".stl"])
@pytest.mark.parametrize("name", ["a\nv 9 9 9\nf 1 2 4", "a\rvertex 9 9 9", "a\u2028b", "a\\", ""])
def test_save_asset_keeps_names_on_one_line(suffix, name):
    faces, indices = np.array([[0, 1, 2], [0, 2, 1]]), np.arange(2)
    materials = [Material(name, base_color=(red, 0, 0)) for red in (0, 1)]
    surface = Surface(np.eye(3), faces, {}, materials, indices, [name, name], indices)
    save_asset(f"mesh{suffix}", Asset(surface))
    assert load_mesh(f"mesh{suffix}").faces_packed().tolist() == faces.tolist()
    assert len(Path(f"mesh{suffix}").read_text().splitlines()) == (11 if suffix == ".obj" else 18)
    if suffix == ".obj":
        assert len(set(read_arguments("newmtl", "mesh.mtl"))) == 2


def test_save_asset_splits_metallic_roughness_texture_for_mtl():
    Image.new("RGB", (1, 1), (0, 40, 200)).save("image.png")
    texture = Texture("image.png", Path("image.png").read_bytes())
    material = Material(textures={"metallic_roughness": texture, "occlusion": texture})
    asset = Asset(Surface(np.eye(3), np.array([[0, 1, 2]]), {}, [material], np.array([0])))
    save_asset("mesh.obj", asset)
    names = read_arguments("map_P[rm]", "mesh.mtl")
    assert [np.array(Image.open(name)).item() for name in names] == [40, 200]
    assert find_discarded_data("mesh.obj", asset) == ["occlusion textures"]


def test_save_asset_keeps_textures_of_real_furniture():
    models = [model for model in furniture.models() if "/antiqueChair/" in model.member]
    if not models:
        pytest.skip("GEOMRECON_FURNITURE does not name the directory of furniture libraries")
    with zipfile.ZipFile(models[0].library) as archive:
        archive.extractall("input", [x for x in archive.namelist() if "/antiqueChair/" in x])
    save_asset("output/mesh.obj", load_asset(Path("input", models[0].member)))

    def summarize(path):
        verts, faces, aux = load_obj(path)
        uvs = np.hstack([verts[faces.verts_idx.ravel()], aux.verts_uvs[faces.textures_idx.ravel()]])
        corners = np.column_stack([uvs, faces.materials_idx.repeat_interleave(3)])
        return np.unique(corners, axis=0), aux.material_colors, aux.texture_images

    expected = summarize(Path("input", models[0].member))
    assert expected[2]
    torch.testing.assert_close(summarize("output/mesh.obj"), expected, atol=0, rtol=0)


def test_save_asset_reuses_side_files_in_source_directory():
    Path("input/Sub Directory/a b.mtl").write_text("newmtl a\nmap_Kd oak wood.png\n")
    (image_path := Path("input/Sub Directory/oak wood.png")).write_bytes(b"oak")
    convert("mtllib Sub Directory/a b.mtl\n" + VERTS + TRIANGLES, "input/mesh.obj")
    assert read_arguments("mtllib", "input/mesh.obj") == ["Sub Directory/a b.mtl"]
    assert {path.name for path in Path("input").iterdir()} == {"Sub Directory", "mesh.obj"}

    asset = load_asset("input/mesh.obj")
    image_path.unlink()
    save_asset("input/mesh.obj", asset)
    (library_name,) = read_arguments("mtllib", "input/mesh.obj")
    (image_name,) = read_arguments("map_Kd", f"input/{library_name}")
    assert Path("input", image_name).read_bytes() == b"oak"
