"""A model's training as a Lightning module. Each step depends only on the seed and its number."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.loggers import TensorBoardLogger
from torch import Tensor
from torch.utils.data import DataLoader, DistributedSampler

from geomrecon import viz
from geomrecon.data import Batch
from geomrecon.models import Model
from geomrecon.training.cache import collate_with_features
from geomrecon.training.config import Config
from geomrecon.training.datasets import Samples
from geomrecon.training.hardware import loader_options
from geomrecon.training.pictures import draw_comparison

Step = tuple[Batch, list[Tensor] | None]
_WARM_UP_SHARE = 0.03
# Adam moves each weight by about the learning rate a step. A lone one, log α, has far to go.
_SCALAR_SPEED_UP = 30


class TrainingModule(LightningModule):
    def __init__(
        self, model: Model, config: Config, data: dict[str, Samples], folder: Path
    ) -> None:
        super().__init__()
        self.model, self.config, self.data, self.folder = model, config, data, folder
        for name, child in model.named_children():
            part = "detector" if name == "detector" else "objects"
            if name != "backbone" and part not in config.train.parts:
                child.requires_grad_(False)

    def train_dataloader(self) -> DataLoader[Any]:
        batches = _Batches(len(self.data["train"]), self.config, self.trainer)
        return self._loader("train", batch_sampler=batches)

    def val_dataloader(self) -> Any:
        if "val" not in self.data:
            return []
        ranks = self.trainer.world_size, self.global_rank
        sampler: Any = DistributedSampler(self.data["val"], *ranks, shuffle=False)  # type: ignore[arg-type]
        return self._loader(
            "val", sampler=sampler, batch_size=self.config.train.batch_size // ranks[0]
        )

    def transfer_batch_to_device(
        self, batch: Step, device: torch.device, dataloader_idx: int
    ) -> Step:
        return batch[0].to(device), batch[1] and [stage.to(device) for stage in batch[1]]

    def training_step(self, batch: Step, _: int) -> Tensor:
        seeds = np.random.SeedSequence([self.config.train.seed, self.global_step, self.global_rank])
        torch.manual_seed(int(seeds.generate_state(1)[0]))
        return self._step(batch, "train")

    def validation_step(self, batch: Step, _: int) -> None:
        self._step(batch, "val")

    def on_validation_end(self) -> None:
        if not self.trainer.is_global_zero:
            return
        sample = self.data["val"][0]
        if sample.voxels is None or "objects" not in self.config.train.parts:
            return
        batch = collate_with_features([sample])[0].to(self.device)
        (found,) = self.model.predict(batch)
        picture = draw_comparison(sample, {self.model.config.name: found})
        (self.folder / "pictures").mkdir(exist_ok=True)
        viz.save_image(self.folder / "pictures" / f"{self.global_step:07d}.png", picture)
        for logger in self.loggers:
            if isinstance(logger, TensorBoardLogger):
                logger.experiment.add_image(
                    "val", np.asarray(picture), self.global_step, dataformats="HWC"
                )

    def configure_optimizers(self) -> Any:
        train = self.config.train
        learned = [parameter for parameter in self.parameters() if parameter.requires_grad]
        groups: list[dict[str, Any]] = [
            {"params": [p for p in learned if p.ndim > 1], "weight_decay": train.weight_decay},
            {"params": [p for p in learned if p.ndim == 1], "weight_decay": 0.0},
            {
                "params": [p for p in learned if p.ndim == 0],
                "weight_decay": 0.0,
                "lr": _SCALAR_SPEED_UP * train.learning_rate,
            },
        ]
        # The fused kernel undoes loss scaling itself, which would be after the clipping.
        optimizer = torch.optim.AdamW(groups, train.learning_rate, fused=not self._scales_loss())

        def factor(step: int) -> float:
            warm = min(1.0, (step + 1) / (_WARM_UP_SHARE * train.steps))
            return warm * (1 + math.cos(math.pi * step / train.steps)) / 2

        schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, factor)
        return [optimizer], [{"scheduler": schedule, "interval": "step"}]

    def on_train_start(self) -> None:
        # A checkpoint keeps no strides, and fused AdamW pairs values by their place in memory.
        for parameter, state in self.trainer.optimizers[0].state.items():
            for name in ("exp_avg", "exp_avg_sq"):
                state[name] = torch.empty_like(parameter).copy_(state[name])

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        learned = [parameter for group in optimizer.param_groups for parameter in group["params"]]
        norm = torch.nn.utils.clip_grad_norm_(learned, self.config.train.max_gradient_norm)
        if not self._scales_loss() and not norm.isfinite():
            raise RuntimeError(
                f"the gradient at step {self.global_step + 1} is not finite; check the data, or "
                "lower train.learning_rate"
            )

    def _scales_loss(self) -> bool:
        return self.trainer.precision == "16-mixed"

    def _step(self, step: Step, split: str) -> Tensor:
        (batch, features), train = step, self.config.train
        losses = self.model.losses(
            batch, parts=train.parts, progress=self.global_step / train.steps, features=features
        )
        total = torch.stack(list(losses.values())).sum()
        options: dict[str, Any] = {"batch_size": len(batch), "sync_dist": split == "val"}
        self.log_dict({f"{split}/{name}": loss for name, loss in losses.items()}, **options)
        self.log(f"{split}/loss", total, prog_bar=True, **options)
        return total

    def _loader(self, split: str, **options: Any) -> DataLoader[Any]:
        dataset: Any = self.data[split]
        options |= loader_options(self.config.run.workers)
        return DataLoader(dataset, collate_fn=collate_with_features, **options)


class _Batches:
    """This process's share of every batch, from the trainer's current step on."""

    def __init__(self, size: int, config: Config, trainer: Trainer) -> None:
        self.size, self.train, self.trainer = size, config.train, trainer

    def __len__(self) -> int:
        return self.train.steps

    def __iter__(self) -> Iterator[list[int]]:
        train, trainer = self.train, self.trainer
        shuffled_epoch, order = -1, np.empty(0, int)
        for step in range(trainer.global_step, train.steps):
            batch = []
            for slot in range(trainer.global_rank, train.batch_size, trainer.world_size):
                epoch, place = divmod(step * train.batch_size + slot, self.size)
                if epoch != shuffled_epoch:
                    shuffled_epoch = epoch
                    order = np.random.default_rng([train.seed, epoch]).permutation(self.size)
                batch.append(int(order[place]))
            yield batch
