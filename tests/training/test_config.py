from dataclasses import asdict

import pytest
import yaml

from geomrecon.data import Rooms, write_folder
from geomrecon.training import Config, DataConfig, TrainConfig, load_config, open_dataset
from geomrecon.training.config import reject_unused_settings
from geomrecon.training.config_files import save_config
from geomrecon.training.unused_settings import find_unused_by_models


@pytest.mark.parametrize("preset", ["cpu", "paper"])
def test_a_preset_has_the_papers_weights_and_survives_saving(preset, tmp_path):
    config = load_config(preset, ["train.learning_rate=3e-4"])
    model = config.model
    assert (model.voxel_weight, model.rotation_weight, model.projection_weight) == (10, 1, 1)
    assert config.train.learning_rate == 3e-4
    save_config(tmp_path / "config.yaml", config)
    assert load_config(tmp_path / "config.yaml") == config


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_from_windows_is_read(encoding, tmp_path):
    (tmp_path / "a.yaml").write_bytes("data:\r\n  furniture: [möbel]\r\n".encode(encoding))
    assert load_config(tmp_path / "a.yaml").data.furniture == ["möbel"]


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ("train.stesp=3", "train.stesp"),
        ("modle.name=factored", "modle"),
        ("model.name=factorised", "model.name"),
        ("train.steps=many", "train.steps"),
        ("train.steps=0", "train.steps"),
        ("train.parts=[heads]", "train.parts"),
        ("data.rooms.tets=4", "tets"),
        ("data.kind=folder", "data.root"),
        ("model.projection_loss=l1", "projection_loss"),
        ("model.freeze_backbone=false", "freeze_backbone"),
        ("run.devices=3", "run.devices"),
        ("version=3", "version"),
        ("steps", "NAME=VALUE"),
        ("data.furniture=[a", "YAML"),
    ],
)
def test_a_wrong_setting_is_named(change, named):
    with pytest.raises(ValueError, match=named):
        load_config("cpu", [change])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("train:\n  learning_rat: 1\n", "train.learning_rat"),
        ("train:\n  steps: 1\n  steps: 2\n", "duplicate key"),
        ("- 1\n", "sections"),
        ("train: !!python/object/apply:os.getcwd []\n", "train must be a mapping"),
    ],
)
def test_a_wrong_file_is_refused(text, cause, tmp_path):
    (tmp_path / "a.yaml").write_text(text)
    with pytest.raises(ValueError, match=cause):
        load_config(tmp_path / "a.yaml")


TEXTS = [
    *("007", "1.10", "1e3", "12:30", "2024-01-02", "no", "null", "~", "???", "data #2", "a: b"),
    *("${x}", "a/${", "a\\${x}", "*a", "!a", "{a}", "it's", "möbel", "a\x85b"),
]


@pytest.mark.parametrize("text", TEXTS)
def test_load_config_keeps_text_verbatim_through_saving(text, tmp_path):
    names = ["model.num_classes=2", f"model.class_names=[{text}, b]"]
    config = load_config("cpu", ["data.kind=folder", f"data.root={text}", *names])
    assert (config.data.root, config.model.class_names) == (text, [text, "b"])
    save_config(tmp_path / "config.yaml", config)
    assert load_config(tmp_path / "config.yaml") == config


def test_load_config_types_yaml_values_by_setting(tmp_path):
    (tmp_path / "a.yaml").write_text(
        "data:\n  furniture:\n  - 007\n  - no\n  - null\n  - ~\n  - ${x}\n  splits: {val: ~}\n"
        "train: {start_from: 1.10, steps: 010, learning_rate: 1e-4}\n"
        "run:\n  progress: no  # a comment\n"
    )
    config = load_config(tmp_path / "a.yaml", ["run.cache_folder='null'"])
    assert config.data.furniture == ["007", "no", "null", "~", "${x}"]
    assert config.data.splits == {"train": "train", "val": None, "test": "test"}
    train = config.train
    assert (train.start_from, train.steps, train.learning_rate) == ("1.10", 10, 0.0001)
    assert (config.run.progress, config.run.cache_folder) == (False, "null")


