"""Normal maps in closed form, in OpenCV's frame."""

import torch


def make_sphere_normals(height=48, width=64):
    """(1, 3, H, W): an orthographic view of a sphere, on a zero background."""
    y, x = torch.meshgrid(torch.arange(height) + 0.5, torch.arange(width) + 0.5, indexing="ij")
    radius = 0.4 * min(height, width)
    x, y = (x - width / 2) / radius, (y - height / 2) / radius
    z_squared = 1 - x * x - y * y
    return (torch.stack([x, y, -z_squared.clamp(min=0).sqrt()]) * (z_squared > 0))[None]


def make_room_normals(half_extents=(1.0, 1.0, 2.0), height=48, width=64):
    """(1, 3, H, W): the inside of a box, from its centre, with a vertical field of view of 90°."""
    y, x = torch.meshgrid(torch.arange(height) + 0.5, torch.arange(width) + 0.5, indexing="ij")
    rays = torch.stack([x - width / 2, y - height / 2, torch.full_like(x, height / 2)])
    axis = (rays.abs() / torch.tensor(half_extents).view(3, 1, 1)).argmax(0, keepdim=True)
    return (-rays.sign() * (axis == torch.arange(3).view(3, 1, 1)))[None]


def make_constant_normals(vector, height=48, width=64):
    return torch.tensor(vector, dtype=torch.float32).view(1, 3, 1, 1).repeat(1, 1, height, width)
