"""The first import of PyTorch3D, so that a missing or mismatched build explains itself."""

import torch

try:
    # Only the compiled part shows that the build is for another torch.
    from pytorch3d import _C  # noqa: F401
    from pytorch3d.structures import Meshes, Pointclouds
except ImportError as error:
    _problem = (
        "is not installed"
        if isinstance(error, ModuleNotFoundError) and error.name == "pytorch3d"
        else f"does not load with torch {torch.__version__}, so it was probably built for "
        f"another version ({error})"
    )
    raise ImportError(
        f"geomrecon needs PyTorch3D, which {_problem}. Either build PyTorch3D from source or take "
        "it from conda-forge to match your torch, or install geomrecon's `prebuilt` extra "
        "(pip install '.[prebuilt]' in the checkout), which brings torch 2.11.0 and a community "
        "build of PyTorch3D."
    ) from error

__all__ = ["Meshes", "Pointclouds"]
