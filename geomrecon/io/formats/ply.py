"""Reads Stanford PLY."""

import re
from pathlib import Path
from typing import Literal

import numpy as np

from geomrecon._kernels.cpu import Array
from geomrecon.io.formats.attributes import (
    POINTS_AND_LINES,
    AttributeTable,
    Encoding,
    TextureLoader,
    cast_losslessly,
)
from geomrecon.io.formats.ply_elements import Column, Element, File, read_columns, read_file
from geomrecon.io.formats.ply_writer import LIST, PlySource, find_discarded_data, write_surface
from geomrecon.io.polygons import (
    Polygons,
    Triangulation,
    build_triangulation,
    ranges,
    triangulate_strips,
    weld,
)
from geomrecon.io.surfaces import (
    COLOR,
    FACE_COLOR,
    NORMAL,
    UV,
    Attribute,
    Material,
    Source,
    Surface,
)

__all__ = ["find_discarded_data", "read", "read_surface", "write_surface"]

_CORNER_NAMES = ("vertex_indices", "vertex_index")
_TEXTURE_FILE = re.compile(r"comment\s+TextureFile\s+(.+)", re.IGNORECASE)
# Names of the channels of reserved attributes. A fourth channel is optional.
_CHANNEL_NAMES = {
    NORMAL: ["nx ny nz", "normal_x normal_y normal_z"],
    COLOR: [
        "red green blue alpha",
        "diffuse_red diffuse_green diffuse_blue diffuse_alpha",
        "r g b a",
    ],
    UV: ["s t", "texture_u texture_v", "u v", "texture_s texture_t"],
}


def read(path: Path) -> Polygons:
    file = read_file(path)
    if file.byte_order == "<" and (polygons := _read_fixed_rows(file.body, file.elements)):
        return polygons
    indices = [_find_geometry_properties(element) for element in file.elements]
    return _build_polygons(file, read_columns(file, indices))


def _read_fixed_rows(body: Array, elements: list[Element]) -> Polygons | None:
    """Read the usual binary file, with triangles only, without a walk. Return None for others."""
    match elements:
        case [("vertex", count, [x, y, z, *rest]), ("face", rows, [(name, item, length)])] if (
            [x, y, z] == [(axis, x.dtype, None) for axis in "xyz"]
            and x.dtype.kind == "f"
            and name in _CORNER_NAMES
            and length == np.uint8
            and all(other.length_dtype is None for other in rest)
        ):
            width = sum(each.dtype.itemsize for each in (x, y, z, *rest))
            start, stride = count * width, 1 + 3 * item.itemsize
            if rows and len(body) == start + rows * stride and (body[start::stride] == 3).all():
                verts = np.ndarray(count, f"V{3 * x.dtype.itemsize}", body, 0, width).copy()
                corners = np.ndarray(rows, f"V{stride - 1}", body, start + 1, stride).copy()
                verts, sizes = verts.view(x.dtype).reshape(-1, 3), np.full(rows, 3)
                return Polygons(verts, corners.view(item), sizes)
    return None


def _find_geometry_properties(element: Element) -> list[int]:
    """Return the indices of the coordinates of vertices, or of the corners of faces."""
    names = [item.name.lower() for item in element.properties]
    if element.name == "vertex":
        scalars = {item.name.lower() for item in element.properties if item.length_dtype is None}
        if not {"x", "y", "z"} <= scalars:
            raise ValueError(f"its vertices need x, y and z, but have {', '.join(names)}")
        return [names.index(axis) for axis in "xyz"]
    if element.name not in ("face", "tristrips"):
        return []
    lists = [i for i, item in enumerate(element.properties) if item.length_dtype is not None]
    standard = [index for index in lists if names[index] in _CORNER_NAMES]
    return (standard or [index for index in lists if names[index].startswith("vert")])[:1]


def _build_polygons(file: File, geometry: list[list[Column]]) -> Polygons:
    """Return the faces, followed by the triangles of the strips."""
    columns = {x.name: items for x, items in zip(file.elements, geometry, strict=True) if items}
    if "vertex" not in columns:
        raise ValueError("its header declares no vertices")
    axes = [column.values for column in columns["vertex"]]
    verts = np.stack(axes, 1, dtype=np.result_type(np.float32, *axes))
    corners = sizes = np.zeros(0, np.int64)
    if "face" in columns:
        corners, sizes = columns["face"][0].values, np.asarray(columns["face"][0].sizes)
    for _, indices, list_sizes in columns.get("tristrips", []):
        # A strip ends with its list, or at the index -1.
        indices = np.insert(indices.astype(np.float64), np.cumsum(np.asarray(list_sizes)), -1)
        is_end = (indices == -1) | (indices == 2**32 - 1)
        strip_sizes = np.diff(np.flatnonzero(is_end), prepend=-1) - 1
        triangles = triangulate_strips(indices[~is_end], strip_sizes)[0]
        corners, sizes = np.append(corners, triangles), np.append(sizes, np.full(len(triangles), 3))
    return Polygons(verts, corners, sizes)


