import hashlib
import socket
from pathlib import Path

import pytest
import torch
from huggingface_hub import constants
from safetensors.torch import load_file

from geomrecon import models
from geomrecon.models.backbone import download_pretrained

# Of the file that the bundled weights were trained on.
RESNET18_SHA256 = "80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612"


def test_build_loads_pinned_backbone():
    path = Path(download_pretrained("resnet18"))
    assert hashlib.sha256(path.read_bytes()).hexdigest() == RESNET18_SHA256
    expected = load_file(path)
    for name, value in models.build("factored").backbone.resnet.state_dict().items():
        assert torch.equal(value, expected[name])


def test_load_pretrained_uses_no_network_when_cached(monkeypatch):
    download_pretrained("resnet18")
    calls = []

    def record_call(*arguments):
        calls.append(arguments)
        raise OSError("the network is disabled")

    monkeypatch.setattr(socket, "getaddrinfo", record_call)
    monkeypatch.setattr(socket.socket, "send", record_call)
    monkeypatch.setattr("ssl.SSLSocket.send", record_call)
    assert models.load_pretrained().config.name == "scene"
    assert calls == []


def test_load_pretrained_names_missing_backbone(monkeypatch, tmp_path):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(OSError, match=r"timm/resnet18\.a1_in1k \(revision 491b427"):
        models.load_pretrained()
