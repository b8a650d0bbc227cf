"""Lightning's checkpoints as safetensors, so that resuming unpickles nothing."""

from pathlib import Path
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.plugins.io import CheckpointIO
from torch import Tensor

from geomrecon.io.errors import reading
from geomrecon.models.tensor_files import Format

_FORMAT = Format("geomrecon checkpoint", version=1)


class SafeCheckpointIO(CheckpointIO):
    """Tensors go in the file's body, and the tree that holds them in its header."""

    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None
    ) -> None:
        tensors: dict[str, Tensor] = {}

        def encode(node: Any) -> Any:
            if isinstance(node, Tensor):
                tensors[name := str(len(tensors))] = node
                return {"tensor": name}
            if isinstance(node, dict):  # As pairs, because an optimiser's keys are integers.
                return {"dict": [[key, encode(value)] for key, value in node.items()]}
            return [encode(item) for item in node] if isinstance(node, list | tuple) else node

        _FORMAT.write(path, tensors, encode(checkpoint))

    def load_checkpoint(self, path: Any, *_: Any, **__: Any) -> dict[str, Any]:
        def decode(node: Any) -> Any:
            if not isinstance(node, dict):
                return [decode(item) for item in node] if isinstance(node, list) else node
            if "tensor" in node:
                return tensors[node["tensor"]]
            return {key: decode(value) for key, value in node["dict"]}

        with reading(path):
            tensors, tree = _FORMAT.read(path)
            return dict(decode(tree))

    def remove_checkpoint(self, path: Any) -> None:
        Path(path).unlink(missing_ok=True)


class PeriodicCheckpoint(Callback):
    """Replaces one file every few steps."""

    def __init__(self, path: Path, every: int) -> None:
        self.path, self.every = path, every

    def on_train_batch_end(self, trainer: Trainer, module: LightningModule, *_: Any) -> None:
        if trainer.global_step % self.every == 0 and trainer.global_step < trainer.max_steps:
            trainer.save_checkpoint(self.path, weights_only=False)
