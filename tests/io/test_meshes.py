import json
import random
import struct
import zipfile
from collections import Counter

import meshio
import numpy as np
import pytest
import torch
import trimesh
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from pytorch3d.structures import Meshes
from pytorch3d.utils import ico_sphere

from geomrecon.io import MESH_SUFFIXES, load_mesh, save_mesh
from geomrecon.io.polygons import Polygons, triangulate
from tests import furniture

SQUARE = [[0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0]]
SQUARE_LINES = "0 0 0\n1 0 0\n1 1 0\n0 1 0\n"
SQUARE_OBJ = "v 0 0 0\nv 1 0 0\nv 1 1 0\nv 0 1 0\n"
XYZ = "property float x\nproperty float y\nproperty float z\n"
FACET = "facet normal 0 0 1\nouter loop\nvertex {}\nvertex {}\nvertex {}\nendloop\nendfacet\n"
SQUARE_STL = FACET.format("0 0 0", "1 0 0", "1 1 0") + FACET.format("0 0 0", "1 1 0", "0 1 0")
VTK = "# vtk DataFile Version 3.0\ntitle\nASCII\nDATASET "


def ply(body, verts=4, faces=1, form="ascii"):
    return (
        f"ply\nformat {form} 1.0\ncomment café\nelement vertex {verts}\n{XYZ}element face {faces}\n"
        f"property list uchar int vertex_indices\nend_header\n{body}"
    )


TEXT_FILES = {
    ".obj": "# café\nmtllib a.mtl\n" + SQUARE_OBJ + "f 1 2 3 4\n",
    ".off": "OFF\n4 1 0\n" + SQUARE_LINES + "4 0 1 2 3\n",
    ".ply": ply(SQUARE_LINES + "4 0 1 2 3\n"),
    ".stl": f"solid café\n{SQUARE_STL}endsolid café\n",
}


@pytest.fixture
def load(tmp_path):
    def from_content(suffix, content, **options):
        path = tmp_path / f"mesh{suffix}"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        mesh = load_mesh(path, **options)
        return mesh.verts_list()[0], mesh.faces_list()[0]

    return from_content


def area_vectors(verts, faces):
    a, b, c = verts.double()[faces].unbind(1)
    return torch.linalg.cross(b - a, c - a) / 2


def assert_square(verts, faces):
    assert verts.tolist() == SQUARE
    assert faces.tolist() == [[0, 1, 2], [0, 2, 3]]


def test_exporters_files_are_read_or_refused(shared_data):
    folder = shared_data / "mesh_files"
    for name, expected in json.loads((folder / "expected.json").read_text()).items():
        if expected is None:
            with pytest.raises(ValueError, match=name):
                load_mesh(folder / name)
            continue
        mesh = load_mesh(folder / name)
        verts, faces = mesh.verts_packed(), mesh.faces_packed()
        areas = area_vectors(verts, faces)
        volume = (areas * verts[faces[:, 0]]).sum().item() / 3
        found = {"verts": len(verts), "area": areas.norm(dim=1).sum().item(), "volume": volume}
        assert found == pytest.approx(expected), name


def test_real_furniture_keeps_the_vertices_of_its_file(load):
    models = furniture.models()[::40]
    if not models:
        pytest.skip("GEOMRECON_FURNITURE does not name the folder of furniture libraries")
    for model in models:
        with zipfile.ZipFile(model.library) as archive:
            data = archive.read(model.member)
        lines = [line.split()[1:4] for line in data.splitlines() if line.startswith(b"v ")]
        verts, _ = load(".obj", data, dtype=torch.float64)
        assert verts.tolist() == [[float(word) for word in line] for line in lines], model.member


@pytest.mark.parametrize("suffix", TEXT_FILES)
@pytest.mark.parametrize(
    "resave",
    [
        str.encode,
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: text.replace("\n", " \n\n  "),
        lambda text: text.replace(" ", " \t"),
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("latin-1"),
        lambda text: text.rstrip(),
        lambda text: text + "\0\0",
    ],
)
def test_text_reads_alike_however_it_was_saved(load, suffix, resave):
    assert_square(*load(suffix.upper(), resave(TEXT_FILES[suffix])))


@pytest.mark.parametrize("suffix", TEXT_FILES)
def test_utf16_is_refused_by_name(load, suffix):
    with pytest.raises(ValueError, match="UTF-16"):
        load(suffix, TEXT_FILES[suffix].encode("utf-16"))


