import json
import shutil
import signal
from pathlib import Path

import pytest

from geomrecon import models
from geomrecon.data import Rooms, write_folder
from geomrecon.training import load_config, run_experiment, train
from geomrecon.training.run_directory import lock_directory
from tests.tiny_models import SIZE, tiny_config

DIRECTORY_DATA = ("data.kind=folder", "data.root=007", "data.splits.val=null", "train.steps=3")
FEATURE_CACHING = "geomrecon.training.cache.CachedFeatures._store"
FINGERPRINTING = "geomrecon.training.runs.compute_run_fingerprints"
SAVING = "geomrecon.models.save"


class SimulatedKill(BaseException):
    """Like a signal, it bypasses every `except Exception`."""


def kill_run_at(target, config, directory):
    def kill(*_):
        raise SimulatedKill

    with pytest.MonkeyPatch.context() as patch, pytest.raises(SimulatedKill):
        patch.setattr(target, kill)
        train(config, directory)


@pytest.fixture(scope="module")
def killed_project(tmp_path_factory):
    """The dataset `007`, and a run on it that was killed after its last checkpoint."""
    directory = tmp_path_factory.mktemp("project")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory)
        write_folder("007", {"train": Rooms(2, image_size=SIZE)})
        kill_run_at(SAVING, tiny_config(*DIRECTORY_DATA), "run")
    return directory


@pytest.fixture
def project(killed_project, tmp_path, monkeypatch):
    """A copy of `killed_project` with new modification times, as the working directory."""
    directory = shutil.copytree(killed_project, tmp_path / "project", copy_function=shutil.copy)
    monkeypatch.chdir(directory)
    return directory


def reverse_classes():
    index = json.loads(Path("007/dataset.json").read_text())
    Path("007/dataset.json").write_text(json.dumps(index | {"classes": index["classes"][::-1]}))


def test_train_resumes_copied_run_from_another_working_directory(project, monkeypatch):
    monkeypatch.chdir(project.parent)
    (project / "run/.geomrecon-0123.safetensors").write_text("half a checkpoint")
    cache_directories = list((project / "run/cache").iterdir())
    config = load_config("project/run/config.yaml")
    assert Path(config.data.root) == project / "007"
    train(config, "project/run")
    assert [path.name for path in (project / "run").glob("*.safetensors")] == ["model.safetensors"]
    assert list((project / "run/cache").iterdir()) == cache_directories

    monkeypatch.chdir(project)
    reverse_classes()
    with pytest.raises(ValueError, match="the train split has changed"):
        train(load_config("run/config.yaml"), "run")
    shutil.rmtree("007")
    assert train(load_config("run/config.yaml"), "run").config.class_names == list(Rooms.classes)


def test_train_records_new_location_of_moved_dataset(project):
    Path("007").rename("moved")
    kill_run_at(SAVING, load_config("run/config.yaml", ["data.root=moved"]), "run")
    assert load_config("run/config.yaml").data.root == "moved"


@pytest.mark.parametrize("has_checkpoint", [True, False])
def test_train_keeps_rejecting_changed_dataset(project, has_checkpoint):
    if not has_checkpoint:
        Path("run/checkpoint.safetensors").unlink()
    reverse_classes()
    for _ in range(2):
        with pytest.raises(ValueError, match="the train split has changed"):
            train(load_config("run/config.yaml"), "run")


def test_train_rejects_edited_config_file(project):
    path = Path("run/config.yaml")
    path.write_text(path.read_text().replace("steps: 3", "steps: 30"))
    with pytest.raises(ValueError, match=r"train\.steps = 3, not 30"):
        train(load_config(path), "run")


def test_train_resumes_version_1_run_directory(project):
    Path("run/run.json").unlink()
    path = Path("run/config.yaml")
    text = path.read_text().replace("version: 2", "version: 1")
    text = text.replace("augment: false", "augment: true").replace("stages: 3", "stages: 2")
    path.write_text(text)
    shutil.copytree("007", "other")
    with pytest.raises(ValueError, match=r"data\.root = '007', not 'other'"):
        train(load_config(path, ["data.root=other"]), "run")
    train(load_config(path), "run")
    assert models.load("run/model.safetensors").config.class_names == list(Rooms.classes)


@pytest.mark.parametrize("target", [FINGERPRINTING, FEATURE_CACHING])
def test_train_records_config_before_slow_work(tmp_path, target):
    config = tiny_config("model.name=silhouette_explicit")
    kill_run_at(target, config, tmp_path)
    assert load_config(tmp_path / "config.yaml") == config
    with pytest.raises(ValueError, match=r"model\.name = 'silhouette_explicit'"):
        train(tiny_config(), tmp_path)


def test_train_keeps_handwritten_config_file(tmp_path):
    text = "# My notes\ntrain: {steps: 5}\n"
    (path := tmp_path / "config.yaml").write_text(text)
    kill_run_at(FINGERPRINTING, load_config(path), tmp_path)
    assert path.read_text() == text


@pytest.mark.parametrize("name", ["model.safetensors", "run.json", "pictures/0000006.png"])
def test_train_rejects_directory_with_colliding_user_file(tmp_path, name):
    (path := tmp_path / name).parent.mkdir(exist_ok=True)
    path.write_text("{}")
    with pytest.raises(ValueError, match=name):
        train(tiny_config(), tmp_path)
    assert path.read_text() == "{}"


@pytest.mark.parametrize("function", [train, run_experiment])
def test_lock_directory_excludes_second_run(tmp_path, function):
    with lock_directory(tmp_path), pytest.raises(RuntimeError, match="another process"):
        function(tiny_config(), tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == [".geomrecon.lock"]


def test_train_exits_with_failure_status_on_sigterm(project, monkeypatch):
    Path("run/checkpoint.safetensors").unlink()
    monkeypatch.setattr(
        "geomrecon.training.module.TrainingModule.on_train_batch_start",
        lambda *_: signal.raise_signal(signal.SIGTERM),
    )
    with pytest.raises(SystemExit) as raised:
        train(load_config("run/config.yaml"), "run")
    assert raised.value.code == 143