@pytest.mark.parametrize(
    "change",
    [
        *("train.steps=1.5", "train.steps=true", "train.steps=null", "train.learning_rate=yes"),
        *("run.progress=2", "data.image_size=[64.5, 96]", "data.furniture=a"),
        *("data.test_furniture=[]", "data.rooms={val: 1, val: 2}", "train.weight_decay=-1"),
    ],
)
def test_load_config_rejects_value_instead_of_coercing(change):
    with pytest.raises(ValueError, match=change.partition("=")[0]):
        load_config("cpu", [change])


@pytest.mark.parametrize(
    "change",
    ["augment=true", "furniture=[a]", "test_furniture=[a]", "seed=1", "rooms.train=5"],
)
def test_load_config_rejects_rooms_setting_for_folder_dataset(change):
    with pytest.raises(ValueError, match=f"data.{change.partition('=')[0]}=.* no effect"):
        load_config("cpu_meshes", ["data.kind=folder", "data.root=a", f"data.{change}"])


def test_load_config_drops_preset_settings_of_another_data_kind():
    config = load_config("cpu_meshes", ["data.kind=folder", "data.root=a"])
    assert config.data == DataConfig("folder", "a")


def test_load_config_rejects_unused_setting_edited_into_saved_file(tmp_path):
    save_config(path := tmp_path / "a.yaml", Config(data=DataConfig("folder", "a")))
    path.write_text(path.read_text().replace("augment: false", "augment: true"))
    with pytest.raises(ValueError, match=r"data\.augment"):
        load_config(path)


def test_load_config_keeps_default_splits_of_partial_version_1_file(tmp_path):
    (path := tmp_path / "a.yaml").write_text("version: 1\nmodel: {num_classes: 6}\n")
    assert load_config(path).data == DataConfig()


def test_open_dataset_accepts_data_kind_assigned_to_preset(tmp_path):
    write_folder(tmp_path, {"test": Rooms(1, image_size=(48, 64))})
    data = load_config("cpu_meshes").data
    data.kind, data.root = "folder", str(tmp_path)
    assert len(open_dataset(data, "test")) == 1
    data.seed = 1
    with pytest.raises(ValueError, match=r"data\.seed=1 would have no effect"):
        open_dataset(data, "test")


def test_load_config_reads_version_1_run_config(tmp_path):
    fields = asdict(Config()) | {"version": 1}
    fields["model"] |= {"name": "sphere_init", "roi_voxels": 24}
    fields["data"] |= {"kind": "folder", "root": "a/\\${x}", "splits": {"train": "train"}}
    fields["data"] |= {"rooms": {"train": 6000}, "augment": True, "test_furniture": []}
    path_value = "!!python/object/apply:pathlib.PosixPath [a/b]"
    text = yaml.safe_dump(fields).replace("start_from: null", f"start_from: {path_value}")
    (tmp_path / "config.yaml").write_text(text)
    config = load_config(tmp_path / "config.yaml")
    assert config.data == DataConfig(
        "folder", "a/${x}", {"train": "train", "val": None, "test": None}
    )
    assert (config.model.roi_voxels, config.train.start_from) == (24, "a/b")


@pytest.mark.parametrize(
    ("sections", "name"),
    [
        ({"train": TrainConfig(steps=True)}, "steps"),
        ({"data": DataConfig(augment="no")}, "augment"),
    ],
)
def test_config_rejects_field_of_wrong_type(sections, name):
    with pytest.raises(TypeError, match=name):
        Config(**sections)


def test_reject_unused_settings_only_warns_of_size_of_absent_part():
    reasons = find_unused_by_models(["factored"])
    with pytest.warns(UserWarning, match="model.graph_channels=8 would have no effect"):
        reject_unused_settings(load_config("cpu", ["model.graph_channels=8"]), reasons)
    with pytest.raises(ValueError, match=r"model\.snapping='learned' would have no effect"):
        reject_unused_settings(load_config("cpu", ["model.snapping=learned"]), reasons)
