"""The triangles of the default scene, in world space, as a viewer shows them before animation."""

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np
import torch

from geomrecon._kernels.cpu import Array
from geomrecon.geometry.rotations import quaternion_to_matrix
from geomrecon.io.gltf.document import INSTANCING, VISIBILITY, Document, Json, get_extension
from geomrecon.io.gltf.vertices import (
    VertexData,
    has_triangles,
    read_triangles,
    read_vertex_data,
    transform_points,
)
from geomrecon.io.polygons import check_rows, weld

_IDENTITY = np.eye(4)
_TRS_DEFAULTS = {"translation": (0, 0, 0), "rotation": (0, 0, 0, 1), "scale": (1, 1, 1)}


class Primitive(NamedTuple):
    number: int  # its index in the mesh's "primitives"
    item: Json
    faces: Array  # (F, 3) rows of its own accessors
    face_offset: int  # of its first face in `Shape.faces`
    vertex_rows: Array  # for each row of its accessors, the row of `Shape.verts`


class Shape(NamedTuple):
    """A mesh with its morph targets and skin applied, and its primitives joined."""

    mesh_index: int
    morph_weights: tuple[float, ...]
    joint_matrices: Array | None  # (J, 4, 4), from bind space to world space
    verts: Array
    faces: Array
    primitives: list[Primitive]
    is_mirrored: bool  # by its skin


class Placement(NamedTuple):
    """The instances of a shape that one node shows."""

    node_index: int | None  # None in a file without nodes
    shape: Shape
    matrices: Array  # (I, 4, 4)
    is_mirrored: Array  # (I,)


class Instance(NamedTuple):
    """One copy of a shape, and where its rows begin in the joined vertices and faces."""

    node_index: int | None
    number: int  # among the instances of its node
    shape: Shape
    matrix: Array
    is_mirrored: bool
    vertex_offset: int
    face_offset: int

    def compute_world_matrices(self, data: VertexData) -> Array:
        """Return the matrix, or one per vertex, from the morphed `data` to world space."""
        if self.shape.joint_matrices is None or "JOINTS_0" not in data.attributes:
            return self.matrix
        return data.blend_joints(self.shape.joint_matrices)

    def orient_faces(self, faces: Array) -> Array:
        """Convert between the file's corner order and that of the joined faces."""
        return faces[:, ::-1] if self.is_mirrored else faces


def evaluate_scene(document: Document) -> list[Placement]:
    tree = document.tree
    world_matrices, visible_nodes = _traverse_nodes(document)
    nodes: dict[int | None, Json] = {index: tree["nodes"][index] for index in visible_nodes}
    users = [(index, node) for index, node in nodes.items() if "mesh" in node]
    if not tree.get("nodes"):
        users = [(None, {"mesh": index}) for index in range(len(tree.get("meshes", [])))]

    @cache
    def count_mesh_rows(mesh_index: int) -> int:
        primitives = document.get_item("meshes", mesh_index)["primitives"]
        return sum(map(document.count_rows, filter(has_triangles, primitives)))

    users = [(index, node) for index, node in users if count_mesh_rows(node["mesh"])]
    check_rows(sum(count_mesh_rows(n["mesh"]) * _count_instances(document, n) for _, n in users))
    may_have_seams = any(map(_may_have_seams, tree.get("meshes", [])))

    @cache
    def get_shape(mesh_index: int, weights: tuple[float, ...], skin_index: int | None) -> Shape:
        joint_matrices = None if skin_index is None else get_joint_matrices(skin_index)
        return _build_shape(document, mesh_index, weights, joint_matrices, may_have_seams)

    @cache
    def get_joint_matrices(skin_index: int) -> Array:
        return _compute_joint_matrices(document, skin_index, world_matrices)

    placements = []
    for index, node in users:
        mesh = tree["meshes"][node["mesh"]]
        is_skinned = "skin" in node and any(
            "JOINTS_0" in item.get("attributes", {}) for item in mesh["primitives"]
        )
        weights = tuple(node.get("weights", mesh.get("weights", ())))
        shape = get_shape(node["mesh"], weights, node["skin"] if is_skinned else None)
        # The joints alone position a skinned mesh.
        matrices = (_IDENTITY if is_skinned or index is None else world_matrices[index])[None]
        if not is_skinned and (transforms := read_instance_transforms(document, node)):
            matrices = matrices @ _compose_matrices(transforms)
        is_mirrored = (np.linalg.det(matrices) < 0) != shape.is_mirrored
        placements.append(Placement(index, shape, matrices, is_mirrored))
    return placements


