import pickle
from dataclasses import fields
from itertools import combinations

import cv2
import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

from geomrecon import Camera, project_voxels, rasterize
from geomrecon.data import Rooms
from geomrecon.geometry.meshes import pack

COUNT = 24


@pytest.fixture(scope="module")
def rooms():
    return Rooms(COUNT, "val", seed=3)


@pytest.fixture(scope="module")
def samples(rooms):
    return list(rooms)


def tensors(sample):
    values = [getattr(sample, field.name) for field in fields(sample)]
    pose = sample.pose
    found = [value for value in values if isinstance(value, torch.Tensor)]
    return [
        *found,
        *pack(sample.meshes),
        pose.rotation,
        pose.translation,
        pose.scale,
        sample.camera.K,
    ]


def assert_same(first, second):
    for a, b in zip(tensors(first), tensors(second), strict=True):
        assert torch.equal(a, b)


def points_of(sample):
    height, width = sample.depth.shape
    v, u = torch.meshgrid(torch.arange(height) + 0.5, torch.arange(width) + 0.5, indexing="ij")
    pixels = torch.stack([u, v], 2).view(1, -1, 2)
    return sample.camera.unproject(pixels, sample.depth.view(1, -1)).view(height, width, 3)


def test_masks_depth_and_normals_are_those_of_the_posed_meshes(samples):
    for sample in samples:
        raster = rasterize(sample.pose.transform_meshes(sample.meshes), sample.camera)
        assert (raster.mask != sample.masks).sum() <= 2  # the pose is rounded to float32
        assert not (sample.visible_masks & ~sample.masks).any()
        assert sample.visible_masks.sum(0).max() == 1
        wrong_depth = (raster.depth - sample.depth).abs() > 1e-3
        wrong_normal = (raster.normals - sample.normal_map).abs().amax(1) > 1e-2
        assert ((wrong_depth | wrong_normal) & sample.visible_masks).sum() <= 4
        hidden = sample.masks & ~sample.visible_masks & raster.mask
        assert (raster.depth > sample.depth - 1e-3)[hidden].all()


def test_normals_are_the_slope_of_the_depth(samples):
    for sample in samples:
        points, normals = points_of(sample), sample.normal_map.permute(1, 2, 0)
        corner = points[:-1, :-1]
        slope = torch.linalg.cross(points[1:, :-1] - corner, points[:-1, 1:] - corner)
        agreement = (torch.nn.functional.normalize(slope, dim=2) * normals[:-1, :-1]).sum(2)
        assert (agreement > 0.999).float().mean() > 0.75  # the rest straddle an edge
        torch.testing.assert_close(normals.norm(dim=2), torch.ones(192, 256))
        assert ((normals * points).sum(2) <= 1e-4).all()


def test_voxels_project_onto_the_masks(samples):
    overlaps = []
    for sample in samples:
        cast = project_voxels(sample.voxels.float(), sample.pose, sample.camera) > 0.3
        both = (cast & sample.masks).sum((1, 2))
        assert (both / sample.masks.sum((1, 2))).min() > 0.97
        overlaps.append(both / (cast | sample.masks).sum((1, 2)))
    assert torch.cat(overlaps).median() > 0.75


def test_every_object_can_be_made_out(samples):
    for sample in samples:
        assert 2 <= len(sample.labels) <= 6
        assert sample.image.min() >= 0 and sample.image.max() <= 1 and sample.image.std() > 0.03
        for box, mask in zip(sample.boxes.tolist(), sample.masks, strict=True):
            x, y, width, height = cv2.boundingRect(np.uint8(mask.numpy()))
            assert box == [x, y, x + width, y + height] and min(width, height) >= 12
        areas = sample.masks.sum((1, 2))
        assert (sample.visible_masks.sum((1, 2)) >= 0.4 * areas).all()
        wide = sample.camera.crop(torch.tensor([[-256, -192, 512, 384]]), (576, 768))
        whole = rasterize(sample.pose.transform_meshes(sample.meshes), wide).mask.sum((1, 2))
        assert (areas >= 0.499 * whole).all()


