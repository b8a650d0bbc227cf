"""Real furniture, and rough meshes of it such as a network predicts."""

import math
from typing import NamedTuple

import torch
from pytorch3d.structures import Meshes
from pytorch3d.transforms import axis_angle_to_quaternion
from torch.nn.functional import interpolate, max_pool2d, normalize

from geomrecon import Camera, Pose, fit_to_cube, metrics, rasterize, voxelize, voxels_to_meshes
from geomrecon.data.furniture import list_furniture
from geomrecon.ops import VertexGraph

SIDE = 256
RESOLUTIONS = (16, 24, 32)
# Along the normals, in cells. Voxelizing itself swells a shape by about half a cell.
OFFSETS = {"swollen": 0.3, "plain": 0.0, "shrunken": -0.8}


class Case(NamedTuple):
    kind: str
    truth: Meshes
    rough: Meshes
    camera: Camera
    normal_map: torch.Tensor
    mask: torch.Tensor


class Scores(NamedTuple):
    normal_error: float
    f1: float
    iou: float


def score(meshes, case):
    seen = rasterize(meshes, case.camera)
    return Scores(
        float(metrics.normal_map_error(seen.normals, case.normal_map, seen.mask)),
        float(metrics.compare_meshes(meshes, case.truth, thresholds=[0.3]).f1),
        float(metrics.silhouette_iou(seen.mask, case.mask)),
    )


def off_poses(count):
    """15° and 15% of an object's size from the identity."""
    axes, directions = normalize(torch.randn(2, count, 3), dim=2)
    return Pose(axis_angle_to_quaternion(math.radians(15) * axes), 0.15 * directions)


def furniture(folder, split):
    return [fit_to_cube(model.load())[0] for model in list_furniture(folder, split)]


def random_view():
    around, up = 2 * math.pi * torch.rand(()), 0.15 + 0.5 * torch.rand(())
    eye = 2.6 * torch.stack([up.cos() * around.sin(), up.sin(), up.cos() * around.cos()])
    return Camera.from_fov(35, (SIDE, SIDE)).look_at(eye)


def roughened(truth, resolution, offset):
    """Voxelized, meshed, smoothed, offset, and bent by about 3% of its size."""
    cubes = voxels_to_meshes(voxelize(truth, resolution))
    verts, faces, graph = cubes.verts_packed(), cubes.faces_packed(), VertexGraph(cubes)
    degree = graph.sum_neighbours(torch.ones_like(verts[:, :1]))
    for _ in range(3):
        verts = (verts + graph.sum_neighbours(verts) / degree) / 2
    verts = verts + offset / resolution * Meshes([verts], [faces]).verts_normals_packed()
    waves = 3 * normalize(torch.randn(3, 3), dim=0)
    return Meshes([verts + 0.03 * (verts @ waves + 2 * math.pi * torch.rand(3)).sin()], [faces])


def cases(meshes, views=1):
    """The resolutions and offsets take turns, so that every pair of them occurs."""
    torch.manual_seed(0)
    for number, truth in enumerate(meshes * views):
        kind, camera = list(OFFSETS)[number % 3], random_view()
        rough = roughened(truth, RESOLUTIONS[number // 3 % 3], OFFSETS[kind])
        seen = rasterize(truth, camera)
        yield Case(kind, truth, rough, camera, seen.normals, seen.mask)


def spoiled(normal_map, mask):
    """Normals 15° off in smooth patches and a tenth wrong in blocks, and a mask 2 pixels off."""

    def field(cells, channels, mode):
        return interpolate(torch.randn(1, channels, cells, cells), mask.shape[1:], mode=mode)

    aside = normalize(torch.linalg.cross(normal_map, field(16, 3, "bicubic"), dim=1), dim=1)
    turned = normalize(normal_map + math.tan(math.radians(15)) * aside, dim=1)
    wrong = normalize(field(16, 3, "nearest"), dim=1)
    wrong[:, 2] = -wrong[:, 2].abs()
    normal_map = torch.where(field(16, 1, "nearest") > 1.2816, wrong, turned) * mask[:, None]
    grown, shrunk = (sign * max_pool2d(sign * mask.float(), 5, 1, 2) > 0 for sign in (1, -1))
    shifted = mask.roll(2, int(torch.randint(1, 3, ())))
    return normal_map, [grown, shrunk, shifted][int(torch.randint(3, ()))]
