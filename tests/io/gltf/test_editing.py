import numpy as np
import pytest
import torch
import trimesh
from numpy.testing import assert_allclose
from pytorch3d.ops import SubdivideMeshes
from pytorch3d.structures import Meshes

from geomrecon import io
from tests.io.gltf.builder import QUARTER_TURN_Z, RECTANGLE, GltfBuilder, ParsedGlb

ROTATION = trimesh.transformations.rotation_matrix(2, (1, 2, 3))[:3, :3]
IMAGE_BYTES = b"\x89PNG bytes that no decoder may touch"
for_each_level = pytest.mark.parametrize("level_count", [0, 2])


def bend(verts):
    return verts + 0.1 * np.sin(np.roll(verts, 1, 1))


@pytest.fixture
def edit_file(tmp_path):
    """Move and save a file's vertices, check that it loads as moved, and return it parsed."""

    def edit(builder, move=bend, level_count=0):
        asset = io.load_asset(builder.write(tmp_path / "input.glb"))
        mesh = asset.mesh
        for _ in range(level_count):
            mesh = SubdivideMeshes()(mesh)
        verts = torch.tensor(move(mesh.verts_packed().numpy()), dtype=torch.float32)
        moved = asset.with_mesh(Meshes([verts], mesh.faces_list()))
        assert io.find_discarded_data("output.glb", moved) == []
        io.save_asset(tmp_path / "output.glb", moved)
        saved = io.load_mesh(tmp_path / "output.glb")
        expected = verts[mesh.faces_packed()].flatten(1)
        actual = saved.verts_packed()[saved.faces_packed()].flatten(1)
        assert len(actual) == len(expected)
        assert torch.cdist(expected.double(), actual.double()).amin(1).max() < 1e-5
        return ParsedGlb(tmp_path / "output.glb")

    return edit


@for_each_level
def test_save_asset_changes_only_vertex_data(edit_file, tmp_path, level_count):
    builder = GltfBuilder(TEXCOORD_0=RECTANGLE[:, :2].copy(), COLOR_0=RECTANGLE / 2)
    (tmp_path / "side.png").write_bytes(IMAGE_BYTES[:-1])
    texture = {"index": 0, "extensions": {"KHR_texture_transform": {"rotation": 1}}}
    times = builder.add_accessor([[0], [1]])
    sampler = {"input": times, "output": builder.add_accessor([[0, 0, 0], [1, 2, 3]])}
    channel = {"sampler": 0, "target": {"node": 0, "path": "translation"}}
    builder.primitive["material"] = 0
    builder.set_nodes(
        {"name": "root", "children": [1, 2], "rotation": QUARTER_TURN_Z, "extras": {"id": 7}},
        {"name": "caf\u00e9", "mesh": 0, "scale": [-1, 2, 3]},
        {"camera": 0, "extensions": {"KHR_lights_punctual": {"light": 0}}},
    )
    builder.tree |= {
        "materials": [{"extensions": {"KHR_materials_sheen": {"sheenColorTexture": texture}}}],
        "textures": [{"source": 0, "sampler": 0}],
        "samplers": [{"wrapS": 33648}],
        "images": [{"bufferView": builder.add_view(IMAGE_BYTES)}, {"uri": "side.png"}],
        "cameras": [{"type": "perspective", "perspective": {"yfov": 1, "znear": 1}}],
        "animations": [{"samplers": [sampler], "channels": [channel]}],
        "extensions": {"ACME_data": {"accessor": builder.add_accessor([[42]])}},
    }
    output = edit_file(builder, level_count=level_count)

    for key in builder.tree.keys() - {"accessors", "bufferViews", "meshes", "images"}:
        assert output.tree[key] == builder.tree[key], key
    images = [output.read_view(image["bufferView"]) for image in output.tree["images"]]
    assert images == [IMAGE_BYTES, IMAGE_BYTES[:-1]]
    assert output.read_accessor(sampler["output"]).tolist() == [[0, 0, 0], [1, 2, 3]]
    assert output.read_accessor(output.tree["extensions"]["ACME_data"]["accessor"]) == 42
    assert len(output.tree["accessors"]) == len(builder.tree["accessors"])
    # The input's attributes are linear in its positions.
    uvs, to_world = output.read_attribute("TEXCOORD_0"), np.array([[0, -1, 0], [-2, 0, 0]])
    positions = output.read_attribute("POSITION")
    assert_allclose(positions @ [*to_world, [0, 0, 3]], bend(uvs @ to_world), atol=1e-6)
    assert_allclose(output.read_attribute("COLOR_0")[:, :2], uvs / 2)


