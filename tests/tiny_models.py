"""Sizes at which a model trains in seconds."""

from dataclasses import replace

from geomrecon import Pose, models
from geomrecon._pytorch3d import Meshes
from geomrecon.training import load_config
from geomrecon.training.unused_settings import find_unused_by_data_kind, find_unused_by_models

VOXEL_MODELS = ("factored", "silhouette_implicit", "silhouette_explicit")
MESH_MODELS = ("mesh_rcnn", "sphere_init", "pixel2mesh", "gcn_transformer", "scene")
SIZE = (64, 96)
SETTINGS = {
    "pretrained_backbone": False,
    "pyramid_channels": 16,
    "smallest_anchor": 16,
    "proposals": 24,
    "sampled_proposals": 24,
    "box_features": 64,
    "mask_convolutions": 1,
    "roi_channels": 16,
    "features": 64,
    "voxel_resolution": 16,
    "roi_voxels": 8,
    "graph_convolutions": 2,
    "graph_channels": 16,
    "surface_samples": 300,
}
_CHANGES = {
    **{f"model.{name}": value for name, value in SETTINGS.items()},
    "data.image_size": list(SIZE),
    "data.rooms.train": 6,
    "data.rooms.val": 2,
    "data.rooms.test": 3,
    "train.steps": 6,
    "train.batch_size": 2,
    "run": "{accelerator: cpu, precision: 32-true, progress: false, checkpoint_every: 2}",
}


def tiny_model(name, **settings):
    return models.build(name, **SETTINGS | settings)


def get_tiny_changes(*changes, model_name=None):
    """The small sizes that apply to the model and the data kind of `changes`, then `changes`."""
    values = dict(change.split("=", 1) for change in changes)
    unused = find_unused_by_models([model_name or values.get("model.name", "factored")])
    unused |= find_unused_by_data_kind(values.get("data.kind", "rooms"))
    return [*(f"{n}={value}" for n, value in _CHANGES.items() if n not in unused), *changes]


def tiny_config(*changes):
    return load_config("cpu", get_tiny_changes(*changes))


def without_objects(sample):
    fields = ("boxes", "labels", "masks", "voxels", "visible_masks")
    emptied = {name: getattr(sample, name)[:0] for name in fields}
    return replace(sample, meshes=Meshes([], []), pose=Pose.identity(0), **emptied)