def join_placements(placements: list[Placement]) -> tuple[Array, Array]:
    """Return the world-space vertices and the faces of every instance, in order."""
    all_verts, all_faces = [np.zeros((0, 3), np.float32)], [np.zeros((0, 3), np.int64)]
    vertex_count = 0
    for _, shape, matrices, is_mirrored in placements:
        verts, faces = shape.verts, shape.faces
        if len(matrices) != 1 or (matrices != _IDENTITY).any():
            verts = (verts @ matrices[:, :3, :3].swapaxes(1, 2) + matrices[:, None, :3, 3]).reshape(
                -1, 3
            )
        if is_mirrored.any():
            faces = np.where(is_mirrored[:, None, None], faces[:, ::-1], faces)
        offsets = vertex_count + len(shape.verts) * np.arange(len(matrices))
        all_verts.append(verts)
        all_faces.append((faces + offsets[:, None, None]).reshape(-1, 3))
        vertex_count += len(verts)
    verts = np.concatenate(all_verts)
    if not np.isfinite(verts).all():
        raise ValueError("a node transform, skin or morph target gives a vertex that is not finite")
    return verts, np.concatenate(all_faces)


def iterate_instances(placements: list[Placement]) -> Iterator[Instance]:
    vertex_offset = face_offset = 0
    for node_index, shape, matrices, mirror_flags in placements:
        for number, (matrix, is_mirrored) in enumerate(zip(matrices, mirror_flags, strict=True)):
            yield Instance(
                node_index, number, shape, matrix, is_mirrored, vertex_offset, face_offset
            )
            vertex_offset += len(shape.verts)
            face_offset += len(shape.faces)


def read_instance_transforms(document: Document, node: Json) -> dict[str, Array]:
    """Return the (I, C) translation, rotation and scale of a node's GPU instances, or {}."""
    attributes = get_extension(node, INSTANCING).get("attributes")
    if not attributes:
        return {}
    count = _count_instances(document, node)
    return {
        key: document.read_accessor(attributes[key.upper()], len(default)).astype(np.float64)
        if key.upper() in attributes
        else np.broadcast_to(np.array(default, np.float64), (count, len(default)))
        for key, default in _TRS_DEFAULTS.items()
    }


def _count_instances(document: Document, node: Json) -> int:
    indices = get_extension(node, INSTANCING).get("attributes", {}).values()
    counts = {abs(document.get_item("accessors", index)["count"]) for index in indices}
    if len(counts) > 1:
        raise ValueError(f"a node's {INSTANCING} attributes have different counts {sorted(counts)}")
    return max(counts, default=1)


def _traverse_nodes(document: Document) -> tuple[dict[int, Array], list[int]]:
    """Return each node's world matrix, and the scene's visible nodes in depth-first order."""
    tree = document.tree
    nodes = tree.get("nodes", [])
    children = [child for node in nodes for child in node.get("children", [])]
    all_roots = sorted(set(range(len(nodes))).difference(children))
    scene_roots = all_roots
    if tree.get("scenes"):
        scene_roots = document.get_item("scenes", tree.get("scene", 0)).get("nodes", [])
    if len({*children, *scene_roots}) != len(children) + len(scene_roots) or (
        nodes and not all_roots
    ):
        raise ValueError("its nodes do not form a tree")

    local_matrices = _compute_local_matrices(nodes)
    world_matrices, visible_nodes = {}, []
    # Joints may be outside the scene.
    stack = [(index, _IDENTITY, False) for index in set(all_roots).difference(scene_roots)]
    stack += [(index, _IDENTITY, True) for index in reversed(scene_roots)]
    while stack:
        index, parent_matrix, is_visible = stack.pop()
        node = document.get_item("nodes", index)
        world_matrices[index] = matrix = parent_matrix @ local_matrices[index]
        if is_visible := is_visible and get_extension(node, VISIBILITY).get("visible", True):
            visible_nodes.append(index)
        stack += [(child, matrix, is_visible) for child in reversed(node.get("children", []))]
    return world_matrices, visible_nodes


