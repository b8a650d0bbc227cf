"""Plain versions of the core ops that share no code with the library: oracles and baselines."""

import numpy as np
import scipy.sparse
import scipy.sparse.linalg
import torch
from pytorch3d.transforms import quaternion_to_matrix
from torch.nn.functional import grid_sample


def pixel_rays(K, image_size, orthographic):
    """Origins and directions (B, H, W, 3) in the camera frame; a direction's z is 1."""
    height, width = image_size
    v, u = torch.meshgrid(
        torch.arange(height).to(K) + 0.5, torch.arange(width).to(K) + 0.5, indexing="ij"
    )
    offsets = torch.stack([u, v], 2) - K[:, None, None, :2, 2]
    x, y = (offsets @ K[:, None, :2, :2].inverse().mT).unbind(3)
    zero = torch.zeros_like(x)
    if orthographic:
        return torch.stack([x, y, zero], 3), torch.stack([zero, zero, zero + 1], 3)
    return torch.stack([zero, zero, zero], 3), torch.stack([x, y, zero + 1], 3)


def dense_projection(voxels, pose, camera, depth_range, num_samples, reduce="max", density=4.0):
    """Builds the whole scene volume with `grid_sample`, and reduces it along depth."""
    near, far = depth_range
    spacing = (far - near) / num_samples
    depths = near + (torch.arange(num_samples).to(voxels) + 0.5) * spacing
    origins, directions = pixel_rays(camera.K, camera.image_size, camera.orthographic)
    if camera.world_to_camera is not None:
        turn, shift = camera.world_to_camera[:, None, :3, :3], camera.world_to_camera[:, :3, 3]
        origins, directions = (origins - shift[:, None, None]) @ turn, directions @ turn
    to_grid = (2 * quaternion_to_matrix(pose.rotation) / pose.scale[:, None])[:, None]
    origins = (origins - pose.translation[:, None, None]) @ to_grid
    directions = directions @ to_grid
    grid = torch.addcmul(origins[:, None], depths[:, None, None, None], directions[:, None])
    volume = grid_sample(voxels[:, None], grid, align_corners=False)[:, 0]
    if reduce == "max":
        return volume.amax(1)
    cells = (directions * directions.new_tensor(voxels.shape[:0:-1]) / 2).norm(dim=3) * spacing
    return 1 - torch.exp(-density * volume.sum(1) * cells)


def edge_operator(faces, normals, num_verts):
    """Sparse G, with one row n·(x_j − x_k) for each edge of each face that has a normal."""
    used = np.flatnonzero(normals.any(1))
    ends = np.stack([faces[used], np.roll(faces[used], -1, 1)], 2)
    columns = 3 * ends[..., None] + np.arange(3)
    entries = np.stack([normals[used], -normals[used]], 1)[:, None].repeat(3, 1)
    rows = 3 * len(used)
    parts = (entries.ravel().astype(np.float64), columns.ravel(), 6 * np.arange(rows + 1))
    return scipy.sparse.csr_array(parts, shape=(rows, 3 * num_verts)), used


def snapping_system(edges, alpha):
    return scipy.sparse.eye_array(edges.shape[1], format="csr") + alpha * (edges.T @ edges)


def direct_snap(verts, faces, normals, alpha):
    """The minimiser by sparse LU, in float64, on the CPU."""
    points = verts.detach().double().cpu().numpy()
    edges, _ = edge_operator(faces.cpu().numpy(), normals.detach().cpu().numpy(), len(points))
    centre = points.mean(0)
    solved = scipy.sparse.linalg.spsolve(
        snapping_system(edges, alpha).tocsc(), (points - centre).ravel()
    )
    return torch.from_numpy(solved.reshape(-1, 3) + centre).to(verts.device)


def snapping_energy(snapped, verts, faces, normals, alpha):
    edges = snapped[faces] - snapped[faces.roll(1, 1)]
    return (snapped - verts).square().sum() + alpha * (edges * normals[:, None]).sum(
        2
    ).square().sum()


def cast_rays(verts, faces, camera):
    """Face index and depth (H, W) for one camera-frame mesh, by testing every ray on every face."""
    origins, directions = (
        rays[0, :, :, None] for rays in pixel_rays(camera.K, camera.image_size, camera.orthographic)
    )
    corner, second, third = verts[faces].unbind(1)
    system = torch.stack(torch.broadcast_tensors(second - corner, third - corner, -directions), 4)
    u, v, depth = (
        torch.linalg.solve_ex(system, (origins - corner)[..., None]).result[..., 0].unbind(3)
    )
    hit = (u >= 0) & (v >= 0) & (u + v <= 1) & (depth > 0)
    depth, index = torch.where(hit, depth, torch.inf).min(2)
    return torch.where(hit.any(2), index, -1), torch.where(hit.any(2), depth, 0)
