import itertools
import json
import pickle
import re
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.spatial.transform import Rotation
from torch.utils.data import DataLoader

from geomrecon import io
from geomrecon.data import SceneFolder, find_misfits, mesh_cache
from tests import handmade
from tests.handmade import BOX, FACING_THE_CAMERA, VERTS, block_mask, record, write_index

AXES = {sign + name: np.eye(3)[row] * (-1 if sign else 1) for row, name in enumerate("xyz")
        for sign in ("", "-")}  # fmt: skip


@pytest.fixture
def root(tmp_path):
    return handmade.write_files(tmp_path / "data")


def load(root, *args, **fields):
    return SceneFolder(write_index(root, record(*args, **fields)))[0]


def assert_is_the_block(sample):
    assert np.array_equal(sample.masks[0], block_mask())
    assert sample.boxes.tolist() == [BOX]
    np.testing.assert_allclose(sample.meshes.verts_packed(), VERTS, atol=1e-6)
    np.testing.assert_allclose(sample.pose.rotation_matrix()[0], FACING_THE_CAMERA, atol=1e-6)
    np.testing.assert_allclose(sample.pose.translation[0], [0, 0, 4.5], atol=1e-6)
    np.testing.assert_allclose(sample.pose.scale[0], [2, 1, 1], atol=1e-6)


@pytest.mark.parametrize("mask", ["mask.png", None])
def test_a_handwritten_record(root, mask):
    sample = load(root, {"mask": mask})
    assert_is_the_block(sample)
    assert np.array_equal(
        (sample.image * 255).round().permute(1, 2, 0), Image.open(root / "photo.png")
    )
    assert (sample.labels.tolist(), sample.name) == ([1], "photo.png")
    assert sample.voxels.shape == (1, 32, 32, 32) and sample.voxels.dtype == torch.bool
    assert sample.voxels.all()
    assert sample.visible_masks is sample.depth is sample.normal_map is None
    tensors = sample.boxes, sample.pose, sample.camera, sample.meshes.verts_packed()
    assert {item.dtype for item in tensors} == {torch.float32}


@pytest.mark.parametrize(
    ("up", "front"), [(a, b) for a, b in itertools.product(AXES, AXES) if a[-1] != b[-1]]
)
def test_a_mesh_in_any_frame_and_units_gives_the_same_sample(root, up, front):
    axes = np.stack([np.cross(AXES[up], AXES[front]), AXES[up], AXES[front]], 1)
    origin = np.array([4e8, -7e7, 30])
    handmade.write_obj(root / "block.obj", VERTS * [2000, 1000, 1000] @ axes.T + origin)
    rotation = FACING_THE_CAMERA @ axes.T
    translation = [0, 0, 4.5] - rotation @ origin / 1000
    pose = {"rotation": rotation.tolist(), "translation": translation.tolist(), "scale": 0.001}
    assert_is_the_block(load(root, {"mask": None, "up": up, "front": front, **pose}))


def test_a_quaternion_in_a_world_of_its_own(root):
    turn, shift = Rotation.random(random_state=1), np.array([3.0, -8, 2])
    motion = np.eye(4)
    motion[:3] = np.c_[turn.as_matrix(), shift]
    x, y, z, w = 3 * (turn.inv() * Rotation.from_matrix(FACING_THE_CAMERA)).as_quat()
    pose = {"rotation": [w, x, y, z], "translation": turn.inv().apply([0, 0, 4.5] - shift).tolist()}
    camera = {**handmade.RECORD["camera"], "world_to_camera": motion.tolist()}
    sample = load(root, {"mask": None, **pose}, camera=camera)
    assert_is_the_block(sample)
    assert sample.camera.world_to_camera is None


def test_a_stray_vertex_does_not_widen_the_box(root):
    handmade.write_obj(root / "block.obj", np.vstack([VERTS, [9, 9, 9]]))
    assert_is_the_block(load(root))


def test_an_image_without_objects(root):
    sample = SceneFolder(write_index(root, record(objects=[])), image_size=(8, 8))[0]
    assert sample.boxes.shape == (0, 4) and sample.masks.shape == (0, 8, 8)
    assert sample.voxels.shape == (0, 32, 32, 32)
    assert len(sample.meshes) == len(sample.pose) == len(sample.labels) == 0


def test_splits_and_options(root):
    write_index(root, record(split="a", name=1), record(split="b", name=2), record(name="3"))
    assert [sample.name for sample in SceneFolder(root)] == ["1", "2", "3"]
    (sample,) = SceneFolder(root, "b", voxel_resolution=None)
    assert (sample.name, sample.voxels) == ("2", None)
    with pytest.raises(ValueError, match=r"'c'; its splits are: a, b$"):
        SceneFolder(root, "c")
    with pytest.raises(ValueError, match="voxel_resolution"):
        SceneFolder(root, voxel_resolution=0)


