"""Writes moved or subdivided vertices into a copy of the document that they were read from."""

import itertools
import re
from collections import Counter
from copy import deepcopy

import numpy as np

from geomrecon._kernels.cpu import Array
from geomrecon.io.deformation import count_subdivisions, normalize
from geomrecon.io.gltf.document import (
    DRACO,
    INSTANCING,
    Document,
    Json,
    find_extensions,
    get_extension,
)
from geomrecon.io.gltf.importing import SourceScene
from geomrecon.io.gltf.primitives import TOPOLOGY_EXTENSIONS, deform_mesh
from geomrecon.io.gltf.scene import Instance, iterate_instances, read_instance_transforms
from geomrecon.io.gltf.serialization import (
    NewAccessor,
    NewView,
    remove_extensions,
    undeclare_extensions,
)
from geomrecon.io.surfaces import Surface

_ANIMATION_POINTER = "KHR_animation_pointer"
_COPIED_TARGET = re.compile(r"/meshes/\d+(?=/)|/nodes/\d+/weights(?=/|$)")


def edit_document(scene: SourceScene, surface: Surface) -> Json:
    """Return the source's tree with the geometry of `surface`, and with its images embedded."""
    document = scene.document
    tree = deepcopy(document.tree)
    for item, image in zip(tree.get("images", []), scene.images, strict=True):
        if image.data and "bufferView" not in item:
            del item["uri"]
            item |= {"bufferView": NewView(image.data), "mimeType": image.media_type}

    user_counts = Counter(node.get("mesh") for node in tree.get("nodes", []))
    is_moved = _find_moved_vertices(scene, surface)
    level_count = count_subdivisions(scene.face_count, len(surface.faces))
    new_pointers: dict[str, list[str]] = {}
    by_node = itertools.groupby(iterate_instances(scene.placements), _get_node_and_mesh)
    for (node_index, mesh_index), group in by_node:
        instances = list(group)
        if not any(is_moved[x.vertex_offset :][: len(x.shape.verts)].any() for x in instances):
            continue
        # Each user of a mesh moves differently, so all but the last get a copy.
        user_counts[mesh_index] -= 1
        mesh_indices = []
        for instance in instances:
            is_last_user = user_counts[mesh_index] <= 0 and instance is instances[-1]
            mesh_indices.append(index := mesh_index if is_last_user else len(tree["meshes"]))
            tree["meshes"][index : index + 1] = [
                deform_mesh(document, instance, surface, level_count)
            ]
        pointer = f"/meshes/{mesh_index}"
        copies = new_pointers.setdefault(pointer, [pointer])
        copies += [f"/meshes/{index}" for index in mesh_indices if index != mesh_index]
        if node_index is None:
            continue
        if len(instances) == 1:
            tree["nodes"][node_index]["mesh"] = mesh_indices[0]
        else:
            children = _expand_instances(document, tree, node_index, mesh_indices)
            new_pointers[f"/nodes/{node_index}/weights"] = [f"/nodes/{i}/weights" for i in children]
    for animation in tree.get("animations", []):
        channels = animation.get("channels", [])
        channels[:] = [copy for item in channels for copy in _retarget_channel(item, new_pointers)]

    removable = {DRACO, INSTANCING, *TOPOLOGY_EXTENSIONS}
    undeclare_extensions(tree, tuple(removable - find_extensions(tree)))
    return tree


def find_discarded_edits(scene: SourceScene, surface: Surface) -> list[str]:
    discarded = []
    if len(surface.faces) != scene.face_count:
        used = find_extensions(scene.document.tree.get("meshes"))
        discarded += [f"extension {name}" for name in TOPOLOGY_EXTENSIONS if name in used]
    is_moved = _find_moved_vertices(scene, surface)
    for instance in iterate_instances(scene.placements):
        rank = np.linalg.matrix_rank(instance.matrix[:3, :3])
        # A mesh that is scaled to a point or a line is invisible.
        if rank == 2 and is_moved[instance.vertex_offset :][: len(instance.shape.verts)].any():
            discarded.append(
                f"displacement along the axis that nodes[{instance.node_index}] scales to 0"
            )
    return discarded


def _get_node_and_mesh(instance: Instance) -> tuple[int | None, int]:
    return instance.node_index, instance.shape.mesh_index


def _find_moved_vertices(scene: SourceScene, surface: Surface) -> Array:
    if len(surface.faces) != scene.face_count:
        return np.ones(len(scene.verts), bool)
    return (surface.verts != scene.verts.astype(surface.verts.dtype)).any(1)


def _expand_instances(
    document: Document, tree: Json, node_index: int, mesh_indices: list[int]
) -> list[int]:
    """Replace a node's GPU instances by child nodes, each with its own mesh, and return those."""
    node, first_child = tree["nodes"][node_index], len(tree["nodes"])
    transforms = read_instance_transforms(document, node)
    transforms["rotation"] = normalize(transforms["rotation"])
    extension = get_extension(node, INSTANCING)
    custom = {
        name: i for name, i in extension["attributes"].items() if name.lower() not in transforms
    }
    inherited = {key: node[key] for key in ("name", "weights") if key in node}
    for number, mesh_index in enumerate(mesh_indices):
        child = {"mesh": mesh_index, **inherited}
        child |= {key: values[number].tolist() for key, values in transforms.items()}
        if custom:
            attributes = {
                name: NewAccessor(document.read_accessor(index)[[number]], None)
                for name, index in custom.items()
            }
            child["extensions"] = {INSTANCING: extension | {"attributes": attributes}}
        tree["nodes"].append(child)
    children = list(range(first_child, len(tree["nodes"])))
    node["children"] = [*children, *node.get("children", [])]
    del node["mesh"]
    node.pop("weights", None)
    remove_extensions(node, (INSTANCING,))
    return children


def _retarget_channel(channel: Json, new_pointers: dict[str, list[str]]) -> list[Json]:
    """Return a channel for each of the JSON pointers that replace the target of `channel`."""
    target = channel.get("target", {})
    if new := new_pointers.get(f"/nodes/{target.get('node')}/{target.get('path')}"):
        return [channel | {"target": target | {"node": int(x.split("/")[2])}} for x in new]
    pointer = get_extension(target, _ANIMATION_POINTER).get("pointer", "")
    if not (match := _COPIED_TARGET.match(pointer)) or match[0] not in new_pointers:
        return [channel]
    copies = []
    for prefix in new_pointers[match[0]]:
        copies.append(copy := deepcopy(channel))
        copy["target"]["extensions"][_ANIMATION_POINTER]["pointer"] = (
            prefix + pointer[match.end() :]
        )
    return copies