@pytest.mark.parametrize(
    "faces",
    [
        "f -4 -3 -2 -1",
        "vt 0 0\nvt 1 1\nf 1/1 2/1 3/1\nusemtl b\nf 1/2/1 3//1 4/2",
        "f 1 2 \\ \r\n 3 4 # a quad \\\nl 1 2",
        "f 1 2 3 4\nf 1 2\n",
    ],
)
def test_obj_face_styles(load, faces):
    assert_square(*load(".obj", SQUARE_OBJ + faces))


@given(
    st.lists(st.floats(allow_nan=False, allow_infinity=False) | st.floats(-99, 99), min_size=3),
    st.sampled_from(["{!r}", "{:.6f}", "{:+.9E}", "{:.15g}", "{:.18e}", "{:.25f}", "{:025.3f}"]),
)
def test_numbers_are_read_as_python_reads_them(load, values, form):
    words = [form.format(value / 2) for value in values] + [".5", "5.", "-0", "1e5", "1e-400"]
    text = "".join(f"v {word} 0 0\n" for word in words) + "f 1 2 3\n"
    assert load(".obj", text, dtype=torch.float64)[0][:, 0].tolist() == [*map(float, words)]


@pytest.mark.parametrize(
    ("suffix", "content", "cause"),
    [
        (".obj", "", "empty"),
        (".obj", "<html>Not found</html>", "no faces"),
        (".obj", SQUARE_OBJ, "4 vertices and no faces"),
        (".obj", SQUARE_OBJ + "v 1,5 0 0\nf 1 2 3", "line 5 has '1,5'"),
        (".obj", SQUARE_OBJ + "v 1e 0 0\nf 1 2 3", "line 5 has '1e'"),
        (".obj", SQUARE_OBJ + "v 1.2.3 0 0\nf 1 2 3", "line 5 has '1.2.3'"),
        (".obj", SQUARE_OBJ + "v\N{NO-BREAK SPACE}1 0 0\nf 1 2 3", "line 5 has"),
        (".obj", SQUARE_OBJ + "v 1 0\nf 1 2 3", "line 5 has fewer than three"),
        (".obj", SQUARE_OBJ + "v inf 0 0\nf 1 2 3", "vertex 5 is not finite"),
        (".obj", "\N{ZERO WIDTH SPACE}" + SQUARE_OBJ + "f 1 2 3", "line 1 has"),
        (".obj", SQUARE_OBJ + "f 0 1 2", "names vertex 0"),
        (".obj", SQUARE_OBJ + "f 1 2 -5", "names vertex -5"),
        (".obj", SQUARE_OBJ + "f 1 2 2.5", "names vertex 2.5"),
        (".obj", SQUARE_OBJ + "f 1 2 4294967299", "names vertex 4294967299"),
        (".obj", SQUARE_OBJ + "f 1 2 3\nf 1 3", "cut short"),
        (".off", "<html>Not found</html>", "does not begin with OFF"),
        (".off", "OFF\n4 2 0\n" + SQUARE_LINES + "3 0 1 2\n3 0 2 3\n3 0 1 3\n3 1 2 3\n", "8 lines"),
        (".off", "nOFF\n4\n1 0 0\n0 0 0 0\n", "4 dimensions"),
        (".off", b"OFF BINARY\n" + struct.pack(">3i", 2**30, 1, 0), "claims 1073741824 vertices"),
        (".obj", SQUARE_OBJ + "g a \\\n b\nv 1 \\\n 2 x\n", "line 7 has 'x'"),
        (".obj", SQUARE_OBJ + "v 0 0 -1.#IND00\nf 1 2 3", "vertex 5 is not finite"),
        (".obj", SQUARE_OBJ + "cstype bezier\ndeg 1 1\nsurf 0 1 0 1 1 2 4 3\nend\n", "free-form"),
        (".off", "OFF\n4000000000000 1 0\n" + SQUARE_LINES, "claims 4000000000000 vertices"),
        (".off", "OFF\n4 1 0\n" + SQUARE_LINES + "4 0 1 2\n", "line 7 has too few"),
        (".ply", ply(SQUARE_LINES, verts=10**30), "claims 1000"),
        (".ply", ply("\0" * 60, faces=10**12, form="binary_big_endian"), "claims 1000"),
        (".ply", ply(SQUARE_LINES + "3 0 1 2\n3 0 2 3\n"), "more data than its header"),
        (".ply", ply(SQUARE_LINES + "3 0 1 -1\n"), "names vertex -1"),
        (".ply", ply("", verts=-4), "line 4 of its header"),
        (".stl", bytes(80) + struct.pack("<I", 2**32 - 1) + bytes(50), "claims 4294967295"),
        (".stl", "solid\n" + SQUARE_STL, "cut short"),
        (".stl", TEXT_FILES[".stl"].replace("vertex 1 0 0\n", ""), "three vertices"),
        (".glb", b"glTF\2\0\0\0" + struct.pack("<II4s", 2**31, 8, b"JSON"), "claims 2147483648"),
        (".vtk", "nonsense", "header"),
        (".vtk", VTK + "STRUCTURED_POINTS\nDIMENSIONS 9999 9999 9999\n", "STRUCTURED_POINTS"),
        (".vtk", VTK + "UNSTRUCTURED_GRID\nPOINTS 99999999999 float\n0 0 0\n", "holds less"),
        (".vtu", "<VTKFile", ""),
    ],
)
def test_a_broken_file_is_named_with_its_cause(load, suffix, content, cause):
    with pytest.raises(ValueError, match=rf"mesh\{suffix}: .*{cause}"):
        load(suffix, content)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("suffix", "is_text"),
    [(suffix, False) for suffix in MESH_SUFFIXES] + [(suffix, True) for suffix in TEXT_FILES],
)
def test_damage_gives_a_valid_mesh_or_a_value_error(tmp_path, load, suffix, is_text):
    save_mesh(tmp_path / f"whole{suffix}", ico_sphere(0))
    whole = TEXT_FILES[suffix].encode() if is_text else (tmp_path / f"whole{suffix}").read_bytes()
    triangles = torch.Tensor.__getitem__(*load(suffix, whole))
    chance = random.Random(0)
    for place in chance.choices(range(len(whole) - 4), k=100):
        changed = whole[:place] + bytes([chance.choice(b"\0\n -9e\x7f\xff")]) + whole[place + 1 :]
        for data in (changed, whole[:place]):
            try:
                verts, faces = load(suffix, data)
            except ValueError as error:
                assert f"mesh{suffix}" in str(error)
                continue
            assert verts.isfinite().all() and faces.min() >= 0 and faces.max() < len(verts)
            # OBJ has no counts that could show a cut.
            assert data is changed or suffix == ".obj" or torch.equal(verts[faces], triangles)


