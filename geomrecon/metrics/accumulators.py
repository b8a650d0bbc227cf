"""torchmetrics accumulators. They keep one row an item, so that medians and AP are exact."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torchmetrics import Metric

from geomrecon._checks import as_float
from geomrecon._pytorch3d import Meshes
from geomrecon.metrics import detection, overlap, pose
from geomrecon.metrics.detection import FACTORED3D_CRITERIA, PIX3D_CRITERIA, Matching
from geomrecon.metrics.objects import Objects
from geomrecon.metrics.summary import as_thresholds, summarize
from geomrecon.metrics.surfaces import THRESHOLDS, compare_meshes


class _Tables(Metric):
    """Tables of float64 that grow by rows and are joined across processes."""

    is_differentiable = False
    full_state_update = False

    def __init__(self, widths: Sequence[int], settings: object = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        # MetricCollection merges metrics whose states have the same names and agree after one
        # batch, as two errors that start at zero would. So the names say what is measured.
        self._widths = {
            f"{type(self).__name__}({settings}) table {i}": width for i, width in enumerate(widths)
        }
        for name in self._widths:
            self.add_state(name, [], dist_reduce_fx="cat")

    def sync(self, *args: Any, **kwargs: Any) -> None:
        # A process that saw no items must still send a table of the right type and width.
        self._join()
        super().sync(*args, **kwargs)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        self._join()  # torchmetrics copies each tensor of the state on every call.
        return super().forward(*args, **kwargs)

    def _join(self) -> None:
        if not self._is_synced:
            for name, table in zip(self._widths, self._tables(), strict=True):
                getattr(self, name)[:] = [table]

    def _append(self, *tables: Tensor) -> None:
        for (name, width), table in zip(self._widths.items(), tables, strict=True):
            table = table.detach().to(self.device, torch.float64, copy=True)
            getattr(self, name).append(table.reshape(-1, width))

    def _tables(self) -> list[Tensor]:
        tables = []
        for name, width in self._widths.items():
            state = getattr(self, name)
            parts = [state] if isinstance(state, Tensor) else state
            empty = torch.zeros(0, width, dtype=torch.float64, device=self.device)
            tables.append(torch.cat([empty, *(part.to(empty) for part in parts)]))
        return tables


class ScoreSummary(_Tables):
    """`summarize` over every (B,) batch of scores given to `update`.

    Args:
        thresholds: For the shares.
        higher_is_better: True for an IoU, false for an error.
        **kwargs: For `torchmetrics.Metric`.

    Example:
        >>> summary = ScoreSummary([30])
        >>> summary.update(torch.tensor([2.0, 4.0]))
        >>> summary.update(torch.tensor([90.0]))
        >>> summary.compute()
        {'median': tensor(4.), 'mean': tensor(32.), 'share@30': tensor(0.6667)}
    """

    def __init__(
        self,
        thresholds: Sequence[float] = (),
        *,
        higher_is_better: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__([1], **kwargs)
        self.thresholds, self.rises = as_thresholds(thresholds), higher_is_better

    def update(self, scores: Tensor) -> None:
        self._append(as_float("scores", scores, ("B",)))

    def compute(self) -> dict[str, Tensor]:
        # In float32, a score of 0.1 is within the threshold 0.1; widened, it is not.
        scores = self._tables()[0][:, 0].float()
        return summarize(scores, self.thresholds, higher_is_better=self.rises)


class VoxelIoU(ScoreSummary):
    """Summarises `voxel_iou` as the silhouette paper's Table 1 does.

    Args:
        thresholds: For the shares.
        threshold: A predicted cell is occupied above this. The paper's tables use 0.25.
        **kwargs: For `torchmetrics.Metric`.

    Example:
        >>> VoxelIoU()(torch.ones(1, 2, 2, 2), torch.ones(1, 2, 2, 2))["share@0.5"]
        tensor(1.)
    """

    higher_is_better = True
    _score = staticmethod(overlap.voxel_iou)

    def __init__(
        self, thresholds: Sequence[float] = (0.25, 0.5), *, threshold: float = 0.5, **kwargs: Any
    ) -> None:
        super().__init__(thresholds, higher_is_better=True, settings=threshold, **kwargs)
        self.threshold = threshold

    def update(self, pred: Tensor, target: Tensor) -> None:  # type: ignore[override]
        self._append(self._score(pred, target, self.threshold))


class SilhouetteIoU(VoxelIoU):
    """Summarises `silhouette_iou`, with the arguments of `VoxelIoU`.

    Example:
        >>> SilhouetteIoU()(torch.ones(1, 4, 4), torch.eye(4)[None])["mean"]
        tensor(0.2500)
    """

    _score = staticmethod(overlap.silhouette_iou)


class RotationError(ScoreSummary):
    """Summarises `rotation_error` at the thresholds of the silhouette paper's Table 2.

    Example:
        >>> RotationError()(torch.eye(2, 4), torch.eye(1, 4))["share@30"]
        tensor(0.5000)
    """

    higher_is_better = False

    def __init__(self, thresholds: Sequence[float] = (30, 10, 5), **kwargs: Any) -> None:
        super().__init__(thresholds, **kwargs)

    def update(self, pred: Tensor, target: Tensor) -> None:  # type: ignore[override]
        self._append(pose.rotation_error(pred, target))


class TranslationError(ScoreSummary):
    """Summarises `translation_error` at the thresholds of the silhouette paper's Table 2.

    Example:
        >>> TranslationError()(torch.eye(3), torch.zeros(1, 3))["median"]
        tensor(1.)
    """

    higher_is_better = False

    def __init__(self, thresholds: Sequence[float] = (1, 0.5, 0.1), **kwargs: Any) -> None:
        super().__init__(thresholds, **kwargs)

    def update(self, pred: Tensor, target: Tensor) -> None:  # type: ignore[override]
        self._append(pose.translation_error(pred, target))


class ScaleError(ScoreSummary):
    """Summarises `scale_error` at the thresholds of the silhouette paper's Table 2.

    Example:
        >>> ScaleError()(torch.full((1, 3), 2.0), torch.ones(1, 3))["mean"]
        tensor(1.)
    """

    higher_is_better = False

    def __init__(self, thresholds: Sequence[float] = (0.5, 0.3, 0.2), **kwargs: Any) -> None:
        super().__init__(thresholds, **kwargs)

    def update(self, pred: Tensor, target: Tensor) -> None:  # type: ignore[override]
        self._append(pose.scale_error(pred, target))


class MeshScores(_Tables):
    """The mean of each score of `compare_meshes`, whose arguments this takes.

    One empty mesh makes the mean chamfer distance infinite, so "median_chamfer" and "empty", the
    share of pairs with an empty mesh, are reported too.

    Example:
        >>> from pytorch3d.utils import ico_sphere
        >>> MeshScores()(ico_sphere(2), ico_sphere(2))["f1@0.5"]
        tensor(1.)
    """

    def __init__(
        self,
        thresholds: Sequence[float] = THRESHOLDS,
        *,
        num_samples: int = 10_000,
        rescale_to: float | None = 10.0,
        **kwargs: Any,
    ) -> None:
        thresholds = as_thresholds(thresholds)
        names = ["chamfer", "normal_consistency", "abs_normal_consistency"]
        names += [f"{name}@{t:g}" for name in ("precision", "recall", "f1") for t in thresholds]
        options = {"thresholds": thresholds, "num_samples": num_samples, "rescale_to": rescale_to}
        super().__init__([len(names)], options, **kwargs)
        self.names = names
        self.options: dict[str, Any] = options

    def update(self, pred: Meshes, target: Meshes) -> None:
        scores = compare_meshes(pred, target, **self.options)
        self._append(torch.column_stack([score for score in scores if score is not None]))

    def compute(self) -> dict[str, Tensor]:
        (table,) = self._tables()
        chamfer = table[:, 0].float()
        return {
            **dict(zip(self.names, table.mean(0).float(), strict=True)),
            "median_chamfer": summarize(chamfer)["median"],
            "empty": chamfer.isinf().float().mean(),
        }


class Factored3DAP(_Tables):
    """`factored3d_ap` over every batch of images given to `update`.

    Example:
        >>> missed = Objects(boxes=torch.tensor([[0, 0, 4, 3]]))
        >>> Factored3DAP()([Objects(boxes=torch.zeros(0, 4))], [missed])["all"]
        tensor(0.)
    """

    higher_is_better = True

    def __init__(
        self, *, threshold: float = 0.25, matching: Matching = "best", **kwargs: Any
    ) -> None:
        super().__init__([2 + len(FACTORED3D_CRITERIA), 1], (threshold, matching), **kwargs)
        self.threshold, self.matching = threshold, matching

    def update(self, pred: Sequence[Objects], target: Sequence[Objects]) -> None:
        self._append(*detection.factored3d_rows(pred, target, self.threshold, self.matching))

    def compute(self) -> dict[str, Tensor]:
        rows, labels = self._tables()
        return detection.mean_average_precision(rows, labels, FACTORED3D_CRITERIA, by_class=False)


class Pix3DAP(_Tables):
    """`pix3d_ap` over every batch of images given to `update`.

    Example:
        >>> chair = dict(boxes=torch.tensor([[0, 0, 4, 3]]), labels=torch.tensor([3]))
        >>> Pix3DAP(criteria=["box"])([Objects(**chair, scores=torch.ones(1))], [Objects(**chair)])
        {'box': tensor(1.), 'box/3': tensor(1.)}
    """

    higher_is_better = True

    def __init__(
        self,
        *,
        criteria: Sequence[str] = PIX3D_CRITERIA,
        ignore_below: float | None = 0.3,
        **kwargs: Any,
    ) -> None:
        super().__init__([2 + len(criteria), 1], (criteria, ignore_below), **kwargs)
        self.criteria, self.ignore_below = criteria, ignore_below

    def update(self, pred: Sequence[Objects], target: Sequence[Objects]) -> None:
        self._append(*detection.pix3d_rows(pred, target, self.criteria, self.ignore_below))

    def compute(self) -> dict[str, Tensor]:
        rows, labels = self._tables()
        return detection.mean_average_precision(rows, labels, self.criteria, by_class=True)
