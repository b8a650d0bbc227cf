import math

import pytest
import torch
from scipy.spatial.transform import Rotation

from geomrecon import losses

every_loss = pytest.mark.parametrize(
    ("loss", "size"),
    [(losses.geodesic_loss, 4), (losses.log_scale_loss, 3), (losses.translation_loss, 3)],
)


def test_geodesic_matches_scipy():
    pred, target = torch.randn(2, 50, 4).double()
    first, second = (Rotation.from_quat(q.numpy(), scalar_first=True) for q in (pred, target))
    expected = torch.tensor((first.inv() * second).magnitude())
    torch.testing.assert_close(losses.geodesic_loss(pred, target, reduction="none"), expected)


def test_geodesic_at_its_singular_points():
    pred = torch.tensor([[-2.0, 0, 0, 0], [0, 1, 0, 0], [1, 5e-6, 0, 0]], requires_grad=True)
    found = losses.geodesic_loss(pred, torch.eye(1, 4), reduction="none")
    torch.testing.assert_close(found, torch.tensor([0, math.pi, 1e-5]), rtol=1e-5, atol=0)
    assert torch.autograd.grad(found.sum(), pred)[0].isfinite().all()


def test_scale_and_translation_sum_over_axes_and_average_over_items():
    pred, target = torch.tensor([[2.0, 1, 4], [1, 1, 1]]), torch.tensor([[1.0, 2, 1]])
    assert losses.translation_loss(pred, target) == (11 + 1) / 2
    assert losses.translation_loss(pred, target, reduction="sum") == 11 + 1
    assert losses.log_scale_loss(pred, target) == pytest.approx((6 + 1) / 2 * math.log(2) ** 2)


@every_loss
def test_gradients(loss, size):
    pred, target = ((0.5 + torch.rand(3, size)).double().requires_grad_() for _ in range(2))
    assert torch.autograd.gradcheck(loss, (pred, target))
    for same in (pred, pred[:0]):
        result = loss(same, same.detach())
        assert result == 0 and not torch.autograd.grad(result, pred)[0].any()


@every_loss
def test_an_infinity_gives_nan_for_its_item(loss, size):
    pred = 1 + torch.rand(2, size)
    pred[0, 1] = torch.inf
    result = loss(pred.requires_grad_(), torch.ones(1, size), reduction="none")
    result.sum().backward()
    assert result.isnan().tolist() == [True, False]
    assert pred.grad[0].isnan().all() and pred.grad[1].isfinite().all()


def test_rotation_bins_match_cross_entropy():
    logits, target = torch.randn(9, 24), torch.randint(24, (9,))
    expected = torch.nn.functional.cross_entropy(logits, target)
    torch.testing.assert_close(losses.rotation_bin_loss(logits, target.byte()), expected)


def test_rotation_bins_at_certainty_and_on_an_empty_batch():
    logits = torch.eye(2, 24).log().requires_grad_()
    found = losses.rotation_bin_loss(logits, torch.tensor([0]), reduction="none")
    assert found.tolist() == [0, 100]
    empty = losses.rotation_bin_loss(logits[:0], torch.zeros(0, dtype=torch.long))
    assert empty == 0 and torch.autograd.grad(found.sum() + empty, logits)[0].isfinite().all()


@pytest.mark.parametrize("index", [-100, -1, 24])
def test_a_bin_out_of_range_is_refused(index):
    with pytest.raises(ValueError, match="target must be from 0 to 23"):
        losses.rotation_bin_loss(torch.zeros(2, 24), torch.tensor([0, index]))
