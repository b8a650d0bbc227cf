"""A model as one safetensors file that holds its configuration."""

from dataclasses import asdict
from pathlib import Path

import torch

from geomrecon._checks import check_type
from geomrecon._files import PathLike
from geomrecon.io.errors import reading
from geomrecon.models.backbone import Backbone
from geomrecon.models.base import Model
from geomrecon.models.catalogue import untrained
from geomrecon.models.config import ModelConfig
from geomrecon.models.tensor_files import Format

WEIGHTS_NAME = "model.safetensors"  # within a run's folder
_FORMAT = Format("geomrecon model", version=1)
_BACKBONE = "backbone."


def weights_file(path: Path) -> Path:
    """A file as it is, or the weights in a run's folder."""
    return path / WEIGHTS_NAME if path.is_dir() else path


def save(path: PathLike, model: Model, *, compact: bool = False) -> None:
    """Write the weights and the configuration. A failure leaves the old file whole.

    With `compact`, the weights are rounded to float16, and the backbone is left for `load` to
    download. It must be the pretrained one, unchanged.

    Example:
        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     save(f"{folder}/copy.safetensors", load_pretrained(), compact=True)
    """
    check_type("model", model, Model)
    weights = model.state_dict()
    if compact:
        _check_pretrained(model.backbone)
        weights = {k: v.half() for k, v in weights.items() if not k.startswith(_BACKBONE)}
    _FORMAT.write(path, weights, asdict(model.config))


def _check_pretrained(backbone: Backbone) -> None:
    with torch.random.fork_rng(devices=[]):
        pretrained = Backbone(backbone.name)
    pretrained.load_pretrained()
    ours = backbone.state_dict()
    if not all(torch.equal(ours[k].cpu(), v) for k, v in pretrained.state_dict().items()):
        raise ValueError("compact leaves out the backbone, but this one is not the pretrained one")


def load(path: PathLike, device: torch.device | str = "cpu") -> Model:
    """The model that `save` wrote, in evaluation mode. Nothing is unpickled.

    Only a compact file downloads anything: its backbone, once.

    Example:
        >>> import tempfile
        >>> from geomrecon.models import build
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     save(f"{folder}/model.safetensors", build("factored", pretrained_backbone=False))
        ...     load(f"{folder}/model.safetensors").config.name
        'factored'
    """
    with reading(path):
        weights, settings = _FORMAT.read(path)
        with torch.random.fork_rng(devices=[]):
            model = untrained(ModelConfig(**settings))
    if not any(name.startswith(_BACKBONE) for name in weights):
        model.backbone.load_pretrained()  # Outside `reading`: a failed download is not the file's.
        weights |= model.backbone.state_dict(prefix=_BACKBONE)
    with reading(path):
        model.load_state_dict(weights)
    return model.to(device).eval()


def load_pretrained(device: torch.device | str = "cpu") -> Model:
    """The small `scene` model that comes with geomrecon. Its backbone downloads once, 47 MB.

    Example:
        >>> load_pretrained().config.class_names
        ['bed', 'chair', 'desk', 'sofa', 'table', 'television']
    """
    return load(Path(__file__).with_name("pretrained") / "scene.safetensors", device)
