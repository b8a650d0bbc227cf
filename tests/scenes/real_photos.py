"""Scores the bundled model on Pix3D's photos, and draws outputs/real_photos.png.

GEOMRECON_TEST_DATA=... python -m tests.scenes.real_photos
"""

import os
import tempfile
from pathlib import Path

from PIL import ImageOps

from geomrecon import Camera, metrics, rasterize, viz
from geomrecon.data import Pix3D
from geomrecon.models.mesh_targets import depth_ranges
from geomrecon.scenes import reconstruct

if __name__ == "__main__":
    dataset, pictures = Pix3D(Path(os.environ["GEOMRECON_TEST_DATA"], "pix3d")), {}
    print("| photo | focal length | found | box IoU | silhouette IoU | F1@0.3 | F1@0.5 |")
    print("| --- | --- | --- | ---: | ---: | ---: | ---: |")
    for sample in dataset:
        truth, label = sample.pose.transform_meshes(sample.meshes), sample.name
        for source, focal in (("default", None), ("true", sample.camera.K[0, 0, 0].item())):
            with tempfile.TemporaryDirectory() as folder:
                viz.save_image(photo := Path(folder, "photo.png"), sample.image)
                scene = reconstruct(photo, focal_pixels=focal)
            if focal is None:
                pictures[label] = ImageOps.pad(scene.overlay(), (360, 300), color="white")
            found, row = scene.objects, "nothing | | | |"
            if len(found):
                overlap, best = metrics.box_iou(found.boxes, sample.boxes).max(0)
                mesh = found.meshes[int(best)]
                cast = rasterize(mesh, Camera(scene.K, scene.image_size)).mask
                placed = mesh.scale_verts(float(depth_ranges(truth).mean() / found.distances[best]))
                _, *f1 = metrics.compare_meshes(placed, truth).f1[0]
                scores = overlap, metrics.silhouette_iou(cast, sample.masks)[0], *f1
                named = f"{scene.classes[found.labels[best]]}, {found.scores[best]:.2f}"
                row = " | ".join([named, *(f"{score:.2f}" for score in scores)])
            print(f"| {label} | {source} | {row} |")
    Path("outputs").mkdir(exist_ok=True)
    viz.save_image("outputs/real_photos.png", viz.grid(pictures, columns=3))
