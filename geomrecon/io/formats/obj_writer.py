"""Writes Wavefront OBJ."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from geomrecon._kernels.cpu import Array
from geomrecon.io.formats import mtl
from geomrecon.io.formats.attributes import (
    UniqueNames,
    add_alpha,
    get_source_data,
    list_other_contents,
    split_color_seams,
)
from geomrecon.io.formats.text import encode_line, format_nested_lists, format_rows, sanitize_line
from geomrecon.io.polygons import weld
from geomrecon.io.side_files import SideFiles
from geomrecon.io.surfaces import COLOR, FACE_COLOR, NORMAL, UV, Material, Surface

# OBJ stores face colors only as materials, and importers are unusably slow with many more.
_MAX_COLOR_MATERIAL_COUNT = 4096


class ObjSource(NamedTuple):
    comments: list[str]
    library: mtl.Library
    statements: list[tuple[int, str, str]]  # the index of the next triangle, keyword, argument
    corner_masks: dict[str, Array]  # (F, 3): which corners have a `UV` or a `NORMAL`
    face_count: int


def find_discarded_data(surface: Surface) -> list[str]:
    surface = _convert_face_colors(surface)
    discarded = list_other_contents(
        surface, [COLOR, UV, NORMAL, "materials", "textures", "part names"]
    )
    colors = surface.attributes.get(COLOR)
    if colors and (colors.values[:, 3:] != 1).any() and not get_source_data(surface, ObjSource):
        discarded.append("the alpha of vertex colors")
    return discarded + mtl.find_discarded_textures(surface.materials)


def write_surface(path: Path, surface: Surface, side_files: SideFiles) -> None:
    surface = _convert_face_colors(split_color_seams(surface))
    face_count, vertex_columns = len(surface.faces), [surface.verts]
    source = get_source_data(surface, ObjSource)
    if COLOR in surface.attributes:
        # Some readers skip a vertex with seven values, so only a source that had alpha gets it.
        vertex_columns.append(
            surface.attributes[COLOR].values[:, : 4 if source else 3].astype("f4")
        )
    order: Array | slice
    if source:
        # The children of each source face are written consecutively, between the same statements.
        child_count = face_count // max(source.face_count, 1)
        order = np.arange(face_count).reshape(child_count, source.face_count).T.ravel()
        statements = [(index * child_count, key, text) for index, key, text in source.statements]
        comments, library = source.comments, source.library
    else:
        order, statements, materials = _build_statements(surface)
        comments = ["# geomrecon"]
        library = mtl.build_library(materials, f"{side_files.path.stem}.mtl" if materials else "")

    header = [*comments, *(f"mtllib {name}" for name in mtl.write_library(library, side_files))]
    chunks = [*map(encode_line, header), format_rows(b"v ", *vertex_columns)]
    fields = {}
    for key, prefix in ((UV, b"vt "), (NORMAL, b"vn ")):
        if attribute := surface.attributes.get(key):
            values = attribute.values.astype(np.float32) if key == NORMAL else attribute.values
            chunks.append(format_rows(prefix, values))
            fields[key] = attribute.get_corner_indices(surface.faces) + 1
            if source:
                fields[key] *= np.tile(source.corner_masks[key].all(1), child_count)[:, None]
    face_lines = _format_faces(surface.faces + 1, fields, order)
    with path.open("wb") as file:
        file.writelines(chunks)
        file.writelines(_insert_statements(face_lines, statements))


def _format_faces(faces: Array, fields: dict[str, Array], order: Array | slice) -> bytes:
    """Format one-based (F, 3) indices. In `fields`, 0 means that a corner has no such index."""
    if not fields or not len(faces):
        return format_rows(b"f ", faces[order])
    columns = [faces, fields.get(UV, np.zeros_like(faces)), fields.get(NORMAL)]
    corners = np.stack([column for column in columns if column is not None], 2)[order]
    nested = format_nested_lists(corners)
    if not corners.all():
        nested = nested.replace(b",0,0]", b"]").replace(b",0]", b"]").replace(b",0,", b",,")
    text = nested[3:-3].replace(b"]],[[", b"\nf ").replace(b"],[", b" ").replace(b",", b"/")
    return b"f " + text + b"\n"


def _insert_statements(face_lines: bytes, statements: list[tuple[int, str, str]]) -> list[bytes]:
    if not statements:
        return [face_lines]
    offsets = np.append(0, np.flatnonzero(np.frombuffer(face_lines, np.uint8) == ord("\n")) + 1)
    chunks, start = [], 0
    for face_index, keyword, argument in statements:
        chunks += [face_lines[start : offsets[face_index]], encode_line(f"{keyword} {argument}")]
        start = offsets[face_index]
    return [*chunks, face_lines[start:]]


def _build_statements(
    surface: Surface,
) -> tuple[Array | slice, list[tuple[int, str, str]], dict[str, Material]]:
    """Return the face order, the `o` and `usemtl` statements, and the materials by unique name."""
    if not (surface.parts or surface.materials) or not len(surface.faces):
        return slice(None), [], {}
    unassigned = np.full(len(surface.faces), -1)
    face_parts = unassigned if surface.face_parts is None else surface.face_parts
    face_materials = unassigned if surface.face_materials is None else surface.face_materials
    # -1 sorts first, but a later part needs a statement that ends the previous material.
    order = np.lexsort((face_materials, face_parts))
    face_parts, face_materials = face_parts[order], face_materials[order]
    needs_default = ((face_materials[1:] < 0) & (face_materials[:-1] >= 0)).any()
    materials = [*surface.materials, *([Material("default")] if needs_default else [])]
    unique_names = UniqueNames()
    names = [unique_names.add(sanitize_line(x.name or "") or "material") for x in materials]

    statements = []
    starts_part = np.diff(face_parts, prepend=-1) != 0
    starts_material = np.diff(face_materials, prepend=-1) != 0
    for index in np.flatnonzero(starts_part | starts_material).tolist():
        if starts_part[index]:
            statements.append(
                (index, "o", sanitize_line(surface.parts[face_parts[index]]) or "part")
            )
        if starts_material[index] or face_materials[index] >= 0:
            statements.append((index, "usemtl", names[face_materials[index]]))
    return order, statements, dict(zip(names, materials, strict=True))


def _convert_face_colors(surface: Surface) -> Surface:
    """Replace `FACE_COLOR` with one material for each distinct color and original material."""
    if FACE_COLOR not in surface.attributes:
        return surface
    attributes = dict(surface.attributes)
    colors = add_alpha(attributes.pop(FACE_COLOR).values)
    indices = np.full(len(colors), -1) if surface.face_materials is None else surface.face_materials
    palette, face_materials = weld(np.column_stack([indices, colors]))
    if len(palette) > _MAX_COLOR_MATERIAL_COUNT:
        return surface
    originals = [*surface.materials, Material("color")]
    materials = [
        replace(originals[int(index)], base_color=color, opacity=alpha)
        for index, *color, alpha in palette.tolist()
    ]
    return replace(
        surface, attributes=attributes, materials=materials, face_materials=face_materials
    )
