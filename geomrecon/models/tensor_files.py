"""Safetensors files with a format name, a version and a JSON header."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
from torch import Tensor

from geomrecon._files import PathLike, write_atomically


@dataclass(frozen=True)
class Format:
    name: str
    version: int

    def write(self, path: PathLike, tensors: Mapping[str, Tensor], header: Any) -> None:
        metadata = {"format": self.name, "version": str(self.version), "header": json.dumps(header)}
        dense = {name: tensor.detach().contiguous() for name, tensor in tensors.items()}
        write_atomically(path, safetensors.torch.save(dense, metadata))

    def read(self, path: PathLike) -> tuple[dict[str, Tensor], Any]:
        Path(path).open("rb").close()  # The library's own error does not carry the file's name.
        try:
            file = safetensors.safe_open(path, "pt")
        except safetensors.SafetensorError as error:
            raise ValueError(f"it is not a whole safetensors file ({error})") from error
        with file:
            metadata = file.metadata() or {}
            if metadata.get("format") != self.name:
                raise ValueError(f"it is not a {self.name} file")
            if metadata.get("version") != str(self.version):
                raise ValueError(
                    f"it has format version {metadata.get('version')}, and this geomrecon reads "
                    f"version {self.version}"
                )
            names = file.keys()
            return {name: file.get_tensor(name) for name in names}, json.loads(metadata["header"])
