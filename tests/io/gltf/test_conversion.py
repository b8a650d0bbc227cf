"""Between glTF and the `Surface` that the other formats read and write."""

from io import BytesIO

import numpy as np
import pytest
import trimesh
from numpy.testing import assert_allclose
from PIL import Image

from geomrecon import io
from geomrecon.io.formats import glb
from geomrecon.io.surfaces import Attribute, Material, Surface, Texture
from tests.io.gltf.builder import RECTANGLE, RECTANGLE_FACES, GltfBuilder, ParsedGlb

FACES = np.array(RECTANGLE_FACES)
UVS = RECTANGLE[:, :2] / 4


def build_texture(mode, color, image_format="PNG", **fields):
    stream = BytesIO()
    Image.new(mode, (2, 2), color).save(stream, image_format)
    return Texture(f"image.{image_format.lower()}", stream.getvalue(), **fields)


def export_material(path, material):
    surface = Surface(RECTANGLE, FACES, {"uv": Attribute(UVS)}, [material], np.zeros(2, int))
    io.save_asset(path, asset := io.Asset(surface))
    return trimesh.load_mesh(path).visual.material, io.find_discarded_data(path, asset)


def test_read_surface_bakes_transform_of_textured_uv_set(tmp_path):
    builder = GltfBuilder(TEXCOORD_0=np.zeros((4, 2), np.float32), TEXCOORD_1=UVS)
    transform = {"scale": [2, 4], "rotation": np.pi / 2, "offset": [0, 1]}
    info = {"index": 0, "texCoord": 1, "extensions": {"KHR_texture_transform": transform}}
    image = build_texture("RGB", "red", "JPEG").data
    builder.primitive["material"] = 0
    builder.tree |= {
        "materials": [{"pbrMetallicRoughness": {"baseColorTexture": info}}],
        "textures": [{"source": 0}],
        "images": [{"bufferView": builder.add_view(image), "name": "wood"}],
    }
    surface = glb.read_surface(builder.write(tmp_path / "mesh.glb"))
    assert_allclose(surface.attributes["uv"].values, [[0, 0], [0, 1], [1, 1], [1, 0]], atol=1e-6)
    assert_allclose(surface.attributes["uv1"].values, [[0, 1]] * 4)
    assert surface.materials[0].textures == {"base_color": Texture("wood.jpg", image)}


def test_read_surface_transforms_normals_by_inverse_transpose(tmp_path):
    builder = GltfBuilder(NORMAL=[[0.6, 0, 0.8]] * 4)
    builder.set_nodes({"mesh": 0, "scale": [-3, 1, 4]})
    normals = glb.read_surface(builder.write(tmp_path / "mesh.glb")).attributes["normal"]
    assert_allclose(normals.values, [[-(0.5**0.5), 0, 0.5**0.5]] * 4, atol=1e-6)


def test_read_surface_fills_attributes_that_a_primitive_lacks(tmp_path):
    builder = GltfBuilder(faces=[0, 1, 2], COLOR_0=[[1, 0, 0]] * 4, NORMAL=[[0, 0.6, 0.8]] * 4)
    indices = builder.add_accessor(np.uint16([[0], [2], [3]]))
    builder.tree["meshes"][0]["primitives"].append(
        {"attributes": {"POSITION": 0}, "indices": indices}
    )
    attributes = glb.read_surface(builder.write(tmp_path / "mesh.glb")).attributes
    expected = {"color": [[1, 0, 0], [1, 1, 1]], "normal": [[0, 0.6, 0.8], [0, 0, 1]]}
    for name, (values, _, rows) in attributes.items():
        assert_allclose(values[rows], np.stack([expected.pop(name)] * 3, 1), 1e-6)
    assert not expected


def test_find_discarded_data_names_what_only_gltf_holds(tmp_path):
    builder = GltfBuilder()
    builder.tree["meshes"][0]["primitives"].append(builder.primitive | {"mode": 1})
    builder.tree |= {"animations": [{"channels": []}], "images": [{"uri": "absent.png"}]}
    with pytest.warns(UserWarning, match="absent"):
        asset = io.load_asset(builder.write(tmp_path / "mesh.glb"))
    missing = "texture 'absent.png' (not found)"
    assert io.find_discarded_data("mesh.gltf", asset) == [missing]
    assert io.find_discarded_data("mesh.stl", asset) == [missing, "points and lines", "animations"]


def test_save_asset_writes_node_per_part_and_splits_vertices_at_seams(tmp_path):
    attributes = {
        "face_color": Attribute(np.array([[1.0, 0, 0], [0, 0, 1]]), "face"),
        "quality": Attribute(np.int32([[1], [2], [3], [4]])),
        "identifier": Attribute(np.full((4, 1), 2**24 + 1)),
    }
    surface = Surface(RECTANGLE, FACES, attributes, parts=["a", "b"], face_parts=np.array([1, 0]))
    io.save_asset(path := tmp_path / "mesh.glb", asset := io.Asset(surface))
    assert io.find_discarded_data(path, asset) == ["attribute 'identifier'"]
    geometry = trimesh.load_scene(path, process=False).geometry
    for name, face, color in (("b", FACES[0], [1, 0, 0]), ("a", FACES[1], [0, 0, 1])):
        part = geometry[name]
        assert_allclose(part.triangles[0], RECTANGLE[face])
        assert_allclose(part.visual.vertex_colors[:, :3] / 255, [color] * 3)
        assert_allclose(part.vertex_attributes["_QUALITY"].ravel()[part.faces[0]], face + 1)


def test_save_asset_packs_separate_maps_into_gltf_channels(tmp_path):
    textures = {
        "base_color": build_texture("RGB", (10, 20, 30), "TGA"),
        "opacity": build_texture("L", 40),
        "roughness": build_texture("I;16", 50 * 257),
        "metallic": build_texture("L", 60, "BMP"),
        "bump": build_texture("L", 70),
    }
    material, discarded = export_material(tmp_path / "mesh.glb", Material(textures=textures))
    assert material.baseColorTexture.getpixel((0, 0)) == (10, 20, 30, 40)
    assert material.metallicRoughnessTexture.getpixel((0, 0))[1:] == (50, 60)
    assert (material.alphaMode, material.metallicFactor, material.roughnessFactor) == (
        "BLEND",
        1,
        1,
    )
    assert discarded == ["bump textures"]


@pytest.mark.parametrize("image_format", ["PNG", "JPEG"])
def test_save_asset_keeps_image_bytes_and_flips_texture_transform(tmp_path, image_format):
    texture = build_texture("RGB", "red", image_format, scale=(2, 3), offset=(0.1, 0.2))
    source = Material("wood", (0.2, 0.4, 0.6), textures={"base_color": texture})
    material, discarded = export_material(tmp_path / "mesh.glb", source)
    assert (material.name, material.metallicFactor, discarded) == ("wood", 0, [])
    assert material.baseColorFactor.tolist() == [51, 102, 153, 255]
    output = ParsedGlb(tmp_path / "mesh.glb")
    assert output.read_view(output.tree["images"][0]["bufferView"]) == texture.data
    info = output.tree["materials"][0]["pbrMetallicRoughness"]["baseColorTexture"]
    transform = info["extensions"]["KHR_texture_transform"]
    u, v = (output.read_attribute("TEXCOORD_0") * transform["scale"] + transform["offset"]).T
    assert_allclose(np.stack([u, 1 - v], 1), UVS * (2, 3) + (0.1, 0.2), 1e-6)
