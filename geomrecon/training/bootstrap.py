"""Paired bootstrap intervals for the measures of an evaluation."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from geomrecon.training.mesh_evaluation import MeshEvaluation
from geomrecon.training.voxel_evaluation import Evaluation


class Interval(NamedTuple):
    value: float
    low: float
    high: float


Intervals = dict[str, dict[str, Interval]]


class PairedBootstrap:
    """Resamples groups of objects, and seeds, in the same way for every method.

    Args:
        methods: For each method, its evaluation on one dataset under each seed.
        groups: (N,) the group of each object, such as its image. A group is drawn whole.
            A `MeshEvaluation` is resampled by image, so there it is the group of each image.
        resamples: How many.
    """

    def __init__(
        self,
        methods: Mapping[str, Sequence[Evaluation | MeshEvaluation]],
        groups: Tensor,
        resamples: int = 1000,
    ) -> None:
        generator = torch.Generator().manual_seed(0)
        names, groups = groups.unique(return_inverse=True)
        objects = [torch.arange(len(groups))]
        for _ in range(resamples):
            drawn = torch.randint(len(names), names.shape, generator=generator)
            objects.append(torch.repeat_interleave(drawn.bincount(minlength=len(names))[groups]))
        seed_draws = torch.rand(resamples, max(map(len, methods.values())), generator=generator)

        # For each method, (1 + resamples, measures): first the data as they are.
        self._values: dict[str, Tensor] = {}
        for method, runs in methods.items():
            by_seed = torch.tensor(
                [[self._measures(run, rows) for run in runs] for rows in objects]
            )
            seeds = (seed_draws[:, : len(runs)] * len(runs)).long()
            seeds = torch.cat([torch.arange(len(runs))[None], seeds])
            self._values[method] = by_seed.take_along_dim(seeds[:, :, None], 1).mean(1)
            self._layout = runs[0].summary()

    def intervals(self, method: str, minus: str | None = None) -> Intervals:
        """Each measure's mean over seeds, or its difference, with a 95% percentile interval."""
        values = self._values[method] - (0 if minus is None else self._values[minus])
        bounds = values[1:].quantile(torch.tensor([0.025, 0.975]), dim=0)
        columns = iter(torch.cat([values[:1], bounds]).T.tolist())
        return {
            score: {measure: Interval(*next(columns)) for measure in measures}
            for score, measures in self._layout.items()
        }

    @staticmethod
    def _measures(run: Evaluation | MeshEvaluation, rows: Tensor) -> list[float]:
        return [value for measures in run.summary(rows).values() for value in measures.values()]
