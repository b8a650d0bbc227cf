import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from geomrecon.metrics import box_iou, silhouette_iou, voxel_iou


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.float16, torch.bool])
def test_counts_the_cells_of_two_slabs(body, dtype):
    pred, target = torch.zeros(2, 1, 5, 6, 7, dtype=dtype)
    pred[:, :3], target[:, 1:] = 1, 1
    assert voxel_iou(pred, target).item() == pytest.approx(2 / 5)
    assert silhouette_iou(pred[..., 0], target[..., 0]).item() == pytest.approx(2 / 5)


def test_silhouette_iou_counts_values_strictly_above_each_threshold(body):
    pred, target = torch.tensor([[[0.71, 0.7, 0.9, 0.0]]]), torch.tensor([[[0.51, 1.0, 0.5, 0.0]]])
    assert silhouette_iou(pred, target, threshold=0.7).item() == pytest.approx(1 / 3)


@pytest.mark.parametrize(
    ("empty", "occupied", "dtype"),
    [(0, 255, torch.uint8), (0, 255, torch.float16), (0, 7, torch.int64), (-1, 1, torch.float32)],
)
def test_silhouette_iou_reads_binary_masks_of_any_scale(body, empty, occupied, dtype):
    pred = torch.tensor([[[empty, occupied, occupied, empty]], [[occupied] * 4]], dtype=dtype)
    target = torch.tensor([[[empty, empty, occupied, occupied]]], dtype=dtype)
    assert silhouette_iou(pred, target).tolist() == pytest.approx([1 / 3, 1 / 2])


@pytest.mark.parametrize("values", [[-4.0, -0.1, 0.2, 3.0], [0, 3, 128, 255], [1, 1, 2, 2]])
def test_silhouette_iou_rejects_logits_levels_and_labels(body, values):
    ambiguous, mask = torch.tensor([[values]]), torch.tensor([[[0.0, 0, 1, 1]]])
    with pytest.raises(ValueError, match=r"pred\[0\] ranges from .* apply sigmoid"):
        silhouette_iou(ambiguous, mask)
    with pytest.raises(ValueError, match=r"target\[1\] ranges from"):
        silhouette_iou(mask, torch.cat([mask, ambiguous]))


def test_silhouette_iou_accepts_overshoot_and_threshold_on_other_scale(body):
    mask = torch.tensor([[[0, 0, 1, 1]]])
    assert silhouette_iou(torch.tensor([[[-0.2, 0.1, 0.8, 1.2]]]), mask) == 1
    assert silhouette_iou(torch.tensor([[[-4.0, -0.1, 0.2, 3.0]]]), mask, threshold=0) == 1
    assert silhouette_iou(torch.tensor([[[0, 3, 128, 255]]]).byte(), mask, threshold=127) == 1


def test_large_and_broadcast_masks(body):
    pred, target = torch.rand(3, 1025, 1100), torch.rand(1, 1025, 1100) > 0.3
    full = pred > 0.5
    expected = (full & target).sum((1, 2)) / (full | target).sum((1, 2))
    torch.testing.assert_close(silhouette_iou(pred, target), expected)


@given(st.integers(1, 9), st.floats(0, 1), st.permutations([1, 2, 3]))
def test_symmetry_range_and_invariance(side, density, axes):
    pred, target = (torch.rand(2, 3, side, 4, 5) < density).float()
    iou = voxel_iou(pred, target)
    assert ((iou >= 0) & (iou <= 1)).all() and torch.equal(iou, voxel_iou(target, pred))
    assert torch.equal(iou, voxel_iou(*(grid.permute(0, *axes).flip(1) for grid in (pred, target))))
    assert torch.equal(voxel_iou(pred, pred), pred.flatten(1).amax(1))


def test_empty_shapes_score_zero_and_broken_ones_nan(body):
    pred, target = torch.zeros(2, 4, 2, 2, 2)
    target[1], pred[2, 0, 0, 0], target[3, 1, 1, 1] = 1, torch.nan, torch.inf
    iou = voxel_iou(pred, target)
    assert iou[:2].tolist() == [0, 0] and iou[2:].isnan().all()
    assert voxel_iou(pred[:0], target[:1]).shape == (0,)
    with pytest.raises(ValueError, match=r"target must have shape \(B, 2, 2, 2\)"):
        voxel_iou(pred, target[..., :1])


boxes = st.lists(st.integers(0, 12), min_size=4, max_size=4)


@given(boxes, boxes)
def test_box_iou_is_that_of_the_painted_boxes(first, second):
    masks = torch.zeros(2, 1, 12, 12)
    for mask, (left, top, right, bottom) in zip(masks, (first, second), strict=True):
        mask[0, top:bottom, left:right] = 1
    pred, target = torch.tensor([[first], [second]])
    torch.testing.assert_close(box_iou(pred, target), silhouette_iou(*masks))
    torch.testing.assert_close(box_iou(target * 0.3 - 7, pred * 0.3 - 7), silhouette_iou(*masks))


def test_box_iou_of_equal_nested_and_broken_boxes():
    pred = torch.tensor([[0, 0, 4, 4], [1, 1, 3, 3], [0, 0, torch.inf, 4]])
    iou = box_iou(pred, pred[:1])
    assert iou[:2].tolist() == [1, 0.25] and iou[2].isnan()


def test_box_iou_equals_iou_of_inclusive_pixel_indices():
    # Columns 0 to 9 and 5 to 14 of rows 0 to 3: 20 of 60 pixels, by PASCAL VOC's "+ 1" formula.
    inclusive = torch.tensor([[[0, 0, 9, 3]], [[5, 0, 14, 3]]])
    assert box_iou(*(inclusive + torch.tensor([0, 0, 1, 1]))).item() == pytest.approx(20 / 60)
