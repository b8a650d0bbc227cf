import json

import numpy as np
import pytest
import torch
import trimesh
from PIL import Image

from geomrecon import Camera, Pose, io, metrics, models, rasterize, viz, voxels_to_meshes
from geomrecon.data import Rooms
from geomrecon.scenes import reconstruct
from tests.io.test_photos import tagged
from tests.tiny_models import SIZE, tiny_model


@pytest.fixture(scope="module")
def room():
    return Rooms(3, "val", image_size=(576, 768))[2]


@pytest.fixture
def photo(room, tmp_path):
    viz.save_image(tmp_path / "room.png", room.image)
    return tmp_path / "room.png"


def test_the_bundled_model_finds_a_rooms_furniture_where_it_stands(room, photo):
    scene = reconstruct(photo, focal_pixels=room.camera.K[0, 0, 0].item())
    found = scene.objects
    torch.testing.assert_close(scene.K, room.camera.K)
    largest = int(room.visible_masks.sum((1, 2)).argmax())
    best = int(metrics.box_iou(found.boxes, room.boxes[largest][None]).argmax())
    assert found.labels[best] == room.labels[largest]
    cast = rasterize(found.meshes[best], room.camera).mask
    assert metrics.silhouette_iou(cast, room.masks[largest][None]) > 0.6
    true_place = room.pose.translation[largest][None]
    assert metrics.translation_error(found.pose.translation[best][None], true_place) < 0.8
    posed = found.pose[best].transform_meshes(voxels_to_meshes(found.voxels[best][None], 0.25))
    assert metrics.silhouette_iou(rasterize(posed, room.camera).mask, cast) > 0.5


def test_the_three_files_agree_with_the_result(photo, tmp_path):
    scene = reconstruct(photo, tmp_path / "new" / "out")
    described = json.loads((tmp_path / "new/out/scene.json").read_text())
    assert [each["name"] for each in described["objects"]] == scene.names
    assert (described["format_version"], described["focal_source"]) == (1, "default")
    assert described["camera"]["K"][0][0] == pytest.approx(384 / np.tan(np.pi / 6), rel=0.01)
    first = described["objects"][0]
    pose = Pose(*(torch.tensor([first[part]]) for part in ("rotation", "translation", "scale")))
    torch.testing.assert_close(pose.matrix(), scene.objects.pose[0].matrix())

    written = trimesh.load(tmp_path / "new/out/scene.glb", process=False)
    assert sorted(written.graph.nodes_geometry) == sorted(set(scene.names)) == sorted(scene.names)
    for name, verts in zip(scene.names, scene.objects.meshes.verts_list(), strict=True):
        np.testing.assert_allclose(written.geometry[name].vertices * [1, -1, -1], verts, atol=1e-5)
    assert Image.open(tmp_path / "new/out/overlay.jpg").size == (768, 576)
    (tmp_path / "camera.json").write_text(json.dumps(described["camera"]))
    assert torch.equal(io.load_camera(tmp_path / "camera.json").K, scene.K)


def test_a_sideways_photo_gives_the_same_scene_and_its_own_focal_length(photo, tmp_path):
    turned = Image.open(photo).rotate(90, expand=True)
    turned.save(tmp_path / "turned.png", exif=tagged(6, FocalLengthIn35mmFilm=28))
    scene, expected = reconstruct(tmp_path / "turned.png"), reconstruct(photo, focal_35mm=28)
    assert (scene.focal_source, expected.focal_source) == ("exif", "given")
    assert torch.equal(scene.objects.meshes.verts_packed(), expected.objects.meshes.verts_packed())
    assert reconstruct(tmp_path / "turned.png", focal_pixels=500).K[0, 0, 0] == 500


@pytest.mark.parametrize("size", [(1, 1), (3, 900), (20000, 5)])
def test_any_shape_of_photo_works_and_may_show_nothing(tmp_path, size):
    Image.new("L", size, 200).save(tmp_path / "blank.png")
    assert reconstruct(tmp_path / "blank.png", tmp_path, min_score=1).names == []
    assert io.load_mesh(tmp_path / "scene.glb", allow_empty=True).isempty()


@pytest.mark.parametrize("name", ["factored", "pixel2mesh"])
def test_any_reference_model_serves_and_its_meshes_lie_at_their_boxes(photo, tmp_path, name):
    model = tiny_model(name, image_size=list(SIZE), min_score=0.0, proposals=3).eval()
    scene = reconstruct(photo, tmp_path, model=model, min_score=0)
    described = json.loads((tmp_path / "scene.json").read_text())["objects"]
    assert ("rotation" in described[0]) == (name == "factored")
    centre = scene.objects.meshes[0].verts_packed().mean(0)[None, None]
    pixel, (low, high) = (
        Camera(scene.K, (576, 768)).project(centre),
        scene.objects.boxes[0].split(2),
    )
    assert ((low < pixel) & (pixel < high)).all()


def test_bad_options_are_named(photo):
    for options, cause in (
        ({"focal_pixels": 0}, "focal_pixels must be"),
        ({"focal_35mm": float("nan")}, "focal_35mm must be"),
        ({"focal_pixels": 1, "focal_35mm": 1}, "not both"),
        ({"min_score": 50}, "min_score must be"),
    ):
        with pytest.raises(ValueError, match=cause):
            reconstruct(photo, **options)


def test_a_compact_file_comes_back_whole_or_is_refused(tmp_path):
    model = models.load_pretrained()
    models.save(tmp_path / "again", model, compact=True)
    assert (tmp_path / "again").stat().st_size < 15e6
    torch.testing.assert_close(models.load(tmp_path / "again").state_dict(), model.state_dict())
    model.backbone.resnet.conv1.weight.data += 1e-3
    with pytest.raises(ValueError, match="not the pretrained one"):
        models.save(tmp_path / "tuned", model, compact=True)


def test_reconstruct_requires_focal_length_of_cropped_photo(tmp_path):
    exif = tagged(FocalLengthIn35mmFilm=26, ExifImageWidth=800, ExifImageHeight=600)
    Image.new("RGB", (64, 64)).save(path := tmp_path / "crop.jpg", exif=exif)
    with pytest.raises(ValueError, match=r"crop\.jpg is unknown.*cropped.*focal_pixels"):
        reconstruct(path)
    assert reconstruct(path, focal_pixels=600).K[0, 0, 0] == 600


def test_reconstruct_applies_min_score_below_that_of_model(photo):
    model = tiny_model("factored", image_size=list(SIZE), min_score=0.99, proposals=3).eval()
    scores = reconstruct(photo, model=model, min_score=0).objects.scores
    assert len(scores) > 0 and scores.max() < 0.99
    assert model.detector.rcnn.roi_heads.score_thresh == 0.99
