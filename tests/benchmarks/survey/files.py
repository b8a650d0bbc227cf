"""Each library's own way, from a path to its own type and back. The working folder is temporary."""

from functools import partial

import cv2
import igl
import meshio
import numpy as np
import open3d as o3d
import pyminiply
import torch
import torchvision
import trimesh
from PIL import Image
from pytorch3d.io import IO
from pytorch3d.structures import Meshes

from geomrecon import Camera, io, rasterize, viz, voxelize
from tests.benchmarks.survey.cases import Race, case, close, fresh, real_batch, real_mesh, view
from tests.benchmarks.survey.ops import as_open3d


def corners(mesh):
    """The mean and spread of the faces' corners, which no reader's order of faces changes."""
    match mesh:
        case Meshes():
            mesh = mesh.verts_packed(), mesh.faces_packed()
        case trimesh.Trimesh():
            mesh = mesh.vertices, mesh.faces
        case o3d.geometry.TriangleMesh():
            mesh = mesh.vertices, mesh.triangles
        case meshio.Mesh():
            mesh = mesh.points, mesh.cells_dict["triangle"]
    points = np.asarray(mesh[0], float)[np.asarray(mesh[1])]
    return np.array([len(points) / 1000, *points.mean((0, 1)), *points.std((0, 1))])


def same_mesh(ours, theirs):
    close(corners(ours), corners(theirs))


def readers(suffix):
    if suffix in (".vtk", ".vtu"):
        return {"meshio": meshio.read}
    # STL has no shared vertices until they are welded.
    found = {"trimesh": partial(trimesh.load_mesh, process=suffix == ".stl")}
    if suffix == ".stl":
        return found | {
            "Open3D": lambda p: o3d.io.read_triangle_mesh(p).remove_duplicated_vertices()
        }
    found["Open3D"] = o3d.io.read_triangle_mesh
    if suffix != ".glb":
        found["libigl"] = igl.read_triangle_mesh
        found["PyTorch3D"] = partial(IO().load_mesh, include_textures=False)
    if suffix == ".ply":
        found["pyminiply"] = lambda path: pyminiply.read(path, False, False, False)[:2]
    return found


def writers(suffix, verts, faces):
    points, cells = verts.numpy(), faces.numpy()
    if suffix in (".vtk", ".vtu"):
        return {"meshio": lambda path: meshio.write_points_cells(path, points, {"triangle": cells})}
    found = {"trimesh": lambda path: trimesh.Trimesh(points, cells, process=False).export(path)}
    if suffix in (".obj", ".ply", ".off"):
        found["Open3D"] = lambda path: o3d.io.write_triangle_mesh(path, as_open3d(verts, faces))
        found["libigl"] = lambda path: igl.write_triangle_mesh(path, points.astype(float), cells)
    return found


def mesh_cases(suffix):
    path, other = f"mesh{suffix}", f"other{suffix}"

    @case(f"load_mesh, {suffix[1:].upper()}", "a mesh")
    def _(size):
        io.save_mesh(path, fresh([real_mesh(size)]))
        others = {name: partial(read, path) for name, read in readers(suffix).items()}
        return Race(partial(io.load_mesh, path), others, same_mesh)

    @case(f"save_mesh, {suffix[1:].upper()}", "a mesh")
    def _(size):
        part = real_mesh(size)
        others = {name: partial(write, other) for name, write in writers(suffix, *part).items()}
        ours = partial(io.save_mesh, path, fresh([part]))
        return Race(ours, others, lambda *_: same_mesh(*map(io.load_mesh, (path, other))))


for suffix in io.MESH_SUFFIXES:
    if suffix != ".gltf":  # It shares GLB's code.
        mesh_cases(suffix)


@case("load_asset, save_asset", "a mesh as GLB", ["Asset", "save_asset", "find_discarded_data"])
def _(size):
    io.save_mesh("asset.glb", fresh([real_mesh(size)]))

    def move_asset():
        asset = io.load_asset("asset.glb")
        io.save_asset("moved.glb", asset.with_mesh(asset.mesh.scale_verts(2.0)))
        return io.find_discarded_data("moved.glb", asset)

    return Race(move_asset)


@case("save_scene", "8 meshes")
def _(size):
    parts = real_batch(size)
    names, meshes = [str(number) for number in range(len(parts))], fresh(parts)

    def theirs():
        made = (trimesh.Trimesh(v.numpy(), f.numpy(), process=False) for v, f in parts)
        trimesh.Scene(dict(zip(names, made, strict=True))).export("other.glb")

    def check(*_):
        same_mesh(io.load_mesh("scene.glb"), io.load_mesh("other.glb"))

    return Race(partial(io.save_scene, "scene.glb", meshes, names), {"trimesh": theirs}, check)


def grid(size):
    return voxelize(fresh([real_mesh(size)]), size.side(8, 64, 3))


