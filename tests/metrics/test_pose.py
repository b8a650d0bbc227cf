import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pytorch3d.transforms import axis_angle_to_quaternion, quaternion_raw_multiply

from geomrecon.metrics import rotation_error, scale_error, summarize, translation_error


@given(st.floats(0, 180))
def test_rotation_error_recovers_the_angle(degrees):
    axes = torch.nn.functional.normalize(torch.randn(5, 3).double(), dim=1)
    target = torch.randn(5, 4).double()
    pred = quaternion_raw_multiply(target, axis_angle_to_quaternion(axes * np.radians(degrees)))
    assert rotation_error(-3 * pred, target).tolist() == pytest.approx([degrees] * 5, abs=1e-9)


@pytest.mark.parametrize(
    ("error", "draw", "act"),
    [
        (rotation_error, lambda: torch.randn(99, 4), quaternion_raw_multiply),
        (translation_error, lambda: torch.randn(99, 3), torch.add),
        (scale_error, lambda: torch.randn(99, 3).exp(), torch.mul),
    ],
)
def test_each_error_is_a_distance_that_its_group_preserves(error, draw, act):
    a, b, c = (draw().double() for _ in range(3))
    assert not error(a, a).any() and (error(a, b) > 0).all()
    torch.testing.assert_close(error(a, b), error(b, a))
    assert (error(a, c) <= error(a, b) + error(b, c) + 1e-9).all()
    torch.testing.assert_close(error(act(c, a), act(c, b)), error(a, b))
    assert error(a[:0], b[:1]).shape == (0,)


def test_degenerate_predictions_are_within_no_threshold():
    assert scale_error(torch.tensor([[0.0, 1, 1], [-1, 1, 1]]), torch.ones(1, 3)).isposinf().all()
    assert rotation_error(torch.zeros(1, 4), torch.eye(1, 4)).isnan()


@given(st.lists(st.integers(0, 9), min_size=1, max_size=20))
def test_summaries_match_numpy(values):
    scores, values = torch.tensor(values).double(), np.array(values)
    expected = {"median": np.median(values), "mean": values.mean()}
    for higher, within in ((False, values <= 4), (True, values >= 4)):
        found = {k: v.item() for k, v in summarize(scores, [4], higher_is_better=higher).items()}
        assert found == pytest.approx({**expected, "share@4": within.mean()})


def test_a_summary_drops_no_failure():
    summary = summarize(torch.tensor([1, 2, torch.inf]), [5])
    assert [value.item() for value in summary.values()] == pytest.approx([2, np.inf, 2 / 3])
    summary = summarize(torch.tensor([1, torch.nan]), [5])
    assert summary["mean"].isnan() and summary["median"].isnan() and summary["share@5"] == 0.5
    assert all(value.isnan() for value in summarize(torch.zeros(0), [5]).values())


def test_translation_error_keeps_float64_target_far_from_origin():
    pred = torch.tensor([[4e6, 0, 0]])
    error = translation_error(pred, pred.double() + torch.tensor([0.1, 0, 0]))
    torch.testing.assert_close(error, torch.tensor([0.1]))
