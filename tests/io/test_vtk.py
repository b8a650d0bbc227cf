import base64
import struct
import tracemalloc
import zlib

import meshio
import numpy as np
import pytest

from geomrecon.io import load_mesh

POINTS = np.array([[0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0], [-1, 0.5, 0]])
LEGACY = "# vtk DataFile Version 3.0\ntitle\nASCII\nDATASET {}\nPOINTS 3 float\n0 0 0 1 0 0 0 1 0\n"
GRID, POLYDATA = LEGACY.format("UNSTRUCTURED_GRID"), LEGACY.format("POLYDATA")
PARTS = "OFFSETS vtkIdType\n{}\nCONNECTIVITY vtkIdType\n{}\n"


def vtu(points=">0 0 0 1 0 0 0 1 0", offsets=3, count=3, pieces=1, root="", appended=""):
    piece = (
        f'<Piece NumberOfPoints="{count}" NumberOfCells="1">'
        f'<Points><DataArray type="Float32" {points}</DataArray></Points>'
        '<Cells><DataArray type="Int32" Name="connectivity">0 1 2</DataArray>'
        f'<DataArray type="Int64" Name="offsets">{offsets}</DataArray>'
        '<DataArray type="UInt8" Name="types">7</DataArray></Cells></Piece>'
    )
    grid = f"<UnstructuredGrid>{pieces * piece}</UnstructuredGrid>"
    return f"<VTKFile {root}>{grid}{appended}</VTKFile>"


def appended(encoding):
    data = struct.pack("<I9f", 36, 0, 0, 0, 1, 0, 0, 0, 1, 0)
    text = (data if encoding == "raw" else base64.b64encode(data)).decode("latin-1")
    return vtu(
        'format="appended" offset="4">',
        appended=f'<AppendedData encoding="{encoding}">\n _AAAA{text}\n</AppendedData>',
    )


def bomb():
    block = zlib.compress(bytes(30_000_000))
    text = base64.b64encode(struct.pack("<4I", 1, 36, 36, len(block)) + block).decode()
    return vtu(f'format="binary">{text}', root='compressor="vtkZLibDataCompressor"')


def load(folder, text):
    path = folder / ("mesh.vtu" if text.startswith("<") else "mesh.vtk")
    path.write_bytes(text.encode("latin-1"))
    return load_mesh(path)


@pytest.mark.parametrize(
    ("suffix", "options"),
    [
        *((".vtk", {"binary": b, "fmt_version": v}) for b in (0, 1) for v in ("4.2", "5.1")),
        *((".vtu", {"compression": name}) for name in (None, "zlib", "lzma")),
        (".vtu", {"binary": False}),
        (".vtu", {"header_type": "UInt64"}),
    ],
)
def test_what_meshio_writes(tmp_path, suffix, options):
    path, write = tmp_path / f"grid{suffix}", getattr(meshio, suffix[1:]).write
    cells = [("line", [[0, 1]]), ("quad", [[0, 1, 2, 3]]), ("triangle", [[0, 3, 4]])]
    write(path, meshio.Mesh(POINTS, cells, {"heat": np.arange(5.0)}), **options)
    assert np.array_equal(load_mesh(path).verts_packed(), POINTS)
    assert load_mesh(path).faces_packed().tolist() == [[0, 1, 2], [0, 2, 3], [0, 3, 4]]
    write(path, meshio.Mesh(POINTS, [("tetra", [[0, 1, 2, 3]])]), **options)
    with pytest.raises(ValueError, match="solid cells only"):
        load_mesh(path)


