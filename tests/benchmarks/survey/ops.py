from functools import partial

import igl
import numpy as np
import open3d as o3d
import torch
import trimesh
from pykdtree.kdtree import KDTree as PyKDTree
from pytorch3d import ops as p3d
from pytorch3d.ops.graph_conv import gather_scatter
from scipy.spatial import KDTree

import geomrecon as gr
from geomrecon.ops import VertexGraph, sample_at_vertices
from tests import rough
from tests.benchmarks import bench_fitting, bench_projection, bench_snapping
from tests.benchmarks.survey.cases import (
    Race,
    case,
    close,
    fresh,
    race_gradients,
    real_batch,
    real_mesh,
    real_parts,
    view,
)
from tests.references import dense_projection
from tests.shapes import noisy_normals, unshare_vertices


def as_open3d(verts, faces):
    return o3d.geometry.TriangleMesh(
        o3d.utility.Vector3dVector(verts.double().numpy()),
        o3d.utility.Vector3iVector(faces.int().numpy()),
    )


@case("project_voxels", "16 × 32³ to 64², with backward", ["VoxelProjector"])
def _(size):
    inputs = bench_projection.scene(size(1, 16), size(8, 32, 32), size(16, 64, 64))
    options = {"depth_range": bench_projection.DEPTH_RANGE, "num_samples": size(16, 64, 64)}
    ours, dense = gr.VoxelProjector(**options), partial(dense_projection, **options)
    theirs = {"PyTorch": partial(bench_projection.step, dense, *inputs)}
    return Race(partial(bench_projection.step, ours, *inputs), theirs, bench_projection.agree)


@case("rasterize", "a mesh at 256²")
def _(size):
    (verts, faces), camera = real_mesh(size), view(size.side(16, 256))
    meshes, (height, width) = fresh([(verts, faces)]), camera.image_size

    def by_open3d():
        scene = o3d.t.geometry.RaycastingScene()
        scene.add_triangles(verts.numpy(), faces.numpy().astype(np.uint32))
        matrices = (part[0].double().numpy() for part in (camera.K, camera.extrinsics()))
        return scene.cast_rays(scene.create_rays_pinhole(*matrices, width, height))["t_hit"].numpy()

    def check(ours, depth):
        same = np.isclose(ours.depth[0], np.nan_to_num(depth, posinf=0), atol=1e-3)
        assert same.mean() > 0.99

    return Race(lambda: gr.rasterize(meshes, camera), {"Open3D": by_open3d}, check)


@case("soft_silhouette", "a mesh at 256², with backward")
def _(size):
    """PyTorch3D takes minutes on the larger ones. `bench_fitting` has it at 256²."""
    (verts, faces), camera = real_mesh(size), view(size.side(16, 256))
    ours = partial(gr.soft_silhouette, camera=camera)
    sides = [ours] if size else [ours, bench_fitting.by_pytorch3d(camera)]
    ours, *theirs = (partial(bench_fitting.with_backward, side, verts, faces) for side in sides)
    return Race(ours, dict(zip(["PyTorch3D"], theirs, strict=False)), bench_fitting.agree)


@case("snap_vertices", "a mesh, with backward")
def _(size):
    verts, faces = real_mesh(size)
    inputs = verts, faces, noisy_normals(len(faces), torch.float32), 1.0, torch.randn_like(verts)
    others = {
        name: partial(bench_snapping.assembled, solver, *inputs)
        for name, solver in bench_snapping.SOLVERS.items()
    }
    return Race(partial(bench_snapping.ours, *inputs), others)


@case("snap_meshes", "8 meshes")
def _(size):
    meshes = fresh(real_batch(size))
    normals = noisy_normals(len(meshes.faces_packed()), torch.float32)
    return Race(lambda: gr.snap_meshes(meshes, normals))


def seen_batch(size):
    meshes, camera = fresh(real_batch(size)), view(size(16, 128, 128))
    return meshes, gr.rasterize(meshes, camera).normals.roll(1, 2), camera


