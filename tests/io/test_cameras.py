import json

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from geomrecon import Camera
from geomrecon.io import load_camera, save_camera

FIELDS = {"K": [[100, 0, 32], [0, 100, 24], [0, 0, 1]], "image_size": [48, 64]}


@given(
    st.integers(1, 3), st.booleans(), st.booleans(), st.sampled_from([torch.float, torch.double])
)
def test_save_then_load(tmp_path, batch, orthographic, placed, dtype):
    K = Camera.from_fov(20 + 50 * torch.rand(batch, dtype=dtype), (48, 64)).K
    camera = Camera(K, (48, 64), orthographic=orthographic)
    camera = camera.look_at(torch.randn(batch, 3)) if placed else camera
    save_camera(tmp_path / "camera.json", camera)
    assert json.loads((tmp_path / "camera.json").read_text())["format_version"] == 1
    back = load_camera(tmp_path / "camera.json", dtype=dtype)
    assert torch.equal(back.K, K) and torch.equal(back.extrinsics(), camera.extrinsics())
    assert (back.image_size, back.orthographic) == ((48, 64), orthographic)


def test_the_chairs_camera(shared_data):
    camera = load_camera(shared_data / "snapping_chair" / "camera.json")
    assert camera.project(torch.tensor([[[1.0, -1.0, 9.0]]])).tolist() == [[[256, 0]]]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_without_a_version(tmp_path, encoding):
    text = json.dumps(FIELDS | {"image_size": [48.0, 64.0]})
    (tmp_path / "camera.json").write_text(text, encoding)
    camera = load_camera(tmp_path / "camera.json")
    assert camera.K.tolist() == [FIELDS["K"]] and camera.image_size == (48, 64)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        (FIELDS | {"format_version": 2, "lens": "fisheye"}, "needs a newer geomrecon"),
        (FIELDS | {"format_version": "1"}, 'must be a positive integer, got "1"$'),
        (FIELDS | {"format_version": None}, "must be a positive integer, got null$"),
        (FIELDS | {"format_version": True}, "must be a positive integer, got true$"),
        (FIELDS | {"format_version": 0}, "must be a positive integer, got 0$"),
        (FIELDS | {"format_version": 1.5}, "must be a positive integer, got 1.5$"),
        (FIELDS | {"K": [[1.2, 0, 0.5], [0, 1.6, 0.5], [0, 0, 1]]}, "must be in pixels"),
        (FIELDS | {"world_to_camera": torch.tensor([9, 9, 9, 1]).diag().tolist()}, "scales"),
        (FIELDS | {"orthograpic": True}, "unknown key 'orthograpic'"),
        (FIELDS | {"orthographic": "false"}, "orthographic must be a bool"),
        (FIELDS | {"K": [[100, 0, 0], [0, 100, 0], [32, 24, 1]]}, "transposed"),
        (FIELDS | {"K": [[0, 0, 32], [0, 100, 24], [0, 0, 1]]}, "focal length of zero"),
        (FIELDS | {"K": [[None] * 3] * 3}, "K must be 3 rows"),
        (FIELDS | {"world_to_camera": [[float("nan")] * 4] * 4}, "4 finite numbers"),
        (FIELDS | {"image_size": [48.5, 64]}, "height must be an integer"),
        ({"K": FIELDS["K"]}, "lacks image_size"),
        ([FIELDS], "JSON object"),
    ],
)
def test_a_wrong_camera_is_named_with_its_cause(tmp_path, fields, cause):
    (tmp_path / "camera.json").write_text(json.dumps(fields))
    with pytest.raises(ValueError, match=rf"camera\.json: .*{cause}"):
        load_camera(tmp_path / "camera.json")


def test_a_camera_that_would_not_load_is_not_saved(tmp_path):
    with pytest.raises(ValueError, match="finite"):
        save_camera(tmp_path / "camera.json", Camera(torch.eye(3)[None] / 0, (4, 4)))
    assert not list(tmp_path.iterdir())


def test_a_georeferenced_camera_stays_where_it_is(tmp_path):
    placement = torch.eye(4, dtype=torch.float64)
    placement[:3, 3] = placement.new_tensor([-500_000.1, -4_000_000.1, 2])
    path = tmp_path / "camera.json"
    path.write_text(json.dumps({**FIELDS, "world_to_camera": placement.tolist()}))
    assert torch.equal(load_camera(path).world_to_camera[0], placement)
    assert load_camera(path, dtype=torch.float32).K.dtype == torch.float32


def test_load_camera_accepts_version_1_with_three_decimals(tmp_path):
    rows = [[0.866, 0, -0.5, 0.1], [-0.171, -0.94, -0.296, 0], [-0.47, 0.342, -0.814, 2500]]
    fields = FIELDS | {"format_version": 1.0, "world_to_camera": [*rows, [0, 0, 0, 1]]}
    (tmp_path / "camera.json").write_text(json.dumps(fields))
    camera = load_camera(tmp_path / "camera.json")
    assert torch.equal(camera.world_to_camera[0, :3], torch.tensor(rows))
    assert camera.dtype == torch.float32


def test_load_camera_preserves_georeferenced_principal_point(tmp_path):
    K = [[10, 0, -5_000_003], [0, 10, -46_497_762.5], [0, 0, 1]]
    (tmp_path / "camera.json").write_text(json.dumps(FIELDS | {"K": K, "orthographic": True}))
    point = torch.tensor([[[500_001.3, 4_649_778.25, 1]]], dtype=torch.float64)
    pixel = load_camera(tmp_path / "camera.json").project(point)
    assert pixel.flatten().tolist() == pytest.approx([10, 20])