def test_rooms_are_cluttered(samples):
    masks = torch.cat([sample.masks for sample in samples])
    visible = torch.cat([sample.visible_masks for sample in samples])
    assert (visible.sum((1, 2)) < 0.9 * masks.sum((1, 2))).float().mean() > 0.15
    assert masks[:, :, [0, -1]].flatten(1).any(1).float().mean() > 0.15
    assert torch.cat([sample.labels for sample in samples]).unique().tolist() == list(range(6))


def test_objects_stand_upright_on_the_floor_and_apart(samples):
    for sample in samples:
        pose, up = sample.pose, sample.pose.rotation_matrix()[:, :, 1]
        torch.testing.assert_close(up, up[:1].expand_as(up))
        floor = (points_of(sample) @ up[0]).min()
        assert -1.76 < floor < -1.39
        lift = pose.translation @ up[0] - pose.scale[:, 1] / 2 - floor
        is_television = sample.labels == Rooms.classes.index("television")
        assert (lift[~is_television].abs() < 1e-3).all() and (lift[is_television] > 0.25).all()
        inner = pose.transform_points(torch.rand(1, 2000, 3) - 0.5)
        for i, j in combinations(range(len(pose)), 2):
            assert (pose[j].inverse_transform_points(inner[i : i + 1]).abs().amax(2) > 0.499).all()
        bounds = sample.meshes.get_bounding_boxes()
        torch.testing.assert_close(bounds, torch.tensor([-0.5, 0.5]).expand_as(bounds))


def test_a_room_depends_on_its_seed_split_and_index_alone(rooms, samples):
    assert_same(Rooms(1000, "val", seed=3)[7], samples[7])
    assert_same(pickle.loads(pickle.dumps(rooms))[-1], samples[-1])
    for other in (Rooms(8, "val", seed=4), Rooms(8, "test", seed=3)):
        assert not torch.equal(other[7].image, samples[7].image)


def test_workers_draw_the_same_rooms(samples):
    loader = DataLoader(Rooms(4, "val", seed=3), batch_size=None, num_workers=2, timeout=120)
    for loaded, sample in zip(loader, samples[:4], strict=True):
        assert_same(loaded, sample)


def test_changing_a_sample_changes_no_later_one(rooms, samples):
    spoilt = rooms[2]
    for tensor in (*tensors(spoilt), *spoilt.meshes.verts_list(), *spoilt.meshes.faces_list()):
        tensor.zero_()
    assert_same(rooms[2], samples[2])


def test_furniture_ids_name_each_object(rooms, samples):
    for index in (0, 5):
        ids = rooms.furniture_ids(index)
        rooms[index]
        assert rooms.furniture_ids(index) == ids
        for item, name in enumerate(ids):
            assert rooms.models[name].label == samples[index].labels[item]
            faces = rooms.models[name].load().faces_packed()
            assert torch.equal(faces, samples[index].meshes.faces_list()[item])


@pytest.mark.parametrize("size", [(1, 1), (33, 17), (40, 300)])
def test_any_image_size(size):
    for sample in Rooms(3, "val", image_size=size, voxel_resolution=None):
        assert sample.voxels is None and isinstance(sample.camera, Camera)
        assert sample.masks.shape == (len(sample.meshes), *size) == sample.visible_masks.shape
        assert sample.image.shape == (3, *size) and sample.depth.isfinite().all()


@pytest.mark.parametrize(
    "arguments",
    [{"split": "dev"}, {"size": -1}, {"furniture": []}, {"voxel_resolution": 0}, {"seed": 0.5}],
)
def test_bad_arguments_are_named(arguments):
    with pytest.raises((ValueError, TypeError), match=next(iter(arguments))):
        Rooms(**{"size": 1, **arguments})


def test_augmented_rooms_keep_exact_ground_truth_and_include_close_ups():
    rooms = Rooms(12, augment=True, image_size=(96, 128), voxel_resolution=None)
    samples = list(rooms)
    for index, sample in enumerate(samples):
        assert sample.image.shape == (3, 96, 128) and torch.equal(sample.image, rooms[index].image)
        height, width = sample.unpadded_size or (96, 128)
        cast = rasterize(sample.pose.transform_meshes(sample.meshes), sample.camera).mask
        assert (cast != sample.masks)[:, :height, :width].sum() <= 0.01 * sample.masks.sum()
        assert not sample.image[:, :, width:].any()
    assert any(sample.unpadded_size for sample in samples)
    assert len({sample.camera.K[0, 0, 0].item() for sample in samples}) == 12