@case("SurfaceSnapping", "8 meshes at 128², with backward")
def _(size):
    (meshes, normal_map, camera), layer = seen_batch(size), gr.SurfaceSnapping()
    return race_gradients(
        lambda normals: torch.cat(layer(meshes, normals, camera).verts_list()), {}, normal_map
    )


@case("pool_face_normals", "8 meshes at 128²")
def _(size):
    return Race(partial(gr.pool_face_normals, *seen_batch(size)))


@case("voxelize", "a mesh at 32³")
def _(size):
    (verts, faces), side = real_mesh(size), size.side(8, 32, 3)
    meshes = fresh([(verts, faces)])

    def by_trimesh():
        # It centres its cells on multiples of the pitch, so shift the mesh to share our grid.
        shifted = verts.numpy() * (1 - 1e-4) + 0.5 - 0.5 / side
        grid = trimesh.Trimesh(shifted, faces.numpy(), process=False).voxelized(1 / side).fill()
        return np.rint(grid.points * side).astype(int)

    def by_open3d():
        """The surface alone: it does not fill."""
        grid = o3d.geometry.VoxelGrid.create_from_triangle_mesh_within_bounds(
            as_open3d(verts * (1 - 1e-4), faces), 1 / side, [-0.5] * 3, [0.5] * 3
        )
        return np.array([cell.grid_index for cell in grid.get_voxels()])

    def check(ours, cells):
        x, y, z = cells[(cells < side).all(1)].T
        assert ours[0, z, y, x].mean() > 0.8

    others = {"trimesh": by_trimesh, "Open3D": by_open3d}
    return Race(lambda: gr.voxelize(meshes, side), others, check)


@case("voxels_to_meshes", "8 × 32³")
def _(size):
    voxels = gr.voxelize(fresh(real_batch(size)), size(8, 32, 32))
    return Race(
        lambda: gr.voxels_to_meshes(voxels),
        {"PyTorch3D": lambda: p3d.cubify(voxels, 0.5, align="corner")},
        lambda *both: close(*(meshes.num_faces_per_mesh() for meshes in both), share=0),
    )


@case("weld_vertices", "a mesh whose faces share no vertices")
def _(size):
    verts, faces = unshare_vertices(*real_mesh(size))
    arrays = verts.double().numpy(), faces.numpy()

    def by_trimesh():
        mesh = trimesh.Trimesh(*arrays, process=False)
        mesh.merge_vertices()
        return len(mesh.vertices)

    others = {
        "trimesh": by_trimesh,
        "libigl": lambda: len(igl.remove_duplicate_vertices(*arrays, 1e-7)[0]),
        "Open3D": lambda: len(as_open3d(verts, faces).remove_duplicated_vertices().vertices),
    }

    def check_counts(meshes, expected):
        assert abs(len(meshes.verts_list()[0]) - expected) <= 0.02 * expected

    return Race(partial(gr.weld_vertices, fresh([(verts, faces)])), others, check_counts)


@case("fit_to_cube", "8 meshes")
def _(size):
    parts = [(3 * verts + 1, faces) for verts, faces in real_batch(size)]

    def theirs():
        low, high = (meshes := fresh(parts)).get_bounding_boxes().unbind(2)
        moved = meshes.offset_verts((-(low + high) / 2)[meshes.verts_packed_to_mesh_idx()])
        return moved.scale_verts_(1 / (high - low).amax(1))

    return Race(lambda: gr.fit_to_cube(fresh(parts))[0], {"PyTorch3D": theirs})


@case("sample_surface", "10,000 points with normals")
def _(size):
    (verts, faces), count = real_mesh(size), size(100, 10_000)
    meshes, doubles = fresh([(verts, faces)]), verts.double().numpy()

    def by_trimesh():
        mesh = trimesh.Trimesh(doubles, faces.numpy(), process=False)
        points, index = trimesh.sample.sample_surface(mesh, count)
        return points, mesh.face_normals[index]

    def by_libigl():
        _, index, points = igl.random_points_on_mesh(count, doubles, faces.numpy())
        return points, igl.per_face_normals(doubles, faces.numpy())[index]

    others = {
        "PyTorch3D": lambda: p3d.sample_points_from_meshes(fresh([(verts, faces)]), count, True),
        "trimesh": by_trimesh,
        "libigl": by_libigl,
        "Open3D": lambda: [as_open3d(verts, faces).sample_points_uniformly(count, True).points],
    }

    def check(*both):
        spreads = (np.square(np.asarray(each[0])).mean() for each in both)
        close(*spreads, share=5 / count**0.5)

    return Race(lambda: gr.sample_surface(meshes, count), others, check)


