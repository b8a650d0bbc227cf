"""`snap` and `refine` return the asset that they were given, on better geometry."""

from pathlib import Path

import numpy as np
import pytest
import trimesh
from PIL import Image
from pytorch3d.utils import ico_sphere

from geomrecon import Camera, io, metrics, rasterize
from tests.asset_views import VIEW, VIEWPOINTS, bend_mesh, count_boundary_edges, write_view
from tests.io.gltf.builder import GltfBuilder

for_each_command = pytest.mark.parametrize("command", ["snap", "refine"])


def compute_normal_error(path, camera, raster):
    return metrics.normal_map_error(rasterize(io.load_mesh(path), camera).normals, raster.normals)


@pytest.fixture
def sphere_view(run):
    camera = Camera.from_fov(40, (96, 128)).look_at((0, 0, 4))
    sphere = ico_sphere(4)
    return camera, write_view(sphere.offset_verts(sphere.verts_packed().square() / 20), camera)


def write_textured_soup(path):
    sphere = trimesh.creation.icosphere(2)
    sphere.unmerge_vertices()
    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (8, 8, 3), np.uint8))
    sphere.visual = trimesh.visual.TextureVisuals((sphere.vertices[:, :2] + 1) / 2, image=image)
    sphere.export(path)
    return image


def get_texture(mesh):
    material = mesh.visual.material
    return np.asarray(
        (getattr(material, "image", None) or material.baseColorTexture).convert("RGB")
    )


@for_each_command
@pytest.mark.parametrize("paths", [("a.obj", "b.glb"), ("a.glb", "b.obj"), ("a.obj", "a.obj")])
def test_command_keeps_texture_and_connectivity(run, sphere_view, command, paths):
    image = write_textured_soup(paths[0])
    input_error = compute_normal_error(paths[0], *sphere_view)
    result = run(command, paths[0], *VIEW, "-o", paths[1])
    assert result.status == 0, result.err
    output = trimesh.load_mesh(paths[1], process=False)
    assert (len(output.faces) > 320) == (command == "refine")
    assert count_boundary_edges(output) == 0
    np.testing.assert_allclose(output.visual.uv, (output.vertices[:, :2] + 1) / 2, atol=0.05)
    np.testing.assert_array_equal(get_texture(output), image)
    assert compute_normal_error(paths[1], *sphere_view) < input_error


def test_snap_names_discarded_data_and_keeps_only_copy(run, refusal, sphere_view):
    write_textured_soup("input.obj")
    result = run("snap", "input.obj", *VIEW, "-o", "output.stl")
    assert result.status == 0 and "output.stl omits" in result.err and "texture" in result.err
    Path("link.stl").symlink_to("input.obj")
    expected = Path("input.obj").read_bytes()
    assert "would lose" in refusal("snap", "input.obj", *VIEW, "-o", "link.stl")
    assert Path("input.obj").read_bytes() == expected


def test_refine_selects_mask_label(run, refusal, sphere_view):
    io.save_mesh("input.ply", ico_sphere(2).scale_verts(1.1))
    labels = sphere_view[1].mask[0].numpy() * np.uint8(7)
    labels[:20, :20] = 3
    Image.fromarray(labels).save("labels.png")
    arguments = "refine", "input.ply", "camera.json", "--mask"
    assert "--mask-label" in refusal(*arguments, "labels.png", "-o", "actual.ply")
    assert run(*arguments, "labels.png", "--mask-label", "7", "-o", "actual.ply").status == 0
    assert run(*arguments, "mask.png", "-o", "expected.ply").status == 0
    assert Path("actual.ply").read_bytes() == Path("expected.ply").read_bytes()
    assert "--normal-frame was given" in refusal(*arguments, "mask.png", *VIEW[2:], "-o", "a.ply")


@for_each_command
@pytest.mark.parametrize("name", VIEWPOINTS)
def test_command_improves_generated_asset(run, shared_data, command, name):
    eye, up = VIEWPOINTS[name]
    path = shared_data / "image_to_3d" / name / "mesh.glb"
    mesh, camera = io.load_mesh(path), Camera.from_fov(35, (256, 256)).look_at(eye, up=up)
    raster = write_view(bend_mesh(mesh, 0.01), camera)
    result = run(command, path, *VIEW, "--mask", "mask.png", "-o", "output.glb")
    assert (result.status, result.err) == (0, "")
    original, output = (trimesh.load_mesh(each, process=False) for each in (path, "output.glb"))
    assert count_boundary_edges(output) == count_boundary_edges(original)
    np.testing.assert_array_equal(output.faces, original.faces)
    if original.visual.kind == "texture":
        np.testing.assert_array_equal(get_texture(output), get_texture(original))
        np.testing.assert_array_equal(output.visual.uv, original.visual.uv)
    else:
        np.testing.assert_array_equal(output.visual.vertex_colors, original.visual.vertex_colors)
    before, after = (compute_normal_error(each, camera, raster) for each in (path, "output.glb"))
    assert after < (0.6 if command == "refine" else 0.97) * before


def test_refine_names_data_that_subdivision_discards(run, refusal, sphere_view):
    sphere = ico_sphere(1)
    builder = GltfBuilder(sphere.verts_packed().numpy(), sphere.faces_packed().numpy())
    builder.primitive["extensions"] = {"CESIUM_primitive_outline": {"indices": 1}}
    expected = builder.write(Path("input.glb")).read_bytes()
    assert "omits: extension CESIUM" in run("refine", "input.glb", *VIEW, "-o", "output.glb").err
    assert "would lose: extension CESIUM" in refusal(
        "refine", "input.glb", *VIEW, "-o", "input.glb"
    )
    assert Path("input.glb").read_bytes() == expected


def test_snap_in_place_keeps_reference_to_missing_library(run, sphere_view):
    io.save_mesh(path := Path("input.obj"), ico_sphere(1))
    path.write_text("mtllib ../absent.mtl\nusemtl wood\n" + path.read_text())
    assert run("snap", path, *VIEW, "-o", path).status == 0
    assert {"mtllib ../absent.mtl", "usemtl wood"} < set(path.read_text().splitlines())
