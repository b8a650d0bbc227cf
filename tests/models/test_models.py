import pytest
import torch

from geomrecon import Camera, Pose, models
from geomrecon.data import Rooms, collate
from geomrecon.models.layers import bce_and_sigmoid
from geomrecon.models.silhouette_models import explicit_loss
from geomrecon.training import evaluate
from tests.tiny_models import SIZE, VOXEL_MODELS, tiny_model, without_objects

each_model = pytest.mark.parametrize("name", VOXEL_MODELS)


@pytest.fixture(scope="module")
def rooms():
    return Rooms(2, image_size=SIZE, voxel_resolution=16)


@pytest.fixture(scope="module")
def batch(rooms):
    return collate(list(rooms))


def assert_same(found, expected, tolerance=0.0):
    for ours, theirs in zip(found, expected, strict=True):
        for name, value in vars(ours).items():
            other = getattr(theirs, name)
            if isinstance(value, Pose):
                value, other = value.matrix(), other.matrix()
            torch.testing.assert_close(value, other, atol=tolerance, rtol=tolerance)


@each_model
def test_a_model_overfits_and_predicts_the_same_once_loaded(name, rooms, batch, tmp_path):
    model = tiny_model(name, freeze_backbone=True, box_jitter=0.01)
    model.prepare(rooms)
    features, steps = model.backbone(batch.images), 120
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 6e-3, total_steps=steps)
    for step in range(steps):
        optimizer.zero_grad()
        sum(model.losses(batch, progress=step / steps, features=features).values()).backward()
        optimizer.step()
        schedule.step()

    result = evaluate(model.eval(), rooms)
    means = {score: summary["mean"] for score, summary in result.summary().items()}
    assert means["iou"] > 0.7 and means["rotation"] < 5, means
    assert means["translation"] < 0.2 and means["scale"] < 0.1, means
    assert result.average_precision["box AP50"] > 0.7 and result.average_precision["all"] > 0.5

    models.save(tmp_path / "model.safetensors", model)
    loaded = models.load(tmp_path / "model.safetensors")
    assert loaded.config == model.config
    assert_same(loaded(batch.images, batch.camera), model(batch.images, batch.camera))


@each_model
def test_every_parameter_learns_under_autocast(name, batch):
    model = tiny_model(name)
    with torch.autocast("cpu"):
        losses = model.losses(batch)
    assert {loss.dtype for loss in losses.values()} == {torch.float32}
    sum(losses.values()).backward()
    assert all(p.grad is not None and p.grad.isfinite().all() for p in model.parameters())


@each_model
def test_an_image_may_have_no_objects(name, rooms):
    model, empty = tiny_model(name, min_score=1.0), collate([without_objects(rooms[0])])
    losses = model.losses(empty)
    sum(losses.values()).backward()
    assert losses["voxel"] == losses["rotation"] == 0 < losses["class"]
    assert all(p.grad is None or p.grad.isfinite().all() for p in model.parameters())
    for boxes in (None, [empty.boxes]):
        (found,) = model(empty.images, empty.camera, boxes)
        assert found.voxels.shape == (0, 16, 16, 16) and len(found.pose) == 0
    assert model(empty.images[:0], empty.camera) == []


@each_model
def test_a_batch_equals_its_images(name, batch):
    model, boxes = tiny_model(name).eval(), batch.boxes.split(batch.counts)
    alone = [model(batch.images[i : i + 1], batch.camera[i], boxes[i : i + 1])[0] for i in (0, 1)]
    assert_same(model(batch.images, batch.camera, boxes), alone, 1e-4)


@pytest.mark.parametrize("size", [(33, 35), (1, 1), (100, 37)])
def test_any_image_size_and_a_flat_box_work(size):
    model = tiny_model("factored", min_score=0.0).eval()
    images, camera = torch.rand(1, 3, *size), Camera.from_fov(60, size)
    (found,) = model(images, camera)
    assert found.masks.shape == (len(found), *size)
    assert (found.boxes <= torch.tensor(size[::-1] * 2)).all()
    (given,) = model(images, camera, [torch.tensor([[0, 0, 0, 1]])])
    assert given.pose.matrix().isfinite().all()