@pytest.mark.parametrize(
    "text",
    [
        POLYDATA + "LINES 1 3\n2 0 1\nPOLYGONS 1 4\n3 0 1 2\n",
        (POLYDATA + "POLYGONS 1 4\n3 0 1 2\n").replace("\n", "\r\n"),
        POLYDATA + "METADATA\nINFORMATION 0\n\nPOLYGONS 2 3\n" + PARTS.format("0 3", "0 1 2"),
        appended("raw"),
        appended("base64"),
    ],
    ids=["polydata", "windows", "version 5", "raw", "base64"],
)
def test_what_only_vtk_writes(tmp_path, text):
    mesh = load(tmp_path, text)
    assert mesh.verts_packed()[mesh.faces_packed()].tolist() == [[[0, 0, 0], [1, 0, 0], [0, 1, 0]]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (GRID + "CELLS 1 4\n2000000000 0 1 2\nCELL_TYPES 1\n7\n", "do not add up"),
        (GRID + "CELLS 1 4\n-1 0 1 2\nCELL_TYPES 1\n7\n", "for cells"),
        (GRID + "CELLS 1 2000000000\n3 0 1 2\n", "holds less"),
        (GRID + "CELLS 1 4\n3 0 1 2\n", "types of 0"),
        (GRID + "CELLS 1 4\n3 0 1 2\nCELL_TYPES 1\n22\n", "curved cells"),
        (POLYDATA + "POLYGONS 3 3\n" + PARTS.format("0 2000000000 3", "0 1 2"), "do not add up"),
        (POLYDATA + "TRIANGLE_STRIPS 1 4\n3 0 1 2 1\n", "holds more"),
        (vtu(offsets=200_000_000), "connectivity, but holds less"),
        (vtu(count=2_000_000_000), "more than 100,000,000"),
        (vtu(pieces=0), "no piece"),
        (vtu(pieces=2).replace("0 1 2", "0 1 3", 1), "names vertex 3"),
        (bomb(), "points, but holds more"),
    ],
    ids=lambda value: value[-20:],
)
def test_false_claims_are_refused_without_being_built(tmp_path, text, cause):
    load(tmp_path, POLYDATA + "POLYGONS 1 4\n3 0 1 2\n")  # Compiling takes memory too.
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=rf"mesh\.vt[ku]: .*{cause}"):
            load(tmp_path, text)
        assert tracemalloc.get_traced_memory()[1] < 5_000_000
    finally:
        tracemalloc.stop()


def test_tabs_data_on_a_header_line_and_an_empty_section_of_strips_are_read(tmp_path):
    (tmp_path / "a.vtk").write_text(
        "# vtk DataFile Version 3.0\ntitle\nASCII\nDATASET POLYDATA\n"
        "POINTS 3 float 0 0 0 1 0 0 0 1 0\nTRIANGLE_STRIPS 0 0\nPOLYGONS\t1\t4 3 0 1 2\n"
    )
    assert load_mesh(tmp_path / "a.vtk").faces_packed().tolist() == [[0, 1, 2]]


def test_load_mesh_reads_strips_and_pixels_in_cell_order(tmp_path):
    points = "POINTS 6 float\n0 0 0 1 0 0 0 1 0 1 1 0 0 2 0 1 2 0\n"
    cells = "CELLS 3 16\n6 0 1 2 3 4 5\n4 0 1 2 3\n3 0 1 2\nCELL_TYPES 3\n6 8 5\n"
    mesh = load(tmp_path, GRID.partition("POINTS")[0] + points + cells)
    strip, pixel = [[0, 1, 2], [2, 1, 3], [2, 3, 4], [4, 3, 5]], [[0, 1, 3], [0, 3, 2]]
    assert mesh.faces_packed().tolist() == [*strip, *pixel, [0, 1, 2]]


def test_load_mesh_reads_polydata_with_polygons_and_strips(tmp_path):
    mesh = load(tmp_path, POLYDATA + "POLYGONS 1 4\n3 0 1 2\nTRIANGLE_STRIPS 1 4\n3 2 1 0\n")
    assert mesh.faces_packed().tolist() == [[0, 1, 2], [2, 1, 0]]


def test_load_mesh_concatenates_vtu_pieces(tmp_path):
    mesh = load(tmp_path, vtu(pieces=2).replace("0 0 0", "0 0 7", 1))
    assert mesh.faces_packed().tolist() == [[0, 1, 2], [3, 4, 5]]
    assert mesh.verts_packed()[:, 2].tolist() == [7, 0, 0, 0, 0, 0]
