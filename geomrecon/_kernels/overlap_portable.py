"""Grid IoU in PyTorch."""

from torch import Tensor

_CELLS_AT_ONCE = 1 << 26


def grid_iou(pred: Tensor, target: Tensor, pairs: Tensor, threshold: float, iou: Tensor) -> bool:
    """Fill `iou`, and return False: this backend does not check the range of the values."""
    full = pred > threshold, target > 0.5
    step = max(1, _CELLS_AT_ONCE // max(1, pred.shape[1]))
    for some, found in zip(pairs.split(step), iou.split(step), strict=True):
        left, right = full[0][some[:, 0]], full[1][some[:, 1]]
        found.copy_((left & right).sum(1).double() / (left | right).sum(1).clamp_min(1))
    return False