@pytest.mark.parametrize("kind", ["mse", "bce"])
def test_the_projection_loss_reaches_shape_and_every_part_of_the_pose(kind, batch):
    model = tiny_model("silhouette_explicit", projection_loss=kind)
    model.losses(batch, parts=["objects"])["projection"].backward()
    _, *parts = model.pose_head.output.bias.grad.split(model.pose_head.widths)
    assert all(part.abs().sum() > 0 for part in parts)
    assert model.voxel_head.start[0].weight.grad.abs().sum() > 0


def test_the_projection_loss_is_least_at_the_truth():
    batch = collate(list(Rooms(3)))
    model = tiny_model("silhouette_explicit")
    regions = models.Regions.from_boxes(batch.boxes.split(batch.counts), batch.camera)

    def loss(shift=(0, 0, 0), factor=1):
        pose = batch.pose
        pose = Pose(pose.rotation, pose.translation + torch.tensor(shift), pose.scale * factor)
        return explicit_loss(model.config, batch.voxels.float(), pose, regions, batch.masks)

    wrong = [loss((0.1, 0, 0)), loss((0, -0.1, 0)), loss(factor=1.15), loss(factor=0.8)]
    assert loss() < 0.05 and 1.5 * loss() < min(wrong)


def test_the_first_stage_trains_only_the_silhouette(batch):
    model = tiny_model("silhouette_implicit")
    assert list(model.losses(batch, parts=["objects"], progress=0.05)) == ["silhouette"]
    later = model.losses(batch, parts=["objects"], progress=0.5)
    later["voxel"].backward()
    assert model.silhouette_head.layers[1].weight.grad.abs().sum() > 0


def test_the_heads_work_on_another_backbone(batch):
    backbone = torch.nn.Conv2d(3, 10, 4, stride=4)
    encoder = models.ObjectEncoder([10], [4], roi_channels=6, features=20)
    regions = models.Regions.from_boxes(batch.boxes.split(batch.counts), batch.camera)
    codes, roi_features = encoder([backbone(batch.images)], regions)
    pose_head = models.PoseHead(encoder.out_features)
    losses, _ = pose_head.losses(pose_head(codes, regions), batch.pose)
    sum(losses.values()).backward()
    assert backbone.weight.grad.abs().sum() > 0
    assert models.VoxelHead(encoder.out_features, 64)(codes).shape == (len(regions), 64, 64, 64)
    assert models.SilhouetteHead(6)(roi_features).shape == (len(regions), 28, 28)


def test_a_cropped_mask_is_the_share_of_each_cell_that_is_covered():
    masks = torch.zeros(1, 20, 30, dtype=torch.bool)
    masks[0, 4:8, 10:13] = True
    boxes = [torch.tensor([[10.0, 4, 14, 12]])]
    regions = models.Regions.from_boxes(boxes, Camera.from_fov(60, (20, 30)))
    assert regions.crop_masks(masks, 2).tolist() == [[[1, 0.5], [0, 0]]]


def test_a_resnet_50_with_fine_features_trains(batch):
    model = tiny_model("factored", backbone="resnet50", finest_stride=4, mask_size=28)
    assert sum(model.losses(batch).values()).isfinite()


def test_bad_input_is_named(batch):
    model = tiny_model("factored", num_classes=1)
    with pytest.raises(ValueError, match="labels must be from 0 to 0"):
        model.losses(batch)
    with pytest.raises(ValueError, match="images must have shape"):
        model(batch.images[:, :, 1:], batch.camera)
    with pytest.raises(ValueError, match="boxes must be a list"):
        model(batch.images, batch.camera, batch.boxes)
    with pytest.raises(ValueError, match="x0 ≤ x1"):
        model(batch.images[:1], batch.camera[0], [torch.tensor([[9, 9, 4, 4]])])
    with pytest.raises(ValueError, match="name must be one of"):
        models.build("factorised")
    with pytest.raises(TypeError, match="num_clases"):
        models.build("factored", num_clases=3)


def test_the_fused_bce_and_sigmoid_have_exact_gradients():
    logits, target = torch.randn(3, 4, dtype=torch.float64, requires_grad=True), torch.rand(3, 4)
    expected = torch.nn.functional.binary_cross_entropy(logits.sigmoid(), target.double())
    torch.testing.assert_close(bce_and_sigmoid(logits, target), (expected, logits.sigmoid()))
    assert torch.autograd.gradcheck(lambda x: bce_and_sigmoid(x, target), logits)
    assert torch.autograd.gradcheck(lambda x: torch.mul(*bce_and_sigmoid(x, target)), logits)