def test_unknown_depth_becomes_zero(root):
    depth = np.full(handmade.SIZE, 2.5)
    depth[0, :2] = np.nan, np.inf
    np.save(root / "depth.npy", depth)
    assert load(root, depth="depth.npy").depth[0, :3].tolist() == [0, 0, 2.5]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_an_index_as_windows_saves_it(root, encoding):
    (root / "photos").mkdir()
    (root / "photo.png").rename(root / "photos" / "é.png")
    index = write_index(root, record(image="photos\\é.png")) / "dataset.json"
    index.write_text(json.dumps(json.loads(index.read_text()), ensure_ascii=False), encoding)
    assert_is_the_block(SceneFolder(root)[0])


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (record({"traslation": [0, 0, 1]}), "objects[0].traslation: there is no such field"),
        (record({"translation": [0, 1]}), "objects[0].translation[2]: it is missing"),
        (record({"translation": [0, 0, np.nan]}), "objects[0].translation[2]: Input should be"),
        (record({"label": "brick"}), "objects[0].label: 'brick' is not one of classes"),
        (record({"rotation": [0, 90, 0]}), "objects[0].rotation: must be 3 rows"),
        (record({"rotation": [0, 0, 0, 0]}), "objects[0].rotation: must be 3 rows"),
        (record({"rotation": np.diag([1, -1, 1]).tolist()}), "but it mirrors"),
        (record({"rotation": np.diag([2, 2, 2]).tolist()}), "but it scales"),
        (record({"scale": 0}), "objects[0].scale[0]: Input should be greater than 0"),
        (record({"up": "-z"}), "objects[0]: up (-z) and front (z) must be different"),
        (record({"mesh": "../block.obj"}), "objects[0].mesh: must be a relative path inside"),
        (record({"mask": "a\\..\\..\\mask.png"}), "objects[0].mask: must be a relative path"),
        (record(image="/photo.png"), "image: must be a relative path"),
        (record(image="C:\\photo.png"), "image: must be a relative path"),
        (
            record(objects=record()["objects"] + record({"visible_mask": "mask.png"})["objects"]),
            "all of its objects or none must have a visible_mask",
        ),
    ],
)
def test_a_bad_field_is_named_on_opening(root, bad, message):
    with pytest.raises(ValueError, match=r"dataset\.json: records\[1\].*" + re.escape(message)):
        SceneFolder(write_index(root, record(), bad))


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (record({"mesh": "gone.obj"}), r"objects\[0\]: mesh: .*gone.obj: No such file"),
        (record({"mask": "block.obj"}), r"objects\[0\]: mask: cannot read"),
        (record({"mask": "black.png"}), "mask: black.png is empty"),
        (record({"mask": "small.png"}), r"mask: small.png has \(height, width\) \(3, 4\)"),
        (record({"mask": None, "translation": [0, 0, -4]}), r"no pixel; .* at \(0, 0, -4\)"),
        (record({"mask": "link.png"}), "mask: link.png is a link that leads out"),
        (record(depth="mask.png"), r"depth: .* must end in one of \.npy"),
        (record(camera={"K": np.eye(3).tolist()}), "camera: it lacks image_size"),
        (record(camera={"K": np.eye(3).tolist(), "image_size": [64, 48]}), "image: photo.png has"),
        (
            record(
                camera=record()["camera"] | {"world_to_camera": np.diag([1, -1, 1, 1]).tolist()}
            ),
            "world_to_camera must be rigid, but it mirrors",
        ),
    ],
)
def test_a_bad_file_is_named_on_loading(root, bad, message):
    Image.new("L", (64, 48)).save(root / "black.png")
    Image.new("L", (4, 3), 255).save(root / "small.png")
    (root / "link.png").symlink_to(handmade.write_files(root.parent / "other") / "mask.png")
    dataset = SceneFolder(write_index(root, record(split="a"), bad | {"split": "b"}), "b")
    with pytest.raises((ValueError, OSError), match=r"records\[1\] \(photo.png\): .*" + message):
        dataset[0]


def test_a_bad_index(root):
    with pytest.raises(ValueError, match=r"format_version is 2, but .* version 1$"):
        SceneFolder(write_index(root, format_version=2, novelty=True))
    with pytest.raises(ValueError, match="classes must all differ"):
        SceneFolder(write_index(root, classes=["a", "a"]))
    (root / "dataset.json").write_text('{"classes": [],\n}')
    with pytest.raises(ValueError, match=r"not valid JSON .*line"):
        SceneFolder(root)


def test_a_mesh_is_read_once_until_it_changes(root, monkeypatch):
    reads, load_mesh = [], io.load_mesh
    monkeypatch.setattr(io, "load_mesh", lambda *a, **k: reads.append(a) or load_mesh(*a, **k))
    dataset = SceneFolder(write_index(root, record(), record()))
    first = dataset[0]
    first.meshes.verts_list()[0].zero_()
    first.voxels.zero_()
    assert_is_the_block(dataset[1])
    assert dataset[1].voxels.all() and len(reads) == 1
    handmade.write_obj(root / "block.obj", VERTS * 10)
    assert dataset[0].pose.scale.tolist() == [[20, 10, 10]]


