import json

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from geomrecon import models
from tests.tiny_models import tiny_model


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("weights") / "model.safetensors"
    models.save(path, tiny_model("factored", num_classes=2, class_names=["café", "${x}"]))
    return path


def rewritten(saved, path, **changes):
    with safe_open(saved, "pt") as file:
        save_file(load_file(saved), path, file.metadata() | changes)
    return path


def test_loading_keeps_names_and_the_random_state(saved):
    state = torch.get_rng_state()
    assert models.load(saved).config.class_names == ["café", "${x}"]
    assert torch.equal(state, torch.get_rng_state())


def test_a_loaded_model_outlives_its_file(saved, tmp_path):
    path = rewritten(saved, tmp_path / "copy")
    model = models.load(path)
    path.write_bytes(b"")
    assert torch.equal(model.fuse[0].weight, models.load(saved).fuse[0].weight)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"version": "2"}, "format version 2"),
        ({"format": "pt"}, "not a geomrecon model"),
        ({"header": json.dumps({"features": 10**9})}, "features must be between"),
        ({"header": "{}"}, "size mismatch"),
    ],
)
def test_a_wrong_header_is_refused(saved, tmp_path, changes, cause):
    with pytest.raises(ValueError, match=f"(?s)changed.*{cause}"):
        models.load(rewritten(saved, tmp_path / "changed", **changes))


def test_a_cut_or_pickled_file_is_refused(saved, tmp_path):
    (tmp_path / "cut").write_bytes(saved.read_bytes()[:100_000])
    torch.save({"weight": torch.ones(1)}, tmp_path / "pickled")
    for name in ("cut", "pickled"):
        with pytest.raises(ValueError, match=f"{name}.*not a whole safetensors file"):
            models.load(tmp_path / name)
    with pytest.raises(FileNotFoundError):
        models.load(tmp_path / "missing")
