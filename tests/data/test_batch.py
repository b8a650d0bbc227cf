from dataclasses import replace

import pytest
import torch
from torch.utils.data import DataLoader

from geomrecon import rasterize
from geomrecon.data import Rooms, collate, resize_sample
from tests.tiny_models import without_objects


@pytest.fixture(scope="module")
def samples():
    wide, tall = Rooms(2, image_size=(48, 64)), Rooms(2, image_size=(72, 56))
    return [wide[0], without_objects(wide[1]), tall[1]]


def test_padding_keeps_every_object_on_its_pixels(samples):
    batch = collate(samples)
    assert batch.images.shape == (3, 3, 72, 64)
    assert batch.image_sizes == [(48, 64), (48, 64), (72, 56)]
    assert batch.counts == [len(sample.boxes) for sample in samples]
    assert torch.equal(batch.images[2, :, :, :56], samples[2].image)
    assert not batch.images[0, :, 48:].any()

    owner = torch.repeat_interleave(torch.tensor(batch.counts))
    drawn = rasterize(batch.pose.transform_meshes(batch.meshes), batch.camera[owner]).mask
    for mask, true, image in zip(drawn, batch.masks, owner, strict=True):
        height, width = batch.image_sizes[image]
        assert (mask != true)[:height, :width].sum() <= 2 < true.sum()


def test_padding_from_resizing_is_known(samples):
    once = resize_sample(samples[0], (32, 32))
    assert collate([once, resize_sample(once, (64, 80))]).image_sizes == [(24, 32), (48, 64)]


def test_a_field_that_one_sample_lacks_is_left_out(samples):
    batch = collate([samples[0], replace(samples[2], depth=None, voxels=None)])
    assert batch.depth is None and batch.voxels is None and batch.normal_map is not None


def test_a_batch_may_hold_no_objects(samples):
    batch = collate(samples[1:2]).to("cpu")
    assert len(batch) == 1 and len(batch.meshes) == len(batch.pose) == len(batch.boxes) == 0


def test_batches_come_through_workers():
    rooms = Rooms(2, image_size=(48, 64))
    (batch,) = DataLoader(rooms, 2, num_workers=1, collate_fn=collate)
    assert torch.equal(batch.masks, collate([rooms[0], rooms[1]]).masks)
    assert len(batch.meshes) == len(batch.masks)


def test_unlike_voxels_are_refused(samples):
    with pytest.raises(ValueError, match="one voxel resolution"):
        collate([samples[0], replace(samples[0], voxels=samples[0].voxels[:, ::2, ::2, ::2])])
