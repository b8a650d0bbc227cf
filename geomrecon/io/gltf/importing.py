"""Reads a glTF document as a `Surface`, which keeps the document for `editing`."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from geomrecon._kernels.cpu import Array
from geomrecon.io.deformation import compute_area_vectors, normalize
from geomrecon.io.gltf.document import (
    GEOMETRY_EXTENSIONS,
    SUFFIXES,
    TEXTURE_TRANSFORM,
    Document,
    iterate_objects,
    iterate_primitives,
)
from geomrecon.io.gltf.materials import EncodedImage, UVMapping, import_material, read_image
from geomrecon.io.gltf.scene import (
    Instance,
    Placement,
    evaluate_scene,
    iterate_instances,
    join_placements,
)
from geomrecon.io.gltf.vertices import (
    VertexData,
    has_triangles,
    read_vertex_data,
    transform_vectors,
)
from geomrecon.io.surfaces import (
    COLOR,
    FACE_COLOR,
    NORMAL,
    UV,
    Attribute,
    Source,
    Surface,
    get_vertex_values,
)


class SourceScene(NamedTuple):
    document: Document
    placements: list[Placement]
    images: list[EncodedImage]
    verts: Array  # as loaded
    face_count: int


class _Chunk(NamedTuple):
    """One primitive's values of an attribute."""

    face_offset: int
    values: Array
    indices: Array


def import_surface(document: Document) -> Surface:
    tree, placements = document.tree, evaluate_scene(document)
    verts, faces = join_placements(placements)
    for index in range(len(tree.get("bufferViews", []))):
        document.read_view(index)  # The files may be gone by the time that the asset is saved.
    images = [read_image(document, index) for index in range(len(tree.get("images", [])))]
    imported = [import_material(document, item, images) for item in tree.get("materials", [])]

    chunks: dict[str, list[_Chunk]] = defaultdict(list)
    parts: list[str] = []
    face_materials, face_parts = np.full((2, len(faces)), -1)
    for instance in iterate_instances(placements):
        if name := _get_part_name(document, instance):
            face_parts[instance.face_offset :][: len(instance.shape.faces)] = len(parts)
            parts.append(name)
        for primitive in instance.shape.primitives:
            start, mapping = instance.face_offset + primitive.face_offset, UVMapping()
            if (material_index := primitive.item.get("material")) is not None:
                document.get_item("materials", material_index)
                face_materials[start:][: len(primitive.faces)] = material_index
                mapping = imported[material_index][1]
            data, indices = read_vertex_data(document, primitive.item), primitive.faces
            if len(instance.shape.primitives) > 1:
                rows, indices = np.unique(indices, return_inverse=True)
                data, indices = data.select_rows(rows), indices.reshape(-1, 3)
            for name, values in _convert_attributes(instance, data, mapping):
                chunks[name].append(_Chunk(start, values, instance.orient_faces(indices)))

    contents = [*_list_contents(document, placements), *(x for *_, lost in imported for x in lost)]
    scene = SourceScene(document, placements, images, verts, len(faces))
    surface = Surface(
        verts,
        faces,
        {name: _join_chunks(name, chunks[name], verts, faces) for name in chunks},
        materials=[material for material, *_ in imported],
        face_materials=face_materials if imported else None,
        parts=parts,
        face_parts=face_parts if parts else None,
        source=Source(SUFFIXES, scene, tuple(contents)),
        omitted=("unknown GLB chunks",) if len(document.chunks) > 1 else (),
        unread_files=tuple(_list_unread_files(document, images)),
    )
    attributes = dict(surface.attributes)
    for name in attributes:
        if (vertex_values := get_vertex_values(surface, name)) is not None:
            attributes[name] = Attribute(vertex_values)
    return replace(surface, attributes=attributes)


def _get_part_name(document: Document, instance: Instance) -> str:
    tree = document.tree
    node = {} if instance.node_index is None else tree["nodes"][instance.node_index]
    return str(node.get("name") or tree["meshes"][instance.shape.mesh_index].get("name") or "")