@for_each_level
def test_save_asset_copies_mesh_for_each_moved_node(edit_file, level_count):
    builder = GltfBuilder()
    hidden = {"extensions": {"KHR_node_visibility": {"visible": False}}}
    builder.set_nodes({"mesh": 0}, {"mesh": 0, "translation": [0, 0, 1]}, {"mesh": 0, **hidden})
    output = edit_file(builder, level_count=level_count)
    assert [node["mesh"] for node in output.tree["nodes"]] == [1, 2, 0]
    assert_allclose(output.read_attribute("POSITION"), RECTANGLE)


def test_save_asset_keeps_sharing_of_unmoved_mesh(edit_file):
    builder = GltfBuilder()
    builder.set_nodes({"mesh": 0}, {"mesh": 0, "translation": [0.1, 0.2, 0.3]})
    assert edit_file(builder, move=lambda verts: verts).tree["meshes"] == builder.tree["meshes"]


@for_each_level
def test_save_asset_replaces_gpu_instances_by_child_nodes(edit_file, level_count):
    builder = GltfBuilder()
    attributes = {
        "SCALE": builder.add_accessor([[1, 1, 1], [-3, 1, 1]]),
        "_ID": builder.add_accessor([[5], [6]]),
    }
    builder.primitive["targets"] = [{"POSITION": 0}]
    channel = {"sampler": 0, "target": {"node": 0, "path": "weights"}}
    builder.tree["animations"] = [{"channels": [channel]}]
    extensions = {"EXT_mesh_gpu_instancing": {"attributes": attributes}}
    builder.set_nodes({"mesh": 0, "translation": [1, 2, 3], "extensions": extensions})
    output = edit_file(builder, level_count=level_count)
    parent, *children = output.tree["nodes"]
    assert parent == {"translation": [1, 2, 3], "children": [1, 2]}
    ids = [x["extensions"]["EXT_mesh_gpu_instancing"]["attributes"]["_ID"] for x in children]
    assert [output.read_accessor(index).item() for index in ids] == [5, 6]
    assert [x["target"]["node"] for x in output.tree["animations"][0]["channels"]] == [1, 2]


@for_each_level
def test_save_asset_keeps_skin_and_morph_targets(edit_file, level_count):
    fractions = RECTANGLE[:, 0] / 2
    builder = GltfBuilder(
        TEXCOORD_0=RECTANGLE[:, :2].copy(),
        JOINTS_0=np.uint8([[0, 1, 0, 0], [1, 0, 0, 0], [0, 1, 0, 0], [1, 0, 0, 0]]),
        WEIGHTS_0=[[1, 0, 0, 0], [1, 0, 0, 0], [0, 1, 0, 0], [0, 1, 0, 0]],
    )
    builder.primitive["targets"] = [
        {"POSITION": builder.add_accessor(np.float32(np.outer(fractions, [0, 0, 1])))}
    ]
    builder.tree["skins"] = [{"joints": [1, 2]}]
    builder.set_nodes(
        {"mesh": 0, "skin": 0, "weights": [0.5]}, {"scale": [2, 2, 2]}, {"rotation": QUARTER_TURN_Z}
    )
    output = edit_file(builder, level_count=level_count)
    fractions = output.read_attribute("TEXCOORD_0")[:, 0] / 2
    joints, weights = output.read_attribute("JOINTS_0"), output.read_attribute("WEIGHTS_0")
    assert_allclose((weights * (joints == 1)).sum(1), fractions)
    assert_allclose(weights.sum(1), 1)
    assert_allclose(
        output.read_accessor(output.primitive["targets"][0]["POSITION"])[:, 2], fractions
    )
    assert output.tree["skins"] == builder.tree["skins"]


