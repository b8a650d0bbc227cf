import json
import warnings
from pathlib import Path

import pytest
import torch

from geomrecon import models
from geomrecon.cli import experiment
from geomrecon.training import load_config
from tests.tiny_models import get_tiny_changes, tiny_model


def test_training_and_evaluating_on_a_written_folder(run):
    sizes = ("--train", 3, "--val", 1, "--test", 2, "--image-size", 64, 96)
    assert run("rooms", "rooms", *sizes).status == 0
    data = ("data.kind=folder", "data.root=rooms", "train.steps=2")
    assert run("train", "out", "--set", *get_tiny_changes(*data)).status == 0
    assert run("train", "out").out.strip() == "out/model.safetensors"
    done = run("evaluate", "out", "--json", "scores.json")
    assert all(f"Table {number}" in done.out for number in (1, 2, 3))
    figures = json.loads(Path("scores.json").read_text())
    assert f"{figures['translation']['mean']:.3f}" in done.out
    assert len(figures["average_precision"]) == 13
    assert run("evaluate", "out", "--split", "val", "--json", "scores.json").status == 0
    assert json.loads(Path("scores.json").read_text()) != figures


def test_a_misspelt_setting_is_named(refusal):
    assert "train.stpes" in refusal("train", "out", "--set", "train.stpes=1")
    assert not Path("out").exists()


def test_the_experiment_shares_one_detector_and_reports_every_table(run):
    options = ("--seeds", 1, "--detector-steps", 2, "--set", *get_tiny_changes("train.steps=2"))
    done = run("experiment", "out", *options)
    assert done.status == 0, done.err
    assert done.out == Path("out/report.md").read_text("utf-8")
    for text in ("class mean", "explicit − factored", "implicit (MSE)", "box2d+rot+shape"):
        assert text in done.out
    assert Path("out/comparison.png").exists()
    first, second = (
        models.load(f"out/{name}/model.safetensors").detector.state_dict()
        for name in ("detector", "implicit-0")
    )
    assert all(torch.equal(first[name], second[name]) for name in first)


def test_the_mesh_experiments_fine_tune_every_variant_from_shared_weights(run):
    sizes = ("train.steps=1", "data.rooms={train: 4, val: 0, test: 1}", "model.proposals=2")
    changes = get_tiny_changes(*sizes, model_name="mesh_rcnn")
    options = ("--seeds", 1, "--detector-steps", 1, "--set", *changes)
    done = run("experiment", "out", "--paper", "snapping", *options)
    assert done.status == 0, done.err
    for text in ("pixel2mesh-learned", "mesh_rcnn-2-true", "visible normal", "box, all models"):
        assert text in done.out
    assert Path("out/models.png").exists() and Path("out/alpha.png").exists()
    shared, tuned, fresh = (
        models.load(f"out/{name}/model.safetensors")
        for name in ("shared", "mesh_rcnn-2-0", "detector")
    )
    assert tuned.branch.snapping.alpha.item() == pytest.approx(2)
    start, end, first = (model.context.weight for model in (shared, tuned, fresh))
    assert (end - start).norm() < (end - first).norm()

    write_times = {path: path.stat().st_mtime_ns for path in Path("out").glob("*/model.safe*")}
    done = run("experiment", "out", "--paper", "both", *options[2:])
    assert done.status == 0, done.err
    assert "scene − silhouette_explicit" in done.out and "scene − scene-no-implicit" in done.out
    assert {path: path.stat().st_mtime_ns for path in write_times} == write_times
    assert models.load("out/scene-no-explicit-0/model.safetensors").config.projection_weight == 0


def test_the_pix3d_preset_trains_a_step_and_is_evaluated_on_real_photos(run, shared_data):
    root = f"data.root={shared_data / 'pix3d'}"
    small = ("data.image_size=[96, 96]", "model.proposals=4", "model.pretrained_backbone=false")
    data = ("data.splits={train: all, test: all}", "train.batch_size=3", "run.workers=0")
    changes = (*small, *data, root, "train.steps=1", "model.snapping=learned")
    done = run("train", "out", "--config", "pix3d", "--set", *changes)
    assert done.status == 0, done.err
    done = run("evaluate", "out", "--json", "scores.json")
    assert "mesh, predicted depth" in done.out and "visible normal" in done.out
    assert 0 < json.loads(Path("scores.json").read_text())["normal"]["mean"] < 1


def test_evaluating_neither_guesses_the_data_nor_ignores_a_setting(refusal):
    models.save("model.safetensors", tiny_model("factored"))
    assert "--config" in refusal("evaluate", "model.safetensors")
    assert "model.snapping=2" in refusal("evaluate", ".", "-c", "cpu", "-s", "model.snapping=2")


