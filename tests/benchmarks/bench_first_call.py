"""Imports, and a new process's first forward and backward pass, without and with a cache."""

import subprocess
import sys
import tempfile
import time
from statistics import median

from tests.isolated import run_python

SCRIPT = """
import time, torch
from pytorch3d.structures import Meshes
from geomrecon import Camera, Pose, project_voxels, rasterize, snap_vertices
verts, faces = (torch.rand(9, 3) + 1).requires_grad_(), torch.arange(9).view(3, 3)
voxels, camera = torch.rand(1, 8, 8, 8, requires_grad=True), Camera.from_fov(120, (16, 16))
pose = Pose(torch.ones(1, 4), verts[:1])
start = time.perf_counter()
{}.sum().backward()
print(time.perf_counter() - start)
"""
CALLS = {
    "project_voxels": "project_voxels(voxels, pose, camera)",
    "rasterize": "rasterize(Meshes([verts], [faces]), camera).depth",
    "snap_vertices": "snap_vertices(verts, faces, torch.eye(3))",
}

IMPORT = """
import time, torch, pytorch3d._C, pytorch3d.structures
start = time.perf_counter()
from geomrecon import Camera, Pose, SurfaceSnapping, project_voxels, rasterize
print(time.perf_counter() - start)
"""


def help_seconds():
    start = time.perf_counter()
    subprocess.run([sys.executable, "-m", "geomrecon", "--help"], check=True, capture_output=True)
    return time.perf_counter() - start


if __name__ == "__main__":
    for work, timed in (
        ("import the layers, after torch and PyTorch3D", lambda: float(run_python(IMPORT))),
        ("`geomrecon --help`", help_seconds),
    ):
        print(f"| {work} | geomrecon | {median(timed() for _ in range(3)) * 1e3:,.0f} |  |  |")
    for name, call in CALLS.items():
        with tempfile.TemporaryDirectory() as cache:
            for work, state in ((f"first call of `{name}`", "cold"), ("", "cached")):
                seconds = float(run_python(SCRIPT.format(call), NUMBA_CACHE_DIR=cache))
                print(f"| {work} | geomrecon, {state} | {seconds * 1e3:,.0f} |  |  |", flush=True)
