"""A ResNet that gives its stages' feature maps."""

from typing import Self

import torch
import torchvision
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn.functional import pad, rms_norm

COARSEST_STRIDE = 32
_IMAGENET_MEAN, _IMAGENET_DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
# Compact weights omit their backbone, so these commits are part of that file format.
_HUB_REVISIONS = {
    "resnet18": "491b427b45c94c7fb0e78b5474cc919aff584bbf",
    "resnet50": "767268603ca0cb0bfe326fa87277f19c419566ef",
}


def download_pretrained(name: str) -> str:
    """The path of a backbone's weights in the Hugging Face cache, downloaded if missing."""
    from huggingface_hub import hf_hub_download

    repository, revision = f"timm/{name}.a1_in1k", _HUB_REVISIONS[name]
    try:
        return hf_hub_download(repository, "model.safetensors", revision=revision)
    except Exception as error:  # The exception types depend on the hub's HTTP client.
        raise OSError(
            f"the backbone {repository} (revision {revision}) is not in the Hugging Face cache and "
            f"could not be downloaded; with a network, run `hf download {repository} "
            f"model.safetensors --revision {revision}` ({type(error).__name__}: {error})"
        ) from error


class Backbone(nn.Module):
    """(B, 3, H, W) images from 0 to 1, to one feature map for each of `strides`.

    Images are padded to a multiple of 32. Each feature vector is scaled to a mean square of one, so
    that the same heads suit any weights.

    Example:
        >>> [tuple(stage.shape[1:]) for stage in Backbone("resnet18")(torch.rand(1, 3, 60, 90))]
        [(128, 8, 12), (256, 4, 6), (512, 2, 3)]
    """

    def __init__(self, name: str, finest_stride: int = 8) -> None:
        super().__init__()
        self.name = name
        self.resnet = torchvision.models.get_model(name, zero_init_residual=True)
        widest = self.resnet.fc.in_features
        self.resnet.fc = nn.Identity()
        self.strides = [stride for stride in (4, 8, 16, 32) if stride >= finest_stride]
        self.channels = [widest * stride // COARSEST_STRIDE for stride in self.strides]
        self.train()

    def load_pretrained(self) -> None:
        """Load timm's ImageNet weights. Only the first call on a machine needs a network."""
        weights = load_file(download_pretrained(self.name))
        self.resnet.load_state_dict({k: v for k, v in weights.items() if not k.startswith("fc.")})

    def train(self, mode: bool = True) -> Self:
        # A detector's batches are too small for batch statistics.
        super().train(mode)
        self.resnet.eval()
        return self

    def forward(self, images: Tensor) -> list[Tensor]:
        mean, deviation = images.new_tensor([_IMAGENET_MEAN, _IMAGENET_DEVIATION])[..., None, None]
        height, width = images.shape[2:]
        margins = (0, -width % COARSEST_STRIDE, 0, -height % COARSEST_STRIDE)
        x = ((pad(images, margins) - mean) / deviation).contiguous(
            memory_format=torch.channels_last
        )
        net = self.resnet
        x = net.maxpool(net.relu(net.bn1(net.conv1(x))))
        stages = []
        for layer in (net.layer1, net.layer2, net.layer3, net.layer4):
            stages.append(x := layer(x))
        return [
            rms_norm(stage.movedim(1, 3), stage.shape[1:2], eps=1e-4).movedim(3, 1)
            for stage in stages[-len(self.strides) :]
        ]
