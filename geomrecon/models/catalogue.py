"""The models by name."""

from typing import Any

import torch

from geomrecon._checks import check_choice
from geomrecon.models.base import Model
from geomrecon.models.config import ModelConfig
from geomrecon.models.factored import Factored
from geomrecon.models.mesh_branch import VARIANTS
from geomrecon.models.mesh_model import MeshModel
from geomrecon.models.scene import SceneModel
from geomrecon.models.silhouette_models import SilhouetteExplicit, SilhouetteImplicit

_MODELS: dict[str, type[Model]] = {
    "factored": Factored,
    "silhouette_implicit": SilhouetteImplicit,
    "silhouette_explicit": SilhouetteExplicit,
    **dict.fromkeys(VARIANTS, MeshModel),
    "scene": SceneModel,
}


def available() -> list[str]:
    """The names that `build` takes.

    Example:
        >>> "factored" in available()
        True
    """
    return list(_MODELS)


def build(name: str, **settings: Any) -> Model:
    """A new model. `settings` are fields of `ModelConfig`.

    Example:
        >>> from geomrecon import Camera
        >>> model = build("silhouette_explicit", num_classes=6, pretrained_backbone=False).eval()
        >>> boxes = [torch.tensor([[10.0, 10, 50, 40]])]
        >>> model(torch.rand(1, 3, 48, 64), Camera.from_fov(60, (48, 64)), boxes)[0].voxels.shape
        torch.Size([1, 32, 32, 32])
    """
    model = untrained(ModelConfig(name, **settings))
    if model.config.pretrained_backbone:
        model.backbone.load_pretrained()
    return model


def untrained(config: ModelConfig) -> Model:
    """With random weights throughout, so that nothing is downloaded."""
    check_choice("name", config.name, available())
    return _MODELS[config.name](config).to(memory_format=torch.channels_last)  # type: ignore[call-overload]
