"""Registers batch types with PyTorch's pytrees, `default_collate` and `torch.load`."""

import json
from collections.abc import Iterable
from dataclasses import fields
from typing import Any

import torch
from torch import Tensor

# PyTorch documents both registries, but exports neither. `torch.export.register_dataclass` would
# make `image_size` a leaf, and run the constructor's checks on gradients and placeholders.
from torch.utils._pytree import GetAttrKey, register_pytree_node
from torch.utils.data._utils.collate import default_collate_fn_map

from geomrecon.geometry.batch import TensorBatch

# The (name, value) of each field that is not a child: constants, and children that are None.
Context = tuple[tuple[str, Any], ...]


def register_batch_type[T: type[TensorBatch]](cls: T) -> T:
    """A class decorator. `cls` must be a dataclass: DDP finds tensors in no other kind of class."""
    names = [field.name for field in fields(cls)]  # type: ignore[arg-type]

    def flatten_with_keys(batch: TensorBatch) -> tuple[list[tuple[Any, Any]], Context]:
        children, context = [], []
        for name in names:
            value = getattr(batch, name)
            if name in cls._CHILD_FIELDS and value is not None:
                children.append((GetAttrKey(name), value))
            else:
                context.append((name, value))
        return children, tuple(context)

    def flatten(batch: TensorBatch) -> tuple[list[Any], Context]:
        children, context = flatten_with_keys(batch)
        return [child for _, child in children], context

    def unflatten(children: Iterable[Any], context: Context) -> TensorBatch:
        values = dict(context)
        child_names = [name for name in names if name not in values]
        for name, child in zip(child_names, children, strict=True):
            # `vmap` removes the batch axis. As with an integer index, an item is a batch of one.
            is_item = isinstance(child, Tensor) and child.ndim == cls._CHILD_FIELDS[name]
            values[name] = child.unsqueeze(0) if is_item else child
        return cls._from_fields(**{name: values[name] for name in names})

    register_pytree_node(
        cls,
        flatten,
        unflatten,
        serialized_type_name=f"geomrecon.{cls.__name__}",
        to_dumpable_context=json.dumps,
        from_dumpable_context=_load_context,
        flatten_with_keys_fn=flatten_with_keys,
    )
    default_collate_fn_map[cls] = lambda batches, *, collate_fn_map=None: cls.cat(batches)
    torch.serialization.add_safe_globals([cls])
    return cls


def _load_context(text: str) -> Context:
    return tuple(
        (name, tuple(value) if isinstance(value, list) else value)
        for name, value in json.loads(text)
    )