def by_scipy(queries, points):
    tree = KDTree(points, balanced_tree=False)
    return tree.query(queries, workers=torch.get_num_threads())[1]


def by_pykdtree(queries, points):
    return PyKDTree(points).query(queries)[1].astype("int64")


def by_open3d(queries, points):
    search = o3d.core.nns.NearestNeighborSearch(o3d.core.Tensor.from_numpy(points))
    search.knn_index()
    return search.knn_search(o3d.core.Tensor.from_numpy(queries), 1)[0].numpy()[:, 0]


def by_pytorch3d(queries, points):
    found = p3d.knn_points(*(torch.from_numpy(each)[None] for each in (queries, points)))
    return found.idx[0, :, 0].numpy()


def searches(count):
    trees = {"pykdtree": by_pykdtree, "SciPy": by_scipy, "Open3D": by_open3d}
    return trees | ({"PyTorch3D": by_pytorch3d} if count <= 10_000 else {})


def two_clouds(size):
    """Samples of two different models, as a poor prediction and its target would be."""
    return [gr.sample_surface(fresh([part]), size(32, 10_000)) for part in real_parts(5000, 2)]


@case("nearest_points", "10,000 each way")
def _(size):
    first, second = (cloud.points for cloud in two_clouds(size))
    pairs = [(a[0].numpy(), b[0].numpy()) for a, b in ((first, second), (second, first))]

    def both_ways(search):
        return [np.square(own - other[search(own, other)]).sum(1) for own, other in pairs]

    return Race(
        lambda: [found.squared_distance for found in gr.nearest_points(first, second)],
        {name: partial(both_ways, search) for name, search in searches(first.shape[1]).items()},
    )


@case("VertexGraph", "8 meshes, 32 channels, with backward")
def _(size):
    parts = real_batch(size)
    features = torch.rand(sum(len(verts) for verts, _ in parts), 32)
    return race_gradients(
        lambda rows: VertexGraph(fresh(parts)).sum_neighbours(rows),
        {"PyTorch3D": lambda rows: p3d_sum(rows, fresh(parts).edges_packed())},
        features,
    )


def p3d_sum(rows, edges):
    return gather_scatter(rows, edges[edges[:, 0] != edges[:, 1]])


@case("sample_at_vertices", "8 meshes, 32 channels, with backward")
def _(size):
    meshes = fresh(real_batch(size))
    theirs = partial(p3d.vert_align, return_packed=True, padding_mode="border", align_corners=False)
    maps = torch.rand(len(meshes), 32, 14, 14)
    return race_gradients(sample_at_vertices, {"PyTorch3D": theirs}, maps, meshes)


@case("refine_meshes", "about 5,000 vertices at 256²")
def _(size):
    truth, camera = fresh(real_parts(5000)), view(size.side(32, 256))
    seen, grid = gr.rasterize(truth, camera), 8
    while len((mesh := rough.roughened(truth, grid, 0.3)).verts_packed()) < size(50, 5000):
        grid = round(1.05 * grid + 0.5)
    return Race(partial(gr.refine_meshes, mesh, seen.normals, camera, seen.mask))


@case("fit_pose", "one 32³ grid at 256²")
def _(size):
    grid, camera = gr.voxelize(fresh(real_parts(5000)), size(8, 32, 32)), view(size(32, 256, 256))
    mask = gr.project_voxels(grid, gr.Pose.identity(), camera) > 0.5
    return Race(partial(gr.fit_pose, grid, rough.off_poses(size(1, 1)), camera, mask))
