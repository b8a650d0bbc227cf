import copy
import io
from dataclasses import fields

import pytest
import torch
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves, tree_map
from torch.utils.data import DataLoader, default_collate

from geomrecon import Camera, Pose, RoIFrame, RotationBins
from tests.isolated import run_python
from tests.shapes import random_camera, random_pose

BUILDERS = {
    "pose": random_pose,
    "camera": random_camera,
    "camera with extrinsics": lambda batch: random_camera(batch, orthographic=True, placed=True),
    "frame": lambda batch: RoIFrame(
        random_camera(), torch.rand(batch, 4) + torch.tensor([0, 0, 5, 5]), torch.tensor([[1.0, 2]])
    ),
}


@pytest.fixture(params=BUILDERS)
def batch(request):
    return BUILDERS[request.param](3)


def assert_same_batch(actual, expected):
    assert type(actual) is type(expected)
    assert list(vars(actual)) == [field.name for field in fields(expected)]
    assert_close(actual.matrix(), expected.matrix())
    assert getattr(actual, "image_size", None) == getattr(expected, "image_size", None)


def test_tree_map_visits_only_tensors(batch):
    assert all(isinstance(leaf, torch.Tensor) for leaf in tree_leaves(batch))
    assert_same_batch(tree_map(lambda tensor: tensor[1:], batch), batch[1:])
    assert not any(leaf.any() for leaf in tree_leaves(tree_map(torch.zeros_like, batch)))
    assert set(tree_leaves(tree_map(len, batch))) == {3}


def test_vmap_passes_batches_of_one(batch):
    assert_close(torch.vmap(lambda item: item.matrix()[0])(batch), batch.matrix())


def test_func_grad_matches_autograd(batch):
    def compute_loss(batch):
        return batch.matrix().square().sum()

    tracked = tree_map(lambda tensor: tensor.clone().requires_grad_(), batch)
    expected = torch.autograd.grad(compute_loss(tracked), tree_leaves(tracked))
    assert_close(tree_leaves(torch.func.grad(compute_loss)(batch)), expected)


def test_default_collate_concatenates_nested_batches(batch):
    collated = default_collate([{"views": [item]} for item in (batch[0], batch[1:])])
    assert_same_batch(collated["views"][0], batch)


def test_data_loader_collates_in_forkserver_worker():
    batches = [build(3) for build in BUILDERS.values()]
    dataset = list(zip(*batches, strict=True))
    (collated,) = DataLoader(dataset, 3, num_workers=1, multiprocessing_context="forkserver")
    for actual, expected in zip(collated, batches, strict=True):
        assert_same_batch(actual, expected)


def test_torch_load_and_deepcopy_restore_batch(batch):
    file = io.BytesIO()
    torch.save({"batch": batch}, file)
    file.seek(0)
    assert_same_batch(torch.load(file, weights_only=True)["batch"], batch)
    assert_same_batch(copy.deepcopy(batch), batch)


def test_torch_load_restores_rotation_bins_state():
    bins, restored, file = (
        RotationBins(torch.randn(5, 4)),
        RotationBins(torch.ones(5, 4)),
        io.BytesIO(),
    )
    torch.save(bins.state_dict(), file)
    file.seek(0)
    restored.load_state_dict(torch.load(file, weights_only=True))
    assert torch.equal(restored.centres, bins.centres)


def test_lightning_moves_batch_to_device(batch):
    from lightning.fabric.utilities import move_data_to_device

    moved = move_data_to_device({"batch": batch}, "meta")["batch"]
    assert type(moved) is type(batch)
    assert all(leaf.is_meta for leaf in tree_leaves(moved))


class MoveAndZoom(torch.nn.Module):
    def forward(self, pose, camera):
        moved = Pose(pose.rotation, pose.translation + 1, pose.scale)
        return moved, camera.resize((26, 36)), camera.project(moved.translation[:, None])


@pytest.mark.parametrize("transform", ["compile", "export", "strict export"])
def test_traced_module_takes_and_returns_batches(transform):
    module, inputs = MoveAndZoom(), (random_pose(2), random_camera(2, placed=True))
    if transform == "compile":
        traced = torch.compile(module, fullgraph=True, backend="aot_eager")
    else:
        file = io.BytesIO()
        torch.export.save(torch.export.export(module, inputs, strict="strict" in transform), file)
        traced = torch.export.load(file).module()
    inputs = random_pose(2), random_camera(2, placed=True)
    (pose, camera, pixels), expected = traced(*inputs), module(*inputs)
    assert_same_batch(pose, expected[0])
    assert_same_batch(camera, expected[1])
    assert isinstance(camera, Camera)
    assert_close(pixels, expected[2])


def test_distributed_data_parallel_finds_used_parameters():
    script = """
import torch
from geomrecon import Camera, Pose

class Head(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.values = torch.nn.ParameterList(torch.ones(1, 3) for _ in range(3))

    def forward(self, camera):
        return {"pose": Pose(torch.eye(1, 4), 2 * self.values[0]),
                "camera": Camera.from_opencv(camera.K, (4, 4), tvec=3 * self.values[1])}

store = torch.distributed.HashStore()
torch.distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
model = torch.nn.parallel.DistributedDataParallel(Head(), find_unused_parameters=True)
for _ in range(2):
    output = model(Camera.from_fov(60, (4, 4)))
    (output["pose"].translation.sum() + output["camera"].world_to_camera.sum()).backward()
gradients = [value.grad for value in model.parameters()]
print([None if gradient is None else gradient.mean().item() for gradient in gradients])
torch.distributed.destroy_process_group()
"""
    assert run_python(script, GLOO_SOCKET_IFNAME="lo").endswith("[4.0, 6.0, None]")
