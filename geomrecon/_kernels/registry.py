"""Registers kernels with PyTorch's dispatcher, and chooses between their bodies."""

import os
import shutil
import sysconfig
from collections.abc import Callable
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual

_TRITON_FAMILIES = ("march", "snap")
_import_once = cache(import_module)


def kernel(body: Callable[..., Any]) -> Any:
    """Register an annotated function as the custom op `geomrecon::<its name>`, on every device.

    This is `torch.library.custom_op` less its wrapper, which imports the compiler on the first
    call. Add shapes with `torch.library.register_fake`, and a gradient with `register_autograd`.
    """
    name = f"geomrecon::{body.__name__}"
    schema = torch.library.infer_schema(body, mutates_args=())
    torch.library.define(name, schema, tags=[torch.Tag.pt2_compliant_tag])
    torch.library.impl(name, "default", body)
    _hide_from_compiler(body)
    return getattr(torch.ops.geomrecon, body.__name__).default


def _hide_from_compiler(body: Callable[..., Any]) -> None:
    """After a graph break an op runs eagerly, and the compiler would trace on into its body.

    `torch.compiler.disable` does the same, but imports the compiler, which takes seconds.
    """
    frames = torch._C._dynamo.eval_frame
    if hasattr(frames, "set_code_exec_strategy"):
        skip = frames._FrameAction.SKIP
        frames.set_code_exec_strategy(body.__code__, frames._FrameExecStrategy(skip, skip))


def refuse_tangents(name: str, *tensors: Tensor) -> None:
    """PyTorch drops forward-mode tangents at a custom op, which would read as a zero derivative."""
    if any(unpack_dual(tensor).tangent is not None for tensor in tensors):
        raise NotImplementedError(f"{name} has no forward-mode derivative; use torch.autograd.grad")


def tuning_is_on() -> bool:
    jit_is_disabled = os.environ.get("NUMBA_DISABLE_JIT", "0") not in ("", "0")
    return os.environ.get("GEOMRECON_PORTABLE") != "1" and not jit_is_disabled


def body_name(family: str, device: torch.device) -> str:
    """`numba`, `triton` or `portable`."""
    if not tuning_is_on():
        return "portable"
    if device.type == "cpu":
        return "numba"
    # The Triton bodies add atomically, in an order that differs from run to run.
    repeatable = torch.are_deterministic_algorithms_enabled()
    wanted = os.environ.get("GEOMRECON_TRITON") == "1" and not repeatable
    return (
        "triton" if wanted and family in _TRITON_FAMILIES and _runs_triton(device) else "portable"
    )


def bodies(family: str, tensor: Tensor) -> ModuleType:
    """The module of `family` that serves `tensor`."""
    return _import_once(f"geomrecon._kernels.{family}_{body_name(family, tensor.device)}")


@cache
def _runs_triton(device: torch.device) -> bool:
    """Triton needs a recent NVIDIA card, and a C compiler and Python's headers for its launcher."""
    return bool(
        device.type == "cuda"
        and torch.version.cuda
        and torch.cuda.get_device_capability(device) >= (8, 0)
        and find_spec("triton")
        and (os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang"))
        and Path(sysconfig.get_path("include"), "Python.h").exists()
    )
