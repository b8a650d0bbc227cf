"""Conversions between a `Surface` and the unstructured grid that VTK and VTU files both store."""

import warnings
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from geomrecon._kernels.cpu import Array
from geomrecon.io.deformation import compute_area_vectors, normalize
from geomrecon.io.formats.attributes import (
    POINTS_AND_LINES,
    AttributeTable,
    Encoding,
    UniqueNames,
    flatten_attributes,
    get_encoding,
    get_source_data,
    list_other_contents,
)
from geomrecon.io.polygons import Polygons, build_triangulation, ranges, triangulate_strips
from geomrecon.io.surfaces import COLOR, FACE_COLOR, NORMAL, UV, Source, Surface

POLY_VERTEX, POLY_LINE, TRIANGLE, STRIP, POLYGON, PIXEL, QUAD = 2, 4, 5, 6, 7, 8, 9
_POLYHEDRON = 42
_CURVED_LINES = (21, 35, 68, 75)
_CURVED_SURFACES = (22, 23, 28, 30, 34, 36, 69, 70, 76, 77)
_DEFAULT_NAMES = {COLOR: "Colors", FACE_COLOR: "Colors", NORMAL: "Normals", UV: "TCoords"}
_COLOR_NAMES = ("rgb", "rgba", "color", "colors")
_UV_NAMES = ("tcoords", "texturecoordinates", "texture coordinates", "uv")

Association = Literal["point", "cell", "field"]


class Cells(NamedTuple):
    corners: Array
    sizes: Array
    types: Array

    def select(self, mask: Array) -> "Cells":
        return Cells(self.corners[mask.repeat(self.sizes)], self.sizes[mask], self.types[mask])


class DataArray(NamedTuple):
    association: Association
    name: str
    values: Array  # (N, C)
    role: str = ""  # as VTU spells it: "Scalars", "Vectors", "Normals", "TCoords", ...


class _GridSource(NamedTuple):
    encodings: dict[str, Encoding]
    other_cells: Cells  # points, lines and solids
    other_cell_values: dict[str, Array]
    field_arrays: list[DataArray]


def check_count(name: str, values: Array, claimed: int) -> Array:
    if len(values) != claimed:
        held = "less" if len(values) < claimed else "more"
        raise ValueError(f"it claims {claimed} values for {name}, but holds {held}")
    return values


def concatenate_cells(blocks: Sequence[Cells]) -> Cells:
    for corners, sizes, types in blocks:
        if len(types) != len(sizes):
            raise ValueError(f"it has {len(sizes)} cells, but gives the types of {len(types)}")
        if (sizes < 0).any() or sizes.sum(dtype=float) != len(corners):
            raise ValueError(
                f"its cells' sizes do not add up to the {len(corners)} corners it holds"
            )
    if not blocks:
        return Cells(*np.zeros((3, 0), np.int64))
    return blocks[0] if len(blocks) == 1 else Cells(*map(np.concatenate, zip(*blocks, strict=True)))


def _is_solid(types: Array) -> Array:
    return (types > QUAD) & ~np.isin(types, _CURVED_LINES)


def extract_polygons(verts: Array, cells: Cells) -> Polygons:
    """Return the two-dimensional cells. Points, lines and solids give no faces."""
    polygons = _convert_cells(verts, cells)[0]
    if (cells.types > QUAD).any() and (count := np.count_nonzero(_is_solid(cells.types))):
        warnings.warn(f"{count} solid cells were left out, and only flat ones read", stacklevel=2)
    return polygons


def _convert_cells(verts: Array, cells: Cells) -> tuple[Polygons, Array]:
    """Return polygons in cell order, and the cell index of each."""
    verts = verts.astype(np.result_type(np.float32, verts)).reshape(-1, 3)
    corners, sizes, types = cells
    if (types == TRIANGLE).all():
        return Polygons(verts, corners, sizes), np.arange(len(sizes))
    if np.isin(types, _CURVED_SURFACES).any():
        raise ValueError("it has curved cells; triangulate it first")
    is_flat = (types >= TRIANGLE) & (types <= QUAD)
    if not is_flat.any() and _is_solid(types).any():
        raise ValueError("it holds solid cells only; extract their surface first")
    starts = sizes.cumsum() - sizes
    if (sizes[types == PIXEL] != 4).any():
        raise ValueError("it has a pixel cell that does not have 4 corners")
    # The corners of a pixel are in raster order.
    corners, third = corners.copy(), starts[types == PIXEL] + 2
    corners[third], corners[third + 1] = corners[third + 1], corners[third]

    is_strip = types == STRIP
    triangles, strip_indices = triangulate_strips(*cells.select(is_strip)[:2])
    polygon_cells = np.flatnonzero(is_flat & ~is_strip & (sizes > 0))
    cell_indices = np.append(polygon_cells, np.flatnonzero(is_strip)[strip_indices])
    order = cell_indices.argsort(kind="stable")
    starts = np.append(starts[polygon_cells], len(corners) + 3 * np.arange(len(triangles)))[order]
    sizes = np.append(sizes[polygon_cells], np.full(len(triangles), 3))[order]
    corners = np.append(corners, triangles)[ranges(starts, sizes)]
    return Polygons(verts, corners, sizes), cell_indices[order]