def test_missing_files_and_unknown_suffixes(tmp_path):
    for suffix in MESH_SUFFIXES:
        with pytest.raises(FileNotFoundError):
            load_mesh(tmp_path / f"absent{suffix}")
    with pytest.raises(ValueError, match=r"chair\.fbx must end in one of \.obj"):
        load_mesh("chair.fbx")


def binary_stl(triangles, count=None, header=b"solid binary"):
    facets = [
        struct.pack("<12fH", 0, 0, 1, *np.array(SQUARE)[face].ravel(), 0) for face in triangles
    ]
    return (
        header.ljust(80)
        + struct.pack("<I", len(facets) if count is None else count)
        + b"".join(facets)
    )


SQUARE_FACES = [[0, 1, 2], [0, 2, 3]]
VERTEX_FORMAT = "".join(f"{{0}}{line}{{1}}\n" for line in SQUARE_LINES.splitlines())
BINARY_OFF = struct.pack(">3i12f5ii3f", 4, 1, 0, *np.ravel(SQUARE), 4, 0, 1, 2, 3, 3, 1, 0, 0)
SYNTAX_VARIANTS = {
    "continued statements.obj": "g a \\\nv 9 9 9\nv \\\r\n" + SQUARE_OBJ[2:] + "f\\\n1 2 3 4 \\",
    "backslash in comment.obj": "# C:\\models\\\n" + SQUARE_OBJ + "g a # b \\\nf 1 2 3 4\n",
    "fo.obj": SQUARE_OBJ + "fo 1 2 3\nfoo 1 2 4\nF 1 3 4\n",
    "weights.obj": VERTEX_FORMAT.format("v ", " 1") + "vp 0.5\np 1\nf 1 2 3 4\n\x1a",
    "no keyword.off": "# square\n4 1 0\n" + SQUARE_LINES + "4 0 1 2 3\n",
    "no edge count.off": "OFF\n4 1\n" + SQUARE_LINES + "4 0 1 2 3\n",
    "one count per line.off": "OFF\n4\n1\n0\n" + SQUARE_LINES + "4 0 1 2 3\n",
    "one line.off": TEXT_FILES[".off"].replace("\n", " "),
    "one value per line.off": TEXT_FILES[".off"].replace(" ", "\n"),
    "one line with colors.off": (
        "COFF 4 2 0 " + VERTEX_FORMAT.format("", " 9 9 9 9") + "3 0 1 2 1 0 0 3 0 2 3 0 1 0"
    ).replace("\n", " "),
    "all flags.off": "STCN4nOFF\n3\n4 1 0\n"
    + VERTEX_FORMAT.format("", " 1 0 0 1 9 9 9 9 0 0")
    + "4 0 1 2 3\n",
    "homogeneous.off": "4OFF\n4 1 0\n" + "0 0 0 2\n2 0 0 2\n4 4 0 4\n0 1 0 1\n" + "4 0 1 2 3\n",
    "two dimensions.off": "nOFF\n2\n4 1 0\n0 0\n1 0\n1 1\n0 1\n4 0 1 2 3\n",
    "point and line.off": "OFF\n4 3 0\n" + SQUARE_LINES + "1 0\n4 0 1 2 3\n2 0 1\n",
    "binary.off": b"OFF BINARY\n" + BINARY_OFF,
    "surplus values.ply": ply(
        VERTEX_FORMAT.format("", " 7 1.#QNAN") + "3 0 1 2 3 0\n3 0 2 3 -nan(ind)\n", faces=2
    ),
    "wrapped rows.ply": ply((SQUARE_LINES + "4 0 1 2 3\n").replace(" ", "\n")),
    "other names.ply": TEXT_FILES[".ply"]
    .replace("float x", "float X")
    .replace("indices", "indexes"),
    "two solids.stl": TEXT_FILES[".stl"].replace("endfacet\n", "endfacet\nendsolid\nsolid b\n"),
    "one line.stl": TEXT_FILES[".stl"].replace("\n", " "),
    "split keywords.stl": TEXT_FILES[".stl"].replace("end", "end "),
    "quad.stl": "solid\n" + FACET.format("0 0 0", "1 0 0", "1 1 0\nvertex 0 1 0") + "endsolid",
    "zero count.stl": binary_stl(SQUARE_FACES, count=0),
    "low count.stl": binary_stl(SQUARE_FACES, count=1) + b"\r\n",
    "padding.stl": binary_stl(SQUARE_FACES) + bytes(150),
    "note.stl": binary_stl(SQUARE_FACES) + b"exported by a CAD program\n" * 9,
    "concatenated.stl": binary_stl(SQUARE_FACES[:1]) + binary_stl(SQUARE_FACES[1:]),
}


