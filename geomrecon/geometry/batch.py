"""What poses, cameras and frames share: a batch of items held as a few tensors."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar, Self

import torch
from torch import Tensor

from geomrecon._checks import as_float


class TensorBatch(ABC):
    """Indexing, moving and detaching, for a dataclass that names its tensor fields."""

    # The fields that hold tensors, with the number of axes of one item, or None for a nested batch.
    _CHILD_FIELDS: ClassVar[dict[str, int | None]]

    @classmethod
    @abstractmethod
    def cat(cls, batches: Sequence[Self], /) -> Self:
        """Join batches end to end."""

    @abstractmethod
    def _lead(self) -> Tensor:
        """The tensor that gives the batch its size, type and device."""

    @abstractmethod
    def _map(self, function: Callable[[Tensor], Tensor]) -> Self:
        """A copy with `function` applied to each tensor. The results are not checked."""

    @classmethod
    def _from_fields(cls, **fields: Any) -> Self:
        """An instance with exactly these attributes, without any check or conversion."""
        instance = object.__new__(cls)
        for name, value in fields.items():
            setattr(instance, name, value)
        return instance

    @property
    def device(self) -> torch.device:
        return self._lead().device

    @property
    def dtype(self) -> torch.dtype:
        return self._lead().dtype

    def __len__(self) -> int:
        return self._lead().shape[0]

    def __iter__(self) -> Iterator[Self]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, index: int | slice | list[int] | Tensor) -> Self:
        """Select items. An integer gives a batch of one."""
        rows = torch.arange(len(self), device=self.device)[index].reshape(-1)
        return self._map(lambda tensor: tensor.index_select(0, rows))

    def to(self, *args: Any, **kwargs: Any) -> Self:
        """Move or cast, with the arguments of `Tensor.to`. Half types give float32."""

        def convert(tensor: Tensor) -> Tensor:
            converted = tensor.to(*args, **kwargs)
            if converted.dtype in (torch.float32, torch.float64):
                return converted
            return as_float(f"a {type(self).__name__}", converted, converted.shape)

        return self._map(convert)

    def detach(self) -> Self:
        """The same values, cut from the autograd graph."""
        return self._map(Tensor.detach)

    def pin_memory(self) -> Self:
        """A copy in page-locked memory. `DataLoader(pin_memory=True)` calls this."""
        # A broadcast tensor cannot be pinned.
        return self._map(lambda tensor: tensor.contiguous().pin_memory())