def _convert_attributes(
    instance: Instance, data: VertexData, mapping: UVMapping
) -> Iterator[tuple[str, Array]]:
    for name in data.attributes:
        semantic, _, number = name.partition("_")
        if semantic in ("POSITION", "TANGENT", "JOINTS", "WEIGHTS"):
            continue
        values = data.apply_morphs(name, instance.shape.morph_weights)
        if name == "NORMAL":
            yield NORMAL, _transform_normals(instance.compute_world_matrices(data), values)
        elif semantic == "COLOR":
            yield COLOR if number == "0" else f"{COLOR}{number}", values
        elif semantic == "TEXCOORD":
            # The set that the textures use trades its number with set 0.
            if number == str(mapping.set_index):
                name, values = UV, mapping.transform_uvs(values)
            else:
                name = f"{UV}{mapping.set_index if number == '0' else number}"
            yield name, np.stack([values[:, 0], 1 - values[:, 1]], 1)
        else:
            short_name = name.removeprefix("_").lower()
            is_reserved = re.fullmatch(
                rf"({COLOR}|{FACE_COLOR}|{UV}|{NORMAL})\d*|[xyz]", short_name
            )
            yield name if is_reserved else short_name, values


def _transform_normals(matrices: Array, normals: Array) -> Array:
    # The cofactor matrix is the inverse transpose times the determinant, and always exists.
    linear = matrices[..., :3, :3]
    cofactors = np.cross(linear[..., [1, 2, 0], :], linear[..., [2, 0, 1], :])
    signs = np.where(np.linalg.det(linear) < 0, -1, 1)[..., None]
    return normalize(signs * transform_vectors(cofactors, normals)).astype(np.float32)


def _join_chunks(name: str, chunks: list[_Chunk], verts: Array, faces: Array) -> Attribute:
    """Primitives without the attribute get flat normals, white, or zeros."""
    channel_count = max(chunk.values.shape[1] for chunk in chunks)
    default = 1 if re.fullmatch(rf"{COLOR}\d*", name) else 0
    blocks, indices, row_count = [], np.full_like(faces, -1), 0
    for face_offset, values, chunk_indices in chunks:
        if padding := channel_count - values.shape[1]:
            values = np.pad(values, ((0, 0), (0, padding)), constant_values=default)
        blocks.append(values)
        indices[face_offset:][: len(chunk_indices)] = chunk_indices + row_count
        row_count += len(values)
    if (is_missing := indices[:, 0] < 0).any():
        if name == NORMAL:
            blocks.append(normalize(compute_area_vectors(verts, faces[is_missing])))
        else:
            blocks.append(np.full((1, channel_count), default, blocks[0].dtype))
        indices[is_missing] = row_count + np.arange(len(blocks[-1]))[:, None]
    return Attribute(np.concatenate(blocks), "corner", indices)


def _list_contents(document: Document, placements: list[Placement]) -> list[str]:
    """Name what a `Surface` has no field for."""
    tree = document.tree
    nodes, primitives = tree.get("nodes", []), list(iterate_primitives(tree))
    triangle_meshes = {
        index
        for index, mesh in enumerate(tree.get("meshes", []))
        if any(map(has_triangles, mesh.get("primitives", [])))
    }
    user_count = sum(node.get("mesh") in triangle_meshes for node in nodes)
    shown_meshes = {placement.shape.mesh_index for placement in placements}
    is_present = {
        "node transforms": any((x.matrices != np.eye(4)).any() for x in placements),
        "node hierarchy": len(placements) > 1 and any("children" in node for node in nodes),
        "hidden meshes": user_count > len(placements) or shown_meshes != triangle_meshes,
        "points and lines": not all(map(has_triangles, primitives)),
        "morph targets": any("targets" in item for item in primitives),
        "tangents": any("TANGENT" in item.get("attributes", {}) for item in primitives),
        "extras": any(item.get("extras") for item in iterate_objects(tree)),
        "copyright": "copyright" in tree.get("asset", {}),
        **{key: tree.get(key) for key in ("skins", "animations", "cameras")},
    }
    applied_extensions = (*GEOMETRY_EXTENSIONS, TEXTURE_TRANSFORM)
    extensions = [name for name in tree.get("extensionsUsed", []) if name not in applied_extensions]
    return [
        *(name for name in is_present if is_present[name]),
        *(f"extension {x}" for x in extensions),
    ]


def _list_unread_files(document: Document, images: list[EncodedImage]) -> Iterator[str]:
    yield from (f"texture {image.name!r} (not found)" for image in images if image.data is None)
    for name, extension in document.tree.get("extensions", {}).items():
        uris = [x.get("uri", x.get("schemaUri")) for x in iterate_objects(extension)]
        if any(isinstance(uri, str) and not uri.startswith("data:") for uri in uris):
            yield f"side files of extension {name}"