@pytest.mark.parametrize("name", SYNTAX_VARIANTS)
def test_load_mesh_reads_syntax_variant(load, name):
    assert_square(*load(name[-4:], SYNTAX_VARIANTS[name]))


def test_load_mesh_warns_about_free_form_surface_among_faces(load):
    with pytest.warns(UserWarning, match="free-form"):
        assert_square(*load(".obj", TEXT_FILES[".obj"] + "cstype bezier\nsurf 0 1 0 1 1 2 4 3\n"))


def test_load_mesh_rejects_stl_with_unidentified_records(load):
    with pytest.raises(ValueError, match="claims 2 triangles, but it holds 3"):
        load(".stl", binary_stl(SQUARE_FACES) + b"x" * 50)


@pytest.mark.parametrize("form", ["ascii", "binary_big_endian"])
def test_load_mesh_reads_ply_strips(load, form):
    indices = [1, 2, 0, 3, -1, 0, 0, 1, 2]
    header = ply("", form=form).replace("element face", "element tristrips").replace("uchar", "int")
    text = SQUARE_LINES + " ".join(map(str, [9, *indices]))
    body = (
        text.encode() if form == "ascii" else struct.pack(">12f10i", *np.ravel(SQUARE), 9, *indices)
    )
    assert load(".ply", header.encode() + body)[1].tolist() == [[1, 2, 0], [0, 2, 3], [1, 0, 2]]


