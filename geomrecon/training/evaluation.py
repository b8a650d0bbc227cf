"""Scores a model as its paper does."""

from typing import Any

import torch
from torch.utils.data import DataLoader
from tqdm import tqdm

from geomrecon.models import MeshModel, Model
from geomrecon.training.cache import collate_with_features
from geomrecon.training.datasets import Samples
from geomrecon.training.hardware import loader_options
from geomrecon.training.mesh_evaluation import MeshEvaluation, MeshScorer
from geomrecon.training.voxel_evaluation import Evaluation, VoxelScorer


@torch.no_grad()
def evaluate(
    model: Model,
    dataset: Samples,
    *,
    detect: bool = True,
    as_meshes: bool = False,
    batch_size: int = 8,
    workers: int = 0,
    progress: bool = False,
) -> Evaluation | MeshEvaluation:
    """Score every object from its true box and, with `detect`, the model's own detections.

    With `as_meshes`, a voxel model is scored as a mesh model is, by its posed cubes.

    Example:
        >>> from geomrecon import data, models
        >>> model = models.build("factored", pretrained_backbone=False)
        >>> evaluate(model, data.Rooms(1, "test"), detect=False).summary()["iou"].keys()
        dict_keys(['median', 'mean', 'share@0.25', 'share@0.5'])
    """
    if not len(dataset):
        raise ValueError("the dataset has no images")
    if (names := model.config.class_names) and detect and names != list(dataset.classes):
        raise ValueError(
            f"the model knows the classes {names}, but the dataset has {dataset.classes}"
        )
    device = next(model.parameters()).device
    as_meshes = as_meshes or isinstance(model, MeshModel)
    scorer = MeshScorer(dataset.classes) if as_meshes else VoxelScorer()
    samples: Any = dataset
    loader = DataLoader(
        samples, batch_size, collate_fn=collate_with_features, **loader_options(workers)
    )
    for batch, cached in tqdm(loader, "evaluating", unit="batch", disable=not progress):
        batch = batch.to(device)
        features = (
            [stage.to(device) for stage in cached] if cached else model.backbone(batch.images)
        )
        found = model.predict(batch, detect=True, features=features) if detect else None
        scorer.add(batch, model.predict(batch, features=features), found)
    return scorer.result()
