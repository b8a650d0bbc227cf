"""Geomview's OFF, with its keyword [ST][C][N][4][n]OFF, in text and binary."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from geomrecon._kernels.cpu import Array, jit
from geomrecon.io.formats.attributes import (
    POINTS_AND_LINES,
    Encoding,
    add_alpha,
    cast_losslessly,
    flatten_attributes,
    list_other_contents,
    normalize_colors,
)
from geomrecon.io.formats.text import Rows, as_text, format_rows, get_columns, scan
from geomrecon.io.polygons import Polygons, build_triangulation, ranges
from geomrecon.io.side_files import SideFiles
from geomrecon.io.surfaces import COLOR, FACE_COLOR, NORMAL, UV, Attribute, Surface

# The keyword is optional. ModelNet has no space between it and the vertex count.
_KEYWORD = re.compile(
    rb"(?:\xef\xbb\xbf)?(?:\s|#[^\r\n]*+)*+"
    rb"(?:((?:ST|[CN4]){0,5}OFF)([ \t]+BINARY[^\n]*\n)?|(?=\d+\s))",
    re.IGNORECASE,
)
_COLOR_INDEX = "color_index"
_DEFAULT_COLOR = 2 / 3  # Geomview's
_BYTE_COLORS = Encoding((), np.dtype(np.uint8), 255)


class _Format(NamedTuple):
    has_uvs: bool
    has_colors: bool
    has_normals: bool
    is_homogeneous: bool
    has_dimension: bool

    def count_values(self, dimension: int, color_width: int) -> int:
        optional_count = 3 * self.has_normals + color_width * self.has_colors + 2 * self.has_uvs
        return dimension + self.is_homogeneous + optional_count


class _Records(NamedTuple):
    """Record i is `values[starts[i]:starts[i] + counts[i]]`."""

    values: Array
    starts: Array
    counts: Array

    def skip(self, count: int | Array) -> "_Records":
        return _Records(self.values, self.starts + count, self.counts - count)

    def get_columns(self, width: int, fill: float = 0) -> Array:
        return get_columns(self.values, self.starts, self.counts, width, fill)


def read(path: Path) -> Polygons:
    return _read_records(path)[0]


def _read_records(path: Path) -> tuple[Polygons, _Format, _Records, _Records]:
    """Also return what follows the coordinates of each vertex, and the corners of each face."""
    data = path.read_bytes()
    keyword = _KEYWORD.match(data)
    if not keyword:
        as_text(data)
        raise ValueError("it does not begin with OFF, or with the vertex and face counts")
    name = keyword[1] or b""
    has_dimension = name.endswith(b"nOFF")
    flags = name.removesuffix(b"nOFF").upper()
    layout = _Format(b"ST" in flags, b"C" in flags, b"N" in flags, b"4" in flags, has_dimension)
    if keyword[2]:
        dimension, verts, sizes, faces = _parse_binary(data[keyword.end() :], layout)
    else:
        text = as_text(data)
        start = keyword.end() - 3 * data.startswith(b"\xef")  # `as_text` removes the BOM.
        dimension, verts, sizes, faces = _parse_text(scan(text, start=start), layout)
    coordinates = verts.values[verts.starts[:, None] + np.arange(dimension)]
    if dimension == 2:
        coordinates = np.pad(coordinates, [(0, 0), (0, 1)])
    if layout.is_homogeneous:
        with np.errstate(all="ignore"):
            coordinates = coordinates / verts.values[verts.starts + dimension, None]
    polygons = Polygons(coordinates, faces.values[ranges(faces.starts, sizes)], sizes)
    return polygons, layout, verts.skip(dimension + layout.is_homogeneous), faces.skip(sizes)


def _parse_header(values: Array, layout: _Format) -> tuple[int, int, int]:
    """Return the dimension, the vertex count and the face count."""
    header = ([] if layout.has_dimension else [3]) + values[: 2 + layout.has_dimension].tolist()
    if len(header) < 3 or not all(x >= 0 and float(x).is_integer() for x in header):
        raise ValueError("its header lacks the counts of vertices and faces")
    dimension, vertex_count, face_count = map(int, header)
    if dimension not in (2, 3):
        raise ValueError(f"its vertices have {dimension} dimensions, expected 2 or 3")
    return dimension, vertex_count, face_count


def _parse_text(rows: Rows, layout: _Format) -> tuple[int, _Records, Array, _Records]:
    dimension, vertex_count, face_count = _parse_header(rows.values, layout)
    header_length = 3 + layout.has_dimension  # with the edge count, which some files leave out
    first_row = int(np.searchsorted(rows.offsets, header_length - 1))
    edge_count = max(rows.values[header_length - 1], 0) if len(rows.values) >= header_length else 0
    line_count = len(rows.positions) - first_row
    # Usually each record has its own line. What follows the faces, if anything, is edges.
    surplus_counts = (0, edge_count) if rows.offsets[first_row] == header_length else (0,)
    is_by_line = line_count - vertex_count - face_count in surplus_counts
    vertex_rows = rows.select(first_row, first_row + vertex_count)
    face_rows = rows.select(first_row + vertex_count, first_row + vertex_count + face_count)
    verts, faces = (
        _Records(rows.values, x.offsets[:-1], np.diff(x.offsets)) for x in (vertex_rows, face_rows)
    )
    has_coordinates = verts.counts >= dimension + layout.is_homogeneous
    sizes = rows.values[faces.starts]
    has_corners = (sizes >= 0) & (sizes < faces.counts)
    if is_by_line and has_coordinates.all() and has_corners.all():
        return dimension, verts, sizes.astype(np.int64), faces.skip(1)

    # Line breaks are optional, but without them all colors must have one width.
    body = rows.values[header_length:]
    for vertex_color_width in (4, 3) if layout.has_colors else (0,):
        width = layout.count_values(dimension, vertex_color_width)
        if width * vertex_count + face_count > len(body):
            continue
        for color_width in (0, 3, 4, 1):
            offsets = _find_faces(body, width * vertex_count, face_count, color_width)
            # A color ends with its line. Otherwise surplus faces could pass for colors.
            line_starts = rows.offsets[rows.offsets - header_length > offsets[0]] - header_length
            if offsets[-1] == len(body) and (
                not color_width or np.isin(line_starts, offsets).all()
            ):
                verts = _Records(
                    body, np.arange(vertex_count) * width, np.full(vertex_count, width)
                )
                faces = _Records(body, offsets[:-1], np.diff(offsets))
                return dimension, verts, faces.counts - 1 - color_width, faces.skip(1)
    if is_by_line:
        vertex_rows.require(has_coordinates, "has too few coordinates")
        face_rows.require(has_corners, "has too few corners")
    raise ValueError(
        f"its header claims {vertex_count} vertices and {face_count} faces, "
        f"but {line_count} lines follow"
    )


def _parse_binary(data: bytes, layout: _Format) -> tuple[int, _Records, Array, _Records]:
    integers, floats = (np.frombuffer(data, dtype, len(data) // 4) for dtype in (">i4", ">f4"))
    dimension, vertex_count, face_count = _parse_header(integers, layout)
    width, start = layout.count_values(dimension, 4), 3 + layout.has_dimension
    end, values = start + width * vertex_count, integers.astype(np.float64)
    if end + face_count > len(values) or (
        (offsets := _find_faces(values, end, face_count, -1))[-1] != len(values)
    ):
        raise ValueError(
            f"its header claims {vertex_count} vertices and {face_count} faces, "
            f"which do not match its {len(data)} bytes of big-endian data"
        )
    sizes = values[offsets[:-1]].astype(np.int64)
    color_starts, color_counts = offsets[:-1] + sizes + 2, np.diff(offsets) - sizes - 2
    # Each color moves back by one value, over its count, to where the text form has it.
    values[ranges(color_starts - 1, color_counts)] = floats[ranges(color_starts, color_counts)]
    verts = _Records(
        floats[start:end].astype(np.float32),
        np.arange(vertex_count) * width,
        np.full(vertex_count, width),
    )
    return dimension, verts, sizes, _Records(values, offsets[:-1] + 1, sizes + color_counts)


@jit
def _find_faces(values: Array, start: int, face_count: int, color_width: int) -> Array:
    """Return the offsets of the faces and of their end, which is -1 if `values` is too short.

    A negative `color_width` means that each face states its own, after its corners.
    """
    offsets = np.full(face_count + 1, -1)
    offsets[0] = offset = start
    for face in range(face_count):
        for _ in range(2 if color_width < 0 else 1):
            if offset >= len(values) or not 0 <= values[offset] < len(values) or values[offset] % 1:
                return offsets
            offset += 1 + int(values[offset])
        offset += max(color_width, 0)
        offsets[face + 1] = offset
    return offsets


def read_surface(path: Path) -> Surface:
    polygons, layout, verts, faces = _read_records(path)
    triangulation = build_triangulation(polygons)
    attributes, omitted = {}, [POINTS_AND_LINES] if (polygons.sizes < 3).any() else []
    if layout.has_normals:
        if (verts.counts > 0).any():
            attributes[NORMAL] = Attribute(verts.get_columns(3))
        verts = verts.skip(3)
    if layout.has_uvs and (verts.counts >= 2).all():
        attributes[UV] = Attribute(verts.skip(verts.counts - 2).get_columns(2))
        verts = verts._replace(counts=verts.counts - 2)
    # PyTorch3D writes colors under a plain OFF keyword. Undeclared normals have negative values.
    has_colors = layout.has_colors or (
        np.isin(verts.counts, (3, 4)).all() and (verts.get_columns(3) >= 0).all()
    )
    if has_colors and (verts.counts >= 3).any():
        attributes[COLOR] = Attribute(_read_colors(verts))
        verts = verts.skip(np.where(verts.counts >= 3, 4, 0))
    if (verts.counts > 0).any():
        omitted.append("vertex values other than coordinates, normals, colors and ST")

    parents = triangulation.polygon_indices
    if (faces.counts >= 3).any():
        attributes[FACE_COLOR] = Attribute(_read_colors(faces)[parents], "face")
        faces = faces.skip(np.where(faces.counts >= 3, 4, 0))
    elif (faces.counts == 1).all():
        indices = cast_losslessly(faces.get_columns(1), np.dtype(np.int32))
        attributes[_COLOR_INDEX], faces = Attribute(indices[parents], "face"), faces.skip(1)
    if (faces.counts > 0).any():
        omitted.append("face values other than corners and colors")
    return Surface(polygons.verts, triangulation.faces, attributes, omitted=tuple(omitted))


def _read_colors(records: _Records) -> Array:
    records = records._replace(counts=records.counts * (records.counts >= 3))
    return normalize_colors(
        records.get_columns(min(records.counts.max(), 4), np.nan), _DEFAULT_COLOR
    )


def _select_columns(surface: Surface) -> tuple[dict[str, Array], dict[str, Array]]:
    """Return the vertex columns and the face columns of a flattened surface, in file order."""
    vertex_columns: dict[str, Array] = {}
    face_columns: dict[str, Array] = {}
    for key in (NORMAL, COLOR, UV, FACE_COLOR, _COLOR_INDEX):
        if key not in surface.attributes:
            continue
        values, domain, _ = surface.attributes[key]
        if key in (COLOR, FACE_COLOR):
            values = _BYTE_COLORS.encode(add_alpha(values))
        if domain == "vertex" and key != _COLOR_INDEX:
            vertex_columns[key] = values[:, :2] if key == UV else values
        elif domain == "face" and key != NORMAL and not face_columns:
            face_columns[key] = values
    return vertex_columns, face_columns


def find_discarded_data(surface: Surface) -> list[str]:
    vertex_columns, face_columns = _select_columns(flatten_attributes(surface))
    return list_other_contents(surface, [*vertex_columns, *face_columns])


def write_surface(path: Path, surface: Surface, side_files: SideFiles) -> None:
    surface = flatten_attributes(surface)
    vertex_columns, face_columns = _select_columns(surface)
    flags = {UV: b"ST", COLOR: b"C", NORMAL: b"N"}
    keyword = b"".join(flag for key, flag in flags.items() if key in vertex_columns) + b"OFF"
    with path.open("wb") as file:
        file.write(b"%s\n%d %d 0\n" % (keyword, len(surface.verts), len(surface.faces)))
        file.write(format_rows(b"", surface.verts, *vertex_columns.values()))
        file.write(format_rows(b"3 ", surface.faces, *face_columns.values()))
