import json
from dataclasses import replace

import pytest
import torch

from geomrecon.data import Rooms, SceneFolder, write_folder
from tests import handmade


@pytest.fixture
def blocks(tmp_path):
    records = handmade.record(name="../a"), handmade.record(objects=[]), handmade.record()
    return SceneFolder(handmade.write_index(handmade.write_files(tmp_path / "in"), *records))


def contents(root):
    return {path: path.read_bytes() for path in root.rglob("*") if path.is_file()}


def test_rooms_come_back_as_they_were(tmp_path):
    splits = {split: Rooms(2, split, image_size=(48, 64)) for split in ("train", "test")}
    write_folder(tmp_path, splits)
    for split, rooms in splits.items():
        folder = SceneFolder(tmp_path, split)
        assert folder.classes == tuple(rooms.classes) and len(folder) == 2
        for index in range(2):
            read, made = folder[index], rooms[index]
            assert read.name == made.name
            for field in ("boxes", "labels", "masks", "visible_masks", "depth", "voxels"):
                assert torch.equal(getattr(read, field), getattr(made, field)), field
            torch.testing.assert_close(read.image, made.image, atol=0.51 / 255, rtol=0)
            torch.testing.assert_close(read.normal_map, made.normal_map, atol=2e-5, rtol=0)
            torch.testing.assert_close(read.camera.K, made.camera.K)
            torch.testing.assert_close(read.pose.matrix(), made.pose.matrix())
            corners = [s.meshes.verts_packed()[s.meshes.faces_packed()] for s in (read, made)]
            torch.testing.assert_close(*corners)


def test_a_mesh_is_stored_once_and_names_stay_out_of_paths(blocks, tmp_path):
    write_folder(tmp_path / "out", blocks)
    assert len(list((tmp_path / "out/meshes").iterdir())) == 1
    assert json.loads((tmp_path / "out/dataset.json").read_text())["format_version"] == 1
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in", "out"]
    read = [(sample.name, len(sample.labels)) for sample in SceneFolder(tmp_path / "out")]
    assert read == [("../a", 1), ("photo.png", 0), ("photo.png", 1)]


def test_a_folder_that_holds_anything_is_left_alone(blocks):
    before = contents(blocks.root)
    with pytest.raises(FileExistsError, match="is not empty"):
        write_folder(blocks.root, blocks)
    assert contents(blocks.root) == before


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"labels": torch.tensor([-1])}, "the label -1 is not an index"),
        ({"labels": torch.tensor([0, 1])}, "there are 2 labels, but masks has 1"),
        ({"depth": torch.zeros(3, 4)}, r"depth must end in \(48, 64\)"),
        ({"masks": torch.zeros(1, 48, 64, dtype=torch.bool)}, r"masks\[0\] is empty"),
    ],
)
def test_a_bad_sample_is_named_and_nothing_is_left(blocks, tmp_path, change, message):
    samples = [blocks[0], replace(blocks[0], **change)]
    with pytest.raises(ValueError, match="sample 1 of val: " + message):
        write_folder(tmp_path / "out", {"val": samples}, classes=blocks.classes)
    assert not list((tmp_path / "out").iterdir())


def test_classes_must_be_known_and_agree(blocks, tmp_path):
    with pytest.raises(ValueError, match="classes must be given"):
        write_folder(tmp_path / "out", [blocks[0]])
    with pytest.raises(ValueError, match="the same classes"):
        write_folder(tmp_path / "out", {"a": blocks, "b": Rooms(1)})
