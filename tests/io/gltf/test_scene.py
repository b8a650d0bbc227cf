import base64
import codecs
import json

import numpy as np
import pytest
import trimesh
from numpy.testing import assert_allclose

from geomrecon import io
from tests.io.gltf.builder import QUARTER_TURN_Z, RECTANGLE, RECTANGLE_FACES, GltfBuilder

DRACO, MESHOPT = "KHR_draco_mesh_compression", "EXT_meshopt_compression"


@pytest.fixture
def load_verts(tmp_path):
    return lambda builder: io.load_mesh(builder.write(tmp_path / "mesh.glb")).verts_packed()


@pytest.fixture
def load_area_vectors(tmp_path):
    def load(builder):
        mesh = io.load_mesh(builder.write(tmp_path / "mesh.glb"))
        return mesh.faces_normals_packed() * mesh.faces_areas_packed()[:, None]

    return load


def test_load_mesh_applies_nested_and_mirroring_transforms_and_welds_seams(tmp_path):
    box = trimesh.creation.box()
    box.unmerge_vertices()
    box.visual = trimesh.visual.TextureVisuals(uv=np.random.default_rng(0).random((36, 2)))
    parent = trimesh.transformations.rotation_matrix(0.5, (1, 2, 3), point=(4, 0, 0))
    mirror = np.diag([-2.0, 1, 1, 1])
    scene = trimesh.Scene()
    scene.add_geometry(box, node_name="parent", geom_name="box", transform=parent)
    scene.graph.update("child", "parent", matrix=mirror, geometry="box")
    scene.export(tmp_path / "mesh.glb")
    mesh = io.load_mesh(tmp_path / "mesh.glb")
    verts, faces = mesh.verts_packed(), mesh.faces_packed()
    assert len(verts) == 16
    for part, matrix in ((faces[:12], parent), (faces[12:].flip(1), parent @ mirror)):
        expected = trimesh.transform_points(box.triangles.reshape(-1, 3), matrix)
        assert_allclose(verts[part].reshape(-1, 3), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("mode", "order"), [(4, [0, 1, 2, 0, 2, 3]), (5, [0, 1, 3, 2]), (6, [0, 1, 2, 3])]
)
@pytest.mark.parametrize("is_indexed", [True, False])
def test_load_mesh_reads_every_triangle_mode(load_area_vectors, mode, order, is_indexed):
    builder = GltfBuilder(faces=order) if is_indexed else GltfBuilder(RECTANGLE[order], None)
    builder.primitive["mode"] = mode
    assert_allclose(load_area_vectors(builder), [[0, 0, 1]] * 2)


def test_load_mesh_skips_triangles_that_join_strips(load_area_vectors):
    builder = GltfBuilder(faces=[0, 1, 2, 2, 0, 0, 0, 2, 3])
    builder.primitive["mode"] = 5
    assert_allclose(load_area_vectors(builder), [[0, 0, 1]] * 2)


@pytest.mark.parametrize("has_base", [True, False])
def test_load_mesh_applies_sparse_values(load_verts, has_base):
    builder = GltfBuilder()
    builder.tree["accessors"][0]["sparse"] = {
        "count": 2,
        "indices": {"bufferView": builder.add_view(bytes([1, 3])), "componentType": 5121},
        "values": {"bufferView": builder.add_view(np.float32([[7, 8, 9], [4, 5, 6]]).tobytes())},
    }
    if not has_base:
        del builder.tree["accessors"][0]["bufferView"]
    expected = RECTANGLE * has_base
    expected[[1, 3]] = [[7, 8, 9], [4, 5, 6]]
    assert_allclose(load_verts(builder), expected)


@pytest.mark.parametrize(("normalized", "expected"), [(True, -1), (False, -32768)])
def test_load_mesh_reads_interleaved_quantized_positions(load_verts, normalized, expected):
    builder = GltfBuilder()
    rows = np.full((4, 6), 99, np.int16)
    rows[:, 2:5] = np.eye(4, 3) * -32768
    view = builder.add_view(rows.tobytes()[:-2], byteStride=12)
    layout = {"bufferView": view, "byteOffset": 4, "componentType": 5122, "normalized": normalized}
    builder.tree["accessors"][0] |= layout
    builder.tree["extensionsRequired"] = ["KHR_mesh_quantization"]
    assert_allclose(load_verts(builder), np.eye(4, 3) * expected)