@pytest.mark.parametrize(
    "name", ["out/model.safetensors", "out/config.yaml", "out/checkpoint.safetensors", "a.json"]
)
def test_evaluate_does_not_overwrite_other_files(refusal, name):
    Path("out").mkdir()
    paths = [Path("out/model.safetensors"), Path("out/config.yaml"), Path("a.json")]
    contents = ["weights", "data: {seed: 1}", '{"format_version": 1, "classes": []}']
    for path, content in zip(paths, contents, strict=True):
        path.write_text(content)
    Path("link.json").symlink_to(name)
    for output_path in (name, "link.json"):
        assert output_path in refusal("evaluate", "out", "--json", output_path)
    assert [path.read_text() for path in paths] == contents
    assert not Path("out/checkpoint.safetensors").exists()


@pytest.mark.parametrize("change", ["run.devices=2", "run.precision=bf16-mixed", "data.augment=on"])
def test_evaluate_rejects_unused_change(refusal, change):
    Path("model.safetensors").write_text("weights")
    assert change.partition("=")[0] in refusal("evaluate", ".", "-c", "cpu", "-s", change)


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("train -s model.chamfer_weight=2", "model.chamfer_weight"),
        ("train -s model.name=sphere_init model.roi_voxel_weight=8", "model.roi_voxel_weight"),
        ("train -s model.name=mesh_rcnn model.normals=given", "model.normals"),
        ("train -s model.name=mesh_rcnn model.stages=0 model.snapping=2", "model.snapping"),
        ("train -s train.parts=[detector] model.voxel_weight=2", "model.voxel_weight"),
        ("train -s run.cache_features=false run.cache_folder=a", "run.cache_folder"),
        ("train -s data.rooms.val=0 run.validate_every=5", "run.validate_every"),
        ("train -s model.image_size=[64,64]", "model.image_size"),
        ("train -s run.accelerator=cuda run.devices=1024 train.batch_size=1024", "run.devices"),
        ("train -s train.start_from=missing", "train.start_from"),
        ("experiment -s model.name=scene", "model.name"),
        ("experiment -s model.silhouette_loss=mse", "model.silhouette_loss"),
        ("experiment -s model.edge_weight=8", "model.edge_weight"),
        ("experiment -s run.devices=2", "run.devices"),
        ("experiment -s train.parts=[detector]", "train.parts"),
        ("experiment -s model.freeze_backbone=false run.cache_features=false", "freeze_backbone"),
        ("experiment --paper snapping -s model.snapping=2", "model.snapping"),
        ("experiment --detector-steps 3000 -s train.detector_from=a", "--detector-steps"),
        ("experiment --furniture a -s data.kind=folder data.root=a", "--furniture"),
        ("experiment --furniture a -s data.furniture=[b]", "data.furniture"),
    ],
)
def test_training_command_rejects_setting_that_it_cannot_honour(refusal, command, name):
    subcommand, *options = command.split()
    assert name in refusal(subcommand, "out", *options)
    assert not Path("out").exists()


def test_train_replaces_attempt_that_failed_before_first_checkpoint(run, monkeypatch):
    def fail(module, *_):
        raise RuntimeError(f"failed with seed {module.config.train.seed}")

    changes = get_tiny_changes("train.steps=1", "data.rooms={train: 2, val: 0}")
    with monkeypatch.context() as patch:
        patch.setattr("geomrecon.training.module.TrainingModule.setup", lambda m, **_: fail(m))
        assert "seed 7" in run("train", "out", "--set", *changes, "train.seed=7").err
        assert "seed 7" in run("train", "out").err
        assert "seed 8" in run("train", "out", "--set", *changes, "train.seed=8").err
        # Neither the preset nor the failed attempt may silently supply an omitted setting.
        assert "train.seed=8, which --set omits" in run("train", "out", "--set", *changes).err
        assert "which --set omits" in run("train", "out", "--set", "train.batch_size=1").err
    assert run("train", "out", "--config", "cpu", "--set", *changes).status == 0
    assert load_config("out/config.yaml").train.seed == 0


def test_train_warns_that_cpu_replaces_float16_with_bfloat16(run):
    changes = ("train.steps=1", "data.rooms={train: 2, val: 0}", "run.precision=16-mixed")
    with warnings.catch_warnings():
        warnings.simplefilter("default")
        done = run("train", "out", "--set", *get_tiny_changes(*changes))
    assert done.status == 0 and "bf16-mixed" in done.err


def test_experiment_rejects_furniture_option_that_overrides_config_file(refusal):
    Path("mine.yaml").write_text("data: {test_furniture: [b]}")
    assert "data.test_furniture" in refusal(
        "experiment", "out", "-c", "mine.yaml", "--furniture", "a"
    )


def test_experiment_uses_every_furniture_option(run, monkeypatch):
    def format_sources(config, *_, **__):
        return repr([config.data.furniture, config.data.test_furniture])

    monkeypatch.setitem(experiment._PAPERS, "silhouettes", (format_sources, "cpu"))
    done = run("experiment", "out", "--furniture", "a", "--furniture", "b")
    assert done.out == "[['procedural', 'a', 'b'], ['a', 'b']]"
