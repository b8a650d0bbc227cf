"""Turns whatever goes wrong with a file's content into one `ValueError` that names the file."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

from geomrecon._files import PathLike


@contextmanager
def reading(path: PathLike) -> Iterator[Path]:
    """A missing or forbidden file keeps its `OSError`."""
    file = Path(path)
    try:
        if file.is_file() and file.stat().st_size == 0:
            raise ValueError("the file is empty")
        yield file
    except Exception as error:  # Libraries meet bad bytes with every kind of exception.
        if isinstance(error, ImportError | Warning) or getattr(error, "filename", None):
            raise
        explained = isinstance(error, ValueError | OSError)
        cause = error if explained else f"it is damaged ({type(error).__name__}: {error})"
        raise ValueError(f"cannot read {path}: {cause}") from error


def suffix_of(path: PathLike, known: Collection[str]) -> str:
    suffix = Path(path).suffix.lower()
    if suffix not in known:
        raise ValueError(f"{path} must end in one of {', '.join(known)}")
    return suffix


def check_dtype(dtype: torch.dtype) -> None:
    if dtype not in (torch.float32, torch.float64):
        raise TypeError(f"dtype must be torch.float32 or torch.float64, got {dtype}")
