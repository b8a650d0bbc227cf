import json
import random
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from pytorch3d.utils import ico_sphere

from geomrecon import io
from geomrecon.data import Rooms, SceneFolder, write_folder
from geomrecon.training import Config
from geomrecon.training.fingerprints import compute_run_fingerprints, hash_dataset
from tests.tiny_models import SIZE


@pytest.fixture(scope="module")
def original_root(tmp_path_factory):
    root = tmp_path_factory.mktemp("dataset")
    write_folder(root, {"train": Rooms(2, image_size=SIZE)})
    return root


@pytest.fixture
def copied_root(original_root, tmp_path):
    root = shutil.copytree(original_root, tmp_path / "copy", copy_function=shutil.copy)
    assert hash_dataset(SceneFolder(root)) == hash_dataset(SceneFolder(original_root))
    return root


@pytest.mark.parametrize("field", ["image", "depth", "normal_map", "mesh", "mask", "visible_mask"])
def test_hash_dataset_covers_file_content(original_root, copied_root, field):
    record = json.loads((copied_root / "dataset.json").read_text())["records"][-1]
    path = copied_root / (record | record["objects"][-1])[field]
    path.write_bytes(path.read_bytes()[::-1])
    assert hash_dataset(SceneFolder(copied_root)) != hash_dataset(SceneFolder(original_root))


def test_hash_dataset_covers_file_stored_in_other_normalization_form(copied_root):
    index = json.loads((copied_root / "dataset.json").read_text())
    path = (copied_root / index["records"][0]["image"]).rename(copied_root / "e\u0301.png")
    index["records"][0]["image"] = "\u00e9.png"
    (copied_root / "dataset.json").write_text(json.dumps(index))
    original_digest = hash_dataset(SceneFolder(copied_root))
    shutil.copy(copied_root / index["records"][1]["image"], path)
    assert hash_dataset(SceneFolder(copied_root)) != original_digest


@pytest.mark.parametrize(
    ("edit", "is_same"),
    [
        (lambda index: None, True),
        (lambda index: index["records"].append(index["records"][0] | {"split": "test"}), True),
        (lambda index: index["classes"].reverse(), False),
        (lambda index: index["records"].reverse(), False),
        (lambda index: index["records"][1].update(split="test"), False),
        (lambda index: index["records"][1]["objects"][0].update(scale=2), False),
    ],
)
def test_hash_dataset_covers_records_of_split(original_root, copied_root, edit, is_same):
    edit(index := json.loads((copied_root / "dataset.json").read_text()))
    (copied_root / "dataset.json").write_text(json.dumps(index, indent=7, sort_keys=True))
    first, second = (hash_dataset(SceneFolder(r, "train")) for r in (original_root, copied_root))
    assert (first == second) is is_same


def test_hash_dataset_covers_furniture_content_but_not_location(tmp_path):
    (tmp_path / "a/chair").mkdir(parents=True)
    io.save_mesh(tmp_path / "a/chair/stool.obj", ico_sphere(0))
    expected = hash_dataset(Rooms(5, furniture=tmp_path / "a"))
    (tmp_path / "a").rename(tmp_path / "b")
    assert hash_dataset(Rooms(5, furniture=tmp_path / "b")) == expected
    io.save_mesh(tmp_path / "b/chair/stool.obj", ico_sphere(1))
    assert hash_dataset(Rooms(5, furniture=tmp_path / "b")) != expected


def test_hash_dataset_covers_every_sample_of_randomly_augmented_custom_dataset():
    class AugmentedSamples(list):
        classes = Rooms.classes

        def __getitem__(self, index):
            sample = super().__getitem__(index)
            return replace(sample, image=sample.image * random.random() * torch.rand(()))

    dataset = AugmentedSamples([sample := Rooms(1, image_size=SIZE)[0]] * 20)
    expected = hash_dataset(dataset)
    random.random(), torch.rand(())
    assert hash_dataset(dataset) == expected
    dataset[13] = replace(sample, masks=~sample.masks)
    assert hash_dataset(dataset) != expected


def test_compute_run_fingerprints_is_stable_for_dataset_with_own_random_generator():
    generator = np.random.default_rng(0)

    class AugmentedSamples(list):
        classes = Rooms.classes

        def __getitem__(self, index):
            sample = super().__getitem__(index)
            return replace(sample, image=sample.image * generator.random())

    def compute_fingerprints():
        with pytest.warns(UserWarning, match="train split differ between reads"):
            return compute_run_fingerprints(Config(), {"train": dataset})

    dataset = AugmentedSamples([Rooms(1, image_size=SIZE)[0]])
    expected = compute_fingerprints()
    assert compute_fingerprints() == expected
    dataset.classes = Rooms.classes[::-1]
    assert compute_fingerprints() != expected
