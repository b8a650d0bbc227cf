"""Refines the snapping authors' example, and draws outputs/real_chair.png.

GEOMRECON_TEST_DATA=... python -m tests.fitting.real_chair
"""

import os
from pathlib import Path

from geomrecon import SurfaceSnapping, io, metrics, rasterize, refine_meshes, viz

if __name__ == "__main__":
    folder = Path(os.environ["GEOMRECON_TEST_DATA"], "snapping_chair")
    mesh, camera = io.load_mesh(folder / "chair.obj"), io.load_camera(folder / "camera.json")
    normal_map = io.load_normal_map(folder / "normal_map.npy", frame="pytorch3d")
    results = {
        "given": mesh,
        "snapped": SurfaceSnapping()(mesh, normal_map, camera),
        "refined": refine_meshes(mesh, normal_map, camera),
    }
    for name, result in results.items():
        raster = rasterize(result, camera.resize(normal_map.shape[2:]))
        print(
            f"{name}: {metrics.normal_map_error(raster.normals, normal_map, raster.mask)[0]:.1f}°"
        )
    Path("outputs").mkdir(exist_ok=True)
    pictures = {name: viz.draw_meshes(result, camera) for name, result in results.items()}
    viz.save_image("outputs/real_chair.png", viz.grid(pictures, columns=3))
