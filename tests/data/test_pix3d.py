import json

import numpy as np
import pytest
import torch
from PIL import Image

from geomrecon import rasterize
from geomrecon.data import Pix3D
from geomrecon.metrics import silhouette_iou
from tests import handmade

# The handmade block, 1 wide here, moved to the left of and above the image's centre.
ENTRY = {
    "img": "img/sofa/1.jpg",
    "img_size": [64, 48],
    "mask": "mask.png",
    "category": "sofa",
    "model": "block.obj",
    "rot_mat": np.eye(3).tolist(),
    "trans_mat": [0.25, 0.1, 4.5],
    "focal_length": 40,
}
BOX = [17, 12, 37, 32]


@pytest.fixture
def root(tmp_path):
    handmade.write_files(tmp_path)
    (tmp_path / "img/sofa").mkdir(parents=True)
    Image.new("L", (64, 48), 90).save(tmp_path / ENTRY["img"])
    Image.fromarray(handmade.block_mask(BOX)).save(tmp_path / "mask.png")
    (tmp_path / "pix3d.json").write_text(json.dumps([ENTRY]))
    return tmp_path


def as_split(entries):
    split = {"images": [], "annotations": [], "categories": []}
    for number, entry in enumerate(entries, 7):
        width, height = entry["img_size"]
        image = {"id": number, "file_name": entry["img"], "width": width, "height": height}
        split["images"].append(image)
        split["categories"].append({"id": number, "name": entry["category"]})
        annotation = {key: entry[key] for key in ("model", "rot_mat", "trans_mat")}
        annotation |= {"image_id": number, "category_id": number, "segmentation": entry["mask"]}
        annotation["K"] = [entry["focal_length"] * width / 32, width / 2, height / 2]
        split["annotations"].insert(0, annotation)
    return split


def reprojection_iou(sample):
    raster = rasterize(sample.pose.transform_meshes(sample.meshes), sample.camera)
    return silhouette_iou(raster.mask, sample.masks).item()


@pytest.mark.parametrize("split", [None, "s2_train", "pix3d_s2_train.json", "path"])
def test_a_record_worked_by_hand(root, split):
    path = root / "pix3d_s2_train.json"
    path.write_text(json.dumps(as_split([ENTRY])))
    dataset = Pix3D(root, path if split == "path" else split)
    (sample,) = dataset
    assert reprojection_iou(sample) == 1
    assert sample.boxes.tolist() == [BOX] and sample.image.shape == (3, 48, 64)
    assert dataset.classes[sample.labels[0]] == "sofa"
    np.testing.assert_allclose(sample.meshes.verts_packed(), handmade.VERTS * [-1, 1, -1])
    np.testing.assert_allclose(sample.pose.rotation_matrix()[0], handmade.FACING_THE_CAMERA)


@pytest.mark.filterwarnings("ignore:.*EXIF")
@pytest.mark.parametrize("exif", [b"", b"garbage!", b"II*\0\x08\0\0\0\xff\xff", b"MM\0*\xff\xff"])
@pytest.mark.parametrize("dpi", [(0, 0), (72, 72)])
def test_a_jpeg_with_corrupt_exif(root, exif, dpi):
    Image.new("RGB", (64, 48), "white").save(root / ENTRY["img"], exif=b"Exif\0\0" + exif, dpi=dpi)
    assert Pix3D(root)[0].image.min() == 1


def test_the_two_records_with_wrong_masks_are_left_out(root):
    names = [f"img/table/{number}.jpg" for number in ("0044", "0045", "1749")]
    (root / "pix3d.json").write_text(json.dumps([ENTRY | {"img": name} for name in names]))
    assert [record.image for record in Pix3D(root).records] == names[:1]


def test_errors_name_the_record(root):
    split = as_split([ENTRY])
    split["annotations"][0]["image_id"] = 99
    (root / "pix3d_s1_test.json").write_text(json.dumps(split))
    with pytest.raises(ValueError, match=r"annotations\[0\].image_id: no image has the id 99"):
        Pix3D(root, "s1_test")
    with pytest.raises(FileNotFoundError, match=r"the splits there are: s1_test$"):
        Pix3D(root, "test")
    (root / "pix3d.json").write_text(json.dumps([ENTRY, ENTRY | {"mask": "../mask.png"}]))
    with pytest.raises(ValueError, match=r"pix3d.json: \[1\].mask: must be a relative path"):
        Pix3D(root)


