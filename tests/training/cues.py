"""Shows whether the silhouette cues act, in the models of a finished `geomrecon experiment`.

GEOMRECON_FURNITURE=/usr/share/sweethome3d/furniture python -m tests.training.cues runs/silhouettes
"""

import argparse
import os
from pathlib import Path

import torch

from geomrecon import metrics, models
from geomrecon.data import Rooms, collate
from geomrecon.models.silhouette_models import explicit_loss
from geomrecon.models.surfaces import OCCUPANCY_THRESHOLD
from geomrecon.models.weights import WEIGHTS_NAME


@torch.no_grad()
def main(folder):
    def seeds(name):
        return [models.load(path) for path in sorted(folder.glob(f"{name}-[0-9]*/{WEIGHTS_NAME}"))]

    batch = collate(list(Rooms(60, "val", furniture=os.environ["GEOMRECON_FURNITURE"])))
    regions = models.Regions.from_boxes(batch.boxes.split(batch.counts), batch.camera)
    explicit, implicit = seeds("explicit"), seeds("implicit")[0]
    features = implicit.backbone(batch.images)

    def projection_loss(voxels, pose):
        return explicit_loss(explicit[0].config, voxels, pose, regions, batch.masks)

    print(f"projection loss, truth: {projection_loss(batch.voxels.float(), batch.pose):.3f}")
    for name, runs in (("factored", seeds("factored")), ("explicit", explicit)):
        decoded = (m.decoding_losses(m.encode(features, regions), regions, batch) for m in runs)
        loss = torch.stack([projection_loss(voxels, pose) for _, voxels, pose in decoded]).mean()
        print(f"projection loss, {name}: {loss:.3f}")

    codes = implicit.encode(features, regions)
    others, own = codes.tensor_split([implicit.encoder.out_features], 1)
    shuffled = own[torch.randperm(len(own), generator=torch.Generator().manual_seed(0))]
    for name, code in (("own", own), ("shuffled", shuffled)):
        voxels = implicit.voxel_head(implicit.fuse(torch.cat([others, code], 1))).sigmoid()
        iou = metrics.voxel_iou(voxels, batch.voxels, OCCUPANCY_THRESHOLD).mean()
        print(f"voxel IoU, implicit with {name} silhouette codes: {iou:.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    main(parser.parse_args().folder)