@for_each_level
def test_save_asset_rotates_hard_normals_and_tangents_with_mesh(edit_file, level_count):
    box = trimesh.creation.box()
    normals = np.float32(box.face_normals.repeat(3, 0))
    tangents = np.hstack([np.roll(normals, 1, 1), -np.ones((36, 1), np.float32)])
    builder = GltfBuilder(
        box.triangles.reshape(-1, 3), None, NORMAL=normals, TANGENT=tangents, _OLD=normals
    )
    output = edit_file(builder, lambda verts: verts @ ROTATION.T, level_count)
    old_normals = output.read_attribute("_OLD")
    assert_allclose(output.read_attribute("NORMAL"), old_normals @ ROTATION.T, atol=1e-5)
    tangents = output.read_attribute("TANGENT")
    assert_allclose(tangents[:, :3], np.roll(old_normals, 1, 1) @ ROTATION.T, atol=1e-5)
    assert (tangents[:, 3] == -1).all()


def test_save_asset_rotates_authored_normals_rigidly(edit_file):
    normals = np.float32([[0.6, 0, 0.8], [0, 0.6, 0.8], [0, 0, 1], [-0.8, 0, 0.6]])
    output = edit_file(GltfBuilder(NORMAL=normals), lambda verts: verts @ ROTATION.T)
    assert_allclose(output.read_attribute("NORMAL"), normals @ ROTATION.T, atol=1e-5)


def test_save_asset_keeps_smooth_shading_on_subdivided_faces_that_stay_flat(edit_file):
    sphere = trimesh.creation.icosphere(0)
    builder = GltfBuilder(sphere.vertices, sphere.faces, NORMAL=np.float32(sphere.vertices))
    output = edit_file(builder, lambda verts: verts @ ROTATION.T, level_count=2)
    expected = trimesh.unitize(output.read_attribute("POSITION"))
    assert_allclose(output.read_attribute("NORMAL"), expected, atol=1e-4)


@for_each_level
def test_save_asset_keeps_normals_smooth_across_nodes(edit_file, level_count):
    sphere, radii = trimesh.creation.icosphere(2), np.array([1, 1.3, 0.6])
    is_left = sphere.triangles_center[:, 0] < 0
    builder = GltfBuilder(
        sphere.vertices, sphere.faces[is_left], NORMAL=np.float32(sphere.vertices)
    )
    indices = builder.add_accessor(np.uint16(sphere.faces[~is_left]).reshape(-1, 1))
    builder.tree["meshes"].append({"primitives": [builder.primitive | {"indices": indices}]})
    builder.set_nodes({"mesh": 0}, {"mesh": 1})
    output = edit_file(builder, lambda verts: trimesh.unitize(verts) * radii, level_count)
    normals_by_position = {}
    for primitive in (mesh["primitives"][0] for mesh in output.tree["meshes"]):
        rows = np.unique(output.read_accessor(primitive["indices"]))
        positions, normals = (
            output.read_attribute(x, primitive)[rows] for x in ("POSITION", "NORMAL")
        )
        assert_allclose(normals, trimesh.unitize(positions / radii**2), atol=0.06)
        for position, normal in zip(positions, normals, strict=True):
            assert_allclose(
                normals_by_position.setdefault(tuple(position), normal), normal, atol=1e-5
            )


@for_each_level
def test_save_asset_moves_lines_that_share_vertices_with_triangles(edit_file, level_count):
    builder = GltfBuilder(faces=[0, 1, 2])
    other = builder.primitive | {"indices": builder.add_accessor(np.uint16([[0], [2], [3]]))}
    line = {"attributes": {"POSITION": builder.add_accessor([[2, 1, 0], [9, 9, 9]])}, "mode": 1}
    builder.tree["meshes"][0]["primitives"] += [other, line]
    output = edit_file(builder, level_count=level_count)
    positions = output.read_attribute("POSITION", output.tree["meshes"][0]["primitives"][2])
    assert_allclose(positions, [bend(RECTANGLE)[2], [9, 9, 9]])