def test_real_records_reproject_onto_their_masks(shared_data, tmp_path):
    root = shared_data / "pix3d"
    entries = json.loads((root / "pix3d.json").read_text())
    (tmp_path / "split.json").write_text(json.dumps(as_split(entries)))
    for dataset in (Pix3D(root), Pix3D(root, tmp_path / "split.json")):
        assert len(dataset) == 3
        for sample, entry in zip(dataset, entries, strict=True):
            assert reprojection_iou(sample) >= 0.999
            assert sample.boxes.tolist() == [entry["bbox"]]


def test_real_beds_are_upright_with_the_headboard_at_the_back(shared_data):
    for sample in Pix3D(shared_data / "pix3d", image_size=(96, 96)):
        verts = sample.meshes.verts_packed()
        torch.testing.assert_close(verts.amax(0), torch.full((3,), 0.5))
        torch.testing.assert_close(verts.amin(0), torch.full((3,), -0.5))
        assert (verts[verts[:, 1] > 0.45, 2] < -0.4).all()
        assert sample.voxels[0, 0, -1].all() and not sample.voxels[0, -1, -1].any()
        assert reprojection_iou(sample) > 0.95


def test_the_real_split_file_parses_without_its_images(shared_data):
    dataset = Pix3D(shared_data / "pix3d", "s1_test")
    split = json.loads((shared_data / "pix3d/pix3d_s1_test.json").read_text())
    assert len(dataset) == 2530
    objects = [record.objects[0] for record in dataset.records]
    assert sum(not item.mesh.endswith("/model.obj") for item in objects) == 345
    assert all(item.mesh.split("/")[1] == item.label for item in objects)

    # The meshes are missing too, but each is centred on its origin, which must land in its box.
    K = np.array([record.camera["K"] for record in dataset.records])
    pixels = (K @ np.array([item.translation for item in objects])[..., None])[..., 0]
    boxes = np.array([annotation["bbox"] for annotation in split["annotations"]])
    offsets = pixels[:, :2] / pixels[:, 2:] - boxes[:, :2]
    assert ((offsets > 0) & (offsets < boxes[:, 2:])).all(1).mean() > 0.99
    # People photograph furniture from the front.
    facing = np.array([item.rotation for item in objects]) @ [0, 0, -1]
    assert {item.front for item in objects} == {"-z"} and (facing[:, 2] < 0).mean() > 0.8
    with pytest.raises(FileNotFoundError, match=r"images\[0\] \(img/chair/0412.jpg\): image: "):
        dataset[0]


def test_a_record_a_thousand_units_away_survives_float32(root):
    far = {"trans_mat": [0.25, 0.1, 1000.5], "focal_length": 10_000}
    (root / "pix3d.json").write_text(json.dumps([ENTRY | far]))
    assert reprojection_iou(Pix3D(root)[0]) == 1


@pytest.mark.parametrize("field", ["images", "categories"])
def test_pix3d_rejects_duplicate_id(root, field):
    split = as_split([ENTRY, ENTRY | {"img": "img/bed/2.jpg", "category": "bed"}])
    split[field][1]["id"] = split[field][0]["id"]
    (root / "pix3d_s1_test.json").write_text(json.dumps(split))
    with pytest.raises(ValueError, match=rf"{field}\[1\].id: .* has the id 7"):
        Pix3D(root, "s1_test")


def test_pix3d_reports_unannotated_image_and_normalizes_names(root):
    split = as_split([ENTRY | {"category": "Sofa "}, ENTRY | {"img": "img/sofa/2.jpg"}])
    del split["annotations"][0]
    (root / "pix3d_s1_test.json").write_text(json.dumps(split), "utf-8-sig")
    with pytest.warns(UserWarning, match="1 of the images .* such as img/sofa/2.jpg"):
        (record,) = Pix3D(root, "S1_Test").records
    assert record.objects[0].label == "sofa"
