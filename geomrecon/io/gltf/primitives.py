"""Rebuilds the vertex data of a mesh from new world-space vertices."""

from collections import Counter
from copy import deepcopy

import numpy as np

from geomrecon._kernels.cpu import Array
from geomrecon.io.deformation import (
    interpolate_midpoints,
    normalize,
    rotate_vectors,
    subdivide_indices,
    transport_tangents,
)
from geomrecon.io.gltf.document import DRACO, Document, Json
from geomrecon.io.gltf.scene import Instance, Primitive
from geomrecon.io.gltf.serialization import build_attribute, build_indices, remove_extensions
from geomrecon.io.gltf.vertices import (
    TRIANGLES,
    VertexData,
    has_triangles,
    read_vertex_data,
    transform_points,
    transform_vectors,
)
from geomrecon.io.polygons import weld
from geomrecon.io.surfaces import NORMAL, Surface

# These describe the edges or the order of the faces, so subdivision invalidates them.
TOPOLOGY_EXTENSIONS = ("CESIUM_primitive_outline", "EXT_mesh_manifold", "FB_ngon_encoding")
_IDENTIFIER_PREFIXES = ("_FEATURE_ID", "_BATCHID")


def deform_mesh(document: Document, instance: Instance, surface: Surface, level_count: int) -> Json:
    """Return a copy of the mesh of `instance` that the instance poses as `surface`."""
    mesh = deepcopy(document.tree["meshes"][instance.shape.mesh_index])
    removed_extensions = (DRACO, *(TOPOLOGY_EXTENSIONS if level_count else ()))
    remove_extensions(mesh, removed_extensions)
    primitives = [primitive for primitive in instance.shape.primitives if len(primitive.faces)]
    user_counts = Counter(primitive.item["attributes"]["POSITION"] for primitive in primitives)
    old_positions, new_positions = [], []
    for primitive in primitives:
        item = mesh["primitives"][primitive.number]
        source_data = data = read_vertex_data(document, item)
        faces, vertex_rows = primitive.faces, primitive.vertex_rows
        # Without this, every primitive would store a copy of all the shared vertices.
        if is_shared := user_counts[item["attributes"]["POSITION"]] > 1:
            rows, faces = np.unique(faces, return_inverse=True)
            data, faces, vertex_rows = (
                data.select_rows(rows),
                faces.reshape(-1, 3),
                vertex_rows[rows],
            )
        faces, edges = subdivide_indices(
            instance.orient_faces(faces), len(vertex_rows), level_count
        )
        if level_count:
            data = _subdivide_vertex_data(data, edges)
        face_rows = _find_face_rows(instance, primitive, len(surface.faces), level_count)
        moved = _move_vertex_data(data, faces, instance, surface, vertex_rows, face_rows)

        _replace_attributes(item, source_data, moved)
        remove_extensions(item, removed_extensions)
        if level_count or is_shared:
            item |= {"indices": build_indices(instance.orient_faces(faces)), "mode": TRIANGLES}
        old_positions.append(data.attributes["POSITION"])
        new_positions.append(moved.attributes["POSITION"])
    for item in mesh["primitives"]:
        if primitives and not has_triangles(item) and "POSITION" in item.get("attributes", {}):
            _move_attached_vertices(document, item, old_positions, new_positions)
    return mesh