def test_save_asset_does_not_interpolate_identifiers(edit_file):
    labels = np.uint8([[1], [5], [5], [9]])
    output = edit_file(GltfBuilder(_LABEL=labels, _FEATURE_ID_0=np.float32(labels)), level_count=2)
    for name in ("_LABEL", "_FEATURE_ID_0"):
        assert set(output.read_attribute(name).ravel()) == {1, 5, 9}


def test_save_asset_removes_stale_compressed_copy(edit_file):
    builder, draco = GltfBuilder(), "KHR_draco_mesh_compression"
    builder.primitive["extensions"] = {draco: {"bufferView": builder.add_view(b"compressed")}}
    builder.tree["extensionsUsed"] = [draco]
    output = edit_file(builder)
    assert draco not in str(output.tree) and b"compressed" not in output.buffer


def test_save_asset_keeps_precision_under_distant_node(tmp_path):
    builder = GltfBuilder(RECTANGLE / 7)
    builder.set_nodes({"mesh": 0, "translation": [5e6, 0, 0]})
    asset = io.load_asset(builder.write(tmp_path / "input.glb"))
    verts = asset.mesh.verts_packed() + 0.001
    io.save_asset(
        tmp_path / "output.gltf", asset.with_mesh(Meshes([verts], asset.mesh.faces_list()))
    )
    assert_allclose(io.load_mesh(tmp_path / "output.gltf").verts_packed(), verts, rtol=0, atol=1e-7)


def test_find_discarded_data_names_displacement_in_flattened_node(tmp_path):
    builder = GltfBuilder()
    builder.set_nodes({"mesh": 0, "scale": [1, 1, 0]})
    asset = io.load_asset(builder.write(tmp_path / "input.glb"))
    assert io.find_discarded_data("output.glb", asset) == []
    moved = asset.with_mesh(asset.mesh.offset_verts(torch.ones(3)))
    assert "scales to 0" in io.find_discarded_data("output.glb", moved)[0]


@pytest.mark.parametrize("name", ["stable_fast_3d_chair", "triposr_chair"])
def test_save_asset_keeps_appearance_of_generated_asset(shared_data, tmp_path, name):
    path = shared_data / "image_to_3d" / name / "mesh.glb"
    asset = io.load_asset(path)
    io.save_asset(tmp_path / "mesh.gltf", asset.with_mesh(asset.mesh.scale_verts(2.0)))
    expected, actual = (trimesh.load_mesh(x, process=False) for x in (path, tmp_path / "mesh.gltf"))
    assert_allclose(actual.vertices, 2 * expected.vertices)
    colors = [
        x.visual.to_color() if x.visual.kind == "texture" else x.visual for x in (actual, expected)
    ]
    assert_allclose(colors[0].vertex_colors, colors[1].vertex_colors)


def test_save_asset_retargets_animation_pointers_to_copies(edit_file):
    builder = GltfBuilder()
    builder.primitive["targets"] = [{"POSITION": 0}]
    attributes = {"SCALE": builder.add_accessor([[1, 1, 1], [3, 1, 1]])}
    builder.set_nodes(
        {"mesh": 0, "extensions": {"EXT_mesh_gpu_instancing": {"attributes": attributes}}},
        {"mesh": 0, "translation": [0, 0, 5]},
    )
    targets = [
        {"path": "pointer", "extensions": {"KHR_animation_pointer": {"pointer": pointer}}}
        for pointer in ("/nodes/0/weights/0", "/nodes/0/scale", "/meshes/0/weights")
    ]
    builder.tree["animations"] = [{"channels": [{"sampler": 0, "target": x} for x in targets]}]
    channels = edit_file(builder).tree["animations"][0]["channels"]
    assert [x["target"]["extensions"]["KHR_animation_pointer"]["pointer"] for x in channels] == [
        *("/nodes/2/weights/0", "/nodes/3/weights/0", "/nodes/0/scale"),
        *("/meshes/0/weights", "/meshes/1/weights", "/meshes/2/weights"),
    ]
