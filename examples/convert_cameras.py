"""Bring one camera and one normal from OpenCV, PyTorch3D and Blender, and see that they agree.

The camera stands at (0, −5, 0) in a world with z up, and looks along +y at a wall that leans back.
"""

import argparse

import torch
from pytorch3d.renderer import FoVPerspectiveCameras, look_at_view_transform

from geomrecon import Camera, convert_normals

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--quick", action="store_true", help="it is quick anyway")
parser.parse_args()
HEIGHT, WIDTH = SIZE = 480, 640

# OpenCV: pixel centres on integers, and a rotation vector from the world to the camera.
opencv = Camera.from_opencv(
    torch.tensor([[[640.0, 0, 319.5], [0, 640, 239.5], [0, 0, 1]]]),
    SIZE,
    rvec=torch.tensor([[torch.pi / 2, 0, 0]]),
    tvec=torch.tensor([[0.0, 0, 5]]),
)
opencv_normals = torch.tensor([0.48, -0.6, -0.64]).view(1, 3, 1, 1)

# PyTorch3D: x left, y up, and a field of view over the shorter side.
R, T = look_at_view_transform(eye=[[0.0, -5, 0]], up=[[0.0, 0, 1]])
pytorch3d = Camera.from_pytorch3d(FoVPerspectiveCameras(fov=41.11209, R=R, T=T), SIZE)
pytorch3d_normals = torch.tensor([-0.48, 0.6, -0.64]).view(1, 3, 1, 1)

# Blender: `matrix_world` goes from the camera to the world, and the camera looks along its −z with
# y up. With the default sensor fit, `sensor_width` spans the image's longer side.
lens, sensor_width = 36.0, 36.0
matrix_world = torch.tensor([[1.0, 0, 0, 0], [0, 0, -1, -5], [0, 1, 0, 0], [0, 0, 0, 1]])
focal = lens / sensor_width * max(SIZE)
K = torch.tensor([[[focal, 0, WIDTH / 2], [0, focal, HEIGHT / 2], [0, 0, 1]]])
half_turn = torch.diag(torch.tensor([1.0, -1, -1, 1]))
blender = Camera(K, SIZE, (half_turn @ matrix_world.inverse())[None])
# Its Normal pass is in the world frame, so turn that into the camera's own first.
normal_pass = torch.tensor([0.48, -0.64, 0.6]).view(1, 3, 1, 1)
blender_normals = torch.einsum("ij,bihw->bjhw", matrix_world[:3, :3], normal_pass)

point = torch.tensor([[[1.0, 3.0, 0.5]]])
print("from       the point's pixel  the wall's normal")
for name, camera, normals in (
    ("OpenCV", opencv, convert_normals(opencv_normals, "opencv")),
    ("PyTorch3D", pytorch3d, convert_normals(pytorch3d_normals, "pytorch3d")),
    ("Blender", blender, convert_normals(blender_normals, "opengl")),
):
    (u, v), (x, y, z) = camera.project(point)[0, 0], normals.flatten()
    print(f"{name:<10} ({u:.2f}, {v:.2f})   ({x:.2f}, {y:.2f}, {z:.2f})")