def build_surface(
    verts: Array, cells: Cells, arrays: Sequence[DataArray], omitted: Sequence[str]
) -> Surface:
    polygons, cell_indices = _convert_cells(verts, cells)
    faces, _, polygon_indices = build_triangulation(polygons)
    face_cells, omitted = cell_indices[polygon_indices], list(omitted)
    is_other = (cells.types != _POLYHEDRON) & (cells.types != STRIP) & (cells.sizes > 0)
    is_other[face_cells] = False
    if (cells.types == _POLYHEDRON).any():
        omitted.append("polyhedron cells")

    table, other_values = AttributeTable(), {}
    row_counts = {"point": len(polygons.verts), "cell": len(cells.sizes)}
    # Point normals and arrays with a role have the first claim on a reserved key.
    for array in sorted(arrays, key=lambda array: (array.association != "point", not array.role)):
        association, name, values, role = array
        if association == "field":
            continue
        if len(values) != row_counts[association]:
            omitted.append(f"the array {name!r}, which has {len(values)} rows")
            continue
        key, encoding = _get_reserved_key(array), Encoding((name,), values.dtype, kind=role)
        key = None if key in table.attributes else key
        if association == "point":
            table.add(key, values, "vertex", encoding)
        else:
            other_values[table.add(key, values[face_cells], "face", encoding)] = values[is_other]

    field_arrays = [array for array in arrays if array.association == "field"]
    source = _GridSource(table.encodings, cells.select(is_other), other_values, field_arrays)
    is_solid = _is_solid(source.other_cells.types)
    is_present = {
        POINTS_AND_LINES: not is_solid.all(),
        "solid cells": is_solid.any(),
        **{f"the field array {array.name!r}": True for array in field_arrays},
    }
    return Surface(
        polygons.verts,
        faces,
        table.attributes,
        source=Source((".vtk", ".vtu"), source, tuple(filter(is_present.get, is_present))),
        omitted=tuple(omitted),
    )


def _get_reserved_key(array: DataArray) -> str | None:
    association, name, values, role = array
    name, width, is_float = name.lower(), values.shape[1], values.dtype.kind == "f"
    if is_float and width == 3 and (role == "Normals" or name in ("normal", "normals")):
        return NORMAL
    if is_float and width in (2, 3) and (role == "TCoords" or name in _UV_NAMES):
        return UV if association == "point" else None
    is_color = values.dtype == np.uint8 and (role == "Scalars" or name in _COLOR_NAMES)
    if is_float and name in _COLOR_NAMES:
        is_color = ((values >= 0) & (values <= 1)).all()
    if is_color and width in (3, 4):
        return COLOR if association == "point" else FACE_COLOR
    return None


def find_discarded_data(surface: Surface) -> list[str]:
    attributes = flatten_attributes(surface).attributes
    return list_other_contents(surface, [k for k, x in attributes.items() if x.domain != "corner"])


def build_grid(surface: Surface) -> tuple[Array, Cells, list[DataArray]]:
    """Return the points, cells and arrays to write. The triangles are the first cells."""
    surface, face_count = flatten_attributes(surface), len(surface.faces)
    source = get_source_data(surface, _GridSource)
    cells = Cells(
        surface.faces.ravel(), np.full(face_count, 3), np.full(face_count, TRIANGLE, "u1")
    )
    if source:
        cells = concatenate_cells([cells, source.other_cells])
    arrays, unique_names = [], {"vertex": UniqueNames(), "face": UniqueNames()}
    for key, (values, domain, _) in surface.attributes.items():
        if domain == "corner":
            continue
        names = (_DEFAULT_NAMES.get(key, key),)
        encoding = get_encoding(key, values, source.encodings if source else {}, names)
        if (domain, encoding.kind, values.shape[1]) == ("face", "Normals", 3) and key != NORMAL:
            # The point normals have the reserved key, so these did not follow the vertices.
            normals = normalize(compute_area_vectors(surface.verts, surface.faces))
            values = normals * np.where((normals * values).sum(1, keepdims=True) < 0, -1, 1)
        values = encoding.encode(values)
        if source and domain == "face":
            values = np.concatenate([values, source.other_cell_values[key]])
        role = "Scalars" if key in (COLOR, FACE_COLOR) and not source else encoding.kind
        name = unique_names[domain].add(encoding.names[0] or "array")
        arrays.append(DataArray("point" if domain == "vertex" else "cell", name, values, role))
    return surface.verts, cells, arrays + (source.field_arrays if source else [])
