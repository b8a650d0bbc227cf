"""Colors, texture coordinates, normals and user data in PLY, OFF, STL, VTK and VTU files."""

import struct
from pathlib import Path

import meshio
import numpy as np
import pytest
import trimesh
from PIL import Image
from pytorch3d.ops import SubdivideMeshes

from geomrecon.io import Asset, find_discarded_data, load_asset, load_mesh, save_asset
from geomrecon.io.surfaces import COLOR, Attribute, Surface

SQUARE = np.array([[0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0]])
FACES = np.array([[0, 1, 2], [0, 2, 3]])
RED, BLUE = [255, 0, 0, 255], [0, 0, 255, 255]


@pytest.fixture(autouse=True)
def change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def format_ply(
    vertex_properties, vertex_values, face_properties="", face_values=("", ""), comments=()
):
    def declare(properties):
        return [f"property {text.strip()}" for text in properties.split(",") if text]

    return "\n".join(
        [
            *["ply", "format ascii 1.0", *comments, "element vertex 4"],
            *declare("float x, float y, float z," + vertex_properties),
            "element face 2",
            *declare("list uchar int vertex_indices," + face_properties),
            "end_header",
            *(f"{x} {y} {z} {vertex_values(x, y)}" for x, y, z in SQUARE),
            *(f"3 {a} {b} {c} {text}" for (a, b, c), text in zip(FACES, face_values, strict=True)),
        ]
    )


def convert(name, content, output):
    """Save a subdivided copy, and return what it lacks."""
    if content is not None:
        Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    asset = load_asset(name)
    asset = asset.with_mesh(SubdivideMeshes()(asset.mesh))
    save_asset(output, asset)
    return find_discarded_data(output, asset)


def read_ply_elements(path):
    elements = trimesh.load_mesh(path, process=False).metadata["_ply_raw"]
    return {name: element["data"] for name, element in elements.items()}


def is_in_second_face(triangles):
    return triangles[..., 1].sum(1) > triangles[..., 0].sum(1)


def test_save_asset_keeps_ply_properties_and_types():
    text = format_ply(
        "ushort diffuse_red, ushort diffuse_green, ushort diffuse_blue, double quality, "
        "short label, float scalar_Classification, list uchar float weights",
        lambda x, y: f"{60000 * x} 0 0 {x} {-10 * x} {10 * y} 2 {x} {y}",
        "uchar red, uchar green, uchar blue, uchar alpha, int label",
        ["255 0 0 9 7", "0 0 255 9 8"],
        ["comment offset 500000 0 0"],
    )
    assert convert("input.ply", text, "output.ply") == []
    verts, faces = read_ply_elements("output.ply").values()
    types = [verts.dtype[name].str[1:] for name in verts.dtype.names[3:-1]]
    assert types == ["u2", "u2", "u2", "f8", "i2", "f4"]
    assert np.array_equal(verts["diffuse_red"], 60000 * verts["x"])
    assert np.array_equal(verts["quality"], verts["x"])
    assert np.array_equal(verts["weights"]["f1"].T, [verts["x"], verts["y"]])
    assert (set(verts["label"]), set(verts["scalar_Classification"])) == ({0, -10}, {0, 10})
    expected = [(255, 9, 7), (0, 9, 8)] * 4
    assert faces[["red", "alpha", "label"]].tolist() == expected
    assert b"\ncomment offset 500000 0 0\n" in Path("output.ply").read_bytes()


def test_save_asset_keeps_other_ply_elements():
    header = "element edge 1\nproperty int vertex1\nproperty int vertex2\n"
    header += "element range_grid 3\nproperty list uchar short vertex_indices\nend_header"
    text = format_ply("", lambda x, y: "").replace("end_header", header) + "\n0 3\n1 2\n0\n2 1 3\n"
    assert convert("input.ply", text, "output.ply") == []
    data = Path("output.ply").read_bytes()
    assert header.encode() in data
    assert data.endswith(struct.pack("<2iBhBB2h", 0, 3, 1, 2, 0, 2, 1, 3))
    expected = ["the PLY element 'edge'", "the PLY element 'range_grid'"]
    assert convert("input.ply", text, "output.obj") == expected


def test_find_discarded_data_names_ragged_and_undeclared_ply_values():
    text = format_ply("list uchar int views", lambda x, y: f"{x} {'5 ' * x} 99")
    assert convert("input.ply", text, "output.ply") == [
        "the vertex property 'views', whose lists vary in length",
        "values that the header does not declare",
    ]


