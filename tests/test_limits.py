"""Past each stated size limit, the refusal needs no memory to speak of, and names the limit."""

import json
import struct
import sys
import zlib

import numpy as np
import pytest

from tests.isolated import run_python

SCRIPT = """
import json, resource, torch
from pytorch3d.utils import ico_sphere
import geomrecon as gr
from geomrecon import io, losses, metrics, ops
from geomrecon.data import Rooms
from geomrecon.io.photos import load_photo
import trimesh, meshio

ball, camera = ico_sphere(0).scale_verts(0.4), gr.Camera.from_fov(40, (8, 8))
cell, pose = torch.ones(1, 1, 1, 1), gr.Pose.identity()
half = torch.zeros((), dtype=torch.float16)
image, points = half.expand(1, 3, 20_000, 20_000), half.expand(10**8, 3)
mapped = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (mapped + (200 << 20),) * 2)
messages = []
for call in json.load(open("calls.json")):
    try:
        eval(call)
        messages.append("it was accepted")
    except ValueError as error:
        messages.append(str(error))
print(json.dumps(messages))
"""
CALLS = {
    "gr.Camera.from_fov(40, (16385, 16385))": "16384",
    "camera.resize((100_000, 100_000))": "16384",
    "Rooms(1, image_size=(20_000, 20_000))": "16384",
    "gr.voxelize(ball, 513)": "512",
    "gr.project_voxels(cell.expand(1, 513, 513, 513), pose, camera)": "512",
    "gr.voxels_to_meshes(cell.expand(1, 2000, 2000, 2000))": "512",
    "gr.project_voxels(cell, pose, camera, depth_range=(1, 2), num_samples=65537)": "65536",
    "gr.sample_surface(ball, 2**24 + 1)": "16777216",
    "gr.nearest_points(*torch.zeros(()).expand(2, 1, 2**24 + 1, 3))": "16777216",
    "gr.project_voxels(half.expand(1, 2000, 2000, 2000), pose, camera)": "512",
    "gr.pool_face_normals(ball, image, camera)": "16384",
    "gr.SurfaceSnapping()(ball, image[..., :8, :8], camera, image[:, 0])": "16384",
    "ops.sample_at_vertices(image, ball)": "16384",
    "losses.bce_loss(image[:, 0], image[:, 1])": "16384",
    "losses.mse_loss(*half.expand(2, 1, 2000, 2000, 2000))": "512",
    "metrics.voxel_iou(*half.expand(2, 1, 2000, 2000, 2000))": "512",
    "gr.nearest_points(points[None, : 2**24], points[None])": "16777216",
    "losses.chamfer_loss([points[:5], points], [points[:5]])": "16777216",
    "metrics.compare_points(*[[points[:5]]] * 3, [points])": "target_normals must have shape",
    "io.load_mesh('claims.ply')": "holds fewer",
    "io.load_mesh('claims.stl')": "claims.stl",
    "io.load_voxels('claims.npy')": "holds less",
    "io.load_voxels('claims.binvox')": "claims 1000000000000 cells",
    "io.load_voxels('large.binvox')": "512",
    "io.load_image('large.png')": "exceeds limit",
    "io.load_normal_map('large.png')": "exceeds limit",
    "load_photo('large.png', 1024)": "exceeds limit",
}


def write_files(folder):
    (folder / "claims.ply").write_text(
        "ply\nformat binary_little_endian 1.0\nelement vertex 2000000000\n"
        "property float x\nproperty float y\nproperty float z\nend_header\n"
    )
    (folder / "claims.stl").write_bytes(bytes(80) + struct.pack("<I", 2**31) + bytes(50))
    with (folder / "claims.npy").open("wb") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": (5000,) * 3}
        np.lib.format.write_array_header_1_0(file, header)
    (folder / "claims.binvox").write_bytes(b"#binvox 1\ndim 10000 10000 10000\ndata\n\0\1")
    runs = b"\0\xfa" * 4_000_000  # 8 MB that truly hold a billion cells
    (folder / "large.binvox").write_bytes(b"#binvox 1\ndim 1000 1000 1000\ndata\n" + runs)
    chunks = b"IHDR" + struct.pack(">IIBBxxx", 20_000, 20_000, 8, 2), b"IDAT", b"IEND"
    (folder / "large.png").write_bytes(
        b"\x89PNG\r\n\x1a\n"
        + b"".join(
            struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks
        )
    )


@pytest.mark.skipif(sys.platform != "linux", reason="the cap is set from /proc")
def test_each_limit_is_refused_under_a_cap_on_memory(tmp_path):
    write_files(tmp_path)
    (tmp_path / "calls.json").write_text(json.dumps(list(CALLS)))
    messages = json.loads(run_python(SCRIPT, tmp_path))
    for (call, named), message in zip(CALLS.items(), messages, strict=True):
        assert named in message.replace(",", ""), (call, message)