def test_the_cache_is_bounded_in_bytes(root, monkeypatch):
    cache = mesh_cache._load.cache
    cache.clear()
    huge = torch.zeros(1, dtype=torch.bool).expand(1, 500, 500, 500)
    monkeypatch.setattr(mesh_cache, "voxelize", lambda *_: huge)
    for front in ("x", "-x", "z", "-z"):
        mesh_cache.load_shape(root / "block.obj", "y", front, 500)
    assert len(cache) == mesh_cache.CACHE_BYTES // 500**3 == 2
    cache.clear()


def test_loader_workers_give_the_same_samples(root):
    dataset = SceneFolder(write_index(root, record({"mask": None}), record(), record()))
    dataset[0]
    dataset = pickle.loads(pickle.dumps(dataset))  # As workers that are spawned receive it.
    samples = list(DataLoader(dataset, batch_size=None, num_workers=2, timeout=60))
    assert len(samples) == 3
    for sample in samples:
        assert_is_the_block(sample)


@pytest.mark.parametrize("split", ["entraîné", " ENTRAI\u0302NE\u0301"])
def test_scene_folder_merges_spellings_of_split(root, split):
    spellings = ["entraîné", "Entraîné", "entraîné\xa0", "entrai\u0302ne\u0301", "test", None]
    write_index(root, *(record(split=name, name=row) for row, name in enumerate(spellings)))
    assert [item.name for item in SceneFolder(root, split).records] == ["0", "1", "2", "3"]


def test_scene_folder_matches_label_to_unique_spelling(root):
    assert load(root, {"label": " Block"}).labels.tolist() == [1]
    classes = ["BLOCK", "block"]
    assert SceneFolder(write_index(root, record(), classes=classes))[0].labels.tolist() == [1]
    with pytest.raises(ValueError, match="'Block' is not one of classes"):
        SceneFolder(write_index(root, record({"label": "Block"}), classes=classes))


def test_scene_folder_finds_files_in_other_normalization_form(root):
    (root / "é").mkdir()
    (root / "block.obj").rename(root / "é/u\u0308.obj")
    dataset = SceneFolder(write_index(root, record({"mesh": "e\u0301\\ü.obj"})))
    assert_is_the_block(dataset[0])
    edition = dataset.edition()
    handmade.write_obj(root / "é/u\u0308.obj", VERTS * 10)
    assert dataset.edition() != edition


def test_scene_folder_reads_quoted_numbers_and_upper_case_axes(root):
    fields = {"translation": ["0", "0", "4.5"], "scale": "2", "up": "Y", "front": "Z"}
    K = [[80, 0, 32], [0, 80, 24], [0, 0, 1]]
    camera = {"K": np.array(K, str).tolist(), "image_size": ["48", "64"]}
    sample = SceneFolder(write_index(root, record(fields, camera=camera), format_version="1"))[0]
    assert sample.camera.K.tolist() == [K]
    assert sample.pose.translation.tolist() == [[0, 0, 4.5]]
    assert sample.pose.scale.tolist() == [[2, 2, 2]]


def test_scene_folder_rejects_duplicate_key_with_other_value(root):
    path = write_index(root, record()) / "dataset.json"
    text = path.read_text()
    path.write_text(text.replace('"label"', '"label": "block", "label"'))
    assert len(SceneFolder(root)) == 1
    path.write_text(text[:-1] + ', "records": []}')
    with pytest.raises(ValueError, match="the key 'records' more than once"):
        SceneFolder(root)


@pytest.mark.parametrize("shape", [(1, 48, 64), (48, 64, 1)])
def test_scene_folder_reads_depth_with_channel_axis(root, shape):
    depth = np.arange(48 * 64, dtype=np.float32)
    np.save(root / "depth.npy", depth.reshape(shape))
    assert np.array_equal(load(root, depth="depth.npy").depth, depth.reshape(48, 64))


def test_scene_folder_ignores_distant_degenerate_face(root):
    with (root / "block.obj").open("a") as file:
        file.write("v 9 9 9\nv 9 9 9\nf 1 10 11\n")
    assert_is_the_block(load(root))


def test_find_misfits_ignores_padding(root):
    # Half of the block lies past the right edge of the photo, where the padding is.
    write_index(root, record({"mask": None, "translation": [1.6, 0, 4.5]}))
    sample = SceneFolder(root, image_size=(48, 96))[0]
    assert find_misfits(sample, 0.99) == []
    assert "IoU 0.5" in find_misfits(replace(sample, unpadded_size=None), 0.99)[0]