def test_load_mesh_applies_node_morph_weights_over_mesh_weights(load_verts):
    builder = GltfBuilder()
    offsets = [[0, 0, 4]] * 4, [[8, 0, 0]] * 4
    builder.primitive["targets"] = [{"POSITION": builder.add_accessor(x)} for x in offsets]
    builder.tree["meshes"][0]["weights"] = [0.5, 0.25]
    builder.set_nodes({"mesh": 0}, {"mesh": 0, "weights": [1, 0], "scale": [1, 1, 2]})
    expected = np.vstack([np.add(RECTANGLE, [2, 0, 2]), np.add(RECTANGLE, [0, 0, 8])])
    assert_allclose(load_verts(builder), expected)


def test_load_mesh_blends_joint_sets_and_ignores_transform_of_skinned_node(load_verts):
    builder = GltfBuilder(JOINTS_0=np.zeros((4, 4), np.uint8), JOINTS_1=np.ones((4, 4), np.uint16))
    for name, levels in (("WEIGHTS_0", [255, 204, 51, 0]), ("WEIGHTS_1", [0, 51, 204, 255])):
        weights = np.uint8(np.outer(levels, [1, 0, 0, 0]))
        builder.primitive["attributes"][name] = builder.add_accessor(weights, normalized=True)
    inverse_binds = np.stack([np.eye(4)] * 2).astype(np.float32)
    inverse_binds[1, 3, 2] = -1  # column-major: a translation along z
    accessor = builder.add_accessor(inverse_binds.reshape(2, 16))
    builder.tree["skins"] = [{"joints": [1, 2], "inverseBindMatrices": accessor}]
    builder.set_nodes(
        {"mesh": 0, "skin": 0, "scale": [0.01] * 3},
        {"children": [2], "scale": [2, 2, 2]},
        {"translation": [0, 0, 6]},
    )
    builder.tree["scenes"][0]["nodes"] = [0]
    assert_allclose(load_verts(builder), 2 * RECTANGLE + np.outer([0, 2, 8, 10], [0, 0, 1]), 1e-6)


def test_load_mesh_reverses_winding_under_mirrored_joint(load_area_vectors):
    builder = GltfBuilder(JOINTS_0=np.zeros((4, 4), np.uint8), WEIGHTS_0=[[1, 0, 0, 0]] * 4)
    builder.tree["skins"] = [{"joints": [1]}]
    builder.set_nodes({"mesh": 0, "skin": 0}, {"scale": [-1, 1, 1]})
    assert_allclose(load_area_vectors(builder), [[0, 0, 1]] * 2)


def test_load_mesh_applies_instance_transforms_before_node_transform(load_verts, load_area_vectors):
    builder = GltfBuilder()
    attributes = {
        "TRANSLATION": builder.add_accessor([[0, 0, 0], [0, 0, 1]]),
        "ROTATION": builder.add_accessor(
            np.int8([[0, 0, 0, 127], [0, 0, 90, 90]]), normalized=True
        ),
        "SCALE": builder.add_accessor([[1, 1, 1], [-3, 1, 1]]),
    }
    extensions = {"EXT_mesh_gpu_instancing": {"attributes": attributes}}
    builder.set_nodes({"mesh": 0, "scale": [1, 1, 5], "extensions": extensions})
    expected = [*RECTANGLE, [0, 0, 5], [0, -6, 5], [-1, -6, 5], [-1, 0, 5]]
    assert_allclose(load_verts(builder), expected, atol=1e-6)
    assert_allclose(load_area_vectors(builder)[:, 2], [1, 1, 3, 3], 1e-6)


def test_load_mesh_omits_descendants_of_hidden_node(load_verts):
    builder = GltfBuilder()
    hidden, visible = (
        {"extensions": {"KHR_node_visibility": {"visible": x}}} for x in (False, True)
    )
    builder.set_nodes(
        {"children": [1], **hidden}, {"mesh": 0, **visible}, {"mesh": 0, "rotation": QUARTER_TURN_Z}
    )
    assert_allclose(load_verts(builder), [[0, 0, 0], [0, 2, 0], [-1, 2, 0], [-1, 0, 0]], atol=1e-6)


@pytest.mark.parametrize(
    ("removed_keys", "expected_z"),
    [([], [2]), (["scene"], [1]), (["scene", "scenes"], [1, 2]), (["scenes", "nodes"], [0])],
)
def test_load_mesh_selects_scene(load_verts, removed_keys, expected_z):
    builder = GltfBuilder()
    builder.set_nodes(*({"mesh": 0, "translation": [0, 0, z]} for z in (1, 2)))
    builder.tree |= {"scene": 1, "scenes": [{"nodes": [0]}, {"nodes": [1]}]}
    for key in removed_keys:
        del builder.tree[key]
    assert load_verts(builder)[::4, 2].tolist() == expected_z


