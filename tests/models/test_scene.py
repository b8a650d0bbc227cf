"""What is particular to `scene`. It also takes every test of the mesh models."""

import torch

from geomrecon import metrics
from geomrecon.data import Rooms, collate
from geomrecon.models import Regions
from geomrecon.models.mesh_targets import MeshTargets
from geomrecon.models.scene import _as_maps
from geomrecon.training import load_config
from tests.tiny_models import tiny_model


def test_true_voxels_resampled_into_a_box_match_the_mesh_voxelized_there():
    batch = collate(list(Rooms(2)))
    regions = Regions.from_boxes(batch.boxes.split(batch.counts), batch.camera)
    targets = MeshTargets(batch.posed_meshes(), regions)
    frame = targets.frame
    _, slices = _as_maps(torch.zeros(len(frame), 28, 28), batch.voxels.float(), batch.pose, frame)
    expected = targets.voxels(slices.shape[1:])
    assert expected[slices > 0.9].mean() > 0.95
    assert metrics.voxel_iou(slices, expected, 0.1).mean() > 0.5


def test_each_cue_has_a_loss_that_reaches_its_head():
    model, batch = tiny_model("scene"), collate(list(Rooms(1, voxel_resolution=16)))
    losses = model.losses(batch, parts=["objects"])
    for name, head in (
        ("silhouette", model.silhouette_head),
        ("object_voxel", model.silhouette_encoder),
        ("projection", model.voxel_head),
        ("projection", model.pose_head),
        ("chamfer", model.normal_head),
    ):
        (gradient,) = torch.autograd.grad(losses[name], next(head.parameters()), retain_graph=True)
        assert gradient.any(), name


def test_it_snaps_unless_told_not_to():
    assert load_config("cpu_meshes", ["model.name=scene"]).model.snapping == "learned"
    assert load_config("cpu_meshes").model.snapping == "off"
    assert tiny_model("scene", snapping="off").branch.snapping is None