def _compute_local_matrices(nodes: list[Json]) -> Array:
    matrices = np.array([node.get("matrix", _IDENTITY.ravel()) for node in nodes], np.float64)
    matrices = matrices.reshape(len(nodes), 4, 4).swapaxes(1, 2)
    if not any(key in node for node in nodes for key in _TRS_DEFAULTS):
        return matrices
    transforms = {
        key: np.array([node.get(key, default) for node in nodes], np.float64)
        for key, default in _TRS_DEFAULTS.items()
    }
    return matrices @ _compose_matrices(transforms)


def _compose_matrices(transforms: dict[str, Array]) -> Array:
    quaternions = np.roll(transforms["rotation"], 1, 1)  # from xyzw to wxyz
    quaternions[~quaternions.any(1), 0] = 1
    rotations = quaternion_to_matrix(torch.from_numpy(quaternions)).numpy()
    matrices = np.tile(_IDENTITY, (len(rotations), 1, 1))
    matrices[:, :3, :3] = rotations * transforms["scale"][:, None]
    matrices[:, :3, 3] = transforms["translation"]
    return matrices


def _compute_joint_matrices(
    document: Document, index: int, world_matrices: dict[int, Array]
) -> Array:
    skin = document.get_item("skins", index)
    if missing := [joint for joint in skin["joints"] if joint not in world_matrices]:
        raise ValueError(f"skins[{index}] has the joint {missing[0]!r}, which is in no node tree")
    matrices = np.stack([world_matrices[joint] for joint in skin["joints"]])
    if "inverseBindMatrices" not in skin:
        return matrices
    inverses = document.read_accessor(skin["inverseBindMatrices"], 16)
    if len(inverses) < len(matrices):
        raise ValueError(
            f"skins[{index}] has {len(matrices)} joints and {len(inverses)} inverseBindMatrices"
        )
    return matrices @ inverses[: len(matrices)].reshape(-1, 4, 4).swapaxes(1, 2)


def _may_have_seams(mesh: Json) -> bool:
    """Whether an exporter had a reason to duplicate vertices. If not, equal ones stay distinct."""
    primitives = [item for item in mesh.get("primitives", []) if has_triangles(item)]
    return len(primitives) > 1 or any(
        len(item["attributes"]) > 1 or "indices" not in item for item in primitives
    )


def _build_shape(
    document: Document,
    mesh_index: int,
    weights: tuple[float, ...],
    joint_matrices: Array | None,
    may_have_seams: bool,
) -> Shape:
    prefixes = ("POSITION",) if joint_matrices is None else ("POSITION", "JOINTS_", "WEIGHTS_")
    blocks: list[Array] = []
    block_offsets: dict[str, int] = {}  # Primitives often share all their accessors.
    layouts = []
    vertex_count = orientation = 0
    for number, item in enumerate(document.tree["meshes"][mesh_index]["primitives"]):
        if not has_triangles(item):
            continue
        data = read_vertex_data(document, item, prefixes, morphs=any(weights))
        key = repr((item["attributes"], item.get("targets")))
        if key not in block_offsets:
            positions = data.apply_morphs("POSITION", weights)
            if joint_matrices is not None and "JOINTS_0" in data.attributes:
                matrices = data.blend_joints(joint_matrices)
                positions = transform_points(matrices, positions)
                orientation += np.sign(np.linalg.det(matrices[:, :, :3])).sum()
            block_offsets[key] = vertex_count
            blocks.append(positions)
            vertex_count += len(positions)
        positions = data.attributes["POSITION"]
        rows = slice(block_offsets[key], block_offsets[key] + len(positions))
        layouts.append((number, item, read_triangles(document, item, positions), rows))

    verts = np.concatenate(blocks)
    verts, vertex_rows = weld(verts) if may_have_seams else (verts, np.arange(len(verts)))
    primitives, face_count = [], 0
    for number, item, faces, rows in layouts:
        primitives.append(Primitive(number, item, faces, face_count, vertex_rows[rows]))
        face_count += len(faces)
    faces = np.concatenate(
        [x.vertex_rows[x.faces] if may_have_seams else x.faces for x in primitives]
    )
    return Shape(mesh_index, weights, joint_matrices, verts, faces, primitives, orientation < 0)