def read_surface(path: Path) -> Surface:
    file = read_file(path)
    all_columns = read_columns(file, [range(len(element.properties)) for element in file.elements])
    geometry, elements = [], []
    for element, columns in zip(file.elements, all_columns, strict=True):
        indices = _find_geometry_properties(element)
        geometry.append([columns[index] for index in indices])
        other_columns = [
            column._replace(values=cast_losslessly(column.values, item.dtype))
            for index, (column, item) in enumerate(zip(columns, element.properties, strict=True))
            if index not in indices
        ]
        elements.append((element.name, element.row_count, other_columns))
    polygons = _build_polygons(file, geometry)
    triangulation = build_triangulation(polygons)
    vertex_columns, face_columns, strip_columns = (
        {x.name: x for name, count, columns in elements if name == key and count for x in columns}
        for key in ("vertex", "face", "tristrips")
    )
    face_columns = {name: _pad_column(x, len(polygons.sizes)) for name, x in face_columns.items()}

    table, loader = AttributeTable(), TextureLoader(path)
    omitted = [f"the strip property {name!r}" for name in strip_columns]
    _add_texcoords(table, face_columns, polygons, triangulation)
    references = [match[1] for line in file.comments if (match := _TEXTURE_FILE.match(line))]
    textures = [loader.load(reference.replace("<this>", path.stem)) for reference in references]
    parents = triangulation.polygon_indices
    face_materials = np.zeros(len(parents), np.int64)
    if textures and "texnumber" in face_columns and face_columns["texnumber"].sizes is None:
        numbers = face_columns.pop("texnumber").values[parents]
        face_materials = np.where(
            (numbers >= 0) & (numbers < len(textures)), numbers.astype("i8"), -1
        )
    omitted += _add_columns(table, vertex_columns, "vertex", slice(None))
    omitted += _add_columns(table, face_columns, "face", parents)
    if (polygons.sizes < 3).any():
        omitted.append(POINTS_AND_LINES)
    if file.has_undeclared_values:
        omitted.append("values that the header does not declare")

    elements = [item for item in elements if item[0] not in ("vertex", "face", "tristrips")]
    comments = [line for line in file.comments if not _TEXTURE_FILE.match(line)]
    contents = tuple(f"the PLY element {name!r}" for name, count, _ in elements if count)
    return Surface(
        polygons.verts,
        triangulation.faces,
        table.attributes,
        [Material(textures={"base_color": texture}) for texture in textures],
        face_materials if textures else None,
        source=Source((".ply",), PlySource(comments, table.encodings, elements), contents),
        omitted=tuple(omitted),
        unread_files=tuple(loader.unread_files),
    )


def _pad_column(column: Column, row_count: int) -> Column:
    """Give the triangles of strips zeros, or empty lists."""
    if column.sizes is None:
        return column._replace(values=np.pad(column.values, (0, row_count - len(column.values))))
    return column._replace(sizes=np.pad(column.sizes, (0, row_count - len(column.sizes))))


def _add_texcoords(
    table: AttributeTable,
    face_columns: dict[str, Column],
    polygons: Polygons,
    triangulation: Triangulation,
) -> None:
    """Move the per-corner `texcoord` lists from `face_columns` to `table`. They may be empty."""
    _, values, sizes = face_columns.get("texcoord", Column("", np.zeros(0)))
    if sizes is None or ((sizes != 0) & (sizes != 2 * polygons.sizes)).any():
        return
    del face_columns["texcoord"]
    if len(values):
        uvs = np.zeros((len(polygons.corners), 2), np.result_type(np.float32, values))
        uvs[ranges(polygons.sizes.cumsum() - polygons.sizes, sizes // 2)] = values.reshape(-1, 2)
        uvs, indices = weld(uvs)
        table.attributes[UV] = Attribute(uvs, "corner", indices[triangulation.corner_indices])
        table.encodings[UV] = Encoding(("texcoord",), uvs.dtype, kind=LIST)


def _add_columns(
    table: AttributeTable,
    columns: dict[str, Column],
    domain: Literal["vertex", "face"],
    rows: Array | slice,
) -> list[str]:
    """Add `rows` of each column to `table`. Name the columns that no attribute can represent."""
    scalars = {name.lower(): column for name, column in columns.items() if column.sizes is None}
    used_names: set[str] = set()
    for key, alternatives in _CHANNEL_NAMES.items():
        key = FACE_COLOR if (key, domain) == (COLOR, "face") else key
        for names in map(str.split, alternatives):
            is_valid = key not in table.attributes and (key, domain) != (UV, "face")
            if is_valid and scalars.keys() >= set(names[:3]):
                channels = [scalars[name] for name in names if name in scalars]
                values = np.stack([channel.values for channel in channels], 1)[rows]
                encoding = Encoding(tuple(channel.name for channel in channels), values.dtype)
                table.add(key, values, domain, encoding)
                used_names.update(encoding.names)
    omitted = []
    for name, values, sizes in columns.values():
        if name in used_names or not len(values):
            continue
        if sizes is not None and (sizes != sizes[0]).any():
            omitted.append(f"the {domain} property {name!r}, whose lists vary in length")
            continue
        encoding = Encoding((name,), values.dtype, kind="" if sizes is None else LIST)
        table.add(
            None, values.reshape(-1, 1 if sizes is None else sizes[0])[rows], domain, encoding
        )
    return omitted
