"""Train a reference model on your own meshes, then reconstruct an image that it has not seen.

To need no download and only a minute, it is tiny and its backbone is random. For real work, keep
the preset's sizes and its pretrained backbone.
"""

import argparse
import tempfile
from pathlib import Path

import torch
from pytorch3d.structures import Meshes

from geomrecon import io, viz, voxels_to_meshes
from geomrecon.scenes import reconstruct
from geomrecon.training import load_config, open_dataset, train

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--quick", action="store_true", help="train for a few steps")
steps, rooms = (3, 4) if parser.parse_args().quick else (500, 600)


def sofa(seat: int, length: int) -> Meshes:
    """With y up and its front toward +z."""
    voxels = torch.zeros(1, 20, 20, 20)  # indexed [z, y, x]
    voxels[0, :9, :seat, :length] = voxels[0, :3, :9, :length] = 1
    return voxels_to_meshes(voxels)


with tempfile.TemporaryDirectory() as folder:
    (sofas := Path(folder, "furniture", "sofa")).mkdir(parents=True)
    for seat in (3, 4, 5):
        for length in (14, 16, 18, 20):
            io.save_mesh(sofas / f"{seat}by{length}.obj", sofa(seat, length))

    settings = [
        "model={name: silhouette_explicit, pretrained_backbone: false, voxel_resolution: 16}",
        "model={smallest_anchor: 16, pyramid_channels: 32, roi_channels: 16, features: 64}",
        "model={proposals: 16, sampled_proposals: 16, box_features: 128, mask_convolutions: 1}",
        f"data={{image_size: [96, 128], rooms: {{train: {rooms}, val: 0, test: 1}}}}",
        f"train={{steps: {steps}, batch_size: 4, learning_rate: 0.003}}",
    ]
    config = load_config("cpu", settings)
    config.data.furniture = [str(sofas.parent)]
    model = train(config, Path(folder, "run"))
    config.data.image_size = [384, 512]  # A photo may have any size.
    sample = open_dataset(config.data, "test")[0]

Path("outputs").mkdir(exist_ok=True)
viz.save_image("outputs/room.png", sample.image)
focal = sample.camera.K[0, 0, 0].item()
scene = reconstruct("outputs/room.png", "outputs/room", model=model, focal_pixels=focal)
print(f"The room has {len(sample.boxes)} sofas. Found: {scene.names}. See outputs/room/")