@pytest.mark.parametrize("suffix", [".ply", ".obj"])
@pytest.mark.parametrize("names", ["s t", "u v", "texture_u texture_v", "texcoord"])
def test_save_asset_keeps_ply_texture(names, suffix):
    Image.new("RGB", (3, 3), "red").save("my wood.png")
    Path("output").mkdir()
    comments = ["comment TextureFile my wood.png"]
    if names == "texcoord":
        lists = ["6 0 0 0.5 0 0.5 0.5", "6 0.5 0.5 1 1 0.5 1"]
        text = format_ply("", lambda x, y: "", "list uchar float texcoord", lists, comments)
    else:
        properties = "float {}, float {}".format(*names.split())
        text = format_ply(properties, lambda x, y: f"{x / 2} {y / 2}", comments=comments)
    assert convert("input.ply", text, f"output/mesh{suffix}") == []
    mesh = trimesh.load_mesh(f"output/mesh{suffix}", process=False)
    offsets = is_in_second_face(mesh.triangles)[:, None, None] * (names == "texcoord")
    assert np.array_equal(mesh.visual.uv[mesh.faces], (mesh.triangles[..., :2] + offsets) / 2)
    assert mesh.visual.material.image.getpixel((2, 2)) == (255, 0, 0)
    assert len(load_mesh(f"output/mesh{suffix}").verts_packed()) == 9


def test_save_asset_numbers_ply_textures_and_applies_their_transforms():
    for color in ("red", "blue"):
        Image.new("RGB", (3, 3), color).save(f"{color}.png")
    Path("a.mtl").write_text("newmtl a\nmap_Kd red.png\nnewmtl b\nmap_Kd -s 2 3 -o 1 blue.png\n")
    text = "mtllib a.mtl\nv 0 0 0\nv 1 0 0\nv 0 1 0\nvt 1 1\n"
    convert("input.obj", text + "usemtl a\nf 1/1 2/1 3/1\nusemtl b\nf 1/1 3/1 2/1\n", "output.ply")
    faces = read_ply_elements("output.ply")["face"]
    assert faces["texnumber"].tolist() == [0, 1] * 4
    assert faces["texcoord"]["f1"].tolist() == [[1, 1] * 3, [3, 3] * 3] * 4
    convert("output.ply", None, "output.obj")
    for mesh in trimesh.load_scene("output.obj").geometry.values():
        expected = RED if mesh.face_normals[0, 2] > 0 else BLUE
        assert (len(mesh.faces), *mesh.visual.material.image.getpixel((0, 0))) == (
            16,
            *expected[:3],
        )


@pytest.mark.parametrize("color", ["{} 0 0 255", "{} 0 0", "{:.0f} 0 0 1.0"])
def test_save_asset_keeps_off_vertex_values(color):
    rows = [f"{x} {y} 0 0 0 1 {color.format(200 * x)} {y} {x}\n" for x, y, _ in SQUARE]
    text = "STCNOFF\n4 2 0\n" + "".join(rows) + "3 0 1 2 1.0 0 0\n3 0 2 3 0 0 1.0 0.2\n"
    assert convert("input.off", text, "output.off") == []
    lines = Path("output.off").read_text().splitlines()
    assert lines[:2] == ["STCNOFF", "9 8 0"]
    for x, y, *values in np.loadtxt(lines[2:11]).tolist():
        assert values == [0, 0, 0, 1, 200 * x, 0, 0, 255, y, x]
    assert np.loadtxt(lines[11:])[:, 4:].tolist() == [RED, [0, 0, 255, 51]] * 4


@pytest.mark.parametrize(("values", "expected"), [("1.0 0.0 0.0", RED), ("0 0 -1", None)])
def test_load_asset_reads_off_vertex_colors_without_keyword(values, expected):
    rows = "".join(f"{x} {y} {z} {values}\n" for x, y, z in SQUARE)
    discarded = convert("input.off", f"off\n4 2 0\n{rows}3 0 1 2\n3 0 2 3\n", "output.ply")
    visual = trimesh.load_mesh("output.ply").visual
    assert (visual.vertex_colors[0].tolist() if visual.kind else None) == expected
    assert bool(discarded) == (expected is None)


def test_load_asset_reads_binary_off_face_colors():
    data = struct.pack(">3i12f", 4, 2, 0, *SQUARE.ravel())
    data += struct.pack(">5i3f5i4f", 3, 0, 1, 2, 3, 1, 0, 0, 3, 0, 2, 3, 4, 0, 0, 1, 1)
    assert convert("input.off", b"OFF BINARY\n" + data, "output.ply") == []
    assert trimesh.load_mesh("output.ply").visual.face_colors.tolist() == [RED, BLUE] * 4


@pytest.mark.parametrize("suffix", [".obj", ".off", ".stl", ".vtk", ".vtu"])
def test_save_asset_converts_face_colors(suffix):
    text = format_ply("", lambda x, y: "", "float r, float g, float b", ["1 0 0", "0 0 1"])
    assert convert("input.ply", text, f"converted{suffix}") == []
    convert(f"converted{suffix}", None, "output.ply")
    mesh = trimesh.load_mesh("output.ply")
    expected = np.where(is_in_second_face(mesh.triangles)[:, None], BLUE, RED)
    assert np.array_equal(mesh.visual.face_colors, expected)


