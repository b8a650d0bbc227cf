import pytest
import torch
from torch.nn import functional

from geomrecon import losses, project_voxels
from tests.shapes import random_camera, random_pose

every_loss = pytest.mark.parametrize(
    "loss", [losses.bce_loss, losses.mse_loss, losses.soft_iou_loss]
)


@pytest.mark.parametrize("shape", [(3, 5, 7), (2, 3, 4, 5)])
@pytest.mark.parametrize(
    ("ours", "theirs"),
    [(losses.bce_loss, functional.binary_cross_entropy), (losses.mse_loss, functional.mse_loss)],
)
def test_values_and_gradients_match_pytorch(shape, ours, theirs):
    pred, target = torch.rand(shape, requires_grad=True), torch.rand(shape)
    results = [loss(pred, target) for loss in (ours, theirs)]
    torch.testing.assert_close(*results)
    torch.testing.assert_close(*(torch.autograd.grad(result, pred) for result in results))


def test_soft_iou_by_hand():
    pred = torch.tensor([[0.5, 0.5, 0.0], [0.0, 0.0, 0.0], [0.0, 0.0, 0.0]])
    target = torch.tensor([[1, 0, 1], [0, 1, 0], [0, 0, 0]])
    found = losses.soft_iou_loss(pred, target, reduction="none")
    torch.testing.assert_close(found, torch.tensor([1 - 0.5 / 2.5, 1, 0]))


def test_soft_iou_of_a_faint_prediction_against_nothing_has_a_small_gradient():
    pred = torch.tensor([[0.0, 0.0], [1e-7, 1e-7]], requires_grad=True)
    loss = losses.soft_iou_loss(pred, torch.zeros(1, 2), reduction="sum")
    assert loss < 1e-6 and (torch.autograd.grad(loss, pred)[0] == 1).all()


@every_loss
def test_gradcheck_with_a_broadcast_target(loss):
    inputs = [(0.1 + 0.8 * torch.rand(n, 2, 3)).double().requires_grad_() for n in (2, 1)]
    assert torch.autograd.gradcheck(lambda *pair: loss(*pair, reduction="none"), inputs)


@every_loss
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16, torch.float16])
def test_certain_predictions(loss, dtype):
    target = torch.tensor([[0, 1], [0, 0], [1, 1]], dtype=torch.bool)
    right, wrong = (values.to(dtype).requires_grad_() for values in (target, ~target))
    with torch.autocast("cpu"):
        best, worst = loss(right, target), loss(wrong, target)
    assert 0 <= best < 1e-4 and 0.9 < worst < 14
    (best + worst).backward()
    assert right.grad.isfinite().all() and wrong.grad.isfinite().all()
    assert (wrong.grad[target] < 0).all() and (wrong.grad[~target] >= 0).all()


@every_loss
@pytest.mark.parametrize("shape", [(0, 4, 4), (2, 0, 4)])
def test_empty(loss, shape):
    pred = torch.zeros(shape, requires_grad=True)
    result = loss(pred, torch.zeros(shape))
    result.backward()
    assert result == 0 and pred.grad.shape == shape


@every_loss
@pytest.mark.parametrize("bad", [torch.nan, torch.inf])
def test_a_non_finite_value_spoils_only_its_item(loss, bad):
    pred = torch.rand(2, 4, 4)
    pred[0, 1, 1] = bad
    result = loss(pred.requires_grad_(), torch.rand(2, 4, 4), reduction="none")
    result.sum().backward()
    assert result[0].isnan() and pred.grad[0].isnan().all()
    assert result[1].isfinite() and pred.grad[1].isfinite().all()


@every_loss
def test_common_mistakes_are_refused(loss):
    good = torch.rand(2, 4, 4)
    with pytest.raises(ValueError, match="pred must be from 0 to 1, got -"):
        loss(good.logit(), good)
    with pytest.raises(ValueError, match="target must be from 0 to 1, got 0 to 255"):
        loss(good, (good > 0.5).byte() * 255)
    with pytest.raises(ValueError, match=r"target must have shape \(B, 4, 4\)"):
        loss(good, good[:, None])
    with pytest.raises(ValueError, match="reduction must be one of"):
        loss(good, good, reduction="average")


@pytest.mark.parametrize("kind", ["mse", "bce", "iou"])
def test_projection_loss_pulls_a_pose_toward_its_silhouette(kind):
    voxels, camera = torch.ones(1, 6, 6, 6).double(), random_camera(size=(32, 32))
    pose = random_pose(1, distance=4)
    silhouettes = project_voxels(voxels, pose, camera) > 0.5
    before = losses.projection_loss(voxels, pose, camera, silhouettes, kind=kind)
    pose.translation = (pose.translation + torch.tensor([0.2, 0, 0])).requires_grad_()
    after = losses.projection_loss(voxels, pose, camera, silhouettes, kind=kind)
    after.backward()
    assert after > before and pose.translation.grad[0, 0] > 0
