"""Builds a glTF tree from surfaces that did not come from glTF."""

import itertools
import re
from collections.abc import Iterator, Sequence

import numpy as np

from geomrecon._kernels.cpu import Array
from geomrecon.io.deformation import compute_area_vectors, normalize
from geomrecon.io.gltf.document import Json, find_extensions
from geomrecon.io.gltf.materials import export_materials, find_discarded_material_data
from geomrecon.io.gltf.serialization import build_attribute, build_indices
from geomrecon.io.surfaces import (
    COLOR,
    FACE_COLOR,
    NORMAL,
    UV,
    Material,
    Surface,
    describe_attribute,
    split_vertices,
)


def export_surfaces(surfaces: Sequence[Surface]) -> Json:
    """Return a tree with a node for each part, and a primitive for each material of a part."""
    tree: Json = {"asset": {"version": "2.0", "generator": "geomrecon"}, "nodes": [], "meshes": []}
    materials: list[Material] = []
    for surface in surfaces:
        if not len(surface.faces):
            continue
        for part_index, primitives in _build_meshes(surface, len(materials)):
            name = {} if part_index < 0 else {"name": surface.parts[part_index]}
            tree["nodes"].append({"mesh": len(tree["meshes"]), **name})
            tree["meshes"].append({"primitives": primitives, **name})
        materials += surface.materials
    if tree["nodes"]:
        tree |= {"scene": 0, "scenes": [{"nodes": list(range(len(tree["nodes"])))}]}
    export_materials(tree, materials, any(UV in surface.attributes for surface in surfaces))
    return tree | {"extensionsUsed": sorted(find_extensions(tree["materials"]))}


def find_discarded_exports(surface: Surface) -> list[str]:
    semantics, has_uvs = _assign_semantics(surface), UV in surface.attributes
    discarded = [describe_attribute(name) for name in surface.attributes if name not in semantics]
    if has_uvs and surface.attributes[UV].values[:, 2:].any():
        discarded.append("third texture coordinates")
    for material in surface.materials:
        discarded += find_discarded_material_data(material, has_uvs)
    return discarded


def _assign_semantics(surface: Surface) -> dict[str, str]:
    """Return glTF's name for each attribute that it can store."""
    attributes = surface.attributes
    semantics = {NORMAL: "NORMAL"} if NORMAL in attributes else {}
    for semantic, pattern, channel_counts in (
        ("TEXCOORD", rf"{UV}\d*", (2, 3)),
        ("COLOR", rf"{COLOR}\d*|{FACE_COLOR}", (3, 4)),
    ):
        names = [x for x in sorted(attributes) if re.fullmatch(pattern, x)]
        names = [x for x in names if attributes[x].values.shape[1] in channel_counts]
        semantics |= {name: f"{semantic}_{number}" for number, name in enumerate(names)}
    for name, (values, *_) in attributes.items():
        semantic = "_" + name.upper().removeprefix("_")
        # glTF has no vertex attribute of 32-bit integers, so float32 must hold them exactly.
        is_exact = values.dtype.kind == "f" or not (values.astype(np.float32) != values).any()
        is_storable = is_exact and 1 <= values.shape[1] <= 4 and np.isfinite(values).all()
        if name not in semantics and semantic not in semantics.values() and is_storable:
            semantics[name] = semantic
    return semantics


def _convert_values(semantic: str, values: Array, verts: Array, faces: Array) -> Array:
    if semantic == "NORMAL":
        # glTF requires unit length, and other formats use zero for a corner without a normal.
        normals = normalize(values.astype(np.float64))
        if not (is_valid := normals.any(1, keepdims=True)).all():
            fallbacks = np.zeros_like(normals)
            fallbacks[faces] = normalize(compute_area_vectors(verts, faces))[:, None]
            fallbacks[~fallbacks.any(1), 2] = 1
            normals = np.where(is_valid, normals, fallbacks)
        return normals
    if semantic.startswith("TEXCOORD"):
        return np.nan_to_num(np.stack([values[:, 0], 1 - values[:, 1]], 1))
    if semantic.startswith("COLOR"):
        return np.nan_to_num(values).clip(0, 1)
    is_small_integer = values.dtype.kind in "iu" and values.itemsize <= 2
    return values.astype(values.dtype.newbyteorder("<") if is_small_integer else np.float32)


def _build_meshes(surface: Surface, material_offset: int) -> Iterator[tuple[int, list[Json]]]:
    """Yield each part's index and primitives."""
    semantics = _assign_semantics(surface)
    origins, faces, values = split_vertices(surface, list(semantics))
    verts = surface.verts[origins] if len(origins) > len(surface.verts) else surface.verts
    columns = {"POSITION": verts} | {
        semantics[name]: _convert_values(semantics[name], values[name], verts, faces)
        for name in values
    }

    def build_primitive(material_index: int, face_rows: Array | None) -> Json:
        indices = faces
        rows: Array | slice = slice(None)
        if face_rows is not None:
            rows, indices = np.unique(faces[face_rows], return_inverse=True)
        attributes = {name: build_attribute(name, column[rows]) for name, column in columns.items()}
        material = {} if material_index < 0 else {"material": material_offset + material_index}
        return {"attributes": attributes, "indices": build_indices(indices), **material}

    for part_index, groups in itertools.groupby(_group_faces(surface), lambda group: group[0]):
        yield part_index, [build_primitive(*group[1:]) for group in groups]


def _group_faces(surface: Surface) -> list[tuple[int, int, Array | None]]:
    """Return (part index, material index, face indices), sorted. A single group has None."""
    parts, materials = (
        np.broadcast_to(-1, len(surface.faces)) if indices is None else indices
        for indices in (surface.face_parts, surface.face_materials)
    )
    if (parts == parts[0]).all() and (materials == materials[0]).all():
        return [(int(parts[0]), int(materials[0]), None)]
    order = np.lexsort((materials, parts))
    boundaries = np.flatnonzero(np.diff(parts[order]) | np.diff(materials[order])) + 1
    return [(int(parts[x[0]]), int(materials[x[0]]), x) for x in np.split(order, boundaries)]
