"""How far a mesh model's predicted normals are from the true ones, on validation rooms.

With GEOMRECON_FURNITURE set: python -m tests.training.normals runs/meshes/mesh_rcnn-learned-0
"""

import os
import sys
from pathlib import Path

import torch

from geomrecon import metrics, models, rasterize
from geomrecon.data import Rooms, collate
from geomrecon.models.weights import weights_file


@torch.no_grad()
def main(run):
    model = models.load(weights_file(run))
    batch = collate(list(Rooms(50, "val", furniture=os.environ["GEOMRECON_FURNITURE"])))
    regions = models.Regions.from_boxes(batch.boxes.split(batch.counts), batch.camera)
    features = model.backbone(batch.images)
    normals, _ = model.normal_head(model.encode(features, regions)[0])
    side = normals.shape[2]
    truth, seen = (
        regions.crop_maps(batch.normal_map, side),
        regions.crop_masks(batch.seen_masks, side),
    )
    model.branch.snapping = None
    meshes = model.reconstruct(features, regions)["meshes"]
    plain = rasterize(meshes, regions.camera.crop(regions.boxes, (side, side)))
    for name, found in {
        "the head": normals,
        "the head, with x negated": normals * torch.tensor([-1, 1, 1])[:, None, None],
        "the head, with y negated": normals * torch.tensor([1, -1, 1])[:, None, None],
        "the mesh without snapping": plain.normals,
    }.items():
        errors = metrics.normal_map_error(found, truth, (seen > 0.5) & plain.mask)
        print(f"{name}: {errors.mean():.0f}°")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