def _find_face_rows(
    instance: Instance, primitive: Primitive, face_count: int, level_count: int
) -> Array:
    """Return the indices of a primitive's faces among the `face_count` subdivided faces."""
    rows = instance.face_offset + primitive.face_offset + np.arange(len(primitive.faces))
    return (np.arange(0, face_count, face_count // 4**level_count)[:, None] + rows).ravel()


def _replace_attributes(item: Json, old: VertexData, new: VertexData) -> None:
    groups = [item["attributes"], *item.get("targets", [])]
    for group, old_group, new_group in zip(
        groups, [old.attributes, *old.targets], [new.attributes, *new.targets], strict=True
    ):
        for name, values in new_group.items():
            if values is not old_group[name]:
                group[name] = build_attribute(name, values)


def _move_vertex_data(
    data: VertexData,
    faces: Array,
    instance: Instance,
    surface: Surface,
    vertex_rows: Array,
    face_rows: Array,
) -> VertexData:
    """`faces` index `data`, and correspond to `surface.faces[face_rows]`, corner by corner."""
    weights, matrices = instance.shape.morph_weights, instance.compute_world_matrices(data)
    linear, attributes = matrices[..., :3, :3], dict(data.attributes)
    old_positions = attributes["POSITION"]
    world_positions = np.zeros((len(old_positions), 3))
    world_positions[: len(vertex_rows)] = surface.verts[instance.vertex_offset + vertex_rows]
    world_positions[faces] = surface.verts[surface.faces[face_rows]]
    # Solving for the displacement keeps the coordinates along an axis of scale 0.
    offsets = world_positions - transform_points(matrices, data.apply_morphs("POSITION", weights))
    attributes["POSITION"] = old_positions + transform_vectors(np.linalg.pinv(linear), offsets)
    if "NORMAL" not in attributes:
        return VertexData(attributes, data.targets)

    # The surface's normals are smooth across primitives and nodes wherever the source's were.
    normals = surface.attributes[NORMAL]
    world_normals = np.zeros_like(world_positions)
    world_normals[faces] = normals.values[normals.get_corner_indices(surface.faces)[face_rows]]
    new_normals = normalize(transform_vectors(linear.swapaxes(-1, -2), world_normals))
    old_normals = normalize(data.apply_morphs("NORMAL", weights).astype(np.float64))

    def rotate_with_normals(vectors: Array) -> Array:
        return rotate_vectors(vectors, old_normals, new_normals)

    rotated = normalize(rotate_with_normals(attributes["NORMAL"]))
    attributes["NORMAL"] = np.where(rotated.any(1, keepdims=True), rotated, new_normals)
    if "TANGENT" in attributes:
        tangents, signs = np.split(attributes["TANGENT"], [3], 1)
        moved = transport_tangents(
            tangents, attributes["NORMAL"], old_positions, attributes["POSITION"], faces
        )
        moved = np.where(
            moved.any(1, keepdims=True), moved, normalize(rotate_with_normals(tangents))
        )
        attributes["TANGENT"] = np.hstack([moved, np.where(signs < 0, -1.0, 1.0)])
    targets = [
        target | {x: rotate_with_normals(target[x]) for x in ("NORMAL", "TANGENT") if x in target}
        for target in data.targets
    ]
    return VertexData(attributes, targets)


def _subdivide_vertex_data(data: VertexData, edges_by_level: list[Array]) -> VertexData:
    def subdivide_values(name: str, values: Array) -> Array:
        if name.startswith(_IDENTIFIER_PREFIXES):
            return values[interpolate_midpoints(np.arange(len(values)), edges_by_level)]
        return interpolate_midpoints(values, edges_by_level)

    result = data.map_values(subdivide_values)
    if "JOINTS_0" in data.attributes:
        joints, weights = data.get_influences()
        for edges in edges_by_level:
            new_joints, new_weights = _merge_influences(
                joints[edges].reshape(len(edges), -1), weights[edges].reshape(len(edges), -1)
            )
            joints, weights = np.vstack([joints, new_joints]), np.vstack([weights, new_weights])
        for number in range(joints.shape[1] // 4):
            columns = slice(4 * number, 4 * number + 4)
            result.attributes[f"JOINTS_{number}"] = joints[:, columns].astype("<u2")
            result.attributes[f"WEIGHTS_{number}"] = weights[:, columns].astype(np.float32)
    return result


def _merge_influences(joints: Array, weights: Array) -> tuple[Array, Array]:
    """Reduce (E, 2K) influences to the K largest distinct ones, whatever the order of the ends."""
    order = joints.argsort(1)
    joints, weights = np.take_along_axis(joints, order, 1), np.take_along_axis(weights, order, 1)
    for column in range(1, joints.shape[1]):
        is_repeat = joints[:, column] == joints[:, column - 1]
        weights[is_repeat, column] += weights[is_repeat, column - 1]
        weights[is_repeat, column - 1] = 0
    order = (-weights).argsort(1, kind="stable")[:, : joints.shape[1] // 2]
    joints, weights = np.take_along_axis(joints, order, 1), np.take_along_axis(weights, order, 1)
    return np.where(weights != 0, joints, 0), weights / weights.sum(1, keepdims=True)


def _move_attached_vertices(
    document: Document, item: Json, old_positions: list[Array], new_positions: list[Array]
) -> None:
    """Move the vertices of points or lines that coincide with a vertex of the mesh's triangles."""
    positions = read_vertex_data(document, item, ("POSITION",)).attributes["POSITION"]
    distinct, rows = weld(np.concatenate([positions, *old_positions]))
    distinct[rows[len(positions) :]] = np.concatenate(new_positions)
    if not np.array_equal(moved := distinct[rows[: len(positions)]], positions):
        item["attributes"]["POSITION"] = build_attribute("POSITION", moved)
        remove_extensions(item, (DRACO,))
