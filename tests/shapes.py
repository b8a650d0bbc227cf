"""Meshes, poses and cameras that the tests and benchmarks share."""

import json

import numpy as np
import torch
from pytorch3d.structures import Meshes
from pytorch3d.transforms import quaternion_to_matrix
from pytorch3d.utils import ico_sphere

from geomrecon import Camera, Pose


def bumpy_sphere(level=2, noise=0.03, dtype=torch.float64, distance=0.0):
    """Vertices and faces."""
    with torch.device("cpu"):
        sphere = ico_sphere(level)
    device = torch.empty(0).device
    verts = sphere.verts_packed().to(device, dtype)
    verts = verts + noise * torch.randn_like(verts) + verts.new_tensor([0, 0, distance])
    return verts, sphere.faces_packed().to(device)


def as_meshes(*parts):
    """A batch from (verts, faces) pairs."""
    return Meshes([verts for verts, _ in parts], [faces for _, faces in parts])


def grid_faces(rows, columns):
    """Two triangles for each cell of a grid of rows × columns vertices."""
    index = torch.arange(rows * columns).view(rows, columns)
    a, b, c, d = index[:-1, :-1], index[:-1, 1:], index[1:, :-1], index[1:, 1:]
    return torch.stack([a, b, c, b, d, c], 2).reshape(-1, 3)


def noisy_normals(count, dtype=torch.float64, hidden=0.3):
    """Unit vectors, some of them zeroed."""
    normals = torch.nn.functional.normalize(torch.randn(count, 3, dtype=dtype), dim=1)
    return normals * (torch.rand(count, 1) >= hidden)


def random_pose(batch, dtype=torch.float64, distance=2.5):
    translation = 0.2 * torch.randn(batch, 3, dtype=dtype) + torch.tensor([0, 0, distance])
    scale = 0.7 + 0.6 * torch.rand(batch, 3, dtype=dtype)
    return Pose(torch.randn(batch, 4, dtype=dtype), translation, scale)


def random_motion(batch, dtype=torch.float64, turn=1.0):
    """(B, 4, 4) rigid motions; a small `turn` keeps them near the identity."""
    motion = torch.eye(4, dtype=dtype).repeat(batch, 1, 1)
    quaternions = torch.eye(1, 4, dtype=dtype) + turn * torch.randn(batch, 4, dtype=dtype)
    motion[:, :3, :3] = quaternion_to_matrix(quaternions)
    motion[:, :3, 3] = turn * torch.randn(batch, 3, dtype=dtype)
    return motion


def random_camera(batch=1, size=(13, 18), orthographic=False, dtype=torch.float64, placed=False):
    """Off-centre, with unequal focal lengths; a unit cube 2.5 away about fills the height."""
    height, width = size
    K = torch.eye(3, dtype=dtype).repeat(batch, 1, 1)
    focal = height * (0.5 if orthographic else 1.3) * (1 + 0.2 * torch.rand(batch, 2, dtype=dtype))
    K[:, 0, 0], K[:, 1, 1] = focal.unbind(1)
    K[:, :2, 2] = torch.tensor([width / 2, height / 2]) + torch.randn(batch, 2, dtype=dtype)
    return Camera(K, size, random_motion(batch, dtype, 0.05) if placed else None, orthographic)


def load_chair(shared_data):
    """The snapping authors' arrays, with the chair's camera and its normal map as they saved it."""
    folder = shared_data / "snapping_chair"
    chair = {name: torch.tensor(value) for name, value in np.load(folder / "expected.npz").items()}
    camera = json.loads((folder / "camera.json").read_text())
    K = torch.tensor([camera["K"]], dtype=torch.float32)
    chair["camera"] = Camera(K, camera["image_size"], orthographic=camera["orthographic"])
    chair["normal_map"] = torch.tensor(np.load(folder / "normal_map.npy"))
    return chair


def unshare_vertices(verts, faces, noise=0.0):
    """A triangle soup, with each corner displaced by at most `noise` per axis."""
    corners = verts[faces.flatten()]
    corners = corners + noise * (2 * torch.rand_like(corners) - 1)
    return corners, torch.arange(len(corners)).view(-1, 3)
