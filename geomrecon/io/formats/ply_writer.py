"""Writes Stanford PLY, with textures in the convention of MeshLab."""

import re
from dataclasses import fields, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from geomrecon._kernels.cpu import Array
from geomrecon.io.formats.attributes import (
    Encoding,
    UniqueNames,
    flatten_attributes,
    get_encoding,
    get_source_data,
    list_other_contents,
)
from geomrecon.io.formats.ply_elements import Column, write_file
from geomrecon.io.formats.text import sanitize_line
from geomrecon.io.side_files import SideFiles
from geomrecon.io.surfaces import COLOR, FACE_COLOR, NORMAL, UV, Attribute, Surface, Texture

LIST = "list"  # the `Encoding.kind` of a list property

_COLOR_NAMES = ("red", "green", "blue", "alpha")
_DEFAULT_NAMES = {
    NORMAL: ("nx", "ny", "nz"),
    COLOR: _COLOR_NAMES,
    FACE_COLOR: _COLOR_NAMES,
    UV: ("s", "t", "texture_w"),
}


class PlySource(NamedTuple):
    comments: list[str]
    encodings: dict[str, Encoding]
    elements: list[tuple[str, int, list[Column]]]  # all but vertices and faces


def find_discarded_data(surface: Surface) -> list[str]:
    attributes = flatten_attributes(surface).attributes
    stored = [key for key, x in attributes.items() if x.domain != "corner" or key == UV]
    materials = surface.materials
    names = [field.name for field in fields(materials[0])] if materials else []
    if all(getattr(x, name) is None for x in materials for name in names if name != "textures"):
        stored.append("materials")
    slots = sorted({slot for material in materials for slot in material.textures} - {"base_color"})
    return list_other_contents(surface, [*stored, "textures"]) + [f"{x} textures" for x in slots]


def write_surface(path: Path, surface: Surface, side_files: SideFiles) -> None:
    source = get_source_data(surface, PlySource) or PlySource([], {}, [])
    textures, texture_numbers = _number_textures(surface)
    surface = flatten_attributes(_apply_texture_transforms(surface, textures, texture_numbers))
    face_count = len(surface.faces)
    columns = {
        "vertex": [Column(axis, surface.verts[:, index]) for index, axis in enumerate("xyz")],
        "face": [_build_list_column("vertex_indices", surface.faces.astype(np.int32))],
    }
    attributes = dict(surface.attributes)
    if uvs := attributes.get(UV):
        encoding = get_encoding(UV, uvs.values, source.encodings, ())
        if uvs.domain == "corner" or encoding.kind == LIST:
            values = attributes.pop(UV).values[uvs.get_corner_indices(surface.faces), :2]
            values = encoding.encode(values).reshape(face_count, 6)
            columns["face"].append(_build_list_column("texcoord", values))
    if textures and texture_numbers.any():
        columns["face"].append(Column("texnumber", texture_numbers))

    unique_names = {domain: UniqueNames(x.name for x in items) for domain, items in columns.items()}
    # Reserved attributes come first, so that user data cannot take their names.
    for key in sorted(attributes, key=lambda key: key not in _DEFAULT_NAMES):
        values, domain, _ = attributes[key]
        if domain != "corner":
            names = _get_default_names(key, values.shape[1])
            encoding = get_encoding(key, values, source.encodings, names)
            values, names = (
                encoding.encode(values),
                tuple(map(unique_names[domain].add, encoding.names)),
            )
            if encoding.kind == LIST:
                columns[domain].append(_build_list_column(names[0], values))
            else:
                columns[domain] += map(Column, names, values.T)

    file_names = [x.name if x.data is None else side_files.add(x.name, x.data) for x in textures]
    comments = [*source.comments, *(f"comment TextureFile {name}" for name in file_names)]
    elements = [
        ("vertex", len(surface.verts), columns["vertex"]),
        ("face", face_count, columns["face"]),
    ]
    write_file(path, comments, elements + source.elements)


def _build_list_column(name: str, values: Array) -> Column:
    return Column(name, values.ravel(), np.full(len(values), values.shape[1], np.int32))


def _get_default_names(key: str, channel_count: int) -> tuple[str, ...]:
    if key in _DEFAULT_NAMES:
        return _DEFAULT_NAMES[key][:channel_count]
    # Readers search the header for its last line as a substring.
    name = re.sub(r"\s", "_", sanitize_line(key)).replace("end_header", "end-header") or "attribute"
    return (name,) if channel_count == 1 else tuple(f"{name}_{i}" for i in range(channel_count))


def _number_textures(surface: Surface) -> tuple[list[Texture], Array]:
    """Return the distinct base color textures, and each face's index among them, or -1."""
    textures = [material.textures.get("base_color") for material in surface.materials]
    numbers = {
        texture: index for index, texture in enumerate(dict.fromkeys(filter(None, textures)))
    }
    material_numbers = np.array([*(numbers[x] if x else -1 for x in textures), -1], np.int32)
    if surface.face_materials is None:
        return list(numbers), np.broadcast_to(np.int32(-1), len(surface.faces))
    return list(numbers), material_numbers[surface.face_materials]


def _apply_texture_transforms(surface: Surface, textures: list[Texture], numbers: Array) -> Surface:
    """PLY has no texture transforms, so they go into the texture coordinates."""
    if UV not in surface.attributes or all(
        (x.scale, x.offset) == ((1, 1), (0, 0)) for x in textures
    ):
        return surface
    transforms = np.array([*((x.scale, x.offset) for x in textures), ((1, 1), (0, 0))])[numbers]
    attribute = surface.attributes[UV]
    uvs = attribute.values[attribute.get_corner_indices(surface.faces), :2]
    uvs = (uvs * transforms[:, :1] + transforms[:, 1:]).reshape(-1, 2)
    attribute = Attribute(uvs, "corner", np.arange(len(uvs)).reshape(-1, 3))
    return replace(surface, attributes={**surface.attributes, UV: attribute})