@pytest.mark.parametrize("storage", ["data URI", "side file"])
def test_load_mesh_reads_gltf_text_with_byte_order_mark(tmp_path, storage):
    builder = GltfBuilder()
    (tmp_path / "my data.bin").write_bytes(builder.buffer)
    data_uri = "data:application/gltf-buffer;base64," + base64.b64encode(builder.buffer).decode()
    buffer = {"uri": data_uri if storage == "data URI" else "my%20data.bin", "byteLength": 60}
    text = json.dumps(builder.tree | {"buffers": [buffer]}, indent=1).replace("\n", "\r\n")
    (tmp_path / "mesh.gltf").write_bytes(codecs.BOM_UTF8 + text.encode())
    mesh = io.load_mesh(tmp_path / "mesh.gltf")
    assert_allclose(mesh.verts_packed(), RECTANGLE)
    assert mesh.faces_packed().tolist() == RECTANGLE_FACES


def test_load_mesh_reads_integers_written_as_decimals(load_verts):
    builder = GltfBuilder()
    builder.tree = json.loads(json.dumps(builder.tree), parse_int=float)
    assert_allclose(load_verts(builder), RECTANGLE)


def test_load_mesh_accepts_required_extensions_that_leave_geometry_readable(load_verts):
    builder = GltfBuilder()
    builder.tree["materials"] = [{"extensions": {"ACME_toon": {}}}]
    builder.tree["images"] = [{"uri": "absent.ktx2"}]
    builder.tree["extensionsRequired"] = ["ACME_toon", "KHR_texture_basisu", DRACO, MESHOPT]
    builder.primitive["extensions"] = {DRACO: {"bufferView": 0, "attributes": {}}}
    builder.tree["bufferViews"][0]["extensions"] = {MESHOPT: {"buffer": 0}}
    assert_allclose(load_verts(builder), RECTANGLE)


def compress_with_draco(tree):
    tree["meshes"][0]["primitives"][0]["extensions"] = {DRACO: {"bufferView": 0}}
    del tree["accessors"][0]["bufferView"]


def compress_with_meshopt(tree):
    tree["buffers"] = [{"byteLength": 60}, {"byteLength": 48}]
    tree["bufferViews"][0] |= {"buffer": 1, "extensions": {MESHOPT: {"buffer": 0}}}


def add_instances(tree, count):
    tree["accessors"].append({"componentType": 5126, "type": "VEC3", "count": count})
    tree["nodes"][0]["extensions"] = {"EXT_mesh_gpu_instancing": {"attributes": {"SCALE": 2}}}


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (compress_with_draco, DRACO),
        (compress_with_meshopt, MESHOPT),
        (lambda tree: tree.update(extensionsRequired=["ACME_warp"]), "extension ACME_warp"),
        (lambda tree: tree.update(buffers=[{"uri": "absent.bin"}]), "'absent.bin' is not a file"),
        (lambda tree: tree["asset"].update(version="1.0"), "expected glTF 2.0"),
        (lambda tree: tree["nodes"][0].update(children=[0]), "do not form a tree"),
        (lambda tree: tree["nodes"][0].update(mesh=-1), r"meshes\[-1\]"),
        (lambda tree: tree["accessors"][0].pop("bufferView"), "nor sparse"),
        (lambda tree: tree["accessors"][0].update(count=10**12), "describes more than"),
        (lambda tree: add_instances(tree, 10**8), "describes more than"),
        (lambda tree: tree["accessors"][0].update(count=10**6), "holds less than it claims"),
        (lambda tree: tree["accessors"][0].update(count=3), "names vertex 3"),
        (lambda tree: tree["accessors"][1].update(count=5), "multiple of 3"),
    ],
)
def test_load_mesh_names_cause_of_rejection(load_verts, change, cause):
    builder = GltfBuilder()
    change(builder.tree)
    with pytest.raises(ValueError, match=rf"mesh\.glb: .*{cause}"):
        load_verts(builder)


@pytest.mark.parametrize("section", ["bufferViews", "accessors", "meshes", "nodes"])
def test_load_mesh_rejects_small_file_that_repeats_its_data(load_verts, section):
    builder = GltfBuilder(np.zeros((30_000, 3)))
    builder.tree[section] *= 11_000
    builder.set_nodes(*builder.tree["nodes"])
    with pytest.raises(ValueError, match="describes more than"):
        load_verts(builder)
