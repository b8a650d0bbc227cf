"""The weights that a run starts from: new ones, or those of other runs."""

from dataclasses import asdict, replace

import torch

from geomrecon import models
from geomrecon.models import Model
from geomrecon.models.backbone import Backbone
from geomrecon.training.config import Config, reject_unused_settings
from geomrecon.training.datasets import Samples
from geomrecon.training.paths import expand_path
from geomrecon.training.unused_settings import DERIVED_SETTINGS


def first_model(config: Config, dataset: Samples) -> Model:
    """The model before its first step."""
    names = list(dataset.classes)
    size = list(config.data.image_size)
    derived = dict(zip(DERIVED_SETTINGS, (len(names), names, size), strict=True))
    reasons = {name: f"the data make it {value!r}" for name, value in derived.items()}
    reject_unused_settings(config, reasons, derived)
    settings = asdict(
        replace(config.model, num_classes=len(names), class_names=names, image_size=size)
    )
    torch.manual_seed(config.train.seed)
    start_from, detector_from = config.train.start_from, config.train.detector_from
    if start_from is None and detector_from is None:
        model = models.build(**settings)
        if config.model.freeze_backbone and not config.model.pretrained_backbone:
            # It never learns, so every seed gets the same one, and can share a detector and cache.
            torch.manual_seed(0)
            model.backbone.load_state_dict(Backbone(config.model.backbone).state_dict())
        return model
    settings["pretrained_backbone"] = False
    model = models.build(**settings)
    if start_from is not None:
        _copy_shared_layers(models.load(expand_path(start_from)), model)
    if detector_from is not None:
        copy_detector(models.load(expand_path(detector_from)), model)
    return model


def _copy_shared_layers(source: Model, model: Model) -> None:
    copy_detector(source, model)
    ours = model.state_dict()
    shared = {name: value for name, value in source.state_dict().items() if name in ours}
    if model.config.snapping != "learned":  # A fixed α is a setting.
        shared.pop("branch.snapping.log_alpha", None)
    for name, value in shared.items():
        if value.shape != ours[name].shape:
            raise ValueError(
                f"train.start_from has {name} of shape {tuple(value.shape)}, but this run's "
                f"model settings give {tuple(ours[name].shape)}"
            )
    model.load_state_dict(shared, strict=False)


def copy_detector(source: Model, model: Model) -> None:
    """Give `model` the backbone and the detector of `source`."""
    for name in (
        *("class_names", "backbone", "finest_stride", "pyramid_channels", "smallest_anchor"),
        *("box_features", "mask_convolutions", "mask_size"),
    ):
        if (theirs := getattr(source.config, name)) != (ours := getattr(model.config, name)):
            raise ValueError(
                f"the detector was trained with {name} = {theirs}, but this run has {ours}"
            )
    model.backbone.load_state_dict(source.backbone.state_dict())
    model.detector.load_state_dict(source.detector.state_dict())
    model.config.pretrained_backbone = source.config.pretrained_backbone