def read_binvox(path):
    with open(path, "rb") as file:  # noqa: PTH123
        return trimesh.exchange.binvox.load_binvox(file)


def same_count(ours, theirs):
    assert ours.sum() == np.sum(theirs)


@case("load_voxels, binvox", "64³")
def _(size):
    io.save_voxels("grid.binvox", grid(size))
    theirs = {"trimesh": lambda: read_binvox("grid.binvox").matrix.T.astype("f4", order="C")}
    return Race(partial(io.load_voxels, "grid.binvox"), theirs, same_count)


@case("save_voxels, binvox", "64³")
def _(size):
    voxels = grid(size)

    def theirs():
        trimesh.voxel.VoxelGrid(voxels[0].numpy() > 0.5).export("other.binvox")

    def check(*_):
        same_count(io.load_voxels("grid.binvox"), read_binvox("other.binvox").matrix)

    return Race(partial(io.save_voxels, "grid.binvox", voxels), {"trimesh": theirs}, check)


@case("load_voxels, npy", "64³")
def _(size):
    io.save_voxels("grid.npy", grid(size))
    return Race(partial(io.load_voxels, "grid.npy"), {"NumPy": partial(np.load, "grid.npy")})


def seen(size):
    return rasterize(fresh([real_mesh(size)]), view(size.side(16, 512)))


def by_opencv(path, top=255):
    pixels = cv2.cvtColor(cv2.imread(path, cv2.IMREAD_UNCHANGED), cv2.COLOR_BGR2RGB)
    return torch.from_numpy(pixels).permute(2, 0, 1).contiguous().div(top)


for suffix in ("jpg", "png"):

    @case(f"load_image, {suffix.upper()}", "512²")
    def _(size, path=f"photo.{suffix}"):
        viz.save_image(path, viz.draw_normals(seen(size).normals))
        others = {
            "OpenCV": partial(by_opencv, path),
            "torchvision": lambda: torchvision.io.decode_image(path) / 255,
        }
        return Race(partial(io.load_image, path), others)


@case("load_mask", "512²")
def _(size):
    Image.fromarray(seen(size).mask[0].numpy()).convert("L").save("mask.png")
    theirs = {"OpenCV": lambda: cv2.imread("mask.png", cv2.IMREAD_GRAYSCALE) > 127}
    return Race(partial(io.load_mask, "mask.png"), theirs)


@case("load_normal_map", "512², 16 bits")
def _(size):
    io.save_normal_map("normals.png", seen(size).normals)
    theirs = {"OpenCV": lambda: by_opencv("normals.png", 65535 / 2) - 1}
    return Race(partial(io.load_normal_map, "normals.png"), theirs)


@case("save_normal_map", "512², 16 bits")
def _(size):
    normals = seen(size).normals

    def theirs():
        levels = ((normals[0] + 1) * (65535 / 2)).round().flip(0).permute(1, 2, 0)
        cv2.imwrite("other.png", levels.numpy().astype(np.uint16))

    def check(*_):
        close(*map(io.load_normal_map, ("normals.png", "other.png")))

    return Race(partial(io.save_normal_map, "normals.png", normals), {"OpenCV": theirs}, check)


@case("save_camera, load_camera", "100 cameras", ["load_camera"])
def _(size):
    camera = Camera.from_fov(40, (48, 64)).look_at(torch.rand(size(1, 100), 3) + 1)
    return Race(lambda: (io.save_camera("camera.json", camera), io.load_camera("camera.json")))


def picture_case(name, make):
    @case(name, "a mesh at 512²")
    def _(size):
        meshes, camera = fresh([real_mesh(size)]), view(size.side(32, 512))
        return Race(make(meshes, camera, rasterize(meshes, camera)))


for name, make in {
    "draw_meshes": lambda meshes, camera, _: partial(viz.draw_meshes, meshes, camera),
    "draw_voxels": lambda meshes, camera, _: partial(
        viz.draw_voxels, voxelize(meshes, 32), None, camera
    ),
    "draw_normals": lambda _, __, raster: partial(viz.draw_normals, raster.normals),
    "draw_silhouettes": lambda _, __, raster: partial(viz.draw_silhouettes, raster.mask),
    "before_after": lambda meshes, camera, _: partial(viz.before_after, meshes, meshes, camera),
    "auto_camera": lambda meshes, *_: partial(viz.auto_camera, meshes),
    "grid": lambda meshes, camera, _: partial(viz.grid, [viz.draw_meshes(meshes, camera)] * 4),
    "save_image": lambda meshes, camera, _: partial(
        viz.save_image, "picture.png", viz.draw_meshes(meshes, camera)
    ),
    "Viewer": lambda meshes, *_: lambda: viz.Viewer(meshes).save("view.html"),
}.items():
    picture_case(name, make)