@settings(max_examples=300)
@given(
    st.lists(
        st.tuples(*[st.integers(0, 4)] * 2, st.sampled_from([0, 0, 0, 0.1, 3])),
        min_size=4,
        max_size=14,
    )
)
def test_triangulate_preserves_boundary_of_any_polygon(points):
    count = len(points)
    faces = triangulate(Polygons(np.array(points) / 3, np.arange(count), np.array([count])))
    edges = Counter(map(tuple, trimesh.geometry.faces_to_edges(faces).tolist()))
    boundary = edges - Counter({edge[::-1]: uses for edge, uses in edges.items()})
    assert len(faces) == count - 2 and max(edges.values()) == 1
    assert boundary == Counter((index, (index + 1) % count) for index in range(count))


def test_load_mesh_leaves_hole_of_keyhole_polygon_open(load):
    points = [(0, 0), (3, 0), (3, 3), (0, 3), (1, 1), (1, 2), (2, 2), (2, 1)]
    text = "".join(f"v {x} {y} 0\n" for x, y in points) + "f 1 2 2 3 4 1 5 6 7 8 5 1\n"
    areas = area_vectors(*load(".obj", text))[:, 2]
    assert (len(areas), areas.min(), areas.sum()) == (10, 0, 8)


@pytest.mark.parametrize(("order", "name"), [("<", "little"), (">", "big")])
def test_binary_ply_with_lists_of_every_length(load, order, name):
    header = (
        f"ply\nformat binary_{name}_endian 1.0\nelement camera 1\nproperty float zoom\n"
        "element vertex 4\nproperty double z\nproperty list uchar uchar seen\nproperty short y\n"
        "property float x\nelement face 2\nproperty list ushort float texcoord\n"
        "property list int ushort vertex_index\nproperty uchar red\nend_header\n"
    )
    body = struct.pack(f"{order}f", 1)
    for count, (x, y, z) in enumerate(SQUARE):
        body += struct.pack(f"{order}dB{count}xhf", z, count, y, x)
    body += struct.pack(f"{order}H1200xi4HB", 300, 4, 0, 1, 2, 3, 9)
    body += struct.pack(f"{order}Hi2HB", 0, 2, 0, 1, 9)
    assert_square(*load(".ply", header.encode() + body))


@given(st.sampled_from([4, 5, 9, 300]), st.integers(0, 999))
def test_concave_polygons_keep_their_area_and_side(load, count, seed):
    torch.manual_seed(seed)
    angles = (torch.arange(count).double() + 0.9 * torch.rand(count)) * (2 * torch.pi / count)
    ring = torch.stack([angles.cos(), angles.sin(), 0 * angles], 1) * (0.1 + torch.rand(count, 1))
    ring = ring @ torch.linalg.qr(torch.randn(3, 3).double()).Q
    text = SQUARE_OBJ + "f 1 2 3\n" + "".join("v {} {} {}\n".format(*xyz) for xyz in ring.tolist())
    text += "f " + " ".join(map(str, range(-count, 0))) + "\nf 1 3 4\n"
    verts, faces = load(".obj", text, dtype=torch.float64)
    assert faces[[0, -1]].tolist() == [[0, 1, 2], [0, 2, 3]]
    areas, whole = area_vectors(verts, faces[1:-1]), torch.linalg.cross(ring, ring.roll(-1, 0))
    torch.testing.assert_close(areas.sum(0), whole.sum(0) / 2)
    torch.testing.assert_close(areas.norm(dim=1).sum(), whole.sum(0).norm() / 2)


@pytest.mark.parametrize("extra", ["", "property uchar red\n"])
@pytest.mark.parametrize("sizes", [(3, 3), (4, 2)])
def test_binary_ply_rows_are_not_taken_for_triangles_by_their_total_length(load, extra, sizes):
    faces = [[0, 1, 2], [0, 2, 3]] if sizes == (3, 3) else [[0, 1, 2, 3], [0, 1]]
    header = ply("", faces=2, form="binary_little_endian").replace(XYZ, XYZ + extra)
    body = [struct.pack("<3f", *vertex) + b"\3" * bool(extra) for vertex in SQUARE]
    body += [struct.pack(f"<B{len(face)}i", len(face), *face) for face in faces]
    assert_square(*load(".ply", header.encode() + b"".join(body)))


