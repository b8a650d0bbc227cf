import csv
import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from geomrecon import models
from geomrecon.data import Pix3D, Rooms, SceneFolder, write_folder
from geomrecon.training import evaluate, train
from geomrecon.training.cache import CachedFeatures, collate_with_features
from tests.tiny_models import SIZE, tiny_config, tiny_model

ROOT = Path(__file__).parents[2]
IMPLICIT = ("model.name=silhouette_implicit", "run.validate_every=3")


def run_script(folder, body):
    script = folder / "script.py"
    script.write_text(
        f"import sys; sys.path.insert(0, {str(ROOT)!r})\n"
        "from tests.tiny_models import *\n"
        "from geomrecon.training import train\n" + body
    )
    return subprocess.run(
        [sys.executable, script], cwd=folder, capture_output=True, text=True, timeout=300
    )


def same_weights(first, second):
    pairs = zip(first.state_dict().values(), second.state_dict().values(), strict=True)
    return all(torch.equal(*pair) for pair in pairs)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    train(tiny_config(*IMPLICIT), folder)
    return folder


def test_a_run_leaves_weights_curves_and_pictures(finished):
    assert models.load(finished / "model.safetensors").config.class_names == list(Rooms.classes)
    rows = list(csv.DictReader((finished / "logs/version_0/metrics.csv").read_text().splitlines()))
    assert sum(bool(row["train/loss"]) for row in rows) == 6
    assert sum(bool(row["val/voxel"]) for row in rows) == 2
    assert len(list(finished.glob("pictures/*.png"))) == 2
    assert list(finished.glob("logs/events.out.tfevents.*"))


def test_a_killed_run_resumes_to_the_same_weights(finished, tmp_path, monkeypatch):
    done = run_script(
        tmp_path,
        f"""
import os, signal
from geomrecon.training.module import TrainingModule
def kill(module, *_):
    if module.global_step == 5:
        os.kill(os.getpid(), signal.SIGKILL)
TrainingModule.on_train_batch_start = kill
train(tiny_config(*{IMPLICIT}), "run")
""",
    )
    assert done.returncode == -signal.SIGKILL, done.stderr
    steps = []
    monkeypatch.setattr(
        "geomrecon.training.module.TrainingModule.on_train_batch_start",
        lambda module, *_: steps.append(module.global_step),
    )
    resumed = train(tiny_config(*IMPLICIT), tmp_path / "run")
    assert steps == [4, 5]
    assert same_weights(resumed, models.load(finished / "model.safetensors"))


def test_a_script_without_a_main_guard_can_use_workers(tmp_path):
    changes = "run.workers=1", "train.steps=1", "data.rooms={train: 70, val: 0}"
    done = run_script(tmp_path, f"print('started'); train(tiny_config(*{changes}), 'run')")
    assert (done.returncode, done.stdout.count("started")) == (0, 1), done.stderr


def test_a_finished_run_is_never_overwritten(finished):
    before = (finished / "model.safetensors").stat().st_mtime_ns
    train(tiny_config(*IMPLICIT, "run.workers=1"), finished)
    with pytest.raises(ValueError, match=r"train\.seed = 0, not 1"):
        train(tiny_config(*IMPLICIT, "train.seed=1"), finished)
    assert (finished / "model.safetensors").stat().st_mtime_ns == before


def test_two_processes_agree_when_one_sees_no_objects(tmp_path):
    done = run_script(
        tmp_path,
        """
import os, torch
from geomrecon.data import Rooms
class Pair(list):
    classes = Rooms.classes
sample = Rooms(1, image_size=SIZE, voxel_resolution=16)[0]
pair = Pair([sample, without_objects(sample)])
config = tiny_config("model.name=silhouette_explicit", "run.devices=2", "run.cache_features=false")
model = train(config, "run", {"train": pair, "val": pair})
models.save(f"rank{os.environ['LOCAL_RANK']}", model)
torch.distributed.barrier()
""",
    )
    assert done.returncode == 0, done.stderr
    first, second = models.load(tmp_path / "rank0"), models.load(tmp_path / "rank1")
    assert same_weights(first, second)
    assert same_weights(first, models.load(tmp_path / "run/model.safetensors"))
    assert first.pose_head.output.bias.abs().sum() > 0


def test_heads_train_on_a_shared_detector_in_mixed_precision(finished, tmp_path):
    source = finished / "model.safetensors"
    changes = [f"train.detector_from={source}", "train.parts=[objects]", "train.steps=2"]
    model = train(tiny_config(*changes, "run.precision=bf16-mixed"), tmp_path / "a")
    assert same_weights(model.detector, models.load(source).detector)
    assert same_weights(model.backbone, models.load(source).backbone)
    assert model.pose_head.output.bias.abs().sum() > 0
    with pytest.raises(ValueError, match="box_features = 64, but this run has 32"):
        train(tiny_config(*changes, "model.box_features=32"), tmp_path / "b")


def test_a_gradient_that_is_not_finite_stops_the_run(tmp_path, monkeypatch):
    monkeypatch.setattr("geomrecon.losses.log_scale_loss", lambda pred, _: pred.sum() * torch.nan)
    with pytest.raises(RuntimeError, match="step 1 is not finite"):
        train(tiny_config(), tmp_path)
    assert not (tmp_path / "model.safetensors").exists()


def test_a_model_trains_and_is_scored_on_real_photos(shared_data, tmp_path):
    photos = Pix3D(shared_data / "pix3d", image_size=SIZE, voxel_resolution=16)
    config = tiny_config("train.steps=2", "model.freeze_backbone=false", "run.cache_features=false")
    model = train(config, tmp_path, {"train": photos})
    assert model.config.num_classes == 9
    assert evaluate(model, photos).scores["iou"].shape == (3,)


def test_cached_samples_equal_computed_ones(tmp_path):
    rooms, backbone = Rooms(3, image_size=(50, 70)), tiny_model("factored").backbone
    cached = CachedFeatures(rooms, backbone, tmp_path).fill(False)
    batch, features = collate_with_features(list(cached))
    plain, _ = collate_with_features(list(rooms))
    for name in ("boxes", "labels", "masks", "visible_masks", "voxels"):
        assert torch.equal(getattr(batch, name), getattr(plain, name))
    assert torch.equal(batch.pose.matrix(), plain.pose.matrix())
    for stage, computed in zip(features, backbone(plain.images), strict=True):
        assert (stage - computed).norm() < 0.02 * computed.norm()

    other_rooms, other_weights = Rooms(3, image_size=(50, 70), seed=1), tiny_model("factored")
    assert CachedFeatures(other_rooms, backbone, tmp_path).folder != cached.folder
    assert CachedFeatures(rooms, other_weights.backbone, tmp_path).folder != cached.folder


def test_editing_any_record_or_file_renews_the_cache(tmp_path):
    root, backbone = tmp_path / "data", tiny_model("factored").backbone
    write_folder(root, {"train": Rooms(9, image_size=SIZE)})

    def second_sample():
        return CachedFeatures(SceneFolder(root), backbone, tmp_path / "cache").fill(False)[1]

    before = second_sample()
    index = json.loads((root / "dataset.json").read_text())
    first, second = index["records"][:2]
    second["objects"][0]["translation"][2] += 1
    (root / "dataset.json").write_text(json.dumps(index))
    assert second_sample().pose.translation[0, 2] == pytest.approx(
        before.pose.translation[0, 2] + 1
    )
    (root / second["image"]).write_bytes((root / first["image"]).read_bytes())
    assert torch.equal(second_sample().image, SceneFolder(root)[0].image)
