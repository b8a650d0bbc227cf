"""Mesh models that are compared on equal steps, and share the early ones where they can."""

from collections.abc import Collection, Mapping
from typing import Any

from geomrecon._checks import as_count
from geomrecon.models.mesh_branch import VARIANTS
from geomrecon.training.config import Config
from geomrecon.training.study import Study

# The shares of `train.steps` for the heads, for each model, and for each compared run.
_SHARES = (0.8, 0.15, 0.05)
# The refinement stages start untrained in the second phase, which is short.
_RATE_FACTORS = (1, 2, 1)

Runs = dict[str, tuple[str, int]]  # each run's method and seed


class Schedule:
    """Three phases: the heads alone, the whole model without snapping, and a fine-tuning."""

    def __init__(self, study: Study) -> None:
        self.study = study
        self.phases: tuple[dict[str, Config], ...] = {}, {}, {}

    def add(self, run: str, model: Mapping[str, Any], seed: int) -> None:
        """A fine-tuning with these model settings, and the two runs that lead up to it."""
        plain = {key: value for key, value in model.items() if key not in ("snapping", "normals")}
        base = "-".join([plain["name"], *(f"{k}={v}" for k, v in plain.items() if k != "name")])
        # The four mesh models differ only in their branch, so they have the same heads.
        shared = plain["name"] in VARIANTS
        heads = "shared" if shared else f"{base}-heads"
        self._put(0, heads, None, ({"name": "mesh_rcnn"} if shared else plain) | {"stages": 0})
        self._put(1, base, heads, plain)
        self._put(2, run, base, dict(model), seed)

    def train(self) -> None:
        for runs in self.phases:
            self.study.train(runs)

    def _put(
        self, phase: int, run: str, start: str | None, model: dict[str, Any], seed: int = 0
    ) -> None:
        train = self.study.config.train
        self.phases[phase][run] = self.study.variant(
            {"snapping": "off"} | model,
            start_from=self.study.weights(start) if start else train.start_from,
            steps=max(round(_SHARES[phase] * train.steps), 1),
            learning_rate=_RATE_FACTORS[phase] * train.learning_rate,
            seed=train.seed + phase + seed,  # Each phase has its own order of images.
        )


def seeded_runs(methods: Collection[str], seeds: int, repeated: Collection[str]) -> Runs:
    """`seeds` runs of each method in `repeated`, and one of the others."""
    return {
        f"{method}-{seed}": (method, seed)
        for method in methods
        for seed in range(as_count("seeds", seeds, 100) if method in repeated else 1)
    }


def by_method[Score](runs: Runs, scored: Mapping[str, Score]) -> dict[str, list[Score]]:
    results: dict[str, list[Score]] = {}
    for run, (method, _) in runs.items():
        results.setdefault(method, []).append(scored[run])
    return results