def test_a_loaded_mesh_equals_one_that_pytorch3d_builds(tmp_path):
    save_mesh(tmp_path / "ball.ply", ball := ico_sphere(1))
    for view in ("faces_packed", "faces_padded", "edges_packed", "num_faces_per_mesh"):
        loaded = load_mesh(tmp_path / "ball.ply")
        assert torch.equal(getattr(loaded, view)(), getattr(ball, view)())


@st.composite
def soups(draw, dtype):
    finite = st.floats(allow_nan=False, allow_infinity=False, width=8 * np.dtype(dtype).itemsize)
    verts = draw(arrays(dtype, (draw(st.integers(1, 9)), 3), elements=finite))
    faces = draw(arrays(int, (draw(st.integers(1, 9)), 3), elements=st.integers(0, len(verts) - 1)))
    return torch.from_numpy(verts), torch.from_numpy(faces)


@pytest.mark.parametrize("suffix", MESH_SUFFIXES)
@given(data=st.data())
def test_save_then_load_is_exact(tmp_path, suffix, data):
    types = [np.float32] if suffix in (".stl", ".glb", ".gltf") else [np.float32, np.float64]
    verts, faces = data.draw(st.sampled_from(types).flatmap(soups))
    save_mesh(tmp_path / f"mesh{suffix}", Meshes([verts.requires_grad_()], [faces]))
    back = load_mesh(tmp_path / f"mesh{suffix}", dtype=verts.dtype)
    if suffix == ".stl":
        assert torch.equal(back.verts_packed()[back.faces_packed()], verts[faces])
        assert len(back.verts_packed()) == len(verts[faces.flatten()].unique(dim=0))
    else:
        assert torch.equal(back.verts_packed(), verts)
        assert torch.equal(back.faces_packed(), faces)


@pytest.mark.parametrize("suffix", MESH_SUFFIXES)
def test_other_programs_read_what_is_saved(tmp_path, suffix):
    ball, path = ico_sphere(1), tmp_path / f"ball{suffix}"
    save_mesh(path, ball)
    if suffix in (".vtk", ".vtu"):
        theirs = meshio.read(path)
        triangles = theirs.points[theirs.cells_dict["triangle"]]
    else:
        triangles = trimesh.load_mesh(path, process=False).triangles
    np.testing.assert_allclose(triangles, ball.verts_packed()[ball.faces_packed()], atol=1e-7)


@pytest.mark.parametrize("suffix", MESH_SUFFIXES)
def test_an_empty_mesh_loads_only_on_request(tmp_path, suffix):
    path = tmp_path / f"empty{suffix}"
    save_mesh(path, Meshes([torch.zeros(0, 3)], [torch.zeros(0, 3, dtype=torch.long)]))
    assert load_mesh(path, allow_empty=True).isempty()
    with pytest.raises(ValueError, match="no faces"):
        load_mesh(path)


def test_georeferenced_coordinates_are_never_rounded_in_silence(tmp_path, load):
    ball = ico_sphere(1)
    far = Meshes([ball.verts_packed().double() + 5e6], ball.faces_list())
    save_mesh(tmp_path / "far.ply", far)
    assert torch.equal(load_mesh(tmp_path / "far.ply").verts_packed(), far.verts_packed())
    assert load(".obj", SQUARE_OBJ + "v 0.1 0 0\nf 1 2 3")[0].dtype == torch.float32
    with pytest.raises(ValueError, match="overflow float32"):
        load(".obj", SQUARE_OBJ + "v 1e99 0 0\nf 1 2 3", dtype=torch.float32)
    with pytest.raises(ValueError, match="holds float32"):
        save_mesh(tmp_path / "far.stl", far)


@pytest.mark.parametrize(
    ("mesh", "cause"),
    [
        (ico_sphere(0).extend(2), "one mesh"),
        (ico_sphere(0).scale_verts(float("nan")), "not finite"),
        (Meshes([torch.eye(3)], [torch.tensor([[0, 1, 3]])]), "names vertex 3"),
    ],
)
def test_a_bad_mesh_is_not_saved(tmp_path, mesh, cause):
    (tmp_path / "old.obj").write_text("old")
    with pytest.raises(ValueError, match=cause):
        save_mesh(tmp_path / "old.obj", mesh)
    assert (tmp_path / "old.obj").read_text() == "old"