@pytest.mark.parametrize("suffix", [".obj", ".ply"])
def test_save_asset_splits_vertices_at_color_seam(suffix):
    colors = Attribute(np.array([RED, BLUE]) / 255, "corner", np.array([[0, 0, 0], [1, 1, 1]]))
    save_asset(f"mesh{suffix}", Asset(Surface(SQUARE.astype(float), FACES, {COLOR: colors})))
    mesh = trimesh.load_mesh(f"mesh{suffix}", process=False)
    assert mesh.visual.vertex_colors[mesh.faces].tolist() == [[RED] * 3, [BLUE] * 3]


@pytest.mark.parametrize(
    ("header", "words"),
    [(b"VisCAM", [0xFC00, 0x801F]), (b"COLOR=\0\0\xff\xff", [0x001F, 0x8000])],
)
def test_save_asset_keeps_stl_facet_colors(header, words):
    data = header.ljust(80) + struct.pack("<I", 2)
    for face, word in zip(FACES, words, strict=True):
        data += struct.pack("<12fH", 0, 0, 1, *SQUARE[face].ravel(), word)
    assert (
        convert("input.stl", data, "output.stl") == convert("input.stl", data, "output.ply") == []
    )
    output = Path("output.stl").read_bytes()
    assert output[:80] == data[:80]
    assert [word for (word,) in struct.iter_unpack("<48xH", output[84:])] == words * 4
    assert trimesh.load_mesh("output.ply").visual.face_colors.tolist() == [RED, BLUE] * 4


def test_save_asset_keeps_stl_solid_names():
    solids = {"seat": FACES[:1], "back": FACES[1:]}
    meshes = [trimesh.Trimesh(SQUARE, x, metadata={"name": name}) for name, x in solids.items()]
    text = "".join(mesh.export(file_type="stl_ascii") for mesh in meshes)
    assert convert("input.stl", text, "output.stl") == []
    parts = trimesh.load_scene("output.stl").geometry
    actual = {name: is_in_second_face(part.triangles).tolist() for name, part in parts.items()}
    assert actual == {"seat": [False] * 4, "back": [True] * 4}


@pytest.mark.parametrize("suffix", [".vtk", ".vtu"])
@pytest.mark.parametrize(("name", "binary"), [("a.vtk", False), ("a.vtk", True), ("a.vtu", True)])
def test_save_asset_keeps_vtk_point_and_cell_data(name, binary, suffix):
    cells = [("line", [[0, 2]]), ("triangle", FACES)]
    point_data = {"velocity": 2.0 * SQUARE, "region": np.uint16(10 * SQUARE[:, 0])}
    cell_data = {"region": [np.int64([5]), np.int64([6, 7])]}
    meshio.write(
        name, meshio.Mesh(SQUARE.astype(float), cells, point_data, cell_data), binary=binary
    )
    assert convert(name, None, f"output{suffix}") == []
    mesh = meshio.read(f"output{suffix}")
    assert np.array_equal(mesh.point_data["velocity"], 2 * mesh.points)
    assert set(mesh.point_data["region"].flat) == {0, 10}
    assert mesh.point_data["region"].dtype.str[1:] == "u2"
    assert mesh.cells_dict["line"].tolist() == [[0, 2]]
    assert [x.ravel().tolist() for x in mesh.cell_data["region"]] == [[6, 7] * 4, [5]]


def test_load_asset_reads_legacy_vtk_attribute_sections():
    text = (
        "# vtk DataFile Version 4.2\ntitle\nASCII\nDATASET POLYDATA\n"
        "FIELD FieldData 2\nlines 1 1 double\n0.5\nunit 1 1 string\nmm\n\n"
        "POINTS 4 float\n0 0 0 1 0 0 1 1 0 0 1 0\n"
        "TRIANGLE_STRIPS 1 5\n4 1 2 0 3\nLINES 1 3\n2 0 2\n"
        "CELL_DATA 2\nSCALARS part%20id int\nLOOKUP_TABLE default\n8 9\n"
        "POINT_DATA 4\nCOLOR_SCALARS paint 3\n0 0 0 0.8 0 0 0.8 0 0 0 0 0\n"
        "METADATA\nINFORMATION 0\n\nNORMALS n float\n0 0 1 0 0 1 0 0 1 0 0 1\n"
        "TEXTURE_COORDINATES st 2 float\n0 0 1 0 1 1 0 1\n"
    )
    expected = ["the string array 'unit'", "points and lines", "the field array 'lines'"]
    assert convert("input.vtk", text, "output.ply") == expected
    verts, faces = read_ply_elements("output.ply").values()
    assert np.array_equal(verts["red"], 204 * verts["x"]) and (verts["nz"] == 1).all()
    assert verts[["s", "t"]].tolist() == verts[["x", "y"]].tolist()
    assert faces["part_id"].tolist() == [9] * 8
    convert("input.vtk", text, "output.vtk")
    for header in (b"NORMALS n float", b"TEXTURE_COORDINATES st 2", b"SCALARS part%20id int"):
        assert b"\n" + header in Path("output.vtk").read_bytes()
